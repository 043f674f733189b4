//! A batch of hits. They stay as raw words in the order of arrival, and are unpacked only when they are read.

mod time_order;

use std::ops::Range;
use std::sync::Arc;

use readout_kernels::{Isa, LANES, Shift};
use readout_runtime::{Batch, Data, Extent, Result, Shared, SpliceInput};
use readout_wire::drift_chamber_hits::Pattern;
use readout_wire::hit_word::{HitWord, MAX_CHARGE, Port, TICK_NS};
use readout_wire::{ByteOrder, Words};

use self::time_order::SortCache;
pub(crate) use self::time_order::SortedFrame;
use crate::channel_map::ChannelMap;
use crate::merge_inputs_by_frame::next_frame;
use crate::{DcrbHit, Frames, Hit};

/// Consecutive hit words of one module in one frame, all of them valid.
#[derive(Clone, Debug)]
pub struct Bank {
    /// The index of the bank's frame in [`Hits::frames`].
    pub frame: u32,
    /// The index of the slice in [`Hits::raw_frames`] that holds the words. `None` means that the words are
    /// in [`Hits::owned_words`].
    pub slice: Option<u32>,
    /// The indices of the bank's words within that slice, or within the batch's owned words.
    pub words: Range<u32>,
    /// The ROC id of the module's crate.
    pub roc: u16,
    /// The module's payload port.
    pub port: Port,
}

/// One frame in a batch of hits.
#[derive(Clone, Debug)]
pub struct HitFrame {
    /// The frame's number on the crate's counter.
    pub number: u64,
    /// The time that the frame covers, on the crate's clock.
    pub time_ns: Range<i64>,
    /// Whether the frame is complete, and none of its words had to be skipped.
    pub is_intact: bool,
    /// A hash of the links that the frame has, if it lacks some. It is 0 if it lacks none, or if they are not
    /// known.
    pub link_set: u32,
    /// How many of the frame's hits a channel map or a user's engine has removed.
    pub masked: u64,
    /// The indices of the frame's banks in [`Hits::fadc`].
    pub fadc: Range<usize>,
    /// The indices of the frame's banks in [`Hits::dcrb`](field@Hits::dcrb).
    pub dcrb: Range<usize>,
}

/// A batch of hits: all those of one or more whole frames.
pub struct Hits {
    /// The batch of frames that the hits were decoded from. The banks point into its slices.
    #[doc(hidden)]
    pub raw_frames: Option<Shared<Frames>>,
    /// The hit words that an engine has changed or moved. They are big-endian, like those in slices.
    #[doc(hidden)]
    pub owned_words: Vec<u8>,
    /// The frames, by rising number.
    #[doc(hidden)]
    pub frames: Vec<HitFrame>,
    /// The banks of FADC250 words.
    #[doc(hidden)]
    pub fadc: Vec<Bank>,
    /// The banks of drift chamber words.
    #[doc(hidden)]
    pub dcrb: Vec<Bank>,
    /// The number of FADC hits.
    #[doc(hidden)]
    pub count: usize,
    /// The map that says which detector each hit is from. It is set only in a channel map's own output.
    #[doc(hidden)]
    pub channel_map: Option<Arc<ChannelMap>>,
    sort_cache: SortCache,
    /// Scratch space for [`Self::append_shifted`].
    shifted: Vec<[u8; 4]>,
    /// The first invalid hit that was given to [`Self::push`]. It makes [`Self::finish`] fail.
    first_invalid: Option<Hit>,
}

impl Hits {
    /// Returns the FADC hits, frame by frame. Within a frame they are not in time order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Hit> {
        self.frames.iter().flat_map(|frame| self.hits_of_frame(frame))
    }

    /// The number of FADC hits.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether the batch has no FADC hits.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How many hits a channel map or a user's engine has removed from the batch.
    #[doc(hidden)]
    pub fn masked(&self) -> u64 {
        self.frames.iter().map(|frame| frame.masked).sum()
    }

    /// Adds a hit. Hits may be added in any order, but each must lie in one of the input batch's frames.
    #[inline]
    pub fn push(&mut self, hit: Hit) {
        let contains_hit =
            |index: &usize| self.frames.get(*index).is_some_and(|frame| frame.time_ns.contains(&hit.time_ns));
        // Most hits are in the same frame as the hit before.
        let last_frame = self.fadc.last().map(|bank| bank.frame as usize).filter(contains_hit);
        let frame = last_frame.or_else(|| {
            Some(self.frames.partition_point(|frame| frame.time_ns.end <= hit.time_ns)).filter(contains_hit)
        });
        let is_in_range = hit.channel < 16 && u32::from(hit.charge) <= MAX_CHARGE;
        let (Some(frame), Some(port), true) = (frame, Port::new(hit.port.into()), is_in_range) else {
            self.first_invalid.get_or_insert(hit);
            return;
        };
        let tick = (hit.time_ns - self.frames[frame].time_ns.start) as u32 / TICK_NS;
        let word = HitWord::new(tick, hit.channel, hit.charge).0.to_be_bytes();
        self.append(frame, hit.roc, port, |owned_words| owned_words.extend_from_slice(&word));
    }

    /// Adds a module's FADC words to the frame with index `frame`. The closure `write` must append the words
    /// to the buffer that it is given.
    #[inline]
    #[doc(hidden)]
    pub fn append(&mut self, frame: usize, roc: u16, port: Port, write: impl FnOnce(&mut Vec<u8>)) {
        let frame = frame as u32;
        let from = (self.owned_words.len() / 4) as u32;
        write(&mut self.owned_words);
        let to = (self.owned_words.len() / 4) as u32;
        self.count += (to - from) as usize;
        match self.fadc.last_mut() {
            Some(last @ Bank { slice: None, .. })
                if (last.frame, last.roc, last.port, last.words.end) == (frame, roc, port, from) =>
            {
                last.words.end = to;
            }
            _ if from == to => {}
            _ => self.fadc.push(Bank { frame, slice: None, words: from..to, roc, port }),
        }
    }

    /// Like [`Self::append`], for those of `words` that `is_wanted` accepts. The module is that of `bank`.
    #[inline]
    #[doc(hidden)]
    pub fn append_if(
        &mut self,
        frame: usize,
        bank: &Bank,
        words: Words<'_>,
        is_wanted: impl Fn(HitWord) -> bool,
    ) {
        self.append(frame, bank.roc, bank.port, |bytes| append_words_if(bytes, words, is_wanted));
    }

    /// Like [`Self::append`], for those of `words` that `shift` moves into the frame. Returns how many it
    /// moves out of the range that it knows.
    #[inline]
    #[doc(hidden)]
    pub fn append_shifted(
        &mut self,
        frame: usize,
        bank: &Bank,
        words: Words<'_>,
        shift: &Shift<'_>,
    ) -> usize {
        if self.shifted.len() < words.len() + LANES {
            self.shifted.resize(2 * words.len() + LANES, [0; 4]);
        }
        let [kept, outside] = Isa::best().shift_hits(words.raw(), shift, &mut self.shifted);
        if kept > 0 {
            let shifted = std::mem::take(&mut self.shifted);
            self.append(frame, bank.roc, bank.port, |all| {
                all.extend_from_slice(shifted[..kept].as_flattened())
            });
            self.shifted = shifted;
        }
        outside
    }

    /// Adds the hits that one detector has in a frame of `other` to the last frame. With no `detector`, adds
    /// all of them.
    fn copy_detector(&mut self, other: &Self, frame: &HitFrame, detector: Option<&str>) {
        let index = self.frames.len() - 1;
        let detector = detector.map(|name| other.channel_map.as_ref()?.detector(name));
        for (bank, words) in other.banks(frame) {
            let channels = match detector {
                None => u16::MAX,
                Some(detector) => detector.map_or(0, |detector| detector.channels_of(bank.roc, bank.port)),
            };
            match channels {
                0 => {}
                u16::MAX => {
                    self.append(index, bank.roc, bank.port, |all| all.extend_from_slice(words.bytes()))
                }
                _ => self.append_if(index, bank, words, |word| channels >> word.channel() & 1 == 1),
            }
        }
    }

    /// Adds the drift chamber words of another batch's frame to the last frame of this one.
    #[doc(hidden)]
    pub fn copy_dcrb(&mut self, other: &Self, frame: &HitFrame) {
        for (bank, words) in other.words(&other.dcrb[frame.dcrb.clone()]) {
            self.append_dcrb(bank.roc, bank.port, words);
        }
    }

    /// Adds drift chamber words to the last frame.
    #[doc(hidden)]
    pub fn append_dcrb(&mut self, roc: u16, port: Port, words: Words<'_>) {
        let from = (self.owned_words.len() / 4) as u32;
        self.owned_words.extend_from_slice(words.bytes());
        let frame = self.frames.len() as u32 - 1;
        let words = from..from + words.len() as u32;
        self.dcrb.push(Bank { frame, slice: None, words, roc, port });
    }

    /// Appends the frames of `other` with their drift chamber words, but without their FADC hits.
    #[doc(hidden)]
    pub fn copy_frames_from(&mut self, other: &Self) {
        for frame in &other.frames {
            self.frames.push(frame.clone());
            self.copy_dcrb(other, frame);
        }
    }

    /// Sorts the FADC banks by frame, and sets each frame's ranges of banks. Call it after adding words.
    #[doc(hidden)]
    pub fn index_banks(&mut self) {
        self.fadc.sort_unstable_by_key(|bank| u64::from(bank.frame) << 32 | u64::from(bank.words.start));
        let [mut fadc_end, mut dcrb_end] = [0; 2];
        for (index, frame) in (0..).zip(&mut self.frames) {
            let next_range = |banks: &[Bank], end: &mut usize| {
                let start = *end;
                *end += banks[start..].iter().take_while(|bank| bank.frame == index).count();
                start..*end
            };
            frame.fadc = next_range(&self.fadc, &mut fadc_end);
            frame.dcrb = next_range(&self.dcrb, &mut dcrb_end);
        }
    }

    /// Indexes the hits that a user's engine has pushed. Fails if any of them was invalid.
    #[doc(hidden)]
    pub fn finish(&mut self) -> Result {
        self.index_banks();
        let Some(hit) = self.first_invalid else { return Ok(()) };
        let why = "a field is out of range, or the time is in none of the batch's frames";
        Err(format!("gave {hit:?}: {why}").into())
    }

    /// Compares each frame with the same frame of `input`, and adds the number of hits that were removed to
    /// the frame's `masked` count.
    #[doc(hidden)]
    pub fn count_removed_as_masked(&mut self, input: &Self) {
        let count = |banks: &[Bank]| banks.iter().map(|bank| bank.words.len() as u64).sum::<u64>();
        for (frame, before) in self.frames.iter_mut().zip(&input.frames) {
            frame.masked +=
                count(&input.fadc[before.fadc.clone()]).saturating_sub(count(&self.fadc[frame.fadc.clone()]));
        }
    }

    /// Returns each of `banks` with its words.
    #[inline]
    #[doc(hidden)]
    pub fn words<'a>(&'a self, banks: &'a [Bank]) -> impl Iterator<Item = (&'a Bank, Words<'a>)> + Clone {
        let slices = self.raw_frames.as_ref().map_or(&[][..], |raw_frames| &raw_frames.slices);
        banks.iter().map(move |bank| {
            let bytes = bank.slice.map_or(&self.owned_words[..], |slice| &slices[slice as usize].bytes);
            let bytes = &bytes[4 * bank.words.start as usize..4 * bank.words.end as usize];
            (bank, Words::new(bytes, ByteOrder::Big))
        })
    }

    /// Returns each FADC bank of a frame, with its words.
    #[inline]
    #[doc(hidden)]
    pub fn banks<'a>(
        &'a self,
        frame: &HitFrame,
    ) -> impl Iterator<Item = (&'a Bank, Words<'a>)> + Clone + use<'a> {
        self.words(&self.fadc[frame.fadc.clone()])
    }

    #[inline]
    fn hits_of_frame(&self, frame: &HitFrame) -> impl Iterator<Item = Hit> {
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

    /// Returns the drift chamber hits, in order of arrival.
    #[doc(hidden)]
    pub fn dcrb(&self) -> impl Iterator<Item = DcrbHit> {
        self.words(&self.dcrb).flat_map(|(bank, words)| {
            let frame = &self.frames[bank.frame as usize];
            dcrb_patterns(words, u32::MAX).flatten().flat_map(|pattern| {
                let time_ns = frame.time_ns.start + i64::from(pattern.time_ns());
                let roc = bank.roc;
                let port = bank.port.number();
                let slot = bank.port.slot().0;
                let frame = frame.number;
                pattern.channels().map(move |channel| DcrbHit { time_ns, roc, port, slot, channel, frame })
            })
        })
    }

    /// Counts the wires that fired in a drift chamber bank. Returns `None` if any word is invalid.
    #[doc(hidden)]
    pub fn count_dcrb(words: Words<'_>, frame_ns: u32) -> Option<usize> {
        dcrb_patterns(words, frame_ns).map(|pattern| Some(pattern?.channels().count())).sum()
    }
}

/// Appends to `bytes` those of the big-endian `words` that are wanted.
#[inline]
pub fn append_words_if(bytes: &mut Vec<u8>, words: Words<'_>, is_wanted: impl Fn(HitWord) -> bool) {
    let start = bytes.len();
    bytes.extend_from_slice(words.bytes());
    let (kept, _) = bytes[start..].as_chunks_mut();
    let mut count = 0;
    // Every word is copied, and an unwanted one is overwritten by the next. That needs no branch.
    for &word in words.raw() {
        kept[count] = word;
        count += usize::from(is_wanted(HitWord(u32::from_be_bytes(word))));
    }
    bytes.truncate(start + 4 * count);
}

/// Parses each pair of words in a drift chamber bank. An invalid pair gives `None`.
fn dcrb_patterns(words: Words<'_>, frame_ns: u32) -> impl Iterator<Item = Option<Pattern>> {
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
            channel_map: None,
            sort_cache: SortCache::default(),
            shifted: Vec::new(),
            first_invalid: None,
        }
    }
}

impl Batch for Hits {
    fn clear(&mut self) {
        self.raw_frames = None;
        self.count = 0;
        self.channel_map = None;
        self.first_invalid = None;
        self.owned_words.clear();
        self.frames.clear();
        self.fadc.clear();
        self.dcrb.clear();
        self.sort_cache.clear();
    }

    fn count(&self, detector: Option<&str>) -> u64 {
        let Some(detector) = detector.and_then(|name| self.channel_map.as_ref()?.detector(name)) else {
            return self.count as u64;
        };
        let count = |(bank, words): (&Bank, Words<'_>)| match detector.channels_of(bank.roc, bank.port) {
            0 => 0,
            u16::MAX => words.len(),
            channels => words.iter().filter(|&word| channels >> HitWord(word).channel() & 1 == 1).count(),
        };
        self.words(&self.fadc).map(count).sum::<usize>() as u64
    }

    fn seal(&self, extent: &mut Extent) {
        extent.frames = self.frames.len() as u64;
        extent.hits = self.count as u64 + self.masked();
        extent.gaps.clear();
        let mut covered_until = extent.time_ns.start;
        for frame in self.frames.iter().filter(|frame| frame.is_intact) {
            extent.gaps.insert(covered_until..frame.time_ns.start);
            covered_until = frame.time_ns.end;
        }
        extent.gaps.insert(covered_until..extent.time_ns.end);
    }
}

impl Data for Hits {
    const NAME: &str = "hits";
    const WHOLE_FRAMES: bool = true;

    fn splice(&mut self, inputs: &[SpliceInput]) {
        let mut from_ns = i64::MIN;
        while let Some((is_in_all_inputs, parts)) =
            next_frame(inputs, &mut from_ns, |hits: &Self| &hits.frames, |frame| frame.time_ns.start)
        {
            let index = self.frames.len();
            let count_before = self.count;
            // The frame's hits in all the inputs, masked ones included.
            let mut total = 0;
            for (part, (hits, frame, detector)) in parts.clone().enumerate() {
                if self.frames.len() == index {
                    self.frames.push(HitFrame { is_intact: is_in_all_inputs, link_set: 0, ..frame.clone() });
                }
                self.frames[index].is_intact &= frame.is_intact;
                self.frames[index].link_set = self.frames[index].link_set.wrapping_add(frame.link_set);
                self.copy_detector(hits, frame, detector);
                // Inputs that take different detectors of one map share its frames.
                if parts.clone().take(part).all(|(_, earlier, _)| !std::ptr::eq(earlier, frame)) {
                    total +=
                        frame.masked + hits.banks(frame).map(|(_, words)| words.len() as u64).sum::<u64>();
                    self.copy_dcrb(hits, frame);
                }
            }
            self.frames[index].masked = total.saturating_sub((self.count - count_before) as u64);
        }
        self.index_banks();
    }
}
