//! What the analysis commands share: a part of a user's graph, run on a recording.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use clap::Args;
use readout_api::counters;
use readout_api::framing::{LinkList, TimeFrom};
use readout_api::{EngineKind, Settings, nearest};
use readout_appliance::components::Components;
use readout_appliance::config;
use readout_appliance::config::{Actor, Config, Edit, Table, table};
use readout_appliance::exit::{Exit, UsageError};
use readout_appliance::outputs::Report;
use readout_appliance::runs::Manifest;
use readout_appliance::session::{Replaying, Session, stop_on_signals};
use readout_appliance::totals::Totals;
use readout_console::log;
use readout_files::output;
use readout_physics::{EventCallback, EventCollector};
use readout_plot::Figure;
use readout_runtime::Stop;
use serde_json::json;

/// The flags of every analysis command.
#[derive(Args)]
pub struct Options {
    /// The graph. The files take the place of its source, and nothing is recorded
    #[arg(long, value_name = "CONFIG")]
    config: PathBuf,
    /// Change one of its settings, as in map.file=new.csv
    #[arg(long, value_name = "ACTOR.KEY=VALUE")]
    set: Vec<Edit>,
    /// Draw the result in a .svg or .png file
    #[arg(long, value_name = "FILE", value_parser = readout_plot::path)]
    plot: Option<PathBuf>,
}

pub struct Analysis {
    pub config: Config,
    pub components: Components,
    /// The worst of the passes so far.
    pub exit: Exit,
    plot: Option<Report>,
    stop: Stop,
    has_told_of_masks: bool,
}

impl Analysis {
    pub fn new(Options { config, set, plot }: Options, components: &Components) -> Result<Self> {
        let Config { mut given, home, .. } = config::load(&config, components)?;
        set.iter().try_for_each(|edit| edit.apply(&mut given))?;
        let config = Config::at(&home, &given, components).map_err(UsageError::from)?;
        let [plot] = Report::prepare([(plot.as_deref(), output::FileKind::PICTURE)], None)?;
        let mut components = components.clone();
        components.engines.push(EngineKind::of::<EventCallback>());
        Ok(Self {
            config,
            components,
            exit: Exit::Done,
            plot,
            stop: stop_on_signals(false)?,
            has_told_of_masks: false,
        })
    }

    /// The input that a flag has `chosen`, or else the events in `state`, or else those of the first finder.
    pub fn events(&self, chosen: Option<String>, state: &str) -> Result<String, UsageError> {
        let finder = || {
            self.config
                .actors
                .iter()
                .find(|actor| actor.plan.cluster_window_ns.is_some())
                .map(|actor| actor.name.clone())
        };
        chosen
            .or_else(|| self.config.giver_of(state))
            .or_else(finder)
            .ok_or_else(|| UsageError("the graph finds no events".to_owned()))
    }

    /// The actor of an input, which is `ACTOR` or `ACTOR:STATE`.
    pub fn actor(&self, input: &str) -> Result<&Actor, UsageError> {
        let name = input.split(':').next().unwrap_or(input);
        self.config.actor(name).ok_or_else(|| {
            UsageError(format!("no actor is named `{name}`{}", nearest(name, self.config.names())))
        })
    }

    /// The actors that lead to `inputs`, reading `files`, or the raw files of runs' directories.
    pub fn upstream(&self, inputs: &[String], files: &[PathBuf]) -> Result<Table> {
        let mut wanted =
            inputs.iter().map(|input| Ok(&*self.actor(input)?.name)).collect::<Result<Vec<_>>>()?;
        let mut actors = Vec::new();
        for actor in self.config.actors.iter().rev() {
            if !wanted.contains(&&*actor.name) {
                continue;
            }
            if let [first, second, ..] = &actor.sources[..] {
                return Err(UsageError(format!(
                    "`{}` needs both `{first}` and `{second}`, and the files stand for one source",
                    actor.name
                ))
                .into());
            }
            for run in files.iter().filter(|run| had_another_map(run, actor)) {
                log::warn!(
                    "{} began with another map for `{}` than the one that is used here",
                    run.display(),
                    actor.name
                );
            }
            wanted.extend(actor.inputs.iter().map(|input| &*input.from));
            let mut settings =
                if actor.is_source() { file_source(actor, files)? } else { table(actor.to_value()) };
            settings.retain(|key, _| key != "core" && key != "on_failure");
            actors.push((actor.name.clone(), settings.into()));
        }
        Ok(actors.into_iter().rev().collect())
    }

    /// Runs a graph of `actors`, after `prepare` has had its way with it.
    pub fn run(&mut self, actors: Table, prepare: impl FnOnce(&mut Config)) -> Result<Totals> {
        let mut config =
            Config::new(&table(json!({ "actors": actors })), &self.components).map_err(UsageError::from)?;
        prepare(&mut config);
        let outcome = Session::start(config, &self.stop, Replaying::default())?.finish(|_| {});
        let exit = outcome.conclude(true);
        let [masked, decoded] =
            [counters::HITS_MASKED, counters::HITS_DECODED].map(|name| outcome.totals.lead(name));
        if masked > decoded / 100 && !std::mem::replace(&mut self.has_told_of_masks, true) {
            log::warn!("{masked} of {decoded} hits are masked, or in no channel of the map");
        }
        ensure!(exit != Exit::Failed && !self.stop.is_requested(), "the analysis was not finished");
        self.exit = if exit == Exit::Done { self.exit } else { exit };
        Ok(outcome.totals)
    }

    /// Gives `collector` the events of `input` in a graph of `actors`.
    pub fn collect<C: EventCollector>(&mut self, mut actors: Table, input: &str, collector: C) -> Result<C> {
        const NAME: &str = "--events";
        let collector = Arc::new(Mutex::new(collector));
        actors.insert(NAME.to_owned(), json!({ "engine": EventCallback::ENGINE, "inputs": input }));
        self.run(actors, |config| {
            let probes = config.actors.iter_mut().filter(|actor| actor.name == NAME);
            probes.for_each(|probe| EventCallback::attach(&mut probe.plan, &collector));
        })?;
        // The threads of the graph may not have let go of it yet.
        let mut collector = collector.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(std::mem::take(&mut *collector))
    }

    /// Draws the figure, if one was asked for.
    pub fn draw(&self, figure: &Figure) -> Result<()> {
        self.plot.iter().try_for_each(|file| file.write(figure.render(file.path())?))
    }
}

fn had_another_map(run: &Path, actor: &Actor) -> bool {
    let Some(detector) = &actor.plan.detector else { return false };
    let recorded = Manifest::read(run).ok().and_then(|manifest| manifest.channel_map_of(&actor.name));
    recorded.is_some_and(|channels| channels != detector.channels())
}

fn file_source(live: &Actor, files: &[PathBuf]) -> Result<Table> {
    let mut source = table(json!({ "engine": "file-source", "files": serde_json::to_value(files)? }));
    source.extend(frame_corrections(live));
    // A recorded run says for itself how its frames were built, and the recorder has put its hits in order.
    if let Some(framing) = &live.plan.framing
        && !files.iter().any(|path| path.is_dir())
    {
        source.extend(table(json!({ "frame_ns": framing.frame_ns, "hit_order": framing.hit_order })));
    }
    Ok(source)
}

/// Those of a source's settings that correct its frame numbers: `links` with offsets, and a `time_from` of
/// `number`. The rest may be meant for another crate than the one that some files are from.
pub fn frame_corrections(source: &Actor) -> Table {
    let Some(framing) = &source.plan.framing else { return Table::new() };
    let links = framing.links.clone().filter(LinkList::has_offsets);
    let time_from = (framing.time_from == TimeFrom::Number).then_some(TimeFrom::Number);
    table(json!({ "links": links, "time_from": time_from }))
}
