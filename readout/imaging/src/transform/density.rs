//! Weights that depend on how crowded each cell of the Fourier plane is.

use super::Point;

/// How much a point loses by having neighbours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weighting {
    /// Every cell that has points counts the same.
    Uniform,
    /// Briggs's compromise, with this robustness: -2 is nearly uniform, and 2 leaves the weights nearly alone.
    Briggs(f64),
}

/// The sum of weights in each cell of an image's own Fourier grid. A point counts at its mirror image too, and
/// one beyond the grid's edge counts at its alias.
pub struct Density {
    size: usize,
    cells: Vec<f64>,
    sum: f64,
    sum_of_squares: f64,
}

impl Density {
    /// An empty grid, for images of `size` by `size`.
    pub fn new(size: usize) -> Self {
        Self { size, cells: vec![0.0; size * size], sum: 0.0, sum_of_squares: 0.0 }
    }

    /// Counts a point.
    pub fn add(&mut self, point: &Point) {
        let weight = f64::from(point.weight);
        for index in [self.index(point.u, point.v), self.index(-point.u, -point.v)] {
            self.sum += weight;
            self.sum_of_squares += weight * (2.0 * self.cells[index] + weight);
            self.cells[index] += weight;
        }
    }

    /// The new weight of a point, once all have been counted. There is none if its cell is empty.
    pub fn weigher(&self, weighting: Weighting) -> impl Fn(&Point) -> Option<f32> {
        let (floor, slope) = match weighting {
            Weighting::Uniform => (0.0, 1.0),
            Weighting::Briggs(robust) => {
                (1.0, (5.0 * 10_f64.powf(-robust)).powi(2) * self.sum / self.sum_of_squares)
            }
        };
        move |point| {
            let crowd = self.cells[self.index(point.u, point.v)];
            (crowd > 0.0).then(|| (f64::from(point.weight) / (floor + slope * crowd)) as f32)
        }
    }

    /// Forgets every point.
    pub fn clear(&mut self) {
        self.cells.fill(0.0);
        (self.sum, self.sum_of_squares) = (0.0, 0.0);
    }

    fn index(&self, u: f64, v: f64) -> usize {
        let cell = |turns: f64| ((turns * self.size as f64).round() as i64).rem_euclid(self.size as i64);
        cell(v) as usize * self.size + cell(u) as usize
    }
}
