//! The thread that registers a source with a balancer, reports its state, and leaves in good order.
//!
//! A balancer changes its table about once a second, and until then goes on sending to a receiver that has
//! left. So a stopping source first says that it is not ready, and keeps receiving until the frames stop.

use std::error::Error;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::Result;
use readout_api::secrets::{hide, register_secret};
use readout_api::{Context, Fault, SourceLoad, counters};
use readout_console::log::Level;
use readout_net::Endpoint;
use readout_runtime::{Counter, Stop};
use tokio::time::sleep;
use tonic::{Code, Status};

use crate::Uri;
use crate::control_plane::{ControlPlane, Registration, Session, State, Timestamp};
use crate::receiver_address::address_of;

const STATE_PERIOD: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A source whose thread has made no progress for this long is reported as full, and not ready.
const STUCK_TIME: Duration = Duration::from_secs(1);
/// A stopping source leaves once it has received nothing for this long.
const QUIET_TIME: Duration = Duration::from_millis(700);
/// It leaves anyway after this long, as when it is the last receiver and the table does not change.
const MAX_LEAVING_TIME: Duration = Duration::from_secs(5);
/// The most of a server's message that is quoted.
const MAX_MESSAGE_BYTES: usize = 300;

/// A source's membership. Dropping it deregisters at once, if that has not been done.
pub struct Membership {
    has_left: Stop,
    is_dropped: Stop,
    thread: Option<JoinHandle<()>>,
}

impl Membership {
    /// Starts to register `endpoint`, whose ports are bound. `weight` is its share of the frames, relative to
    /// the other receivers'.
    pub fn start(
        uri: &Uri,
        endpoint: &Endpoint,
        weight: f32,
        load: SourceLoad,
        context: &Context,
    ) -> Result<Self> {
        let (uri, token) = uri.with_token()?;
        let uri = &uri;
        let first_port = *endpoint.ports.start();
        let host = nix::unistd::gethostname().unwrap_or_default().display().to_string();
        let host =
            host.split('.').next().unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let now = Instant::now();
        let member = Member {
            control_plane: ControlPlane::new(uri)?,
            token,
            registration: Registration {
                name: format!("readout-{host}:{first_port}"),
                weight,
                address: address_of(endpoint, uri)?.to_string(),
                first_port: first_port.into(),
                port_bits: endpoint.ports.len().ilog2(),
                // Limits would override the weights.
                ..Registration::default()
            },
            session: None,
            uri: uri.clone(),
            load,
            last_update: (0, now),
            last_record: (0, None),
            incomplete_records: context.counter(counters::UDP_INCOMPLETE_RECORDS),
            kernel_drops: context.counter(counters::KERNEL_DROPS),
            fault: context.fault("balancer"),
            context: context.clone(),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (has_left, is_dropped) = (Stop::default(), Stop::default());
        let flags = (SetOnDrop(has_left.clone()), is_dropped.clone());
        let thread = thread::Builder::new().name("balancer".to_owned()).spawn(move || {
            runtime.block_on(member.run(&flags.1));
            drop(flags);
            // A lookup of the server's name may still be blocked.
            runtime.shutdown_background();
        })?;
        Ok(Self { has_left, is_dropped, thread: Some(thread) })
    }

    /// Set once the graph is stopping and the balancer sends no more. The source must receive until then.
    pub fn has_left(&self) -> Stop {
        self.has_left.clone()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.is_dropped.request();
        // A panic of the thread has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct SetOnDrop(Stop);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}

struct Member {
    control_plane: ControlPlane,
    uri: Uri,
    token: String,
    registration: Registration,
    session: Option<Session>,
    load: SourceLoad,
    /// The source's count of updates, and when it was seen to rise.
    last_update: (u64, Instant),
    /// The source's count of records, and when it was seen to rise.
    last_record: (u64, Option<Instant>),
    incomplete_records: Counter,
    kernel_drops: Counter,
    fault: Fault,
    context: Context,
}

impl Member {
    async fn run(mut self, is_dropped: &Stop) {
        let stop = self.context.stop.clone();
        let stopping = async {
            while !stop.is_requested() && !is_dropped.is_requested() {
                sleep(STATE_PERIOD / 5).await;
            }
        };
        tokio::select! {
            () = self.stay_registered() => {}
            () = stopping => {}
        }
        let deadline = Instant::now() + MAX_LEAVING_TIME;
        while self.session.is_some() && !is_dropped.is_requested() && Instant::now() < deadline {
            // While the control plane is out of reach, the table does not change, and waiting is of no use.
            if !self.send_state(false).await
                || self.last_record.1.is_none_or(|time| time.elapsed() >= QUIET_TIME)
            {
                break;
            }
            sleep(STATE_PERIOD).await;
        }
        let Some(session) = self.session.take() else { return };
        match self.control_plane.deregister(&session).await {
            Ok(()) => self.context.log(Level::Info, format!("has left {}", self.uri)),
            Err(status) => {
                let text = format!("cannot deregister from {}: {}", self.uri, describe(&status));
                self.context.log(Level::Warning, text);
            }
        }
    }

    async fn stay_registered(&mut self) {
        // The source first gives a reading once the whole graph is running.
        while self.load.updates() == 0 {
            sleep(STATE_PERIOD / 5).await;
        }
        loop {
            let has_succeeded = match self.session {
                None => self.register().await,
                Some(_) => self.send_state(true).await,
            };
            sleep(if has_succeeded { STATE_PERIOD } else { RETRY_PAUSE }).await;
        }
    }

    async fn register(&mut self) -> bool {
        match self.control_plane.register(&self.token, &self.registration).await {
            Ok(session) => {
                register_secret(&session.token);
                let Registration { address, first_port, .. } = &self.registration;
                self.context
                    .log(Level::Info, format!("registered {address}, port {first_port}, with {}", self.uri));
                self.session = Some(session);
            }
            Err(status) => {
                let text =
                    format!("is not registered with {}, and tries again: {}", self.uri, describe(&status));
                self.fault.set(Level::Alarm, text);
            }
        }
        self.session.is_some()
    }

    /// Returns whether the balancer has accepted the state.
    async fn send_state(&mut self, wants_frames: bool) -> bool {
        let state = self.read_state(wants_frames);
        let Some(session) = &self.session else { return false };
        let Err(status) = self.control_plane.send_state(session, state).await else {
            self.fault.clear();
            return true;
        };
        // A server that was only out of reach may still know the session, and a second would double our
        // share.
        let is_out_of_reach = matches!(
            status.code(),
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown
        );
        if !is_out_of_reach {
            // This fails too, unless the refusal was a passing fault of the server.
            let _ = self.control_plane.deregister(session).await;
            self.session = None;
        }
        self.fault.set(
            Level::Alarm,
            format!("cannot report to {}, and tries again: {}", self.uri, describe(&status)),
        );
        false
    }

    fn read_state(&mut self, wants_frames: bool) -> State {
        let (updates, records) = (self.load.updates(), self.load.records());
        if updates != self.last_update.0 {
            self.last_update = (updates, Instant::now());
        }
        if records != self.last_record.0 {
            self.last_record = (records, Some(Instant::now()));
        }
        let is_stuck = self.last_update.1.elapsed() >= STUCK_TIME;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        State {
            time: Some(Timestamp { seconds: now.as_secs() as i64, nanos: now.subsec_nanos() as i32 }),
            fill: if is_stuck { 1.0 } else { self.load.fill() },
            is_ready: wants_frames && !is_stuck,
            records_seen: records + self.incomplete_records.get(),
            records_reassembled: records,
            records_incomplete: self.incomplete_records.get(),
            records_dequeued: records,
            dropped_when_full: self.kernel_drops.get(),
            bytes: self.load.bytes(),
            ..State::default()
        }
    }
}

/// Gives the server's own reason, or the root cause of a failure to reach it, with any token masked.
fn describe(status: &Status) -> String {
    let cause = std::iter::successors(status.source(), |&error| error.source()).last();
    let text = match (status.code(), cause) {
        (Code::PermissionDenied | Code::Unauthenticated, _) => {
            format!("the token is refused ({})", status.message())
        }
        (_, Some(cause)) if cause.to_string().contains("InvalidContentType") => {
            "the server does not use TLS, so its URI starts with ejfat://".to_owned()
        }
        (_, Some(cause)) => cause.to_string(),
        (code, None) if status.message().is_empty() => code.description().to_owned(),
        (_, None) => status.message().to_owned(),
    };
    hide(&text, MAX_MESSAGE_BYTES)
}
