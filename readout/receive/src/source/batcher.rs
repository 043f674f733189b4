//! Gathers built frames into batches, and keeps the account of frames.

use std::time::{Duration, Instant};

use readout_api::counters;
use readout_api::link_alarm::Alarm;
use readout_api::notice::NoticeKind;
use readout_api::{Context, RunRequest, Share};
use readout_data::{Frames, Slice, StrayReason};
use readout_runtime::{Counter, Draft, Outlet, Run, RunId};
use readout_wire::slice::LinkId;

use super::clock::Clock;
use crate::builder::{MAX_LINKS, REORDER_FRAMES};

/// A batch ends once it has this many hits, so that it stays in the cache from engine to engine.
const MAX_HITS: u64 = 1 << 16;

/// While a branch is behind, a batch that is not full is held for this long.
const CROWDED_DELAY: Duration = Duration::from_millis(4);

pub type Out<'a, 'b> = &'a mut Outlet<'b, Frames>;

/// What the links are sending: one run of theirs, which an operator may divide into several of ours.
struct Stream {
    number: Option<u32>,
    first_rank: Option<u64>,
    /// Whether it was under way before we were there to receive it.
    was_joined_late: bool,
    /// Whether its frames belong in a run of ours, and whether that has opened.
    is_wanted: bool,
    is_open: bool,
}

/// What each link has put into frames.
struct Links {
    /// Each with its slices and their payload words: the counters, and what they have yet to be given.
    known: Vec<(LinkId, [Counter; 2], [u64; 2])>,
    context: Context,
}

impl Links {
    #[inline]
    fn count(&mut self, slice: &Slice) {
        let link = slice.view().link();
        if let Some((.., [slices, words])) = self.known.iter_mut().find(|(known, ..)| *known == link) {
            (*slices, *words) = (*slices + 1, *words + slice.view().payload_words() as u64);
        } else if self.known.len() < 2 * MAX_LINKS {
            let label = format!("{}-{}", link.roc, link.mask);
            let counter = |family: counters::CounterFamily| self.context.counter(family.member(&label));
            self.known.push((link, [counters::LINKS_SLICES, counters::LINKS_WORDS].map(counter), [0; 2]));
            self.count(slice);
        }
    }

    fn publish(&mut self) {
        for (_, counters, amounts) in &mut self.known {
            counters.iter().zip(std::mem::take(amounts)).for_each(|(counter, amount)| counter.add(amount));
        }
    }
}

pub struct Batcher {
    pub frame_ns: u32,
    pub share: Share,
    /// The run that is open, or else the next.
    pub run: RunId,
    /// The recorded run that the next one is read from.
    pub recorded: Option<u64>,
    stream: Option<Stream>,
    /// The alarms that hold for the rest of the stream, each with what counts it.
    standing: Vec<(Alarm, Counter)>,
    clock: Clock,
    /// The ranks of this run's frames that have been accounted for.
    span: Option<std::ops::Range<u64>>,
    batch: Option<Draft<Frames>>,
    held_since: Option<Instant>,
    expected: Counter,
    complete: Counter,
    partial: Counter,
    lost: Counter,
    runs: Counter,
    unwanted: Counter,
    missing_ends: Counter,
    links: Links,
}

impl Batcher {
    pub fn new(frame_ns: u32, share: Share, context: &Context) -> Self {
        Self {
            frame_ns,
            share,
            run: RunId::unique(),
            recorded: None,
            stream: None,
            standing: Vec::with_capacity(MAX_LINKS),
            clock: Clock::new(),
            span: None,
            batch: None,
            held_since: None,
            expected: context.counter(counters::FRAMES_EXPECTED),
            complete: context.counter(counters::FRAMES_COMPLETE),
            partial: context.counter(counters::FRAMES_PARTIAL),
            lost: context.counter(counters::FRAMES_LOST),
            runs: context.counter(counters::RUNS),
            unwanted: context.counter(counters::IGNORED_FRAMES_BETWEEN_RUNS),
            missing_ends: context.counter(counters::MISSING_ENDS),
            links: Links { known: Vec::new(), context: context.clone() },
        }
    }

    /// Whether the links are in a run of theirs.
    pub fn has_stream(&self) -> bool {
        self.stream.is_some()
    }

    pub fn is_wanted(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.is_wanted)
    }

    /// The links have begun a run. That opens one of ours, even if an operator stopped the last.
    pub fn start_run(&mut self, out: Out<'_, '_>, number: Option<u32>) {
        let was_joined_late = number.is_none();
        self.stream =
            Some(Stream { number, first_rank: None, was_joined_late, is_wanted: true, is_open: false });
        self.open(out);
    }

    /// After a start, the run opens with the next frame. If the links have no more, there is none.
    pub fn obey(&mut self, out: Out<'_, '_>, order: RunRequest) {
        self.close(out, None);
        self.stream.iter_mut().for_each(|stream| stream.is_wanted = order == RunRequest::Start);
    }

    #[cold]
    fn open(&mut self, out: Out<'_, '_>) {
        let Some(stream) = self.stream.as_mut().filter(|stream| !stream.is_open) else { return };
        stream.is_open = true;
        let is_later_run = stream.first_rank.is_some();
        self.runs.add(1);
        if let Some(number) = self.recorded.take() {
            let Context { store, source, .. } = &self.links.context;
            store.inherit_number(source, self.run, number);
        }
        out.start_run(Run { id: self.run, number: stream.number, frame_ns: self.frame_ns, under_way: false });
        for (alarm, counter) in self.standing.iter().filter(|_| is_later_run) {
            counter.add(1);
            self.links.context.queue_notice(NoticeKind::Alarm(*alarm, self.run), 1);
        }
    }

    /// Has an alarm raised again in each later run that an operator makes of this stream.
    pub fn uphold(&mut self, alarm: Alarm, counter: &Counter) {
        if self.standing.len() < self.standing.capacity() {
            self.standing.push((alarm, counter.clone()));
        }
    }

    /// Forgets the upheld alarms that no longer hold.
    pub fn withdraw(&mut self, is_over: impl Fn(&Alarm) -> bool) {
        self.standing.retain(|(alarm, _)| !is_over(alarm));
    }

    fn time_ns(&self, frame: u64) -> i64 {
        (frame * u64::from(self.frame_ns)) as i64
    }

    /// The batch, extended to the start of frame `end`.
    fn extend(&mut self, out: Out<'_, '_>, end: u64) -> &mut Draft<Frames> {
        let start = self.span.as_ref().map_or(end, |span| self.share.end_before(span.end));
        let time_ns = self.time_ns(start)..self.time_ns(end);
        let batch = self.batch.get_or_insert_with(|| {
            let mut batch = out.draft();
            batch.extent_mut().time_ns.start = time_ns.start;
            batch
        });
        batch.extent_mut().time_ns.end = time_ns.end;
        batch
    }

    /// Adds a frame that is later than any before it in this run.
    #[inline]
    pub fn frame(&mut self, out: Out<'_, '_>, rank: u64, complete: bool, slices: &mut Vec<Slice>) {
        if self.span.is_none() && !self.begin(out, rank, slices) {
            self.unwanted.add(1);
            return slices.clear();
        }
        let lost = rank - self.span.get_or_insert(rank..rank).end;
        let number = self.share.frame(rank);
        self.lost.add(lost);
        self.expected.add(lost);

        let time_ns = self.time_ns(number)..self.time_ns(number + 1);
        let batch = self.extend(out, number + 1);
        let extent = batch.extent_mut();
        extent.arrived = extent.arrived.or_else(|| slices.iter().filter_map(|slice| slice.arrived).min());
        extent.hits += slices.iter().map(|slice| slice.view().payload_words() as u64).sum::<u64>();
        let is_full = extent.hits >= MAX_HITS;
        batch.push(number, time_ns, complete, slices.drain(..));
        if is_full || batch.frames.len() == Frames::MAX_FRAMES {
            self.send(out);
        }
        self.span.iter_mut().for_each(|span| span.end = rank + 1);
    }

    /// Makes ready for a run's first frame, and says whether that is wanted.
    fn begin(&mut self, out: Out<'_, '_>, rank: u64, slices: &[Slice]) -> bool {
        let began_ago = Duration::from_nanos(self.time_ns(self.share.frame(rank)) as u64);
        if let Some(stream) = self.stream.as_mut().filter(|stream| stream.first_rank.is_none()) {
            stream.first_rank = Some(rank);
            // A link that reconnects may repeat its Prestart.
            let is_live = slices.iter().any(|slice| slice.arrived.is_some());
            stream.was_joined_late |= is_live && rank > REORDER_FRAMES && began_ago > self.clock.age();
        }
        if self.is_wanted() {
            self.open(out);
            // Strays may have come first, in a batch that has no place in time.
            self.send(out);
        }
        self.is_wanted()
    }

    /// Passes a slice that is in no frame on to the recorder.
    pub fn stray(&mut self, out: Out<'_, '_>, stray: StrayReason, slice: Slice) {
        self.open(out);
        let batch = self.extend(out, self.span.as_ref().map_or(0, |span| self.share.end_before(span.end)));
        batch.strays.push((stray, slice));
        if batch.strays.len() == Frames::MAX_FRAMES {
            self.send(out);
        }
    }

    /// How many of the frames that End says were sent are of our share. That is known if they count from 0.
    pub fn own(&self, sent: u32) -> Option<u32> {
        let is_known = self.share.of == 1
            || self.span.as_ref().is_none_or(|span| self.share.end_before(span.end) <= sent.into());
        is_known.then(|| self.share.count_before(sent.into()) as u32)
    }

    /// Notes that the links' run is ending with no End, which is a loss if it began with a Prestart.
    pub fn note_missing_end(&self) {
        if self.stream.as_ref().is_some_and(|stream| stream.is_open && stream.number.is_some()) {
            self.missing_ends.add(1);
            self.links.context.queue_notice(NoticeKind::MissingEnd, 1);
        }
    }

    /// The links have ended their run, in which they have `sent` us so many frames.
    pub fn end_run(&mut self, out: Out<'_, '_>, sent: Option<u32>) {
        let own = self.stream.as_ref().zip(sent).and_then(|(stream, sent)| {
            let Some((first, span)) = stream.first_rank.zip(self.span.clone()) else {
                return (stream.first_rank.is_none() && !stream.was_joined_late).then_some(sent);
            };
            // Those before our run began are not its own. A VTP counts from 0, and an emulator may not.
            let has_earlier_part = stream.was_joined_late || span.start > first;
            let start = if has_earlier_part && u64::from(sent) >= span.end { 0 } else { first };
            Some(sent.saturating_sub((span.start - start) as u32))
        });
        self.close(out, own);
        self.stream = None;
        self.standing.clear();
    }

    fn close(&mut self, out: Out<'_, '_>, sent: Option<u32>) {
        if !self.stream.as_mut().is_some_and(|stream| std::mem::take(&mut stream.is_open)) {
            return;
        }
        let span = self.span.clone().unwrap_or_default();
        let count = u64::from(sent.unwrap_or(0));
        let missing = count.saturating_sub(span.end - span.start);
        self.lost.add(missing);
        self.expected.add(missing);
        // If the count is that of frames from 0 to our last, we came in late and the tail is whole.
        let end = if count == span.end { span.end } else { span.end + missing };
        // Any block of another share that follows goes in, so that the events at our last edge are flagged
        // too.
        self.extend(out, self.share.frame(end)).frames_sent = sent;
        self.send(out);
        self.clock.end_run(self.run, &self.links.context);
        out.end_run();
        (self.run, self.span) = (RunId::unique(), None);
    }

    pub fn send(&mut self, out: Out<'_, '_>) {
        self.held_since = None;
        let Some(batch) = self.batch.take() else { return };
        // Adding to a counter takes a locked instruction, so it is done for the batch and not for each frame.
        let frames = batch.frames.len();
        let complete = batch.frames.iter().filter(|frame| frame.complete).count();
        self.expected.add(frames as u64);
        self.complete.add(complete as u64);
        self.partial.add((frames - complete) as u64);
        batch.slices.iter().for_each(|slice| self.links.count(slice));
        self.links.publish();
        self.clock.observe(&batch, self.run, &self.links.context);
        out.send(batch);
    }

    /// Sends what there is, unless a branch is behind: its arc then holds more time in fuller batches.
    pub fn offer(&mut self, out: Out<'_, '_>, now: Instant) {
        if self.batch.is_some()
            && (!out.is_congested() || now - *self.held_since.get_or_insert(now) >= CROWDED_DELAY)
        {
            self.send(out);
        }
    }
}
