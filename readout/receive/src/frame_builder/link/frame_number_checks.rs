//! Checks each slice's frame number against its link's counter: is the slice in order, repeated, late,
//! wrongly numbered ("wild"), or the start of a new run?

use readout_data::StrayReason;

use super::state_machine::{Event, State};
use super::{Link, RESTART_SLICES};
use crate::frame_builder::{NumberedSlice, REORDER_FRAMES, SliceAccount};

impl<S> Link<S> {
    /// Queues a slice, holds it as doubtful, or sets it aside. `next_frame` is the first frame not yet built.
    #[inline(always)]
    pub fn push(&mut self, mut slice: NumberedSlice<S>, next_frame: u64, account: &mut SliceAccount<S>) {
        slice.is_in_sequence = self.counter.receive(slice.number);
        // Nearly every slice is the next of a link that has nothing in doubt, and so passes every check.
        if self.counter.newest().is_some_and(|newest| slice.number == newest + 1)
            && slice.number >= next_frame
            && self.slices.suspect.is_none()
            && self.slices.rewound.is_empty()
            && !self.has_restarted()
            && !self.counter.is_repeat(slice.number, slice.fingerprint)
        {
            self.counter.accept(slice.number, slice.fingerprint);
            return self.slices.insert(slice, account);
        }
        self.check(slice, next_frame, account);
    }

    #[inline(never)]
    fn check(&mut self, slice: NumberedSlice<S>, next_frame: u64, account: &mut SliceAccount<S>) {
        let number = slice.number;
        if self.counter.continues_previous_run(number) {
            return account.set_aside(StrayReason::Unbuilt, slice);
        }
        let last_rewound = self.slices.rewound.back().map(|last| last.number);
        if self.has_restarted() {
            // A link that restarted alone rejoins only if its counter jumps to the other links' frames.
            // Merely counting on past its old value is not enough.
            let has_jumped_to_others = Some(number) > self.counter.newest()
                && number + RESTART_SLICES as u64 >= next_frame
                && last_rewound.is_none_or(|last| number > last + 1);
            if self.state == State::InNextRun || !has_jumped_to_others {
                return self.slices.rewound.push_back(slice);
            }
            self.apply(Event::CounterMatched);
            // The restart began no new run, so an End since then says nothing about the next run.
            self.sender.next_run_frames_sent = None;
            self.slices.set_aside_rewound(account);
        }
        if self.is_repeat(&slice) {
            return account.set_aside(StrayReason::Repeated, slice);
        }

        if self.has_passed(number, next_frame) {
            // Slices whose numbers went backwards ("rewound") show a restart of the counter only if their
            // numbers then rise in small steps.
            if last_rewound.is_some_and(|last| !(last + 1..last + REORDER_FRAMES).contains(&number)) {
                self.accept_rewound(next_frame, account);
            }
            return self.push_rewound(slice, next_frame, account);
        }
        self.accept_rewound(next_frame, account);

        // The suspect is a held slice whose number jumped ahead. A slice numbered near or after it confirms
        // the jump. A slice that continues the earlier count shows that the suspect's number is corrupt.
        if self.slices.suspect.as_ref().is_none_or(|suspect| number + REORDER_FRAMES >= suspect.number) {
            self.accept_suspect(next_frame, account);
        } else if let Some(wild) = self.slices.suspect.take_if(|_| Some(number) > self.counter.newest()) {
            account.set_aside(StrayReason::Wild, wild);
        }
        if self.counter.newest().is_none_or(|newest| number > newest + REORDER_FRAMES) {
            self.slices.suspect = Some(slice);
        } else {
            self.accept(slice, next_frame, account);
        }
    }

    /// Whether the slice is a copy of one that was accepted recently, or of one that is held in doubt: the
    /// `suspect` slice or the last `rewound` one.
    #[inline]
    fn is_repeat(&self, slice: &NumberedSlice<S>) -> bool {
        let mut doubtful = self.slices.suspect.iter().chain(self.slices.rewound.back());
        self.counter.is_repeat(slice.number, slice.fingerprint)
            || doubtful.any(|other| other.fingerprint == slice.fingerprint)
    }

    /// Whether the link's counter has passed `number`, and reordering cannot explain a slice with that
    /// number. That is so if the frame has been built, is too far back, or already has a slice from this
    /// link.
    #[inline]
    fn has_passed(&self, number: u64, next_frame: u64) -> bool {
        self.counter.newest().is_some_and(|newest| {
            number <= newest
                && (number < next_frame
                    || number + REORDER_FRAMES < newest
                    || self.slices.search(number).is_ok())
        })
    }

    /// Holds a slice whose frame number the link has already passed. Enough such slices in a row show that
    /// the link's counter has restarted.
    fn push_rewound(&mut self, slice: NumberedSlice<S>, next_frame: u64, account: &mut SliceAccount<S>) {
        self.slices.rewound.push_back(slice);
        // Slices that fill a gap in the frame numbers are probably just late, so it takes more of them to
        // show a restart.
        let fills_gap = self.counter.is_in_gap(self.slices.rewound[0].number);
        let needed = if fills_gap { REORDER_FRAMES as usize } else { RESTART_SLICES };
        if self.slices.rewound.len() >= needed {
            self.accept_suspect(next_frame, account);
            self.apply(Event::CounterRestarted);
        }
    }

    /// If a slice is held because its frame number is unconfirmed (the `suspect`), accepts that slice.
    pub fn accept_suspect(&mut self, next_frame: u64, account: &mut SliceAccount<S>) {
        if let Some(suspect) = self.slices.suspect.take() {
            self.accept(suspect, next_frame, account);
        }
    }

    /// Accepts the slices whose numbers went backwards into the current run, now that they have turned out
    /// not to be a restart. A slice numbered far before the run's first frame is set aside as corrupt.
    pub fn accept_rewound(&mut self, next_frame: u64, account: &mut SliceAccount<S>) {
        while let Some(slice) = self.slices.rewound.pop_front() {
            if self.counter.span().is_none_or(|span| slice.number + REORDER_FRAMES < *span.start()) {
                account.set_aside(StrayReason::Wild, slice);
            } else {
                self.accept(slice, next_frame, account);
            }
        }
    }

    /// Takes the slice's number as true. The slice is queued, or set aside if its frame has been built.
    fn accept(&mut self, slice: NumberedSlice<S>, next_frame: u64, account: &mut SliceAccount<S>) {
        self.counter.accept(slice.number, slice.fingerprint);
        if slice.number < next_frame {
            account.set_aside(StrayReason::Late, slice);
        } else {
            self.slices.insert(slice, account);
        }
    }
}
