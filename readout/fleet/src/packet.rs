//! The fleet's packet format: data, an automaton, code and a state. docs/formats.md gives the layout.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use readout_api::is_name;
use readout_codec::{BatchType, Layout, MIN_TIME_NS};
use readout_console::log::Level;
use readout_data::Column;
use readout_runtime::{Counts, Extent, RunId};
use serde::{Deserialize, Serialize};

use crate::automaton::Automaton;

const MAGIC: &[u8; 4] = b"RDPK";
/// The format version of the header and of [`readout_codec`]'s batches. Earlier versions can still be read.
const VERSION: u16 = 4;
/// The bytes of the magic number, the version and the checksum.
const PREFIX_BYTES: usize = 10;

/// The largest header. It has room for a channel map and some WebAssembly modules.
pub const MAX_HEADER_BYTES: usize = 8 << 20;
/// The most bytes of batches in one packet. The largest radio image fits, along with the image of its beam.
pub const MAX_PAYLOAD_BYTES: usize = 257 << 20;
pub const MAX_BYTES: usize = PREFIX_BYTES + MAX_HEADER_BYTES + MAX_PAYLOAD_BYTES;

/// How many low bits of an event's id within a packet hold the event's index. The higher bits say which hop
/// (transition) made the event, counting from 1.
const EVENT_ID_BITS: u32 = 53;

/// Returns the id, within its packet, of the first event made by a hop (transition). `hop` is the hop's index
/// in the header.
pub fn first_event_id(hop: usize) -> u64 {
    (hop as u64 + 1) << EVENT_ID_BITS
}

/// Splits an event's id within a packet into the index of the hop (transition) that made the event, and the
/// event's index within that hop. For an event that came from the sender, returns `None` and the id that the
/// sender gave it.
pub fn split_event_id(id: u64) -> (Option<usize>, u64) {
    (((id >> EVENT_ID_BITS) as usize).checked_sub(1), id % (1 << EVENT_ID_BITS))
}

/// The running totals of the frames and hits that a sender has sent, including those that were dropped before
/// they reached the sender.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SentTotals {
    pub frames: u64,
    pub hits: u64,
    /// The end time of the latest data, on the clock of that data's run.
    pub time_ns: i64,
}

/// A packet's position within all the data of its sender. A receiver uses it to work out what was in the
/// packets that it missed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StreamPosition {
    /// How many of the sender's runs ended before this packet.
    pub runs: u64,
    /// The run number that the sender writes in its output tables. The receiver's tables use the same number.
    pub run: u64,
    pub run_start_ns: i64,
    pub before_run: SentTotals,
    pub before: SentTotals,
    pub after: SentTotals,
}

impl StreamPosition {
    /// Advances to the position of the next packet, which covers `extent`. `has_started` is whether the run's
    /// start time has been set.
    pub fn advance(&mut self, extent: &Extent, has_started: bool) {
        self.before = self.after;
        self.after.frames += extent.frames + extent.dropped_frames;
        self.after.hits += extent.hits + extent.dropped_hits;
        if !extent.time_ns.is_empty() {
            self.after.time_ns = extent.time_ns.end;
            self.run_start_ns = if has_started { self.run_start_ns } else { extent.time_ns.start };
        }
    }

    fn is_possible(&self) -> bool {
        let all = [self.before_run, self.before, self.after];
        let mut times_ns = all.iter().map(|totals| totals.time_ns).chain([self.run_start_ns]);
        times_ns.all(|time_ns| (MIN_TIME_NS..=i64::MAX / 2).contains(&time_ns))
            && all.is_sorted_by(|a, b| a.frames <= b.frames && a.hits <= b.hits)
            && self.after.frames.max(self.after.hits).max(self.run) < 1 << 56
    }
}

/// Identifies a packet by its job and its sequence number. A job is everything that one instance of a sending
/// bridge sends. The id stays the same from hop to hop.
///
/// The `Debug` text goes into the message ids by which JetStream discards duplicates, so it must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id {
    pub job: u128,
    pub sequence: u64,
}

/// The run that a packet is part of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub number: Option<u32>,
    pub frame_ns: NonZeroU32,
    /// Whether the sender missed the data just before this packet.
    pub under_way: bool,
    pub ends_here: bool,
}

impl Run {
    /// Converts this run to the runtime's `Run`, and gives it a new id.
    pub fn local(self) -> readout_runtime::Run {
        let Self { number, frame_ns, under_way, .. } = self;
        readout_runtime::Run { id: RunId::unique(), number, frame_ns: frame_ns.get(), under_way }
    }
}

/// A transition that a packet has made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hop {
    pub function: String,
    pub state: String,
    pub node: String,
    /// How many events the function made. `None` if the function did not run, or ran on a worker that writes
    /// version 1 packets. This field is encoded separately, after the header.
    #[serde(skip)]
    pub events: Option<u64>,
}

/// Everything in a packet but its data. The order of the fields is the wire format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub id: Id,
    /// Whether this is the last packet of its job.
    pub is_last: bool,
    pub run: Option<Run>,
    pub application: String,
    /// The automaton, as JSON.
    pub automaton: String,
    /// For each function, the name that a worker must offer in order to run it. This lets a worker route a
    /// packet onwards even if it lacks the next function's engine.
    pub needs: BTreeMap<String, String>,
    pub state: String,
    pub hops: Vec<Hop>,
    /// WebAssembly modules.
    pub modules: Vec<Vec<u8>>,
    pub batch_type: BatchType,
    /// The states that the packet's events can be in.
    pub event_states: Vec<String>,
    /// The counters that the functions added for this packet. A later function's count replaces an earlier
    /// one's of the same name.
    pub counts: Counts,
    /// The messages that the functions logged for this packet, each with whether it is a warning.
    pub messages: Vec<(bool, String)>,
    /// Why the original packet was set aside. If this is `Some`, the packet is a placeholder and has no
    /// batches.
    pub set_aside_reason: Option<String>,
    /// The packet's position within its sender's data, or `None` if the sender writes version 1 packets. This
    /// field is encoded separately, after the header.
    #[serde(skip)]
    pub position: Option<StreamPosition>,
    /// The added columns that the packet's events have. This field is encoded separately, after the header.
    #[serde(skip)]
    pub event_columns: Vec<Column>,
}

#[derive(Clone)]
pub struct Packet {
    pub header: Header,
    /// The time range and counts of all the packet's batches together.
    pub extent: Extent,
    pub batches: Bytes,
    pub layout: Layout,
}

impl Header {
    /// Encodes a packet with this header.
    pub fn write(&self, extent: &Extent, batches: &[u8]) -> Bytes {
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4]].concat();
        readout_codec::put(self, &mut bytes);
        readout_codec::put(&self.position, &mut bytes);
        self.hops.iter().for_each(|hop| readout_codec::put(&hop.events, &mut bytes));
        readout_codec::put(&self.event_columns, &mut bytes);
        readout_codec::put_extent(extent, &mut bytes);
        bytes.extend_from_slice(batches);
        let checksum = crc32fast::hash(&bytes[PREFIX_BYTES..]);
        bytes[PREFIX_BYTES - 4..PREFIX_BYTES].copy_from_slice(&checksum.to_le_bytes());
        bytes.into()
    }

    /// Decodes a header from the start of `bytes`, and advances `bytes` past it.
    fn take(layout: Layout, bytes: &mut &[u8]) -> readout_runtime::Result<Self> {
        let mut header: Self = readout_codec::take(bytes)?;
        if layout >= Layout::Version2 {
            header.position = readout_codec::take(bytes)?;
            for hop in &mut header.hops {
                hop.events = readout_codec::take(bytes)?;
            }
        }
        if layout >= Layout::Version3 {
            header.event_columns = readout_codec::take(bytes)?;
        }
        let are_columns = header.event_columns.len() <= Column::MAX
            && header.event_columns.iter().all(|column| is_name(&column.name));
        let is_possible = are_columns
            && header.position.is_none_or(|position| position.is_possible())
            && header.hops.iter().all(|hop| hop.events < Some(1 << 32));
        if is_possible { Ok(header) } else { Err("its counts are impossible".into()) }
    }

    /// Returns the packet's automaton. Checks first that the automaton is valid, and that the packet's hops
    /// so far are transitions of it that lead to the packet's state.
    pub fn check(&self) -> Result<Automaton> {
        let table = serde_json::from_str(&self.automaton).context("its automaton is not a JSON table")?;
        let automaton = Automaton::new(&table).context("its automaton is wrong")?;
        let reached = self.hops.iter().try_fold(&automaton.start, |from, Hop { function, state, .. }| {
            let is_allowed = automaton.targets(from, function).contains(state);
            ensure!(is_allowed, "its automaton has no transition from `{from}` by `{function}` to `{state}`");
            Ok(state)
        })?;
        ensure!(
            *reached == self.state,
            "its hops lead to `{reached}`, and not to its state, `{}`",
            self.state
        );
        ensure!(automaton.application == self.application, "its automaton is of another application");
        let is_a_need =
            |need: &String| need.len() < 160 && need.split('-').all(|word| word.is_empty() || is_name(word));
        let can_route =
            |function| self.needs.get(function).is_some_and(|need| !need.is_empty() && is_a_need(need));
        ensure!(automaton.functions.keys().all(can_route), "it does not say what each function needs");
        Ok(automaton)
    }

    /// The packet's hops as text, which distinguishes copies of one packet that took different transitions.
    pub fn path(&self) -> String {
        self.hops.iter().map(|hop| format!("{} {} ", hop.function, hop.state)).collect()
    }

    pub fn messages(&self) -> impl Iterator<Item = (Level, &str)> {
        let level = |is_warning: bool| if is_warning { Level::Warning } else { Level::Info };
        self.messages.iter().map(move |(is_warning, text)| (level(*is_warning), text.as_str()))
    }
}

impl Packet {
    pub fn read(bytes: &Bytes) -> Result<Self> {
        let prefix =
            bytes.split_first_chunk::<PREFIX_BYTES>().filter(|(prefix, _)| prefix.starts_with(MAGIC));
        let (&[_, _, _, _, low, high, ref checksum @ ..], body) = prefix.context("it is not a packet")?;
        let version = u16::from_le_bytes([low, high]);
        let layout = match version {
            1 => Layout::Version1,
            2 => Layout::Version2,
            3 => Layout::Version3,
            VERSION => Layout::Version4,
            _ => bail!("it is of version {version}, and this program reads versions 1 to {VERSION}"),
        };
        ensure!(crc32fast::hash(body).to_le_bytes() == *checksum, "its checksum is wrong");
        let front = &body[..body.len().min(MAX_HEADER_BYTES)];
        let mut rest = front;
        let parts = Header::take(layout, &mut rest)
            .and_then(|header| Ok((header, readout_codec::take_extent(&mut rest)?)));
        let (header, extent) = parts.map_err(|why| anyhow!("its header is wrong: {why}"))?;
        Ok(Self { header, extent, layout, batches: bytes.slice(PREFIX_BYTES + front.len() - rest.len()..) })
    }
}

/// Extends `whole`, the extent of some consecutive batches, to cover the `next` batch too.
pub fn extend_extent(whole: &mut Extent, next: &Extent) {
    if whole.time_ns.is_empty() {
        whole.time_ns.start = next.time_ns.start;
    }
    whole.time_ns.end = next.time_ns.end.max(whole.time_ns.start);
    whole.add(next);
}
