//! Separates the traffic of many senders, from a network or a capture. Each TCP connection has its own
//! scanner and each sender of datagrams its own reassembler, so one sender's bytes cannot corrupt another's.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

use crate::MAX_RECORD_BYTES;
use crate::datagram_headers::Segment;
use crate::slice_scanner::{Scanner, StreamScanner, Token};
use crate::udp_reassembly::{Arrived, Deliver, Losses, Reassembler, RecordMemory};

/// The most senders of one kind (TCP or UDP) that are tracked. A further sender evicts the longest-silent
/// *stranger*, which is a sender that has not yet sent valid VTP data.
const MAX_SENDERS: usize = 512;
/// The number of table entries that are reserved for strangers (senders with no valid VTP data yet). While
/// there are fewer strangers than this, a full table evicts the longest-silent link instead of a stranger.
/// Otherwise old links could fill the table, and new links would evict each other before any had sent a whole
/// record.
const RESERVED_FOR_STRANGERS: usize = MAX_SENDERS / 2;

/// The number of bits in a new sender's id. A reader of files uses the higher bits to tell its files apart.
pub const SENDER_ID_BITS: u32 = 48;

/// A TCP connection, or a sender of datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    /// A number that differs for each connection. For a sender of datagrams it depends only on the sender's
    /// key, so it is the same in every [`Demux`].
    pub id: u64,
    /// True until the sender has sent valid VTP data, which shows that it is a link. Until then, unrecognised
    /// bytes from it do not count as damaged data.
    pub is_stranger: bool,
}

struct Entry<K, T> {
    key: K,
    sender: Sender,
    /// The value of [`Demux::clock`] when the sender last sent.
    last_active: u64,
    state: T,
}

/// The parsing state of every sender. Senders are identified by a key that the caller chooses, such as an
/// address.
pub struct Demux<K, M: RecordMemory = ()> {
    streams: Vec<Entry<K, StreamScanner>>,
    /// One reassembler for each UDP sender. The key includes the source id in the datagram's header, because
    /// a load balancer forwards for many senders from one address.
    reassemblers: Vec<Entry<(K, u16), Reassembler<M>>>,
    /// Counts the datagrams and TCP reads that have been pushed. It serves as the time of each sender's last
    /// activity, and as the id of each new connection.
    clock: u64,
    record_time: Duration,
    losses: Losses,
}

/// Receives each token of a record that was sent as datagrams. The arguments are the caller's memory, the
/// sender, the token's offset in the record, the token, and the space in that memory that holds the record if
/// the record is there.
pub trait VisitRecord<M: RecordMemory>: FnMut(&mut M, Sender, u64, Token<'_>, Option<&M::Buffer>) {}

impl<M: RecordMemory, F: FnMut(&mut M, Sender, u64, Token<'_>, Option<&M::Buffer>)> VisitRecord<M> for F {}

impl<K, M: RecordMemory> Default for Demux<K, M> {
    /// Creates a demultiplexer for datagrams whose times of arrival are not known.
    fn default() -> Self {
        Self::new(0, Duration::ZERO)
    }
}

impl<K, M: RecordMemory> Demux<K, M> {
    /// Creates a demultiplexer for senders that take at least `record_time` for each record. If several feed
    /// one frame builder, each needs its own `index`, so that their connections get different ids.
    pub fn new(index: u8, record_time: Duration) -> Self {
        Self {
            streams: Vec::with_capacity(MAX_SENDERS),
            reassemblers: Vec::with_capacity(MAX_SENDERS),
            clock: u64::from(index) << (SENDER_ID_BITS - u8::BITS),
            record_time,
            losses: Losses::default(),
        }
    }
}

/// Returns the entry for `key`, creating it if needed. If the table is full, another sender's state is
/// removed first and passed to `evict`. `new` is given the key and the clock, and returns an id and a state.
fn find_or_insert<'a, K: PartialEq, T>(
    entries: &'a mut Vec<Entry<K, T>>,
    key: K,
    clock: &mut u64,
    new: impl FnOnce(&K, u64) -> (u64, T),
    evict: impl FnOnce(T),
) -> &'a mut Entry<K, T> {
    *clock += 1;
    let index = entries.iter().position(|entry| entry.key == key).unwrap_or_else(|| {
        if entries.len() == MAX_SENDERS {
            let strangers = entries.iter().filter(|entry| entry.sender.is_stranger).count();
            let is_spared =
                |entry: &Entry<K, T>| entry.sender.is_stranger == (strangers < RESERVED_FOR_STRANGERS);
            let rank = |&index: &usize| (is_spared(&entries[index]), entries[index].last_active);
            evict(entries.swap_remove((0..MAX_SENDERS).min_by_key(rank).unwrap_or(0)).state);
        }
        let (id, state) = new(&key, *clock);
        entries.push(Entry { key, sender: Sender { id, is_stranger: true }, last_active: 0, state });
        entries.len() - 1
    });
    entries[index].last_active = *clock;
    &mut entries[index]
}

/// Wraps `visit` so that it also receives the sender, and clears the sender's `is_stranger` flag at its first
/// valid token.
fn with_sender(
    sender: &mut Sender,
    mut visit: impl FnMut(Sender, u64, Token<'_>),
) -> impl FnMut(u64, Token<'_>) {
    move |offset, token| {
        sender.is_stranger &= matches!(token, Token::Damage(_));
        visit(*sender, offset, token);
    }
}

/// Returns a function that scans each of a sender's finished records, and passes the tokens to `visit`.
#[inline]
fn scan_records<M: RecordMemory>(sender: &mut Sender, mut visit: impl VisitRecord<M>) -> impl Deliver<M> {
    move |memory: &mut M, record: &[u8], buffer: Option<&M::Buffer>| {
        let visit = with_sender(sender, |sender, offset, token| visit(memory, sender, offset, token, buffer));
        Scanner::new(MAX_RECORD_BYTES).scan(record, true, visit);
    }
}

impl<K: PartialEq + Hash, M: RecordMemory> Demux<K, M> {
    /// Adds a datagram, given as consecutive `pieces`. `visit` gets the tokens of each record that is now
    /// finished. A link's records are joined in `memory`.
    #[inline]
    pub fn push_datagram(
        &mut self,
        key: K,
        pieces: &[&[u8]],
        arrived: Arrived,
        memory: &mut M,
        mut visit: impl VisitRecord<M>,
    ) {
        let segment = match Segment::parse(pieces) {
            Ok(segment) => segment,
            Err(damage) => {
                return visit(memory, Sender { id: 0, is_stranger: true }, 0, Token::Damage(damage), None);
            }
        };
        let new = |key: &(K, u16), _| {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
            (hash >> (u64::BITS - SENDER_ID_BITS), Reassembler::new(self.record_time))
        };
        let evict = |mut old: Reassembler<M>| {
            old.discard_all();
            self.losses += old.take_losses();
        };
        let key = (key, segment.source_id);
        let Entry { sender, state, .. } =
            find_or_insert(&mut self.reassemblers, key, &mut self.clock, new, evict);
        let is_link = !sender.is_stranger;
        state.push(segment, arrived, is_link, memory, scan_records(sender, visit));
        self.losses += state.take_losses();
    }

    /// Finishes each record that was complete by `time`, and is still waiting for a later one to show that it
    /// spans no outage. `visit` is also given the key of each record's sender.
    pub fn stop_waiting(
        &mut self,
        time: Duration,
        memory: &mut M,
        mut visit: impl FnMut(&K, &mut M, Sender, u64, Token<'_>, Option<&M::Buffer>),
    ) {
        for Entry { key: (key, _), sender, state, .. } in &mut self.reassemblers {
            let visit = |memory: &mut M, sender, offset, token: Token<'_>, buffer: Option<&M::Buffer>| {
                visit(key, memory, sender, offset, token, buffer)
            };
            state.stop_waiting(time, memory, scan_records(sender, visit));
            self.losses += state.take_losses();
        }
    }

    /// Adds the next bytes of a connection. `visit` gets each token with its sender and its offset in the
    /// stream.
    pub fn push_bytes(&mut self, key: K, bytes: &[u8], visit: impl FnMut(Sender, u64, Token<'_>)) {
        let new = |_: &K, clock| (clock, StreamScanner::new(MAX_RECORD_BYTES));
        let entry = find_or_insert(&mut self.streams, key, &mut self.clock, new, drop);
        entry.state.feed(bytes, with_sender(&mut entry.sender, visit));
    }

    /// Whether a TCP connection has sent any valid VTP data.
    pub fn is_link(&self, key: &K) -> bool {
        self.streams.iter().find(|entry| entry.key == *key).is_some_and(|entry| !entry.sender.is_stranger)
    }

    /// Marks a gap in a connection's bytes, so that the bytes after the gap are not joined to those before
    /// it.
    pub fn interrupt(&mut self, key: &K, visit: impl FnMut(Sender, u64, Token<'_>)) {
        if let Some(entry) = self.streams.iter_mut().find(|entry| entry.key == *key) {
            entry.state.finish(with_sender(&mut entry.sender, visit));
        }
    }

    /// Scans what remains of a closed connection and removes it. Returns its sender if it ever sent anything.
    pub fn close(&mut self, key: &K, visit: impl FnMut(Sender, u64, Token<'_>)) -> Option<Sender> {
        self.interrupt(key, visit);
        let index = self.streams.iter().position(|entry| entry.key == *key)?;
        Some(self.streams.swap_remove(index).sender)
    }

    /// Discards every partly reassembled record, and counts each as a loss.
    pub fn discard_unfinished(&mut self) {
        for entry in &mut self.reassemblers {
            entry.state.discard_all();
            self.losses += entry.state.take_losses();
        }
    }

    /// Returns the reassembly losses since the last call.
    pub fn take_losses(&mut self) -> Losses {
        std::mem::take(&mut self.losses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endian_words::hex;
    use crate::time_slice;

    #[test]
    fn many_strangers_cannot_evict_a_link() {
        let record = hex(&format!("16 3 8 1 2 204 0 c0da0100 {}", time_slice::tests::REAL));
        let mut demux = Demux::<_>::default();
        let mut slices = Vec::new();
        let mut strangers = 0;
        let mut visit = |sender: Sender, _, token: Token<'_>| match token {
            Token::Slice(_) => slices.push(sender),
            _ => strangers += usize::from(sender.is_stranger),
        };
        demux.push_bytes(0, &record[..50], &mut visit);
        (1..=2 * MAX_SENDERS).for_each(|key| demux.push_bytes(key, &[b'?'; 60], &mut visit));
        demux.push_bytes(0, &record[50..], &mut visit);
        assert_eq!((slices, strangers), (vec![Sender { id: 1, is_stranger: false }], 2 * MAX_SENDERS));
    }

    #[test]
    fn old_links_cannot_keep_new_ones_out() {
        let record = hex(&format!("16 3 8 1 2 204 0 c0da0100 {}", time_slice::tests::REAL));
        let mut demux = Demux::<_>::default();
        let mut slices = 0;
        let mut visit = |_, _, token: Token<'_>| slices += usize::from(matches!(token, Token::Slice(_)));
        (0..MAX_SENDERS).for_each(|key| demux.push_bytes(key, &record, &mut visit));
        for piece in [&record[..8], &record[8..]] {
            (MAX_SENDERS..MAX_SENDERS + 64).for_each(|key| demux.push_bytes(key, piece, &mut visit));
        }
        assert_eq!(slices, MAX_SENDERS + 64);
        assert!(demux.is_link(&(MAX_SENDERS - 1)) && !demux.is_link(&0));
    }
}
