//! The kinds of malformed input, each with its message and the name of its counter.

/// The reason that some input was skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message is its documentation")]
pub enum Damage {
    #[error("bytes that start no VTP record or EVIO block")]
    Noise,
    #[error("an event with no EVIO block header before it")]
    Bare,
    #[error("a UDP datagram's header; datagrams are read from a pcap file, or live from udp://")]
    SavedDatagram,
    #[error("a header or record that is cut short")]
    Cut,
    #[error("a packet that was captured only in part; capture again with `tcpdump -s 0`")]
    Snapped,
    #[error("a length beyond the limit of 4 MiB for a link's record or 64 MiB for a file's block")]
    Oversize,
    #[error("a length that disagrees with what surrounds it")]
    Length,
    #[error("a malformed time slice or frame header")]
    Header,
    #[error("a datagram with no valid VTP or EJFAT header")]
    Datagram,
    #[error("a compressed record that cannot be unpacked")]
    Compression,
    #[error("a timestamp that disagrees with its frame number")]
    Timestamp,
    #[error("a frame number far from those before and after it")]
    Wild,
    #[error("a payload bank for a port outside 1-16 or a module of unknown kind")]
    Payload,
    #[error("a hit word with bit 31 set or a time beyond its frame")]
    HitWord,
}

impl Damage {
    /// Every kind of damage, in the order of the enum's variants.
    pub const ALL: [Self; 14] = [
        Self::Noise,
        Self::Bare,
        Self::SavedDatagram,
        Self::Cut,
        Self::Snapped,
        Self::Oversize,
        Self::Length,
        Self::Header,
        Self::Datagram,
        Self::Compression,
        Self::Timestamp,
        Self::Wild,
        Self::Payload,
        Self::HitWord,
    ];

    /// The name of the counter for this kind of damage.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Noise => "noise",
            Self::Bare => "bare",
            Self::SavedDatagram => "saved_datagram",
            Self::Cut => "cut",
            Self::Snapped => "snapped",
            Self::Oversize => "oversize",
            Self::Length => "length",
            Self::Header => "header",
            Self::Datagram => "datagram",
            Self::Compression => "compression",
            Self::Timestamp => "timestamp",
            Self::Wild => "wild",
            Self::Payload => "payload",
            Self::HitWord => "hit_word",
        }
    }
}
