//! Measures the noise at each tracked frequency, from how the Fourier sums of short blocks of time scatter.
//!
//! A line adds the same amount to the sum for each hit, in every block. What is left in the blocks' sums is
//! noise, whether it comes from single hits, from showers or from changes of the rate.

use realfft::num_complex::Complex64;

use super::fourier_sums::{CLASSES, Sums};
use super::significance::limit_over_floor;

/// Sums over the blocks, for one line. Each block has a net Fourier sum S and n hits.
#[derive(Clone, Copy, Default)]
struct LineMoments {
    /// Σ S
    sum: Complex64,
    /// Σ n S
    weighted_sum: Complex64,
    /// Σ |S|²
    squares: f64,
}

/// Sums over the blocks, for one set of channels.
#[derive(Clone, Default)]
struct Moments {
    /// Σ n
    hits: f64,
    /// Σ n²
    squared_hits: f64,
    lines: Vec<LineMoments>,
}

impl Moments {
    fn add_block(&mut self, hits: f64, sums: &[Complex64]) {
        self.hits += hits;
        self.squared_hits += hits * hits;
        self.lines.resize(sums.len(), LineMoments::default());
        for (line, sum) in self.lines.iter_mut().zip(sums) {
            line.sum += sum;
            line.weighted_sum += sum * hits;
            line.squares += sum.norm_sqr();
        }
    }

    fn add(&mut self, other: &Self) {
        self.hits += other.hits;
        self.squared_hits += other.squared_hits;
        self.lines.resize(self.lines.len().max(other.lines.len()), LineMoments::default());
        for (line, other) in self.lines.iter_mut().zip(&other.lines) {
            line.sum += other.sum;
            line.weighted_sum += other.weighted_sum;
            line.squares += other.squares;
        }
    }
}

/// The noise at one frequency, in one set of channels.
#[derive(Clone, Copy, Debug)]
pub struct Floor {
    /// The mean [power](super::fourier_sums::Line::power) of the noise.
    pub power: f64,
    /// The number of independent samples that `power` is the mean of.
    samples: f64,
}

impl Floor {
    /// The power that the noise exceeds with `probability`. It is never below that of hits at random times.
    pub fn limit(&self, probability: f64) -> f64 {
        (self.power * limit_over_floor(probability, self.samples)).max(-probability.ln())
    }
}

/// The scatter of the blocks' sums, in each row of [`Sums`] and in all the rows together.
#[derive(Clone, Default)]
pub struct BlockScatter {
    all: Moments,
    rows: Vec<Moments>,
}

impl BlockScatter {
    /// Adds one block, for its first `lines` lines. The steady rate that is subtracted from it is the mean
    /// over `recent`, which includes the block.
    pub fn add_block(&mut self, block: &Sums, lines: usize, recent: &[&Sums]) {
        let classes = Vec::from_iter((0..CLASSES).filter(|&class| block.time_ns[class] > 0));
        if lines == 0 || classes.is_empty() {
            return;
        }
        let rows = recent.iter().map(|sums| sums.hits.len()).fold(self.rows.len(), usize::max);
        self.rows.resize(rows, Moments::default());
        let mut all_hits = 0.0;
        let mut all_sums = vec![Complex64::ZERO; lines];
        let mut sums = all_sums.clone();
        for (row, moments) in self.rows.iter_mut().enumerate() {
            for (line, sum) in sums.iter_mut().enumerate() {
                *sum = if row < block.hits.len() { block.sum(row, line) } else { Complex64::ZERO };
            }
            for &class in &classes {
                let hits: u64 = recent.iter().filter_map(|sums| Some(sums.hits.get(row)?[class])).sum();
                let time_ns: u64 = recent.iter().map(|sums| sums.time_ns[class]).sum();
                for (line, sum) in sums.iter_mut().enumerate() {
                    *sum -= block.integral(class, line) * (hits as f64 / time_ns as f64);
                }
            }
            let hits = block.hits.get(row).map_or(0, |hits| hits.iter().sum::<u64>()) as f64;
            moments.add_block(hits, &sums);
            all_hits += hits;
            all_sums.iter_mut().zip(&sums).for_each(|(all, sum)| *all += sum);
        }
        self.all.add_block(all_hits, &all_sums);
    }

    /// Adds the blocks of `other`, which must have the same frequencies and the same numbering of rows.
    pub fn add(&mut self, other: &Self) {
        self.all.add(&other.all);
        self.rows.resize(self.rows.len().max(other.rows.len()), Moments::default());
        self.rows.iter_mut().zip(&other.rows).for_each(|(row, other)| row.add(other));
    }

    /// The floor of the line with index `line`, in one row, or in all together if `row` is `None`. Returns
    /// `None` if the hits are in too few blocks to show a scatter.
    pub fn floor(&self, line: usize, row: Option<usize>) -> Option<Floor> {
        let Moments { hits, squared_hits, lines } = row.map_or(Some(&self.all), |row| self.rows.get(row))?;
        let LineMoments { sum, weighted_sum, squares } = lines.get(line)?;
        let samples = Some(hits * hits / squared_hits - 1.0).filter(|&samples| samples >= 0.5)?;
        let per_hit = sum / hits;
        // This is Σ |S - n × per_hit|².
        let scatter = squares - 2.0 * (per_hit.conj() * weighted_sum).re + per_hit.norm_sqr() * squared_hits;
        Some(Floor { power: scatter.max(0.0) / (hits - squared_hits / hits), samples })
    }
}
