//! The oracle: a brute-force ACWEC event finder, written directly from the algorithm's definition. It shares
//! no code with the product, whose events are compared with it.

use std::ops::Range;

/// An event, as `start_ns, end_ns, hits, charge, flags`.
pub type Row = [i64; 5];

/// The settings of the finder. `density` selects density mode in place of window mode.
#[derive(Clone, Copy, Debug)]
pub struct Oracle {
    pub density: bool,
    pub min_hits: usize,
    pub window_ns: i64,
    pub max_span_ns: i64,
}

impl Oracle {
    /// Finds the events in `hits`, each of which is a time and a charge. `gaps` are the time ranges in which
    /// data is missing. An event's flags have `CUT` (1) if its cluster was split at `max_span_ns`, and
    /// `NEAR_GAP` (2) if it is within a window of a gap.
    pub fn events(&self, hits: &[(i64, i64)], gaps: &[Range<i64>]) -> Vec<Row> {
        let mut hits = hits.to_vec();
        hits.sort_unstable();
        let times: Vec<i64> = hits.iter().map(|hit| hit.0).collect();
        let clusters = if self.density { self.by_density(&times) } else { self.by_window(&times) };
        let near_gap = |time| {
            gaps.iter().any(|gap| (gap.start - self.window_ns..gap.end + self.window_ns).contains(&time))
        };

        let mut rows = Vec::new();
        for cluster in clusters {
            let mut pieces: Vec<Row> = Vec::new();
            for (time, charge) in cluster.into_iter().map(|index| hits[index]) {
                if pieces.last().is_none_or(|piece| time - piece[0] > self.max_span_ns) {
                    pieces.push([time, time, 0, 0, 0]);
                }
                let [start, _, count, sum, flags] = pieces.pop().unwrap();
                pieces.push([start, time, count + 1, sum + charge, flags | (2 * i64::from(near_gap(time)))]);
            }
            let cut = i64::from(pieces.len() > 1);
            for mut piece in pieces {
                piece[4] |= cut;
                rows.push(piece);
            }
        }
        rows
    }

    /// The indices of the hits that are at most `window_ns` before or after the hit at `index`.
    fn near(&self, times: &[i64], index: usize) -> Range<usize> {
        let time = times[index];
        times.partition_point(|&t| t < time - self.window_ns)
            ..times.partition_point(|&t| t <= time + self.window_ns)
    }

    fn by_window(&self, times: &[i64]) -> Vec<Vec<usize>> {
        let mut clusters = Vec::new();
        let mut first = 0;
        while first < times.len() {
            let window = first..self.near(times, first).end;
            if window.len() >= self.min_hits {
                first = window.end;
                clusters.push(window.collect());
            } else {
                first += 1;
            }
        }
        clusters
    }

    fn by_density(&self, times: &[i64]) -> Vec<Vec<usize>> {
        let core: Vec<bool> =
            (0..times.len()).map(|hit| self.near(times, hit).len() >= self.min_hits).collect();
        let mut taken = vec![false; times.len()];
        let mut clusters = Vec::new();
        for seed in (0..times.len()).filter(|&hit| core[hit]) {
            let mut members = Vec::new();
            let mut frontier = if taken[seed] { vec![] } else { vec![seed] };
            while let Some(hit) = frontier.pop() {
                for other in self.near(times, hit) {
                    if !std::mem::replace(&mut taken[other], true) {
                        members.push(other);
                        if core[other] {
                            frontier.push(other);
                        }
                    }
                }
            }
            members.sort_unstable();
            if !members.is_empty() {
                clusters.push(members);
            }
        }
        clusters
    }
}
