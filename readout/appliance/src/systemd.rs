//! Reports to systemd: readiness, the status line and the watchdog. Without systemd, nothing is sent.

use std::io;
use std::time::{Duration, Instant};

use readout_api::counters;
use readout_runtime::Heartbeats;
use sd_notify::NotifyState;

use crate::session::Session;
use crate::status::{Status, hung_threads};

const WATCHDOG_PERIOD: Duration = Duration::from_millis(200);
const STATUS_PERIOD: Duration = Duration::from_secs(1);
/// The most alarms that the status line spells out.
const MAX_ALARMS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Ready,
    Stopping,
}

/// Keeps systemd informed of the state of one session.
pub struct SystemdNotifier {
    phase: Phase,
    status_sent_at: Instant,
    /// The number of complete and partial frames when the status line was last sent.
    frames_at_last_status: u64,
}

impl SystemdNotifier {
    /// Starts feeding systemd's watchdog, if the unit has one.
    pub fn start(session: &Session) -> io::Result<Self> {
        // The watchdog is fed by a separate thread, so that feeding depends only on the health of the threads
        // that carry live data, and not on the main thread.
        if sd_notify::watchdog_enabled().is_some() {
            let heartbeats = session.graph.heartbeats();
            std::thread::Builder::new()
                .name("watchdog".to_owned())
                .spawn(move || feed_watchdog(&heartbeats))?;
        }
        Ok(Self { phase: Phase::Starting, status_sent_at: Instant::now(), frames_at_last_status: 0 })
    }

    /// Tells systemd when the service becomes ready or begins to stop, and sends the status line when it is
    /// due. The first call reports that the service is ready, so by then every source must be able to receive
    /// and commands must be answered.
    pub fn tick(&mut self, session: &Session) {
        let phase = if session.is_stopping() { Phase::Stopping } else { Phase::Ready };
        match phase {
            _ if phase == self.phase => {}
            Phase::Stopping => notify(&[NotifyState::Stopping, NotifyState::Status("closing the run")]),
            _ => notify(&[NotifyState::Ready, NotifyState::Status("listening")]),
        }
        self.phase = phase;
        if phase == Phase::Ready
            && session.config().is_live()
            && self.status_sent_at.elapsed() >= STATUS_PERIOD
        {
            self.send_status_line(&session.status());
        }
    }

    /// Sends the line that `systemctl status` shows.
    fn send_status_line(&mut self, status: &Status) {
        let complete = status.totals.sum(counters::FRAMES_COMPLETE);
        let partial = status.totals.sum(counters::FRAMES_PARTIAL);
        let lost = status.totals.sum(counters::FRAMES_LOST);
        let new_frames = (complete + partial).saturating_sub(self.frames_at_last_status);
        let rate = new_frames as f64 / self.status_sent_at.elapsed().as_secs_f64();
        self.status_sent_at = Instant::now();
        self.frames_at_last_status = complete + partial;

        let mut alarms = status.current_alarms();
        let mut phrases = Vec::from_iter(alarms.by_ref().take(MAX_ALARMS).map(ToString::to_string));
        if let more @ 1.. = alarms.count() {
            phrases.push(format!("{more} more alarms"));
        }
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
}

/// Feeds the watchdog for as long as no thread is hung. This never logs, so that a blocked journald cannot
/// cause systemd to kill the process.
fn feed_watchdog(heartbeats: &Heartbeats) {
    loop {
        if hung_threads(heartbeats).is_empty() {
            notify(&[NotifyState::Watchdog]);
        }
        std::thread::sleep(WATCHDOG_PERIOD);
    }
}

fn notify(states: &[NotifyState]) {
    // A failure is ignored: systemd has its own time-outs for notifications that do not arrive.
    let _ = sd_notify::notify(states);
}
