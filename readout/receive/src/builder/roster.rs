//! Which links make a frame.

use readout_data::StrayReason;
use readout_wire::slice::LinkId;

use super::link::Link;
use super::{Aside, Key};

/// The most links that frames are built from.
pub const MAX_LINKS: usize = 64;

/// Members and candidates together. An aggregated frame has room for no more slices.
const MAX_KNOWN: usize = 127;

/// The links that make a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Roster {
    /// The first so many to send.
    Count(usize),
    /// These.
    Named(Vec<LinkId>),
    /// As many as turn up.
    Open,
}

impl Roster {
    /// The most links that may be members.
    pub fn seats(&self) -> usize {
        match self {
            Self::Count(count) => *count,
            Self::Named(links) => links.len(),
            Self::Open => MAX_LINKS,
        }
    }
}

/// The members, and the candidates that have sent only one slice.
pub struct Links<S> {
    pub roster: Roster,
    /// In key order, so that the order of a frame's slices does not depend on who came first.
    pub all: Vec<Link<S>>,
    /// The slices that a member has room for from the start.
    backlog: usize,
    /// The links that there has been no place for in this run.
    surplus: Vec<Key>,
}

impl<S> Links<S> {
    pub fn new(roster: Roster, backlog: usize) -> Self {
        let mut all = Vec::with_capacity(MAX_KNOWN);
        if let Roster::Named(named) = &roster {
            all.extend(named.iter().map(|&id| Link::new(Key { id, twin: 0 })));
            all.iter_mut().for_each(|link| link.enrol(backlog));
            all.sort_by_key(|link| link.key);
        }
        Self { roster, all, backlog, surplus: Vec::with_capacity(MAX_LINKS) }
    }

    pub fn members(&self) -> usize {
        self.all.iter().filter(|link| link.member).count()
    }

    pub fn named_members(&self) -> usize {
        self.all.iter().filter(|link| link.member && link.key.id != Key::NAMELESS).count()
    }

    /// How many links have sent anything in this run.
    pub fn heard(&self) -> usize {
        self.all.iter().filter(|link| link.has_data()).count()
    }

    pub fn vacancies(&self) -> usize {
        self.roster.seats() - self.members()
    }

    /// The link that a slice with this key belongs to, if there is a place for it.
    #[inline]
    pub fn seat(&mut self, key: Key, is_run_open: bool, aside: &mut Aside<S>) -> Option<&mut Link<S>> {
        let index = match self.find(key) {
            Ok(index) if self.all[index].member => index,
            _ => self.admit(key, is_run_open, aside)?,
        };
        Some(&mut self.all[index])
    }

    /// Makes a link a member before it has sent anything.
    pub fn enrol(&mut self, key: Key, aside: &mut Aside<S>) {
        // The first time it is only a candidate.
        for _ in 0..2 {
            self.seat(key, false, aside);
        }
    }

    #[inline]
    pub fn knows(&self, key: Key) -> bool {
        self.find(key).is_ok()
    }

    #[inline]
    fn find(&self, key: Key) -> Result<usize, usize> {
        self.all.binary_search_by_key(&key, |link| link.key)
    }

    /// Makes a new link a candidate, and a candidate a member.
    #[cold]
    fn admit(&mut self, key: Key, is_run_open: bool, aside: &mut Aside<S>) -> Option<usize> {
        // A link that has hung up, or whose run is over, yields its seat. Its heir carries on its count,
        // and so is seen to continue it or to restart it like any link that reconnects.
        // But the last slices of a surplus link do not carry on a run that has had its End.
        let may_follow_end = !is_run_open || !self.surplus.contains(&key);
        let has_gone = |link: &Link<S>| match link.ended {
            true => link.member && may_follow_end && (link.closed || !is_run_open),
            false => link.member && link.closed,
        };
        let gone = self.all.iter().position(has_gone).filter(|_| matches!(self.roster, Roster::Count(_)));
        match (self.find(key), gone) {
            (Ok(index), _) if self.vacancies() > 0 => {
                self.all[index].enrol(self.backlog);
                self.all[index].is_newcomer =
                    is_run_open && self.roster == Roster::Open && key.id != Key::NAMELESS;
            }
            (Ok(index), Some(gone)) => {
                (self.all[gone].key, self.all[gone].inherited) = (key, self.all[index].suspect.take());
                self.all.remove(index).dismiss(StrayReason::Surplus, aside);
                self.all.sort_unstable_by_key(|link| link.key);
            }
            (Ok(index), None) => self.all.remove(index).dismiss(StrayReason::Surplus, aside),
            (Err(_), None) if self.vacancies() == 0 => {}
            (Err(index), _) => {
                self.all.insert(index, Link::new(key));
                if self.all.len() == MAX_KNOWN {
                    let other = self.all.iter().position(|link| !link.member && link.key != key)?;
                    self.all.remove(other).dismiss(StrayReason::Surplus, aside);
                }
            }
        }
        let index = self.find(key).ok();
        if index.is_none() && !self.surplus.contains(&key) && self.surplus.len() < MAX_LINKS {
            self.surplus.push(key);
        }
        index
    }

    /// Settles what was left open on the `chosen` links, whose data has come to an end.
    pub fn conclude(&mut self, chosen: impl Fn(&Link<S>) -> bool, next: u64, aside: &mut Aside<S>) {
        let mut vacancies = self.vacancies();
        // Where any number of links is allowed, one slice makes a member only if the others have few more.
        let is_strict = self.roster == Roster::Open && self.all.iter().any(|link| link.queue.len() > 2);
        let reached = self.all.iter().filter_map(|link| link.newest).max();
        for link in self.all.iter_mut().filter(|link| chosen(link)) {
            let only =
                link.suspect.as_ref().map(|only| only.number).filter(|&only| !link.member && only >= next);
            if is_strict && only.is_some() && only <= reached {
                continue;
            }
            if !is_strict && vacancies > 0 && only.is_some() {
                link.enrol(self.backlog);
                vacancies -= 1;
            }
            if link.member && link.restart.is_none() {
                link.believe_suspect(next, aside);
                link.settle_rewound(next, aside);
            } else if !link.member {
                link.dismiss(if vacancies > 0 { StrayReason::Late } else { StrayReason::Surplus }, aside);
            }
        }
    }

    /// The lowest frame that is waiting. A suspect that the other links have reached is no longer suspect.
    pub fn lowest(&mut self, next: u64, aside: &mut Aside<S>) -> u64 {
        let lowest =
            |all: &[Link<S>]| all.iter().filter_map(|link| link.queue.front()).map(|item| item.number).min();
        let reached = lowest(&self.all).unwrap_or(next);
        if self.all.iter().all(|link| link.suspect.is_none()) {
            return reached;
        }
        let has_vacancy = self.vacancies() > 0;
        for link in self.all.iter_mut().filter(|link| link.member || has_vacancy) {
            if link.suspect.as_ref().is_some_and(|suspect| suspect.number <= reached) {
                link.believe_suspect(next, aside);
            }
        }
        lowest(&self.all).unwrap_or(reached)
    }

    /// Starts the next run with what the restarted links have sent of it. Returns its count from End, if
    /// it has already ended.
    pub fn renew(&mut self, aside: &mut Aside<S>) -> Option<u32> {
        let is_named = matches!(self.roster, Roster::Named(_));
        let mut sent = None;
        self.surplus.clear();
        self.all.retain_mut(|link| {
            let stays = link.restart.is_some();
            if !stays {
                link.dismiss(StrayReason::Late, aside);
                // The rest of its old run may yet come, and must not be taken for the new one.
                link.left_at = link.newest.filter(|_| !link.ended).or(link.left_at);
                (link.ended, link.closed, link.member) = (false, false, is_named);
            }
            sent = sent.max(link.sent_next.take());
            link.renew(aside);
            link.member || link.left_at.is_some()
        });
        sent
    }
}
