//! The history of the [quantities](crate::quantities), for the page's strip charts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::quantities::Kind;

/// Each row covers this many seconds.
pub const ROW_SECONDS: u32 = 5;
/// The rows that are kept: those of 25 hours.
pub const MAX_ROWS: usize = 25 * 3600 / ROW_SECONDS as usize;
/// The most values in a row. The graph's other quantities have no history.
pub const MAX_SERIES: usize = 128;
/// The most points that a chart gets for one series.
const MAX_POINTS: u32 = 720;

/// What one column of the history holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series {
    /// The quantity's kind.
    pub kind: Kind,
    /// The quantity's label.
    pub label: String,
}

/// The mean value of each series over [`ROW_SECONDS`].
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// When the row ends, in seconds since 1970.
    pub time: i64,
    /// Shared by consecutive rows, until the graph's quantities change.
    pub series: Arc<[Series]>,
    /// A value for each of `series`.
    pub values: Box<[f32]>,
}

/// The newest rows, oldest first.
#[derive(Default)]
pub struct History(VecDeque<Row>);

/// The points of every series, at equal steps of time.
#[derive(Serialize)]
pub struct Charts {
    /// The end of the first step, in seconds since 1970.
    first_time: i64,
    step_seconds: u32,
    traces: Vec<Trace>,
}

#[derive(Serialize)]
struct Trace {
    #[serde(flatten)]
    series: Series,
    /// The mean in each step. `None` where the appliance was not running, or had no such quantity.
    values: Vec<Option<f32>>,
}

impl History {
    /// Adds the newest row.
    pub fn push(&mut self, row: Row) {
        if self.0.len() == MAX_ROWS {
            self.0.pop_front();
        }
        self.0.push_back(row);
    }

    /// Puts the rows of an earlier process before those of this one.
    pub fn restore(&mut self, earlier: Self) {
        let later = std::mem::replace(self, earlier);
        later.0.into_iter().for_each(|row| self.push(row));
    }

    /// The time of the newest row.
    pub fn end(&self) -> Option<i64> {
        self.0.back().map(|row| row.time)
    }

    /// Returns the last `seconds` before `now`, or as much as is kept.
    pub fn charts(&self, now: i64, seconds: u32) -> Charts {
        let rows = (seconds / ROW_SECONDS).clamp(1, MAX_ROWS as u32);
        let step_seconds = ROW_SECONDS * rows.div_ceil(MAX_POINTS);
        let points = (rows * ROW_SECONDS).div_ceil(step_seconds) as usize;
        let step = i64::from(step_seconds);
        // Steps end at multiples of their length, so that a point keeps its value as the chart moves on.
        let step_of = |time: i64| (time + step - 1).div_euclid(step);
        let first_step = step_of(now) + 1 - points as i64;

        let mut sums = BTreeMap::<&Series, Vec<(f64, u32)>>::new();
        for row in &self.0 {
            let point = usize::try_from(step_of(row.time) - first_step).ok().filter(|&point| point < points);
            let Some(point) = point else { continue };
            for (series, &value) in row.series.iter().zip(&row.values) {
                let (sum, count) = &mut sums.entry(series).or_insert_with(|| vec![(0.0, 0); points])[point];
                *sum += f64::from(value);
                *count += 1;
            }
        }
        let mean = |(sum, count): (f64, u32)| (count > 0).then(|| (sum / f64::from(count)) as f32);
        let traces = sums.into_iter().map(|(series, sums)| Trace {
            series: series.clone(),
            values: sums.into_iter().map(mean).collect(),
        });
        Charts { first_time: first_step * step, step_seconds, traces: traces.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_kept_in_bounded_space_and_its_chart_shows_a_short_loss_and_an_outage() {
        let series: Arc<[Series]> = [Series { kind: Kind::Loss, label: "frames lost".to_owned() }].into();
        let day = 86_400;
        let outage = 2 * day + 1200..=2 * day + 2400;
        let mut history = History::default();
        for time in (5..=3 * day).step_by(5).filter(|time| !outage.contains(time)) {
            let value = if time == 2 * day + 5 { 48.0 } else { 0.0 };
            history.push(Row { time, series: Arc::clone(&series), values: [value].into() });
        }
        assert_eq!(history.0.len(), MAX_ROWS);
        let Charts { first_time, step_seconds, traces } = history.charts(3 * day, day as u32);
        assert_eq!((first_time, step_seconds, traces[0].values.len()), (2 * day + 120, 120, 720));
        assert_eq!(traces[0].values[..2], [Some(2.0), Some(0.0)]);
        assert_eq!(traces[0].values.iter().filter(|value| value.is_none()).count(), 10);
    }
}
