//! A histogram of one or two expressions, with an optional weight.

use readout_api::Monitor;
use readout_api::histogram_csv::{self, BinRow};
use readout_expression::{Output, Results};
use readout_kernels::fit::{Bins, Shape};
use serde_json::{Value, json};

use super::axis::{Axis, ExactAxis};
use super::fit_json::fit_json;

/// The most bins along each of two axes that the page is sent. More are merged.
pub const MAX_SHOWN_BINS: usize = 256;

/// One axis, and the expression that it counts.
#[derive(Clone)]
pub struct Dimension {
    pub text: String,
    pub value: Output,
    pub axis: ExactAxis,
}

#[derive(Clone, Default)]
struct Contents {
    /// The sum of the weights at each index of `x`, and within that at each index of `y`.
    sums: Vec<f64>,
    entries: u64,
    /// The number of rows that lacked a value.
    missing: u64,
}

#[derive(Clone)]
pub struct ExpressionHistogram {
    /// The value of the file's `spectrum` column.
    name: String,
    x: Dimension,
    y: Option<Dimension>,
    weight: Option<Output>,
    shape: Option<Shape>,
    of_run: Contents,
    /// What has been added since a user last cleared the page's histogram, if one has in this run.
    since_cleared: Option<Contents>,
}

impl ExpressionHistogram {
    pub fn new(x: Dimension, y: Option<Dimension>, weight: Option<Output>, shape: Option<Shape>) -> Self {
        Self { name: String::new(), x, y, weight, shape, of_run: Contents::default(), since_cleared: None }
    }

    /// Names the histogram after its actor, and allocates its bins.
    pub fn start(mut self, actor: &str) -> Self {
        // A spreadsheet would read a leading `-` as a formula.
        self.name = format!("{}{actor}", if actor.starts_with('-') { "_" } else { "" });
        self.reset();
        self
    }

    fn y_length(&self) -> usize {
        self.y.as_ref().map_or(1, |y| y.axis.axis.length())
    }

    fn empty(&self) -> Contents {
        Contents { sums: vec![0.0; self.x.axis.axis.length() * self.y_length()], ..Contents::default() }
    }

    pub fn reset(&mut self) {
        self.of_run = self.empty();
        self.since_cleared = None;
    }

    /// Counts a chunk of rows.
    pub fn fill(&mut self, results: &Results<'_>) {
        let y_length = self.y_length();
        let Self { x, y, weight, of_run, since_cleared, .. } = self;
        let real = |value: Output, row: usize| results.cells(value)[row].to_real(value.kind);
        let entry = |row| {
            let y_index = y.as_ref().map_or(Some(0), |y| y.axis.index_of(real(y.value, row)))?;
            let weight =
                Some(weight.map_or(1.0, |weight| real(weight, row))).filter(|weight| weight.is_finite())?;
            Some((x.axis.index_of(real(x.value, row))? * y_length + y_index, weight))
        };
        for contents in [of_run].into_iter().chain(since_cleared) {
            for row in 0..results.rows.len() {
                match entry(row) {
                    Some((index, weight)) => {
                        contents.sums[index] += weight;
                        contents.entries += 1;
                    }
                    None => contents.missing += 1,
                }
            }
        }
    }

    /// Returns the whole run's histogram as CSV, with a row for each bin that is not empty.
    pub fn to_csv(&self) -> String {
        self.csv_of(&self.of_run)
    }

    fn csv_of(&self, contents: &Contents) -> String {
        let y_length = self.y_length() as u32;
        let filled = (0..).zip(&contents.sums).filter(|(_, sum)| **sum != 0.0);
        let rows = filled.map(|(index, &count): (u32, _)| BinRow {
            spectrum: &self.name,
            x: self.x.axis.axis.edges_at(index / y_length),
            y: self.y.as_ref().map(|y| y.axis.axis.edges_at(index % y_length)),
            count,
        });
        histogram_csv::write(self.y.is_some(), rows)
    }

    fn shown(&self) -> &Contents {
        self.since_cleared.as_ref().unwrap_or(&self.of_run)
    }

    /// Fits a histogram with one axis. `sums` includes the bins beyond the axis.
    fn fit(&self, sums: &[f64]) -> Value {
        let Axis { min, .. } = self.x.axis.axis;
        let counts = Vec::from_iter(sums.iter().map(|&sum| sum as u64));
        // An integer stands for the values within 0.5 of it.
        let low = if self.x.value.kind == readout_data::ColumnKind::Integer { min - 0.5 } else { min };
        let last = counts.len() - 1;
        let bins = Bins { low, width: self.x.axis.axis.edge(1) - min, counts: &counts[1..last] };
        fit_json(bins, [counts[0], counts[last]], self.shape)
    }
}

/// Describes an axis for the page, with `merged` of its bins shown as one.
fn axis_json(Dimension { text, axis, .. }: &Dimension, merged: usize) -> Value {
    let Axis { bins, min, max } = axis.axis;
    json!({ "title": text, "low": min, "width": (max - min) * merged as f64 / f64::from(bins) })
}

impl Monitor for ExpressionHistogram {
    /// `counts` has a number for each bin or, with two axes, a list for each bin of `y`.
    fn to_json(&self, _: Option<&str>) -> Value {
        let Contents { sums, entries, missing } = self.shown();
        let x_bins = self.x.axis.axis.bins as usize;
        let mut json =
            json!({ "entries": entries, "missing": missing, "is_weighted": self.weight.is_some() });
        let inside: f64 = if let Some(y) = &self.y {
            let y_bins = y.axis.axis.bins as usize;
            let [x_merged, y_merged] = [x_bins, y_bins].map(|bins| bins.div_ceil(MAX_SHOWN_BINS));
            let mut counts = vec![vec![0.0; x_bins.div_ceil(x_merged)]; y_bins.div_ceil(y_merged)];
            for (x_bin, column) in sums.chunks(y_bins + 2).skip(1).take(x_bins).enumerate() {
                for (y_bin, sum) in column[1..=y_bins].iter().enumerate() {
                    counts[y_bin / y_merged][x_bin / x_merged] += sum;
                }
            }
            json["x"] = axis_json(&self.x, x_merged);
            json["y"] = axis_json(y, y_merged);
            json["counts"] = json!(counts);
            counts.iter().flatten().sum()
        } else {
            let counts = &sums[1..=x_bins];
            json["x"] = axis_json(&self.x, 1);
            json["counts"] = json!(counts);
            json["fit"] = self.fit(sums);
            counts.iter().sum()
        };
        json["outside"] = (sums.iter().sum::<f64>() - inside).into();
        json
    }

    fn table_of_run(&self) -> Option<String> {
        Some(self.to_csv())
    }

    fn table(&self) -> Option<String> {
        Some(self.csv_of(self.shown()))
    }

    fn clear(&mut self) {
        self.since_cleared = Some(self.empty());
    }
}
