//! Decides which senders are accepted, and which connection is closed when there are too many.
//!
//! A connection is a *stranger* until it has sent valid data, and then a *link*. The two have separate
//! limits, so a stranger can never displace a link.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use crate::Drops;

/// The most connections that may be open without having sent valid data. These are called strangers, and
/// every link begins as one.
pub const MAX_STRANGERS: usize = 128;
/// The most connections that may be open after having sent valid data. A sender that is reset leaves its old
/// connection open, so such connections can accumulate.
pub const MAX_LINKS: usize = 128;

/// A link that has sent something within this time is never closed as silent to make room for another.
const ACTIVE_WITHIN: Duration = Duration::from_secs(10);

/// What is known about one connection, for choosing which connection to close when there are too many.
#[derive(Clone, Copy)]
pub struct Activity {
    address: SocketAddr,
    is_link: bool,
    /// When the connection opened or, if it is a link, when it became one.
    since: Instant,
    last_received: Instant,
}

impl Activity {
    pub fn new(address: SocketAddr, now: Instant) -> Self {
        Self { address, is_link: false, since: now, last_received: now }
    }

    /// Records that the connection has received data. `is_link` says whether it has sent valid data so far.
    /// Returns true if `is_link` is true for the first time.
    pub fn note_received(&mut self, is_link: bool, now: Instant) -> bool {
        self.last_received = now;
        let is_new = is_link && !self.is_link;
        if is_new {
            self.is_link = true;
            self.since = now;
        }
        is_new
    }
}

/// The list of allowed senders, and the counts of refused senders and evicted connections.
#[derive(Clone, Default)]
pub struct Admission {
    allow: Vec<IpAddr>,
    drops: Drops,
}

impl Admission {
    /// Allows only the addresses in `allow`, or every address if it is empty.
    pub fn new(allow: &[IpAddr]) -> Self {
        Self { allow: allow.iter().map(IpAddr::to_canonical).collect(), drops: Drops::default() }
    }

    /// Returns whether a sender is allowed, and counts a refusal if it is not.
    #[inline]
    pub fn admits(&mut self, address: SocketAddr) -> bool {
        let is_allowed = self.allow.is_empty() || self.allow.contains(&address.ip().to_canonical());
        if !is_allowed {
            self.drops.refused += 1;
            self.drops.last_refused = Some(address);
        }
        is_allowed
    }

    /// If a limit is exceeded, returns the index of the connection to close, and counts the eviction. Call
    /// this after each new connection, and after each connection that becomes a link.
    pub fn evict(
        &mut self,
        connections: impl Iterator<Item = (usize, Activity)> + Clone,
        now: Instant,
    ) -> Option<usize> {
        let links = connections.clone().filter(|(_, activity)| activity.is_link);
        let strangers = connections.clone().filter(|(_, activity)| !activity.is_link);
        let index = surplus_stranger(strangers, now).or_else(|| surplus_link(links, now))?;
        let (_, evicted) = connections.into_iter().find(|&(other, _)| other == index)?;
        self.drops.evicted += 1;
        self.drops.last_evicted = Some(evicted.address);
        Some(index)
    }

    pub fn add_drops(&self, drops: &mut Drops) {
        drops.refused += self.drops.refused;
        drops.evicted += self.drops.evicted;
        drops.last_refused = self.drops.last_refused.or(drops.last_refused);
        drops.last_evicted = self.drops.last_evicted.or(drops.last_evicted);
    }
}

/// If too many connections have sent no valid data yet, returns the index of one to close. It takes the host
/// with the most such connections, and picks the middle one in order of arrival. That spares a crate that
/// connected before a burst and has not sent yet, and gives a crate that connects during a burst time to
/// send.
fn surplus_stranger(
    strangers: impl Iterator<Item = (usize, Activity)> + Clone,
    now: Instant,
) -> Option<usize> {
    strangers.clone().nth(MAX_STRANGERS)?;
    let strangers = strangers.map(|(index, activity)| (activity.address.ip(), activity.since, index));
    let mut sorted = [(IpAddr::V4(Ipv4Addr::UNSPECIFIED), now, 0); MAX_STRANGERS + 1];
    for (slot, stranger) in sorted.iter_mut().zip(strangers) {
        *slot = stranger;
    }
    sorted.sort_unstable();
    let largest_group = sorted.chunk_by(|a, b| a.0 == b.0).max_by_key(|host| host.len())?;
    Some(largest_group[largest_group.len() / 2].2)
}

/// If there are too many links, returns the index of one to close: the link that has been silent longest or,
/// if all are active, the newest.
fn surplus_link(links: impl Iterator<Item = (usize, Activity)> + Clone, now: Instant) -> Option<usize> {
    links.clone().nth(MAX_LINKS)?;
    let quietest = links.clone().min_by_key(|(_, activity)| activity.last_received);
    let silent = quietest.filter(|(_, activity)| now - activity.last_received > ACTIVE_WITHIN);
    silent.or_else(|| links.max_by_key(|(_, activity)| activity.since)).map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Table {
        admission: Admission,
        connections: Vec<Activity>,
        now: Instant,
    }

    impl Table {
        fn new() -> Self {
            Self { admission: Admission::default(), connections: Vec::new(), now: Instant::now() }
        }

        /// Adds a connection that sends data at once. Returns the remote port of any connection that is
        /// closed to make room.
        fn connect(&mut self, host: u8, port: u16, is_link: bool) -> Option<u16> {
            self.now += Duration::from_millis(1);
            let mut activity = Activity::new(([192, 0, 2, host], port).into(), self.now);
            activity.note_received(is_link, self.now);
            self.connections.push(activity);
            let index = self.admission.evict(self.connections.iter().copied().enumerate(), self.now)?;
            Some(self.connections.swap_remove(index).address.port())
        }
    }

    #[test]
    fn a_burst_closes_neither_a_paused_link_nor_a_crate_that_has_yet_to_send() {
        let mut table = Table::new();
        table.connect(1, 1, true);
        table.connect(1, 2, false);
        table.now += 100 * ACTIVE_WITHIN;
        let mut closed: Vec<_> = (100..700).filter_map(|port| table.connect(1, port, false)).collect();
        closed.extend(table.connect(2, 3, false));
        closed.extend((700..1300).filter_map(|port| table.connect(1, port, false)));
        assert_eq!(closed.len(), 1202 - MAX_STRANGERS);
        assert!(closed.iter().all(|&port| port >= 100), "{closed:?}");
        assert_eq!(table.admission.drops.evicted, closed.len() as u64);
    }

    #[test]
    fn a_new_link_replaces_only_one_that_has_stopped_sending() {
        let mut table = Table::new();
        assert!((0..MAX_LINKS as u16).all(|port| table.connect(1, port, true).is_none()));
        assert_eq!(table.connect(1, 1000, true), Some(1000));
        table.now += 2 * ACTIVE_WITHIN;
        table.connections[0].note_received(true, table.now);
        assert_eq!(table.connect(1, 1001, false), None);
        assert_eq!(table.connect(1, 1002, true), Some(1));
    }
}
