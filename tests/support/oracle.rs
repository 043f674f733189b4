//! ACWEC by brute force, word for word from its definitions. It shares no code with the product.

use std::ops::Range;

/// `start_ns, end_ns, hits, charge, flags`
pub type Row = [i64; 5];

#[derive(Clone, Copy, Debug)]
pub struct Oracle {
    pub density: bool,
    pub min_hits: usize,
    pub window_ns: i64,
    pub max_span_ns: i64,
}

impl Oracle {
    /// The events in `hits`, each a time and a charge, when data is missing from `gaps`.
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
            rows.extend(pieces.into_iter().map(|[a, b, c, d, flags]| [a, b, c, d, flags | cut]));
        }
        rows
    }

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
                        frontier.extend(core[other].then_some(other));
                    }
                }
            }
            members.sort_unstable();
            clusters.extend((!members.is_empty()).then_some(members));
        }
        clusters
    }
}
