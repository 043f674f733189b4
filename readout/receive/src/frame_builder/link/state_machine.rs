//! The states of a link in the frame builder, and the table of transitions between them.
//!
//! | State | Event | Next state | Alarm |
//! |---|---|---|---|
//! | `Candidate` | `Admitted` | `Awaited` | |
//! | `Awaited` | `Stalled` | `GivenUp`, alarmed | `GivenUp`, unless already alarmed |
//! | `Awaited` | `Skipped` | `GivenUp` | |
//! | `Awaited`, `GivenUp` | `Advanced` | `Awaited`, not alarmed | `Returned`, if it was alarmed |
//! | `Awaited`, `GivenUp` | `CounterRestarted` | `Restarted` | |
//! | `Restarted` | `OthersContinued` | `Restarted`, alarmed | `Restarted`, unless already alarmed |
//! | `Restarted` | `CounterMatched` | `Awaited` or `GivenUp`, as before the restart | |
//! | `Awaited`, `GivenUp`, `Restarted` | `NextRunAnnounced` | `InNextRun` | |
//! | `Restarted`, `InNextRun` | `RunChanged` | `Awaited`, not alarmed | |
//! | any other | `RunChanged`, for a named link | `Awaited`, not alarmed | |
//! | any other | `RunChanged` | `Candidate` | |
//!
//! Every other event leaves the state as it is. A link is *alarmed* from an alarm about it until its return,
//! so that one fault raises one alarm. The flag carries over to the next state unless the table changes it.

/// Whether frames wait for a link, and which run its slices belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// `repr(u8)` gives the enum a tag byte of its own, so testing the state costs one comparison per slice. The
// compiler would otherwise pack the tag into the flags.
#[repr(u8)]
pub enum State {
    /// The link has been seen at most once in this run, and may be only the product of a corrupt header. No
    /// frame waits for it.
    Candidate,
    /// Frames wait for the link's slices.
    Awaited { is_alarmed: bool },
    /// Frames are built without the link, and count as partial.
    GivenUp { is_alarmed: bool },
    /// The link's frame counter has gone back. Its slices are held until the other links restart too, or
    /// until its counter jumps to match theirs.
    Restarted { is_alarmed: bool, was_given_up: bool },
    /// The link has sent the next run's Prestart. Its slices are held until the current run has closed.
    InNextRun,
}

/// Something that can change a link's [`State`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The link table has decided that frames will wait for this link, usually on the link's second slice.
    Admitted,
    /// This link has not sent the next frame, although another link has had `lead_frames` frames queued for
    /// the whole grace period.
    Stalled,
    /// The builder stops waiting through no fault of the link: the buffer is full, or the link has sent End,
    /// or it joined at a later frame.
    Skipped,
    /// The link has sent its newest frame so far, and that frame is not far behind the one being built.
    Advanced,
    /// Enough slices in a row have had frame numbers that the link had already passed.
    CounterRestarted,
    /// The other links have gone on past the frame at which this link restarted its counter.
    OthersContinued,
    /// The link's restarted counter has jumped forward to the other links' frames.
    CounterMatched,
    /// The link has sent a Prestart after its End, or a Prestart with another run number.
    NextRunAnnounced,
    /// The builder switches to the next run. `is_named` says that the user listed the link in `links`.
    RunChanged { is_named: bool },
}

/// The alarm that a transition raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlarmKind {
    GivenUp,
    Restarted,
    Returned,
}

impl State {
    /// Returns the state after `event`, and the alarm that the transition raises.
    #[inline(always)]
    pub fn next(self, event: Event) -> (Self, Option<AlarmKind>) {
        use State::{Awaited, Candidate, GivenUp, InNextRun, Restarted};
        match (self, event) {
            (Candidate, Event::Admitted) => (Awaited { is_alarmed: false }, None),
            (Awaited { is_alarmed }, Event::Stalled) => {
                (GivenUp { is_alarmed: true }, (!is_alarmed).then_some(AlarmKind::GivenUp))
            }
            (Awaited { is_alarmed }, Event::Skipped) => (GivenUp { is_alarmed }, None),
            (Awaited { is_alarmed } | GivenUp { is_alarmed }, Event::Advanced) => {
                (Awaited { is_alarmed: false }, is_alarmed.then_some(AlarmKind::Returned))
            }
            (Awaited { is_alarmed }, Event::CounterRestarted) => {
                (Restarted { is_alarmed, was_given_up: false }, None)
            }
            (GivenUp { is_alarmed }, Event::CounterRestarted) => {
                (Restarted { is_alarmed, was_given_up: true }, None)
            }
            (Restarted { is_alarmed: false, was_given_up }, Event::OthersContinued) => {
                (Restarted { is_alarmed: true, was_given_up }, Some(AlarmKind::Restarted))
            }
            (Restarted { is_alarmed, was_given_up }, Event::CounterMatched) => {
                (if was_given_up { GivenUp { is_alarmed } } else { Awaited { is_alarmed } }, None)
            }
            (Awaited { .. } | GivenUp { .. } | Restarted { .. }, Event::NextRunAnnounced) => {
                (InNextRun, None)
            }
            (Restarted { .. } | InNextRun, Event::RunChanged { .. })
            | (_, Event::RunChanged { is_named: true }) => (Awaited { is_alarmed: false }, None),
            (_, Event::RunChanged { is_named: false }) => (Candidate, None),
            _ => (self, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::State::{Candidate, InNextRun};
    use super::*;

    const AWAITED: State = State::Awaited { is_alarmed: false };
    const AWAITED_ALARMED: State = State::Awaited { is_alarmed: true };
    const GIVEN_UP: State = State::GivenUp { is_alarmed: false };
    const GIVEN_UP_ALARMED: State = State::GivenUp { is_alarmed: true };
    const RESTARTED: State = State::Restarted { is_alarmed: false, was_given_up: false };
    const RESTARTED_ALARMED: State = State::Restarted { is_alarmed: true, was_given_up: false };
    const GIVEN_UP_RESTARTED: State = State::Restarted { is_alarmed: false, was_given_up: true };
    const GIVEN_UP_RESTARTED_ALARMED: State = State::Restarted { is_alarmed: true, was_given_up: true };

    const RUN_CHANGED: Event = RunChanged { is_named: false };
    const RUN_CHANGED_NAMED: Event = RunChanged { is_named: true };

    #[test]
    fn each_event_changes_each_state_as_the_table_says() {
        let mut changes = vec![
            (Candidate, Admitted, AWAITED, None),
            (AWAITED, Stalled, GIVEN_UP_ALARMED, Some(AlarmKind::GivenUp)),
            (AWAITED_ALARMED, Stalled, GIVEN_UP_ALARMED, None),
            (AWAITED, Skipped, GIVEN_UP, None),
            (AWAITED_ALARMED, Skipped, GIVEN_UP_ALARMED, None),
            (AWAITED_ALARMED, Advanced, AWAITED, Some(AlarmKind::Returned)),
            (GIVEN_UP, Advanced, AWAITED, None),
            (GIVEN_UP_ALARMED, Advanced, AWAITED, Some(AlarmKind::Returned)),
            (RESTARTED, OthersContinued, RESTARTED_ALARMED, Some(AlarmKind::Restarted)),
            (GIVEN_UP_RESTARTED, OthersContinued, GIVEN_UP_RESTARTED_ALARMED, Some(AlarmKind::Restarted)),
            (Candidate, RUN_CHANGED_NAMED, AWAITED, None),
            (InNextRun, RUN_CHANGED, AWAITED, None),
            (InNextRun, RUN_CHANGED_NAMED, AWAITED, None),
        ];
        let mut states = vec![Candidate, InNextRun];
        for (before, restarted) in [
            (AWAITED, RESTARTED),
            (AWAITED_ALARMED, RESTARTED_ALARMED),
            (GIVEN_UP, GIVEN_UP_RESTARTED),
            (GIVEN_UP_ALARMED, GIVEN_UP_RESTARTED_ALARMED),
        ] {
            states.extend([before, restarted]);
            changes.extend([
                (before, CounterRestarted, restarted, None),
                (before, NextRunAnnounced, InNextRun, None),
                (before, RUN_CHANGED, Candidate, None),
                (before, RUN_CHANGED_NAMED, AWAITED, None),
                (restarted, CounterMatched, before, None),
                (restarted, NextRunAnnounced, InNextRun, None),
                (restarted, RUN_CHANGED, AWAITED, None),
                (restarted, RUN_CHANGED_NAMED, AWAITED, None),
            ]);
        }
        let events = [
            Admitted,
            Stalled,
            Skipped,
            Advanced,
            CounterRestarted,
            OthersContinued,
            CounterMatched,
            NextRunAnnounced,
            RUN_CHANGED,
            RUN_CHANGED_NAMED,
        ];
        for state in states {
            for event in events {
                let change = changes.iter().find(|(from, on, ..)| (*from, *on) == (state, event));
                let expected = change.map_or((state, None), |&(.., next, alarm)| (next, alarm));
                assert_eq!(state.next(event), expected, "{event:?} in {state:?}");
            }
        }
    }
}
