//! A single hit with its fields unpacked, from an FADC250 or from a drift chamber.

/// One FADC250 pulse. Hits sort by time, then ROC, port, channel and charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Hit {
    /// The time on the crate's clock, in steps of 4 ns.
    pub time_ns: i64,
    /// The crate's ROC id.
    pub roc: u16,
    /// The module's payload port, 1-16.
    pub port: u8,
    /// The module's VME slot, which follows from the port.
    pub slot: u8,
    /// The module's input, 0-15.
    pub channel: u8,
    /// The pulse integral, 0-8191.
    pub charge: u16,
    /// The number of the frame, which follows from the time.
    pub frame: u64,
}

/// One drift chamber wire that fired.
pub struct DcrbHit {
    /// The time on the crate's clock.
    pub time_ns: i64,
    /// The crate's ROC id.
    pub roc: u16,
    /// The module's payload port, 1-16.
    pub port: u8,
    /// The module's VME slot, which follows from the port.
    pub slot: u8,
    /// The module's input, 0-95.
    pub channel: u8,
    /// The number of the frame, which follows from the time.
    pub frame: u64,
}
