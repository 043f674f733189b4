//! The settings that decide how a source builds frames from the slices of its links.

use std::str::FromStr;

use readout_wire::ByteOrder;
use readout_wire::time_slice::LinkId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::load_balancer_share::Share;

/// How a source builds frames. The fields are the source's settings of the same names, so this struct can
/// also be read from the source's table in a run's manifest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Framing {
    /// The length of a frame.
    pub frame_ns: Option<u32>,
    /// Whether a frame's time comes from its timestamp or from its number.
    pub time_from: TimeFrom,
    /// The links in each frame. `None` means every link that sends.
    pub links: Option<LinkList>,
    /// The byte order of hit words, if the user has given it.
    pub hit_order: Option<HitOrder>,
    /// The frames that this appliance receives, if several appliances divide the stream. `None` means the
    /// whole stream.
    pub share: Option<Share>,
}

/// Whether a frame's time is taken from its timestamp or computed from its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "a documented variant would change the schema of the setting")]
pub enum TimeFrom {
    #[default]
    Timestamp,
    Number,
}

/// The `hit_order` setting: the byte order of hit words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "a documented variant would change the schema of the setting")]
pub enum HitOrder {
    Big,
    Little,
}

impl From<HitOrder> for ByteOrder {
    fn from(order: HitOrder) -> Self {
        match order {
            HitOrder::Big => Self::Big,
            HitOrder::Little => Self::Little,
        }
    }
}

/// The `links` setting: a number of links, or a list that names each link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a number from 1 to 64, or a list such as [{ roc = 1, mask = 1, frame_offset = 0 }]"
)]
#[allow(missing_docs, reason = "a documented variant would change the schema of the setting")]
pub enum LinkList {
    Count(usize),
    Named(Vec<NamedLink>),
}

/// One link in the `links` setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedLink {
    roc: u16,
    mask: u8,
    /// The number that is added to the link's frame numbers.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub frame_offset: i64,
}

fn is_zero(offset: &i64) -> bool {
    *offset == 0
}

impl NamedLink {
    /// The link's ROC and stream mask.
    pub fn id(&self) -> LinkId {
        LinkId { roc: self.roc, mask: self.mask }
    }
}

impl LinkList {
    /// Returns the id and the frame offset of each link in `list` that has a non-zero offset.
    pub fn offsets(list: Option<&Self>) -> Vec<(LinkId, i64)> {
        let Some(Self::Named(named)) = list else { return Vec::new() };
        let moved = named.iter().filter(|link| link.frame_offset != 0);
        moved.map(|link| (link.id(), link.frame_offset)).collect()
    }

    /// Whether any link has a frame offset.
    pub fn has_offsets(&self) -> bool {
        !Self::offsets(Some(self)).is_empty()
    }
}

/// Parses the `--links` flag: a count such as `2`, or links as `ROC-MASK[@OFFSET]`, such as `1-1,2-1@-1090`.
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
