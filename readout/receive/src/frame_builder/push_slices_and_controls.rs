//! The methods that feed the frame builder: slices, control events, closed connections, and requests to empty
//! its queues.

use readout_api::link_alarm::Alarm;
use readout_data::StrayReason;
use readout_wire::control_event::Control;

use super::link::{Event, SenderEvent};
use super::{Builder, Drain, LinkKey, NumberedSlice, REORDER_FRAMES};

/// The most frames that are queued for a link whose counter is ahead of the others': about a second's worth.
const MAX_FRAMES_AHEAD: usize = 1 << 14;

/// Whether the End event of the link with this mask correctly gives the number of frames sent. It does not
/// for a VTP's third and fourth links, because the VTP's driver reads the wrong register.
pub fn has_valid_end_count(mask: u8) -> bool {
    !matches!(mask, 4 | 8)
}

impl<S> Builder<S> {
    /// Adds a slice from `sender`. Returns false if the slice is from an extra link that is not expected.
    #[inline(always)]
    pub fn push(&mut self, sender: u64, key: LinkKey, slice: NumberedSlice<S>) -> bool {
        self.account.hold(&slice);
        let next_frame = self.next_frame();
        let (prestart, is_after_end) = self.control_events.on_slice(sender);
        let Some(link) = self.links.find_or_admit(key, self.run.is_open, &mut self.account) else {
            self.account.set_aside(StrayReason::Surplus, slice);
            return false;
        };
        if std::mem::take(&mut link.is_join_unreported) && self.run.is_open && next_frame > 0 {
            self.alarms.push(Alarm::Joined(key.id, next_frame));
        }
        link.follow_prestart(prestart, next_frame, &mut self.account);
        link.sender.id = sender;
        link.sender.apply(SenderEvent::Slice { is_after_end });

        let newest_before = link.counter.newest();
        if let Some(first) = link.slices.inherited.take() {
            link.push(first, next_frame, &mut self.account);
        }
        link.push(slice, next_frame, &mut self.account);
        // Wait again for a link that was given up but is now only a little behind. Otherwise all its slices
        // would arrive after their frames were built.
        let newest = link.counter.newest();
        if newest > newest_before && newest >= next_frame.checked_sub(self.limits.lead_frames as u64) {
            link.apply_and_report(Event::Advanced, next_frame, &mut self.alarms);
        }

        let max_backlog = 4 * self.limits.lead_frames;
        let is_buffer_full = self.account.held_bytes() > self.limits.buffer_bytes;
        let max_rewound = if is_buffer_full { REORDER_FRAMES as usize } else { max_backlog };
        if let excess @ 1.. = link.slices.rewound.len().saturating_sub(max_rewound).min(2) {
            for slice in link.slices.rewound.drain(..excess) {
                self.account.set_aside(StrayReason::Unbuilt, slice);
            }
        }
        // Only a link whose counter is far ahead can reach these limits. If another link had merely stalled,
        // the builder would have stopped waiting for it long before.
        if link.slices.accepted.len() > MAX_FRAMES_AHEAD.max(max_backlog)
            || self.account.held_bytes() > self.limits.buffer_bytes / 2 * 3
        {
            self.shorten_lead(key);
        }
        true
    }

    /// Sets aside the oldest slices of the link `key`. Its frame counter is so far ahead that there is no
    /// room to hold its slices until the other links reach the same frames.
    #[cold]
    fn shorten_lead(&mut self, key: LinkKey) {
        let others = self.links.all.iter().filter(|link| link.key != key && link.is_awaited(false));
        let sending = others.filter(|link| !link.sender.has_ended());
        let Some(slowest) = sending.filter_map(|link| link.counter.newest()).min() else { return };
        if self.run.next_frame.is_none() {
            return;
        }
        let Some(link) = self.links.all.iter_mut().find(|link| link.key == key) else { return };
        for _ in 0..2 {
            let is_far_ahead = |slice: &mut NumberedSlice<S>| slice.number > slowest + REORDER_FRAMES;
            if let Some(slice) = link.slices.accepted.pop_front_if(is_far_ahead) {
                self.account.set_aside(StrayReason::Unbuilt, slice);
            }
        }
    }

    /// Adds a slice that the caller has already found to belong in no frame.
    pub fn push_stray(&mut self, reason: StrayReason, slice: S) {
        self.needs_run |= !self.run.is_open;
        self.account.strays.push((reason, slice));
    }

    /// Registers a link that is listed in a frame from an upstream builder, even if that frame has no slice
    /// from the link.
    pub fn on_listed_link(&mut self, key: LinkKey) {
        let next_frame = self.next_frame();
        // If this makes the link replace another, its first slice cannot wait for a second that may not come.
        if let Some(link) = self.links.find_or_admit(key, self.run.is_open, &mut self.account)
            && let Some(first) = link.slices.inherited.take()
        {
            link.push(first, next_frame, &mut self.account);
        }
    }

    /// Notes that the run's frames were aggregated by an upstream builder. The first few such frames list
    /// every link, so this builder does not wait for further links to appear.
    pub fn on_aggregated_frame(&mut self) {
        self.run.is_aggregated = true;
        self.run.is_link_set_final |= self.links.expected.is_any();
    }

    /// Registers `sender`, which has connected and sent a link's handshake.
    pub fn on_handshake(&mut self, sender: u64) {
        self.control_events.on_handshake(sender);
    }

    /// Handles a control event from `sender`. `roc` is the crate whose record held the event.
    pub fn on_control(&mut self, sender: u64, control: Control, roc: Option<u16>) {
        match control {
            Control::Prestart { run } => self.control_events.on_prestart(sender, run),
            Control::End { frames, .. } => self.on_end(sender, frames, roc),
            Control::Go | Control::Sync | Control::Pause => {}
        }
    }

    fn on_end(&mut self, mut sender: u64, frames: u32, roc: Option<u16>) {
        let Some(has_sent_slices) = self.control_events.on_end(sender) else { return };
        // An End from a sender with no slices either applies to another connection of the same crate, or ends
        // a run that had no data.
        if !has_sent_slices {
            let mut of_crate = self.links.all.iter().filter(|link| Some(link.key.id.roc) == roc);
            if let Some(link) = of_crate.find(|link| !link.sender.has_ended())
                && self.links.vacancies() == 0
            {
                sender = link.sender.id;
            }
            if self.links.members() == 0 {
                self.run.frames_sent = self.run.frames_sent.max(Some(frames));
                self.needs_run = true;
            }
        }
        for link in self.links.all.iter_mut().filter(|link| link.sender.id == sender) {
            link.sender.apply(SenderEvent::End);
            if has_valid_end_count(link.key.id.mask) && !link.counter.is_in_previous_run() {
                let frames_sent = if link.has_restarted() {
                    &mut link.sender.next_run_frames_sent
                } else {
                    &mut self.run.frames_sent
                };
                *frames_sent = Some(frames).max(*frames_sent);
            }
        }
        self.links.resolve_undecided(|link| link.sender.id == sender, self.next_frame(), &mut self.account);
    }

    /// Handles the closing of `sender`'s connection.
    pub fn on_close(&mut self, sender: u64) {
        self.control_events.on_close(sender);
        for link in self.links.all.iter_mut().filter(|link| link.sender.id == sender) {
            link.sender.apply(SenderEvent::Close);
        }
        self.links.resolve_undecided(|link| link.sender.id == sender, self.next_frame(), &mut self.account);
    }

    /// Makes the next steps build every queued frame without waiting. Call it when every link is silent.
    pub fn flush(&mut self) {
        for link in &mut self.links.all {
            link.counter.forget_fingerprints();
        }
        // If a link has sent only one slice, accept that slice's frame number: nothing contradicts it.
        let next_frame = self.next_frame();
        self.links.resolve_undecided(|link| link.counter.newest().is_none(), next_frame, &mut self.account);
        self.drain = Drain::Flush;
    }

    /// Makes the next steps build every queued frame without waiting, and then end the run.
    pub fn end_run(&mut self) {
        self.flush();
        self.links.resolve_undecided(|_| true, self.next_frame(), &mut self.account);
        self.drain = Drain::EndRun;
    }
}
