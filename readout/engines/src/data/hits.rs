//! Hits, where they landed and in no order. Fields are unpacked only when someone asks.

use std::ops::Range;

use readout_runtime::{Batch, Shared};
use readout_wire::dcrb::Pattern;
use readout_wire::hit::{HitWord, Port, TICK_NS};
use readout_wire::{ByteOrder, Words};

use super::{Frame, Frames};

/// One FADC250 pulse. Hits sort by time, then ROC, port, channel and charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Hit {
    /// Since the start of the run.
    pub time_ns: i64,
    /// The crate.
    pub roc: u16,
    /// The module's payload port, 1-16.
    pub port: u8,
    /// The module's VME slot.
    pub slot: u8,
    /// The module's input, 0-15.
    pub channel: u8,
    /// The pulse integral, 0-8191.
    pub charge: u16,
    /// The frame that it came in.
    pub frame: u64,
}

/// One drift chamber wire that fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "as for `Hit`, but with 96 channels")]
pub struct DcrbHit {
    pub time_ns: i64,
    pub roc: u16,
    pub port: u8,
    pub slot: u8,
    pub channel: u8,
    pub frame: u64,
}

/// A stretch of one module's words, all sound.
#[derive(Clone, Debug)]
pub(crate) struct Bank {
    pub slice: u32,
    pub words: Range<u32>,
    pub roc: u16,
    pub port: Port,
}

#[derive(Clone, Debug)]
pub(crate) struct DecodedFrame {
    /// Whether the frame is complete, and none of its words had to be skipped.
    pub whole: bool,
    pub fadc: Range<usize>,
    pub dcrb: Range<usize>,
}

/// The hits of a run of frames.
pub struct Hits {
    pub(crate) source: Option<Shared<Frames>>,
    /// One for each of the source's frames.
    pub(crate) decoded: Vec<DecodedFrame>,
    pub(crate) fadc: Vec<Bank>,
    pub(crate) dcrb: Vec<Bank>,
}

impl Hits {
    /// The name of this kind of data.
    pub const NAME: &str = "hits";

    pub(crate) fn frames(&self) -> impl Iterator<Item = (&Frame, &DecodedFrame)> {
        self.source.as_ref().map_or(&[][..], |source| source.frames()).iter().zip(&self.decoded)
    }

    /// Each of `banks` with its words.
    pub(crate) fn words<'a>(
        &'a self,
        banks: &'a [Bank],
    ) -> impl Iterator<Item = (&'a Bank, Words<'a>)> + Clone {
        let slices = self.source.as_ref().map_or(&[][..], |source| &source.slices);
        banks.iter().map(move |bank| {
            let bytes = 4 * bank.words.start as usize..4 * bank.words.end as usize;
            (bank, Words::new(&slices[bank.slice as usize].bytes[bytes], ByteOrder::Big))
        })
    }

    /// The FADC hits, in the order in which they came.
    pub fn iter(&self) -> impl Iterator<Item = Hit> {
        self.within(i64::MIN..i64::MAX)
    }

    /// Those of them in a stretch of time. Frames outside it are not looked at.
    pub(crate) fn within(&self, time_ns: Range<i64>) -> impl Iterator<Item = Hit> {
        let Range { start, end } = time_ns;
        let frames =
            self.frames().filter(move |(frame, _)| frame.time_ns.start < end && start < frame.time_ns.end);
        let hits = frames.flat_map(|(frame, decoded)| {
            self.words(&self.fadc[decoded.fadc.clone()]).flat_map(|(bank, words)| {
                words.iter().map(HitWord).map(|word| Hit {
                    time_ns: frame.time_ns.start + i64::from(word.tick() * TICK_NS),
                    roc: bank.roc,
                    port: bank.port.number(),
                    slot: bank.port.slot().0,
                    channel: word.channel(),
                    charge: word.charge(),
                    frame: frame.number,
                })
            })
        });
        hits.filter(move |hit| (start..end).contains(&hit.time_ns))
    }

    /// The drift chamber hits, in the order in which they came.
    pub fn dcrb(&self) -> impl Iterator<Item = DcrbHit> {
        self.frames().flat_map(|(frame, decoded)| {
            self.words(&self.dcrb[decoded.dcrb.clone()]).flat_map(move |(bank, words)| {
                patterns(words, u32::MAX).flatten().flat_map(move |pattern| {
                    let time_ns = frame.time_ns.start + i64::from(pattern.time_ns());
                    let (roc, port, slot) = (bank.roc, bank.port.number(), bank.port.slot().0);
                    pattern.channels().map(move |channel| DcrbHit {
                        time_ns,
                        roc,
                        port,
                        slot,
                        channel,
                        frame: frame.number,
                    })
                })
            })
        })
    }

    /// The number of wires in a DCRB's bank, if all of it is sound.
    pub(crate) fn count_dcrb(words: Words<'_>, frame_ns: u32) -> Option<usize> {
        patterns(words, frame_ns).map(|pattern| Some(pattern?.channels().count())).sum()
    }
}

fn patterns(words: Words<'_>, frame_ns: u32) -> impl Iterator<Item = Option<Pattern>> {
    (0..words.len()).step_by(2).map(move |at| Pattern::parse([words.get(at)?, words.get(at + 1)?], frame_ns))
}

impl Default for Hits {
    fn default() -> Self {
        let (decoded, fadc) =
            (Vec::with_capacity(Frames::MAX_FRAMES), Vec::with_capacity(16 * Frames::MAX_FRAMES));
        Self { source: None, decoded, fadc, dcrb: Vec::new() }
    }
}

impl Batch for Hits {
    fn clear(&mut self) {
        self.source = None;
        self.decoded.clear();
        self.fadc.clear();
        self.dcrb.clear();
    }

    fn is_empty(&self) -> bool {
        self.decoded.is_empty()
    }
}
