//! What `run` tells systemd, and the log, of how it is getting on. With no systemd, only the log is told.

use std::io;
use std::time::{Duration, Instant};

use readout_api::counters::{self, CounterName};
use readout_console::log;
use readout_console::log::Level;
use readout_runtime::{Heartbeats, Stop};
use sd_notify::NotifyState;

use crate::session::Session;
use crate::status::{Status, hung_threads};

const FEEDING_PERIOD: Duration = Duration::from_millis(200);
const STATUS_PERIOD: Duration = Duration::from_secs(1);
const LOG_PERIOD: Duration = Duration::from_secs(60);

/// Warnings of these grow rarer as their counts rise, so in a long run a new loss could go untold.
const LOSSES: [CounterName; 5] = [
    counters::FRAMES_LOST,
    counters::FRAMES_PARTIAL,
    counters::HITS_DROPPED,
    counters::RECORDED_MISSED_FRAMES,
    counters::KERNEL_DROPS,
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Ready,
    Stopping,
}

pub struct Service {
    stop: Stop,
    phase: Phase,
    stalls: Vec<String>,
    /// When the status was last given, and the frames by then.
    shown: (Instant, u64),
    /// When losses were last logged, and their counts by then.
    logged: (Instant, [u64; LOSSES.len()]),
}

impl Service {
    pub fn start(session: &Session, stop: &Stop) -> io::Result<Self> {
        // On a thread of its own, so that only the hot threads decide whether it is fed.
        if sd_notify::watchdog_enabled().is_some() {
            let heartbeats = session.graph.heartbeats();
            std::thread::Builder::new()
                .name("watchdog".to_owned())
                .spawn(move || feed_watchdog(&heartbeats))?;
        }
        let now = Instant::now();
        let stop = stop.clone();
        Ok(Self { stop, phase: Phase::Starting, stalls: Vec::new(), shown: (now, 0), logged: (now, [0; _]) })
    }

    /// By the first call every source can receive, and commands are answered.
    pub fn tick(&mut self, session: &mut Session) {
        let phase = if self.stop.is_requested() { Phase::Stopping } else { Phase::Ready };
        match phase {
            _ if phase == self.phase => {}
            Phase::Stopping => notify(&[NotifyState::Stopping, NotifyState::Status("closing the run")]),
            _ => notify(&[NotifyState::Ready, NotifyState::Status("listening")]),
        }
        self.phase = phase;
        if phase == Phase::Ready && session.config().is_live() && self.shown.0.elapsed() >= STATUS_PERIOD {
            let status = session.status();
            self.tell_stalls(&status, session);
            self.show_status(&status);
        }
        if self.logged.0.elapsed() >= LOG_PERIOD {
            log::flush();
            self.tell_losses(session);
        }
    }

    fn tell_stalls(&mut self, status: &Status, session: &mut Session) {
        let before = std::mem::replace(&mut self.stalls, status.stalls());
        for stall in self.stalls.iter().filter(|stall| !before.contains(stall)) {
            session.say(Level::Alarm, stall);
        }
        if self.stalls.is_empty() && !before.is_empty() {
            session.say(Level::Info, "every thread is making progress again");
        }
    }

    /// The line that `systemctl status` shows.
    fn show_status(&mut self, status: &Status) {
        let totals = &status.totals;
        let [complete, partial, lost] =
            [counters::FRAMES_COMPLETE, counters::FRAMES_PARTIAL, counters::FRAMES_LOST]
                .map(|name| totals.sum(name));
        let (since, before) = std::mem::replace(&mut self.shown, (Instant::now(), complete + partial));
        let rate = (complete + partial).saturating_sub(before) as f64 / since.elapsed().as_secs_f64();
        let mut phrases = status.reasons_not_ready();
        phrases.extend(status.open_runs.iter().map(|run| match run.number {
            Some(number) => format!("run {number} is open"),
            None => "a run is open".to_owned(),
        }));
        if status.open_runs.is_empty() {
            phrases.push("no run is open".to_owned());
        }
        phrases
            .push(format!("{rate:.0} frames/s; in all {complete} complete, {partial} partial, {lost} lost"));
        notify(&[NotifyState::Status(&phrases.join("; "))]);
    }

    fn tell_losses(&mut self, session: &Session) {
        let totals = session.totals();
        let counts = LOSSES.map(|name| totals.sum(name));
        let (_, before) = std::mem::replace(&mut self.logged, (Instant::now(), counts));
        let risen = (0..LOSSES.len()).filter(|&index| counts[index] > before[index]);
        let risen: Vec<_> =
            risen.map(|index| format!("{} +{}", LOSSES[index], counts[index] - before[index])).collect();
        if !risen.is_empty() {
            log::warn!("in the last minute: {}", risen.join(", "));
        }
    }
}

/// It never logs, so a journal that is stuck cannot have the graph killed.
fn feed_watchdog(heartbeats: &Heartbeats) {
    loop {
        if hung_threads(heartbeats).is_empty() {
            notify(&[NotifyState::Watchdog]);
        }
        std::thread::sleep(FEEDING_PERIOD);
    }
}

fn notify(states: &[NotifyState]) {
    // If systemd cannot be told, it is for systemd to act on that.
    let _ = sd_notify::notify(states);
}

/// Keeps the capabilities that a unit grants from the programs that a graph starts. It holds for this thread,
/// and for those that it starts afterwards.
pub fn withhold_capabilities() -> nix::Result<()> {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return Ok(());
    }
    let clear = libc::PR_CAP_AMBIENT_CLEAR_ALL as libc::c_ulong;
    let unused = 0 as libc::c_ulong;
    // SAFETY: this takes only integers.
    nix::errno::Errno::result(unsafe { libc::prctl(libc::PR_CAP_AMBIENT, clear, unused, unused, unused) })
        .map(drop)
}

/// Has large buffers go back to the system when they are freed. Left alone, glibc stops doing so after the
/// first, and the buffers of each run's tables then leave holes in its heaps that add up.
pub fn keep_memory_flat() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this takes only integers. The value is the default, and setting it is what keeps it there.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
