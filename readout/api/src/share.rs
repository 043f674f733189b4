//! One appliance's share of a stream whose frames are dealt out in blocks, as an EJFAT balancer deals them.
//!
//! Within the source, frames go by their *rank* among the share's own. So the builder sees no gap where another
//! appliance has a block, and a gap in ranks is a real loss.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SettingError;

/// Block `n` holds the frames from `n × block_frames`, and belongs to the share whose `index` is `n` modulo `of`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { index = 0, of = 3, block_frames = 256 }")]
pub struct Share {
    /// Which share this is, from 0.
    pub index: u16,
    /// How many there are.
    pub of: u16,
    /// The frames in a block.
    pub block_frames: u32,
}

/// The whole stream.
impl Default for Share {
    fn default() -> Self {
        Self { index: 0, of: 1, block_frames: 1 }
    }
}

impl Share {
    pub fn check(share: Option<Self>) -> Result<(), SettingError> {
        let Self { index, of, block_frames } = share.unwrap_or_default();
        SettingError::unless(index < of, "share", "`index` counts from 0, and must be below `of`")?;
        SettingError::unless(block_frames > 0, "share", "`block_frames` must be at least 1")
    }

    /// The length of a block, the start of our first, and the distance from each to our next.
    #[inline]
    fn rhythm(self) -> [u64; 3] {
        [1, self.index, self.of].map(|blocks| u64::from(blocks) * u64::from(self.block_frames))
    }

    /// How many of our frames come before `frame`.
    #[inline]
    pub fn count_before(self, frame: u64) -> u64 {
        if self.of == 1 {
            return frame;
        }
        let [block, first, period] = self.rhythm();
        frame / period * block + (frame % period).saturating_sub(first).min(block)
    }

    /// The rank of a frame, if it is ours.
    #[inline]
    pub fn rank(self, frame: u64) -> Option<u64> {
        Some(self.count_before(frame)).filter(|&rank| self.frame(rank) == frame)
    }

    /// The frame of a rank.
    #[inline]
    pub fn frame(self, rank: u64) -> u64 {
        if self.of == 1 {
            return rank;
        }
        let [block, first, period] = self.rhythm();
        rank / block * period + first + rank % block
    }

    /// The frame after the last of ours that has a lower rank.
    #[inline]
    pub fn end_before(self, rank: u64) -> u64 {
        rank.checked_sub(1).map_or(0, |last| self.frame(last) + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_has_one_owner_who_ranks_it_next() {
        for (of, block_frames) in [(1, 7), (2, 1), (3, 4)] {
            let mut ranks = vec![0; of.into()];
            for frame in 0..100 {
                for (index, next) in (0..of).zip(&mut ranks) {
                    let share = Share { index, of, block_frames };
                    let is_own = frame / u64::from(block_frames) % u64::from(of) == u64::from(index);
                    assert_eq!(
                        (share.count_before(frame), share.rank(frame)),
                        (*next, is_own.then_some(*next))
                    );
                    *next += u64::from(is_own);
                }
            }
        }
    }
}
