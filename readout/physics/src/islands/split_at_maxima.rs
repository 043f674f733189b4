//! Divides one event's hits into islands, by the rules in docs/islands.md.
//!
//! Which of two channels is the higher cannot be predicted, so the loops over channels do not branch on it.

use std::hint::select_unpredictable;

use readout_data::Hit;

use super::neighbours::{Neighbours, distance};

/// What the current event has left in one channel. Other channels are given by their indices in the map.
#[derive(Clone, Copy)]
struct Deposit {
    /// The summed charge, which is at nominal gain once all hits have been added. It is negative if the
    /// channel has no hit.
    charge: f64,
    /// The charge and the time of the largest hit.
    largest: (u16, i64),
    /// The maximum that the channel belongs to.
    maximum: u16,
    /// For a maximum, its index in [`IslandFinder::maxima`].
    rank: u16,
}

const NOT_HIT: Deposit = Deposit { charge: -1.0, largest: (0, 0), maximum: 0, rank: 0 };

/// A channel that is higher than all its neighbours. Other maxima are given by their ranks.
#[derive(Clone, Copy)]
struct Maximum {
    channel: u16,
    /// A higher maximum of the same group, or this one if none is known.
    group: usize,
    /// The maximum whose island this one is in.
    island: usize,
    /// The end of its island's hits in [`IslandFinder::by_island`].
    end: usize,
}

pub struct IslandFinder {
    neighbours: Neighbours,
    seed_share: f64,
    /// One for each channel of the map.
    deposits: Vec<Deposit>,
    hit_channels: Vec<u16>,
    /// The maxima, with the highest first.
    maxima: Vec<Maximum>,
    /// The hits that are clustered, each with its channel, and later with its island.
    labelled: Vec<(usize, Hit)>,
    by_island: Vec<Hit>,
}

impl IslandFinder {
    pub fn new(neighbours: Neighbours, seed_share: f64) -> Self {
        Self {
            deposits: vec![NOT_HIT; neighbours.places.len()],
            neighbours,
            seed_share,
            hit_channels: Vec::new(),
            maxima: Vec::new(),
            labelled: Vec::new(),
            by_island: Vec::new(),
        }
    }

    /// Calls `visit` with the hits of each island, in the order that they have in `hits`, and with the time
    /// of the largest hit in its maximum. The island with the highest maximum comes first.
    pub fn find(&mut self, hits: &[Hit], mut visit: impl FnMut(&[Hit], i64)) {
        self.sum_by_channel(hits);
        self.follow_highest_neighbours();
        self.rank_maxima();
        if self.maxima.len() > 1 {
            self.join_groups();
            self.dissolve_small_maxima();
        }
        self.sort_by_island();
        let mut start = 0;
        for (_, maximum) in self.maxima.iter().enumerate().filter(|(rank, maximum)| maximum.island == *rank) {
            visit(&self.by_island[start..maximum.end], self.deposits[usize::from(maximum.channel)].largest.1);
            start = maximum.end;
        }
        self.hit_channels.drain(..).for_each(|channel| self.deposits[usize::from(channel)] = NOT_HIT);
    }

    fn sum_by_channel(&mut self, hits: &[Hit]) {
        let Self { neighbours: Neighbours { map, places, .. }, deposits, hit_channels, labelled, .. } = self;
        labelled.clear();
        for &hit in hits {
            let channel = map.index_of(hit.packed_address()).filter(|&channel| places[channel].is_some());
            let Some(channel) = channel else { continue };
            let deposit = &mut deposits[channel];
            if deposit.charge < 0.0 {
                hit_channels.push(channel as u16);
                deposit.charge = hit.charge.into();
                deposit.largest = (hit.charge, hit.time_ns);
            } else {
                deposit.charge += f64::from(hit.charge);
                if hit.charge > deposit.largest.0 {
                    deposit.largest = (hit.charge, hit.time_ns);
                }
            }
            labelled.push((channel, hit));
        }
        for channel in hit_channels.iter().copied().map(usize::from) {
            deposits[channel].charge /= map.channels()[channel].gain;
        }
    }

    /// Gives each channel the maximum that its highest neighbours lead to.
    fn follow_highest_neighbours(&mut self) {
        let Self { neighbours, deposits, hit_channels, .. } = self;
        for channel in hit_channels.iter().copied().map(usize::from) {
            // The bits of charges, read as integers, are in the order of the charges that are not negative.
            let height = |other: u16| (deposits[usize::from(other)].charge.to_bits() as i64, other);
            let heights = neighbours.lists[channel].iter().copied().map(height);
            let higher =
                |best: (i64, u16), next: (i64, u16)| select_unpredictable(next.0 > best.0, next, best);
            deposits[channel].maximum = heights.fold((-1, 0), higher).1;
        }
        // Each pass at least halves the number of steps from a channel to its maximum.
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for channel in hit_channels.iter().copied().map(usize::from) {
                let next = deposits[channel].maximum;
                deposits[channel].maximum = deposits[usize::from(next)].maximum;
                has_moved |= deposits[channel].maximum != next;
            }
        }
    }

    fn rank_maxima(&mut self) {
        let Self { neighbours, deposits, hit_channels, maxima, .. } = self;
        let tops = hit_channels.iter().filter(|&&channel| deposits[usize::from(channel)].maximum == channel);
        maxima.clear();
        maxima.extend(tops.map(|&channel| Maximum { channel, group: 0, island: 0, end: 0 }));
        maxima.sort_unstable_by(|a, b| {
            let [a, b] = [a, b].map(|maximum| usize::from(maximum.channel));
            let address = |channel: usize| neighbours.map.channels()[channel].address();
            deposits[b].charge.total_cmp(&deposits[a].charge).then_with(|| address(a).cmp(&address(b)))
        });
        for (rank, maximum) in maxima.iter_mut().enumerate() {
            *maximum = Maximum { group: rank, island: rank, ..*maximum };
            deposits[usize::from(maximum.channel)].rank = rank as u16;
        }
    }

    /// Puts two maxima in one group wherever their channels touch.
    fn join_groups(&mut self) {
        let Self { neighbours, deposits, hit_channels, maxima, .. } = self;
        for channel in hit_channels.iter().copied().map(usize::from) {
            let own = deposits[channel].maximum;
            for other in neighbours.lists[channel].iter().map(|&other| &deposits[usize::from(other)]) {
                let other = select_unpredictable(other.charge < 0.0, own, other.maximum);
                if other < own {
                    let ranks = [own, other].map(|maximum| deposits[usize::from(maximum)].rank.into());
                    let [ours, theirs] = ranks.map(|rank| highest_of_group(maxima, rank));
                    maxima[ours.max(theirs)].group = ours.min(theirs);
                }
            }
        }
    }

    /// Moves each maximum that is too small to the nearest island of its group. Of two that are equally near,
    /// the higher is chosen.
    fn dissolve_small_maxima(&mut self) {
        let Self { neighbours, deposits, maxima, seed_share, .. } = self;
        let charge = |maximum: &Maximum| deposits[usize::from(maximum.channel)].charge;
        let place = |maximum: &Maximum| neighbours.places[usize::from(maximum.channel)].unwrap_or_default();
        for rank in 1..maxima.len() {
            let group = highest_of_group(maxima, rank);
            maxima[rank].group = group;
            if charge(&maxima[rank]) < *seed_share * charge(&maxima[group]) {
                // Every island of the group is higher than this maximum, and so has a lower rank.
                let islands =
                    (group..rank).filter(|&it| maxima[it].group == group && maxima[it].island == it);
                let away = |island: &usize| distance(place(&maxima[rank]), place(&maxima[*island]));
                maxima[rank].island = islands.min_by(|a, b| away(a).total_cmp(&away(b))).unwrap_or(group);
            }
        }
    }

    /// Fills `by_island` with a counting sort.
    fn sort_by_island(&mut self) {
        let Self { deposits, maxima, labelled, by_island, .. } = self;
        for (label, _) in &mut *labelled {
            *label = maxima[usize::from(deposits[usize::from(deposits[*label].maximum)].rank)].island;
            maxima[*label].end += 1;
        }
        let mut start = 0;
        for maximum in &mut *maxima {
            start += std::mem::replace(&mut maximum.end, start);
        }
        by_island.clear();
        by_island.extend(labelled.iter().map(|(_, hit)| *hit));
        for &(island, hit) in &*labelled {
            by_island[maxima[island].end] = hit;
            maxima[island].end += 1;
        }
    }
}

/// Returns the rank of the highest maximum that is known to be in the same group, and shortens the way there.
fn highest_of_group(maxima: &mut [Maximum], mut rank: usize) -> usize {
    while maxima[rank].group != rank {
        maxima[rank].group = maxima[maxima[rank].group].group;
        rank = maxima[rank].group;
    }
    rank
}
