//! Iterates over the groups of a UVFITS file in time order, without an index of every group.
//!
//! A file is a series of segments in which time never decreases. There is one segment if the file is sorted
//! by time, and one for each baseline if it is sorted by baseline. The segments are merged with a heap.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::ops::Range;

use super::Uvfits;

/// If a file's dates go backwards more often than this, its later groups are yielded in the file's order.
const MAX_SEGMENTS: usize = 1 << 20;

/// A stretch of the file in which time never decreases: its unread groups, and the date of the first of them.
struct Segment {
    mjd: f64,
    groups: Range<u64>,
}

/// The order is reversed, so that the segment with the earliest date is at the top of the max-heap.
impl Ord for Segment {
    fn cmp(&self, other: &Self) -> Ordering {
        other.mjd.total_cmp(&self.mjd).then(other.groups.start.cmp(&self.groups.start))
    }
}

impl PartialOrd for Segment {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Segment {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Segment {}

/// Yields the indices of a file's groups by date, and for equal dates by their position in the file.
#[derive(Default)]
pub struct TimeOrder {
    segments: BinaryHeap<Segment>,
    /// The segment that `push_date` is extending, and the date of its last group.
    open: Option<(Segment, f64)>,
}

impl TimeOrder {
    /// Adds the date of the file's next group. Every group must be added before the first call to `peek`.
    #[inline]
    pub fn push_date(&mut self, mjd: f64) {
        let is_full = self.segments.len() >= MAX_SEGMENTS;
        match &mut self.open {
            Some((segment, last)) if mjd >= *last || is_full => {
                segment.groups.end += 1;
                *last = mjd;
            }
            open => {
                let start = open.as_ref().map_or(0, |(segment, _)| segment.groups.end);
                let closed = open.replace((Segment { mjd, groups: start..start + 1 }, mjd));
                self.segments.extend(closed.map(|(segment, _)| segment));
            }
        }
    }

    /// The index of the next group in time order, or `None` at the end.
    #[inline]
    pub fn peek(&mut self) -> Option<u64> {
        if let Some((segment, _)) = self.open.take() {
            self.segments.push(segment);
        }
        self.segments.peek().map(|first| first.groups.start)
    }

    /// Moves past the group that [`peek`](Self::peek) returned.
    #[inline]
    pub fn advance(&mut self, file: &mut Uvfits) -> io::Result<()> {
        let has_other_segments = self.segments.len() > 1;
        let Some(mut first) = self.segments.peek_mut() else { return Ok(()) };
        first.groups.start += 1;
        if first.groups.is_empty() {
            PeekMut::pop(first);
        } else if has_other_segments {
            first.mjd = file.parameters(first.groups.start)?.mjd;
        }
        Ok(())
    }
}
