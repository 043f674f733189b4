//! Divides a stream of hits into parts, at times that depend only on the data and not on how it was batched.
//!
//! The stream is examined in blocks. A block ends at each multiple of `BLOCK_NS`, and also with the frame
//! that brings it to `BLOCK_HITS` hits. The stream is cut in the middle of the widest gap between hits near
//! the block's end, if that gap is wider than the engine's `window_ns`. Choosing the widest gap also protects
//! an engine that needs a longer window than it declares.

use std::collections::VecDeque;
use std::ops::Range;

use readout_data::{Event, HitFrame, Hits};
use readout_runtime::{Batch, Pool, Result, Shared};
use readout_wire::hit_word::{HitWord, TICK_NS};

/// The longest duration of a block: 64 frames of the usual length.
const BLOCK_NS: i64 = 1 << 22;
const BLOCK_HITS: usize = 1 << 16;
/// The search for a gap goes backwards through a block. It stops once it has passed this many hits and has
/// found a gap wider than the window.
const SEARCH_HITS: usize = 1 << 12;
/// Once this many hits are held, the stream is cut even if it has no gap wider than the window.
const MAX_HELD_HITS: usize = 1 << 18;
/// Once the held hits span this long, the stream is cut even if it has no gap wider than the window. A later
/// actor with several inputs can read its other inputs much further ahead than this while it waits.
const MAX_HELD_NS: i64 = 100_000_000;

pub const ALL_TIME: Range<i64> = i64::MIN..i64::MAX;

/// The hits between two consecutive cuts of the stream. A user's engine gets one part in each call.
pub struct Part<'a> {
    /// The part's hits. The batch's time range covers whole frames, and so may reach beyond `time_ns`.
    pub hits: Shared<Hits>,
    pub time_ns: Range<i64>,
    /// If the part had to end at a gap no wider than the window, the times of the hits on either side of that
    /// gap.
    pub forced_end: Option<Range<i64>>,
    stream: &'a Stream,
    window_ns: i64,
}

impl Part<'_> {
    /// The `NEAR_GAP` and `CUT` flags for an event that was found in this part.
    pub fn flags(&self, event: &Event<'_>) -> u32 {
        let from_ns = event.start_ns.saturating_sub(self.window_ns);
        let to_ns = event.end_ns.saturating_add(self.window_ns);
        let Stream { missing, forced_start, .. } = self.stream;
        let next = missing.get(missing.partition_point(|missing| missing.end <= from_ns));
        let is_near_gap = next.is_some_and(|missing| missing.start <= to_ns);
        let is_cut = forced_start.as_ref().is_some_and(|gap| from_ns <= gap.start)
            || self.forced_end.as_ref().is_some_and(|gap| gap.end <= to_ns);
        (Event::NEAR_GAP * u32::from(is_near_gap)) | (Event::CUT * u32::from(is_cut))
    }
}

/// The hits and the missing data since the last cut.
#[derive(Default)]
struct Stream {
    held: Hits,
    /// The time from the last cut to the end of the input so far.
    time_ns: Range<i64>,
    block_start_ns: i64,
    block_hits: usize,
    /// The time ranges from which data is missing, in order.
    missing: VecDeque<Range<i64>>,
    /// If the last cut had to be made at a gap no wider than the window, the times of the hits on either side
    /// of that gap.
    forced_start: Option<Range<i64>>,
}

/// Holds incoming hits until it finds a place to cut the stream, and then releases the earlier hits as a
/// [`Part`].
pub struct HitSplitter {
    window_ns: i64,
    stream: Stream,
    parts: Pool<Hits>,
    /// A reused buffer for the hits that remain after a cut.
    spare: Hits,
    ticks: Vec<u32>,
}

impl HitSplitter {
    pub fn new(window_ns: u32) -> Self {
        Self {
            window_ns: window_ns.into(),
            stream: Stream::default(),
            parts: Pool::new(0),
            spare: Hits::default(),
            ticks: Vec::new(),
        }
    }

    /// Discards the held hits, and starts again at `start_ns`. `follows_gap` means that the data before that
    /// time is missing.
    pub fn start(&mut self, start_ns: i64, follows_gap: bool) {
        let stream = &mut self.stream;
        stream.held.clear();
        stream.time_ns = start_ns..start_ns;
        stream.block_start_ns = start_ns;
        stream.block_hits = 0;
        stream.missing.clear();
        stream.missing.extend(follows_gap.then_some(start_ns - 1..start_ns));
        stream.forced_start = None;
    }

    /// Takes over the held hits of `old`, which may have a different window.
    pub fn take_over(&mut self, old: &mut Self) {
        std::mem::swap(&mut self.stream, &mut old.stream);
    }

    /// The time from the last cut to the end of the input so far.
    pub fn held_ns(&self) -> Range<i64> {
        self.stream.time_ns.clone()
    }

    pub fn held_hits(&self) -> usize {
        self.stream.held.len()
    }

    /// Adds a batch, and calls `emit` with each part that the batch completes.
    pub fn push(&mut self, input: &Shared<Hits>, emit: &mut impl FnMut(Part<'_>) -> Result) -> Result {
        // After the running graph has been changed, the input may repeat some frames, and those are skipped.
        let seen_ns = self.stream.time_ns.end;
        for frame in input.frames.iter().filter(|frame| frame.time_ns.start >= seen_ns) {
            self.skip_to(frame.time_ns.start, emit)?;
            let stream = &mut self.stream;
            let before = stream.held.len();
            copy_frame(&mut stream.held, input, frame, &ALL_TIME);
            stream.block_hits += stream.held.len() - before;
            stream.advance(frame.time_ns.end, frame.is_intact);
            if block_start(frame.time_ns.end) > frame.time_ns.start || stream.block_hits >= BLOCK_HITS {
                self.end_block(emit)?;
            }
        }
        self.skip_to(input.extent().time_ns.end, emit)
    }

    /// Calls `emit` with all the held hits as one part.
    pub fn flush(&mut self, emit: &mut impl FnMut(Part<'_>) -> Result) -> Result {
        self.cut(self.stream.time_ns.end, None, emit)
    }

    /// Advances to `until_ns` over time that has no frames, and marks that time as missing.
    fn skip_to(&mut self, until_ns: i64, emit: &mut impl FnMut(Part<'_>) -> Result) -> Result {
        while self.stream.time_ns.end < until_ns {
            let mut block_end_ns = block_start(self.stream.time_ns.end) + BLOCK_NS;
            if self.stream.held.frames.is_empty() {
                block_end_ns = block_end_ns.max(block_start(until_ns));
            }
            self.stream.advance(block_end_ns.min(until_ns), false);
            if block_end_ns <= until_ns {
                self.end_block(emit)?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self, emit: &mut impl FnMut(Part<'_>) -> Result) -> Result {
        let gap = self.widest_gap();
        let stream = &mut self.stream;
        stream.block_start_ns = stream.time_ns.end;
        stream.block_hits = 0;
        let is_full = stream.held.len() >= MAX_HELD_HITS || width(&stream.time_ns) >= MAX_HELD_NS;
        let is_wide = width(&gap) > self.window_ns;
        if !is_wide && !is_full {
            return Ok(());
        }
        // Cutting in mid-gap lets an event start a little before its first hit, or end a little after its
        // last.
        let cut_ns = gap.end - (width(&gap) / 2).min(BLOCK_NS / 2);
        self.cut(cut_ns, (!is_wide).then_some(gap), emit)
    }

    /// Returns the widest gap between consecutive hits near the block's end. The end of the input counts as a
    /// hit, because the next batch may start with one.
    fn widest_gap(&mut self) -> Range<i64> {
        let Stream { held, time_ns, block_start_ns, .. } = &self.stream;
        let mut later_ns = time_ns.end;
        let mut widest = later_ns..later_ns;
        let mut searched = 0;
        for frame in held.frames.iter().rev() {
            self.ticks.clear();
            for (_, words) in held.banks(frame) {
                self.ticks.extend(words.iter().map(|word| HitWord(word).tick()));
            }
            self.ticks.sort_unstable();
            for tick in self.ticks.iter().rev() {
                let hit_ns = frame.time_ns.start + i64::from(tick * TICK_NS);
                if later_ns - hit_ns > width(&widest) {
                    widest = hit_ns..later_ns;
                }
                later_ns = hit_ns;
                if hit_ns < *block_start_ns {
                    return widest;
                }
            }
            searched += self.ticks.len();
            if searched >= SEARCH_HITS && width(&widest) > self.window_ns {
                return widest;
            }
        }
        let first = time_ns.start..later_ns;
        if width(&first) > width(&widest).max(self.window_ns) { first } else { widest }
    }

    fn cut(
        &mut self,
        cut_ns: i64,
        forced: Option<Range<i64>>,
        emit: &mut impl FnMut(Part<'_>) -> Result,
    ) -> Result {
        let stream = &mut self.stream;
        let time_ns = stream.time_ns.start..cut_ns;
        if time_ns.is_empty() {
            return Ok(());
        }
        let mut hits = self.parts.draft();
        let mut extent_ns = time_ns.clone();
        self.spare.clear();
        for frame in &stream.held.frames {
            if frame.time_ns.start < cut_ns {
                copy_frame(&mut hits, &stream.held, frame, &(i64::MIN..cut_ns));
                extent_ns = extent_ns.start.min(frame.time_ns.start)..cut_ns.max(frame.time_ns.end);
            }
            if frame.time_ns.end > cut_ns {
                copy_frame(&mut self.spare, &stream.held, frame, &(cut_ns..i64::MAX));
            }
        }
        hits.extent_mut().time_ns = extent_ns;
        std::mem::swap(&mut stream.held, &mut self.spare);
        stream.time_ns.start = cut_ns;
        let window_ns = self.window_ns;
        emit(Part { hits: hits.share(), time_ns, forced_end: forced.clone(), stream, window_ns })?;
        stream.forced_start = forced;
        while stream.missing.pop_front_if(|missing| missing.end + window_ns <= cut_ns).is_some() {}
        Ok(())
    }
}

impl Stream {
    fn advance(&mut self, end_ns: i64, is_whole: bool) {
        let start_ns = std::mem::replace(&mut self.time_ns.end, end_ns);
        match self.missing.back_mut() {
            _ if is_whole => {}
            Some(last) if last.end == start_ns => last.end = end_ns,
            _ => self.missing.push_back(start_ns..end_ns),
        }
    }
}

fn width(time_ns: &Range<i64>) -> i64 {
    time_ns.end - time_ns.start
}

fn block_start(time_ns: i64) -> i64 {
    time_ns - time_ns.rem_euclid(BLOCK_NS)
}

/// Appends to `to` the hits of `frame`, a frame of `from`, that lie in `time_ns`. If `to` ends with a piece
/// of the same frame, the hits are added to that piece. The frame's DCRB data and its count of masked hits go
/// with the piece that holds the frame's start.
pub fn copy_frame(to: &mut Hits, from: &Hits, frame: &HitFrame, time_ns: &Range<i64>) {
    if to.frames.last().is_none_or(|last| last.time_ns != frame.time_ns) {
        let fadc = to.fadc.len()..to.fadc.len();
        let dcrb = to.dcrb.len()..to.dcrb.len();
        to.frames.push(HitFrame { masked: 0, fadc, dcrb, ..frame.clone() });
    }
    let index = to.frames.len() - 1;
    let has_start = time_ns.contains(&frame.time_ns.start);
    let is_wanted =
        |word: &u32| time_ns.contains(&(frame.time_ns.start + i64::from(HitWord(*word).tick() * TICK_NS)));
    for (bank, words) in from.banks(frame) {
        to.append(index, bank.roc, bank.port, |bytes| {
            if has_start && frame.time_ns.end <= time_ns.end {
                bytes.extend_from_slice(words.bytes());
            } else {
                bytes.extend(words.iter().filter(is_wanted).flat_map(u32::to_be_bytes));
            }
        });
    }
    if has_start {
        to.copy_dcrb(from, frame);
        to.frames[index].masked += frame.masked;
    }
    to.frames[index].fadc.end = to.fadc.len();
    to.frames[index].dcrb.end = to.dcrb.len();
}
