//! What each sender has announced. Control events name no link, so they are kept until its slices do.

use super::MAX_LINKS;

const MAX_SENDERS: usize = 4 * MAX_LINKS;

/// Slices that follow an End were overtaken by it, unless there are this many.
const MAX_STRAGGLERS: u32 = 1024;

/// One Prestart event. The serial number tells it from another for the same run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prestart {
    pub run: u32,
    pub serial: u64,
}

#[derive(Default)]
struct Sender {
    id: u64,
    prestart: Option<Prestart>,
    ended: bool,
    sent_slices: bool,
    slices_since_end: u32,
    closed: bool,
}

pub struct Senders {
    /// Oldest first.
    known: Vec<Sender>,
    last: Option<Prestart>,
}

impl Default for Senders {
    fn default() -> Self {
        Self { known: Vec::with_capacity(MAX_SENDERS), last: None }
    }
}

impl Senders {
    #[inline]
    fn get(&mut self, id: u64) -> &mut Sender {
        let index = self.known.iter().rposition(|sender| sender.id == id).unwrap_or_else(|| {
            if self.known.len() == MAX_SENDERS {
                self.known.remove(0);
            }
            self.known.push(Sender { id, ..Sender::default() });
            self.known.len() - 1
        });
        &mut self.known[index]
    }

    /// Returns the sender's last Prestart, and whether it has sent End since.
    #[inline]
    pub fn note_slice(&mut self, id: u64) -> (Option<Prestart>, bool) {
        let sender = self.get(id);
        (sender.sent_slices, sender.slices_since_end) = (true, sender.slices_since_end.saturating_add(1));
        sender.ended &= sender.slices_since_end < MAX_STRAGGLERS;
        (sender.prestart, sender.ended)
    }

    pub fn note_prestart(&mut self, id: u64, run: u32) {
        self.last = Some(Prestart { run, serial: self.last.map_or(0, |last| last.serial + 1) });
        let prestart = self.last;
        let sender = self.get(id);
        sender.sent_slices &= !sender.ended;
        (sender.prestart, sender.ended) = (prestart, false);
    }

    /// Returns whether the sender has sent slices in this run, or `None` if this End is a repeat.
    pub fn note_end(&mut self, id: u64) -> Option<bool> {
        let sender = self.get(id);
        let is_repeat = sender.ended && sender.slices_since_end == 0;
        (sender.ended, sender.slices_since_end) = (true, 0);
        (!is_repeat).then_some(sender.sent_slices)
    }

    pub fn last_prestart(&self) -> Option<Prestart> {
        self.last
    }

    pub fn note_greeting(&mut self, id: u64) {
        self.get(id);
    }

    /// Whether one has announced itself, and has since sent neither a slice nor End, nor closed.
    pub fn is_any_silent(&self) -> bool {
        self.known.iter().any(|sender| !(sender.sent_slices || sender.ended || sender.closed))
    }

    pub fn note_close(&mut self, id: u64) {
        self.get(id).closed = true;
    }

    /// How many have sent no slice, and have sent End or, if `closing_counts`, closed.
    pub fn over_empty(&self, closing_counts: bool) -> usize {
        let over = self.known.iter().filter(|sender| sender.ended || (sender.closed && closing_counts));
        over.filter(|sender| !sender.sent_slices).count()
    }

    /// Keeps those from counting towards the end of the next run too.
    pub fn close_run(&mut self) {
        self.known.iter_mut().for_each(|sender| sender.sent_slices |= sender.ended);
    }
}
