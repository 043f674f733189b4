//! `readout bench --graph`: runs a user's graph on their files, on one core, and reports the CPU time of each
//! actor as a share of the time that the data took to arrive.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use readout_api::counters;
use readout_appliance::config::{self, Actor, Config, ConfigTable, config_table};
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::session::{ReplayOptions, Session, stop_on_signals};
use readout_appliance::supplied_components::Components;
use readout_console::log;
use readout_runtime::{allowed_cores, on_cores};
use serde::Serialize;
use serde_json::json;

use crate::live_graph_to_offline::{replacement_frame_ns, replacement_source, unpinned_settings};

#[derive(Serialize)]
pub struct GraphCost {
    version: u32,
    readout: &'static str,
    processor: String,
    /// The time that the frames cover.
    data_seconds: f64,
    hits: u64,
    /// The CPU time of the whole process, and of the programs that it started.
    cpu_seconds: f64,
    /// The costliest first.
    actors: Vec<ActorCost>,
}

#[derive(Serialize)]
struct ActorCost {
    name: String,
    engine: &'static str,
    cpu_seconds: f64,
}

/// Returns the graph with `files` in place of its source. Its results go to `directory`, and nowhere else.
fn on_files(graph: &Config, files: &[PathBuf], directory: &Path) -> Result<(Config, u32)> {
    let sources = Vec::from_iter(graph.actors.iter().filter(|actor| actor.is_source()));
    let [source @ Actor { plan, .. }] = sources[..] else {
        return Err(UsageError(format!("the graph must have one source, and has {}", sources.len())).into());
    };
    if plan.framing.is_none() {
        return Err(UsageError("the graph's source must give frames".to_owned()).into());
    }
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
    let offline = Config::new(&table, &graph.components).map_err(UsageError::from)?;
    Ok((offline, replacement_frame_ns(source, files)))
}

impl GraphCost {
    /// Returns the costs, unless the graph fails or is stopped, and the exit code.
    pub fn measure(path: &Path, files: &[PathBuf], components: &Components) -> Result<(Option<Self>, Exit)> {
        let directory = tempfile::Builder::new().prefix("readout-bench-").tempdir()?;
        let (graph, frame_ns) = on_files(&config::load(path, components)?, files, directory.path())?;
        let engines = Vec::from_iter(graph.actors.iter().map(|actor| (actor.name.clone(), actor.kind.name)));
        let stop = stop_on_signals(false)?;
        readout_runtime::count_cpu_time();
        let cores = allowed_cores();
        let cpu_before = readout_bench::host_info::cpu_seconds()?;
        let result = on_cores(&cores[cores.len().saturating_sub(1)..], || {
            Session::start(graph, &stop, ReplayOptions::default()).map(|mut session| {
                session.is_quiet = true;
                session.finish(|_| {})
            })
        })?;
        let cpu_seconds = readout_bench::host_info::cpu_seconds()? - cpu_before;
        let exit = result.conclude(true);
        if exit == Exit::Failed || stop.is_requested() {
            return Ok((None, exit));
        }
        let totals = &result.totals;
        let frames = totals.sum(counters::FRAMES_COMPLETE) + totals.sum(counters::FRAMES_PARTIAL);
        ensure!(frames > 0, "the files have no frames");
        let mut actors = Vec::from_iter(engines.into_iter().map(|(name, engine)| ActorCost {
            cpu_seconds: totals.of(&name, counters::CPU_NS) as f64 / 1e9,
            name,
            engine,
        }));
        actors.sort_by(|a, b| b.cpu_seconds.total_cmp(&a.cpu_seconds));
        let cost = Self {
            version: 1,
            readout: env!("CARGO_PKG_VERSION"),
            processor: readout_bench::host_info::processor(),
            data_seconds: frames as f64 * f64::from(frame_ns) / 1e9,
            hits: totals.of_main_actor(counters::HITS_DECODED),
            cpu_seconds,
            actors,
        };
        Ok((Some(cost), exit))
    }

    pub fn table(&self) -> String {
        let Self { processor, data_seconds, hits, cpu_seconds, actors, .. } = self;
        let mut text = format!(
            "{data_seconds:.2} s of data, at {:.3} million hits a second, on one core of {processor}\n\n",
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
        let headroom = data_seconds / cpu_seconds;
        text += &match headroom >= 1.0 {
            true => format!("\nOne core keeps up, with room for {headroom:.1} times this load."),
            false => format!("\nOne core does not keep up: the graph needs {:.1} cores.", headroom.recip()),
        };
        if let Some(ActorCost { name, cpu_seconds, .. }) = actors.first() {
            let room = data_seconds / cpu_seconds;
            text += &format!(" With a core of its own, `{name}` has room for {room:.1} times this load.");
        }
        text + "\nReceiving from the network is not included."
    }
}
