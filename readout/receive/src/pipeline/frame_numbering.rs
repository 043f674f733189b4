//! Finds the frame that a slice belongs in: widens its 32-bit number to 64 bits, and adds its link's offset.

use readout_api::frame_building_settings::{LinkList, TimeFrom};
use readout_wire::time_slice::{LinkId, TimeSlice};

/// The shortest frame length that a VTP can be set to, rounded down.
pub const MIN_FRAME_NS: u32 = 1024;

/// If timestamps are ignored, a counter has wrapped when it steps from within this many frames of its maximum
/// to within this many of 0.
const NEAR_WRAP: u32 = 1 << 20;

/// The settings and the state that turn a slice's header into a frame number.
#[derive(Clone)]
pub struct FrameNumbering {
    pub frame_ns: u32,
    pub time_from: TimeFrom,
    /// The `frame_offset` of each link that has one.
    pub offsets: Vec<(LinkId, i64)>,
    /// The last frame number, widened to 64 bits.
    last: u64,
}

impl FrameNumbering {
    pub fn new(frame_ns: u32, time_from: TimeFrom, links: Option<&LinkList>) -> Self {
        Self { frame_ns, time_from, offsets: LinkList::offsets(links), last: 0 }
    }

    /// Returns the slice's frame number without its link's offset, widened to 64 bits. Returns `None` if the
    /// timestamp contradicts the number.
    #[inline]
    pub fn as_sent(&mut self, slice: &TimeSlice<'_>) -> Option<u64> {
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

    /// Forgets how often the counter has wrapped, for a new run.
    pub fn restart(&mut self) {
        self.last = 0;
    }

    /// The link's `frame_offset`, or 0.
    #[inline]
    pub fn offset(&self, link: LinkId) -> i64 {
        self.offsets.iter().find(|(id, _)| *id == link).map_or(0, |(_, offset)| *offset)
    }

    /// Returns the slice's frame number plus its link's offset. Returns `None` if the timestamp contradicts
    /// the number, or if the sum is negative.
    pub fn with_offset(&mut self, slice: &TimeSlice<'_>) -> Option<u64> {
        self.as_sent(slice)?.checked_add_signed(self.offset(slice.link()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_widened_across_its_wrap_and_not_by_a_wild_number() {
        let mut numbering = FrameNumbering::new(65_536, TimeFrom::Number, None);
        let numbers = [5, 0x9000_0000, 6, u32::MAX - 1, 0, u32::MAX, 1].map(|number| numbering.widen(number));
        assert_eq!(numbers, [5, 0x9000_0000, 6, (1 << 32) - 2, 1 << 32, (1 << 32) - 1, (1 << 32) + 1]);
    }
}
