//! The series of event ids that keep the events of different finders apart.

/// The number of ids in one series. A finder's ids start at its series times this number.
pub const SERIES_IDS: u64 = 10_000_000_000_000;
/// The number of series. With this many, every id is below 2⁵³, and so is exact as a double.
pub const MAX_SERIES: u64 = 900;

/// How a source numbers the events that it receives from the fleet.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventIds {
    /// The first of the series for the finders that the source's data has passed through.
    pub series: u64,
    /// Whether the ids restart at the beginning of each run.
    pub per_run: bool,
    /// The number of series to add to the ids of events that already had ids when they were sent.
    pub sender_series: u64,
}
