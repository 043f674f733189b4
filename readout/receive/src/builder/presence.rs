//! Which links the builder expects, and which of them are absent or have finished.

use readout_api::link_alarm::Alarm;
use readout_wire::slice::LinkId;

use super::{Builder, Key, MAX_LINKS, Roster, Run};

impl<S> Builder<S> {
    /// Whether a link has been heard of.
    #[inline]
    pub fn knows(&self, key: Key) -> bool {
        self.links.knows(key)
    }

    /// Waits for a link from the start, if frames are made of whichever links there are.
    pub fn expect(&mut self, id: LinkId) {
        if self.links.roster == Roster::Open {
            self.links.enrol(Key { id, twin: 0 }, &mut self.aside);
        }
    }

    /// Notes how many links a crate says that it has.
    pub fn note_crate(&mut self, roc: u16, links: u8) {
        self.crates.retain(|(known, _)| *known != roc);
        if self.crates.len() == MAX_LINKS {
            self.crates.remove(0);
        }
        self.crates.push((roc, links));
    }

    /// Notes that `sender` has connected, and says that it is a link.
    pub fn note_greeting(&mut self, sender: u64) {
        self.senders.note_greeting(sender);
    }

    /// Whether frames are made of whichever links send, and all that did have ended or closed. A new link
    /// then starts a new run.
    pub fn is_deserted(&self) -> bool {
        self.links.roster == Roster::Open && self.run.next.is_some() && self.is_over(true)
    }

    /// Has the next run start with no link known. The last must have ended.
    pub fn forget_links(&mut self) {
        self.run = Run { sent: self.links.renew(&mut self.aside), ..Run::default() };
    }

    /// Whether every link has sent End or, if `closing_counts`, closed its connection.
    pub fn is_over(&self, closing_counts: bool) -> bool {
        let over = self
            .links
            .all
            .iter()
            .filter(|link| link.member && (link.ended || (link.closed && closing_counts)));
        if self.links.roster == Roster::Open {
            let members = self.links.members();
            return over.count() == members && members + self.senders.over_empty(closing_counts) > 0;
        }
        let silent = self.links.roster.seats()
            - self.links.all.iter().filter(|link| link.member && link.has_data()).count();
        over.count() + self.senders.over_empty(closing_counts).min(silent) >= self.links.roster.seats()
    }

    /// How many links have yet to be heard from. With no roster, those are the ones that a crate has declared
    /// or the last run had.
    fn absent(&self) -> usize {
        if self.links.roster != Roster::Open {
            return self.links.roster.seats().saturating_sub(self.links.heard());
        }
        let of_crate = |&(roc, links): &(u16, u8)| {
            let own = self.links.all.iter().filter(|link| link.key.id.roc == roc && link.member);
            let heard: u32 = own.map(|link| link.key.id.mask.count_ones()).sum();
            if heard == 0 { 0 } else { u32::from(links).saturating_sub(heard) as usize }
        };
        let undeclared: usize = self.crates.iter().map(of_crate).sum();
        undeclared.max(self.run.earlier_links.saturating_sub(self.links.heard()))
    }

    /// Whether some link has yet to be heard from.
    pub fn awaits_newcomers(&self) -> bool {
        let has_silent_sender = self.links.roster == Roster::Open && self.senders.is_any_silent();
        !self.run.roll_closed && (self.absent() > 0 || has_silent_sender)
    }

    /// How many links make a frame, which is at least 1.
    pub fn links(&self) -> usize {
        if self.takes_any_link() { self.links.members().max(1) } else { self.links.roster.seats() }
    }

    /// Whether frames are made of whichever links send.
    pub fn takes_any_link(&self) -> bool {
        self.links.roster == Roster::Open
    }

    /// Raises the alarm, once in a run, if some links are sending and others never have.
    pub fn tell_of_absence(&mut self) {
        let seen = self.links.heard();
        let expected = seen + self.absent();
        if (1..expected).contains(&seen) && !std::mem::replace(&mut self.run.absence_told, true) {
            self.alarms.push(match self.links.roster {
                Roster::Open => Alarm::Fewer { seen, expected },
                Roster::Count(_) | Roster::Named(_) => Alarm::Absent { seen, expected },
            });
        }
    }
}
