//! Hits, where they landed and in no order. Fields are unpacked only when someone asks.

use std::ops::Range;

use readout_runtime::{Batch, Data, Extent, Result, Shared, SpliceInput};
use readout_wire::dcrb::Pattern;
use readout_wire::hit::{HitWord, MAX_CHARGE, Port, TICK_NS};
use readout_wire::{ByteOrder, Words};

use super::Frames;
use super::frames::by_frame;
use crate::sorted_hits::Sorted;

/// One FADC250 pulse. Hits sort by time, then ROC, port, channel and charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Hit {
    /// On the crate's clock, in steps of 4.
    pub time_ns: i64,
    /// The crate.
    pub roc: u16,
    /// The module's payload port, 1-16.
    pub port: u8,
    /// The module's VME slot, which follows from the port.
    pub slot: u8,
    /// The module's input, 0-15.
    pub channel: u8,
    /// The pulse integral, 0-8191.
    pub charge: u16,
    /// The frame, which follows from the time.
    pub frame: u64,
}

/// One drift chamber wire that fired. The fields are as for [`Hit`], but with 96 channels.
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
pub struct Bank {
    /// The index of its frame in the batch.
    pub frame: u32,
    /// The slice that the words are in, unless they are the batch's own.
    pub slice: Option<u32>,
    pub words: Range<u32>,
    pub roc: u16,
    pub port: Port,
}

#[derive(Clone, Debug)]
pub struct HitFrame {
    pub number: u64,
    pub time_ns: Range<i64>,
    /// Whether the frame is complete, and none of its words had to be skipped.
    pub is_intact: bool,
    /// The hits that a channel map or a user's engine has left out of it.
    pub masked: u64,
    pub fadc: Range<usize>,
    pub dcrb: Range<usize>,
}

/// The hits of a run of whole frames.
pub struct Hits {
    pub raw_frames: Option<Shared<Frames>>,
    /// Words that have been changed or moved, big-endian like those of the source.
    pub owned_words: Vec<u8>,
    pub frames: Vec<HitFrame>,
    pub fadc: Vec<Bank>,
    pub dcrb: Vec<Bank>,
    pub count: usize,
    pub(super) sorted: Sorted,
    /// The first hit that was pushed and could not be taken.
    refused: Option<Hit>,
}

impl Hits {
    /// The FADC hits: frame by frame, and within a frame in no order of time.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Hit> {
        self.frames.iter().flat_map(|frame| self.of_frame(frame))
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn masked(&self) -> u64 {
        self.frames.iter().map(|frame| frame.masked).sum()
    }

    /// Adds a hit, in any order. Its time must be in one of the input's frames.
    #[inline]
    pub fn push(&mut self, hit: Hit) {
        let holds =
            |index: &usize| self.frames.get(*index).is_some_and(|frame| frame.time_ns.contains(&hit.time_ns));
        let last = self.fadc.last().map(|bank| bank.frame as usize).filter(holds);
        let find =
            || Some(self.frames.partition_point(|frame| frame.time_ns.end <= hit.time_ns)).filter(holds);
        let place = last.or_else(find).zip(Port::new(hit.port.into()));
        let Some((frame, port)) = place.filter(|_| hit.channel < 16 && u32::from(hit.charge) <= MAX_CHARGE)
        else {
            self.refused.get_or_insert(hit);
            return;
        };
        let tick = (hit.time_ns - self.frames[frame].time_ns.start) as u32 / TICK_NS;
        let word = HitWord::new(tick, hit.channel, hit.charge).0.to_be_bytes();
        self.append(frame, hit.roc, port, |owned_words| owned_words.extend_from_slice(&word));
    }

    /// Adds the FADC words that `write` appends.
    #[inline]
    pub fn append(&mut self, frame: usize, roc: u16, port: Port, write: impl FnOnce(&mut Vec<u8>)) {
        let frame = frame as u32;
        let from = (self.owned_words.len() / 4) as u32;
        write(&mut self.owned_words);
        let to = (self.owned_words.len() / 4) as u32;
        self.count += (to - from) as usize;
        match self.fadc.last_mut() {
            Some(last) if (last.frame, last.roc, last.port, last.words.end) == (frame, roc, port, from) => {
                last.words.end = to;
            }
            _ if from == to => {}
            _ => self.fadc.push(Bank { frame, slice: None, words: from..to, roc, port }),
        }
    }

    /// Adds the drift chamber words of another batch's frame to the last frame of this one.
    pub fn copy_dcrb(&mut self, other: &Self, frame: &HitFrame) {
        for (bank, words) in other.words(&other.dcrb[frame.dcrb.clone()]) {
            self.append_dcrb(bank.roc, bank.port, words);
        }
    }

    /// Adds drift chamber words to the last frame.
    pub fn append_dcrb(&mut self, roc: u16, port: Port, words: Words<'_>) {
        let from = (self.owned_words.len() / 4) as u32;
        self.owned_words.extend_from_slice(words.bytes());
        let frame = self.frames.len() as u32 - 1;
        let words = from..from + words.len() as u32;
        self.dcrb.push(Bank { frame, slice: None, words, roc, port });
    }

    /// Makes this a batch of the same frames as `other`, with no FADC hits yet.
    pub fn copy_frames_from(&mut self, other: &Self) {
        for frame in &other.frames {
            self.frames.push(frame.clone());
            self.copy_dcrb(other, frame);
        }
    }

    /// Tells each frame where its banks are.
    pub fn index_banks(&mut self) {
        self.fadc.sort_unstable_by_key(|bank| (bank.frame, bank.words.start));
        for (index, frame) in (0..).zip(&mut self.frames) {
            let owned_words = |banks: &[Bank]| {
                banks.partition_point(|bank| bank.frame < index)
                    ..banks.partition_point(|bank| bank.frame <= index)
            };
            (frame.fadc, frame.dcrb) = (owned_words(&self.fadc), owned_words(&self.dcrb));
        }
    }

    /// Checks what a user's engine has pushed, and puts it in order.
    pub fn finish(&mut self) -> Result {
        self.index_banks();
        self.refused.map_or(Ok(()), |hit| {
            Err(format!(
                "gave {hit:?}: a field is out of range, or the time is in none of the batch's frames"
            )
            .into())
        })
    }

    /// Counts as masked the hits by which each frame is short of the same one in `input`.
    pub fn count_removed_as_masked(&mut self, input: &Self) {
        let count = |banks: &[Bank]| banks.iter().map(|bank| bank.words.len() as u64).sum::<u64>();
        for (frame, before) in self.frames.iter_mut().zip(&input.frames) {
            frame.masked +=
                count(&input.fadc[before.fadc.clone()]).saturating_sub(count(&self.fadc[frame.fadc.clone()]));
        }
    }

    /// Each of `banks` with its words.
    #[inline]
    pub fn words<'a>(&'a self, banks: &'a [Bank]) -> impl Iterator<Item = (&'a Bank, Words<'a>)> + Clone {
        let slices = self.raw_frames.as_ref().map_or(&[][..], |raw_frames| &raw_frames.slices);
        banks.iter().map(move |bank| {
            let bytes = bank.slice.map_or(&self.owned_words[..], |slice| &slices[slice as usize].bytes);
            (
                bank,
                Words::new(
                    &bytes[4 * bank.words.start as usize..4 * bank.words.end as usize],
                    ByteOrder::Big,
                ),
            )
        })
    }

    /// A frame's FADC banks.
    #[inline]
    pub fn banks<'a>(
        &'a self,
        frame: &HitFrame,
    ) -> impl Iterator<Item = (&'a Bank, Words<'a>)> + Clone + use<'a> {
        self.words(&self.fadc[frame.fadc.clone()])
    }

    #[inline]
    fn of_frame(&self, frame: &HitFrame) -> impl Iterator<Item = Hit> {
        self.banks(frame).flat_map(|(bank, words)| {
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
    }

    /// The drift chamber hits, in the order in which they came.
    pub fn dcrb(&self) -> impl Iterator<Item = DcrbHit> {
        self.words(&self.dcrb).flat_map(|(bank, words)| {
            let frame = &self.frames[bank.frame as usize];
            patterns(words, u32::MAX).flatten().flat_map(|pattern| {
                let time_ns = frame.time_ns.start + i64::from(pattern.time_ns());
                let roc = bank.roc;
                let port = bank.port.number();
                let slot = bank.port.slot().0;
                let frame = frame.number;
                pattern.channels().map(move |channel| DcrbHit { time_ns, roc, port, slot, channel, frame })
            })
        })
    }

    /// The number of wires in a DCRB's bank, if all of it is sound.
    pub fn count_dcrb(words: Words<'_>, frame_ns: u32) -> Option<usize> {
        patterns(words, frame_ns).map(|pattern| Some(pattern?.channels().count())).sum()
    }
}

fn patterns(words: Words<'_>, frame_ns: u32) -> impl Iterator<Item = Option<Pattern>> {
    (0..words.len()).step_by(2).map(move |at| Pattern::parse([words.get(at)?, words.get(at + 1)?], frame_ns))
}

impl Default for Hits {
    fn default() -> Self {
        let frames = Vec::with_capacity(Frames::MAX_FRAMES);
        let fadc = Vec::with_capacity(16 * Frames::MAX_FRAMES);
        Self {
            raw_frames: None,
            owned_words: Vec::new(),
            frames,
            fadc,
            dcrb: Vec::new(),
            count: 0,
            sorted: Sorted::default(),
            refused: None,
        }
    }
}

impl Batch for Hits {
    fn clear(&mut self) {
        (self.raw_frames, self.count, self.refused) = (None, 0, None);
        self.owned_words.clear();
        self.frames.clear();
        self.fadc.clear();
        self.dcrb.clear();
        self.sorted.clear();
    }

    fn count(&self, _state: Option<&str>) -> u64 {
        self.count as u64
    }

    fn seal(&self, extent: &mut Extent) {
        (extent.frames, extent.hits) = (self.frames.len() as u64, self.count as u64 + self.masked());
    }
}

impl Data for Hits {
    const NAME: &str = "hits";
    const WHOLE_FRAMES: bool = true;

    fn splice(&mut self, inputs: &[SpliceInput]) {
        let mut from_ns = i64::MIN;
        while let Some((all, parts)) =
            by_frame(inputs, &mut from_ns, |hits: &Self| &hits.frames, |frame| frame.time_ns.start)
        {
            let index = self.frames.len();
            for (hits, frame) in parts {
                if self.frames.len() == index {
                    self.frames.push(HitFrame { is_intact: all, masked: 0, ..frame.clone() });
                }
                self.frames[index].masked += frame.masked;
                self.frames[index].is_intact &= frame.is_intact;
                for (bank, words) in hits.banks(frame) {
                    self.append(index, bank.roc, bank.port, |owned_words| {
                        owned_words.extend_from_slice(words.bytes())
                    });
                }
                self.copy_dcrb(hits, frame);
            }
        }
        self.index_banks();
    }
}
