//! How many links the builder expects, and the alarm about those that have never sent.

use readout_api::link_alarm::Alarm;
use readout_wire::time_slice::LinkId;

use super::{Builder, ExpectedLinks, LinkKey, MAX_LINKS};

impl<S> Builder<S> {
    /// Whether the link is in the builder's table, even if frames do not wait for it yet.
    #[inline]
    pub fn has_link(&self, key: LinkKey) -> bool {
        self.links.contains(key)
    }

    /// How many links make a complete frame. The result is at least 1.
    pub fn links_per_frame(&self) -> usize {
        if self.expects_any_link() { self.links.members().max(1) } else { self.links.expected.max_members() }
    }

    /// Whether frames are made of every link that sends.
    pub fn expects_any_link(&self) -> bool {
        self.links.expected.is_any()
    }

    /// Makes frames wait for a link that has not sent yet, unless the user has said which links to expect.
    pub fn expect_link(&mut self, id: LinkId) {
        if self.expects_any_link() {
            self.links.add_member(LinkKey { id, twin: 0 }, &mut self.account);
        }
    }

    /// Stores the number of links that a crate declares in its slices.
    pub fn set_declared_links(&mut self, roc: u16, links: u8) {
        self.declared_links.retain(|(known, _)| *known != roc);
        if self.declared_links.len() == MAX_LINKS {
            self.declared_links.remove(0);
        }
        self.declared_links.push((roc, links));
    }

    /// How many expected links have sent nothing. With [`ExpectedLinks::Any`], the builder expects the links
    /// that the crates declare, or as many as the previous run had.
    fn absent_links(&self) -> usize {
        if !self.expects_any_link() {
            return self.links.expected.max_members().saturating_sub(self.links.with_data());
        }
        let absent_in_crate = |&(roc, declared): &(u16, u8)| {
            let members = self.links.all.iter().filter(|link| link.key.id.roc == roc && link.is_member());
            let present: u32 = members.map(|link| link.key.id.mask.count_ones()).sum();
            if present == 0 { 0 } else { u32::from(declared).saturating_sub(present) as usize }
        };
        let absent_in_crates: usize = self.declared_links.iter().map(absent_in_crate).sum();
        absent_in_crates.max(self.run.previous_run_links.saturating_sub(self.links.with_data()))
    }

    /// Whether the builder is still waiting for the first slice of some link.
    pub fn awaits_new_links(&self) -> bool {
        let has_silent_sender = self.expects_any_link() && self.control_events.has_silent_sender();
        !self.run.is_link_set_final && (self.absent_links() > 0 || has_silent_sender)
    }

    /// Raises an alarm, once in a run, if some links are sending and others never have.
    pub fn report_absent_links(&mut self) {
        let seen = self.links.with_data();
        let expected = seen + self.absent_links();
        if (1..expected).contains(&seen) && !self.run.is_absence_reported {
            self.run.is_absence_reported = true;
            self.alarms.push(match self.links.expected {
                ExpectedLinks::Any => Alarm::Fewer { seen, expected },
                ExpectedLinks::Count(_) | ExpectedLinks::Named(_) => Alarm::Absent { seen, expected },
            });
        }
    }
}
