//! Which frame a slice belongs in.

use readout_api::framing::{LinkList, TimeFrom};
use readout_wire::slice::{LinkId, TimeSlice};

/// With no timestamp to go by, a count has wrapped if it steps from this near its end to this near its start.
const NEAR_WRAP: u32 = 1 << 20;

#[derive(Clone)]
pub struct Numbering {
    pub frame_ns: u32,
    pub time_from: TimeFrom,
    pub offsets: Vec<(LinkId, i64)>,
    /// The last number, widened.
    last: u64,
}

impl Numbering {
    pub fn new(frame_ns: u32, time_from: TimeFrom, links: Option<&LinkList>) -> Self {
        Self { frame_ns, time_from, offsets: LinkList::offsets(links), last: 0 }
    }

    /// The frame's number as it was sent, widened past its wrap. It is `None` if the timestamp contradicts
    /// it.
    #[inline]
    pub fn sent(&mut self, slice: &TimeSlice<'_>) -> Option<u64> {
        match self.time_from {
            TimeFrom::Timestamp => slice.wide_frame(self.frame_ns),
            TimeFrom::Number => Some(self.widen(slice.frame())),
        }
    }

    fn widen(&mut self, number: u32) -> u64 {
        let last = self.last as u32;
        let wraps = match self.last >> 32 {
            wraps if last > u32::MAX - NEAR_WRAP && number < NEAR_WRAP => wraps + 1,
            wraps if number > u32::MAX - NEAR_WRAP && last < NEAR_WRAP => wraps.saturating_sub(1),
            wraps => wraps,
        };
        self.last = wraps << 32 | u64::from(number);
        self.last
    }

    /// The count starts again.
    pub fn restart(&mut self) {
        self.last = 0;
    }

    #[inline]
    pub fn offset(&self, link: LinkId) -> i64 {
        self.offsets.iter().find(|(moved, _)| *moved == link).map_or(0, |(_, offset)| *offset)
    }

    /// The number of its frame, unless that is contradicted or would be below 0.
    pub fn moved(&mut self, slice: &TimeSlice<'_>) -> Option<u64> {
        self.sent(slice)?.checked_add_signed(self.offset(slice.link()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_widened_across_its_wrap_and_not_by_a_wild_number() {
        let mut numbering = Numbering::new(65_536, TimeFrom::Number, None);
        let numbers = [5, 0x9000_0000, 6, u32::MAX - 1, 0, u32::MAX, 1].map(|number| numbering.widen(number));
        assert_eq!(numbers, [5, 0x9000_0000, 6, (1 << 32) - 2, 1 << 32, (1 << 32) - 1, (1 << 32) + 1]);
    }
}
