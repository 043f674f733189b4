//! Engines' errors and panics, and the policies for handling them.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Why an engine could not go on.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of an engine's work.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// What happens to an actor whose engine has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// The graph stops cleanly.
    Stop,
    /// A new engine is opened, after a pause that grows with repeated failures. Until then, the actor's input
    /// is dropped and counted as missed.
    Restart,
    /// The actor passes its input on unchanged.
    Bypass,
    /// The actor discards its input, and counts it as missed.
    Shed,
}

/// The error that is reported when a call to an engine has been blocked for too long. The engine runs again
/// once the call returns.
#[derive(Debug)]
pub struct Blocked;

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its output is not being read")
    }
}

impl std::error::Error for Blocked {}

/// Runs `work`, and returns a panic in it as an error.
#[inline]
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().copied();
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        Err(format!("panicked: {}", literal.or(formatted).unwrap_or("no message")).into())
    })
}

/// Drops `value`, and returns a panic in its destructor as an error.
pub(crate) fn drop_catching_panic<T>(value: T) -> Result {
    catch_panic(|| {
        drop(value);
        Ok(())
    })
}
