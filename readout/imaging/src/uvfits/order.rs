//! Putting groups in time order without an index of them all. A file is a series of stretches in which time
//! does not go back: just one if it is sorted by time, and one for each baseline if by baseline. They are merged.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::ops::Range;

use super::Uvfits;

const MAX_STRETCHES: usize = 1 << 20;

/// Groups that are yet to be taken, and the date of the first.
struct Stretch {
    mjd: f64,
    groups: Range<u64>,
}

/// The earliest is the greatest, so that it tops the heap.
impl Ord for Stretch {
    fn cmp(&self, other: &Self) -> Ordering {
        other.mjd.total_cmp(&self.mjd).then(other.groups.start.cmp(&self.groups.start))
    }
}

impl PartialOrd for Stretch {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Stretch {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Stretch {}

/// The groups of a file by date, and then by their place in it.
#[derive(Default)]
pub struct Order {
    waiting: BinaryHeap<Stretch>,
    /// The stretch that is being noted, and the date of its last group.
    open: Option<(Stretch, f64)>,
    is_partial: bool,
}

impl Order {
    /// Notes the date of the file's next group. All must be noted before any is taken.
    #[inline]
    pub fn note(&mut self, mjd: f64) {
        let is_full = self.waiting.len() >= MAX_STRETCHES;
        match &mut self.open {
            Some((stretch, last)) if mjd >= *last || is_full => {
                self.is_partial |= mjd < *last;
                (stretch.groups.end, *last) = (stretch.groups.end + 1, mjd);
            }
            open => {
                let start = open.as_ref().map_or(0, |(stretch, _)| stretch.groups.end);
                let closed = open.replace((Stretch { mjd, groups: start..start + 1 }, mjd));
                self.waiting.extend(closed.map(|(stretch, _)| stretch));
            }
        }
    }

    /// Whether time goes back too often, so that the rest of the file comes in its own order.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// The index of the next group.
    #[inline]
    pub fn peek(&mut self) -> Option<u64> {
        if let Some((stretch, _)) = self.open.take() {
            self.waiting.push(stretch);
        }
        self.waiting.peek().map(|first| first.groups.start)
    }

    /// Moves on from the group that [`peek`](Self::peek) gave.
    #[inline]
    pub fn advance(&mut self, file: &mut Uvfits) -> io::Result<()> {
        let has_rivals = self.waiting.len() > 1;
        let Some(mut first) = self.waiting.peek_mut() else { return Ok(()) };
        first.groups.start += 1;
        if first.groups.is_empty() {
            PeekMut::pop(first);
        } else if has_rivals {
            first.mjd = file.group(first.groups.start)?.mjd;
        }
        Ok(())
    }
}
