//! The commands that start and stop runs, and that set their notes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use readout_api::RunRequest;
use readout_runtime::RunId;
use serde::{Deserialize, Serialize};

use super::Control;
use crate::exit_codes::UsageError;
use crate::runs::RunConditions;
use crate::session::{EventLimit, Session};

/// The longest text that is accepted as notes or as a position.
const MAX_TEXT_BYTES: usize = 1 << 16;

/// How long `start` waits for the new run to open, which it does at its first frame. If no frame arrives in
/// this time, the links are taken not to be sending.
const FIRST_FRAME_WAIT: Duration = Duration::from_millis(300);

/// The options with which an operator starts a run.
#[derive(Args, Default, Serialize, Deserialize)]
pub struct StartOptions {
    /// Notes for the manifests of this run and those after it
    #[arg(long, value_name = "TEXT")]
    notes: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    conditions: RunConditions,
    /// Stop the run once it has this many events. If `classify` has a class `beam`, only those events count
    #[arg(long, value_name = "N")]
    events: Option<u64>,
}

impl StartOptions {
    /// The keys that the JSON form of the options may have.
    pub const KEYS: [&str; 4] = ["notes", "beam_gev", "position", "events"];

    fn check(&self) -> Result<(), UsageError> {
        let RunConditions { beam_gev, position } = &self.conditions;
        check_length("the notes", self.notes.as_deref().unwrap_or_default())?;
        check_length("the position", position.as_deref().unwrap_or_default())?;
        if beam_gev.is_some_and(|gev| !(gev > 0.0 && gev.is_finite())) {
            return Err(UsageError("the beam's energy must be above 0".to_owned()));
        }
        if self.events == Some(0) {
            return Err(UsageError("the number of events must be above 0".to_owned()));
        }
        Ok(())
    }
}

fn check_length(what: &str, text: &str) -> Result<(), UsageError> {
    if text.len() > MAX_TEXT_BYTES { Err(UsageError(format!("{what} may be up to 64 KiB"))) } else { Ok(()) }
}

impl Control {
    /// Closes the open runs, and opens new ones at the next frame.
    pub fn start_run(&self, options: StartOptions) -> Result<String> {
        options.check()?;
        self.request_run(Some(options))
    }

    /// Closes the open runs.
    pub fn stop_run(&self) -> Result<String> {
        self.request_run(None)
    }

    /// Closes the open runs, and opens new ones if `start` is given. Returns when the manifests are written.
    fn request_run(&self, start: Option<StartOptions>) -> Result<String> {
        let request = if start.is_some() { RunRequest::Start } else { RunRequest::Stop };

        let (closing, closing_names) = self.session.call(move |session| {
            ensure!(!session.run_requests().is_empty(), "a graph that reads files has no run control");
            let StartOptions { notes, conditions, events } = start.unwrap_or_default();
            session.manifests.set_next_run_details(notes, conditions);
            let closing: Vec<RunId> = session.runs.keys().copied().collect();
            let closing_names = run_names(session, &closing);
            session.request_run(request);
            session.event_limit = events.map(|events| EventLimit::new(events, closing.clone()));
            Ok((closing, closing_names))
        })??;
        self.session.wait_until("the run to close", move |session| {
            // A source that is still opening need not be waited for: it carries out the request before it
            // takes any data.
            (session.opening().is_some()
                || session.run_requests().values().all(|run_requests| !run_requests.is_pending()))
                && closing.iter().all(|run| !session.runs.contains_key(run))
        })?;
        // By now each source has reported its start or stop. This empty request waits one turn of the
        // session's loop, so that the session has handled those reports.
        self.session.call(|_| ())?;
        let closed_at = Instant::now();
        self.session.wait_until("the run to open", move |session| {
            request == RunRequest::Stop || !session.runs.is_empty() || closed_at.elapsed() >= FIRST_FRAME_WAIT
        })?;
        self.session
            .wait_until("the run's manifest to be written", |session| session.manifests.is_up_to_date())?;
        let opened =
            self.session.call(|session| run_names(session, &Vec::from_iter(session.runs.keys().copied())))?;
        let closed = closing_names.iter().map(|run| format!("{run} is closed"));
        let mut phrases: Vec<_> = closed.chain(opened.iter().map(|run| format!("{run} is open"))).collect();
        match request {
            RunRequest::Start if opened.is_empty() => {
                phrases.push("a run will open when the links begin to send".to_owned())
            }
            RunRequest::Stop if phrases.is_empty() => phrases.push("no run was open".to_owned()),
            RunRequest::Start | RunRequest::Stop => {}
        }
        let opening = self.session.call(|session| session.opening())?;
        phrases.extend(opening.map(|name| format!("the graph is still waiting for `{name}` to open")));
        Ok(phrases.join(", and "))
    }

    /// Sets the notes of the open runs and of later runs.
    pub fn set_notes(&self, notes: String) -> Result<()> {
        check_length("the notes", &notes)?;
        self.session.call(|session| session.manifests.set_notes(notes))?;
        self.session
            .wait_until("the run's manifest to be written", |session| session.manifests.is_up_to_date())
    }
}

/// Returns "run N" for each of `runs`, or "a run" for one that has no directory on disk and so has no number.
fn run_names(session: &Session, runs: &[RunId]) -> Vec<String> {
    let name = |run: &RunId| {
        session.manifests.run_number(*run).map_or("a run".to_owned(), |number| format!("run {number}"))
    };
    runs.iter().map(name).collect()
}
