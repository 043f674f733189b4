//! Detects the byte order of each link's hit words, which no header states.
//!
//! EVIO libraries byte-swap everything except the hit words. Read in the wrong order, about half of the words
//! are impossible, and the rest look like hits. After a link's first hit, frames are therefore held back
//! until a few of the link's words have shown the order.

use readout_api::notice_queue::NoticeKind;
use readout_data::Slice;
use readout_wire::ByteOrder;
use readout_wire::hit_word::{HitWord, Port, TICK_NS};
use readout_wire::time_slice::{LinkId, Module};

use super::slice_pool::SlicePool;
use crate::frame_builder::MAX_LINKS;

/// The byte order of a link's hit words, relative to the order that was assumed when they were stored.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Decision {
    Undecided,
    AsStored,
    Swapped,
}

/// How many of one link's hit words are valid in each byte order.
struct WordCounts {
    link: LinkId,
    /// The number of words that are valid hits only in the order in which they were stored.
    valid_as_stored: u32,
    /// The number of words that are valid hits only when swapped.
    valid_if_swapped: u32,
    /// The number of words that are valid hits in both orders.
    valid_in_both: u32,
    /// Among the first words that are valid in both orders, how many have a small charge only when swapped.
    small_if_swapped: u32,
    decision: Decision,
}

impl WordCounts {
    fn new(link: LinkId) -> Self {
        Self {
            link,
            valid_as_stored: 0,
            valid_if_swapped: 0,
            valid_in_both: 0,
            small_if_swapped: 0,
            decision: Decision::Undecided,
        }
    }

    /// Counts a word that is a valid hit in both orders. Returns true, at most once, if such words look like
    /// swapped hits with small charges. A pulser could send the same words, so this is only a reason to warn.
    fn count_ambiguous(&mut self, word: u32) -> bool {
        const ENOUGH_WORDS: u32 = 64;
        /// A hit with a charge below this is valid in both byte orders. A higher charge can set the bit that
        /// makes the swapped word invalid.
        const SMALL_CHARGE: u32 = 128;
        let is_small = |word| u32::from(HitWord(word).charge()) < SMALL_CHARGE;
        self.valid_in_both = self.valid_in_both.saturating_add(1);
        if self.valid_in_both > ENOUGH_WORDS {
            return false;
        }
        self.small_if_swapped += u32::from(is_small(word.swap_bytes()) && !is_small(word));
        self.valid_in_both == ENOUGH_WORDS
            && self.valid_as_stored + self.valid_if_swapped == 0
            && self.small_if_swapped > ENOUGH_WORDS / 4 * 3
    }

    /// Decides the byte order, if enough words have been counted. It takes more words to decide on swapping
    /// than against it, because one flipped bit can make a word look swapped.
    fn decide(&self) -> Decision {
        match (self.valid_as_stored, self.valid_if_swapped) {
            (0, 4..) => Decision::Swapped,
            (stored, swapped @ 16..) if swapped > 8 * stored => Decision::Swapped,
            (2.., 0) | (8.., _) => Decision::AsStored,
            _ => Decision::Undecided,
        }
    }
}

/// Detects and corrects the byte order of hit words, link by link.
pub struct HitOrderDetector {
    links: Vec<WordCounts>,
    frame_ticks: u32,
    /// Whether the order comes from a setting, in which case no doubt about it is reported.
    is_set_by_user: bool,
    /// After a new link's first hit, frames are held back until at most this many more slices have arrived.
    max_wait_slices: usize,
    /// How many more slices may arrive before frames are no longer held back.
    wait_slices_left: usize,
    /// Whether any slice may need [correcting](Self::correct).
    may_need_correction: bool,
}

impl HitOrderDetector {
    pub fn new(frame_ns: u32, is_set_by_user: bool, max_wait_slices: usize) -> Self {
        let links = Vec::with_capacity(2 * MAX_LINKS);
        Self {
            links,
            frame_ticks: frame_ns / TICK_NS,
            is_set_by_user,
            max_wait_slices,
            wait_slices_left: 0,
            may_need_correction: false,
        }
    }

    /// Forgets every link, because the data that follows may have been written by another program.
    pub fn forget(&mut self) {
        self.links.clear();
    }

    /// Whether frames should be held back until more hit words have been seen.
    #[inline]
    pub fn is_waiting_for_words(&self) -> bool {
        self.wait_slices_left > 0
    }

    /// Examines a slice's hit words, unless the order of its link is already decided.
    #[inline]
    pub fn observe(&mut self, slice: &Slice, pool: &SlicePool) {
        self.wait_slices_left = self.wait_slices_left.saturating_sub(1);
        let view = slice.view();
        if view.payload_words() == 0 {
            return;
        }
        let index = self.links.iter().position(|counts| counts.link == view.link());
        if index.is_none_or(|index| self.links[index].decision == Decision::Undecided) {
            self.count_words(index, slice, pool);
        }
    }

    /// Counts a slice's hit words in `self.links[index]`, or in a new entry if `index` is `None`. Then tries
    /// to decide the link's byte order.
    #[cold]
    fn count_words(&mut self, index: Option<usize>, slice: &Slice, pool: &SlicePool) {
        /// The most words that are examined in one slice.
        const MAX_WORDS: usize = 256;
        let view = slice.view();
        let is_fadc = |tag| Port::new(tag).is_some_and(|port| view.module(port) == Module::Fadc);
        let payloads = view.payloads().filter(|payload| is_fadc(payload.tag));
        let mut words = payloads.flat_map(|payload| payload.hits.iter()).take(MAX_WORDS).peekable();
        if words.peek().is_none() || (index.is_none() && self.links.len() == self.links.capacity()) {
            return;
        }
        let index = index.unwrap_or_else(|| {
            let link = view.link();
            self.links.push(WordCounts::new(link));
            self.wait_slices_left = self.max_wait_slices;
            self.links.len() - 1
        });
        let counts = &mut self.links[index];
        let is_hit = |word| HitWord(word).tick() < self.frame_ticks;
        for word in words {
            counts.valid_as_stored += u32::from(is_hit(word) && !is_hit(word.swap_bytes()));
            counts.valid_if_swapped += u32::from(!is_hit(word) && is_hit(word.swap_bytes()));
            if is_hit(word)
                && is_hit(word.swap_bytes())
                && counts.count_ambiguous(word)
                && !self.is_set_by_user
            {
                pool.context
                    .queue_notice(NoticeKind::AmbiguousOrder(counts.link, slice.hit_order.other()), 1);
            }
        }
        counts.decision = counts.decide();
        if counts.decision == Decision::Swapped {
            pool.context.queue_notice(NoticeKind::HitOrder(counts.link, slice.hit_order.other()), 1);
        }
        let is_doubtful =
            |link: &WordCounts| link.decision != Decision::AsStored && link.valid_if_swapped > 0;
        self.may_need_correction = self.links.iter().any(is_doubtful);
        if self.links.iter().all(|counts| counts.decision != Decision::Undecided) {
            self.wait_slices_left = 0;
        }
    }

    /// Swaps the hit words of the slices whose links need it. If a link's order seems wrong but is undecided,
    /// its slices are only marked as doubtful.
    #[inline]
    pub fn correct<'a>(&self, slices: impl IntoIterator<Item = &'a mut Slice>, pool: &mut SlicePool) {
        if !self.may_need_correction {
            return;
        }
        for slice in slices {
            let Some(counts) = self.links.iter().find(|counts| counts.link == slice.view().link()) else {
                continue;
            };
            match counts.decision {
                Decision::Swapped => {
                    slice.bytes = pool.store_with_hits_in(&slice.view(), ByteOrder::Little);
                    slice.hit_order = slice.hit_order.other();
                }
                Decision::Undecided if !self.is_set_by_user => {
                    slice.is_order_doubtful = counts.valid_if_swapped > counts.valid_as_stored;
                }
                Decision::Undecided | Decision::AsStored => {}
            }
        }
    }
}
