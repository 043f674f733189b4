//! One appliance's share of a stream whose frames are divided among several.
//!
//! Inside the source, a frame is identified by its *rank*: its position among the frames of the share. With
//! fixed blocks, the frame builder therefore sees no gap where another appliance has a block, and a gap in
//! the ranks is a real loss. Under a load balancer any frame may be ours, so the rank is the frame's number,
//! and a gap says nothing.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SettingError;

/// The frames that one appliance receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[serde(expecting = "expected \"balanced\", or a table such as { index = 0, of = 3, block_frames = 256 }")]
#[allow(missing_docs, reason = "a documented variant would change the schema of the setting")]
pub enum Share {
    Balanced,
    #[serde(untagged)]
    Blocks(Blocks),
}

/// The blocks of frames that one appliance receives. Block `n` starts at frame `n × block_frames`, and
/// belongs to the share whose `index` equals `n % of`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { index = 0, of = 3, block_frames = 256 }")]
pub struct Blocks {
    /// The index of this appliance's share of the frames, from 0.
    pub index: u16,
    /// The number of shares into which the stream is divided.
    pub of: u16,
    /// The number of frames in a block.
    pub block_frames: u32,
}

/// The default share is the whole stream.
impl Default for Share {
    fn default() -> Self {
        Self::Blocks(Blocks { index: 0, of: 1, block_frames: 1 })
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Balanced => f.write_str("balanced"),
            Self::Blocks(Blocks { index, of, .. }) => write!(f, "{index} of {of}"),
        }
    }
}

impl Share {
    /// Validates the `share` setting.
    pub fn check(share: Option<Self>) -> Result<(), SettingError> {
        let Some(Self::Blocks(Blocks { index, of, block_frames })) = share else { return Ok(()) };
        SettingError::unless(index < of, "share", "`index` counts from 0, and must be below `of`")?;
        SettingError::unless(block_frames > 0, "share", "`block_frames` must be at least 1")
    }

    /// Whether this appliance gets every frame.
    #[inline]
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Blocks(Blocks { of: 1, .. }))
    }

    /// Returns three numbers of frames: the length of a block, the start of this share's first block, and the
    /// distance from the start of one of its blocks to the next. Returns `None` if any frame may be ours.
    #[inline]
    fn block_pattern(self) -> Option<[u64; 3]> {
        let Self::Blocks(Blocks { index, of: of @ 2.., block_frames }) = self else { return None };
        Some([1, index, of].map(|blocks| u64::from(blocks) * u64::from(block_frames)))
    }

    /// The most frames in a row that are known to belong to other appliances.
    pub fn longest_gap(self) -> u64 {
        self.block_pattern().map_or(0, |[block, _, period]| period - block)
    }

    /// Returns how many frames of this share come before `frame`.
    #[inline]
    pub fn count_before(self, frame: u64) -> u64 {
        let Some([block, first, period]) = self.block_pattern() else { return frame };
        frame / period * block + (frame % period).saturating_sub(first).min(block)
    }

    /// Returns the position (rank) of `frame` among the frames of this share, or `None` if the frame belongs
    /// to another share.
    #[inline]
    pub fn rank(self, frame: u64) -> Option<u64> {
        Some(self.count_before(frame)).filter(|&rank| self.frame(rank) == frame)
    }

    /// Returns the number of the frame at position `rank` among the frames of this share.
    #[inline]
    pub fn frame(self, rank: u64) -> u64 {
        let Some([block, first, period]) = self.block_pattern() else { return rank };
        rank / block * period + first + rank % block
    }

    /// Returns the frame number at which the first `rank` frames of this share end: one more than the number
    /// of the last of them, or 0 if `rank` is 0.
    #[inline]
    pub fn end_before(self, rank: u64) -> u64 {
        rank.checked_sub(1).map_or(0, |last| self.frame(last) + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_belongs_to_one_share_and_has_its_next_rank() {
        for (of, block_frames) in [(1, 7), (2, 1), (3, 4)] {
            let mut ranks = vec![0; of.into()];
            for frame in 0..100 {
                for (index, next) in (0..of).zip(&mut ranks) {
                    let share = Share::Blocks(Blocks { index, of, block_frames });
                    let is_in_share = frame / u64::from(block_frames) % u64::from(of) == u64::from(index);
                    assert_eq!(
                        (share.count_before(frame), share.rank(frame)),
                        (*next, is_in_share.then_some(*next))
                    );
                    *next += u64::from(is_in_share);
                }
            }
        }
    }
}
