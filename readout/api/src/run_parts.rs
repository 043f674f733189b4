//! Finds which of several appliances' runs are parts of one run of the crates, and which frames they lack.
//!
//! The crates' run number cannot decide that. It may be used twice, and a load balancer gives each control
//! event to only one appliance. So the parts are compared by their frame numbers and their times.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Share;

/// The most by which two hosts' clocks and delays are assumed to differ.
const SKEW_US: i64 = 1_000_000;

/// The frames that one appliance had in one of its runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FramesHad {
    /// The numbers from its first frame to its last.
    pub span: Range<u64>,
    /// How many of those it had complete, if they are frames that no other appliance should have. Otherwise
    /// 0.
    pub own_complete: u64,
    /// The count of the whole run's frames in the End event, if that came.
    pub sent: Option<u32>,
    /// When the first and the last frame arrived, in microseconds since 1970. `None` for files.
    pub arrived_us: Option<Range<i64>>,
    /// The numbers of its partial frames, or of the first few thousand stretches of them.
    pub partial: Vec<Range<u64>>,
}

/// One appliance's run.
#[derive(Clone, Debug)]
pub struct RunPart {
    /// The run number in Prestart, if that came.
    pub coda_run: Option<u32>,
    /// Parts with the same receiver follow one another, and are timed by one clock.
    receiver: String,
    /// What the appliance had.
    pub frames: FramesHad,
}

impl RunPart {
    /// Creates a part. A fixed share identifies its receiver, which is otherwise called `appliance`.
    pub fn new(coda_run: Option<u32>, share: Share, appliance: &str, frames: FramesHad) -> Self {
        let receiver = if share.longest_gap() > 0 { share.to_string() } else { appliance.to_owned() };
        Self { coda_run, receiver, frames }
    }

    /// Whether this part began after `earlier` had its last frame, allowing for their clocks.
    fn began_after(&self, earlier: &Self) -> bool {
        let is_same_receiver = self.receiver == earlier.receiver;
        match (&self.frames.arrived_us, &earlier.frames.arrived_us) {
            (Some(own), Some(other)) => own.start >= other.end + if is_same_receiver { 0 } else { SKEW_US },
            _ => is_same_receiver,
        }
    }

    /// Whether this part, which did not begin before `earlier`, cannot be of the same run.
    fn contradicts(&self, earlier: &Self) -> bool {
        let has_counted_back =
            self.began_after(earlier) && self.frames.span.start < earlier.frames.span.end.max(1);
        has_counted_back || self.coda_run.zip(earlier.coda_run).is_some_and(|(own, other)| own != other)
    }

    fn can_join(&self, run: &[&Self]) -> bool {
        let has_ended = run.iter().any(|part| part.frames.sent.is_some());
        let all = || run.iter().copied().chain([self]);
        let span = span_of(all());
        let is_past_end = has_ended && self.frames.span.start >= span_of(run.iter().copied()).end;
        !is_past_end
            && !run.iter().any(|earlier| self.contradicts(earlier))
            && all().map(|part| part.frames.own_complete).sum::<u64>() <= span.end - span.start
    }
}

/// Divides `parts`, which are in the order in which they began, into runs of the crates. Returns the indices
/// of each run's parts, for the earliest run first.
pub fn group_into_crate_runs(parts: &[RunPart]) -> Vec<Vec<usize>> {
    let mut runs: Vec<Vec<usize>> = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let fits = |(age, run): &(usize, &mut Vec<usize>)| {
            let run = Vec::from_iter(run.iter().map(|&at| &parts[at]));
            (*age == 0 || run.iter().any(|other| !part.began_after(other))) && part.can_join(&run)
        };
        match runs.iter_mut().rev().enumerate().find(fits).map(|(_, run)| run) {
            Some(run) => run.push(index),
            None => runs.push(vec![index]),
        }
    }
    runs
}

/// The frames that the crates sent in a run, as far as its parts show.
pub fn span_of<'a>(parts: impl Iterator<Item = &'a RunPart> + Clone) -> Range<u64> {
    let spans = parts.clone().map(|part| &part.frames.span).filter(|span| !span.is_empty());
    let first = spans.clone().map(|span| span.start).min().unwrap_or(0);
    let end = spans.map(|span| span.end).max().unwrap_or(0);
    let has_prestart = parts.clone().any(|part| part.coda_run.is_some());
    match parts.filter_map(|part| part.frames.sent).max().map(u64::from) {
        // The frames were numbered from 0. Those before the first are missing only if a Prestart shows that
        // an appliance was there to receive them.
        Some(sent) if sent >= end => (if has_prestart { 0 } else { first })..sent,
        Some(sent) => first..end.max(first + sent),
        None => first..end,
    }
}

/// Counts how many times a frame that is partial in one part is also partial in another. That happens if its
/// links went to different appliances.
pub fn repeated_partial_frames<'a>(parts: impl Iterator<Item = &'a RunPart>) -> u64 {
    let mut ranges = Vec::from_iter(parts.flat_map(|part| &part.frames.partial));
    ranges.sort_by_key(|range| range.start);
    let mut reached = 0;
    let mut repeated = 0;
    for range in ranges {
        repeated += range.end.min(reached).saturating_sub(range.start);
        reached = reached.max(range.end);
    }
    repeated
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A part that had a third of the frames in `span`, between two times in milliseconds.
    fn part(receiver: &str, coda_run: Option<u32>, span: Range<u64>, ms: Range<i64>) -> RunPart {
        let frames = FramesHad {
            own_complete: (span.end - span.start) / 3,
            span,
            arrived_us: Some(1000 * ms.start..1000 * ms.end),
            ..FramesHad::default()
        };
        RunPart { coda_run, receiver: receiver.to_owned(), frames }
    }

    fn ended(mut part: RunPart, sent: u32) -> RunPart {
        part.frames.sent = Some(sent);
        part
    }

    #[test]
    fn appliances_that_roll_over_or_return_without_a_prestart_are_in_one_run() {
        let parts = [
            part("a", Some(7), 0..50_000, 0..3300),
            part("b", None, 3..9000, 1..600),
            part("a", Some(7), 50_001..99_000, 3301..6500),
            part("b again", None, 70_000..99_002, 4600..6500),
        ];
        assert_eq!(group_into_crate_runs(&parts), [[0, 1, 2, 3]]);
    }

    #[test]
    fn a_reused_number_is_another_run_however_soon_it_comes_and_whoever_receives_it() {
        let first = [part("a", Some(7), 0..900, 0..60), part("b", None, 1..899, 0..60)];
        for (receivers, at_ms) in [(["a", "b"], 61), (["b", "a"], 61), (["c", "d"], 5000)] {
            let second = receivers.map(|name| part(name, Some(7), 0..900, at_ms..at_ms + 60));
            assert_eq!(group_into_crate_runs(&[first.clone(), second].concat()), [[0, 1], [2, 3]]);
        }
    }

    #[test]
    fn with_a_counter_that_is_not_reset_an_end_or_another_number_divides_runs() {
        let next = |coda_run| part("b", coda_run, 6000..7000, 300..400);
        let first = part("a", Some(7), 5000..6000, 0..60);
        assert_eq!(group_into_crate_runs(&[ended(first.clone(), 1000), next(Some(7))]), [[0], [1]]);
        assert_eq!(group_into_crate_runs(&[first.clone(), next(Some(8))]), [[0], [1]]);
        assert_eq!(group_into_crate_runs(&[first, next(None)]), [[0, 1]]);
    }

    #[test]
    fn the_end_event_shows_frames_that_are_missing_at_either_end() {
        let span = |coda_run, span, sent| span_of([ended(part("a", coda_run, span, 0..1), sent)].iter());
        assert_eq!(span(Some(7), 10..90, 100), 0..100);
        assert_eq!(span(None, 10..90, 100), 10..100);
        assert_eq!(span(Some(7), 500..590, 100), 500..600);
    }

    #[test]
    fn a_frame_whose_links_went_to_several_appliances_is_repeated_for_each_further_one() {
        let parts = [vec![0..4, 9..10], vec![2..6, 7..8], vec![3..4, 9..12]].map(|partial| {
            let mut part = part("a", None, 0..20, 0..1);
            part.frames.partial = partial;
            part
        });
        assert_eq!(repeated_partial_frames(parts.iter()), 4);
    }
}
