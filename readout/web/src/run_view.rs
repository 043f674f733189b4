//! The routes that show a run on disk, for `readout view` and for the live page's Runs tab. They only read.
//! A run may have come from anyone, so nothing in it is trusted: docs/view.md has the limits.

mod alarm_history;
mod file_list;
mod journal;
mod run_files;
mod summary;

use std::io::Read;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use readout_appliance::operator_commands::Control;
use readout_appliance::runs::RunState;
use readout_appliance::supplied_components::SavedFileReaders;
use readout_console::redact_credentials::remove_credentials;
use readout_store::Store;
use serde::Deserialize;
use serde_json::{Value, json};

use self::file_list::{FileKind, TableName};
use self::journal::ActorHistory;
use self::run_files::RunFiles;
use super::api::respond;
use super::connection_limits::RouteThreads;

/// The largest integer that a browser's numbers hold exactly.
const MAX_EXACT_INTEGER: u64 = (1 << 53) - 1;
/// The most tables in which an event's hits are looked for.
const MAX_HIT_TABLES: usize = 16;
const DOWNLOAD_PIECE_BYTES: u64 = 64 << 10;

/// The runs that a server shows.
pub enum Runs {
    /// The run in this directory.
    One(PathBuf),
    /// The runs in this appliance's store, by number.
    OfAppliance(Arc<Control>),
}

struct Viewer {
    runs: Runs,
    readers: SavedFileReaders,
}

/// The query of a request. Each route uses the keys that it needs.
#[derive(Deserialize)]
struct Request {
    /// The run's number in the appliance's store.
    run: Option<u64>,
    /// The number of one of the run's replays, which is then shown in place of the run.
    replay: Option<u64>,
    #[serde(default)]
    file: String,
    spectrum: Option<String>,
    /// The position in a table, or the index in the journal, at which the page starts.
    from: Option<u64>,
    /// The position in a table at which the page ends.
    before: Option<u64>,
    time_ns: Option<i64>,
    event: Option<i64>,
    /// The kind of journal entry to list.
    kind: Option<String>,
}

pub fn routes(runs: Runs, readers: SavedFileReaders) -> Router {
    let viewer = Arc::new(Viewer { runs, readers });
    // These routes share one limit, so that looking at old runs takes little from an appliance's host.
    let threads = RouteThreads::default();
    let route = |work: fn(&Viewer, &RunFiles, &Request) -> Result<Value>| -> MethodRouter {
        let viewer = Arc::clone(&viewer);
        let threads = threads.clone();
        get(move |Query(request): Query<Request>| {
            respond(threads, move || {
                let mut answer = work(&viewer, &viewer.open(&request)?, &request)?;
                quote_long_integers(&mut answer);
                remove_credentials(&mut answer);
                Ok(answer)
            })
        })
    };
    Router::new()
        .route("/page/view/summary", route(|_, run, _| summary::read(run)))
        .route("/page/view/histogram", route(Viewer::histogram))
        .route("/page/view/rows", route(Viewer::rows))
        .route("/page/view/hits", route(Viewer::event_hits))
        .route("/page/view/alarms", route(|_, run, _| alarm_history::read(run)))
        .route(
            "/page/view/journal",
            route(|_, run, request| journal::page(run, request.kind.as_deref(), request.from.unwrap_or(0))),
        )
        .route("/page/view/download", get(move |Query(request)| download(viewer, threads, request)))
}

/// Replaces each integer that a browser would round by its digits, as a string.
fn quote_long_integers(value: &mut Value) {
    match value {
        Value::Number(number)
            if number.as_i128().is_some_and(|integer| integer.unsigned_abs() > MAX_EXACT_INTEGER.into()) =>
        {
            *value = number.to_string().into();
        }
        Value::Array(items) => items.iter_mut().for_each(quote_long_integers),
        Value::Object(table) => table.values_mut().for_each(quote_long_integers),
        _ => {}
    }
}

impl Viewer {
    /// Opens the run anew for each request, since it may have been removed or replaced.
    fn open(&self, request: &Request) -> Result<RunFiles> {
        let path = match &self.runs {
            Runs::One(path) => path.clone(),
            Runs::OfAppliance(control) => {
                let number = request.run.context("choose a run on the Runs tab")?;
                let root = control.session.call(|session| session.config().runs.directory.clone())?;
                let runs = if root.exists() { Store::new(root).list()? } else { Vec::new() };
                let found = runs.into_iter().find(|(other, _)| *other == number);
                found.with_context(|| format!("run {number} is not on disk; it may have been removed"))?.1
            }
        };
        let run = RunFiles::open(path)?;
        match request.replay {
            Some(number) => run.replay(number),
            None => Ok(run),
        }
    }

    fn histogram(&self, run: &RunFiles, request: &Request) -> Result<Value> {
        let name = &request.file;
        let table = TableName::parse(name).context("that is not the name of a histogram's file")?;
        let file = run.file(name)?;
        let manifest = run.manifest().ok();
        let history = ActorHistory::read(run, manifest.as_ref());
        let is_last_unsaved = manifest.is_some_and(|manifest| manifest.state != RunState::Closed);
        let names = run.names()?;
        let parts = names.iter().flat_map(|name| TableName::parse(name));
        let part_count =
            parts.filter(|other| other.actor == table.actor).count() + usize::from(is_last_unsaved);
        let settings = history.settings_of_part(table.actor, table.part, part_count);
        (self.readers.histogram)(file, settings, request.spectrum.as_deref())
            .with_context(|| format!("cannot read {name}"))
    }

    fn rows(&self, run: &RunFiles, request: &Request) -> Result<Value> {
        let name = &request.file;
        let (file, tail) = run.table(name)?;
        let place = request.before.map(Bound::Excluded).or(request.from.map(Bound::Included));
        (self.readers.table_page)(file, tail, place.unwrap_or(Bound::Unbounded), request.time_ns)
            .with_context(|| format!("cannot read {name}"))
    }

    /// Returns an event's hits from the first of the run's tables of hits that has any.
    fn event_hits(&self, run: &RunFiles, request: &Request) -> Result<Value> {
        let (event, start_ns) = request.event.zip(request.time_ns).context("give an event and its time")?;
        let history = ActorHistory::read(run, run.manifest().ok().as_ref());
        let mut names = run.names()?;
        names.retain(|name| FileKind::of(run, name, &history) == FileKind::EventHits);
        let mut first_error = None;
        for name in names.iter().take(MAX_HIT_TABLES) {
            let read = run.table(name).and_then(|(file, tail)| {
                (self.readers.event_hits)(file, tail, event, start_ns)
                    .with_context(|| format!("cannot read {name}"))
            });
            match read {
                Ok(mut hits) if hits["rows"].get(0).is_some() => {
                    hits["file"] = json!(name);
                    return Ok(hits);
                }
                Ok(_) => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(Value::Null), Err)
    }
}

/// Sends the file of a histogram or of spectral lines as it is, a piece at a time.
async fn download(viewer: Arc<Viewer>, threads: RouteThreads, request: Request) -> Response {
    let disposition = format!("attachment; filename=\"{}\"", request.file);
    let open = move || {
        let run = viewer.open(&request)?;
        let file = run.file(&request.file)?;
        let kind = FileKind::of(&run, &request.file, &ActorHistory::read(&run, run.manifest().ok().as_ref()));
        ensure!(
            matches!(kind, FileKind::Histogram | FileKind::Lines),
            "only histograms and spectral lines can be downloaded"
        );
        let length = file.metadata()?.len();
        Ok(file.take(length))
    };
    let file = match threads.run(open).await {
        Ok(file) => file,
        Err(error) => return (StatusCode::CONFLICT, format!("{error:#}\n")).into_response(),
    };
    let headers = [
        (CONTENT_TYPE, "text/csv".to_owned()),
        (CONTENT_DISPOSITION, disposition),
        (CONTENT_LENGTH, file.limit().to_string()),
    ];
    let pieces = futures_util::stream::try_unfold(file, async |mut file| {
        let read_piece = move || -> std::io::Result<_> {
            let mut piece = Vec::new();
            file.by_ref().take(DOWNLOAD_PIECE_BYTES).read_to_end(&mut piece)?;
            Ok((!piece.is_empty()).then_some((piece, file)))
        };
        tokio::task::spawn_blocking(read_piece).await?
    });
    (headers, Body::from_stream(pieces)).into_response()
}
