//! Finds the byte order of each link's hit words, which no header gives.
//!
//! EVIO libraries swap everything but the hit words. Read in the wrong order, about half of the words are
//! impossible and the rest pass for hits. So frames are held back from a link's first hit until a few of its
//! words have shown the order.

use readout_api::notice::NoticeKind;
use readout_data::Slice;
use readout_wire::ByteOrder;
use readout_wire::hit::{HitWord, Port, TICK_NS};
use readout_wire::slice::{LinkId, Module};

use super::keeper::Keeper;
use crate::builder::MAX_LINKS;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Undecided,
    AsKept,
    Swapped,
}

struct Evidence {
    link: LinkId,
    /// The words that are hits only as they were kept, and those that are only once swapped.
    for_kept: u32,
    for_swapped: u32,
    /// The words that are hits either way, and those of them whose charge is small only once swapped.
    for_both: u32,
    small_if_swapped: u32,
    verdict: Verdict,
}

impl Evidence {
    fn new(link: LinkId) -> Self {
        Self {
            link,
            for_kept: 0,
            for_swapped: 0,
            for_both: 0,
            small_if_swapped: 0,
            verdict: Verdict::Undecided,
        }
    }

    /// Counts a word that is a hit in both orders. Says, once, whether such words look like swapped ones with
    /// small charges. A pulser could give the same, so this proves nothing.
    fn count_ambiguous(&mut self, word: u32) -> bool {
        const ENOUGH_WORDS: u32 = 64;
        /// Such a charge leaves clear the bit that is impossible in the other order.
        const SMALL_CHARGE: u32 = 128;
        let is_small = |word| u32::from(HitWord(word).charge()) < SMALL_CHARGE;
        self.for_both = self.for_both.saturating_add(1);
        if self.for_both > ENOUGH_WORDS {
            return false;
        }
        self.small_if_swapped += u32::from(is_small(word.swap_bytes()) && !is_small(word));
        self.for_both == ENOUGH_WORDS
            && self.for_kept + self.for_swapped == 0
            && self.small_if_swapped > ENOUGH_WORDS / 4 * 3
    }

    /// A flipped bit can give a stray vote for swapping, and the expected order needs less proof than the
    /// other.
    fn judge(&self) -> Verdict {
        match (self.for_kept, self.for_swapped) {
            (0, 4..) => Verdict::Swapped,
            (kept, swapped @ 16..) if swapped > 8 * kept => Verdict::Swapped,
            (2.., 0) | (8.., _) => Verdict::AsKept,
            _ => Verdict::Undecided,
        }
    }
}

pub struct HitOrders {
    links: Vec<Evidence>,
    frame_ticks: u32,
    /// Whether the user has said what the order is.
    is_given: bool,
    /// The most slices that frames are held for, and how many of those are left.
    hold_slices: usize,
    hold_left: usize,
    /// Whether any slice may need [correcting](Self::correct).
    has_doubts: bool,
}

impl HitOrders {
    pub fn new(frame_ns: u32, is_given: bool, hold_slices: usize) -> Self {
        let links = Vec::with_capacity(2 * MAX_LINKS);
        Self {
            links,
            frame_ticks: frame_ns / TICK_NS,
            is_given,
            hold_slices,
            hold_left: 0,
            has_doubts: false,
        }
    }

    /// Forgets every link, since what follows was written by someone else.
    pub fn forget(&mut self) {
        self.links.clear();
    }

    /// Whether frames should wait for more words.
    #[inline]
    pub fn is_holding(&self) -> bool {
        self.hold_left > 0
    }

    #[inline]
    pub fn observe(&mut self, slice: &Slice, keeper: &Keeper) {
        self.hold_left = self.hold_left.saturating_sub(1);
        let view = slice.view();
        if view.payload_words() == 0 {
            return;
        }
        let index = self.links.iter().position(|evidence| evidence.link == view.link());
        if index.is_none_or(|index| self.links[index].verdict == Verdict::Undecided) {
            self.weigh(index, slice, keeper);
        }
    }

    #[cold]
    fn weigh(&mut self, index: Option<usize>, slice: &Slice, keeper: &Keeper) {
        /// If so many words of a slice fit both orders, the rest are not looked at.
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
            self.links.push(Evidence::new(link));
            self.hold_left = self.hold_slices;
            self.links.len() - 1
        });
        let evidence = &mut self.links[index];
        let is_hit = |word| HitWord(word).tick() < self.frame_ticks;
        for word in words {
            evidence.for_kept += u32::from(is_hit(word) && !is_hit(word.swap_bytes()));
            evidence.for_swapped += u32::from(!is_hit(word) && is_hit(word.swap_bytes()));
            if is_hit(word) && is_hit(word.swap_bytes()) && evidence.count_ambiguous(word) && !self.is_given {
                keeper
                    .context
                    .queue_notice(NoticeKind::AmbiguousOrder(evidence.link, slice.hit_order.other()), 1);
            }
        }
        evidence.verdict = evidence.judge();
        if evidence.verdict == Verdict::Swapped {
            keeper.context.queue_notice(NoticeKind::HitOrder(evidence.link, slice.hit_order.other()), 1);
        }
        let is_doubtful = |link: &Evidence| link.verdict != Verdict::AsKept && link.for_swapped > 0;
        self.has_doubts = self.links.iter().any(is_doubtful);
        if self.links.iter().all(|evidence| evidence.verdict != Verdict::Undecided) {
            self.hold_left = 0;
        }
    }

    /// Swaps the hit words of the slices that need it. If there are too few words to be sure, it marks them.
    #[inline]
    pub fn correct<'a>(&self, slices: impl IntoIterator<Item = &'a mut Slice>, keeper: &mut Keeper) {
        if !self.has_doubts {
            return;
        }
        for slice in slices {
            let Some(evidence) = self.links.iter().find(|evidence| evidence.link == slice.view().link())
            else {
                continue;
            };
            match evidence.verdict {
                Verdict::Swapped => {
                    slice.bytes = keeper.store_with_hits_in(&slice.view(), ByteOrder::Little);
                    slice.hit_order = slice.hit_order.other();
                }
                Verdict::Undecided if !self.is_given => {
                    slice.is_order_doubtful = evidence.for_swapped > evidence.for_kept;
                }
                Verdict::Undecided | Verdict::AsKept => {}
            }
        }
    }
}
