//! The sender of a link's slices: its Prestart events, and whether it has sent End or closed its connection.
//!
//! | State | Event | Next state |
//! |---|---|---|
//! | `Sending`, `Ended` | `End` | `Ended` |
//! | `Sending`, `Closed` | `Close` | `Closed` |
//! | `Closed`, `EndedAndClosed` | `End` | `EndedAndClosed` |
//! | `Ended`, `EndedAndClosed` | `Close` | `EndedAndClosed` |
//! | any | `Slice`, which its sender's End has overtaken | `Ended` |
//! | any | another `Slice`, or `Reset` | `Sending` |

use crate::frame_builder::control_events::Prestart;

/// Whether a link's sender has sent End, and whether its connection has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SenderState {
    Sending,
    Ended,
    Closed,
    EndedAndClosed,
}

/// Something that can change the state of a link's sender.
#[derive(Clone, Copy, Debug)]
pub enum SenderEvent {
    /// A slice has arrived, perhaps on a new connection. `is_after_end` says that End arrived before it.
    Slice { is_after_end: bool },
    /// The sender has sent End.
    End,
    /// The sender's connection has closed.
    Close,
    /// The builder has switched to a new run, and the link has sent nothing of that run yet.
    Reset,
}

impl SenderState {
    #[inline(always)]
    fn next(self, event: SenderEvent) -> Self {
        match (self, event) {
            (Self::Sending | Self::Ended, SenderEvent::End) => Self::Ended,
            (Self::Sending | Self::Closed, SenderEvent::Close) => Self::Closed,
            (Self::Closed | Self::EndedAndClosed, SenderEvent::End) => Self::EndedAndClosed,
            (Self::Ended | Self::EndedAndClosed, SenderEvent::Close) => Self::EndedAndClosed,
            (_, SenderEvent::Slice { is_after_end: true }) => Self::Ended,
            (_, SenderEvent::Slice { is_after_end: false } | SenderEvent::Reset) => Self::Sending,
        }
    }
}

/// What a link knows of the sender of its last slice.
pub struct Sender {
    /// The id of the connection, or of the source of datagrams. `u64::MAX` until the link has had a slice.
    pub id: u64,
    state: SenderState,
    /// The sender's last Prestart event, as of the link's most recent slice.
    pub last_prestart: Option<Prestart>,
    /// The Prestart that came before the link's slices of the current run.
    pub run_prestart: Option<Prestart>,
    /// The frame count from the End event of the link's next run, if that End arrived while the current run
    /// was still open.
    pub next_run_frames_sent: Option<u32>,
}

impl Default for Sender {
    fn default() -> Self {
        Self {
            id: u64::MAX,
            state: SenderState::Sending,
            last_prestart: None,
            run_prestart: None,
            next_run_frames_sent: None,
        }
    }
}

impl Sender {
    #[inline(always)]
    pub fn apply(&mut self, event: SenderEvent) {
        self.state = self.state.next(event);
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        matches!(self.state, SenderState::Ended | SenderState::EndedAndClosed)
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self.state, SenderState::Closed | SenderState::EndedAndClosed)
    }

    /// Whether the sender has sent End or closed its connection.
    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.state != SenderState::Sending
    }
}

#[cfg(test)]
mod tests {
    use super::SenderState::*;
    use super::*;

    #[test]
    fn each_event_changes_each_state_as_the_table_says() {
        for (event, expected) in [
            (SenderEvent::End, [Ended, Ended, EndedAndClosed, EndedAndClosed]),
            (SenderEvent::Close, [Closed, EndedAndClosed, Closed, EndedAndClosed]),
            (SenderEvent::Slice { is_after_end: true }, [Ended; 4]),
            (SenderEvent::Slice { is_after_end: false }, [Sending; 4]),
            (SenderEvent::Reset, [Sending; 4]),
        ] {
            let next = [Sending, Ended, Closed, EndedAndClosed].map(|state| state.next(event));
            assert_eq!(next, expected, "{event:?}");
        }
    }
}
