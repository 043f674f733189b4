//! Puts packets back in the order in which they set out, each once.

use std::collections::BTreeMap;

use crate::packet::Id;

/// The jobs whose repeats are still known for what they are.
const REMEMBERED_JOBS: usize = 1024;

/// A packet's copies, by the paths that they have come along.
struct Copies<T> {
    expected: u64,
    by_path: BTreeMap<String, T>,
}

/// A packet whose turn has come.
pub struct Turn<T> {
    pub copies: Vec<T>,
    /// Whether it is of another job than the one before.
    pub is_new_job: bool,
    /// The packets and copies that have been given up for it.
    pub lost: u64,
    /// How many of those are copies of its own.
    pub lost_copies: u64,
}

pub struct Sequencer<T> {
    held: BTreeMap<Id, Copies<T>>,
    /// Each job's next packet.
    pub due: BTreeMap<u128, u64>,
    /// Other jobs wait for this one to end.
    job: Option<u128>,
}

impl<T> Default for Sequencer<T> {
    fn default() -> Self {
        Self { held: BTreeMap::new(), due: BTreeMap::new(), job: None }
    }
}

impl<T> Sequencer<T> {
    /// Takes the copy that has come by one of so many `paths`. A repeat is handed back.
    pub fn offer(&mut self, id: Id, path: String, paths: u64, copy: T) -> Option<T> {
        if id.sequence < self.due(id.job)
            || self.held.get(&id).is_some_and(|own| own.by_path.contains_key(&path))
        {
            return Some(copy);
        }
        self.held
            .entry(id)
            .or_insert(Copies { expected: paths, by_path: BTreeMap::new() })
            .by_path
            .insert(path, copy)
    }

    /// The next packet, if it is here. If `nothing_is_coming`, whichever is first among those that are.
    pub fn next(&mut self, nothing_is_coming: bool) -> Option<Turn<T>> {
        let of_job = |job| self.held.range(Id { job, sequence: 0 }..=Id { job, sequence: u64::MAX }).next();
        let any = self.held.first_key_value().filter(|_| self.job.is_none() || nothing_is_coming);
        let (&id, Copies { expected, by_path }) = self.job.and_then(of_job).or(any)?;
        let lost_copies = expected.saturating_sub(by_path.len() as u64);
        let lost = (id.sequence - self.due(id.job)).saturating_add(lost_copies);
        if lost > 0 && !nothing_is_coming {
            return None;
        }
        if !self.due.contains_key(&id.job) && self.due.len() >= REMEMBERED_JOBS {
            self.due.pop_first();
        }
        self.due.insert(id.job, id.sequence.saturating_add(1));
        let copies = self.held.remove(&id)?.by_path.into_values().collect();
        Some(Turn { copies, is_new_job: self.job.replace(id.job) != Some(id.job), lost, lost_copies })
    }

    /// Notes that the packet which has just had its turn was its job's last.
    pub fn end_job(&mut self) {
        self.job = None;
    }

    fn due(&self, job: u128) -> u64 {
        self.due.get(&job).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn offer(
        sequencer: &mut Sequencer<(u128, u64, u8)>,
        copy @ (job, sequence, path): (u128, u64, u8),
    ) -> bool {
        sequencer.offer(Id { job, sequence }, path.to_string(), 2, copy).is_none()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        /// Two jobs of five packets, each by two paths, and each copy twice.
        #[test]
        fn in_any_order_of_arrival_each_job_comes_out_whole_and_in_order(
            arrivals in Just(Vec::from_iter(0..40_u8)).prop_shuffle(),
        ) {
            let mut sequencer = Sequencer::default();
            let mut out = Vec::new();
            let mut taken = 0;
            for arrival in arrivals.into_iter().map(|arrival| arrival / 2) {
                taken += u32::from(offer(&mut sequencer, ((arrival / 10).into(), (arrival / 2 % 5).into(), arrival % 2)));
                while let Some(Turn { copies, is_new_job, lost, .. }) = sequencer.next(false) {
                    assert_eq!((lost, is_new_job), (0, copies[0].1 == 0));
                    if copies[0].1 == 4 {
                        sequencer.end_job();
                    }
                    out.extend(copies);
                }
            }
            let job = |job| (0..5).flat_map(move |sequence| [(job, sequence, 0), (job, sequence, 1)]);
            assert_eq!((taken, &out), (20, &Vec::from_iter(job(out[0].0).chain(job(1 - out[0].0)))));
        }
    }

    #[test]
    fn what_will_never_come_is_given_up_and_counted() {
        let mut sequencer = Sequencer::default();
        for copy in [(1, 0, 0), (1, 0, 1), (1, 3, 0), (2, 0, 0), (2, 0, 1)] {
            assert!(offer(&mut sequencer, copy));
        }
        let mut next =
            |is_forced| sequencer.next(is_forced).map(|turn| (turn.copies[0], turn.is_new_job, turn.lost));
        assert_eq!([next(false), next(false)], [Some(((1, 0, 0), true, 0)), None]);
        assert_eq!([next(true), next(false)], [Some(((1, 3, 0), false, 3)), None]);
        assert_eq!([next(true), next(true)], [Some(((2, 0, 0), true, 0)), None]);
        assert!(!offer(&mut sequencer, (1, 2, 0)));
    }
}
