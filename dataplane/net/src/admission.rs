//! Which connections are kept. Links and strangers have separate limits, so no stranger can take a link's
//! place.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use crate::Drops;

/// The most connections that have sent no valid data yet. Every link begins as one of these.
pub const MAX_STRANGERS: usize = 128;
/// The most that have. A sender that is reset leaves its old connection behind, so these can add up.
pub const MAX_LINKS: usize = 128;

/// A link that has sent something within this time is never closed.
const SENDING: Duration = Duration::from_secs(10);

/// What is known of one connection.
#[derive(Clone, Copy)]
pub struct Activity {
    address: SocketAddr,
    is_link: bool,
    /// When it connected or, if it is a link, when it became one.
    since: Instant,
    heard: Instant,
}

impl Activity {
    pub fn new(address: SocketAddr, now: Instant) -> Self {
        Self { address, is_link: false, since: now, heard: now }
    }

    /// Notes that it has sent something, and says whether that has made it a link.
    pub fn hear(&mut self, is_link: bool, now: Instant) -> bool {
        self.heard = now;
        let is_new = is_link && !self.is_link;
        if is_new {
            self.is_link = true;
            self.since = now;
        }
        is_new
    }
}

/// The list of allowed senders, and the counts of those that were turned away.
#[derive(Clone, Default)]
pub struct Admission {
    allow: Vec<IpAddr>,
    drops: Drops,
}

impl Admission {
    /// An empty list allows all.
    pub fn new(allow: &[IpAddr]) -> Self {
        Self { allow: allow.iter().map(IpAddr::to_canonical).collect(), drops: Drops::default() }
    }

    /// Whether a sender is allowed. One that is not is counted.
    #[inline]
    pub fn admits(&mut self, address: SocketAddr) -> bool {
        let is_allowed = self.allow.is_empty() || self.allow.contains(&address.ip().to_canonical());
        if !is_allowed {
            self.drops.refused += 1;
            self.drops.last_refused = Some(address);
        }
        is_allowed
    }

    /// The index of the connection to close, if there is one too many. It is counted. Call this after each
    /// new connection, and after each that has become a link.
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

/// The host with the most strangers loses the middle one in order of arrival. That spares a crate which
/// connected before a burst and has yet to send, and gives one that connects during a burst time to send.
fn surplus_stranger(
    strangers: impl Iterator<Item = (usize, Activity)> + Clone,
    now: Instant,
) -> Option<usize> {
    strangers.clone().nth(MAX_STRANGERS)?;
    let strangers = strangers.map(|(index, activity)| (activity.address.ip(), activity.since, index));
    let mut sorted = [(IpAddr::V4(Ipv4Addr::UNSPECIFIED), now, 0); MAX_STRANGERS + 1];
    sorted.iter_mut().zip(strangers).for_each(|(place, stranger)| *place = stranger);
    sorted.sort_unstable();
    let most = sorted.chunk_by(|a, b| a.0 == b.0).max_by_key(|host| host.len())?;
    Some(most[most.len() / 2].2)
}

/// The link that has been silent longest or, if all are sending, the newest.
fn surplus_link(links: impl Iterator<Item = (usize, Activity)> + Clone, now: Instant) -> Option<usize> {
    links.clone().nth(MAX_LINKS)?;
    let quietest = links.clone().min_by_key(|(_, activity)| activity.heard);
    let silent = quietest.filter(|(_, activity)| now - activity.heard > SENDING);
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

        /// Adds a connection that sends at once, and returns the port of any that is closed.
        fn connect(&mut self, host: u8, port: u16, is_link: bool) -> Option<u16> {
            self.now += Duration::from_millis(1);
            let mut activity = Activity::new(([192, 0, 2, host], port).into(), self.now);
            activity.hear(is_link, self.now);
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
        table.now += 100 * SENDING;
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
        table.now += 2 * SENDING;
        table.connections[0].hear(true, table.now);
        assert_eq!(table.connect(1, 1001, false), None);
        assert_eq!(table.connect(1, 1002, true), Some(1));
    }
}
