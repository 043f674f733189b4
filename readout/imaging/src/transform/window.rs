//! The image of a stream's latest points.
//!
//! A point that leaves is added again with the opposite weight. That leaves its rounding errors behind, so once
//! more has left than remains, the image is made afresh. The error thus stays in proportion to what the window
//! holds, however long the stream and however bright its past.

use std::collections::VecDeque;

use super::{Imager, Method, Point};

/// Which points an image is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// All of them. None is kept.
    All,
    /// The latest so many.
    Count(usize),
    /// Those less than so many ns older than the latest.
    Time(i64),
}

/// Sums over some points.
#[derive(Clone, Copy, Default)]
struct Bulk {
    weight: f64,
    /// A bound on what they give to any pixel.
    amplitude: f64,
}

impl Bulk {
    fn add(&mut self, sign: f64, point: &Point) {
        self.weight += sign * f64::from(point.weight);
        self.amplitude += sign * point.weighted().l1_norm();
    }
}

/// An [`Imager`] from which old points leave.
pub struct Window {
    imager: Imager,
    span: Span,
    count: u64,
    held: Bulk,
    times_ns: VecDeque<i64>,
    points: VecDeque<Point>,
    /// How many of `points`, from the oldest, the imager has been given.
    imaged: usize,
    /// What will undo those that it has been given and that have left.
    leaving: Vec<Point>,
    /// All that has left since the image was made afresh.
    departed: Bulk,
}

impl Window {
    /// `imager` must be blank.
    pub fn new(imager: Imager, span: Span) -> Self {
        Self {
            imager,
            span,
            count: 0,
            held: Bulk::default(),
            times_ns: VecDeque::new(),
            points: VecDeque::new(),
            imaged: 0,
            leaving: Vec::new(),
            departed: Bulk::default(),
        }
    }

    /// Takes in points of positive weight, each with its time, in the order of time.
    pub fn add(&mut self, points: &[Point], times_ns: impl IntoIterator<Item = i64>) {
        self.count += points.len() as u64;
        points.iter().for_each(|point| self.held.add(1.0, point));
        if self.span == Span::All {
            return self.imager.add(points);
        }
        self.points.extend(points);
        self.times_ns.extend(times_ns);
        assert_eq!(self.points.len(), self.times_ns.len(), "each point needs a time");
        while let Some(point) = self.expire() {
            self.count -= 1;
            self.held.add(-1.0, &point);
            self.departed.add(1.0, &point);
            if self.imaged > 0 {
                self.imaged -= 1;
                self.leaving.push(Point { weight: -point.weight, ..point });
            }
        }
    }

    /// Takes out the oldest point, if it is too old.
    fn expire(&mut self) -> Option<Point> {
        let is_over = match self.span {
            Span::All => false,
            Span::Count(count) => self.points.len() > count,
            Span::Time(ns) => self.times_ns.back()?.saturating_sub(*self.times_ns.front()?) >= ns,
        };
        self.times_ns.pop_front_if(|_| is_over).and_then(|_| self.points.pop_front())
    }

    /// Brings the image up to date, and says by which method.
    pub fn refresh(&mut self) -> Method {
        if self.departed.amplitude > self.held.amplitude || self.departed.weight > self.held.weight {
            self.forget_image();
            self.points.iter().for_each(|point| self.held.add(1.0, point));
        }
        self.imager.add(&self.leaving);
        self.leaving.clear();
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

    /// The sum of their weights.
    pub fn weight(&self) -> f64 {
        self.held.weight
    }

    /// Forgets every point.
    pub fn clear(&mut self) {
        self.forget_image();
        self.times_ns.clear();
        self.points.clear();
        self.count = 0;
    }

    fn forget_image(&mut self) {
        self.imager.clear();
        self.leaving.clear();
        (self.held, self.departed, self.imaged) = Default::default();
    }
}
