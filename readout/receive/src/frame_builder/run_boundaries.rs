//! When the builder opens and closes a run, and how it switches from one run to the next.

use std::time::Instant;

use super::control_events::Prestart;
use super::counter_skew::Comparison;
use super::link::Link;
use super::{Builder, Drain, RunState, Step};

impl<S> Builder<S> {
    /// Whether any link has sent End.
    pub fn has_end(&self) -> bool {
        self.links.all.iter().any(|link| link.sender.has_ended())
    }

    /// Whether any link has begun to send the next run.
    pub fn has_restart(&self) -> bool {
        self.links.all.iter().any(Link::has_restarted)
    }

    /// Whether every link has sent End or, if `or_closed`, has closed its connection.
    pub fn have_all_ended(&self, or_closed: bool) -> bool {
        let members = || self.links.all.iter().filter(|link| link.is_member());
        let has_ended = |link: &&Link<S>| link.sender.has_ended() || (or_closed && link.sender.is_closed());
        let ended = members().filter(has_ended).count();
        let ended_without_slices = self.control_events.ended_without_slices(or_closed);
        if self.links.expected.is_any() {
            return ended == self.links.members() && ended + ended_without_slices > 0;
        }
        let expected = self.links.expected.max_members();
        let silent = expected - members().filter(|link| link.has_data()).count();
        ended + ended_without_slices.min(silent) >= expected
    }

    /// Whether a link that appears now starts a new run. It does if frames are made of every link that
    /// sends, and all the links so far have ended or closed.
    pub fn new_link_starts_run(&self) -> bool {
        self.links.expected.is_any() && self.run.next_frame.is_some() && self.have_all_ended(true)
    }

    /// Makes the next run start with no known links. The last run must have ended.
    pub fn forget_links(&mut self) {
        let frames_sent = self.links.switch_to_next_run(&mut self.account);
        self.run = RunState { frames_sent, ..RunState::default() };
    }

    pub(super) fn open_run(&mut self) -> Step {
        self.run.is_open = true;
        self.needs_run = false;
        Step::RunStart(self.take_run_number())
    }

    /// Returns the number of the run that is opening, if a Prestart has come for it.
    fn take_run_number(&mut self) -> Option<u32> {
        let is_unused = |prestart: &Prestart| Some(prestart.serial) > self.used_prestart;
        // The Prestart may have come on a connection that carries no slices. But once a link has restarted,
        // the last Prestart belongs to the next run.
        let last = self.control_events.last_prestart().filter(|_| !self.has_restart());
        let of_links = self.links.all.iter().filter_map(|link| link.sender.run_prestart);
        let prestart = of_links.chain(last).find(is_unused)?;
        let is_of_this_run = |last: &Prestart| last.run == prestart.run && !self.has_end();
        self.used_prestart = Some(last.filter(is_of_this_run).unwrap_or(prestart).serial);
        Some(prestart.run)
    }

    /// Closes the run, unless the owner has yet to take set-aside slices that must be counted in this run.
    pub(super) fn close_run(&mut self) -> Step {
        let has_end_count = self.run.frames_sent.is_some();
        self.report_counter_skew(Comparison::AtRunEnd { has_end_count });
        if !self.account.strays.is_empty() {
            return Step::TakeStrays;
        }
        self.run.is_open = false;
        self.control_events.on_run_closed();
        Step::RunEnd(self.run.frames_sent.take())
    }

    /// Whether the next run has certainly begun on some link. A link that has ended or closed will then send
    /// no more of the current run.
    pub(super) fn is_run_changing(&self) -> bool {
        self.has_restart()
            && (!self.run.is_open
                || self.links.all.iter().any(Link::has_announced_next_run)
                || self.links.all.iter().all(|link| link.has_restarted() || !link.is_member()))
    }

    /// Whether every link that is still alive has begun the next run. Call it with no frame left to build.
    pub(super) fn is_next_run_due(&mut self, now: Option<Instant>) -> bool {
        if self.drain != Drain::No {
            let next_frame = self.next_frame();
            for link in self.links.all.iter_mut().filter(|link| link.has_restarted_alone(next_frame)) {
                link.slices.set_aside_rewound(&mut self.account);
            }
        }
        if !self.links.all.iter().any(|link| link.has_restarted() && !link.slices.rewound.is_empty()) {
            return false;
        }
        let is_run_changing = self.is_run_changing();
        // Give up on the links that have not restarted only after a time-out, which shows that they are dead.
        // A full buffer shows only that one link restarted alone.
        let may_give_up = (now.is_some() || self.drain != Drain::No) && !self.is_buffer_full();
        self.links.all.iter().all(|link| !link.is_awaited(is_run_changing))
            || (may_give_up && self.give_up_if_due(now))
    }

    /// Resets the state of the run that has closed, and queues what the links have sent of the next.
    pub(super) fn switch_to_next_run(&mut self) {
        let was_aggregated = self.run.is_aggregated;
        let previous_run_links = self.links.members();
        let frames_sent = self.links.switch_to_next_run(&mut self.account);
        self.run = RunState { frames_sent, previous_run_links, ..RunState::default() };
        if was_aggregated {
            self.on_aggregated_frame();
        }
        if self.drain == Drain::EndRun {
            self.end_run();
        }
    }
}
