//! The frame builder: it aligns the links by frame number, and decides what is lost and when runs change.
//!
//! Each link has a queue of slices in order. The lowest frame is built once every link has either sent it
//! or sent enough after it. "Enough" and "too far behind" are counted in slices and never read off frame
//! numbers, so no single number, however wild, can hurry the builder. The clock can only add patience.

mod link;
mod presence;
mod roster;
mod senders;
mod skew;

use std::time::{Duration, Instant};

pub use readout_api::link_alarm::Alarm;
pub use readout_data::StrayReason;
use readout_wire::control::Control;
use readout_wire::slice::LinkId;

use self::link::{Link, Restart};
use self::roster::Links;
pub use self::roster::{MAX_LINKS, Roster};
use self::senders::{Prestart, Senders};
use self::skew::Look;

/// How many frames a slice may be delayed behind later ones of its own link.
pub const REORDER: u64 = 256;

/// How long a link has to answer once the others have their lead. After a pause of our own, its data may
/// be just behind theirs in the kernel.
const PATIENCE: Duration = Duration::from_millis(200);

/// A link whose count is ahead of the others' has its slices held for no more frames than this, about a
/// second.
const MAX_AHEAD: usize = 1 << 14;

/// What a held slice costs beyond its bytes.
const ITEM_OVERHEAD: usize = 128;

/// Whether a link's End gives the frames that it sent. For a VTP's third and fourth links, the driver reads
/// the wrong register.
pub fn has_true_count(mask: u8) -> bool {
    !matches!(mask, 4 | 8)
}

/// Tells links apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub id: LinkId,
    /// For links that `id` cannot: twins in one aggregated frame, and legacy links.
    pub twin: u64,
}

impl Key {
    /// For a recorded legacy link's empty slices, which name no crate. They fill any link's place.
    pub const NAMELESS: LinkId = LinkId { roc: 0, mask: u8::MAX };
}

/// A slice, and what the builder needs to know of it.
pub struct Item<S> {
    number: u64,
    /// Equal for repeats of one slice; never 0.
    print: u64,
    bytes: usize,
    /// Whether an earlier builder marked its frame as lacking something.
    faulty: bool,
    /// Whether it came straight after the number before it.
    is_in_sequence: bool,
    slice: S,
}

impl<S> Item<S> {
    pub fn new(number: u64, print: u64, bytes: usize, faulty: bool, slice: S) -> Self {
        Self { number, print, bytes, faulty, is_in_sequence: false, slice }
    }
}

/// What the builder has decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// With the number from Prestart.
    RunStart(Option<u32>),
    /// Its slices are in [`Builder::built`].
    Frame { number: u64, complete: bool },
    /// The run cannot end until its strays have been taken.
    Strays,
    /// With the number of frames that End says were sent.
    RunEnd(Option<u32>),
}

/// The slices that have been set aside, and the account of memory that they leave.
pub struct Aside<S> {
    pub strays: Vec<(StrayReason, S)>,
    held_bytes: usize,
}

impl<S> Aside<S> {
    fn release(&mut self, item: Item<S>) -> S {
        self.held_bytes -= item.bytes + ITEM_OVERHEAD;
        item.slice
    }

    fn put(&mut self, stray: StrayReason, item: Item<S>) {
        let slice = self.release(item);
        self.strays.push((stray, slice));
    }
}

/// When to stop waiting for a link.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Once another has this many frames waiting.
    pub lead: usize,
    /// Or once this much is held.
    pub bytes: usize,
}

/// The state that lasts for one run.
#[derive(Default)]
struct Run {
    open: bool,
    next: Option<u64>,
    sent: Option<u32>,
    /// Links that have not been seen are no longer waited for.
    roll_closed: bool,
    is_aggregated: bool,
    /// Their absence has been alarmed.
    absence_told: bool,
    /// The links of the run before.
    earlier_links: usize,
}

/// How much the builder has been told not to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hurry {
    No,
    Flush,
    EndRun,
}

pub struct Builder<S> {
    links: Links<S>,
    limits: Limits,
    senders: Senders,
    run: Run,
    hurry: Hurry,
    stuck_since: Option<Instant>,
    /// There is something to account for, so a run must open even if no frame is ever built.
    wants_run: bool,
    /// The serial number of the last Prestart whose run has begun. It names no later run.
    spent_prestart: Option<u64>,
    /// How many links each crate says that it has.
    crates: Vec<(u16, u8)>,
    pub built: Vec<S>,
    pub aside: Aside<S>,
    pub alarms: Vec<Alarm>,
}

impl<S> Builder<S> {
    pub fn new(roster: Roster, limits: Limits) -> Self {
        Self {
            links: Links::new(roster, (4 * limits.lead).min(1 << 14)),
            limits,
            senders: Senders::default(),
            run: Run::default(),
            hurry: Hurry::No,
            stuck_since: None,
            wants_run: false,
            spent_prestart: None,
            crates: Vec::with_capacity(MAX_LINKS),
            built: Vec::with_capacity(2 * MAX_LINKS),
            aside: Aside { strays: Vec::with_capacity(4096), held_bytes: 0 },
            alarms: Vec::with_capacity(2 * MAX_LINKS),
        }
    }

    /// Takes a slice from `sender`, and says whether its link has a place.
    pub fn push(&mut self, sender: u64, key: Key, item: Item<S>) -> bool {
        self.aside.held_bytes += item.bytes + ITEM_OVERHEAD;
        let next = self.next();
        let (prestart, ended) = self.senders.note_slice(sender);
        let Some(link) = self.links.seat(key, self.run.open, &mut self.aside) else {
            self.aside.put(StrayReason::Surplus, item);
            return false;
        };
        if std::mem::take(&mut link.is_newcomer) && self.run.open && next > 0 {
            self.alarms.push(Alarm::Joined(key.id, next));
        }
        link.hear_from(sender, prestart, next, &mut self.aside);
        link.ended = ended;

        let newest = link.newest;
        if let Some(first) = link.inherited.take() {
            link.push(first, next, &mut self.aside);
        }
        link.push(item, next, &mut self.aside);
        // A link that is only a little late must be waited for again, or it would be late for ever.
        if link.newest > newest
            && link.newest >= next.checked_sub(self.limits.lead as u64)
            && link.restart.is_none()
        {
            link.given_up = false;
            if std::mem::take(&mut link.alarmed) {
                self.alarms.push(Alarm::Returned(key.id, next));
            }
        }
        let room =
            if self.aside.held_bytes > self.limits.bytes { REORDER as usize } else { 4 * self.limits.lead };
        if let excess @ 1.. = link.rewound.len().saturating_sub(room).min(2) {
            link.rewound.drain(..excess).for_each(|item| self.aside.put(StrayReason::Unbuilt, item));
        }
        // A link that has merely stalled is given up well before either limit.
        if link.queue.len() > MAX_AHEAD.max(4 * self.limits.lead)
            || self.aside.held_bytes > self.limits.bytes / 2 * 3
        {
            self.shorten_lead(key);
        }
        true
    }

    /// Sets aside the oldest slices of a link whose count is so far ahead that they cannot wait for the
    /// others'.
    #[cold]
    fn shorten_lead(&mut self, key: Key) {
        let others = self.links.all.iter().filter(|link| link.key != key && link.is_awaited(false));
        let Some(reached) = others.filter(|link| !link.ended).filter_map(|link| link.newest).min() else {
            return;
        };
        let link = self.links.all.iter_mut().find(|link| link.key == key);
        let Some(link) = link.filter(|_| self.run.next.is_some()) else { return };
        for _ in 0..2 {
            if let Some(item) = link.queue.pop_front_if(|item| item.number > reached + REORDER) {
                self.aside.put(StrayReason::Unbuilt, item);
            }
        }
    }

    /// Whether frames can be held back, for a reason that is not the builder's.
    pub fn can_wait(&self) -> bool {
        self.hurry == Hurry::No && self.aside.held_bytes < self.limits.bytes / 2
    }

    /// Whether any slice is waiting for its frame.
    pub fn has_frame(&self) -> bool {
        self.links.all.iter().any(|link| !link.queue.is_empty())
    }

    /// Whether any link has sent End.
    pub fn has_end(&self) -> bool {
        self.links.all.iter().any(|link| link.ended)
    }

    /// Raises the alarm if links count their frames apart. Call it at even intervals while data flows.
    pub fn compare_counts(&mut self) {
        skew::find(&mut self.links.all, Look::Flowing, |skew| self.alarms.push(Alarm::Apart(skew)));
    }

    /// Whether some link has begun the next run.
    pub fn has_restart(&self) -> bool {
        self.links.all.iter().any(|link| link.restart.is_some())
    }

    /// Takes a slice that has no place among our frames.
    pub fn push_stray(&mut self, stray: StrayReason, slice: S) {
        self.wants_run |= !self.run.open;
        self.aside.strays.push((stray, slice));
    }

    /// Notes a link that an aggregator knew of, though it may have had no slice from it.
    pub fn note_link(&mut self, key: Key) {
        self.links.seat(key, self.run.open, &mut self.aside);
    }

    /// Notes that frames come aggregated, so that the first few show every link.
    pub fn note_aggregated(&mut self) {
        self.run.is_aggregated = true;
        self.run.roll_closed |= self.links.roster == Roster::Open;
    }

    /// Takes a control event from `sender`, which came in a record of `roc`.
    pub fn control(&mut self, sender: u64, control: Control, roc: Option<u16>) {
        match control {
            Control::Prestart { run } => self.senders.note_prestart(sender, run),
            Control::End { frames, .. } => self.end(sender, frames, roc),
            Control::Go | Control::Sync | Control::Pause => {}
        }
    }

    fn end(&mut self, sender: u64, frames: u32, roc: Option<u16>) {
        let Some(sent_slices) = self.senders.note_end(sender) else { return };
        // A sender with no slices speaks for its crate's other connection, or else had nothing to send.
        let stand_in =
            self.links.all.iter().find(|link| !sent_slices && !link.ended && Some(link.key.id.roc) == roc);
        let sender = match stand_in {
            Some(link) if self.links.vacancies() == 0 => link.sender,
            _ => sender,
        };
        if !sent_slices && self.links.members() == 0 {
            (self.run.sent, self.wants_run) = (self.run.sent.max(Some(frames)), true);
        }
        for link in self.links.all.iter_mut().filter(|link| link.sender == sender) {
            link.ended = true;
            if has_true_count(link.key.id.mask) && link.left_at.is_none() {
                let sent = if link.restart.is_some() { &mut link.sent_next } else { &mut self.run.sent };
                *sent = Some(frames).max(*sent);
            }
        }
        self.links.conclude(|link| link.sender == sender, self.next(), &mut self.aside);
    }

    /// Notes that `sender`'s connection has closed.
    pub fn close(&mut self, sender: u64) {
        self.senders.note_close(sender);
        self.links.all.iter_mut().filter(|link| link.sender == sender).for_each(|link| link.closed = true);
        self.links.conclude(|link| link.sender == sender, self.next(), &mut self.aside);
    }

    /// Builds what has come without waiting for more, since every link is silent.
    pub fn flush(&mut self) {
        self.links.all.iter_mut().for_each(Link::forget_prints);
        // A link's only frame has nothing to contradict it.
        self.links.conclude(|link| link.newest.is_none(), self.next(), &mut self.aside);
        self.hurry = Hurry::Flush;
    }

    /// Builds what has come, and ends the run.
    pub fn end_run(&mut self) {
        self.flush();
        self.links.conclude(|_| true, self.next(), &mut self.aside);
        self.hurry = Hurry::EndRun;
    }

    fn next(&self) -> u64 {
        self.run.next.unwrap_or(0)
    }

    /// The next decision, if one can be made yet. `now` is `None` for data that has no clock.
    pub fn step(&mut self, now: Option<Instant>) -> Option<Step> {
        loop {
            let has_frame = self.has_frame();
            let is_due = has_frame && (self.is_ready() || self.stop_waiting(now));
            // A stray among a run's first slices belongs to that run, and gets none of its own.
            if !self.run.open && (is_due || (self.wants_run && (has_frame || !self.is_next_run_agreed(now))))
            {
                (self.run.open, self.wants_run) = (true, false);
                return Some(Step::RunStart(self.take_run_number()));
            }
            if has_frame {
                return is_due.then(|| self.build());
            }
            let renews = self.is_next_run_agreed(now);
            if self.run.open && (renews || self.hurry == Hurry::EndRun) {
                let look = Look::AtEnd(self.run.sent.is_some());
                skew::find(&mut self.links.all, look, |skew| self.alarms.push(Alarm::Apart(skew)));
                if !self.aside.strays.is_empty() {
                    return Some(Step::Strays);
                }
                self.run.open = false;
                self.senders.close_run();
                return Some(Step::RunEnd(self.run.sent.take()));
            }
            if !renews {
                self.hurry = Hurry::No;
                return None;
            }
            let was_aggregated = self.run.is_aggregated;
            let earlier_links = self.links.members();
            self.run = Run { sent: self.links.renew(&mut self.aside), earlier_links, ..Run::default() };
            if was_aggregated {
                self.note_aggregated();
            }
            if self.hurry == Hurry::EndRun {
                self.end_run();
            }
        }
    }

    /// The number of the run that is opening, if a Prestart has come for it.
    fn take_run_number(&mut self) -> Option<u32> {
        let is_new = |prestart: &Prestart| Some(prestart.serial) > self.spent_prestart;
        // It may have come on a connection that carries no slices. Once a link has moved on, it is the next
        // run's.
        let last = self.senders.last_prestart().filter(|_| !self.has_restart());
        let prestart = self.links.all.iter().filter_map(|link| link.run_prestart).chain(last).find(is_new)?;
        let is_last_spent = |last: &Prestart| last.run == prestart.run && !self.has_end();
        self.spent_prestart = Some(last.filter(is_last_spent).unwrap_or(prestart).serial);
        Some(prestart.run)
    }

    /// Whether another link has begun the next run, so that those that have finished have no more of this.
    fn is_moving_on(&self) -> bool {
        let is_announced = |link: &Link<S>| link.restart == Some(Restart::Announced);
        self.has_restart()
            && (!self.run.open
                || self.links.all.iter().any(is_announced)
                || self.links.all.iter().all(|link| link.restart.is_some() || !link.member))
    }

    fn is_ready(&self) -> bool {
        // A run that is seen from its first frame has nothing earlier to wait for.
        let next = self.run.next.or((self.links.roster != Roster::Open).then_some(0));
        let moving_on = self.is_moving_on();
        let mut awaited = 0;
        let mut deep = false;
        for link in self.links.all.iter().filter(|link| link.is_awaited(moving_on)) {
            if !link.has_settled(next) {
                return false;
            }
            (awaited, deep) = (awaited + 1, deep || link.has_settled(None));
        }
        let expected =
            if self.links.roster == Roster::Open { self.links.members() } else { self.links.roster.seats() };
        let has_all = self.links.vacancies() == 0 || (moving_on && self.links.roster == Roster::Open);
        // While a link is out, frames are held a little, so that its first slices back are not late.
        (has_all || self.run.roll_closed) && (awaited == expected || deep || awaited == 0 || moving_on)
    }

    /// Gives up on the links that hold things up, if it is time to. Says whether to go on without them.
    fn stop_waiting(&mut self, now: Option<Instant>) -> bool {
        if self.hurry != Hurry::No {
            return true;
        }
        let has_lead =
            self.links.all.iter().any(|link| link.queue.len().max(link.rewound.len()) >= self.limits.lead);
        let is_overdue =
            has_lead && now.is_none_or(|now| now - *self.stuck_since.get_or_insert(now) >= PATIENCE);
        if !is_overdue && self.aside.held_bytes <= self.limits.bytes {
            return false;
        }
        self.tell_of_absence();
        self.run.roll_closed = true;
        let next = self.run.next;
        for link in self.links.all.iter_mut().filter(|link| link.is_awaited(false) && !link.has_settled(next))
        {
            link.given_up = true;
            let has_just_joined = link.span().zip(next).is_some_and(|(span, next)| *span.start() > next);
            if is_overdue && !link.ended && !has_just_joined && !std::mem::replace(&mut link.alarmed, true) {
                let frame = link.newest.map_or(0, |newest| newest + 1);
                self.alarms.push(Alarm::GivenUp(link.key.id, frame));
            }
        }
        true
    }

    fn build(&mut self) -> Step {
        let number = self.links.lowest(self.next(), &mut self.aside);
        let mut faulty = false;
        let mut from_members = 0;
        for link in &mut self.links.all {
            if let Some(item) = link.queue.pop_front_if(|item| item.number == number) {
                faulty |= item.faulty;
                if link.rewound.is_empty() {
                    let serial = link.run_prestart.map(|prestart| prestart.serial);
                    self.spent_prestart = serial.max(self.spent_prestart);
                }
                from_members += usize::from(link.member || link.key.id == Key::NAMELESS);
                self.built.push(self.aside.release(item));
            } else if link.is_alone(number) && !std::mem::replace(&mut link.alarmed, true) {
                self.alarms.push(Alarm::Restarted(link.key.id, link.newest.map_or(0, |newest| newest + 1)));
            }
        }
        let is_whole = match self.links.roster {
            // A link that is seen only once may be a corrupt header, and stands in for no other.
            Roster::Open => from_members >= self.links.named_members(),
            _ => self.built.len() >= self.links.roster.seats(),
        };
        (self.run.next, self.stuck_since) = (Some(number + 1), None);
        Step::Frame { number, complete: is_whole && !faulty }
    }

    /// Whether every link that is still alive has started again. Call it with no frame left to build.
    fn is_next_run_agreed(&mut self, now: Option<Instant>) -> bool {
        if self.hurry != Hurry::No {
            let next = self.next();
            for link in self.links.all.iter_mut().filter(|link| link.is_alone(next)) {
                link.rewound.drain(..).for_each(|item| self.aside.put(StrayReason::Unbuilt, item));
            }
        }
        if !self.links.all.iter().any(|link| link.restart.is_some() && !link.rewound.is_empty()) {
            return false;
        }
        let moving_on = self.is_moving_on();
        // Only time can show that the other links are dead. A full memory shows only that one restarted
        // alone.
        let may_give_up =
            (now.is_some() || self.hurry != Hurry::No) && self.aside.held_bytes <= self.limits.bytes;
        self.links.all.iter().all(|link| !link.is_awaited(moving_on))
            || (may_give_up && self.stop_waiting(now))
    }
}

#[cfg(test)]
mod tests;
