//! The way from scanned tokens to batches of frames, whether the bytes came from a link or a file.

use std::io;
use std::time::Instant;

use readout_api::counters;
use readout_api::link_alarm::Alarm;
use readout_api::notice::{DamageHint, NoticeKind};
use readout_api::{Context, Share};
use readout_data::{Slice, StrayReason};
use readout_runtime::Counter;
use readout_wire::control::Control;
use readout_wire::demux::Sender;
use readout_wire::reassembly::Losses;
use readout_wire::scan::Token;
use readout_wire::slice::{LinkId, TimeSlice};
use readout_wire::{ByteOrder, Damage, Words};

use super::batcher::{Batcher, Out};
use super::hit_order::HitOrders;
use super::keeper::{Keeper, Origin};
use super::numbering::Numbering;
use crate::builder::{Builder, ExpectedLinks, Limits, LinkKey, NumberedSlice, Step};

/// After so many wrong timestamps with no right one between, it is the sender's way and not damage.
const MISTIMED_PROOF: u32 = 8;

/// What the builder is given.
pub enum Entry {
    Slice(Numbered),
    /// A link that an aggregator had no slice from.
    Link(LinkKey),
    /// With the ROC whose record held it.
    Control(Control, Option<u16>),
}

/// A slice that has been kept, and its place in the stream.
pub struct Numbered {
    pub key: LinkKey,
    rank: u64,
    fingerprint: u64,
    is_faulty: bool,
    slice: Slice,
}

impl Entry {
    pub fn rank(&self) -> Option<u64> {
        if let Self::Slice(slice) = self { Some(slice.rank) } else { None }
    }
}

struct Tallies {
    strangers: Counter,
    flagged: Counter,
    other_events: Counter,
    repeated_segments: Counter,
    incomplete_records: Counter,
    repeated: Counter,
    late: Counter,
    conflicting: Counter,
    surplus: Counter,
    unbuilt: Counter,
    foreign: Counter,
    alarms: Counter,
    links_apart: Counter,
    absences: Counter,
}

pub struct Intake {
    pub builder: Builder<Slice>,
    pub batcher: Batcher,
    pub keeper: Keeper,
    pub numbering: Numbering,
    hit_order: Option<ByteOrder>,
    hit_orders: HitOrders,
    /// Whether a frame that an earlier builder marked as faulty is partial here too.
    pub believes_error_bits: bool,
    /// Whether a run that ends with no End has lost its tail, as it has unless we are the ones to stop.
    pub expects_end: bool,
    /// Whether the data is from one of our recorded runs.
    pub is_recorded_run: bool,
    /// The wrong timestamps since the last right one, until that has been remarked on.
    mistimed: Option<u32>,
    /// The time of the last receive; `None` for files.
    pub now: Option<Instant>,
    /// The slices and control events so far, but for those of surplus links.
    pub taken: u64,
    /// The [`work`] of the slices since the owner last took this count.
    pub work: usize,
    /// The links in the aggregated frame that is being read, and whether it is marked as faulty.
    aggregate: Option<bool>,
    aggregated: Vec<(LinkId, u32)>,
    legacy: Vec<u8>,
    tallies: Tallies,
}

impl Intake {
    pub fn new(
        roster: ExpectedLinks,
        limits: Limits,
        numbering: Numbering,
        share: Share,
        hit_order: Option<ByteOrder>,
        context: &Context,
    ) -> io::Result<Self> {
        Ok(Self {
            builder: Builder::new(roster, limits),
            batcher: Batcher::new(numbering.frame_ns, share, context),
            keeper: Keeper::new(super::pool_bytes(limits.buffer_bytes), context)?,
            hit_orders: HitOrders::new(
                numbering.frame_ns,
                hit_order.is_some(),
                limits.lead_frames.min(1 << 16),
            ),
            numbering,
            hit_order,
            believes_error_bits: true,
            expects_end: true,
            is_recorded_run: false,
            mistimed: Some(0),
            now: None,
            taken: 0,
            work: 0,
            aggregate: None,
            aggregated: Vec::with_capacity(128),
            legacy: Vec::with_capacity(1 << 20),
            tallies: Tallies {
                strangers: context.counter(counters::IGNORED_STRANGER_NOISE),
                flagged: context.counter(counters::SLICES_FLAGGED),
                other_events: context.counter(counters::IGNORED_OTHER_EVENTS),
                repeated_segments: context.counter(counters::UDP_REPEATED_SEGMENTS),
                incomplete_records: context.counter(counters::UDP_INCOMPLETE_RECORDS),
                repeated: context.counter(counters::SLICES_REPEATED),
                late: context.counter(counters::SLICES_LATE),
                conflicting: context.counter(counters::SLICES_CONFLICTING),
                surplus: context.counter(counters::SLICES_SURPLUS),
                unbuilt: context.counter(counters::SLICES_UNBUILT),
                foreign: if share.of > 1 {
                    context.counter(counters::SLICES_FOREIGN)
                } else {
                    Counter::default()
                },
                alarms: context.counter(counters::LINK_CHANGES),
                links_apart: context.counter(counters::LINKS_APART),
                absences: context.counter(counters::LINK_ABSENCES),
            },
        })
    }

    /// Forgets the links, for data that has nothing to do with what came before. No run may be open.
    pub fn start_afresh(&mut self, roster: ExpectedLinks, limits: Limits) {
        self.builder = Builder::new(roster, limits);
        self.hit_orders.forget();
        self.numbering.restart();
        self.leave_aggregate();
    }

    /// Notes that what comes next is not of the aggregated frame that was read last.
    pub fn leave_aggregate(&mut self) {
        self.aggregate = None;
        self.aggregated.clear();
    }

    #[inline]
    pub fn token(&mut self, out: Out<'_, '_>, sender: Sender, origin: Origin, offset: u64, token: Token<'_>) {
        if let Some(entry) = self.read(sender, origin, offset, token) {
            self.enter(out, sender.id, entry);
        }
    }

    /// Deals with a token, unless it is one whose order matters to the builder.
    #[inline(always)]
    pub fn read(&mut self, sender: Sender, origin: Origin, offset: u64, token: Token<'_>) -> Option<Entry> {
        match token {
            Token::Slice(slice) => {
                let is_nameless = slice.link().roc == 0 && slice.payloads().next().is_none();
                let id = if is_nameless { LinkKey::UNNAMED } else { slice.link() };
                let twin =
                    self.aggregated.iter().filter(|&&other| other == (id, slice.frame())).count() as u64;
                if self.aggregate.is_some() && self.aggregated.len() < self.aggregated.capacity() {
                    self.aggregated.push((id, slice.frame()));
                }
                return self.keep(LinkKey { id, twin }, &slice, self.hit_order, origin, offset);
            }
            Token::Legacy(frame) => {
                let mut bytes = std::mem::take(&mut self.legacy);
                bytes.clear();
                frame.write_slice(&mut bytes, self.numbering.frame_ns);
                // An empty frame names no ROC, so only the connection can name the link.
                let key = LinkKey { twin: sender.id + 1, ..LinkKey::default() };
                let slice = TimeSlice::parse(Words::new(&bytes, ByteOrder::Big)).ok();
                let entry = slice.and_then(|slice| self.keep(key, &slice, None, origin, offset));
                self.legacy = bytes;
                return entry;
            }
            Token::Control(control, roc) => {
                if let Control::Prestart { .. } = control {
                    self.numbering.restart();
                }
                return Some(Entry::Control(control, roc));
            }
            Token::Frame(header) => {
                self.builder.on_aggregated_frame();
                self.aggregate = Some(header.error);
                self.aggregated.clear();
            }
            Token::Handshake(_) if self.now.is_some() => {
                self.builder.on_handshake(sender.id);
                self.leave_aggregate();
            }
            Token::Block(_) | Token::Compressed(..) | Token::Handshake(_) | Token::Preamble => {
                self.leave_aggregate()
            }
            Token::Other => self.tallies.other_events.add(1),
            Token::Damage(_) if sender.is_stranger => {
                self.keeper.context.count_fault(
                    &self.tallies.strangers,
                    1,
                    NoticeKind::Stranger(origin.at(offset)),
                );
            }
            Token::Damage(damage) => {
                self.aggregated.clear();
                self.keeper.damaged(damage, origin.at(offset), None);
            }
        }
        None
    }

    #[inline(always)]
    fn keep(
        &mut self,
        key: LinkKey,
        slice: &TimeSlice<'_>,
        hit_order: Option<ByteOrder>,
        origin: Origin,
        offset: u64,
    ) -> Option<Entry> {
        if slice.is_filler() {
            return Some(Entry::Link(key));
        }
        self.tallies.flagged.add(slice.status().error().into());
        let taken_after_ns =
            self.now.map_or(0, |now| u32::try_from(now.elapsed().as_nanos()).unwrap_or(u32::MAX));
        let kept =
            Slice { arrived: self.now, taken_after_ns, ..self.keeper.keep(slice, hit_order, origin, offset) };
        self.hit_orders.observe(&kept, &self.keeper);
        let Some(sent) = self.numbering.sent(slice) else {
            self.note_mistimed(&kept);
            return self.set_aside_at_once(StrayReason::Mistimed, kept);
        };
        self.mistimed = self.mistimed.map(|_| 0);
        let Some(number) = sent.checked_add_signed(self.numbering.offset(slice.link())) else {
            return self.set_aside_at_once(StrayReason::Unbuilt, kept);
        };
        let Some(rank) = self.batcher.share.rank(number) else {
            return self.set_aside_at_once(StrayReason::Foreign, kept);
        };
        let is_faulty = self.aggregate == Some(true) && self.believes_error_bits;
        let fingerprint = fingerprint(number, slice.words());
        Some(Entry::Slice(Numbered { key, rank, fingerprint, is_faulty, slice: kept }))
    }

    #[cold]
    fn set_aside_at_once(&mut self, stray: StrayReason, slice: Slice) -> Option<Entry> {
        self.taken += 1;
        self.work += work(slice.bytes.len());
        self.builder.push_stray(stray, slice);
        None
    }

    #[cold]
    fn note_mistimed(&mut self, slice: &Slice) {
        let view = slice.view();
        let implied_ns = view.timestamp_ns().checked_div(view.frame().into());
        let is_frame_length =
            |ns: &u64| ns * u64::from(view.frame()) == view.timestamp_ns() && ns.is_multiple_of(32);
        let frame_ns = implied_ns.filter(|&ns| ns >= super::MIN_FRAME_NS.into()).filter(is_frame_length);
        self.keeper.damaged(Damage::Timestamp, slice.location(5), frame_ns.map(DamageHint::FrameLength));
        self.mistimed = self.mistimed.map(|count| count + u32::from(frame_ns.is_none()));
        if self.mistimed.take_if(|count| *count == MISTIMED_PROOF).is_some() {
            self.keeper.context.queue_notice(NoticeKind::Untimed(view.link()), 1);
        }
    }

    /// Gives the builder an entry from `sender`.
    #[inline(always)]
    pub fn enter(&mut self, out: Out<'_, '_>, sender: u64, entry: Entry) {
        match entry {
            Entry::Slice(Numbered { key, rank, fingerprint, is_faulty, slice }) => {
                if !self.builder.has_link(key) {
                    self.meet(out, &slice);
                }
                let bytes = slice.bytes.len();
                if self.builder.push(
                    sender,
                    key,
                    NumberedSlice::new(rank, fingerprint, bytes, is_faulty, slice),
                ) {
                    self.taken += 1;
                    self.work += work(bytes);
                }
            }
            Entry::Link(key) => self.builder.on_listed_link(key),
            Entry::Control(control, roc) => {
                // The builder sees one change of run at a time.
                if self.builder.has_restart() {
                    self.pump(out, usize::MAX);
                }
                self.builder.on_control(sender, control, roc);
                self.taken += 1;
            }
        }
    }

    /// Makes ready for a link's first slice, which must not be measured against a run that is over.
    #[cold]
    fn meet(&mut self, out: Out<'_, '_>, slice: &Slice) {
        if self.builder.has_restart() {
            self.pump(out, usize::MAX);
        } else if self.builder.new_link_starts_run() {
            self.builder.end_run();
            self.pump(out, usize::MAX);
            self.builder.forget_links();
        }
        if self.now.is_some() {
            self.builder.set_declared_links(slice.view().link().roc, slice.view().status().links());
        }
    }

    pub fn add_losses(&self, losses: Losses) {
        self.tallies.repeated_segments.add(losses.repeated_segments);
        self.tallies.incomplete_records.add(losses.incomplete_records);
    }

    /// Carries out the builder's decisions until it has done about `bytes` of [`work`].
    /// Says whether it ran out first.
    pub fn pump(&mut self, out: Out<'_, '_>, mut bytes: usize) -> bool {
        if self.hit_orders.is_holding() && bytes < usize::MAX && self.builder.can_wait() {
            return true;
        }
        loop {
            let step = self.builder.step(self.now);
            if let Some(Step::RunStart(number)) = step {
                self.batcher.start_run(out, number);
            }
            if !self.builder.account.strays.is_empty() || !self.builder.alarms.is_empty() {
                self.set_aside(out);
            }
            match step {
                Some(Step::Frame { number, complete }) => {
                    bytes = bytes
                        .saturating_sub(self.builder.built.iter().map(|slice| work(slice.bytes.len())).sum());
                    self.hit_orders.correct(&mut self.builder.built, &mut self.keeper);
                    self.batcher.frame(out, number, complete, &mut self.builder.built);
                }
                Some(Step::RunEnd(sent)) => {
                    if self.expects_end && sent.is_none() && !self.builder.has_end() {
                        self.batcher.note_missing_end();
                    }
                    self.batcher.end_run(out, sent.and_then(|sent| self.batcher.own(sent)));
                }
                Some(Step::RunStart(_) | Step::TakeStrays) => {}
                None => return true,
            }
            if bytes == 0 {
                return false;
            }
        }
    }

    #[cold]
    fn set_aside(&mut self, out: Out<'_, '_>) {
        let strays = self.builder.account.strays.iter_mut().map(|(_, slice)| slice);
        self.hit_orders.correct(strays, &mut self.keeper);
        let context = &self.keeper.context;
        let tallies = &self.tallies;
        for mut alarm in self.builder.alarms.drain(..) {
            let share = self.batcher.share;
            match &mut alarm {
                Alarm::GivenUp(_, rank) | Alarm::Restarted(_, rank) | Alarm::Returned(_, rank) => {
                    *rank = share.frame(*rank);
                }
                Alarm::Joined(_, rank) => {
                    *rank = share.frame(*rank);
                    tallies.absences.add(1);
                    self.batcher.withdraw(|standing| matches!(standing, Alarm::Fewer { .. }));
                }
                Alarm::Apart(skew) => {
                    // An operator divides a run at one frame number as sent, so offsets move its links' ends.
                    let moved = self.numbering.offset(skew.link.0) - self.numbering.offset(skew.reference.0);
                    if self.is_recorded_run && skew.now_ahead == moved {
                        continue;
                    }
                    skew.link.1 = share.frame(skew.link.1);
                    skew.reference.1 = share.frame(skew.reference.1);
                    tallies.links_apart.add(1);
                    self.batcher.uphold(alarm, &tallies.links_apart);
                }
                Alarm::Fewer { .. } => {
                    tallies.absences.add(1);
                    self.batcher.uphold(alarm, &tallies.absences);
                }
                Alarm::Absent { .. } => {}
            }
            tallies.alarms.add(1);
            context.queue_notice(NoticeKind::Alarm(alarm, self.batcher.run), 1);
        }
        for (stray, slice) in self.builder.account.strays.drain(..) {
            let count_fault =
                |counter| context.count_fault(counter, 1, NoticeKind::Stray(stray, slice.location(0)));
            match stray {
                StrayReason::Repeated => tallies.repeated.add(1),
                StrayReason::Late => count_fault(&tallies.late),
                StrayReason::Conflicting => count_fault(&tallies.conflicting),
                StrayReason::Surplus => count_fault(&tallies.surplus),
                StrayReason::Unbuilt => count_fault(&tallies.unbuilt),
                StrayReason::Foreign => count_fault(&tallies.foreign),
                StrayReason::Wild => self.keeper.damaged(Damage::Wild, slice.location(5), None),
                StrayReason::Mistimed => {}
            }
            if stray != StrayReason::Repeated && self.batcher.is_wanted() {
                self.batcher.stray(out, stray, slice);
            }
        }
    }
}

/// What a slice of `bytes` costs to pass on, in bytes.
fn work(bytes: usize) -> usize {
    512 + bytes
}

/// A mark that a slice shares with its repeats. It samples the content, so it costs the same at any size.
#[inline]
pub fn fingerprint(number: u64, words: Words<'_>) -> u64 {
    let samples = (1..=4).map(|quarter| words.get(quarter * (words.len() - 1) / 4).unwrap_or(0));
    let mix =
        |print: u64, word: u32| (print ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    samples.chain([words.len() as u32]).fold(number << 32, mix).wrapping_add(number) | 1
}
