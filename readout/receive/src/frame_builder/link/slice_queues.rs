//! The slices that the builder holds for one link: those that wait for their frames, and those in doubt.

use std::collections::VecDeque;

use readout_data::StrayReason;

use crate::frame_builder::{NumberedSlice, REORDER_FRAMES, SliceAccount};

/// The slices of one link that are neither built nor set aside.
pub struct SliceQueues<S> {
    /// The slices that wait for their frames to be built, by rising frame number.
    pub accepted: VecDeque<NumberedSlice<S>>,
    /// A slice whose frame number is unconfirmed: the link's first slice, or one whose number jumped ahead. A
    /// later slice confirms or contradicts the number.
    pub suspect: Option<NumberedSlice<S>>,
    /// Slices whose numbers the link has already passed. They are late, or are the start of its next run.
    pub rewound: VecDeque<NumberedSlice<S>>,
    /// When a new link takes over this entry from one that has left, this holds the new link's first slice.
    /// That slice is checked when the second arrives.
    pub inherited: Option<NumberedSlice<S>>,
}

impl<S> Default for SliceQueues<S> {
    fn default() -> Self {
        Self { accepted: VecDeque::new(), suspect: None, rewound: VecDeque::new(), inherited: None }
    }
}

impl<S> SliceQueues<S> {
    /// Allocates room for a backlog of `capacity` slices in each queue.
    pub fn allocate(&mut self, capacity: usize) {
        self.accepted.reserve(capacity);
        self.rewound.reserve(capacity);
    }

    /// How many frames the link is ahead of the builder, in the current run or in the next.
    pub fn lead(&self) -> usize {
        self.accepted.len().max(self.rewound.len())
    }

    /// Whether so many slices are waiting that any earlier slice must be lost, and not merely delayed.
    pub fn exceeds_reorder_window(&self) -> bool {
        self.accepted.len() > REORDER_FRAMES as usize
    }

    /// Whether the link has sent its slice of `frame`, or so many later slices that the slice of `frame` must
    /// be lost.
    pub fn has_reached(&self, frame: Option<u64>) -> bool {
        self.exceeds_reorder_window()
            || self.accepted.front().is_some_and(|slice| Some(slice.number) == frame)
    }

    /// Searches the accepted slices for a frame number. The result is that of a binary search.
    #[inline]
    pub fn search(&self, number: u64) -> Result<usize, usize> {
        self.accepted.binary_search_by_key(&number, |slice| slice.number)
    }

    /// Inserts a slice among the accepted ones. If its frame already has a slice, sets one of them aside.
    #[inline(always)]
    pub fn insert(&mut self, slice: NumberedSlice<S>, account: &mut SliceAccount<S>) {
        if self.accepted.back().is_none_or(|last| last.number < slice.number) {
            self.accepted.push_back(slice);
        } else {
            self.insert_among(slice, account);
        }
    }

    #[cold]
    fn insert_among(&mut self, slice: NumberedSlice<S>, account: &mut SliceAccount<S>) {
        match self.search(slice.number) {
            Ok(index) if self.accepted[index].fingerprint == slice.fingerprint => {
                account.set_aside(StrayReason::Repeated, slice);
            }
            // A slice whose corrupt number is only a little ahead passes for a reordered one. It is exposed,
            // and replaced, when the slice that really has that number arrives in sequence.
            Ok(index) if slice.is_in_sequence && !self.accepted[index].is_in_sequence => {
                let wild = std::mem::replace(&mut self.accepted[index], slice);
                account.set_aside(StrayReason::Wild, wild);
            }
            Ok(_) => account.set_aside(StrayReason::Conflicting, slice),
            Err(index) => self.accepted.insert(index, slice),
        }
    }

    /// Sets aside the slices whose frame numbers went backwards, with the reason [`StrayReason::Unbuilt`].
    pub fn set_aside_rewound(&mut self, account: &mut SliceAccount<S>) {
        for slice in self.rewound.drain(..) {
            account.set_aside(StrayReason::Unbuilt, slice);
        }
    }

    /// Sets aside the suspect, accepted and rewound slices.
    pub fn set_aside_all(&mut self, reason: StrayReason, account: &mut SliceAccount<S>) {
        let suspect = self.suspect.take().into_iter();
        for slice in suspect.chain(self.accepted.drain(..)).chain(self.rewound.drain(..)) {
            account.set_aside(reason, slice);
        }
    }
}
