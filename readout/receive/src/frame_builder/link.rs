//! One link in the frame builder.
//!
//! A link has two independent state machines. [`state_machine`] holds whether frames wait for the link, and
//! which run its slices belong to. [`sender_state`] holds whether End has come, and whether the connection
//! has closed.

mod frame_counter;
mod frame_number_checks;
mod sender_state;
mod slice_queues;
mod state_machine;

use readout_api::link_alarm::Alarm;
use readout_data::StrayReason;
use readout_wire::time_slice::LinkId;

use self::frame_counter::FrameCounter;
pub use self::frame_counter::SkewHistory;
use self::sender_state::Sender;
pub use self::sender_state::SenderEvent;
use self::slice_queues::SliceQueues;
pub use self::state_machine::Event;
use self::state_machine::{AlarmKind, State};
use super::SliceAccount;
use super::control_events::Prestart;

/// A link has restarted its counter once this many slices in a row have numbers that it has already passed.
const RESTART_SLICES: usize = 8;

/// Identifies a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkKey {
    pub id: LinkId,
    /// Distinguishes links that have the same `id`: duplicates within one aggregated frame, and links that
    /// use the legacy VTP format.
    pub twin: u64,
}

impl LinkKey {
    /// The link id for empty slices that were recorded from a link in the legacy format. They name no crate,
    /// so such a slice may stand in for any link's slice in a frame.
    pub const UNNAMED: LinkId = LinkId { roc: 0, mask: u8::MAX };
}

/// Everything that the builder holds for one link.
pub struct Link<S> {
    pub key: LinkKey,
    state: State,
    pub sender: Sender,
    pub counter: FrameCounter,
    pub slices: SliceQueues<S>,
    /// Whether the link joined in mid-run, and its next slice must still raise [`Alarm::Joined`].
    pub is_join_unreported: bool,
}

impl<S> Link<S> {
    /// Creates a link in the state `Candidate`, which no frame waits for. It allocates no memory.
    pub fn new(key: LinkKey) -> Self {
        Self {
            key,
            state: State::Candidate,
            sender: Sender::default(),
            counter: FrameCounter::default(),
            slices: SliceQueues::default(),
            is_join_unreported: false,
        }
    }

    /// Changes the state, and returns the alarm that the change raises.
    #[inline(always)]
    fn apply(&mut self, event: Event) -> Option<AlarmKind> {
        let (state, alarm) = self.state.next(event);
        self.state = state;
        alarm
    }

    /// Changes the state, and appends any alarm that the change raises to `alarms`.
    #[inline(always)]
    pub fn apply_and_report(&mut self, event: Event, next_frame: u64, alarms: &mut Vec<Alarm>) {
        let Some(kind) = self.apply(event) else { return };
        let first_missing = self.counter.newest().map_or(0, |newest| newest + 1);
        alarms.push(match kind {
            AlarmKind::GivenUp => Alarm::GivenUp(self.key.id, first_missing),
            AlarmKind::Restarted => Alarm::Restarted(self.key.id, first_missing),
            AlarmKind::Returned => Alarm::Returned(self.key.id, next_frame),
        });
    }

    /// Makes the link a member, so that frames wait for it, and allocates all that it needs for a backlog of
    /// `queue_capacity` slices.
    pub fn make_member(&mut self, queue_capacity: usize) {
        self.apply(Event::Admitted);
        self.slices.allocate(queue_capacity);
        self.counter.allocate();
    }

    /// Whether a complete frame needs a slice from this link.
    pub fn is_member(&self) -> bool {
        !matches!(self.state, State::Candidate)
    }

    /// Whether the builder waits for more of the current run from this link. Unless `is_run_changing`, it
    /// waits even for a link that has sent End or closed: the link may reconnect, or its End may have
    /// overtaken its last datagrams.
    pub fn is_awaited(&self, is_run_changing: bool) -> bool {
        matches!(self.state, State::Awaited { .. }) && !(is_run_changing && self.sender.has_stopped())
    }

    /// Whether the slices that the link now sends belong to a later run.
    pub fn has_restarted(&self) -> bool {
        matches!(self.state, State::Restarted { .. } | State::InNextRun)
    }

    /// Whether the link has sent the Prestart of a later run.
    pub fn has_announced_next_run(&self) -> bool {
        matches!(self.state, State::InNextRun)
    }

    /// Whether the link restarted its counter while the other links, which have reached `frame`, continued.
    pub fn has_restarted_alone(&self, frame: u64) -> bool {
        matches!(self.state, State::Restarted { .. })
            && self.counter.newest().is_some_and(|newest| frame > newest + RESTART_SLICES as u64)
    }

    /// Whether the link has sent a slice of the current run.
    pub fn has_data(&self) -> bool {
        self.counter.newest().is_some() || self.slices.suspect.is_some()
    }

    /// Call this before each slice, with the last Prestart event from the slice's sender. If the link has not
    /// seen that Prestart yet, it stores it, and decides whether it announces the next run.
    #[inline]
    pub fn follow_prestart(
        &mut self,
        prestart: Option<Prestart>,
        next_frame: u64,
        account: &mut SliceAccount<S>,
    ) {
        let Some(Prestart { run, .. }) = prestart.filter(|_| prestart != self.sender.last_prestart) else {
            return;
        };
        // A link that reconnects may repeat its Prestart. Only its frame counter can then show a new run.
        let has_other_number = self.sender.last_prestart.is_some_and(|last| last.run != run);
        if self.has_data() && (self.sender.has_ended() || has_other_number) {
            self.accept_suspect(next_frame, account);
            self.apply(Event::NextRunAnnounced);
        }
        self.sender.last_prestart = prestart;
        self.counter.leave_previous_run();
        if !self.has_restarted() {
            self.sender.run_prestart = prestart;
        }
    }

    /// Forgets the current run, and checks and queues the slices that the link has already sent for the next
    /// run. `is_named` says that the user listed the link, so frames keep waiting for it even if it has not
    /// restarted.
    pub fn switch_to_next_run(&mut self, is_named: bool, account: &mut SliceAccount<S>) {
        let mut may_send_more_of_old_run = false;
        if !self.has_restarted() {
            self.slices.set_aside_all(StrayReason::Late, account);
            may_send_more_of_old_run = !self.sender.has_ended();
            self.sender.apply(SenderEvent::Reset);
        }
        self.apply(Event::RunChanged { is_named });
        self.counter.reset(may_send_more_of_old_run);
        self.sender.run_prestart = self.sender.last_prestart;
        let rewound: Vec<_> = self.slices.rewound.drain(..).collect();
        for slice in rewound {
            self.push(slice, 0, account);
        }
    }
}
