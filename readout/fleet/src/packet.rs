//! The packet: data, an automaton, code and a state. docs/formats.md gives the layout.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use readout_api::is_name;
use readout_codec::{BatchType, Layout};
use readout_console::log::Level;
use readout_runtime::{Counts, Extent, RunId};
use serde::{Deserialize, Serialize};

use crate::automaton::Automaton;

const MAGIC: &[u8; 4] = b"RDPK";
/// Of the header, and of [`readout_codec`]. Version 1 is read too.
const VERSION: u16 = 2;
/// The magic number, the version and the checksum.
const PREFIX_BYTES: usize = 10;

/// A header may hold a channel map and some code.
pub const MAX_HEADER_BYTES: usize = 8 << 20;
/// The batches of one packet: there is room for the largest image with its beam.
pub const MAX_LOAD_BYTES: usize = 257 << 20;
pub const MAX_BYTES: usize = PREFIX_BYTES + MAX_HEADER_BYTES + MAX_LOAD_BYTES;

/// Above these bits, the id of an event that a function has made holds the number of that hop, from 1.
const EVENT_ID_BITS: u32 = 53;

/// The id within its packet of the first event that the hop with this index makes.
pub fn first_event_id(hop: usize) -> u64 {
    (hop as u64 + 1) << EVENT_ID_BITS
}

/// The index of the hop that made an event, and its place among that hop's; or else the id that it was sent
/// with.
pub fn split_event_id(id: u64) -> (Option<usize>, u64) {
    (((id >> EVENT_ID_BITS) as usize).checked_sub(1), id % (1 << EVENT_ID_BITS))
}

/// How much a job had sent at some point, with what had been dropped before the sender.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub frames: u64,
    pub hits: u64,
    /// Where the last of it ended, on the clock of its own run.
    pub time_ns: i64,
}

/// A packet's place in its job's data. From this a receiver knows what was in the packets that it did not
/// get.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sent {
    /// The job's runs that had ended.
    pub runs: u64,
    /// What the sender's tables call the run, and so the receiver's too.
    pub run: u64,
    pub run_start_ns: i64,
    pub before_run: Progress,
    pub before: Progress,
    pub after: Progress,
}

impl Sent {
    /// Makes this that of the next packet, which has `extent`.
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
        let mut times_ns = all.iter().map(|own| own.time_ns).chain([self.run_start_ns]);
        times_ns.all(|time_ns| (0..=i64::MAX / 2).contains(&time_ns))
            && all.is_sorted_by(|a, b| a.frames <= b.frames && a.hits <= b.hits)
            && self.after.frames.max(self.after.hits).max(self.run) < 1 << 56
    }
}

/// A packet's place among those that one bridge has sent. It keeps this from hop to hop.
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
    /// Whether the data just before this packet's went unseen.
    pub under_way: bool,
    pub ends_here: bool,
}

impl Run {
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
    /// How many events its function made, unless that did not run or is of version 1. It follows the header.
    #[serde(skip)]
    pub events: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub id: Id,
    /// Whether its job has no more.
    pub is_last: bool,
    pub run: Option<Run>,
    pub application: String,
    /// As JSON.
    pub automaton: String,
    /// What a node must offer, for each function. A node need not know the engines that it forwards to.
    pub needs: BTreeMap<String, String>,
    pub state: String,
    pub hops: Vec<Hop>,
    /// WebAssembly modules.
    pub code: Vec<Vec<u8>>,
    pub freight: BatchType,
    /// The states that its events can be in.
    pub labels: Vec<String>,
    /// What the functions have counted of this packet. A later one's count replaces an earlier one's.
    pub counts: Counts,
    /// What they have said of it, and whether as a warning.
    pub remarks: Vec<(bool, String)>,
    /// Why it was set aside. This is then a blank that stands in for it, and has no batches.
    pub fault: Option<String>,
    /// `None` if its sender was of version 1. It follows the header.
    #[serde(skip)]
    pub sent: Option<Sent>,
}

#[derive(Clone)]
pub struct Packet {
    pub header: Header,
    /// That of all its batches together.
    pub extent: Extent,
    pub batches: Bytes,
    pub layout: Layout,
}

impl Header {
    /// The packet with this header, as it is stored.
    pub fn write(&self, extent: &Extent, batches: &[u8]) -> Bytes {
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4]].concat();
        readout_codec::put(self, &mut bytes);
        readout_codec::put(&self.sent, &mut bytes);
        self.hops.iter().for_each(|hop| readout_codec::put(&hop.events, &mut bytes));
        readout_codec::put_extent(extent, &mut bytes);
        bytes.extend_from_slice(batches);
        let checksum = crc32fast::hash(&bytes[PREFIX_BYTES..]);
        bytes[PREFIX_BYTES - 4..PREFIX_BYTES].copy_from_slice(&checksum.to_le_bytes());
        bytes.into()
    }

    /// Takes one off the front of `bytes`.
    fn take(layout: Layout, bytes: &mut &[u8]) -> readout_runtime::Result<Self> {
        let mut header: Self = readout_codec::take(bytes)?;
        if layout == Layout::Version2 {
            header.sent = readout_codec::take(bytes)?;
            for hop in &mut header.hops {
                hop.events = readout_codec::take(bytes)?;
            }
        }
        let is_possible = header.sent.is_none_or(|sent| sent.is_possible())
            && header.hops.iter().all(|hop| hop.events < Some(1 << 32));
        if is_possible { Ok(header) } else { Err("its counts are impossible".into()) }
    }

    /// Its automaton, if that is sound, and the hops so far are a way through it to the present state.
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

    /// Tells apart the copies of one packet that have come by different transitions.
    pub fn path(&self) -> String {
        self.hops.iter().map(|hop| format!("{} {} ", hop.function, hop.state)).collect()
    }

    pub fn remarks(&self) -> impl Iterator<Item = (Level, &str)> {
        let level = |is_warning: bool| if is_warning { Level::Warning } else { Level::Info };
        self.remarks.iter().map(move |(is_warning, text)| (level(*is_warning), text.as_str()))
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
            VERSION => Layout::Version2,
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

/// Extends `whole`, the extent of some batches, over the next.
pub fn extend(whole: &mut Extent, next: &Extent) {
    if whole.time_ns.is_empty() {
        whole.time_ns.start = next.time_ns.start;
    }
    whole.time_ns.end = next.time_ns.end.max(whole.time_ns.start);
    whole.add(next);
}
