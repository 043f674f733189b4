//! The Fourier sums of hits at chosen frequencies, and the strength of each spectral line that they give.

use realfft::num_complex::Complex64;

use super::phasors::{GROUP_LINES, Phasors};

/// The number of kinds of partial frames that are told apart.
pub const PARTIAL_CLASSES: usize = 16;
/// The number of values of [`Completeness`].
pub(super) const CLASSES: usize = 2 + PARTIAL_CLASSES;

/// How much of the data for a stretch of time was received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    /// Every link's data was received.
    Whole,
    /// Some of the data is missing. Frames that have the same links have the same number, which is below
    /// [`PARTIAL_CLASSES`].
    Partial(u8),
    /// No data was received.
    Lost,
}

impl Completeness {
    /// An index below [`CLASSES`].
    #[inline]
    pub(super) fn class(self) -> usize {
        match self {
            Self::Whole => 0,
            Self::Lost => 1,
            Self::Partial(links) => 2 + usize::from(links) % PARTIAL_CLASSES,
        }
    }
}

/// The Fourier sums that a [`Tracker`](super::line_tracker::Tracker) has accumulated, with a
/// [row](super::line_tracker::RowPer) for each channel or module. Sums from different times, cores or nodes
/// can be added.
#[derive(Clone, Debug, Default)]
pub struct Sums {
    /// The number of hits in each row, for each [`Completeness`].
    pub(super) hits: Vec<[u64; CLASSES]>,
    /// The Fourier sums S for each row and each group of spectral lines.
    pub(super) phasors: Vec<Phasors<f64>>,
    /// The total time of each [`Completeness`].
    pub(super) time_ns: [u64; CLASSES],
    /// For each group of spectral lines, the integrals of their phasors over the time of each
    /// [`Completeness`].
    pub(super) integrals: Vec<[Phasors<f64>; CLASSES]>,
}

/// The measured strength and phase of one spectral line, over a set of channels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    /// The number of hits, n.
    pub hits: u64,
    /// |S|²/n, where S is the Fourier sum and n the number of hits. It is 1 on average for hits at random
    /// times.
    pub power: f64,
    /// The modulation depth: twice the magnitude of the Fourier sum, divided by the number of hits. The rate
    /// is proportional to 1 + depth × cos(2πft + phase).
    pub depth: f64,
    /// The phase angle of the Fourier sum, in radians.
    pub phase: f64,
}

impl Sums {
    /// Creates empty sums that can grow to `lines` lines and `rows` rows without allocating.
    pub fn with_capacity(lines: usize, rows: usize) -> Self {
        let groups = lines.div_ceil(GROUP_LINES);
        Self {
            hits: Vec::with_capacity(rows),
            phasors: Vec::with_capacity(rows * groups),
            time_ns: [0; CLASSES],
            integrals: Vec::with_capacity(groups),
        }
    }

    /// Empties the sums, and keeps their capacity.
    pub fn clear(&mut self) {
        self.hits.clear();
        self.phasors.clear();
        self.time_ns = [0; CLASSES];
        self.integrals.clear();
    }

    #[inline]
    pub(super) fn grow(&mut self, groups: usize, rows: usize) {
        if self.hits.len() < rows || self.integrals.len() < groups {
            self.integrals.resize(self.integrals.len().max(groups), Default::default());
            self.hits.resize(self.hits.len().max(rows), [0; CLASSES]);
            self.phasors.resize(self.hits.len() * self.integrals.len(), Phasors::default());
        }
    }

    /// Adds `other`, which must use the same frequencies and the same numbering of rows.
    pub fn add(&mut self, other: &Self) {
        fn add_counts(sums: &mut [u64], others: &[u64]) {
            sums.iter_mut().zip(others).for_each(|(sum, other)| *sum += other);
        }
        fn add_phasors(sums: &mut [Phasors<f64>], others: &[Phasors<f64>]) {
            sums.iter_mut().zip(others).for_each(|(sum, other)| sum.add::<GROUP_LINES>(other));
        }
        self.grow(other.integrals.len(), other.hits.len());
        add_counts(self.hits.as_flattened_mut(), other.hits.as_flattened());
        add_counts(&mut self.time_ns, &other.time_ns);
        add_phasors(&mut self.phasors, &other.phasors);
        add_phasors(self.integrals.as_flattened_mut(), other.integrals.as_flattened());
    }

    /// The total time that the sums cover, including lost time.
    pub fn span_ns(&self) -> u64 {
        self.time_ns.iter().sum()
    }

    /// The number of hits in all the rows.
    pub fn hits(&self) -> u64 {
        self.hits.as_flattened().iter().sum()
    }

    pub(super) fn sum(&self, row: usize, line: usize) -> Complex64 {
        self.phasors[row * self.integrals.len() + line / GROUP_LINES].lane(line % GROUP_LINES)
    }

    pub(super) fn integral(&self, class: usize, line: usize) -> Complex64 {
        self.integrals[line / GROUP_LINES][class].lane(line % GROUP_LINES)
    }

    /// The rows that have hits.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.hits.len()).filter(|&row| self.hits[row] != [0; CLASSES])
    }

    /// Measures the spectral line with index `line`, over the channels in `rows`. Returns `None` if those
    /// rows have no hits.
    ///
    /// Missing data would create false spectral lines. So the Fourier sum over the time of each
    /// [`Completeness`] is corrected to the mean hit rate, as if evenly spread hits were added or removed.
    /// If every frame is whole, the correction is zero.
    ///
    /// A steady rate also contributes to the Fourier sum, unless the data is a whole number of cycles long.
    /// If `is_net`, that contribution is subtracted.
    pub fn line(&self, line: usize, rows: &[usize], is_net: bool) -> Option<Line> {
        let counts: [u64; CLASSES] =
            std::array::from_fn(|class| rows.iter().map(|&row| self.hits[row][class]).sum());
        let hits = Some(counts.iter().sum::<u64>()).filter(|&hits| hits > 0)?;
        let mean = if is_net { 0.0 } else { hits as f64 }
            / (self.span_ns() - self.time_ns[Completeness::Lost.class()]) as f64;
        let correction = |class: usize| {
            self.integral(class, line) * (mean - counts[class] as f64 / self.time_ns[class].max(1) as f64)
        };
        let of_rows = rows.iter().map(|&row| self.sum(row, line));
        let sum: Complex64 = of_rows.chain((0..CLASSES).map(correction)).sum();
        Some(Line {
            hits,
            power: sum.norm_sqr() / hits as f64,
            depth: 2.0 * sum.norm() / hits as f64,
            phase: sum.arg(),
        })
    }
}
