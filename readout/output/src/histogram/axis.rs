//! An axis of bins of equal width, with one more bin below it and one above.

/// A bin holds its lower edge. An *index* counts the bin below `min` as 0, and the one from `max` on as the
/// last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub bins: u32,
    pub min: f64,
    pub max: f64,
}

impl Axis {
    /// The lower edge of a bin, counted from 0 at `min`.
    #[inline]
    pub fn edge(&self, bin: u32) -> f64 {
        let Self { bins, min, max } = *self;
        if bin == bins { max } else { min + (max - min) * f64::from(bin) / f64::from(bins) }
    }

    /// The number of indices.
    pub fn length(&self) -> usize {
        self.bins as usize + 2
    }

    /// The lower and the upper edge of the bin at an index.
    pub fn edges_at(&self, index: u32) -> [f64; 2] {
        let low = if index == 0 { f64::NEG_INFINITY } else { self.edge(index - 1) };
        [low, if index > self.bins { f64::INFINITY } else { self.edge(index) }]
    }

    /// Returns the index at which `value` is counted. It may be one too low or too high for a value that only
    /// rounding separates from an edge.
    #[inline]
    pub fn index_of(&self, value: f64) -> u32 {
        let Self { bins, min, max } = *self;
        (((value - min) * f64::from(bins) / (max - min) + 1.0) as u32).min(bins + 1)
    }
}

/// An axis with its edges listed, so that a value is always counted between the edges that its row shows.
#[derive(Clone)]
pub struct ExactAxis {
    pub axis: Axis,
    /// The lower edge of each index, and then NaN, which no value reaches.
    lower_edges: Vec<f64>,
}

impl ExactAxis {
    pub fn new(axis: Axis) -> Self {
        let edges = (0..axis.length() as u32).map(|index| axis.edges_at(index)[0]);
        Self { axis, lower_edges: edges.chain([f64::NAN]).collect() }
    }

    /// Returns the index at which `value` is counted, or `None` if the value is missing.
    #[inline]
    pub fn index_of(&self, value: f64) -> Option<usize> {
        let near = self.axis.index_of(value) as usize;
        let is_below = value < self.lower_edges[near];
        let is_above = value >= self.lower_edges[near + 1];
        (!value.is_nan()).then(|| near + usize::from(is_above) - usize::from(is_below))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_edge_is_in_the_bin_above_it() {
        for (bins, min, max) in [(10, 0.0, 1.0), (150, 0.0, 0.3), (7, -0.7, 1e-3), (1, 2.0, 3.0)] {
            let exact = ExactAxis::new(Axis { bins, min, max });
            for bin in 0..=bins {
                let edge = exact.axis.edge(bin);
                let indices = [edge.next_down(), edge].map(|value| exact.index_of(value).unwrap() as u32);
                assert_eq!(indices, [bin, bin + 1], "{edge} of {:?}", exact.axis);
            }
            let indices = [f64::NEG_INFINITY, f64::INFINITY, f64::NAN].map(|value| exact.index_of(value));
            assert_eq!(indices, [Some(0), Some(bins as usize + 1), None]);
        }
    }
}
