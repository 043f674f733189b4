//! The results that the appliances of a group have posted for one run of the crates, and their sum.

use readout_api::run_parts::{FramesHad, RunPart, group_into_crate_runs, repeated_partial_frames, span_of};
use readout_api::{Blocks, Share, counters, is_name};
use readout_appliance::totals::Totals;
use readout_console::strip_control_characters::short_line;
use readout_fleet::PostedResults;

/// An appliance whose last frame is this much older than its post has counted all that it received.
const QUIET_US: i64 = 1_000_000;
/// An appliance that has not posted for this long, which is three of its periods, is taken to be dead.
const DEAD_US: i64 = 6_000_000;

pub struct CrateRun {
    pub results: Vec<PostedResults>,
    parts: Vec<RunPart>,
}

fn part_of(PostedResults { node, run, share, frames, .. }: &PostedResults) -> RunPart {
    // A post that does not say which frames it has is taken to begin with its run.
    RunPart::new(Some(*run).filter(|&run| run > 0), *share, node, frames.clone().unwrap_or_default())
}

impl CrateRun {
    /// Divides a group's posts into runs, the earliest first.
    pub fn all(mut posts: Vec<PostedResults>) -> Vec<Self> {
        posts.sort_by_key(|post| {
            let arrived_us = post.frames.as_ref().and_then(|frames| frames.arrived_us.as_ref());
            arrived_us.map_or(post.opened_us(), |times| times.start)
        });
        let parts = Vec::from_iter(posts.iter().map(part_of));
        let collect = |indices: Vec<usize>| Self {
            results: indices.iter().map(|&index| std::mem::take(&mut posts[index])).collect(),
            parts: indices.iter().map(|&index| parts[index].clone()).collect(),
        };
        group_into_crate_runs(&parts).into_iter().map(collect).collect()
    }

    /// The number that the crates gave the run, or 0 if no appliance had it.
    pub fn number(&self) -> u32 {
        self.parts.iter().find_map(|part| part.coda_run).unwrap_or(0)
    }

    fn is_balanced(&self) -> bool {
        self.results.iter().all(|result| result.share == Share::Balanced)
    }

    /// Whether some appliance may have frames that it has not posted yet.
    fn is_flowing(&self, now_us: i64) -> bool {
        self.results.iter().any(|PostedResults { frames, posted_us, is_final, .. }| {
            let last_us =
                frames.as_ref().and_then(|FramesHad { arrived_us, .. }| Some(arrived_us.as_ref()?.end));
            !is_final
                && now_us - posted_us < DEAD_US
                && last_us.is_none_or(|last| posted_us - last < QUIET_US)
        })
    }

    /// Returns a warning for each reason why the sum may differ from the whole run's true totals.
    pub fn warnings(&self, now_us: i64) -> Vec<String> {
        let mut warnings = Vec::new();
        let is_dead = |result: &PostedResults| !result.is_final && now_us - result.posted_us >= DEAD_US;
        let layout = |result: &PostedResults| match result.share {
            Share::Balanced => None,
            Share::Blocks(Blocks { of, block_frames, .. }) => Some((of, block_frames)),
        };
        let first = layout(&self.results[0]);
        if self.results.iter().any(|result| layout(result) != first) {
            warnings.push("the appliances differ in how they take the frames to be shared".to_owned());
        } else if let Some((of, block_frames)) = first {
            let shares = (0..of).map(|index| Share::Blocks(Blocks { index, of, block_frames }));
            let missing = shares.filter(|share| self.results.iter().all(|result| result.share != *share));
            warnings.extend(missing.map(|share| {
                format!("share {share} has posted nothing of this run, so its frames are in no total")
            }));
        }
        if self.is_balanced() && self.is_flowing(now_us) {
            let text = "frames are still coming, so those in no post yet count as absent, and not as lost";
            warnings.push(text.to_owned());
        } else if self.results.iter().any(|result| !result.is_final && !is_dead(result)) {
            warnings.push("the run has not ended everywhere".to_owned());
        }
        warnings.extend(self.results.iter().filter(|result| is_dead(result)).map(|result| {
            format!(
                "{} stopped posting before its run ended, and counts up to its last post",
                short_line(&result.node)
            )
        }));
        warnings
    }

    /// Adds up each actor's counters over all the appliances.
    pub fn totals(&self, now_us: i64) -> Totals {
        let mut sums = Totals::default();
        let all_counts = self.results.iter().flat_map(|result| &result.counts);
        for (actor, counts) in all_counts.filter(|(actor, _)| is_name(actor)) {
            for (name, &count) in counts {
                // Every appliance counted the same run, so `runs` is not added up.
                let count = if counters::RUNS.is(name) { 1 - sums.of(actor, counters::RUNS) } else { count };
                sums.add(actor, short_line(name), count);
            }
        }
        if self.is_balanced() {
            self.count_frames_of_whole_run(&mut sums, self.is_flowing(now_us));
        }
        sums
    }

    /// A balancer gives each frame to one appliance. So of the frames that are absent from each, only those
    /// that no appliance had are missing.
    fn count_frames_of_whole_run(&self, sums: &mut Totals, is_flowing: bool) {
        let span = span_of(self.parts.iter());
        let complete = sums.sum(counters::FRAMES_COMPLETE);
        let not_complete = (span.end - span.start).saturating_sub(complete);
        let partial = sums.sum(counters::FRAMES_PARTIAL);
        let partial = partial.saturating_sub(repeated_partial_frames(self.parts.iter())).min(not_complete);
        let missing = not_complete - partial;
        let (absent, lost) = if is_flowing { (missing, 0) } else { (0, missing) };
        let mut is_first = true;
        for (_, counts) in &mut sums.0 {
            if counts.contains_key(&counters::FRAMES_ABSENT.to_string()) {
                let own_complete = counts.get(&counters::FRAMES_COMPLETE.to_string()).copied().unwrap_or(0);
                // The appliances may name their sources differently. The first name gets the whole run's
                // counts.
                let [partial, absent, lost] = if is_first { [partial, absent, lost] } else { [0; 3] };
                is_first = false;
                let corrected = [
                    (counters::FRAMES_EXPECTED, own_complete + partial + lost),
                    (counters::FRAMES_PARTIAL, partial),
                    (counters::FRAMES_LOST, lost),
                    (counters::FRAMES_ABSENT, absent),
                ];
                counts.extend(corrected.map(|(name, count)| (name.to_string(), count)));
            }
        }
    }
}
