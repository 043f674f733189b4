//! The commands that start and stop runs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use readout_api::RunRequest;
use readout_runtime::RunId;
use serde::{Deserialize, Serialize};

use super::Control;
use crate::exit_codes::UsageError;
use crate::runs::{ConditionOptions, RunConditions, check_length, number_or_text, parse_count};
use crate::session::Session;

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
    conditions: ConditionOptions,
    /// Stop the run once it has this many events. If `classify` has a class `beam`, only those events count
    #[arg(long, value_name = "N")]
    #[serde(default, deserialize_with = "number_or_text")]
    events: Option<String>,
}

/// The options of a start, once they have been read and checked.
struct Start {
    notes: Option<String>,
    conditions: RunConditions,
    events: Option<u64>,
}

impl StartOptions {
    /// The keys that the JSON form of the options may have.
    pub const KEYS: [&str; 5] = ["notes", "beam_gev", "position", "conditions", "events"];

    fn read(self) -> Result<Start, UsageError> {
        check_length("the notes", self.notes.as_deref().unwrap_or_default())?;
        let conditions = self.conditions.applied_to(RunConditions::default())?;
        let events = self.events.as_deref().filter(|text| !text.trim().is_empty()).map(parse_count);
        let events = events.transpose().map_err(|why| UsageError(format!("the number of events: {why}")))?;
        Ok(Start { notes: self.notes, conditions, events })
    }
}

impl Control {
    /// Closes the open runs, and opens new ones at the next frame.
    pub fn start_run(&self, options: StartOptions) -> Result<String> {
        self.request_run(Some(options.read()?))
    }

    /// Closes the open runs.
    pub fn stop_run(&self) -> Result<String> {
        self.request_run(None)
    }

    /// Closes the open runs, and opens new ones if `start` is given. Returns when the manifests are written.
    fn request_run(&self, start: Option<Start>) -> Result<String> {
        let request = if start.is_some() { RunRequest::Start } else { RunRequest::Stop };

        let (closing, closing_names) = self.session.call(move |session| {
            ensure!(!session.run_requests().is_empty(), "a graph that reads files has no run control");
            let has_stop_count = start.as_ref().is_some_and(|start| start.events.is_some());
            if has_stop_count && session.opening().is_none() && session.event_counter().is_none() {
                let why = "no actor of this graph finds events, so the run would never reach its count";
                return Err(UsageError(why.to_owned()).into());
            }
            let closing: Vec<RunId> = session.runs.keys().copied().collect();
            let closing_names = run_names(session, &closing);
            session.request_run(request);
            if let Some(Start { notes, conditions, events }) = start {
                if let Some(notes) = notes {
                    session.manifests.set_later_notes(notes);
                }
                session.begin_series(conditions, events);
            }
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
}

/// Returns "run N" for each of `runs`, or "a run" for one that has no directory on disk and so has no number.
fn run_names(session: &Session, runs: &[RunId]) -> Vec<String> {
    let name = |run: &RunId| {
        session.manifests.run_number(*run).map_or("a run".to_owned(), |number| format!("run {number}"))
    };
    runs.iter().map(name).collect()
}
