//! Leaves out the decoded hits that are not in the chosen channels, or not in the chosen range of time.

use std::ops::Range;

use readout_api::SettingError;
use readout_data::{ChannelPattern, Hits};
use readout_runtime::{Batch, Counter};
use readout_wire::hit_word::TICK_NS;

pub struct Selection {
    /// Empty means all.
    channels: Vec<ChannelPattern>,
    /// The patterns, with their texts, whose modules have had no hit so far.
    unmatched: Vec<(ChannelPattern, String)>,
    time_ns: Range<i64>,
    /// The batch that the chosen hits are copied from. It is kept for its memory.
    all: Hits,
    masked: Counter,
}

impl Selection {
    /// Checks the decoder's settings. Returns `None` if they choose every hit.
    pub fn new(
        channels: &[String],
        from_ns: Option<i64>,
        to_ns: Option<i64>,
        masked: Counter,
    ) -> Result<Option<Self>, SettingError> {
        let texts = channels.to_vec();
        let channels =
            channels.iter().map(|text| text.parse().map_err(|why| SettingError::new("channels", why)));
        let channels: Vec<_> = channels.collect::<Result<_, _>>()?;
        let time_ns = from_ns.unwrap_or(i64::MIN)..to_ns.unwrap_or(i64::MAX);
        SettingError::unless(!time_ns.is_empty(), "to_ns", "must be after `from_ns`")?;
        let chooses = !channels.is_empty() || from_ns.or(to_ns).is_some();
        let unmatched = channels.iter().cloned().zip(texts).collect();
        Ok(chooses.then(|| Self { channels, unmatched, time_ns, all: Hits::default(), masked }))
    }

    /// The entries of `channels` whose crates and slots have had no hit.
    pub fn unmatched(&self) -> impl Iterator<Item = &str> {
        self.unmatched.iter().map(|(_, text)| text.as_str())
    }

    /// Removes the hits that are not chosen, and counts them as masked.
    pub fn apply(&mut self, hits: &mut Hits) {
        let is_within =
            |time_ns: &Range<i64>| self.time_ns.start <= time_ns.start && time_ns.end <= self.time_ns.end;
        if self.channels.is_empty() && hits.frames.iter().all(|frame| is_within(&frame.time_ns)) {
            return;
        }
        std::mem::swap(hits, &mut self.all);
        hits.copy_frames_from(&self.all);
        for (index, frame) in self.all.frames.iter().enumerate() {
            for (bank, words) in self.all.banks(frame) {
                let channels = match &self.channels[..] {
                    [] => u16::MAX,
                    patterns => ChannelPattern::channels_of(patterns, bank.roc, bank.port.slot().0),
                };
                if channels != 0 {
                    self.unmatched.retain(|(pattern, _)| {
                        let pattern = std::slice::from_ref(pattern);
                        ChannelPattern::channels_of(pattern, bank.roc, bank.port.slot().0) == 0
                    });
                    hits.append_if(index, bank, words, |word| {
                        let time_ns = frame.time_ns.start + i64::from(word.tick() * TICK_NS);
                        (channels >> word.channel() & 1 == 1) & self.time_ns.contains(&time_ns)
                    });
                }
            }
        }
        hits.index_banks();
        hits.count_removed_as_masked(&self.all);
        self.masked.add(hits.masked());
        self.all.clear();
    }
}
