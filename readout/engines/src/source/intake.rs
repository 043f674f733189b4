//! The way from scanned tokens to batches of frames, whether the bytes came from a link or a file.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use readout_runtime::{BytePool, Counter};
use readout_wire::hit::Port;
use readout_wire::links::Sender;
use readout_wire::reassembly::Losses;
use readout_wire::scan::Token;
use readout_wire::slice::{LinkId, Module, TimeSlice};
use readout_wire::{ByteOrder, Damage, Words};

use super::Share;
use super::batcher::{Batcher, Out};
use crate::Context;
use crate::builder::{Alarm, Builder, Item, Key, Limits, Roster, Step, Stray};
use crate::data::Slice;
use crate::notice::{FileId, Hint, Place, What};

/// Where tokens come from.
#[derive(Clone, Copy)]
pub enum Origin {
    File(FileId),
    Peer(SocketAddr),
}

impl Origin {
    pub fn at(self, offset: u64) -> Place {
        match self {
            Self::File(file) => Place::File(file, offset),
            Self::Peer(address) => Place::Peer(address, offset),
        }
    }
}

/// Keeps slices, and counts damage.
pub struct Keeper {
    pub context: Context,
    pool: BytePool,
    swapped: Vec<u8>,
    has_presumed: bool,
    damage: [Counter; Damage::ALL.len()],
}

impl Keeper {
    pub fn new(pool_bytes: usize, context: &Context) -> io::Result<Self> {
        let damage = Damage::ALL.map(|damage| context.counter(&format!("damage.{}", damage.name())));
        Ok(Self {
            context: context.clone(),
            pool: BytePool::new(pool_bytes)?,
            swapped: Vec::new(),
            has_presumed: false,
            damage,
        })
    }

    /// Makes the one copy of a slice that every engine shares. From here on, all words are big-endian.
    #[inline]
    pub fn keep(
        &mut self,
        slice: &TimeSlice<'_>,
        hit_order: Option<ByteOrder>,
        origin: Origin,
        offset: u64,
    ) -> Slice {
        let (mut bytes, order) = (slice.words().bytes(), slice.words().order());
        let hit_order = hit_order.unwrap_or(order);
        if [order, hit_order] != [ByteOrder::Big; 2] {
            let is_presumed = |port| slice.module(port) == Module::PresumedFadc;
            if !self.has_presumed
                && slice.payloads().filter_map(|payload| Port::new(payload.tag)).any(is_presumed)
            {
                self.has_presumed = true;
                self.context.post(What::PresumedFadc(origin.at(offset)), 1);
            }
            self.swapped.clear();
            slice.write(&mut self.swapped, hit_order);
            bytes = &self.swapped;
        }
        Slice {
            bytes: self.pool.store(bytes),
            hit_order,
            outline: slice.outline(),
            origin: if let Origin::File(file) = origin { Some((file, offset)) } else { None },
            arrived: None,
        }
    }

    pub fn damaged(&self, damage: Damage, place: Place, hint: Option<Hint>) {
        self.context.complain(&self.damage[damage as usize], 1, What::Damage(damage, place, hint));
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
}

pub struct Intake {
    pub builder: Builder<Slice>,
    pub batcher: Batcher,
    pub keeper: Keeper,
    hit_order: Option<ByteOrder>,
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
        roster: Roster,
        limits: Limits,
        frame_ns: u32,
        share: Share,
        hit_order: Option<ByteOrder>,
        context: &Context,
    ) -> io::Result<Self> {
        Ok(Self {
            builder: Builder::new(roster, limits),
            batcher: Batcher::new(frame_ns, share, context),
            keeper: Keeper::new(super::pool_bytes(limits.bytes), context)?,
            hit_order,
            now: None,
            taken: 0,
            work: 0,
            aggregate: None,
            aggregated: Vec::with_capacity(128),
            legacy: Vec::with_capacity(1 << 20),
            tallies: Tallies {
                strangers: context.counter("ignored.stranger_noise"),
                flagged: context.counter("slices.flagged"),
                other_events: context.counter("ignored.other_events"),
                repeated_segments: context.counter("udp.repeated_segments"),
                incomplete_records: context.counter("udp.incomplete_records"),
                repeated: context.counter("slices.repeated"),
                late: context.counter("slices.late"),
                conflicting: context.counter("slices.conflicting"),
                surplus: context.counter("slices.surplus"),
                unbuilt: context.counter("slices.unbuilt"),
                foreign: if share.of > 1 { context.counter("slices.foreign") } else { Counter::default() },
                alarms: context.counter("link_changes"),
            },
        })
    }

    #[inline]
    pub fn token(&mut self, out: Out<'_, '_>, sender: Sender, origin: Origin, offset: u64, token: Token<'_>) {
        match token {
            Token::Slice(slice) => {
                let is_nameless = slice.link().roc == 0 && slice.payloads().next().is_none();
                let id = if is_nameless { Key::NAMELESS } else { slice.link() };
                let twin =
                    self.aggregated.iter().filter(|&&other| other == (id, slice.frame())).count() as u64;
                if self.aggregate.is_some() && self.aggregated.len() < self.aggregated.capacity() {
                    self.aggregated.push((id, slice.frame()));
                }
                self.slice(sender, Key { id, twin }, &slice, self.hit_order, origin, offset);
            }
            Token::Legacy(frame) => {
                let mut bytes = std::mem::take(&mut self.legacy);
                bytes.clear();
                frame.write_slice(&mut bytes, self.batcher.frame_ns);
                if let Ok(slice) = TimeSlice::parse(Words::new(&bytes, ByteOrder::Big)) {
                    // An empty frame names no ROC, so only the connection can name the link.
                    self.slice(
                        sender,
                        Key { twin: sender.id + 1, ..Key::default() },
                        &slice,
                        None,
                        origin,
                        offset,
                    );
                }
                self.legacy = bytes;
            }
            Token::Frame(header) => {
                self.builder.note_aggregated();
                self.aggregate = Some(header.error);
                self.aggregated.clear();
            }
            Token::Block(_) | Token::Packed(..) | Token::Handshake(_) | Token::Preamble => {
                self.aggregate = None;
                self.aggregated.clear();
            }
            Token::Control(control, roc) => {
                // The builder sees one change of run at a time.
                if self.builder.has_restart() {
                    self.pump(out, usize::MAX);
                }
                self.builder.control(sender.id, control, roc);
                self.taken += 1;
            }
            Token::Other => self.tallies.other_events.add(1),
            Token::Damage(_) if sender.is_stranger => {
                self.keeper.context.complain(&self.tallies.strangers, 1, What::Stranger(origin.at(offset)));
            }
            Token::Damage(damage) => {
                self.aggregated.clear();
                self.keeper.damaged(damage, origin.at(offset), None);
            }
        }
    }

    #[inline]
    fn slice(
        &mut self,
        sender: Sender,
        key: Key,
        slice: &TimeSlice<'_>,
        hit_order: Option<ByteOrder>,
        origin: Origin,
        offset: u64,
    ) {
        if slice.is_filler() {
            return self.builder.note_link(key);
        }
        self.tallies.flagged.add(slice.status().error().into());
        let kept = Slice { arrived: self.now, ..self.keeper.keep(slice, hit_order, origin, offset) };
        let Some(number) = slice.wide_frame(self.batcher.frame_ns) else {
            let implied = slice.timestamp_ns().checked_div(slice.frame().into());
            let hint = implied.filter(|&ns| {
                ns * u64::from(slice.frame()) == slice.timestamp_ns() && ns % 32 == 0 && ns > 0
            });
            self.keeper.damaged(Damage::Timestamp, kept.place(5), hint.map(Hint::FrameLength));
            self.taken += 1;
            return self.builder.push_stray(Stray::Mistimed, kept);
        };
        let Some(rank) = self.batcher.share.rank(number) else {
            self.taken += 1;
            return self.builder.push_stray(Stray::Foreign, kept);
        };
        let (bytes, faulty) = (kept.bytes.len(), self.aggregate == Some(true));
        if self.builder.push(
            sender.id,
            key,
            Item::new(rank, print(number, slice.words()), bytes, faulty, kept),
        ) {
            self.taken += 1;
            self.work += work(bytes);
        }
    }

    pub fn add_losses(&self, losses: Losses) {
        self.tallies.repeated_segments.add(losses.repeated_segments);
        self.tallies.incomplete_records.add(losses.incomplete_records);
    }

    /// Carries out the builder's decisions until it has done about `bytes` of [`work`].
    /// Says whether it ran out first.
    pub fn pump(&mut self, out: Out<'_, '_>, mut bytes: usize) -> bool {
        loop {
            let step = self.builder.step(self.now);
            if let Some(Step::RunStart(number)) = step {
                self.batcher.start_run(out, number);
            }
            if !self.builder.aside.strays.is_empty() || !self.builder.alarms.is_empty() {
                self.set_aside(out);
            }
            match step {
                Some(Step::Frame { number, complete }) => {
                    bytes = bytes
                        .saturating_sub(self.builder.built.iter().map(|slice| work(slice.bytes.len())).sum());
                    self.batcher.frame(out, number, complete, &mut self.builder.built);
                }
                Some(Step::RunEnd(sent)) => {
                    self.batcher.end_run(out, sent.and_then(|sent| self.batcher.own(sent)))
                }
                Some(Step::RunStart(_) | Step::Strays) => {}
                None => return true,
            }
            if bytes == 0 {
                return false;
            }
        }
    }

    #[cold]
    fn set_aside(&mut self, out: Out<'_, '_>) {
        let (context, tallies) = (&self.keeper.context, &self.tallies);
        for mut alarm in self.builder.alarms.drain(..) {
            if let Alarm::GivenUp(_, rank) | Alarm::Restarted(_, rank) | Alarm::Returned(_, rank) = &mut alarm
            {
                *rank = self.batcher.share.frame(*rank);
            }
            tallies.alarms.add(1);
            context.post(What::Alarm(alarm, self.batcher.run), 1);
        }
        for (stray, slice) in self.builder.aside.strays.drain(..) {
            let complain = |counter| context.complain(counter, 1, What::Stray(stray, slice.place(0)));
            match stray {
                Stray::Repeated => tallies.repeated.add(1),
                Stray::Late => complain(&tallies.late),
                Stray::Conflicting => complain(&tallies.conflicting),
                Stray::Surplus => complain(&tallies.surplus),
                Stray::Unbuilt => complain(&tallies.unbuilt),
                Stray::Foreign => complain(&tallies.foreign),
                Stray::Wild => self.keeper.damaged(Damage::Wild, slice.place(5), None),
                Stray::Mistimed => {}
            }
            if stray != Stray::Repeated && self.batcher.is_open() {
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
fn print(number: u64, words: Words<'_>) -> u64 {
    let samples = (1..=4).map(|quarter| words.get(quarter * (words.len() - 1) / 4).unwrap_or(0));
    let mix =
        |print: u64, word: u32| (print ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    samples.chain([words.len() as u32]).fold(number << 32, mix).wrapping_add(number) | 1
}
