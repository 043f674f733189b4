//! The exit codes of commands.

/// How a command ended, if it has already said all that there is to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Damaged = 3,
}

/// A wrong call or a wrong configuration.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);
