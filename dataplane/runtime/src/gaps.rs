//! A set of times at which data is missing.

use std::ops::Range;

use smallvec::SmallVec;

/// Ranges of time, in order. No two overlap or touch, and none is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gaps(SmallVec<[Range<i64>; 1]>);

impl Gaps {
    /// The ranges, in order.
    #[inline]
    pub fn ranges(&self) -> &[Range<i64>] {
        &self.0
    }

    /// Removes every gap.
    #[inline]
    pub fn clear(&mut self) {
        if !self.0.is_empty() {
            self.0.clear();
        }
    }

    /// Adds a range, and joins it with those that it overlaps or touches.
    #[inline]
    pub fn insert(&mut self, gap: Range<i64>) {
        if !gap.is_empty() {
            self.join(gap);
        }
    }

    #[cold]
    fn join(&mut self, gap: Range<i64>) {
        let first = self.0.partition_point(|known| known.end < gap.start);
        let end = self.0.partition_point(|known| known.start <= gap.end);
        let joined = self.0.drain(first..end).fold(gap, |a, b| a.start.min(b.start)..a.end.max(b.end));
        self.0.insert(first, joined);
    }

    /// Adds the gaps of `other`.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.add_widened(other, 0);
    }

    /// Adds the gaps of `other`, each made longer by `margin_ns` at both ends.
    #[inline]
    pub fn add_widened(&mut self, other: &Self, margin_ns: i64) {
        for gap in &other.0 {
            self.join(gap.start.saturating_sub(margin_ns)..gap.end.saturating_add(margin_ns));
        }
    }

    /// Returns the first gap that includes any time from `from_ns` to `to_ns`, inclusive.
    #[inline]
    pub fn find(&self, from_ns: i64, to_ns: i64) -> Option<&Range<i64>> {
        self.0.get(self.0.partition_point(|gap| gap.end <= from_ns)).filter(|gap| gap.start <= to_ns)
    }

    /// Removes the gaps that end before `time_ns`.
    pub fn forget_before(&mut self, time_ns: i64) {
        self.0.drain(..self.0.partition_point(|gap| gap.end < time_ns));
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_joined_in_any_order_and_found_by_their_edges() {
        let mut gaps = Gaps::default();
        for gap in [50..60, 10..20, 30..30, 20..25, 70..80, 55..70] {
            gaps.insert(gap);
        }
        assert_eq!(gaps.ranges(), [10..25, 50..80]);
        let found = [(0, 9), (0, 10), (24, 30), (25, 49)].map(|(from, to)| gaps.find(from, to).is_some());
        assert_eq!(found, [false, true, true, false]);
        gaps.forget_before(26);
        assert_eq!(gaps.ranges().len(), 1);
    }
}
