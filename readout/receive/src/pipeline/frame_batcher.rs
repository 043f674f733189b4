//! Collects built frames into batches, opens and closes the graph's runs, and counts complete, partial and
//! lost frames.

mod frames_had;
mod link_counters;
mod utc_clock;

use std::time::{Duration, Instant};

use readout_api::link_alarm::Alarm;
use readout_api::notice_queue::NoticeKind;
use readout_api::{Context, EndCause, RunRequest, Share, counters};
use readout_data::{Frames, Slice, StrayReason};
use readout_runtime::{Counter, Draft, Outlet, Run, RunId};

use self::frames_had::FramesHadReporter;
use self::link_counters::LinkCounters;
use self::utc_clock::UtcClock;
use crate::frame_builder::{MAX_LINKS, REORDER_FRAMES};

/// A batch is sent once it has this many hits, so that it stays in the cache from engine to engine.
const MAX_HITS: u64 = 1 << 16;

/// While a branch of the graph is behind, a batch that is not full is held for this long.
const CONGESTED_DELAY: Duration = Duration::from_millis(4);

/// The output of a source of frames.
pub type FrameOutlet<'a, 'b> = &'a mut Outlet<'b, Frames>;

/// A run as the links send it. It may be divided into several of the graph's runs by `ctl stop`, `ctl start`
/// and rollovers.
struct UpstreamRun {
    /// The run number from Prestart.
    number: Option<u32>,
    /// The first frame that was built, as a rank: an index among the frames that this appliance receives.
    first_rank: Option<u64>,
    /// Whether the run was under way before this source began to receive it.
    was_joined_late: bool,
    /// Whether the run's frames go into the graph. False after an operator has stopped the run.
    is_wanted: bool,
    /// Whether one of the graph's runs is open for these frames.
    is_open: bool,
}

/// Sends frames and set-aside slices into the graph in batches. No batch spans two runs.
pub struct Batcher {
    frame_ns: u32,
    pub share: Share,
    /// The id of the graph's open run, or of its next run if none is open.
    pub run: RunId,
    /// The number of the recorded run that is being read, which the graph's next run is to inherit.
    pub inherited_number: Option<u64>,
    upstream: Option<UpstreamRun>,
    /// The alarms that stay true until the links end their run, each with its counter. They are raised again
    /// whenever an operator starts a new run in the graph.
    repeated_alarms: Vec<(Alarm, Counter)>,
    clock: UtcClock,
    frames_had: FramesHadReporter,
    /// The range of frames, by rank, that have been counted as built or lost in the graph's open run.
    span: Option<std::ops::Range<u64>>,
    /// The open run rolls over before the first frame that starts at this time or later. `i64::MAX` unless a
    /// rollover has been requested.
    rollover_ns: i64,
    batch: Option<Draft<Frames>>,
    /// When the unfinished batch was first held back because a branch was behind.
    held_since: Option<Instant>,
    expected: Counter,
    complete: Counter,
    partial: Counter,
    lost: Counter,
    /// `None` unless a load balancer deals the frames.
    absent: Option<Counter>,
    runs: Counter,
    between_runs: Counter,
    missing_ends: Counter,
    link_counters: LinkCounters,
    context: Context,
}

impl Batcher {
    pub fn new(frame_ns: u32, share: Share, context: &Context) -> Self {
        Self {
            frame_ns,
            share,
            run: RunId::unique(),
            inherited_number: None,
            upstream: None,
            repeated_alarms: Vec::with_capacity(MAX_LINKS),
            clock: UtcClock::new(),
            frames_had: FramesHadReporter::default(),
            span: None,
            rollover_ns: i64::MAX,
            batch: None,
            held_since: None,
            expected: context.counter(counters::FRAMES_EXPECTED),
            complete: context.counter(counters::FRAMES_COMPLETE),
            partial: context.counter(counters::FRAMES_PARTIAL),
            lost: context.counter(counters::FRAMES_LOST),
            absent: (share == Share::Balanced).then(|| context.counter(counters::FRAMES_ABSENT)),
            runs: context.counter(counters::RUNS),
            between_runs: context.counter(counters::IGNORED_FRAMES_BETWEEN_RUNS),
            missing_ends: context.counter(counters::MISSING_ENDS),
            link_counters: LinkCounters::default(),
            context: context.clone(),
        }
    }

    /// Whether the links are sending a run, even if an operator has stopped the run in the graph.
    pub fn has_upstream_run(&self) -> bool {
        self.upstream.is_some()
    }

    /// Whether frames go into the graph: the links are sending a run, and no operator has stopped it.
    pub fn is_wanted(&self) -> bool {
        self.upstream.as_ref().is_some_and(|upstream| upstream.is_wanted)
    }

    /// Handles the start of a run on the links. It opens a run in the graph, even if an operator stopped the
    /// previous run.
    pub fn start_run(&mut self, out: FrameOutlet<'_, '_>, number: Option<u32>) {
        let was_joined_late = number.is_none();
        self.upstream =
            Some(UpstreamRun { number, first_rank: None, was_joined_late, is_wanted: true, is_open: false });
        self.open_run(out);
    }

    /// Carries out an operator's request to start or stop a run. Either request closes the open run. After a
    /// request to start, a new run opens with the next frame, if one comes.
    pub fn apply_request(&mut self, out: FrameOutlet<'_, '_>, request: RunRequest) {
        self.close_run(out, None);
        if let Some(upstream) = &mut self.upstream {
            upstream.is_wanted = request == RunRequest::Start;
        }
    }

    #[cold]
    fn open_run(&mut self, out: FrameOutlet<'_, '_>) {
        let Some(upstream) = self.upstream.as_mut().filter(|upstream| !upstream.is_open) else { return };
        upstream.is_open = true;
        let is_later_run = upstream.first_rank.is_some();
        self.runs.add(1);
        if let Some(number) = self.inherited_number.take() {
            let Context { store, source, .. } = &self.context;
            store.inherit_number(source, self.run, number);
        }
        out.start_run(Run {
            id: self.run,
            number: upstream.number,
            frame_ns: self.frame_ns,
            under_way: false,
        });
        for (alarm, counter) in self.repeated_alarms.iter().filter(|_| is_later_run) {
            counter.add(1);
            self.context.queue_notice(NoticeKind::Alarm(*alarm, self.run), 1);
        }
    }

    /// Arranges for `alarm` to be raised and counted again whenever an operator starts a new run, until the
    /// links end their own run.
    pub fn repeat_in_later_runs(&mut self, alarm: Alarm, counter: &Counter) {
        if self.repeated_alarms.len() < self.repeated_alarms.capacity() {
            self.repeated_alarms.push((alarm, counter.clone()));
        }
    }

    /// Stops repeating the alarms for which `is_resolved` returns true.
    pub fn stop_repeating(&mut self, is_resolved: impl Fn(&Alarm) -> bool) {
        self.repeated_alarms.retain(|(alarm, _)| !is_resolved(alarm));
    }

    fn time_ns(&self, frame: u64) -> i64 {
        (frame * u64::from(self.frame_ns)) as i64
    }

    /// Extends the time range of the current batch to the start of frame `end`, and returns the batch. Starts
    /// a batch if there is none.
    fn extend_batch(&mut self, out: FrameOutlet<'_, '_>, end: u64) -> &mut Draft<Frames> {
        let start = match &self.span {
            None => end,
            // The frame before a balanced run's first went elsewhere, so the run begins with a gap.
            Some(span) if span.is_empty() && self.share == Share::Balanced => span.end.saturating_sub(1),
            Some(span) => self.share.end_before(span.end),
        };
        let time_ns = self.time_ns(start)..self.time_ns(end);
        let batch = self.batch.get_or_insert_with(|| {
            let mut batch = out.draft();
            batch.extent_mut().time_ns.start = time_ns.start;
            batch
        });
        batch.extent_mut().time_ns.end = time_ns.end;
        batch
    }

    /// Adds a frame, and empties `slices`. `rank` is the frame's index among those that this appliance
    /// receives, and must exceed every earlier rank in this run. Frames that it skips are counted as missing.
    #[inline]
    pub fn push_frame(
        &mut self,
        out: FrameOutlet<'_, '_>,
        rank: u64,
        complete: bool,
        slices: &mut Vec<Slice>,
    ) {
        let number = self.share.frame(rank);
        let time_ns = self.time_ns(number)..self.time_ns(number + 1);
        if time_ns.start >= self.rollover_ns {
            self.close_for_rollover(out, rank);
        }
        if self.span.is_none() && !self.prepare_first_frame(out, rank, slices) {
            self.between_runs.add(1);
            return slices
                .drain(..)
                .for_each(|slice| self.link_counters.count_between_runs(&slice, &self.context));
        }
        let missing = rank - self.span.get_or_insert(rank..rank).end;
        self.count_missing(missing);

        let batch = self.extend_batch(out, number + 1);
        let extent = batch.extent_mut();
        extent.arrived = extent.arrived.or_else(|| slices.iter().filter_map(|slice| slice.arrived).min());
        extent.hits += slices.iter().map(|slice| slice.view().payload_words() as u64).sum::<u64>();
        let is_full = extent.hits >= MAX_HITS;
        batch.push(number, time_ns, complete, slices.drain(..));
        if is_full || batch.frames.len() == Frames::MAX_FRAMES {
            self.send(out);
        }
        if let Some(span) = &mut self.span {
            span.end = rank + 1;
        }
    }

    #[inline]
    fn count_missing(&self, frames: u64) {
        if let Some(absent) = &self.absent {
            return absent.add(frames);
        }
        self.lost.add(frames);
        self.expected.add(frames);
    }

    /// Closes the graph's run, so that the frame of `rank` is the first of the next. Any frames that are
    /// missing before that one are counted as lost in the run that closes.
    #[cold]
    fn close_for_rollover(&mut self, out: FrameOutlet<'_, '_>, rank: u64) {
        let Some(span) = self.span.clone() else { return };
        let sent = u32::try_from(rank - span.start).ok().filter(|_| rank > span.end);
        self.context.run_requests.report_end(self.run, EndCause::Rollover);
        self.close_run(out, sent);
    }

    /// Opens the graph's run for its first frame. Returns false if an operator has stopped the run.
    fn prepare_first_frame(&mut self, out: FrameOutlet<'_, '_>, rank: u64, slices: &[Slice]) -> bool {
        let began_ago = Duration::from_nanos(self.time_ns(self.share.frame(rank)) as u64);
        if let Some(upstream) = self.upstream.as_mut().filter(|upstream| upstream.first_rank.is_none()) {
            upstream.first_rank = Some(rank);
            // A Prestart does not prove that the run has just begun, because a link that reconnects may
            // repeat it.
            let is_live = slices.iter().any(|slice| slice.arrived.is_some());
            upstream.was_joined_late |= is_live && rank > REORDER_FRAMES && began_ago > self.clock.age();
        }
        if self.is_wanted() {
            self.open_run(out);
            // Set-aside slices may have come before the first frame, in a batch whose time range is empty.
            // Send that batch separately.
            self.send(out);
        }
        self.is_wanted()
    }

    /// Adds a slice that is in no frame to the batch, for the recorder.
    pub fn push_stray(&mut self, out: FrameOutlet<'_, '_>, reason: StrayReason, slice: Slice) {
        self.open_run(out);
        let batch =
            self.extend_batch(out, self.span.as_ref().map_or(0, |span| self.share.end_before(span.end)));
        batch.strays.push((reason, slice));
        if batch.strays.len() == Frames::MAX_FRAMES {
            self.send(out);
        }
    }

    /// Given the End event's count of all frames sent, returns how many of them were for this appliance.
    /// Returns `None` if that is up to a load balancer, or if the frame numbers evidently did not start at 0.
    fn frames_in_share(&self, sent: u32) -> Option<u32> {
        let is_from_zero =
            self.span.as_ref().is_none_or(|span| self.share.end_before(span.end) <= sent.into());
        let is_known = self.share.is_whole() || (self.share != Share::Balanced && is_from_zero);
        is_known.then(|| self.share.count_before(sent.into()) as u32)
    }

    /// Reports that the links' run is ending without an End event, so its last frames may be lost. Nothing is
    /// reported unless the run began with a Prestart, or if a load balancer may have sent the End elsewhere.
    pub fn report_missing_end(&self) {
        let has_prestart = |upstream: &UpstreamRun| upstream.is_open && upstream.number.is_some();
        if self.share != Share::Balanced && self.upstream.as_ref().is_some_and(has_prestart) {
            self.missing_ends.add(1);
            self.context.queue_notice(NoticeKind::MissingEnd, 1);
        }
    }

    /// Handles the end of a run on the links. `sent` is the number of frames in their End event.
    pub fn end_run_of_links(&mut self, out: FrameOutlet<'_, '_>, sent: Option<u32>) {
        if self.upstream.as_ref().is_some_and(|upstream| upstream.is_open) {
            self.frames_had.set_sent(sent);
        }
        self.end_run(out, sent.and_then(|sent| self.frames_in_share(sent)));
    }

    /// Ends the run. `sent` is the number of frames that were sent to this appliance, if that is known.
    pub fn end_run(&mut self, out: FrameOutlet<'_, '_>, sent: Option<u32>) {
        let sent_in_our_run = self.upstream.as_ref().zip(sent).and_then(|(upstream, sent)| {
            let Some((first, span)) = upstream.first_rank.zip(self.span.clone()) else {
                return (upstream.first_rank.is_none() && !upstream.was_joined_late).then_some(sent);
            };
            // Frames that were sent before the graph's run began are not expected in it. A VTP counts from 0,
            // but an emulator may not.
            let has_earlier_part = upstream.was_joined_late || span.start > first;
            let start = if has_earlier_part && u64::from(sent) >= span.end { 0 } else { first };
            Some(sent.saturating_sub((span.start - start) as u32))
        });
        self.close_run(out, sent_in_our_run);
        self.upstream = None;
        self.repeated_alarms.clear();
    }

    /// Closes the graph's run, if one is open. If it has fewer than `sent` frames, the rest are counted as
    /// lost.
    fn close_run(&mut self, out: FrameOutlet<'_, '_>, sent: Option<u32>) {
        if !self.upstream.as_mut().is_some_and(|upstream| std::mem::take(&mut upstream.is_open)) {
            return;
        }
        let span = self.span.clone().unwrap_or_default();
        let sent = sent.filter(|_| self.share != Share::Balanced);
        let count = u64::from(sent.unwrap_or(0));
        let missing = count.saturating_sub(span.end - span.start);
        self.count_missing(missing);
        // If the End event's count equals the number of frames from 0 to the last one received, the missing
        // frames were at the run's start. Otherwise they were at its end.
        let end = if count == span.end { span.end } else { span.end + missing };
        // Extend the batch over any following frames that went to another appliance. Events just before those
        // are then flagged as being near a gap, like those before earlier gaps.
        let end = self.share.frame(end) + u64::from(self.share == Share::Balanced && !span.is_empty());
        self.extend_batch(out, end).frames_sent = sent;
        self.send(out);
        self.clock.end_run(self.run, &self.context);
        self.frames_had.end_run(self.run, &self.context);
        out.end_run();
        self.run = RunId::unique();
        self.span = None;
        self.rollover_ns = i64::MAX;
        self.context.run_requests.set_reached_ns(0);
    }

    /// Counts the frames of the current batch, and sends it.
    pub fn send(&mut self, out: FrameOutlet<'_, '_>) {
        self.held_since = None;
        let Some(batch) = self.batch.take() else { return };
        // Adding to a counter takes a locked instruction, so it is done once per batch and not per frame.
        let frames = batch.frames.len();
        let complete = batch.frames.iter().filter(|frame| frame.complete).count();
        self.expected.add(frames as u64);
        self.complete.add(complete as u64);
        self.partial.add((frames - complete) as u64);
        for slice in &batch.slices {
            self.link_counters.count(slice, &self.context);
        }
        self.link_counters.publish();
        self.clock.observe(&batch, self.run, &self.context);
        self.frames_had.observe(&batch, complete, self.share, self.run, &self.context);
        if let Some(last) = batch.frames.last() {
            self.context.run_requests.set_reached_ns(last.time_ns.end);
        }
        out.send(batch);
        if let Some(rollover) = self.context.run_requests.take_rollover()
            && rollover.run == self.run
        {
            self.rollover_ns = rollover.from_ns;
        }
    }

    /// Sends the unfinished batch. While a branch is behind, the batch is held briefly, because fuller
    /// batches let the branch's ring hold more frames.
    pub fn send_if_due(&mut self, out: FrameOutlet<'_, '_>, now: Instant) {
        if self.batch.is_some()
            && (!out.is_congested() || now - *self.held_since.get_or_insert(now) >= CONGESTED_DELAY)
        {
            self.send(out);
        }
        self.frames_had.report_if_due(now, self.run, &self.context);
    }
}
