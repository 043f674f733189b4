//! What a source or a feeder reports after each poll.

/// The outcome of one call to [`Source::poll`](crate::Source::poll).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    /// The source did some work, and may have more.
    Busy,
    /// The source received data, and may have a backlog that will be lost unless it is received soon. If
    /// every poll gives this result for a few milliseconds, other work on the core pauses.
    Behind,
    /// The source had nothing to do.
    Idle,
    /// The source has reached a place in its data where the graph must change. It is not polled again until
    /// the graph changes or stops.
    AwaitingChange,
    /// The source has ended.
    Done,
}
