//! Checks the settings that all the sources have: `links` and `frame_ns`.

use readout_api::SettingError;
use readout_api::frame_building_settings::{LinkList, NamedLink};
use readout_wire::FRAME_NS;
use readout_wire::hit_word::TICK_NS;

use crate::frame_builder::{ExpectedLinks, MAX_LINKS};

/// The largest `frame_offset`. Two 32-bit counters cannot be further apart.
const MAX_OFFSET: u64 = 1 << 32;

/// Checks the `links` setting, and converts it for the builder. With no list, every link that sends is
/// expected.
pub fn expected_links(list: Option<&LinkList>) -> Result<ExpectedLinks, SettingError> {
    let expected = match list {
        None => ExpectedLinks::Any,
        Some(LinkList::Count(count)) => ExpectedLinks::Count(*count),
        Some(LinkList::Named(named)) => {
            let mut ids: Vec<_> = named.iter().map(NamedLink::id).collect();
            ids.sort_unstable();
            SettingError::unless(ids.is_sorted_by(|a, b| a < b), "links", "names a link twice")?;
            let are_masks = ids.iter().all(|id| id.mask < 16);
            SettingError::unless(are_masks, "links", "a mask has four bits: 1, 2, 4 or 8")?;
            let are_offsets = named.iter().all(|link| link.frame_offset.unsigned_abs() <= MAX_OFFSET);
            SettingError::unless(are_offsets, "links", "a `frame_offset` is at most 2^32 either way")?;
            ExpectedLinks::Named(ids)
        }
    };
    SettingError::unless((1..=MAX_LINKS).contains(&expected.max_members()), "links", "must be from 1 to 64")?;
    Ok(expected)
}

/// Checks that a frame is a whole number of 4 ns ticks long.
pub fn check_frame_ns(frame_ns: u32) -> Result<(), SettingError> {
    SettingError::unless(frame_ns.is_multiple_of(TICK_NS), "frame_ns", "must be a multiple of 4")
}

pub fn default_frame_ns() -> u32 {
    FRAME_NS
}
