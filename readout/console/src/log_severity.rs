//! The severity levels of log messages.

/// The severity of a log message, from lowest to highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Nothing is wrong.
    Info,
    /// Some data or work was skipped, or may be.
    Warning,
    /// An operator should act.
    Alarm,
    /// Part of the program's job was not done. The program continues, and exits with a failure code.
    Error,
}
