//! Checks the `links` setting, and turns it into the frame builder's roster of links.

use readout_api::SettingError;
use readout_api::framing::{LinkList, NamedLink};

use crate::builder::{ExpectedLinks, MAX_LINKS};

/// No two counters of 32 bits are further apart.
const MAX_OFFSET: u64 = 1 << 32;

/// With no list, frames are made of every link that sends.
pub fn roster(list: Option<&LinkList>) -> Result<ExpectedLinks, SettingError> {
    let roster = match list {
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
    SettingError::unless((1..=MAX_LINKS).contains(&roster.max_members()), "links", "must be from 1 to 64")?;
    Ok(roster)
}
