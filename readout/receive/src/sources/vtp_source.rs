//! The `vtp-source` engine: receives VTP links from the network, and builds frames from them.

mod settings;

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use readout_api::notice_queue::NoticeKind;
use readout_api::{RunRequest, counters};
use readout_data::Frames;
use readout_net::{Arrival, Backend, Drops, Peer, Receiver};
use readout_runtime::{Counter, Outlet, Overload, Poll, Result, Source};
use readout_wire::demux_by_sender::Demux;
use readout_wire::slice_scanner::Token;

pub use self::settings::VtpSourceSettings;
use crate::pipeline::{DataOrigin, Pipeline};

/// Once every link has ended, the run stays open this long for delayed datagrams and quick reconnections.
const END_DELAY: Duration = Duration::from_millis(200);

/// When every link has been silent this long, the queued frames are built. This limit is well below one
/// second, which is the time within which data must reach the disk.
const SILENCE_LIMIT: Duration = Duration::from_millis(400);

/// Replaces [`SILENCE_LIMIT`] while some expected link has sent nothing.
const SILENCE_LIMIT_AT_START: Duration = Duration::from_secs(3);

/// When the graph stops, the kernel's queues are read until they are empty, but for no longer than this.
const MAX_DRAIN_TIME: Duration = Duration::from_secs(1);

/// An operator's request to start or stop a run waits up to this long for the data that arrived before it.
const MAX_REQUEST_DELAY: Duration = Duration::from_millis(500);

/// How often the receiver's drops are counted, and the links' frame counters are compared.
const DROPS_PERIOD: Duration = Duration::from_millis(100);

/// Each poll builds frames from as many bytes as it received, plus this many bytes of the builder's backlog.
const BACKLOG_BYTES: usize = 256 << 10;

/// While a branch of the graph is behind, [`BACKLOG_BYTES`] of the backlog are built only once in this
/// period. The backlog is safe in the builder, and building it faster would overflow the branch's ring.
const BACKLOG_PERIOD: Duration = Duration::from_millis(1);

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
    receiver: Receiver,
    demux: Demux<Peer>,
    pipeline: Pipeline,
    overload: Overload,
    stop_at_end: bool,
    state: State,
    /// Once the graph is stopping, when to stop receiving even if data still arrives.
    stop_deadline: Option<Instant>,
    /// The latest time at which to carry out the pending request to start or stop a run.
    request_deadline: Option<Instant>,
    /// While a branch of the graph is behind, TCP senders are throttled to one frame in this time.
    min_frame_interval: Duration,
    /// When a throttled source may next receive.
    receive_due: Instant,
    backlog_due: Instant,
    drops_due: Instant,
    /// The receiver's totals of dropped data, as they were when last counted.
    drops: Drops,
    bytes_by_backend: [Counter; Backend::ALL.len()],
    kernel_drops: Counter,
    bypassed: Counter,
    malformed: Counter,
    refused: Counter,
    evicted: Counter,
}

impl VtpSource {
    fn new(receiver: Receiver, pipeline: Pipeline, overload: Overload, stop_at_end: bool) -> Self {
        let context = &pipeline.context;
        // The throttle allows twice the real frame rate, so it never slows a real link.
        let min_frame_interval = Duration::from_nanos(u64::from(pipeline.numbering.frame_ns) / 2);
        // The AF_XDP backend also opens plain sockets, for the packets that bypass it.
        let is_open = |backend| {
            receiver
                .backends()
                .any(|open| open == backend || (open, backend) == (Backend::AfXdp, Backend::Socket))
        };
        let bytes_by_backend = Backend::ALL.map(|backend| match is_open(backend) {
            true => context.counter(counters::BYTES.member(backend.name())),
            false => Counter::default(),
        });
        Self {
            receiver,
            demux: Demux::default(),
            overload,
            stop_at_end,
            state: State::Quiet,
            stop_deadline: None,
            request_deadline: None,
            min_frame_interval,
            receive_due: Instant::now(),
            backlog_due: Instant::now(),
            drops_due: Instant::now(),
            drops: Drops::default(),
            bytes_by_backend,
            kernel_drops: context.counter(counters::KERNEL_DROPS),
            bypassed: context.counter(counters::KERNEL_BYPASSED),
            malformed: context.counter(counters::IGNORED_MALFORMED_PACKETS),
            refused: context.counter(counters::IGNORED_REFUSED),
            evicted: context.counter(counters::IGNORED_EVICTED_CONNECTIONS),
            pipeline,
        }
    }

    /// Passes everything that has arrived through the pipeline to the builder. Returns whether anything had
    /// arrived.
    fn receive(&mut self, out: &mut Outlet<'_, Frames>) -> Result<bool> {
        let Self { receiver, demux, pipeline, bytes_by_backend, .. } = self;
        let any = receiver.receive(|backend, peer, arrival| {
            let origin = DataOrigin::Peer(peer.address);
            let visit =
                |sender, offset, token: Token<'_>| pipeline.push_token(out, sender, origin, offset, token);
            match arrival {
                Arrival::Datagram(bytes) => demux.push_datagram(peer, bytes, visit),
                Arrival::Bytes(bytes) => demux.push_bytes(peer, bytes, visit),
                Arrival::Closed => {
                    if let Some(sender) = demux.close(&peer, visit).filter(|sender| !sender.is_stranger) {
                        pipeline.builder.on_close(sender.id);
                        pipeline.items_received += 1;
                    }
                }
            }
            if let Arrival::Datagram(bytes) | Arrival::Bytes(bytes) = arrival {
                bytes_by_backend[backend as usize].add(bytes.len() as u64);
            }
            matches!(arrival, Arrival::Bytes(_)) && demux.is_link(&peer)
        })?;
        Ok(any)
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
            self.demux.flush();
        } else if silence >= limit {
            builder.report_absent_links();
            builder.flush();
            self.state = State::Quiet;
        } else {
            return;
        }
        self.count_drops();
    }

    /// Carries out an operator's pending request to start or stop a run. The data that has already arrived is
    /// handled first, so that a new run does not get the last frames of a run that the links have just ended.
    fn handle_run_request(&mut self, out: &mut Outlet<'_, Frames>, is_receiving: bool, now: Instant) {
        let Some(request) = self.pipeline.context.run_requests.pending() else { return };
        let is_run_opening = self.pipeline.builder.has_frame() && !self.pipeline.batcher.has_upstream_run();
        let have_links_ended = self.pipeline.builder.have_all_ended(false);
        let is_early =
            (is_run_opening && !have_links_ended) || (is_receiving && request == RunRequest::Start);
        if is_early && now < *self.request_deadline.get_or_insert(now + MAX_REQUEST_DELAY) {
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
        self.request_deadline = None;
    }

    /// Updates the counters with whatever the receiver and UDP reassembly have dropped since the last call.
    fn count_drops(&mut self) {
        let context = &self.pipeline.context;
        let old = std::mem::replace(&mut self.drops, self.receiver.drops());
        context.count_fault(
            &self.kernel_drops,
            self.drops.kernel.saturating_sub(old.kernel),
            NoticeKind::KernelDrops,
        );
        context.count_fault(&self.bypassed, self.drops.bypassed - old.bypassed, NoticeKind::Bypassed);
        self.malformed.add(self.drops.malformed - old.malformed);
        let Drops { refused, last_refused, evicted, last_evicted, .. } = self.drops;
        context.count_fault(&self.refused, refused - old.refused, NoticeKind::Refused(last_refused));
        context.count_fault(&self.evicted, evicted - old.evicted, NoticeKind::Evicted(last_evicted));
        self.pipeline.add_losses(self.demux.take_losses());
    }
}

impl Source for VtpSource {
    type Output = Frames;

    fn poll(&mut self, out: &mut Outlet<'_, Frames>, stopping: bool) -> Result<Poll> {
        let now = Instant::now();
        self.pipeline.now = Some(now);
        let mut received = false;
        let is_congested = out.is_congested();
        let is_throttled = is_congested && self.overload == Overload::ShedIfShared && now < self.receive_due;
        if self.state != State::Ending && !is_throttled {
            let items_before = self.pipeline.items_received;
            received = self.receive(out)?;
            if self.pipeline.items_received != items_before {
                self.state = State::Flowing(now);
                let slice_time = self.min_frame_interval / self.pipeline.builder.links_per_frame() as u32;
                self.receive_due = now + slice_time * (self.pipeline.items_received - items_before) as u32;
            } else if let (State::Flowing(since), false) = (self.state, received) {
                self.handle_silence(now - since);
            }
            if stopping && (!received || now >= *self.stop_deadline.get_or_insert(now + MAX_DRAIN_TIME)) {
                self.demux.flush();
                self.count_drops();
                self.pipeline.expects_end =
                    self.state == State::Quiet || self.pipeline.builder.have_all_ended(true);
                self.pipeline.builder.end_run();
                self.state = State::Ending;
            }
        }
        self.handle_run_request(out, received || is_throttled, now);
        if now >= self.drops_due {
            self.drops_due = now + DROPS_PERIOD;
            self.pipeline.builder.compare_counters();
            self.count_drops();
        }
        let mut budget = std::mem::take(&mut self.pipeline.received_cost);
        if !is_congested || now >= self.backlog_due {
            budget += BACKLOG_BYTES;
            self.backlog_due = now + BACKLOG_PERIOD;
        }
        let drained = budget > 0 && self.pipeline.build_frames(out, budget);
        self.pipeline.batcher.send_if_due(out, now);
        Ok(match (drained, self.state) {
            (true, State::Ending) => Poll::Done,
            _ if !received && (drained || budget == 0) && self.state != State::Ending => Poll::Idle,
            _ => Poll::Busy,
        })
    }

    fn overload(&self) -> Overload {
        self.overload
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.receiver.descriptors(watch);
    }
}
