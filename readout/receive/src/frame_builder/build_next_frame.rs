//! Decides when to build the next frame, and builds it. A frame is built once every link has delivered its
//! slice, or the builder has stopped waiting for the links that have not.

use std::time::{Duration, Instant};

use super::link::Event;
use super::{Builder, Drain, LinkKey, Step};

/// How long the builder still waits for a lagging link once another has `lead_frames` frames queued. After a
/// pause of this process, the link's data may be just behind the others' in the kernel's queues.
const GRACE_PERIOD: Duration = Duration::from_millis(200);

impl<S> Builder<S> {
    /// Whether the lowest queued frame can be built without giving up a link.
    pub(super) fn is_frame_ready(&self) -> bool {
        let expects_any = self.links.expected.is_any();
        // If the links are known, a run that is seen from frame 0 has no earlier frame to wait for.
        let next_frame = self.run.next_frame.or((!expects_any).then_some(0));
        let is_run_changing = self.is_run_changing();
        let mut awaited = 0;
        let mut has_backlog = false;
        for link in self.links.all.iter().filter(|link| link.is_awaited(is_run_changing)) {
            if !link.slices.has_reached(next_frame) {
                return false;
            }
            awaited += 1;
            has_backlog = has_backlog || link.slices.exceeds_reorder_window();
        }
        let expected = if expects_any { self.links.members() } else { self.links.expected.max_members() };
        let has_all_links = self.links.vacancies() == 0 || (is_run_changing && expects_any);
        // While a link is given up, frames are still held briefly, so that if the link returns, its first
        // slices are in time for their frames.
        (has_all_links || self.run.is_link_set_final)
            && (awaited == expected || has_backlog || awaited == 0 || is_run_changing)
    }

    /// Gives up the links that delay the next frame, if a limit has been reached. Returns whether the builder
    /// should go on without them.
    pub(super) fn give_up_if_due(&mut self, now: Option<Instant>) -> bool {
        if self.drain != Drain::No {
            return true;
        }
        let has_full_lead = self.links.all.iter().any(|link| link.slices.lead() >= self.limits.lead_frames);
        let is_overdue = has_full_lead
            && now.is_none_or(|now| now - *self.blocked_since.get_or_insert(now) >= GRACE_PERIOD);
        if !is_overdue && !self.is_buffer_full() {
            return false;
        }
        self.report_absent_links();
        self.run.is_link_set_final = true;
        let next_frame = self.run.next_frame;
        for link in &mut self.links.all {
            if !link.is_awaited(false) || link.slices.has_reached(next_frame) {
                continue;
            }
            let has_just_joined =
                link.counter.span().zip(next_frame).is_some_and(|(span, next)| *span.start() > next);
            let has_stalled = is_overdue && !link.sender.has_ended() && !has_just_joined;
            let event = if has_stalled { Event::Stalled } else { Event::Skipped };
            link.apply_and_report(event, next_frame.unwrap_or(0), &mut self.alarms);
        }
        true
    }

    /// Moves the slices of the lowest queued frame into [`Self::built`].
    pub(super) fn build_frame(&mut self) -> Step {
        let number = self.links.lowest_frame(self.next_frame(), &mut self.account);
        let mut is_faulty = false;
        let mut from_members = 0;
        for link in &mut self.links.all {
            if let Some(slice) = link.slices.accepted.pop_front_if(|slice| slice.number == number) {
                is_faulty |= slice.is_faulty;
                if link.slices.rewound.is_empty() {
                    let serial = link.sender.run_prestart.map(|prestart| prestart.serial);
                    self.used_prestart = serial.max(self.used_prestart);
                }
                from_members += usize::from(link.is_member() || link.key.id == LinkKey::UNNAMED);
                self.built.push(self.account.release(slice));
            } else if link.has_restarted_alone(number) {
                link.apply_and_report(Event::OthersContinued, number, &mut self.alarms);
            }
        }
        let has_all_slices = if self.links.expected.is_any() {
            // A link that is seen only once may come from a corrupt header, so its slice cannot make up for
            // the missing slice of an established link.
            from_members >= self.links.named_members()
        } else {
            self.built.len() >= self.links.expected.max_members()
        };
        self.run.next_frame = Some(number + 1);
        self.blocked_since = None;
        Step::Frame { number, complete: has_all_slices && !is_faulty }
    }
}
