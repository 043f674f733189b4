//! The frame builder. It aligns the links' slices by frame number, decides which slices are lost, and finds
//! where one run ends and the next begins.
//!
//! Each link has a queue of slices, in order of frame number. The lowest frame is built once every link has
//! sent either its slice of that frame or enough later slices. How far one link leads another is measured by
//! counting queued slices, never by subtracting frame numbers, so one corrupt number cannot make the builder
//! stop waiting. The clock can only make the builder wait longer.
//!
//! The builder does no I/O. Its owner feeds it through the methods in [`push_slices_and_controls`], and
//! then calls [`Builder::step`] until that returns `None`.

mod absent_link_alarm;
mod build_next_frame;
mod control_events;
mod counter_skew;
mod expected_links;
mod link;
mod link_table;
mod push_slices_and_controls;
mod run_boundaries;
mod slice_memory_account;

use std::time::Instant;

use readout_api::link_alarm::Alarm;

use self::control_events::ControlEvents;
use self::counter_skew::Comparison;
pub use self::expected_links::{ExpectedLinks, MAX_LINKS};
pub use self::link::LinkKey;
use self::link_table::LinkTable;
pub use self::push_slices_and_controls::has_valid_end_count;
pub use self::slice_memory_account::{NumberedSlice, SliceAccount};

/// The reordering that is tolerated: a slice may arrive this many frames behind later slices of its link.
pub const REORDER_FRAMES: u64 = 256;

/// A decision of the builder, which its owner must carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A run begins. The value is the run number from Prestart, if one came.
    RunStart(Option<u32>),
    /// A frame has been built. The owner must take its slices out of [`Builder::built`].
    Frame { number: u64, complete: bool },
    /// The owner must take the set-aside slices out of [`SliceAccount::strays`] before the run can end.
    TakeStrays,
    /// The run ends. The value is the number of frames sent according to End, if one came.
    RunEnd(Option<u32>),
}

/// The limits at which the builder stops waiting for a link.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The builder stops waiting for a link once another link has this many frames queued.
    pub lead_frames: usize,
    /// The builder also stops waiting for a link once the queued slices take this many bytes.
    pub buffer_bytes: usize,
}

/// The part of the builder's state that is reset for each run.
#[derive(Default)]
struct RunState {
    /// True between [`Step::RunStart`] and [`Step::RunEnd`].
    is_open: bool,
    /// The frame after the last that was built. `None` until a frame has been built.
    next_frame: Option<u64>,
    /// The number of frames sent in this run: the highest count in any link's End event.
    frames_sent: Option<u32>,
    /// Whether the builder has stopped waiting for links that have never sent.
    is_link_set_final: bool,
    /// Whether the slices arrive already grouped into frames ("aggregated") by an upstream frame builder.
    is_aggregated: bool,
    /// Whether the alarm about links that have never sent has been raised.
    is_absence_reported: bool,
    /// How many links the previous run had.
    previous_run_links: usize,
}

/// Whether the owner has asked the builder to empty its queues without waiting for more slices.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    No,
    /// Build every queued frame, and leave the run open.
    Flush,
    /// Build every queued frame, and end the run.
    EndRun,
}

/// Builds frames from slices of type `S`, whose contents it never reads.
pub struct Builder<S> {
    links: LinkTable<S>,
    limits: Limits,
    control_events: ControlEvents,
    run: RunState,
    drain: Drain,
    /// When the grace period for a lagging link began: the moment at which another link was first found to
    /// have [`Limits::lead_frames`] frames queued.
    blocked_since: Option<Instant>,
    /// Whether a run must be opened even if it has no frame, so that a set-aside slice or an End event can be
    /// counted in it.
    needs_run: bool,
    /// The serial number of the last Prestart event whose run has begun. A later run must not take its run
    /// number from that Prestart.
    used_prestart: Option<u64>,
    /// Each crate's ROC id, and the number of links that its slices declare.
    declared_links: Vec<(u16, u8)>,
    /// The slices of the frame that the last [`Step::Frame`] announced.
    pub built: Vec<S>,
    /// Counts the memory that the builder's slices use, and collects the slices that belong in no frame.
    pub account: SliceAccount<S>,
    /// The alarms that the owner has yet to take.
    pub alarms: Vec<Alarm>,
}

impl<S> Builder<S> {
    pub fn new(expected: ExpectedLinks, limits: Limits) -> Self {
        Self {
            links: LinkTable::new(expected, (4 * limits.lead_frames).min(1 << 14)),
            limits,
            control_events: ControlEvents::default(),
            run: RunState::default(),
            drain: Drain::No,
            blocked_since: None,
            needs_run: false,
            used_prestart: None,
            declared_links: Vec::with_capacity(MAX_LINKS),
            built: Vec::with_capacity(2 * MAX_LINKS),
            account: SliceAccount::default(),
            alarms: Vec::with_capacity(2 * MAX_LINKS),
        }
    }

    /// Returns the next decision, or `None` if the builder must wait. `now` is `None` for data from files.
    pub fn step(&mut self, now: Option<Instant>) -> Option<Step> {
        loop {
            let has_frame = self.has_frame();
            let is_frame_due = has_frame && (self.is_frame_ready() || self.give_up_if_due(now));
            // If one of a run's first slices is set aside, it is counted in that run, and opens no run of its
            // own.
            if !self.run.is_open
                && (is_frame_due || (self.needs_run && (has_frame || !self.is_next_run_due(now))))
            {
                return Some(self.open_run());
            }
            if has_frame {
                return is_frame_due.then(|| self.build_frame());
            }
            let is_next_run_due = self.is_next_run_due(now);
            if self.run.is_open && (is_next_run_due || self.drain == Drain::EndRun) {
                return Some(self.close_run());
            }
            if !is_next_run_due {
                self.drain = Drain::No;
                return None;
            }
            self.switch_to_next_run();
        }
    }

    /// Whether the owner may put off calling [`Self::step`]. It may if it has not asked for the queues to be
    /// emptied, and the buffer is less than half full.
    pub fn can_wait(&self) -> bool {
        self.drain == Drain::No && self.account.held_bytes() < self.limits.buffer_bytes / 2
    }

    /// The memory that the waiting slices take, as a fraction of its limit.
    pub fn fill(&self) -> f32 {
        self.account.held_bytes() as f32 / self.limits.buffer_bytes as f32
    }

    /// Whether any slice is waiting for its frame to be built.
    pub fn has_frame(&self) -> bool {
        self.links.all.iter().any(|link| !link.slices.accepted.is_empty())
    }

    /// Raises an alarm if the links' frame counters are offset from one another. Call it at even intervals
    /// while data flows.
    pub fn compare_counters(&mut self) {
        self.report_counter_skew(Comparison::WhileFlowing);
    }

    fn report_counter_skew(&mut self, comparison: Comparison) {
        counter_skew::find(&mut self.links.all, comparison, |skew| self.alarms.push(Alarm::Apart(skew)));
    }

    /// The first frame that has not been built.
    fn next_frame(&self) -> u64 {
        self.run.next_frame.unwrap_or(0)
    }

    fn is_buffer_full(&self) -> bool {
        self.account.held_bytes() > self.limits.buffer_bytes
    }
}

#[cfg(test)]
mod tests;
