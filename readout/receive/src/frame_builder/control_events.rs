//! The Prestart and End events of each sender.
//!
//! A control event does not name a link. It is therefore stored under its sender, and applied to a link when
//! a slice from that sender names the link.

use super::MAX_LINKS;

const MAX_SENDERS: usize = 4 * MAX_LINKS;

/// An End event can overtake its run's last slices. Slices that arrive after an End are assumed to be such
/// stragglers, until there are this many.
const MAX_SLICES_AFTER_END: u32 = 1024;

/// One Prestart event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prestart {
    /// CODA's run number.
    pub run: u32,
    /// Rises with each Prestart, and so distinguishes two that have the same run number.
    pub serial: u64,
}

/// What one connection, or one source of datagrams, has sent.
#[derive(Default)]
struct Sender {
    id: u64,
    prestart: Option<Prestart>,
    has_ended: bool,
    has_sent_slices: bool,
    slices_since_end: u32,
    is_closed: bool,
}

/// The control events of the most recent senders.
pub struct ControlEvents {
    /// The senders, in the order in which they were first seen.
    senders: Vec<Sender>,
    last_prestart: Option<Prestart>,
}

impl Default for ControlEvents {
    fn default() -> Self {
        Self { senders: Vec::with_capacity(MAX_SENDERS), last_prestart: None }
    }
}

impl ControlEvents {
    /// Finds or adds a sender. If the list is full, a new sender replaces the oldest.
    #[inline]
    fn sender(&mut self, id: u64) -> &mut Sender {
        let index = self.senders.iter().rposition(|sender| sender.id == id).unwrap_or_else(|| {
            if self.senders.len() == MAX_SENDERS {
                self.senders.remove(0);
            }
            self.senders.push(Sender { id, ..Sender::default() });
            self.senders.len() - 1
        });
        &mut self.senders[index]
    }

    /// Counts a slice from the sender `id`. Returns that sender's last Prestart, and whether it has sent End
    /// since then.
    #[inline]
    pub fn on_slice(&mut self, id: u64) -> (Option<Prestart>, bool) {
        let sender = self.sender(id);
        sender.has_sent_slices = true;
        sender.slices_since_end = sender.slices_since_end.saturating_add(1);
        sender.has_ended &= sender.slices_since_end < MAX_SLICES_AFTER_END;
        (sender.prestart, sender.has_ended)
    }

    pub fn on_prestart(&mut self, id: u64, run: u32) {
        let serial = self.last_prestart.map_or(0, |last| last.serial + 1);
        let prestart = Some(Prestart { run, serial });
        self.last_prestart = prestart;
        let sender = self.sender(id);
        sender.has_sent_slices &= !sender.has_ended;
        sender.prestart = prestart;
        sender.has_ended = false;
    }

    /// Stores an End. Returns whether its sender has sent slices in this run, or `None` for a repeated End.
    pub fn on_end(&mut self, id: u64) -> Option<bool> {
        let sender = self.sender(id);
        let is_repeat = sender.has_ended && sender.slices_since_end == 0;
        sender.has_ended = true;
        sender.slices_since_end = 0;
        (!is_repeat).then_some(sender.has_sent_slices)
    }

    pub fn on_handshake(&mut self, id: u64) {
        self.sender(id);
    }

    pub fn on_close(&mut self, id: u64) {
        self.sender(id).is_closed = true;
    }

    /// Marks every sender that has sent End as having sent slices. Otherwise one that ended this run with no
    /// slice would count as having ended the next run too.
    pub fn on_run_closed(&mut self) {
        for sender in &mut self.senders {
            sender.has_sent_slices |= sender.has_ended;
        }
    }

    /// The last Prestart from any sender.
    pub fn last_prestart(&self) -> Option<Prestart> {
        self.last_prestart
    }

    /// Whether a sender has sent a handshake or a Prestart, but no slice and no End, and is still connected.
    pub fn has_silent_sender(&self) -> bool {
        self.senders.iter().any(|sender| !(sender.has_sent_slices || sender.has_ended || sender.is_closed))
    }

    /// Counts the senders that have sent End without any slice. With `or_closed`, it also counts those that
    /// have closed their connection without any slice.
    pub fn ended_without_slices(&self, or_closed: bool) -> usize {
        let ended = self.senders.iter().filter(|sender| sender.has_ended || (or_closed && sender.is_closed));
        ended.filter(|sender| !sender.has_sent_slices).count()
    }
}
