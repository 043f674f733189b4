//! One link's count of frames: which of its slices to believe, and when it has started again.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use readout_data::StrayReason;

use super::senders::Prestart;
use super::skew::Watch;
use super::{Aside, Item, Key, REORDER};

/// A link has restarted its count once this many slices in a row go over old ground.
const RESTART_PROOF: usize = 8;

/// How many recent slices are remembered, to tell a repeat from a new slice of the same number.
const PRINTS: usize = 1024;

/// How many of a link's holes are remembered, to tell a late slice from a restart.
const HOLES: usize = 64;

/// Why a link's slices belong to a later run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// Its count went back.
    Counted,
    /// It sent Prestart.
    Announced,
}

pub struct Link<S> {
    pub key: Key,
    /// Whether frames wait for it. Until its second slice it may be only a corrupt header.
    pub member: bool,
    /// Whether it has just become one, where frames are made of whichever links send.
    pub is_newcomer: bool,
    pub sender: u64,
    /// The last that its sender announced, and the one that its slices of this run came after.
    prestart: Option<Prestart>,
    pub run_prestart: Option<Prestart>,
    pub watch: Watch,
    /// An alarm about it has been raised, and not withdrawn.
    pub alarmed: bool,
    /// Believed and unbuilt, by rising number.
    pub queue: VecDeque<Item<S>>,
    /// A slice that jumped ahead, held until something confirms or contradicts it.
    pub suspect: Option<Item<S>>,
    /// Slices behind the link's own count: late ones, or the start of its next run.
    pub rewound: VecDeque<Item<S>>,
    pub restart: Option<Restart>,
    pub given_up: bool,
    pub ended: bool,
    pub closed: bool,
    /// The frames that it says it sent in its next run, if that has ended before this one has.
    pub sent_next: Option<u32>,
    /// The highest number believed, and the lowest.
    pub newest: Option<u64>,
    oldest: u64,
    /// The number of its last slice.
    last: Option<u64>,
    /// The others began a new run without it. Its count in the old one had come this far.
    pub left_at: Option<u64>,
    /// The first slice of the link that has just taken over this seat.
    pub inherited: Option<Item<S>>,
    holes: VecDeque<Range<u64>>,
    prints: Vec<u64>,
}

impl<S> Link<S> {
    pub fn new(key: Key) -> Self {
        Self {
            key,
            member: false,
            is_newcomer: false,
            sender: u64::MAX,
            prestart: None,
            run_prestart: None,
            watch: Watch::default(),
            alarmed: false,
            queue: VecDeque::new(),
            suspect: None,
            rewound: VecDeque::new(),
            restart: None,
            given_up: false,
            ended: false,
            closed: false,
            sent_next: None,
            newest: None,
            oldest: u64::MAX,
            last: None,
            left_at: None,
            inherited: None,
            holes: VecDeque::new(),
            prints: Vec::new(),
        }
    }

    /// Makes it a member, with all the memory that it should ever need for a backlog of `frames`.
    pub fn enrol(&mut self, frames: usize) {
        self.member = true;
        self.queue.reserve(frames);
        self.rewound.reserve(frames);
        self.holes.reserve(HOLES);
        self.prints.resize(PRINTS, 0);
    }

    /// Whether more of this run may come from it. A finished link may yet reconnect or be overtaken by its
    /// own datagrams, unless the others are `moving_on` to the next run.
    pub fn is_awaited(&self, moving_on: bool) -> bool {
        self.member && !self.given_up && self.restart.is_none() && !(moving_on && (self.ended || self.closed))
    }

    pub fn has_data(&self) -> bool {
        self.newest.is_some() || self.suspect.is_some()
    }

    /// From the lowest frame that it has sent of this run to the highest.
    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        Some(self.oldest..=self.newest?)
    }

    /// Whether it restarted its count while the others, which have reached `frame`, went on.
    pub fn is_alone(&self, frame: u64) -> bool {
        self.restart == Some(Restart::Counted)
            && self.newest.is_some_and(|newest| frame > newest + RESTART_PROOF as u64)
    }

    /// Notes who sends its next slice, and that sender's last Prestart.
    #[inline]
    pub fn hear_from(&mut self, sender: u64, prestart: Option<Prestart>, next: u64, aside: &mut Aside<S>) {
        if let Some(Prestart { run, .. }) = prestart.filter(|_| prestart != self.prestart) {
            // A link that reconnects may repeat its Prestart, and then only its count can tell what it means.
            if self.has_data() && (self.ended || self.prestart.is_some_and(|old| old.run != run)) {
                self.believe_suspect(next, aside);
                self.restart = Some(Restart::Announced);
            }
            (self.prestart, self.left_at) = (prestart, None);
            if self.restart.is_none() {
                self.run_prestart = prestart;
            }
        }
        (self.sender, self.closed) = (sender, false);
    }

    /// Sets aside everything that it holds.
    pub fn dismiss(&mut self, stray: StrayReason, aside: &mut Aside<S>) {
        let held = self.suspect.take().into_iter().chain(self.queue.drain(..)).chain(self.rewound.drain(..));
        held.for_each(|item| aside.put(stray, item));
    }

    /// Whether it has sent frame `next`, or so much after it that the frame is not merely delayed.
    pub fn has_settled(&self, next: Option<u64>) -> bool {
        self.queue.len() > REORDER as usize
            || self.queue.front().is_some_and(|item| Some(item.number) == next)
    }

    /// Forgets what it has sent, so that the same again is a new run and not a repeat.
    pub fn forget_prints(&mut self) {
        self.prints.fill(0);
    }

    /// Forgets the run, and takes what it had sent of the next one afresh.
    pub fn renew(&mut self, aside: &mut Aside<S>) {
        (self.newest, self.restart, self.given_up, self.alarmed) = (None, None, false, false);
        self.oldest = u64::MAX;
        self.watch = Watch::default();
        self.run_prestart = self.prestart;
        self.holes.clear();
        self.forget_prints();
        let rewound: Vec<_> = self.rewound.drain(..).collect();
        rewound.into_iter().for_each(|item| self.push(item, 0, aside));
    }

    /// Takes a slice. `next` is the first frame that has not been built.
    pub fn push(&mut self, mut item: Item<S>, next: u64, aside: &mut Aside<S>) {
        let number = item.number;
        item.is_in_sequence = self.last.replace(number) == number.checked_sub(1);
        if self.left_at.take().is_some_and(|old| (old..old + REORDER).contains(&number)) {
            self.left_at = Some(number);
            return aside.put(StrayReason::Unbuilt, item);
        }
        let last_rewound = self.rewound.back().map(|last| last.number);
        // A restarted count that merely overtakes the old one matches nothing. It must jump to the others'.
        let matches_others = Some(number) > self.newest && number + RESTART_PROOF as u64 >= next;
        if self.restart == Some(Restart::Counted)
            && matches_others
            && last_rewound.is_none_or(|last| number > last + 1)
        {
            self.restart = None;
            self.rewound.drain(..).for_each(|item| aside.put(StrayReason::Unbuilt, item));
        }
        if self.restart.is_some() {
            return self.rewound.push_back(item);
        }
        let same = |other: &Item<S>| other.print == item.print;
        if self.prints.get(number as usize % PRINTS) == Some(&item.print)
            || self.suspect.iter().chain(self.rewound.back()).any(same)
        {
            return aside.put(StrayReason::Repeated, item);
        }

        if self.newest.is_some_and(|newest| {
            number <= newest && (number < next || number + REORDER < newest || self.find(number).is_ok())
        }) {
            if last_rewound.is_some_and(|last| !(last + 1..last + REORDER).contains(&number)) {
                self.settle_rewound(next, aside);
            }
            self.rewound.push_back(item);
            // Slices that fill a hole are more likely late, and take more proof.
            let fills_hole = self.holes.iter().any(|hole| hole.contains(&self.rewound[0].number));
            if self.rewound.len() >= if fills_hole { REORDER as usize } else { RESTART_PROOF } {
                self.believe_suspect(next, aside);
                self.restart = Some(Restart::Counted);
            }
            return;
        }
        self.settle_rewound(next, aside);

        if self.suspect.as_ref().is_none_or(|suspect| number + REORDER >= suspect.number) {
            self.believe_suspect(next, aside);
        } else if let Some(wild) = self.suspect.take_if(|_| Some(number) > self.newest) {
            aside.put(StrayReason::Wild, wild);
        }
        if self.newest.is_none_or(|newest| number > newest + REORDER) {
            self.suspect = Some(item);
        } else {
            self.believe(item, next, aside);
        }
    }

    pub fn believe_suspect(&mut self, next: u64, aside: &mut Aside<S>) {
        if let Some(suspect) = self.suspect.take() {
            self.believe(suspect, next, aside);
        }
    }

    /// Decides that the rewound slices were no restart after all.
    pub fn settle_rewound(&mut self, next: u64, aside: &mut Aside<S>) {
        while let Some(item) = self.rewound.pop_front() {
            if item.number + REORDER < self.oldest {
                aside.put(StrayReason::Wild, item);
            } else {
                self.believe(item, next, aside);
            }
        }
    }

    fn believe(&mut self, item: Item<S>, next: u64, aside: &mut Aside<S>) {
        if let Some(print) = self.prints.get_mut(item.number as usize % PRINTS) {
            *print = item.print;
        }
        if let Some(newest) = self.newest.filter(|newest| item.number > newest + 1) {
            if self.holes.len() == HOLES {
                self.holes.pop_front();
            }
            self.holes.push_back(newest + 1..item.number);
        }
        (self.newest, self.oldest) = (self.newest.max(Some(item.number)), self.oldest.min(item.number));
        match self.find(item.number) {
            _ if item.number < next => aside.put(StrayReason::Late, item),
            Ok(index) if self.queue[index].print == item.print => aside.put(StrayReason::Repeated, item),
            // A short jump passes for disorder, until the slice that really has the number comes in its turn.
            Ok(index) if item.is_in_sequence && !self.queue[index].is_in_sequence => {
                aside.put(StrayReason::Wild, std::mem::replace(&mut self.queue[index], item));
            }
            Ok(_) => aside.put(StrayReason::Conflicting, item),
            Err(index) if index == self.queue.len() => self.queue.push_back(item),
            Err(index) => self.queue.insert(index, item),
        }
    }

    #[inline]
    fn find(&self, number: u64) -> Result<usize, usize> {
        if self.queue.back().is_none_or(|last| last.number < number) {
            return Err(self.queue.len());
        }
        self.queue.binary_search_by_key(&number, |item| item.number)
    }
}
