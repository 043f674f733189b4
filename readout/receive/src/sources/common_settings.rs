//! Checks the settings that several sources have: `links`, `frame_ns`, `from_ns` and `to_ns`.

use std::ops::Range;

use readout_api::frame_building_settings::{LinkList, NamedLink};
use readout_api::{Context, SettingError, counters};
use readout_wire::FRAME_NS;
use readout_wire::hit_word::TICK_NS;

use crate::frame_builder::{ExpectedLinks, MAX_LINKS};
use crate::pipeline::ALL_FRAMES;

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

/// Returns the numbers of the frames that overlap the time from `from_ns` up to `to_ns`.
pub fn wanted_frames(
    from_ns: Option<u64>,
    to_ns: Option<u64>,
    frame_ns: u32,
) -> Result<Range<u64>, SettingError> {
    let from_ns = from_ns.unwrap_or(0);
    SettingError::unless(to_ns.is_none_or(|to_ns| to_ns > from_ns), "to_ns", "must be after the start")?;
    Ok(from_ns / u64::from(frame_ns)..to_ns.map_or(u64::MAX, |to_ns| to_ns.div_ceil(frame_ns.into())))
}

/// Fails if a source that has read all its files was asked for a range of `frames`, and found none of them.
pub fn check_found(frames: &Range<u64>, context: &Context) -> readout_runtime::Result {
    if *frames != ALL_FRAMES && context.counter(counters::FRAMES_EXPECTED).get() == 0 {
        let why = "no frame is in the chosen range of time. Times are on the crate's clock, like \
                   `time_ns`, and `readout inspect` shows which frames there are";
        return Err(why.into());
    }
    Ok(())
}

pub fn default_frame_ns() -> u32 {
    FRAME_NS
}
