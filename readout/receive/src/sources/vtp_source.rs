//! The `vtp-source` engine: receives VTP links from the network, and builds frames from them.

mod balancer;
mod drop_counters;
mod link_reader;
mod receive_threads;
mod settings;

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use readout_api::RunRequest;
use readout_data::Frames;
use readout_runtime::{Error, Outlet, Overload, Poll, Result, Source};

use self::balancer::Balancer;
use self::link_reader::{Reading, Received};
use self::receive_threads::Readers;
pub use self::settings::VtpSourceSettings;
use crate::pipeline::Pipeline;

/// Once every link has ended, the run stays open this long for delayed datagrams and quick reconnections.
const END_DELAY: Duration = Duration::from_millis(200);

/// When every link has been silent this long, the queued frames are built. This limit is well below one
/// second, which is the time within which data must reach the disk.
const SILENCE_LIMIT: Duration = Duration::from_millis(400);

/// Replaces [`SILENCE_LIMIT`] while some expected link has sent nothing.
const SILENCE_LIMIT_AT_START: Duration = Duration::from_secs(3);

/// An operator's request to start or stop a run waits up to this long for the data that arrived before it.
const MAX_REQUEST_DELAY: Duration = Duration::from_millis(500);

/// How often the links' frame counters are compared, and the queues are measured for a balancer.
const COMPARISON_PERIOD: Duration = Duration::from_millis(100);

/// Each poll builds frames from as many bytes as it received, plus this many bytes of the builder's backlog.
const BACKLOG_BYTES: usize = 256 << 10;

/// While a branch of the graph is behind, [`BACKLOG_BYTES`] of the backlog are built only once in this
/// period. The backlog is safe in the builder, and building it faster would overflow the branch's ring.
const BACKLOG_PERIOD: Duration = Duration::from_millis(1);

/// How far TCP links may run ahead of or behind their pace before that counts. See `VtpSource::pace`.
const PACE_MARGIN: Duration = Duration::from_millis(20);

/// Whether data is arriving.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Data is arriving. The value is the time of the last slice, control event or closed connection.
    Flowing(Instant),
    /// The links are silent, and the builder has been told to build all that it holds.
    Quiet,
    /// The source is stopping, and receives nothing more.
    Ending,
}

struct VtpSource {
    readers: Readers,
    pipeline: Pipeline,
    balancer: Option<Balancer>,
    overload: Overload,
    stop_at_end: bool,
    state: State,
    /// Why receiving has failed. It is reported once the frames that had arrived have been sent on.
    failure: Option<Error>,
    /// When the pending request to start or stop a run was first seen.
    request_seen_at: Option<Instant>,
    /// While a branch of the graph is behind, TCP senders are throttled to one frame in this time.
    min_frame_interval: Duration,
    /// When a throttled source may next receive.
    receive_due: Instant,
    /// When the frames so far would have come at a third more than a real crate's rate. TCP links that are
    /// ahead of that pace are not from a crate that is waiting for this source, so they can be slowed.
    pace: Instant,
    backlog_due: Instant,
    comparison_due: Instant,
}

impl VtpSource {
    fn new(
        readers: Readers,
        pipeline: Pipeline,
        balancer: Option<Balancer>,
        overload: Overload,
        stop_at_end: bool,
    ) -> Self {
        // The throttle allows twice the real frame rate, so it never slows a real link.
        let min_frame_interval = Duration::from_nanos(u64::from(pipeline.numbering.frame_ns) / 2);
        let now = Instant::now();
        Self {
            readers,
            pipeline,
            balancer,
            overload,
            stop_at_end,
            state: State::Quiet,
            failure: None,
            request_seen_at: None,
            min_frame_interval,
            receive_due: now,
            pace: now,
            backlog_due: now,
            comparison_due: now,
        }
    }

    /// Passes what has arrived to the builder, and acts on the links' silence or on the end of receiving.
    fn receive(&mut self, out: &mut Outlet<'_, Frames>, now: Instant) -> Result<Reading> {
        let pipeline = &mut self.pipeline;
        let items_before = pipeline.items_received;
        self.readers.start(out)?;
        let reading = self.readers.poll(now, |received| {
            let (sender, input) = match received {
                Received::Slice(sender, slice) => (sender, pipeline.read_slice(slice)),
                Received::LegacySlice(sender, slice) => (sender, pipeline.read_legacy_slice(sender, slice)),
                Received::Token(sender, origin, offset, token) => {
                    (sender, pipeline.read_token(sender, origin, offset, token, None))
                }
                Received::Closed(sender) => {
                    pipeline.items_received += 1;
                    return pipeline.builder.on_close(sender.id);
                }
            };
            if let Some(input) = input {
                pipeline.feed_builder(out, sender.id, input);
            }
        })?;
        let items = (self.pipeline.items_received - items_before) as u32;
        if items > 0 {
            self.state = State::Flowing(now);
            let time = self.min_frame_interval / self.pipeline.builder.links_per_frame() as u32 * items;
            self.receive_due = now + time;
            self.pace = (self.pace + time * 3 / 2).clamp(now - PACE_MARGIN, now + PACE_MARGIN);
        } else if let (State::Flowing(since), Reading::Nothing | Reading::Ended) = (self.state, reading) {
            self.handle_silence(self.readers.empty_at.saturating_duration_since(since));
        }
        if reading == Reading::Ended {
            self.pipeline.expects_end =
                self.state == State::Quiet || self.pipeline.builder.have_all_ended(true);
            self.pipeline.builder.end_run();
            self.state = State::Ending;
        }
        Ok(reading)
    }

    /// Ends the run or flushes the builder, if the links have been silent long enough. Data from a sender
    /// that is not a VTP link does not end the silence. Call it only when the receive queues are empty.
    fn handle_silence(&mut self, silence: Duration) {
        let builder = &mut self.pipeline.builder;
        let limit = if builder.awaits_new_links() { SILENCE_LIMIT_AT_START } else { SILENCE_LIMIT };
        let end_delay =
            if builder.expects_any_link() && builder.awaits_new_links() { limit } else { END_DELAY };
        if silence >= end_delay && builder.have_all_ended(self.stop_at_end) {
            builder.report_absent_links();
            builder.end_run();
            self.state = if self.stop_at_end { State::Ending } else { State::Quiet };
        } else if silence >= limit {
            builder.report_absent_links();
            builder.flush();
            self.state = State::Quiet;
        }
    }

    /// Carries out an operator's pending request to start or stop a run. The data that has already arrived is
    /// handled first, so that a new run does not get the last frames of a run that the links have just ended.
    fn handle_run_request(&mut self, out: &mut Outlet<'_, Frames>, now: Instant) {
        let Some(request) = self.pipeline.context.run_requests.pending() else { return };
        let seen_at = *self.request_seen_at.get_or_insert(now);
        let is_receiving = self.readers.empty_at < seen_at && self.state != State::Ending;
        let is_run_opening = self.pipeline.builder.has_frame() && !self.pipeline.batcher.has_upstream_run();
        let have_links_ended = self.pipeline.builder.have_all_ended(false);
        let is_early =
            (is_run_opening && !have_links_ended) || (is_receiving && request == RunRequest::Start);
        if is_early && now < seen_at + MAX_REQUEST_DELAY {
            return;
        }
        if have_links_ended {
            self.pipeline.builder.end_run();
            self.pipeline.build_frames(out, usize::MAX);
        } else if self.pipeline.builder.have_all_ended(true) && !self.pipeline.builder.has_end() {
            self.pipeline.batcher.report_missing_end();
        }
        self.pipeline.batcher.apply_request(out, request);
        self.pipeline.context.run_requests.finish(request);
        self.request_seen_at = None;
    }
}

impl Source for VtpSource {
    type Output = Frames;

    fn poll(&mut self, out: &mut Outlet<'_, Frames>, _stopping: bool) -> Result<Poll> {
        let now = Instant::now();
        self.pipeline.now = Some(now);
        let is_congested = out.is_congested();
        let is_throttled = is_congested && self.overload == Overload::ShedIfShared && now < self.receive_due;
        let may_receive = self.state != State::Ending && !is_throttled;
        let reading = if may_receive { self.receive(out, now) } else { Ok(Reading::Nothing) };
        let reading = reading.unwrap_or_else(|error| {
            self.pipeline.builder.flush();
            self.state = State::Ending;
            self.failure = Some(error);
            Reading::Nothing
        });
        let received = matches!(reading, Reading::Data { .. });
        let is_behind = reading == Reading::Data { is_urgent: true }
            && (self.overload == Overload::Shed || self.pace <= now);
        self.handle_run_request(out, now);
        if now >= self.comparison_due {
            self.comparison_due = now + COMPARISON_PERIOD;
            self.pipeline.builder.compare_counters();
            if let Some(Balancer { load, .. }) = &self.balancer {
                let fill = out.fill().max(self.readers.fill()).max(self.pipeline.builder.fill());
                load.set_of_source(fill, self.pipeline.items_received);
            }
        }
        let mut budget = std::mem::take(&mut self.pipeline.received_cost);
        if !is_congested || now >= self.backlog_due {
            budget += BACKLOG_BYTES;
            self.backlog_due = now + BACKLOG_PERIOD;
        }
        let drained = budget > 0 && self.pipeline.build_frames(out, budget);
        self.pipeline.batcher.send_if_due(out, now);
        if let Some(error) = self.failure.take_if(|_| drained) {
            self.pipeline.batcher.send(out);
            return Err(error);
        }
        Ok(match (drained, self.state) {
            (true, State::Ending) => Poll::Done,
            // A receive thread wakes this one only when it sends more.
            _ if is_throttled && self.readers.have_waiting_items() => Poll::Busy,
            _ if !received && (drained || budget == 0) && self.state != State::Ending => Poll::Idle,
            _ if is_behind => Poll::Behind,
            _ => Poll::Busy,
        })
    }

    fn overload(&self) -> Overload {
        self.overload
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.readers.descriptors(watch);
    }
}
