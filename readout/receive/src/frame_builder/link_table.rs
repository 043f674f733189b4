//! The builder's table of links, and the rules by which a link is admitted to it or replaced.

use readout_data::StrayReason;

use super::link::{Link, LinkKey};
use super::{ExpectedLinks, MAX_LINKS, SliceAccount};

/// The most links in the table, including those that no frame waits for yet. An aggregated frame has room for
/// no more slices than this.
const MAX_KNOWN_LINKS: usize = 127;

/// The links that the builder knows: *members*, which frames wait for, and *candidates*, which have sent only
/// one slice.
pub struct LinkTable<S> {
    pub expected: ExpectedLinks,
    /// Every link, sorted by key, so that the order of a frame's slices does not depend on which sent first.
    pub all: Vec<Link<S>>,
    /// The number of slices for which a link's queues are allocated when it becomes a member.
    queue_capacity: usize,
    /// The links that have been refused in this run, because the table already had all the links it expects.
    surplus: Vec<LinkKey>,
}

impl<S> LinkTable<S> {
    pub fn new(expected: ExpectedLinks, queue_capacity: usize) -> Self {
        let mut all = Vec::with_capacity(MAX_KNOWN_LINKS);
        if let ExpectedLinks::Named(named) = &expected {
            for &id in named {
                let mut link = Link::new(LinkKey { id, twin: 0 });
                link.make_member(queue_capacity);
                all.push(link);
            }
            all.sort_by_key(|link| link.key);
        }
        Self { expected, all, queue_capacity, surplus: Vec::with_capacity(MAX_LINKS) }
    }

    pub fn members(&self) -> usize {
        self.all.iter().filter(|link| link.is_member()).count()
    }

    /// How many links frames wait for, not counting those with the id [`LinkKey::UNNAMED`].
    pub fn named_members(&self) -> usize {
        self.all.iter().filter(|link| link.is_member() && link.key.id != LinkKey::UNNAMED).count()
    }

    /// How many links have sent a slice of this run.
    pub fn with_data(&self) -> usize {
        self.all.iter().filter(|link| link.has_data()).count()
    }

    /// How many more links may become members.
    pub fn vacancies(&self) -> usize {
        self.expected.max_members() - self.members()
    }

    #[inline]
    pub fn contains(&self, key: LinkKey) -> bool {
        self.search(key).is_ok()
    }

    #[inline]
    fn search(&self, key: LinkKey) -> Result<usize, usize> {
        // With a few links, a scan is quicker, since their slices come in turn and its branches are
        // predicted.
        if let Some(index) = self.all.iter().take(8).position(|link| link.key == key) {
            return Ok(index);
        }
        self.all.binary_search_by_key(&key, |link| link.key)
    }

    /// Returns the link that a slice with this key belongs to, or `None` if the table has no room for it.
    #[inline(always)]
    pub fn find_or_admit(
        &mut self,
        key: LinkKey,
        is_run_open: bool,
        account: &mut SliceAccount<S>,
    ) -> Option<&mut Link<S>> {
        let index = match self.search(key) {
            Ok(index) if self.all[index].is_member() => index,
            _ => self.admit(key, is_run_open, account)?,
        };
        Some(&mut self.all[index])
    }

    /// Makes frames wait for a link that has not sent anything yet.
    pub fn add_member(&mut self, key: LinkKey, account: &mut SliceAccount<S>) {
        // The first call makes the link a candidate, and the second makes it a member.
        for _ in 0..2 {
            self.find_or_admit(key, false, account);
        }
    }

    /// Adds an unknown link as a candidate, or promotes a candidate to a member, which frames wait for.
    /// Returns the link's index, or `None` if the table has no room for it.
    #[cold]
    fn admit(&mut self, key: LinkKey, is_run_open: bool, account: &mut SliceAccount<S>) -> Option<usize> {
        match (self.search(key), self.replaceable_member(key, is_run_open)) {
            (Ok(candidate), _) if self.vacancies() > 0 => {
                let link = &mut self.all[candidate];
                link.make_member(self.queue_capacity);
                link.is_join_unreported = is_run_open && self.expected.is_any() && key.id != LinkKey::UNNAMED;
            }
            // The new link takes over the frame counter of the link that it replaces. Its slices then show
            // whether it continues or restarts that count, as with any link that reconnects.
            (Ok(candidate), Some(replaced)) => {
                self.all[replaced].key = key;
                self.all[replaced].slices.inherited = self.all[candidate].slices.suspect.take();
                self.remove_surplus(candidate, account);
                self.all.sort_unstable_by_key(|link| link.key);
            }
            (Ok(candidate), None) => self.remove_surplus(candidate, account),
            (Err(_), None) if self.vacancies() == 0 => {}
            (Err(index), _) => {
                self.all.insert(index, Link::new(key));
                if self.all.len() == MAX_KNOWN_LINKS {
                    let other = self.all.iter().position(|link| !link.is_member() && link.key != key)?;
                    self.remove_surplus(other, account);
                }
            }
        }
        let index = self.search(key).ok();
        if index.is_none() && !self.surplus.contains(&key) && self.surplus.len() < MAX_LINKS {
            self.surplus.push(key);
        }
        index
    }

    /// Finds a member link that the link `key` may replace: one whose connection has closed, or whose run is
    /// over. Links are replaced only with [`ExpectedLinks::Count`].
    fn replaceable_member(&self, key: LinkKey, is_run_open: bool) -> Option<usize> {
        if !matches!(self.expected, ExpectedLinks::Count(_)) {
            return None;
        }
        // A link that was refused earlier in this run must not replace one that has sent End. Its last slices
        // would prolong the finished run.
        let may_follow_end = !is_run_open || !self.surplus.contains(&key);
        let has_left = |link: &Link<S>| {
            if link.sender.has_ended() {
                may_follow_end && (link.sender.is_closed() || !is_run_open)
            } else {
                link.sender.is_closed()
            }
        };
        self.all.iter().position(|link| link.is_member() && has_left(link))
    }

    /// Removes a link that did not become a member, and sets its slices aside as surplus.
    fn remove_surplus(&mut self, index: usize, account: &mut SliceAccount<S>) {
        self.all.remove(index).slices.set_aside_all(StrayReason::Surplus, account);
    }

    /// For each link that `is_chosen` selects, accepts or sets aside the slices whose frame numbers are in
    /// doubt. Call it when those links will send no more slices that could settle the doubt.
    pub fn resolve_undecided(
        &mut self,
        is_chosen: impl Fn(&Link<S>) -> bool,
        next_frame: u64,
        account: &mut SliceAccount<S>,
    ) {
        let mut vacancies = self.vacancies();
        // With `ExpectedLinks::Any`, a link that has sent only one slice becomes a member only if no link has
        // more than two slices queued.
        let needs_two_slices =
            self.expected.is_any() && self.all.iter().any(|link| link.slices.accepted.len() > 2);
        let newest = self.all.iter().filter_map(|link| link.counter.newest()).max();
        for link in self.all.iter_mut().filter(|link| is_chosen(link)) {
            let suspect = link.slices.suspect.as_ref().map(|suspect| suspect.number);
            if let Some(only_frame) = suspect.filter(|&number| !link.is_member() && number >= next_frame) {
                // Keep the link's only slice. It goes into its frame when that frame is built.
                if needs_two_slices && Some(only_frame) <= newest {
                    continue;
                }
                if !needs_two_slices && vacancies > 0 {
                    link.make_member(self.queue_capacity);
                    vacancies -= 1;
                }
            }
            if !link.is_member() {
                let reason = if vacancies > 0 { StrayReason::Late } else { StrayReason::Surplus };
                link.slices.set_aside_all(reason, account);
            } else if !link.has_restarted() {
                link.accept_suspect(next_frame, account);
                link.accept_rewound(next_frame, account);
            }
        }
    }

    /// Returns the number of the lowest queued frame. First it accepts each slice with an unconfirmed number,
    /// if the other links have reached that number.
    pub fn lowest_frame(&mut self, next_frame: u64, account: &mut SliceAccount<S>) -> u64 {
        let lowest_queued = |all: &[Link<S>]| {
            all.iter().filter_map(|link| link.slices.accepted.front()).map(|slice| slice.number).min()
        };
        let lowest = lowest_queued(&self.all).unwrap_or(next_frame);
        if self.all.iter().all(|link| link.slices.suspect.is_none()) {
            return lowest;
        }
        let has_vacancy = self.vacancies() > 0;
        for link in self.all.iter_mut().filter(|link| link.is_member() || has_vacancy) {
            if link.slices.suspect.as_ref().is_some_and(|suspect| suspect.number <= lowest) {
                link.accept_suspect(next_frame, account);
            }
        }
        lowest_queued(&self.all).unwrap_or(lowest)
    }

    /// Starts the next run, with the slices that the restarted links have already sent for it. If that run
    /// has already had an End event, returns the event's count of frames.
    pub fn switch_to_next_run(&mut self, account: &mut SliceAccount<S>) -> Option<u32> {
        let is_named = matches!(self.expected, ExpectedLinks::Named(_));
        let mut frames_sent = None;
        self.surplus.clear();
        self.all.retain_mut(|link| {
            frames_sent = frames_sent.max(link.sender.next_run_frames_sent.take());
            link.switch_to_next_run(is_named, account);
            link.is_member() || link.counter.is_in_previous_run()
        });
        frames_sent
    }
}
