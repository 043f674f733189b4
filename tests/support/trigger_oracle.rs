//! Brute-force oracles for `trigger` and `islands`, written directly from the manual's definitions. They
//! share no code with the product.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A trigger line. Streams of events are given by their index.
#[derive(Clone, Debug)]
pub struct Line {
    pub require: Vec<usize>,
    pub veto: Vec<usize>,
    pub within_ns: i64,
    pub prescale: usize,
    /// If this is given, the line is a pulser.
    pub every_ns: Option<i64>,
}

impl Line {
    /// The times at which the line fires. `streams` are the start times of each input's events. The other
    /// required streams are looked at `shift_ns` earlier.
    pub fn firings(&self, streams: &[Vec<i64>], run_ns: Range<i64>, shift_ns: i64) -> Vec<i64> {
        if let Some(every_ns) = self.every_ns {
            let multiples = (0..).map(|count| count * every_ns).take_while(|&time| time < run_ns.end);
            return multiples.filter(|&time| time >= run_ns.start).collect();
        }
        let has_event = |stream: usize, time: i64| {
            streams[stream].iter().any(|start| (start - time).abs() <= self.within_ns)
        };
        let fires = |&time: &i64| {
            self.require[1..].iter().all(|&stream| has_event(stream, time - shift_ns))
                && !self.veto.iter().any(|&stream| has_event(stream, time))
        };
        streams[self.require[0]].iter().copied().filter(fires).collect()
    }
}

/// A channel that an event has hit.
#[derive(Clone, Copy, Debug)]
pub struct Deposit {
    /// A number that orders the channels as their addresses do.
    pub address: usize,
    pub place: [f64; 2],
    /// The calibrated charge.
    pub charge: f64,
}

impl Deposit {
    fn distance(&self, other: &Self) -> f64 {
        (self.place[0] - other.place[0]).hypot(self.place[1] - other.place[1])
    }

    fn is_higher_than(&self, other: &Self) -> bool {
        self.charge > other.charge || self.charge == other.charge && self.address < other.address
    }
}

fn highest<'a>(deposits: impl IntoIterator<Item = &'a Deposit>) -> &'a Deposit {
    deposits.into_iter().reduce(|best, next| if next.is_higher_than(best) { next } else { best }).unwrap()
}

/// Returns the addresses in each island.
pub fn islands(deposits: &[Deposit], neighbour_distance: f64, seed_share: f64) -> BTreeSet<BTreeSet<usize>> {
    // A channel is among its own neighbours here, so a maximum is its own highest neighbour.
    let around =
        |centre: Deposit| deposits.iter().filter(move |it| it.distance(&centre) <= neighbour_distance);
    let maximum_of = |mut deposit: Deposit| {
        for _ in deposits {
            deposit = *highest(around(deposit));
        }
        deposit
    };
    let group_of = |deposit: Deposit| {
        let mut group = BTreeMap::from([(deposit.address, deposit)]);
        for _ in deposits {
            group = group.values().flat_map(|it| around(*it)).map(|it| (it.address, *it)).collect();
        }
        Vec::from_iter(group.into_values())
    };
    let mut islands = BTreeMap::<usize, BTreeSet<usize>>::new();
    for &deposit in deposits {
        let maximum = maximum_of(deposit);
        let group = group_of(deposit);
        let least = seed_share * highest(&group).charge;
        let is_seed = |it: &&Deposit| highest(around(**it)).address == it.address && it.charge >= least;
        let seeds = Vec::from_iter(group.iter().filter(is_seed));
        let nearest = seeds.iter().map(|seed| seed.distance(&maximum)).fold(f64::INFINITY, f64::min);
        let seed = highest(seeds.into_iter().filter(|seed| seed.distance(&maximum) <= nearest + 1e-9));
        islands.entry(seed.address).or_default().insert(deposit.address);
    }
    islands.into_values().collect()
}
