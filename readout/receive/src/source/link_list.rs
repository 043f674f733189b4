//! The `links` setting: which links make a frame, and by how much each one's count is to be moved.

use std::str::FromStr;

use readout_api::SettingError;
use readout_wire::slice::LinkId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::builder::{MAX_LINKS, Roster};

/// No two counters of 32 bits are further apart.
const MAX_OFFSET: u64 = 1 << 32;

/// A number of links, or each of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a number from 1 to 64, or a list such as [{ roc = 1, mask = 1, frame_offset = 0 }]"
)]
#[allow(missing_docs, reason = "see above")]
pub enum LinkList {
    Count(usize),
    Named(Vec<NamedLink>),
}

/// One link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedLink {
    roc: u16,
    mask: u8,
    /// What is added to its frame numbers.
    #[serde(default, skip_serializing_if = "is_zero")]
    frame_offset: i64,
}

fn is_zero(offset: &i64) -> bool {
    *offset == 0
}

impl NamedLink {
    fn id(&self) -> LinkId {
        LinkId { roc: self.roc, mask: self.mask }
    }
}

impl LinkList {
    /// With no list, frames are made of every link that sends.
    pub(super) fn roster(list: Option<&Self>) -> Result<Roster, SettingError> {
        let roster = match list {
            None => Roster::Open,
            Some(Self::Count(count)) => Roster::Count(*count),
            Some(Self::Named(named)) => {
                let mut ids: Vec<_> = named.iter().map(NamedLink::id).collect();
                ids.sort_unstable();
                SettingError::unless(ids.is_sorted_by(|a, b| a < b), "links", "names a link twice")?;
                let are_masks = ids.iter().all(|id| id.mask < 16);
                SettingError::unless(are_masks, "links", "a mask has four bits: 1, 2, 4 or 8")?;
                let are_offsets = named.iter().all(|link| link.frame_offset.unsigned_abs() <= MAX_OFFSET);
                SettingError::unless(are_offsets, "links", "a `frame_offset` is at most 2^32 either way")?;
                Roster::Named(ids)
            }
        };
        SettingError::unless((1..=MAX_LINKS).contains(&roster.seats()), "links", "must be from 1 to 64")?;
        Ok(roster)
    }

    /// The links whose frame numbers are moved, and by how much.
    pub(super) fn offsets(list: Option<&Self>) -> Vec<(LinkId, i64)> {
        let Some(Self::Named(named)) = list else { return Vec::new() };
        let moved = named.iter().filter(|link| link.frame_offset != 0);
        moved.map(|link| (link.id(), link.frame_offset)).collect()
    }

    /// Whether it moves any link's frame numbers.
    pub fn has_offsets(&self) -> bool {
        !Self::offsets(Some(self)).is_empty()
    }
}

/// As a flag: `2`, or `1-1,2-1@-1090` for two links as `ROC-MASK`, of which the second has an offset.
impl FromStr for LinkList {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let link = |text: &str| {
            let (id, offset) = text.trim().split_once('@').unwrap_or((text.trim(), "0"));
            let (roc, mask) = id.split_once('-')?;
            Some(NamedLink {
                roc: roc.parse().ok()?,
                mask: mask.parse().ok()?,
                frame_offset: offset.parse().ok()?,
            })
        };
        let named = || text.split(',').map(link).collect::<Option<_>>().map(Self::Named);
        let list = text.parse().ok().map(Self::Count).or_else(named);
        list.ok_or("expected a number, or links as ROC-MASK[@FRAME_OFFSET], such as 1-1,2-1@-1090")
    }
}
