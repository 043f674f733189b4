//! Finds the channels that have far more hits than the rest. The survey searches them separately, so that
//! their noise cannot hide a line in the others. This runs on the hot thread, and does not allocate.

use readout_wire::Words;
use readout_wire::hit_word::HitWord;

use super::update::MAX_MODULES;

const CHANNELS: usize = 16;
/// A channel becomes hot above this many times the median channel's count, and stays so down to half of it.
const HOT_OVER_MEDIAN: u64 = 10;
/// The hits that a channel needs beyond that, so that chance does not make it hot when there are few.
const MARGIN_HITS: u64 = 20;
/// After a frame whose hits were counted, one frame is skipped for each so many of its hits.
const HITS_PER_SKIPPED_FRAME: usize = 8;
const MAX_SKIPPED_FRAMES: usize = 126;
/// The first decision of a run is this many times as early as the later ones are apart.
const FIRST_DECISION_DIVISOR: i64 = 16;

struct ModuleCounts {
    /// The ROC id and the slot.
    address: (u16, u8),
    /// The hits of each channel in the counted frames. They are halved at each decision.
    hits: [u64; CHANNELS],
    /// A bit for each hot channel.
    hot: u16,
}

pub struct HotChannels {
    /// By rising address.
    modules: Vec<ModuleCounts>,
    /// Room for the counts from which the median is selected.
    counts: Vec<u64>,
    has_any: bool,
    /// Changes whenever the set of hot channels does.
    pub set_number: u8,
    /// The hits so far of the current frame, if it is counted.
    counted_hits: Option<usize>,
    frames_to_skip: usize,
    /// When the next decision is due, and how long after the previous one that is.
    decision: Option<(i64, i64)>,
    period_ns: i64,
}

impl HotChannels {
    /// Which channels are hot is decided every `period_ns`, and more often at the start of a run.
    pub fn new(period_ns: i64) -> Self {
        Self {
            modules: Vec::with_capacity(MAX_MODULES),
            counts: Vec::with_capacity(MAX_MODULES * CHANNELS),
            has_any: false,
            set_number: 0,
            counted_hits: None,
            frames_to_skip: 0,
            decision: None,
            period_ns,
        }
    }

    pub fn start_run(&mut self) {
        self.modules.clear();
        self.has_any = false;
        self.set_number = 0;
        self.counted_hits = None;
        self.frames_to_skip = 0;
        self.decision = None;
    }

    pub fn start_frame(&mut self, start_ns: i64) {
        self.frames_to_skip = match self.counted_hits {
            Some(hits) => (hits / HITS_PER_SKIPPED_FRAME).min(MAX_SKIPPED_FRAMES),
            None => self.frames_to_skip.saturating_sub(1),
        };
        self.counted_hits = (self.frames_to_skip == 0).then_some(0);
        let first_ns = self.period_ns / FIRST_DECISION_DIVISOR;
        let (due_ns, interval_ns) = *self.decision.get_or_insert((start_ns + first_ns, first_ns));
        if start_ns >= due_ns {
            let interval_ns = self.period_ns.min(2 * interval_ns);
            self.decision = Some((start_ns + interval_ns, interval_ns));
            self.decide();
        }
    }

    /// Notes one module's hits in the current frame, and returns a bit for each of its hot channels.
    #[inline]
    pub fn add(&mut self, address: (u16, u8), words: Words<'_>) -> u16 {
        if self.counted_hits.is_none() && !self.has_any {
            return 0;
        }
        let index = match self.modules.binary_search_by_key(&address, |module| module.address) {
            Ok(index) => index,
            Err(_) if self.modules.len() == MAX_MODULES => return 0,
            Err(index) => {
                self.modules.insert(index, ModuleCounts { address, hits: [0; CHANNELS], hot: 0 });
                index
            }
        };
        let module = &mut self.modules[index];
        if let Some(counted_hits) = &mut self.counted_hits {
            *counted_hits += words.len();
            for &word in words.raw() {
                module.hits[usize::from(HitWord(u32::from_be_bytes(word)).channel())] += 1;
            }
        }
        module.hot
    }

    fn decide(&mut self) {
        self.counts.clear();
        self.counts.extend(self.modules.iter().flat_map(|module| module.hits).filter(|&hits| hits > 0));
        let Some(last) = self.counts.len().checked_sub(1) else { return };
        let limit = HOT_OVER_MEDIAN * *self.counts.select_nth_unstable(last / 2).1 + MARGIN_HITS;
        let mut has_changed = false;
        for module in &mut self.modules {
            let before = std::mem::take(&mut module.hot);
            for (channel, hits) in module.hits.iter_mut().enumerate() {
                let limit = if before >> channel & 1 == 1 { limit / 2 } else { limit };
                module.hot |= u16::from(*hits > limit) << channel;
                *hits /= 2;
            }
            has_changed |= module.hot != before;
        }
        self.set_number = self.set_number.wrapping_add(has_changed.into());
        self.has_any = self.modules.iter().any(|module| module.hot != 0);
    }

    /// The ROC id, the slot and the number of each hot channel.
    pub fn addresses(&self) -> impl Iterator<Item = (u16, u8, u8)> {
        self.modules.iter().flat_map(|&ModuleCounts { address: (roc, slot), hot, .. }| {
            (0..CHANNELS as u8).filter(move |channel| hot >> channel & 1 == 1).map(move |at| (roc, slot, at))
        })
    }
}

#[cfg(test)]
mod tests {
    use readout_wire::ByteOrder;

    use super::*;

    #[test]
    fn a_channel_is_hot_above_ten_times_the_median_and_stays_so_down_to_five() {
        let mut channels = HotChannels::new(1000 * 65_536);
        let mut frames = 0..;
        for (hits, is_hot, changes) in [(9, false, 0), (12, true, 1), (7, true, 1), (4, false, 2)] {
            let numbers = (0..16).chain(std::iter::repeat_n(5, hits - 1));
            let bytes =
                Vec::from_iter(numbers.flat_map(|channel| HitWord::new(0, channel, 1).0.to_be_bytes()));
            let mut hot = 0;
            for frame in frames.by_ref().take(8000) {
                channels.start_frame(frame * 65_536);
                hot = channels.add((1, 3), Words::new(&bytes, ByteOrder::Big));
            }
            assert_eq!((hot, channels.set_number), (u16::from(is_hot) << 5, changes), "{hits}");
            assert_eq!(Vec::from_iter(channels.addresses()), Vec::from_iter(is_hot.then_some((1, 3, 5))));
        }
    }
}
