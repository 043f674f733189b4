//! The image of a sliding window over a stream of points.
//!
//! A point that leaves the window is removed by adding it again with the negated weight. Its rounding errors
//! remain, so the image is rebuilt once the expired points exceed the current ones in total weight or
//! amplitude. The error thus stays proportional to what the window holds, however long the stream and however
//! bright its earlier points.

use std::collections::VecDeque;

use super::{Imager, Method, Point};

/// Which of a stream's points are in the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// Every point. The points do not need to be stored.
    All,
    /// This many of the latest points.
    Count(usize),
    /// The points that are less than this many nanoseconds older than the latest.
    Time(i64),
}

/// The total weight and amplitude of a set of points.
#[derive(Clone, Copy, Default)]
struct PointTotals {
    weight: f64,
    /// An upper bound on what the points contribute to any pixel.
    amplitude: f64,
}

impl PointTotals {
    fn add(&mut self, sign: f64, point: &Point) {
        self.weight += sign * f64::from(point.weight);
        self.amplitude += sign * point.weighted().l1_norm();
    }
}

/// An [`Imager`] from which points are removed as they leave a [`Span`].
pub struct SlidingWindow {
    imager: Imager,
    span: Span,
    count: u64,
    /// The totals of the points in the window.
    held: PointTotals,
    times_ns: VecDeque<i64>,
    points: VecDeque<Point>,
    /// How many of `points`, counted from the oldest, have been added to the imager.
    imaged: usize,
    /// The expired points that are still in the image, with negated weights. The next refresh adds these to
    /// the image, which cancels the originals.
    pending_removals: Vec<Point>,
    /// The totals of the points that have expired since the image was last rebuilt.
    expired: PointTotals,
}

impl SlidingWindow {
    /// Creates an empty window. `imager` must be blank.
    pub fn new(imager: Imager, span: Span) -> Self {
        Self {
            imager,
            span,
            count: 0,
            held: PointTotals::default(),
            times_ns: VecDeque::new(),
            points: VecDeque::new(),
            imaged: 0,
            pending_removals: Vec::new(),
            expired: PointTotals::default(),
        }
    }

    /// Sets the angle between adjacent pixels. The window must be empty.
    pub fn set_cell(&mut self, cell_rad: f64) {
        self.imager.set_cell(cell_rad);
    }

    /// Adds points with their times, and expires older points. The weights must be positive, and the times
    /// must be in order.
    pub fn add(&mut self, points: &[Point], times_ns: impl IntoIterator<Item = i64>) {
        self.count += points.len() as u64;
        for point in points {
            self.held.add(1.0, point);
        }
        if self.span == Span::All {
            return self.imager.add(points);
        }
        self.points.extend(points);
        self.times_ns.extend(times_ns);
        assert_eq!(self.points.len(), self.times_ns.len(), "each point needs a time");
        while let Some(point) = self.expire() {
            self.count -= 1;
            self.held.add(-1.0, &point);
            self.expired.add(1.0, &point);
            if self.imaged > 0 {
                self.imaged -= 1;
                self.pending_removals.push(Point { weight: -point.weight, ..point });
            }
        }
    }

    /// Removes and returns the oldest point if it has fallen out of the window.
    fn expire(&mut self) -> Option<Point> {
        let is_expired = match self.span {
            Span::All => false,
            Span::Count(count) => self.points.len() > count,
            Span::Time(ns) => self.times_ns.back()?.saturating_sub(*self.times_ns.front()?) >= ns,
        };
        self.times_ns.pop_front_if(|_| is_expired).and_then(|_| self.points.pop_front())
    }

    /// Brings the pixels up to date with the window, and returns the method that it used.
    pub fn refresh(&mut self) -> Method {
        if self.expired.amplitude > self.held.amplitude || self.expired.weight > self.held.weight {
            self.clear_image();
            for point in &self.points {
                self.held.add(1.0, point);
            }
        }
        self.imager.add(&self.pending_removals);
        self.pending_removals.clear();
        let (older, newer) = self.points.as_slices();
        self.imager.add(&older[self.imaged.min(older.len())..]);
        self.imager.add(&newer[self.imaged.saturating_sub(older.len())..]);
        self.imaged = self.points.len();
        self.imager.refresh()
    }

    /// The pixels, row by row.
    pub fn pixels(&self) -> impl Iterator<Item = f64> {
        self.imager.pixels()
    }

    /// How many points the window holds.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The total weight of the points in the window.
    pub fn weight(&self) -> f64 {
        self.held.weight
    }

    /// Discards every point, which leaves the image blank.
    pub fn clear(&mut self) {
        self.clear_image();
        self.times_ns.clear();
        self.points.clear();
        self.count = 0;
    }

    fn clear_image(&mut self) {
        self.imager.clear();
        self.pending_removals.clear();
        self.held = PointTotals::default();
        self.expired = PointTotals::default();
        self.imaged = 0;
    }
}
