//! Divides event ids into ranges, called series. Each engine that finds events (a finder) has its own series,
//! so the ids of different finders never collide.

/// The number of event ids in one series. Series `n` starts at the id `n * SERIES_IDS`.
pub const SERIES_IDS: u64 = 10_000_000_000_000;
/// The most series of event ids. This limit keeps every id below 2⁵³, so that a double holds it exactly.
pub const MAX_SERIES: u64 = 900;

/// How a source numbers the events that it receives from the fleet.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventIds {
    /// The first of the id series that are reserved for the fleet's event finders on the way to this source.
    pub series: u64,
    /// Whether the ids restart at the beginning of each run.
    pub per_run: bool,
    /// Events that already had ids when they were sent to the fleet have their ids raised by this many
    /// series.
    pub sender_series: u64,
}
