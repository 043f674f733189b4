//! The inner loops of the tracker, which sum the phasors of one bank's hits for one group of lines. Times
//! are counted from the frame's start. There is no binning, and no limit on the frequencies.
//!
//! The loops are limited by how many table rows they load for each hit:
//!
//! - A hit's own phasor takes two rows. It is the product of a row for the tick's high bits and a row for its
//!   low bits. A sum for each channel must also be loaded and stored.
//! - A sum over all channels takes one row for a hit that is near its neighbours in the bank. A *chain* keeps
//!   the sum relative to the time of an *anchor* hit, so it needs only the row for each hit's offset from
//!   that anchor. After every few hits, one more row moves the sum to the next anchor.
//!
//! A module sends its hits in about their order of time, but nothing promises that. Hits that are too far
//! from their anchor, in either direction, get their own phasors, so the order affects only the speed.

use std::array;

use readout_wire::hit_word::{HitWord, MAX_TICKS, TICK_NS};

use super::phasors::{Frequencies, GROUP_LINES, Phasors};

pub const CHANNELS: usize = 16;
const LOW_TICKS: usize = 128;

/// The number of hits in one step of a chain. The middle one is their anchor.
const STEP_HITS: usize = 9;
const ANCHOR: usize = STEP_HITS / 2;
/// The number of offsets that a chain has rows for.
const OFFSETS: usize = 2048;
/// How far out of order a chain's hits may be. The first row is for minus this many ticks.
const DISORDER_TICKS: usize = 128;
const ROW_FLOATS: usize = 2 * GROUP_LINES;
/// With fewer hits than this in a bank, most anchors are too far apart for a chain.
const MIN_CHAIN_HITS: usize = 160;
/// The most hits that are summed in `f32`, with and without a chain. The limits bound the rounding errors.
const MAX_CHAIN_HITS: usize = 160 * STEP_HITS;
const MAX_CHANNEL_HITS: usize = 4096;

#[inline(always)]
fn hit_word(big_endian: &[u8; 4]) -> HitWord {
    HitWord(u32::from_be_bytes(*big_endian))
}

/// The phasor of every tick of a frame, as the product of two rows.
struct TickTable {
    high: [Phasors<f32>; MAX_TICKS as usize / LOW_TICKS],
    low: [Phasors<f32>; LOW_TICKS],
}

impl TickTable {
    fn new(frequencies: &Frequencies) -> Box<Self> {
        let row = |tick: usize| frequencies.at(tick as i64 * i64::from(TICK_NS)).narrow();
        Box::new(Self { high: array::from_fn(|high| row(high * LOW_TICKS)), low: array::from_fn(row) })
    }

    #[inline(always)]
    fn at<const LANES: usize, const FUSED: bool>(&self, tick: u32) -> Phasors<f32> {
        let tick = (tick % MAX_TICKS) as usize;
        self.high[tick / LOW_TICKS].times::<LANES, FUSED>(&self.low[tick % LOW_TICKS])
    }
}

/// Sums a bank's phasors for each channel.
pub struct ChannelSummer {
    ticks: Box<TickTable>,
    /// Zero between calls.
    sums: Box<[Phasors<f32>; CHANNELS]>,
}

impl ChannelSummer {
    pub fn new(frequencies: &Frequencies) -> Self {
        Self { ticks: TickTable::new(frequencies), sums: Box::default() }
    }

    /// Passes partial sums to `total`, each with its channel and its number of hits.
    #[inline(always)]
    pub fn sum<const LANES: usize, const FUSED: bool>(&mut self, words: &[[u8; 4]], total: &mut impl Total) {
        for part in words.chunks(MAX_CHANNEL_HITS) {
            let mut hits = [0; CHANNELS];
            let mut channels = 0_u32;
            for word in part.iter().map(hit_word) {
                let channel = usize::from(word.channel());
                let phasors = self.ticks.at::<LANES, FUSED>(word.tick());
                let mut sum = self.sums[channel];
                sum.add::<LANES>(&phasors);
                self.sums[channel].re[..LANES].copy_from_slice(&sum.re[..LANES]);
                self.sums[channel].im[..LANES].copy_from_slice(&sum.im[..LANES]);
                hits[channel] += 1;
                channels |= 1 << channel;
            }
            while channels != 0 {
                let channel = channels.trailing_zeros() as usize % CHANNELS;
                channels &= channels - 1;
                total.add::<LANES, FUSED>(channel, hits[channel], &std::mem::take(&mut self.sums[channel]));
            }
        }
    }
}

/// Where the partial sums of a bank go.
pub trait Total {
    /// Adds the sum over `hits` hits of `channel`. The channel is 0 for a sum over all channels.
    fn add<const LANES: usize, const FUSED: bool>(&mut self, channel: usize, hits: u32, sum: &Phasors<f32>);
}

/// Sums a bank's phasors over all its channels.
pub struct ModuleSummer {
    ticks: Box<TickTable>,
    /// For each offset, the phasors of a hit that is so many ticks before its anchor. The rows begin at the
    /// index `first_row`, which is at the start of a cache line.
    offset_rows: Vec<f32>,
    first_row: usize,
    /// The ticks of the hits that are being summed, times [`ROW_FLOATS`]. The difference of two then indexes
    /// `offset_rows` with no multiplication.
    positions: Vec<u32>,
}

impl ModuleSummer {
    pub fn new(frequencies: &Frequencies) -> Self {
        let before = |ticks: i64| frequencies.at(-ticks * i64::from(TICK_NS));
        let low = Vec::from_iter((0..LOW_TICKS as i64).map(|ticks| before(ticks - DISORDER_TICKS as i64)));
        let mut offset_rows = vec![0.0; (OFFSETS + 1) * ROW_FLOATS];
        let first_row = offset_rows.as_ptr().align_offset(64).min(ROW_FLOATS);
        let mut rows = offset_rows[first_row..].chunks_exact_mut(ROW_FLOATS);
        for high in (0..OFFSETS as i64).step_by(LOW_TICKS).map(before) {
            for (low, row) in low.iter().zip(&mut rows) {
                let Phasors { re, im } = high.times::<GROUP_LINES, false>(low).narrow();
                row.copy_from_slice([re, im].as_flattened());
            }
        }
        let positions = vec![0; MAX_CHAIN_HITS];
        Self { ticks: TickTable::new(frequencies), offset_rows, first_row, positions }
    }

    /// Passes partial sums to `total`, each with its number of hits.
    #[inline(always)]
    pub fn sum<const FUSED: bool>(&mut self, words: &[[u8; 4]], total: &mut impl Total) {
        if words.len() < MIN_CHAIN_HITS {
            let mut sum = Phasors::default();
            for word in words.iter().map(hit_word) {
                sum.add::<GROUP_LINES>(&self.ticks.at::<GROUP_LINES, FUSED>(word.tick()));
            }
            return total.add::<GROUP_LINES, FUSED>(0, words.len() as u32, &sum);
        }
        for part in words.chunks(MAX_CHAIN_HITS) {
            for (position, word) in self.positions.iter_mut().zip(part) {
                *position = hit_word(word).tick() * ROW_FLOATS as u32;
            }
            let mut rest = &self.positions[..part.len()];
            let mut sum = Phasors::default();
            while !rest.is_empty() {
                rest = self.add_chain::<FUSED>(rest, &mut sum);
                let (unchained, later) = rest.split_at(rest.len().min(2 * STEP_HITS));
                let mut unchained_sum = Phasors::default();
                for position in unchained {
                    unchained_sum.add::<GROUP_LINES>(
                        &self.ticks.at::<GROUP_LINES, FUSED>(position / ROW_FLOATS as u32),
                    );
                }
                sum.add::<GROUP_LINES>(&unchained_sum);
                rest = later;
            }
            total.add::<GROUP_LINES, FUSED>(0, part.len() as u32, &sum);
        }
    }

    /// Adds as many of the first `positions` to `sum` as make one chain, and returns the rest.
    #[inline(always)]
    fn add_chain<'a, const FUSED: bool>(&self, positions: &'a [u32], sum: &mut Phasors<f32>) -> &'a [u32] {
        let Some(&(mut anchor)) = positions.get(ANCHOR) else { return positions };
        let rows = &self.offset_rows[self.first_row..][..OFFSETS * ROW_FLOATS];
        let mut rest = positions;
        let mut relative_sum = Phasors::default();
        while let Some((step, later)) = rest.split_first_chunk::<STEP_HITS>()
            && let Some(moved) = extend_chain::<FUSED>(rows, &relative_sum, anchor, step)
        {
            relative_sum = moved;
            anchor = step[ANCHOR];
            rest = later;
        }
        if rest.len() < positions.len() {
            let at_anchor = self.ticks.at::<GROUP_LINES, FUSED>(anchor / ROW_FLOATS as u32);
            sum.add_product::<GROUP_LINES, FUSED>(&relative_sum, &at_anchor);
        }
        rest
    }
}

/// Adds the hits of `step` to `sum`, which is relative to `old_anchor`. The result is relative to the step's
/// own anchor. It is `None` if an offset has no row.
#[inline(always)]
fn extend_chain<const FUSED: bool>(
    rows: &[f32],
    sum: &Phasors<f32>,
    old_anchor: u32,
    step: &[u32; STEP_HITS],
) -> Option<Phasors<f32>> {
    let later_anchor = step[ANCHOR] as usize + DISORDER_TICKS * ROW_FLOATS;
    let earlier_anchor = (step[ANCHOR] as usize).wrapping_sub(DISORDER_TICKS * ROW_FLOATS);
    let mut new_sum = row_at(rows, later_anchor.wrapping_sub(step[0] as usize))?;
    for &before in &step[1..ANCHOR] {
        new_sum.add::<GROUP_LINES>(&row_at(rows, later_anchor.wrapping_sub(before as usize))?);
    }
    for &after in &step[ANCHOR + 1..] {
        new_sum.add_conjugate::<GROUP_LINES>(&row_at(rows, (after as usize).wrapping_sub(earlier_anchor))?);
    }
    for re in &mut new_sum.re {
        *re += 1.0;
    }
    let to_anchor = row_at(rows, later_anchor.wrapping_sub(old_anchor as usize))?;
    new_sum.add_product::<GROUP_LINES, FUSED>(sum, &to_anchor);
    Some(new_sum)
}

#[inline(always)]
fn row_at(rows: &[f32], index: usize) -> Option<Phasors<f32>> {
    // This form of the bounds check compiles to one comparison.
    let row = (index <= rows.len() - ROW_FLOATS).then(|| &rows[index..][..ROW_FLOATS])?;
    Some(Phasors { re: *row.first_chunk()?, im: *row.last_chunk()? })
}
