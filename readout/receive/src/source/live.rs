//! `vtp-source`: VTP links, live.

use std::net::IpAddr;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use readout_api::counters;
use readout_api::framing::{Framing, HitOrder, LinkList, TimeFrom};
use readout_api::notice::NoticeKind;
use readout_api::settings::{Strings, value, yes};
use readout_api::{Context, Listener, Plan, RunRequest, SettingError, Settings};
use readout_console::log::Level;
use readout_data::{FRAMES, Frames};
use readout_net::{Arrival, Backend, Drops, Endpoint, Options, Peer, Receiver};
use readout_runtime::{AnyEngine, Counter, DataType, Outlet, Overload, Poll, Result, Source};
use readout_wire::demux::Demux;
use readout_wire::scan::Token;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::intake::Intake;
use super::keeper::Origin;
use super::link_list;
use super::numbering::Numbering;
use crate::builder::{Limits, MAX_LINKS};

/// Once every link has finished, stragglers and quick reconnections have this long.
const LINGER: Duration = Duration::from_millis(200);

/// When every link has been silent this long, what has come is built. It is well inside the second within
/// which data must reach the disk. A link that has yet to start is given longer.
const SILENCE: Duration = Duration::from_millis(400);
const SILENCE_AT_START: Duration = Duration::from_secs(3);

/// On a stop the kernel's queues are emptied, but a sender that never pauses is not followed for ever.
const DRAIN: Duration = Duration::from_secs(1);

/// An order waits up to this long for the data that came before it.
const ORDER_DELAY: Duration = Duration::from_millis(500);

const DROPS_PERIOD: Duration = Duration::from_millis(100);

/// A turn builds as much as it received, and this much of any backlog. While a branch is behind, that extra
/// is allowed only once in a period, so that data which is safe in the builder does not overflow an arc.
const BACKLOG_BYTES: usize = 256 << 10;
const BACKLOG_PERIOD: Duration = Duration::from_millis(1);

/// Takes VTP links off the network and builds frames from them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct VtpSettings {
    /// Where to listen: `tcp://ADDR:PORT`, `udp://ADDR:PORT`, `xdp://INTERFACE:PORT` or
    /// `xdp+tcp://INTERFACE:PORT`, or a list of them. A port may be a range such as `7001-7004`.
    listen: Strings,
    /// The links in each frame: how many (1-64), or a list such as `[{ roc = 1, mask = 1 }]`, in which a link
    /// may have a `frame_offset` to add to its frame numbers. By default, every link that sends.
    links: Option<LinkList>,
    /// The length of a frame.
    #[serde(default = "super::frame_ns")]
    #[schemars(range(min = super::MIN_FRAME_NS, max = readout_wire::FRAME_NS))]
    frame_ns: u32,
    /// `timestamp` skips a slice whose timestamp is not its frame number times `frame_ns`. `number` takes
    /// that product for its time, whatever the timestamp says.
    #[serde(default)]
    time_from: TimeFrom,
    /// The byte order of hit words, `big` or `little`, for when there are too few to show it.
    hit_order: Option<HitOrder>,
    /// A link is given up when another is this many frames ahead of it.
    #[serde(default = "value::<2048>")]
    #[schemars(range(min = 512, max = 1_000_000))]
    lead_frames: u32,
    /// A link is also given up when this much data is waiting for it.
    #[serde(default = "value::<256>")]
    #[schemars(range(min = 8, max = 65_536))]
    buffer_mib: u32,
    /// The AF_XDP packet buffer of each interface, shared out among its receive queues.
    #[serde(default = "value::<256>")]
    #[schemars(range(min = 16, max = 2048))]
    xdp_buffer_mib: u32,
    /// Whether to verify checksums on AF_XDP.
    #[serde(default)]
    verify_checksums: bool,
    /// Whether to read `tcp://` and `udp://` through io_uring where it is allowed.
    #[serde(default = "yes")]
    io_uring: bool,
    /// The only sender addresses to accept. Empty means all.
    #[serde(default)]
    allow: Vec<IpAddr>,
    /// Whether to stop once every link has sent End or closed, rather than wait for the next run.
    #[serde(default)]
    stop_at_end: bool,
    /// Which frames are this appliance's, if a balancer deals them out: `{ index = 0, of = 3, block_frames =
    /// 256 }`.
    share: Option<readout_api::Share>,
}

impl VtpSettings {
    fn endpoints(&self) -> std::result::Result<Vec<Endpoint>, SettingError> {
        let mut endpoints: Vec<Endpoint> = Vec::new();
        for text in self.listen.as_slice() {
            let endpoint = text.parse().map_err(|why| SettingError::new("listen", why))?;
            if let Some(other) = endpoints.iter().find(|other| other.overlaps(&endpoint)) {
                return Err(SettingError::new("listen", format!("{endpoint} overlaps {other}")));
            }
            endpoints.push(endpoint);
        }
        let ports: usize = endpoints.iter().map(|endpoint| endpoint.ports.len()).sum();
        SettingError::unless(
            (1..=4 * MAX_LINKS).contains(&ports),
            "listen",
            "must name from 1 to 256 ports",
        )?;
        Ok(endpoints)
    }
}

impl Settings for VtpSettings {
    const ENGINE: &str = "vtp-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(FRAMES);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        readout_api::Share::check(self.share)?;
        plan.is_endless = !self.stop_at_end;
        plan.listener = Some(Listener {
            urls: self.listen.as_slice().to_vec(),
            pool_bytes: super::pool_bytes((self.buffer_mib as usize) << 20),
            xdp_buffer_bytes: (self.xdp_buffer_mib as usize) << 20,
        });
        plan.framing = Some(Framing {
            frame_ns: Some(self.frame_ns),
            time_from: self.time_from,
            links: self.links.clone(),
            hit_order: self.hit_order,
            share: self.share,
        });
        self.endpoints().and(link_list::roster(self.links.as_ref())).and(super::check_frame_ns(self.frame_ns))
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let endpoints = self.endpoints()?;
        let roster = link_list::roster(self.links.as_ref())?;
        let options = Options {
            io_uring: self.io_uring,
            xdp_buffer_bytes: (self.xdp_buffer_mib as usize) << 20,
            verify_checksums: self.verify_checksums,
            allow: self.allow.clone(),
        };
        let limits =
            Limits { lead_frames: self.lead_frames as usize, buffer_bytes: (self.buffer_mib as usize) << 20 };
        // A real link is never slowed by being held to twice its rate.
        let frame_time = Duration::from_nanos(u64::from(self.frame_ns) / 2);
        let share = self.share.unwrap_or_default();
        let hit_order = self.hit_order.map(Into::into);
        let numbering = Numbering::new(self.frame_ns, self.time_from, self.links.as_ref());
        let intake = Intake::new(roster, limits, numbering, share, hit_order, context)?;
        let receiver = Receiver::open(&endpoints, &options)?;
        receiver.warnings().iter().for_each(|warning| context.log(Level::Warning, warning.clone()));
        context.log(Level::Info, format!("listening on {}", receiver.listening().join(", ")));

        // AF_XDP comes with plain sockets beside it.
        let is_open = |backend| {
            receiver
                .backends()
                .any(|open| open == backend || (open, backend) == (Backend::AfXdp, Backend::Socket))
        };
        let carried = Backend::ALL.map(|backend| match is_open(backend) {
            true => context.counter(counters::BYTES.member(backend.name())),
            false => Counter::default(),
        });
        Ok(AnyEngine::source(VtpSource {
            receiver,
            links: Demux::default(),
            intake,
            // Only TCP can slow its sender.
            overload: if endpoints.iter().all(|endpoint| endpoint.scheme.is_tcp()) {
                Overload::ShedIfShared
            } else {
                Overload::Shed
            },
            stop_at_end: self.stop_at_end,
            state: State::Quiet,
            stop_by: None,
            order_by: None,
            frame_time,
            receive_due: Instant::now(),
            backlog_due: Instant::now(),
            drops_due: Instant::now(),
            drops: Drops::default(),
            carried,
            kernel_drops: context.counter(counters::KERNEL_DROPS),
            bypassed: context.counter(counters::KERNEL_BYPASSED),
            malformed: context.counter(counters::IGNORED_MALFORMED_PACKETS),
            refused: context.counter(counters::IGNORED_REFUSED),
            evicted: context.counter(counters::IGNORED_EVICTED_CONNECTIONS),
        }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// A link last sent something at this time.
    Flowing(Instant),
    /// Everything that came has been dealt with.
    Quiet,
    /// Nothing more will be received.
    Ending,
}

struct VtpSource {
    receiver: Receiver,
    links: Demux<Peer>,
    intake: Intake,
    overload: Overload,
    stop_at_end: bool,
    state: State,
    stop_by: Option<Instant>,
    /// When the pending order is to be carried out at the latest.
    order_by: Option<Instant>,
    /// While a branch is behind, TCP senders are held to one frame in this time.
    frame_time: Duration,
    receive_due: Instant,
    backlog_due: Instant,
    drops_due: Instant,
    drops: Drops,
    carried: [Counter; Backend::ALL.len()],
    kernel_drops: Counter,
    bypassed: Counter,
    malformed: Counter,
    refused: Counter,
    evicted: Counter,
}

impl VtpSource {
    fn receive(&mut self, out: &mut Outlet<'_, Frames>) -> Result<bool> {
        let Self { receiver, links, intake, carried, .. } = self;
        let any = receiver.receive(|backend, peer, arrival| {
            let origin = Origin::Peer(peer.address);
            let visit = |sender, offset, token: Token<'_>| intake.token(out, sender, origin, offset, token);
            match arrival {
                Arrival::Datagram(bytes) => links.push_datagram(peer, bytes, visit),
                Arrival::Bytes(bytes) => links.push_bytes(peer, bytes, visit),
                Arrival::Closed => {
                    if let Some(sender) = links.close(&peer, visit).filter(|sender| !sender.is_stranger) {
                        intake.builder.on_close(sender.id);
                        intake.taken += 1;
                    }
                }
            }
            if let Arrival::Datagram(bytes) | Arrival::Bytes(bytes) = arrival {
                carried[backend as usize].add(bytes.len() as u64);
            }
            matches!(arrival, Arrival::Bytes(_)) && links.is_link(&peer)
        })?;
        Ok(any)
    }

    /// Acts on a silence. Strangers cannot break one, and it counts only once our own queues are empty.
    fn after_silence(&mut self, silence: Duration) {
        let builder = &mut self.intake.builder;
        let limit = if builder.awaits_new_links() { SILENCE_AT_START } else { SILENCE };
        let linger = if builder.expects_any_link() && builder.awaits_new_links() { limit } else { LINGER };
        if silence >= linger && builder.have_all_ended(self.stop_at_end) {
            builder.report_absent_links();
            builder.end_run();
            self.state = if self.stop_at_end { State::Ending } else { State::Quiet };
            self.links.flush();
        } else if silence >= limit {
            builder.report_absent_links();
            builder.flush();
            self.state = State::Quiet;
        } else {
            return;
        }
        self.count_drops();
    }

    /// A run that an operator starts must not get the last frames of one that the links have just ended, so
    /// what has arrived is dealt with first.
    fn take_order(&mut self, out: &mut Outlet<'_, Frames>, is_receiving: bool, now: Instant) {
        let Some(order) = self.intake.keeper.context.run_requests.pending() else { return };
        let is_run_opening = self.intake.builder.has_frame() && !self.intake.batcher.has_stream();
        let is_over = self.intake.builder.have_all_ended(false);
        let is_early = (is_run_opening && !is_over) || (is_receiving && order == RunRequest::Start);
        if is_early && now < *self.order_by.get_or_insert(now + ORDER_DELAY) {
            return;
        }
        if is_over {
            self.intake.builder.end_run();
            self.intake.pump(out, usize::MAX);
        } else if self.intake.builder.have_all_ended(true) && !self.intake.builder.has_end() {
            self.intake.batcher.note_missing_end();
        }
        self.intake.batcher.obey(out, order);
        self.intake.keeper.context.run_requests.finish(order);
        self.order_by = None;
    }

    fn count_drops(&mut self) {
        let context = &self.intake.keeper.context;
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
        self.intake.add_losses(self.links.take_losses());
    }
}

impl Source for VtpSource {
    type Output = Frames;

    fn poll(&mut self, out: &mut Outlet<'_, Frames>, stopping: bool) -> Result<Poll> {
        let now = Instant::now();
        self.intake.now = Some(now);
        let mut received = false;
        let is_congested = out.is_congested();
        let is_held = is_congested && self.overload == Overload::ShedIfShared && now < self.receive_due;
        if self.state != State::Ending && !is_held {
            let taken = self.intake.taken;
            received = self.receive(out)?;
            if self.intake.taken != taken {
                self.state = State::Flowing(now);
                let slice_time = self.frame_time / self.intake.builder.links_per_frame() as u32;
                self.receive_due = now + slice_time * (self.intake.taken - taken) as u32;
            } else if let (State::Flowing(since), false) = (self.state, received) {
                self.after_silence(now - since);
            }
            if stopping && (!received || now >= *self.stop_by.get_or_insert(now + DRAIN)) {
                self.links.flush();
                self.count_drops();
                self.intake.expects_end =
                    self.state == State::Quiet || self.intake.builder.have_all_ended(true);
                self.intake.builder.end_run();
                self.state = State::Ending;
            }
        }
        self.take_order(out, received || is_held, now);
        if now >= self.drops_due {
            self.drops_due = now + DROPS_PERIOD;
            self.intake.builder.compare_counters();
            self.count_drops();
        }
        let mut budget = std::mem::take(&mut self.intake.work);
        if !is_congested || now >= self.backlog_due {
            (budget, self.backlog_due) = (budget + BACKLOG_BYTES, now + BACKLOG_PERIOD);
        }
        let drained = budget > 0 && self.intake.pump(out, budget);
        self.intake.batcher.offer(out, now);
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
