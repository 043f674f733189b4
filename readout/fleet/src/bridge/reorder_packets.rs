//! Restores the order in which packets were sent, and discards duplicates.

use std::collections::BTreeMap;

use crate::packet::Id;

/// Duplicate packets are recognised for this many jobs (a job is all the packets of one sender). Beyond that,
/// the oldest job is forgotten.
const REMEMBERED_JOBS: usize = 1024;

/// The copies of one packet that have arrived, keyed by the path that each took through the automaton.
struct Copies<T> {
    expected: u64,
    by_path: BTreeMap<String, T>,
}

/// The next packet in sending order, with all the copies of it that arrived.
pub struct OrderedPacket<T> {
    pub copies: Vec<T>,
    /// Whether this packet starts a job, or belongs to a different job than the previous packet.
    pub is_new_job: bool,
    /// How many earlier packets are given up as lost, plus how many copies of this packet are.
    pub lost: u64,
    /// The number of this packet's copies that are lost. They are included in `lost`.
    pub lost_copies: u64,
}

/// Holds each packet that arrives early until all the earlier packets from its sender have been released.
pub struct Sequencer<T> {
    held: BTreeMap<Id, Copies<T>>,
    /// The sequence number of each job's next packet.
    pub next_sequence: BTreeMap<u128, u64>,
    /// The current job. The packets of other jobs are held until it ends.
    job: Option<u128>,
}

impl<T> Default for Sequencer<T> {
    fn default() -> Self {
        Self { held: BTreeMap::new(), next_sequence: BTreeMap::new(), job: None }
    }
}

impl<T> Sequencer<T> {
    /// Adds a copy of a packet. `path` is the path that this copy took through the automaton, and `paths` is
    /// the number of copies to expect. Hands the copy back if it is a duplicate.
    pub fn insert(&mut self, id: Id, path: String, paths: u64, copy: T) -> Option<T> {
        if id.sequence < self.next_sequence(id.job)
            || self.held.get(&id).is_some_and(|copies| copies.by_path.contains_key(&path))
        {
            return Some(copy);
        }
        self.held
            .entry(id)
            .or_insert(Copies { expected: paths, by_path: BTreeMap::new() })
            .by_path
            .insert(path, copy)
    }

    /// Returns the next packet, if all its copies have arrived. If `nothing_is_coming`, returns the earliest
    /// held packet, and gives up whatever is missing before it.
    pub fn next(&mut self, nothing_is_coming: bool) -> Option<OrderedPacket<T>> {
        let of_job = |job| self.held.range(Id { job, sequence: 0 }..=Id { job, sequence: u64::MAX }).next();
        let any = self.held.first_key_value().filter(|_| self.job.is_none() || nothing_is_coming);
        let (&id, Copies { expected, by_path }) = self.job.and_then(of_job).or(any)?;
        let lost_copies = expected.saturating_sub(by_path.len() as u64);
        let lost = (id.sequence - self.next_sequence(id.job)).saturating_add(lost_copies);
        if lost > 0 && !nothing_is_coming {
            return None;
        }
        if !self.next_sequence.contains_key(&id.job) && self.next_sequence.len() >= REMEMBERED_JOBS {
            self.next_sequence.pop_first();
        }
        self.next_sequence.insert(id.job, id.sequence.saturating_add(1));
        let copies = self.held.remove(&id)?.by_path.into_values().collect();
        Some(OrderedPacket {
            copies,
            is_new_job: self.job.replace(id.job) != Some(id.job),
            lost,
            lost_copies,
        })
    }

    /// Notes that the packet just returned was the last of its job.
    pub fn end_job(&mut self) {
        self.job = None;
    }

    fn next_sequence(&self, job: u128) -> u64 {
        self.next_sequence.get(&job).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn insert(
        sequencer: &mut Sequencer<(u128, u64, u8)>,
        copy @ (job, sequence, path): (u128, u64, u8),
    ) -> bool {
        sequencer.insert(Id { job, sequence }, path.to_string(), 2, copy).is_none()
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Config::default()
        })]

        /// Each of two jobs has five packets. Each packet comes by two paths, and each copy arrives twice.
        #[test]
        fn in_any_order_of_arrival_each_job_comes_out_whole_and_in_order(
            arrivals in Just(Vec::from_iter(0..40_u8)).prop_shuffle(),
        ) {
            let mut sequencer = Sequencer::default();
            let mut out = Vec::new();
            let mut taken = 0;
            for arrival in arrivals.into_iter().map(|arrival| arrival / 2) {
                let copy = ((arrival / 10).into(), (arrival / 2 % 5).into(), arrival % 2);
                taken += u32::from(insert(&mut sequencer, copy));
                while let Some(OrderedPacket { copies, is_new_job, lost, .. }) = sequencer.next(false) {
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
    fn packets_that_will_never_arrive_are_given_up_and_counted() {
        let mut sequencer = Sequencer::default();
        for copy in [(1, 0, 0), (1, 0, 1), (1, 3, 0), (2, 0, 0), (2, 0, 1)] {
            assert!(insert(&mut sequencer, copy));
        }
        let mut next = |is_forced| {
            sequencer.next(is_forced).map(|ordered| (ordered.copies[0], ordered.is_new_job, ordered.lost))
        };
        assert_eq!([next(false), next(false)], [Some(((1, 0, 0), true, 0)), None]);
        assert_eq!([next(true), next(false)], [Some(((1, 3, 0), false, 3)), None]);
        assert_eq!([next(true), next(true)], [Some(((2, 0, 0), true, 0)), None]);
        assert!(!insert(&mut sequencer, (1, 2, 0)));
    }
}
