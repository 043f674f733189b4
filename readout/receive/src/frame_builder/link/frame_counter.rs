//! The history of one link's frame counter: how far it has come, its gaps, and its recent slices.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use crate::frame_builder::REORDER_FRAMES;

/// How many fingerprints (hashes) of recent slices are stored, to distinguish a repeated slice from a new one
/// with the same frame number.
const MAX_FINGERPRINTS: usize = 1024;

/// How many gaps in the frame numbers are stored, to distinguish late slices from a restart of the counter.
const MAX_GAPS: usize = 64;

/// How far a link has counted.
#[derive(Clone, Copy, Default)]
enum Progress {
    /// No slice of the current run has been accepted.
    #[default]
    NotStarted,
    /// The lowest and highest frame numbers that have been accepted in the current run.
    Counting { oldest: u64, newest: u64 },
    /// The other links began the current run without this link. `reached` is its last frame number in the
    /// previous run.
    InPreviousRun { reached: u64 },
}

/// The result of the last comparison of a link's frame counter with that of the reference link.
#[derive(Clone, Copy, Default)]
pub struct SkewHistory {
    /// The link's newest frame number at the last comparison.
    pub newest: u64,
    /// How many frames the link was ahead of the reference.
    pub ahead: i64,
    /// The number of comparisons in a row in which both links had advanced and their offset had barely
    /// changed.
    pub steady_comparisons: u32,
    /// Whether the alarm about this link's counter offset has been raised in this run.
    pub is_reported: bool,
}

/// Tracks one link's frame numbers: their range in this run, recent gaps, and hashes that reveal repeats.
#[derive(Default)]
pub struct FrameCounter {
    progress: Progress,
    /// The number of the link's last slice, whether or not that slice was accepted.
    last_received: Option<u64>,
    /// The most recent ranges of frames that the counter jumped over.
    gaps: VecDeque<Range<u64>>,
    /// The fingerprints of accepted slices, indexed by frame number modulo the length. Empty for a new link.
    fingerprints: Vec<u64>,
    pub skew: SkewHistory,
}

impl FrameCounter {
    /// Allocates all the memory that the counter will use.
    pub fn allocate(&mut self) {
        self.gaps.reserve(MAX_GAPS);
        self.fingerprints.resize(MAX_FINGERPRINTS, 0);
    }

    /// The frame numbers from the lowest that has been accepted in this run to the highest.
    #[inline]
    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        match self.progress {
            Progress::Counting { oldest, newest } => Some(oldest..=newest),
            Progress::NotStarted | Progress::InPreviousRun { .. } => None,
        }
    }

    /// The highest frame number that has been accepted in this run.
    #[inline]
    pub fn newest(&self) -> Option<u64> {
        match self.progress {
            Progress::Counting { newest, .. } => Some(newest),
            Progress::NotStarted | Progress::InPreviousRun { .. } => None,
        }
    }

    /// Stores the number of a slice that has arrived. Returns whether it directly follows the last slice's.
    #[inline]
    pub fn receive(&mut self, number: u64) -> bool {
        self.last_received.replace(number) == number.checked_sub(1)
    }

    /// Records an accepted slice: updates the range of frame numbers and the gaps, and stores its
    /// fingerprint.
    #[inline]
    pub fn accept(&mut self, number: u64, fingerprint: u64) {
        if let Some(stored) = self.fingerprints.get_mut(number as usize % MAX_FINGERPRINTS) {
            *stored = fingerprint;
        }
        let Progress::Counting { oldest, newest } = &mut self.progress else {
            self.progress = Progress::Counting { oldest: number, newest: number };
            return;
        };
        if number > *newest + 1 {
            if self.gaps.len() == MAX_GAPS {
                self.gaps.pop_front();
            }
            self.gaps.push_back(*newest + 1..number);
        }
        *oldest = number.min(*oldest);
        *newest = number.max(*newest);
    }

    /// Whether a slice with this number and fingerprint was accepted recently.
    #[inline]
    pub fn is_repeat(&self, number: u64, fingerprint: u64) -> bool {
        self.fingerprints.get(number as usize % MAX_FINGERPRINTS) == Some(&fingerprint)
    }

    /// Whether the counter recently jumped over `number`.
    pub fn is_in_gap(&self, number: u64) -> bool {
        self.gaps.iter().any(|gap| gap.contains(&number))
    }

    /// Forgets the slices' fingerprints. If the same slices are sent again, they then count as a new run and
    /// not as repeats.
    pub fn forget_fingerprints(&mut self) {
        self.fingerprints.fill(0);
    }

    /// Whether the link may still be sending the run before the current one.
    pub fn is_in_previous_run(&self) -> bool {
        matches!(self.progress, Progress::InPreviousRun { .. })
    }

    /// Returns whether `number` continues the link's count of the previous run. The first number that does
    /// not continue it puts the link in the current run.
    #[inline]
    pub fn continues_previous_run(&mut self, number: u64) -> bool {
        let Progress::InPreviousRun { reached } = self.progress else { return false };
        let continues = (reached..reached + REORDER_FRAMES).contains(&number);
        self.progress =
            if continues { Progress::InPreviousRun { reached: number } } else { Progress::NotStarted };
        continues
    }

    /// Marks the link as having left the previous run, so that its next slices count for the current run.
    pub fn leave_previous_run(&mut self) {
        if self.is_in_previous_run() {
            self.progress = Progress::NotStarted;
        }
    }

    /// Prepares for a new run. If `may_send_more_of_old_run` is set, the counter keeps its position in the
    /// old run, so that the old run's remaining slices are not mistaken for the new run's.
    pub fn reset(&mut self, may_send_more_of_old_run: bool) {
        self.progress = match self.progress {
            Progress::Counting { newest, .. } if may_send_more_of_old_run => {
                Progress::InPreviousRun { reached: newest }
            }
            Progress::Counting { .. } => Progress::NotStarted,
            unchanged @ (Progress::NotStarted | Progress::InPreviousRun { .. }) => unchanged,
        };
        self.skew = SkewHistory::default();
        self.gaps.clear();
        self.forget_fingerprints();
    }
}
