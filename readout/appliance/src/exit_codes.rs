//! The exit codes of commands.

/// The exit code of a command that has already logged any errors and warnings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The command succeeded.
    Done = 0,
    /// The command failed.
    Failed = 1,
    /// The command finished, but its input was damaged or its result lacks data.
    Damaged = 3,
}

/// An error in the command line or in the configuration. The command exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);
