//! Many senders at once, from a network or a capture of one: a stream for each connection and a
//! reassembler for each source of datagrams, so that no sender's bytes can harm another's.

use crate::MAX_RECORD_BYTES;
use crate::datagram::Segment;
use crate::reassembly::{Losses, Reassembler};
use crate::scan::{Scanner, StreamScanner, Token};

/// Beyond this many senders of one kind, one makes way: the stranger that has been silent longest.
const MAX_SENDERS: usize = 512;
/// While fewer than this many are strangers, it is the link that has been silent longest. Otherwise old links
/// could fill the table, and new ones would push each other out before any had sent a whole record.
const STRANGERS_ROOM: usize = MAX_SENDERS / 2;

/// A connection, or a source of datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    /// Never used for another.
    pub id: u64,
    /// Whether it has yet to send anything that a VTP would. A stranger's noise is not damaged data.
    pub is_stranger: bool,
}

struct Entry<K, T> {
    key: K,
    sender: Sender,
    active: u64,
    state: T,
}

/// The senders, told apart by a key of the caller's such as an address.
pub struct Demux<K> {
    streams: Vec<Entry<K, StreamScanner>>,
    /// Keyed also by the header's source id, since a balancer forwards for many.
    sources: Vec<Entry<(K, u16), Reassembler>>,
    clock: u64,
    losses: Losses,
}

impl<K> Default for Demux<K> {
    fn default() -> Self {
        let streams = Vec::with_capacity(MAX_SENDERS);
        let sources = Vec::with_capacity(MAX_SENDERS);
        Self { streams, sources, clock: 0, losses: Losses::default() }
    }
}

fn find<'a, K: PartialEq, T>(
    entries: &'a mut Vec<Entry<K, T>>,
    key: K,
    clock: &mut u64,
    new: impl FnOnce() -> T,
    evict: impl FnOnce(T),
) -> &'a mut Entry<K, T> {
    *clock += 1;
    let index = entries.iter().position(|entry| entry.key == key).unwrap_or_else(|| {
        if entries.len() == MAX_SENDERS {
            let strangers = entries.iter().filter(|entry| entry.sender.is_stranger).count();
            let is_spared = |entry: &Entry<K, T>| entry.sender.is_stranger == (strangers < STRANGERS_ROOM);
            let rank = |&index: &usize| (is_spared(&entries[index]), entries[index].active);
            evict(entries.swap_remove((0..MAX_SENDERS).min_by_key(rank).unwrap_or(0)).state);
        }
        entries.push(Entry {
            key,
            sender: Sender { id: *clock, is_stranger: true },
            active: 0,
            state: new(),
        });
        entries.len() - 1
    });
    entries[index].active = *clock;
    &mut entries[index]
}

/// Passes on a sender's tokens, and notes when it stops being a stranger.
fn watch(sender: &mut Sender, mut visit: impl FnMut(Sender, u64, Token<'_>)) -> impl FnMut(u64, Token<'_>) {
    move |offset, token| {
        sender.is_stranger &= matches!(token, Token::Damage(_));
        visit(*sender, offset, token);
    }
}

impl<K: PartialEq> Demux<K> {
    /// Takes a datagram. `visit` gets each token with its sender and its offset in the record.
    pub fn push_datagram(&mut self, key: K, datagram: &[u8], mut visit: impl FnMut(Sender, u64, Token<'_>)) {
        let segment = match Segment::parse(datagram) {
            Ok(segment) => segment,
            Err(damage) => return visit(Sender { id: 0, is_stranger: true }, 0, Token::Damage(damage)),
        };
        let evict = |mut old: Reassembler| {
            old.flush();
            self.losses += old.take_losses();
        };
        let key = (key, segment.source);
        let entry = find(&mut self.sources, key, &mut self.clock, Reassembler::default, evict);
        entry.state.push(segment, |record| {
            Scanner::new(MAX_RECORD_BYTES).scan(record, true, watch(&mut entry.sender, visit));
        });
        self.losses += entry.state.take_losses();
    }

    /// Takes the next bytes of a connection. `visit` gets each token with its offset in the stream.
    pub fn push_bytes(&mut self, key: K, bytes: &[u8], visit: impl FnMut(Sender, u64, Token<'_>)) {
        let entry =
            find(&mut self.streams, key, &mut self.clock, || StreamScanner::new(MAX_RECORD_BYTES), drop);
        entry.state.feed(bytes, watch(&mut entry.sender, visit));
    }

    /// Whether a connection has sent anything that a VTP would.
    pub fn is_link(&self, key: &K) -> bool {
        self.streams.iter().find(|entry| entry.key == *key).is_some_and(|entry| !entry.sender.is_stranger)
    }

    /// Marks a break in a connection's bytes, so that what comes next is not joined to what came before.
    pub fn interrupt(&mut self, key: &K, visit: impl FnMut(Sender, u64, Token<'_>)) {
        if let Some(entry) = self.streams.iter_mut().find(|entry| entry.key == *key) {
            entry.state.finish(watch(&mut entry.sender, visit));
        }
    }

    /// Ends a connection, and returns its sender if it ever sent anything.
    pub fn close(&mut self, key: &K, visit: impl FnMut(Sender, u64, Token<'_>)) -> Option<Sender> {
        self.interrupt(key, visit);
        let index = self.streams.iter().position(|entry| entry.key == *key)?;
        Some(self.streams.swap_remove(index).sender)
    }

    /// Gives up every unfinished record of datagrams.
    pub fn flush(&mut self) {
        for entry in &mut self.sources {
            entry.state.flush();
            self.losses += entry.state.take_losses();
        }
    }

    /// Returns the losses since the last call.
    pub fn take_losses(&mut self) -> Losses {
        std::mem::take(&mut self.losses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slice;
    use crate::words::hex;

    #[test]
    fn a_crowd_of_strangers_cannot_push_a_link_out() {
        let record = hex(&format!("16 3 8 1 2 204 0 c0da0100 {}", slice::tests::REAL));
        let mut links = Demux::default();
        let mut slices = Vec::new();
        let mut strangers = 0;
        let mut visit = |sender: Sender, _, token: Token<'_>| match token {
            Token::Slice(_) => slices.push(sender),
            _ => strangers += usize::from(sender.is_stranger),
        };
        links.push_bytes(0, &record[..50], &mut visit);
        (1..=2 * MAX_SENDERS).for_each(|key| links.push_bytes(key, &[b'?'; 60], &mut visit));
        links.push_bytes(0, &record[50..], &mut visit);
        assert_eq!((slices, strangers), (vec![Sender { id: 1, is_stranger: false }], 2 * MAX_SENDERS));
    }

    #[test]
    fn old_links_cannot_keep_new_ones_out() {
        let record = hex(&format!("16 3 8 1 2 204 0 c0da0100 {}", slice::tests::REAL));
        let mut links = Demux::default();
        let mut slices = 0;
        let mut visit = |_, _, token: Token<'_>| slices += usize::from(matches!(token, Token::Slice(_)));
        (0..MAX_SENDERS).for_each(|key| links.push_bytes(key, &record, &mut visit));
        for piece in [&record[..8], &record[8..]] {
            (MAX_SENDERS..MAX_SENDERS + 64).for_each(|key| links.push_bytes(key, piece, &mut visit));
        }
        assert_eq!(slices, MAX_SENDERS + 64);
        assert!(links.is_link(&(MAX_SENDERS - 1)) && !links.is_link(&0));
    }
}
