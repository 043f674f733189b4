//! `readout bench --graph`: runs a user's graph on their files, on one core, and reports the CPU time of each
//! actor as a share of the time that the data took to arrive.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use readout_api::counters;
use readout_api::frame_building_settings::LinkList;
use readout_appliance::config::{self, Actor, Config, ConfigTable, config_table};
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::runs::Manifest;
use readout_appliance::session::{ReplayOptions, Session, stop_on_signals};
use readout_appliance::supplied_components::Components;
use readout_appliance::totals::Totals;
use readout_bench::host_info;
use readout_console::log;
use readout_kernels::Isa;
use readout_runtime::{allowed_cores, on_cores};
use readout_store::Role;
use serde::Serialize;
use serde_json::json;

use crate::live_graph_to_offline::{replacement_frame_ns, replacement_source, unpinned_settings};

/// With less data than this, the cost of starting and of ending a run is a large part of the whole.
const MIN_DATA_SECONDS: f64 = 1.0;
/// If the graph waits for more than this share of its time, the actors' CPU time does not show its limit.
const MAX_WAITING: f64 = 0.2;

#[derive(Serialize)]
pub struct GraphCost {
    version: u32,
    readout: &'static str,
    processor: String,
    instructions: &'static str,
    /// The time that the frames cover.
    data_seconds: f64,
    hits: u64,
    /// The time from when the engines had opened until the end.
    elapsed_seconds: f64,
    /// The CPU time of the whole process and of its engines' programs, over the same period.
    cpu_seconds: f64,
    /// The costliest first.
    actors: Vec<ActorCost>,
    left_out: Vec<String>,
}

#[derive(Serialize)]
struct ActorCost {
    name: String,
    engine: &'static str,
    cpu_seconds: f64,
}

fn only_source(graph: &Config) -> Result<&Actor, UsageError> {
    match Vec::from_iter(graph.actors.iter().filter(|actor| actor.is_source()))[..] {
        [source] if source.plan.framing.is_some() => Ok(source),
        _ => Err(UsageError("the graph must have one source, which gives frames".to_owned())),
    }
}

/// Refuses what would give the figures of another load or processor than the user means.
fn check_request(files: &[PathBuf]) -> Result<(), UsageError> {
    let wanted = std::env::var("READOUT_ISA").unwrap_or_default();
    if !wanted.is_empty() && wanted != Isa::best().name() {
        let names = Vec::from_iter(Isa::all().into_iter().map(Isa::name)).join(", ");
        return Err(UsageError(format!("READOUT_ISA is `{wanted}`, and this processor has {names}")));
    }
    let lacks_raw_data = |run: &&PathBuf| {
        Manifest::read(run).is_ok_and(|manifest| {
            let has = |role| manifest.files.iter().any(|file| file.role == role);
            has(Role::Triggered) && !has(Role::Raw)
        })
    };
    match files.iter().find(lacks_raw_data) {
        None => Ok(()),
        Some(run) => Err(UsageError(format!(
            "{} has only triggered hits, and not the whole load; take a short run with a `recorder`",
            run.display()
        ))),
    }
}

/// Returns the graph with `files` in place of its source. Its results go to `directory`, and nowhere else.
fn on_files(graph: &Config, source: &Actor, files: &[PathBuf], directory: &Path) -> Result<Config> {
    let mut actors = ConfigTable::new();
    for actor in &graph.actors {
        if actor.plan.exports {
            log::warn!("`{}` is left out, since it would send the data elsewhere", actor.name);
            continue;
        }
        let mut settings = unpinned_settings(actor);
        if let Some((path, _)) = &actor.plan.output {
            let path = directory.join(&actor.name).with_extension(path.extension().unwrap_or("csv".as_ref()));
            settings.insert("path".to_owned(), json!(path));
        }
        actors.insert(actor.name.clone(), settings.into());
    }
    actors[&source.name] = replacement_source(source, files)?.into();
    let table = config_table(json!({ "runs": { "directory": directory }, "actors": actors }));
    Ok(Config::new(&table, &graph.components).map_err(UsageError::from)?)
}

/// Returns the time that the frames cover. Fails if the graph has not done the work that the data call for,
/// and warns if they are unlike the live load.
fn data_seconds(graph: &Config, source: &Actor, files: &[PathBuf], totals: &Totals) -> Result<f64> {
    if let Some(actor) = graph.actors.iter().find(|actor| totals.of(&actor.name, counters::FAILURES) > 0) {
        bail!("`{}` has failed, so its cost is unknown", actor.name);
    }
    let frames = totals.sum(counters::FRAMES_COMPLETE) + totals.sum(counters::FRAMES_PARTIAL);
    ensure!(
        frames > totals.sum(counters::FRAMES_LOST),
        "most frames are missing or damaged; check the files, and the source's `frame_ns`"
    );
    let links = totals.family(counters::LINKS_SLICES).len();
    let expected = match source.plan.framing.as_ref().and_then(|framing| framing.links.as_ref()) {
        Some(LinkList::Count(count)) => *count,
        Some(LinkList::Named(named)) => named.len(),
        None => links,
    };
    if links != expected {
        log::warn!("the figures are for the {links} links of the data, and the graph has {expected}");
    }
    let seconds = frames as f64 * f64::from(replacement_frame_ns(source, files)) / 1e9;
    if seconds < MIN_DATA_SECONDS {
        log::warn!("with under {MIN_DATA_SECONDS} s of data, starting and ending the run inflate the costs");
    }
    Ok(seconds)
}

impl GraphCost {
    /// Returns the costs, unless the graph fails or is stopped, and the exit code.
    pub fn measure(path: &Path, files: &[PathBuf], components: &Components) -> Result<(Option<Self>, Exit)> {
        let graph = config::load(path, components)?;
        let source = only_source(&graph)?;
        check_request(files)?;
        let directory = tempfile::Builder::new().prefix("readout-bench-").tempdir();
        let directory = directory.context("cannot make a directory under TMPDIR")?;
        let offline = on_files(&graph, source, files, directory.path())?;
        let stop = stop_on_signals(false)?;
        readout_runtime::count_cpu_time();
        let cores = allowed_cores();
        let (result, start, [cpu_before, _]) = on_cores(&cores[cores.len().saturating_sub(1)..], || {
            let session = Session::start(offline, &stop, ReplayOptions::default())?;
            let start = Instant::now();
            let cpu_before = host_info::cpu_seconds()?;
            anyhow::Ok((session.finish(|_| {}), start, cpu_before))
        })?;
        let elapsed_seconds = start.elapsed().as_secs_f64();
        let [cpu_after, _] = host_info::cpu_seconds()?;
        let exit = result.conclude(true);
        if exit == Exit::Failed || stop.is_requested() {
            return Ok((None, exit));
        }
        let totals = &result.totals;
        let cost_of = |Actor { name, kind, .. }: &Actor| ActorCost {
            name: name.clone(),
            engine: kind.name,
            cpu_seconds: (totals.of(name, counters::CPU_NS) + totals.of(name, counters::PROGRAM_CPU_NS))
                as f64
                / 1e9,
        };
        let (left_out, measured): (Vec<_>, Vec<_>) =
            graph.actors.iter().partition(|actor| actor.plan.exports);
        let mut actors = Vec::from_iter(measured.into_iter().map(cost_of));
        actors.sort_by(|a, b| b.cpu_seconds.total_cmp(&a.cpu_seconds));
        let [threads, programs] =
            [counters::CPU_NS, counters::PROGRAM_CPU_NS].map(|name| totals.sum(name) as f64 / 1e9);
        let cost = Self {
            version: 1,
            readout: env!("CARGO_PKG_VERSION"),
            processor: host_info::processor(),
            instructions: Isa::best().name(),
            data_seconds: data_seconds(&graph, source, files, totals)?,
            hits: totals.of_main_actor(counters::HITS_DECODED),
            elapsed_seconds,
            cpu_seconds: threads.max(cpu_after - cpu_before) + programs,
            actors,
            left_out: left_out.iter().map(|actor| actor.name.clone()).collect(),
        };
        Ok((Some(cost), exit))
    }

    pub fn table(&self) -> String {
        let Self { processor, instructions, data_seconds, hits, cpu_seconds, actors, .. } = self;
        let mut text = format!(
            "{data_seconds:.2} s of data, at {:.3} million hits a second, on one core of {processor} \
             ({instructions})\n\n",
            *hits as f64 / data_seconds / 1e6
        );
        let width = actors.iter().map(|actor| actor.name.len()).fold("the rest".len(), usize::max);
        let rest = cpu_seconds - actors.iter().map(|actor| actor.cpu_seconds).sum::<f64>();
        let rows = actors.iter().map(|actor| (actor.name.as_str(), actor.engine, actor.cpu_seconds));
        // Writing to a string cannot fail.
        let _ = writeln!(
            text,
            "{:width$}  {:16}  {:>6}  {:>5}  {:>8}",
            "ACTOR", "ENGINE", "CORES", "SHARE", "NS A HIT"
        );
        for (name, engine, seconds) in
            rows.chain([("the rest", "", rest.max(0.0)), ("all", "", *cpu_seconds)])
        {
            let _ = writeln!(
                text,
                "{name:width$}  {engine:16}  {:6.3}  {:4.0}%  {:8.1}",
                seconds / data_seconds,
                100.0 * seconds / cpu_seconds,
                1e9 * seconds / (*hits).max(1) as f64
            );
        }
        format!("{text}\n{}\nReceiving from the network is not included.", self.headroom())
    }

    fn headroom(&self) -> String {
        let Self { data_seconds, elapsed_seconds, cpu_seconds, .. } = self;
        let waiting = elapsed_seconds - cpu_seconds;
        let has_waited = waiting > MAX_WAITING * elapsed_seconds;
        let room = data_seconds / if has_waited { elapsed_seconds } else { cpu_seconds };
        let verdict = match room >= 1.0 {
            true => format!("One core keeps up, with room for {room:.1} times this load."),
            false => {
                format!("One core does not keep up: it takes {:.1} times as long as the data.", room.recip())
            }
        };
        match self.actors.first() {
            Some(ActorCost { name, cpu_seconds, .. }) if !has_waited => format!(
                "{verdict} With a core of its own, `{name}` could carry {:.1} times this load.",
                data_seconds / cpu_seconds
            ),
            _ => format!(
                "{verdict} That is by elapsed time, and not by the CPU time above. It includes \
                 {waiting:.2} s of waiting: for an engine, for the disk, or for other work on the core."
            ),
        }
    }
}
