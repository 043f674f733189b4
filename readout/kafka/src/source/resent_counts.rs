//! Counts each frame and hit of a run once, though a sender that was killed sends some of the run again.
//!
//! It starts again from the place that it last stored, and may divide the data differently. A header has only
//! the counts of a whole batch, so those of the part that is new are found from running totals.

use readout_runtime::Extent;
use serde::{Deserialize, Serialize};

/// The numbers of frames and hits, and then of dropped frames and hits.
type Counts = [u64; 4];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ResentCounts {
    /// The epoch of the latest sending, and the end of its latest batch.
    epoch: u64,
    sent_ns: i64,
    /// The totals at the start of that sending, and at `sent_ns`.
    before_sending: Counts,
    sent: Counts,
    /// The totals of what the graph has been given.
    given: Counts,
}

impl ResentCounts {
    /// Takes note of a batch, and cuts its extent to the part after `reached_ns`, where the data that the
    /// graph has of this run ends. Returns `None` if there is no such part.
    pub fn new_part(&mut self, epoch: u64, mut extent: Extent, reached_ns: Option<i64>) -> Option<Extent> {
        let overlap_end_ns = reached_ns.filter(|&reached_ns| extent.time_ns.start < reached_ns);
        let starts_sending = std::mem::replace(&mut self.epoch, epoch) != epoch;
        if overlap_end_ns.is_none() {
            self.sent = self.given;
        } else if starts_sending && extent.time_ns.start != self.sent_ns {
            self.sent = self.before_sending;
        }
        if starts_sending {
            self.before_sending = self.sent;
        }
        self.sent_ns = extent.time_ns.end;
        let Extent { time_ns, frames, hits, dropped_frames, dropped_hits, .. } = &mut extent;
        let counts = [frames, hits, dropped_frames, dropped_hits];
        for ((count, sent), given) in counts.into_iter().zip(&mut self.sent).zip(self.given) {
            *sent = sent.saturating_add(*count);
            *count = sent.saturating_sub(given).min(*count);
        }
        time_ns.start = overlap_end_ns.unwrap_or(time_ns.start);
        if overlap_end_ns.is_some() && time_ns.is_empty() {
            return None;
        }
        self.given = self.sent;
        Some(extent)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// A sending is the lengths of its batches, and whether its sender then stores its place.
        #[test]
        fn each_part_has_the_counts_of_its_own_time(
            sendings in prop::collection::vec((prop::collection::vec(1_i64..9, 1..6), any::<bool>()), 1..8),
        ) {
            let extent = |time_ns: std::ops::Range<i64>| Extent {
                frames: time_ns.clone().count() as u64,
                hits: time_ns.clone().sum::<i64>() as u64,
                dropped_hits: time_ns.clone().filter(|time| time % 3 == 0).count() as u64,
                time_ns,
                ..Extent::default()
            };
            let mut counts = ResentCounts::default();
            let mut stored_ns = 0;
            let mut reached_ns = 0;
            for (epoch, (lengths, stores_place)) in (0..).zip(sendings) {
                let mut start_ns = stored_ns;
                for length in lengths {
                    let end_ns = start_ns + length;
                    let part = counts.new_part(epoch, extent(start_ns..end_ns), Some(reached_ns));
                    prop_assert_eq!(part, (reached_ns < end_ns).then(|| extent(reached_ns..end_ns)));
                    reached_ns = reached_ns.max(end_ns);
                    start_ns = end_ns;
                }
                if stores_place {
                    stored_ns = start_ns;
                }
            }
        }
    }
}
