//! The entries of a run's journal.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{AlarmEntry, FileEntry};

/// The version of the journal that this program writes.
pub const JOURNAL_VERSION: u32 = 1;

/// The start of a frame, on the crate's clock and in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameTime {
    /// The frame's number.
    pub frame: u64,
    /// The frame's start on the crate's clock.
    pub time_ns: i64,
    /// The frame's start on this host's clock. `None` if the frame was read from a file.
    pub utc: Option<jiff::Timestamp>,
}

/// One line of a journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum Entry {
    /// The first line of every journal.
    Journal {
        /// The version of the journal's format.
        version: u32,
    },
    /// A file was closed.
    File(FileEntry),
    /// A file was removed while the run was open.
    Removed(FileEntry),
    /// After a crash, one of the recorder's files was found damaged, and was cut down to its whole records.
    Torn {
        /// The file's name.
        name: String,
        /// Where the damage began. The file's original bytes from there on are in `NAME.torn`.
        offset: u64,
        /// The number of damaged stretches that had whole records after them.
        holes: u64,
        /// The number of frames that are missing in those stretches, if the file is a raw file and the number
        /// is known.
        frames: Option<u64>,
    },
    /// The time at which a frame began. If a frame has several such entries, the later one is more exact.
    Clock(FrameTime),
    /// An actor missed some data: everything with a start time in `from_ns..to_ns`.
    Missed {
        /// The actor's name.
        actor: String,
        /// The input on which the data was dropped, because the actor was too slow. `None` if the data was
        /// missed because the actor's engine was down.
        input: Option<String>,
        /// Whether the data bypassed the actor, and still reached the actors after it.
        bypassed: bool,
        /// The start of the missed time, on the crate's clock.
        from_ns: i64,
        /// The end of the missed time.
        to_ns: i64,
        /// The number of frames that were missed.
        frames: u64,
        /// The number of hits that were missed.
        hits: u64,
    },
    /// The graph was reconfigured.
    Change {
        /// The first frame that the new graph processed.
        frame: u64,
        /// The start of that frame, on the crate's clock.
        time_ns: u64,
        /// The actors that were restarted on request.
        renewed: Vec<String>,
        /// The whole new graph.
        settings: serde_json::Map<String, serde_json::Value>,
    },
    /// The frame builder raised an alarm about a link, such as that it was given up, restarted or returned.
    Link {
        /// The name of the source that receives the link.
        source: String,
        /// The alarm's message.
        text: String,
    },
    /// An alarm began, ended or was seen.
    Alarm(AlarmEntry),
    /// Recording stopped before the run did.
    RecordingStopped {
        /// The error that stopped the recorder.
        why: String,
    },
    /// An actor stopped writing its table before the run ended, or never wrote it.
    TableStopped {
        /// The actor's name.
        actor: String,
        /// The error that stopped the table.
        why: String,
    },
    /// A failure stopped the graph, and with it the run.
    CutShort {
        /// The failure's message.
        why: String,
    },
    /// An actor failed.
    Failed {
        /// The actor's name.
        actor: String,
        /// The failure's message.
        why: String,
    },
    /// An actor that had failed is running again.
    Restarted {
        /// The actor's name.
        actor: String,
    },
    /// A user's engine started, or imported another module.
    Engine {
        /// The actor's name.
        actor: String,
        /// The engine's program and arguments.
        command: Vec<String>,
        /// The SHA-256 of each of the engine's files, by file name.
        files: BTreeMap<String, String>,
    },
    /// An entry of a kind that only a later version of the program knows.
    #[serde(other)]
    Unknown,
}
