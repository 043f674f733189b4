//! Uniform and Briggs weighting, which lower a point's weight where the Fourier plane is densely sampled.

use super::Point;

/// How a point's weight depends on the total weight in its cell of the Fourier grid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weighting {
    /// Every occupied cell of the Fourier grid gets the same total weight.
    Uniform,
    /// Briggs weighting with this robustness: -2 is nearly uniform, and 2 leaves the weights nearly
    /// unchanged.
    Briggs(f64),
}

/// The total weight in each cell of an image's Fourier grid. A point at (u, v) is also counted at (-u, -v),
/// and a point beyond the grid's edge is counted at its alias.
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

    /// Adds a point's weight to its cell and to the mirrored cell.
    pub fn add(&mut self, point: &Point) {
        let weight = f64::from(point.weight);
        for index in [self.index(point.u, point.v), self.index(-point.u, -point.v)] {
            self.sum += weight;
            self.sum_of_squares += weight * (2.0 * self.cells[index] + weight);
            self.cells[index] += weight;
        }
    }

    /// Returns a function that gives a point's new weight, or `None` if the point's grid cell is empty. All
    /// points must be passed to [`Self::add`] before this is called.
    pub fn weight_function(&self, weighting: Weighting) -> impl Fn(&Point) -> Option<f32> {
        let (floor, slope) = match weighting {
            Weighting::Uniform => (0.0, 1.0),
            Weighting::Briggs(robust) => {
                (1.0, (5.0 * 10_f64.powf(-robust)).powi(2) * self.sum / self.sum_of_squares)
            }
        };
        move |point| {
            let cell_weight = self.cells[self.index(point.u, point.v)];
            (cell_weight > 0.0).then(|| (f64::from(point.weight) / (floor + slope * cell_weight)) as f32)
        }
    }

    /// Empties the grid.
    pub fn clear(&mut self) {
        self.cells.fill(0.0);
        self.sum = 0.0;
        self.sum_of_squares = 0.0;
    }

    fn index(&self, u: f64, v: f64) -> usize {
        let cell = |turns: f64| ((turns * self.size as f64).round() as i64).rem_euclid(self.size as i64);
        cell(v) as usize * self.size + cell(u) as usize
    }
}
