//! Runs part of a user's graph on recorded data, for the analysis commands `calibrate`, `linearity` and
//! `scan`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use clap::Args;
use readout_api::{EngineKind, Settings, counters, nearest};
use readout_appliance::config;
use readout_appliance::config::{Actor, Config, ConfigTable, Edit, config_table};
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::output_files::ResultFile;
use readout_appliance::runs::Manifest;
use readout_appliance::session::{ReplayOptions, Session, stop_on_signals};
use readout_appliance::supplied_components::Components;
use readout_appliance::totals::Totals;
use readout_console::log;
use readout_files::output;
use readout_physics::{EventCallback, EventCollector};
use readout_plot::Figure;
use readout_runtime::Stop;
use serde_json::json;

use crate::live_graph_to_offline::{replacement_source, unpinned_settings};

/// The flags of every analysis command.
#[derive(Args)]
pub struct AnalysisFlags {
    /// The graph's TOML file. The data files replace the graph's source, and nothing is recorded
    #[arg(long, value_name = "CONFIG")]
    config: PathBuf,
    /// Change one of the graph's settings, as in map.file=new.csv
    #[arg(long, value_name = "ACTOR.KEY=VALUE")]
    set: Vec<Edit>,
    /// Draw the result in a .svg or .png file
    #[arg(long, value_name = "FILE", value_parser = readout_plot::parse_path)]
    plot: Option<PathBuf>,
}

/// The state that an analysis command keeps across its passes over the data.
pub struct Analysis {
    /// The user's graph, with the `--set` edits applied.
    pub config: Config,
    pub components: Components,
    /// The worst exit status of the passes so far.
    pub exit: Exit,
    plot: Option<ResultFile>,
    stop: Stop,
    has_warned_of_masks: bool,
}

impl Analysis {
    pub fn new(AnalysisFlags { config, set, plot }: AnalysisFlags, components: &Components) -> Result<Self> {
        let Config { mut original, base_directory, .. } = config::load(&config, components)?;
        set.iter().try_for_each(|edit| edit.apply(&mut original))?;
        let config = Config::from_user(&base_directory, &original, components).map_err(UsageError::from)?;
        let [plot] = ResultFile::prepare([(plot.as_deref(), output::FileKind::PICTURE)], None)?;
        let mut components = components.clone();
        components.engines.push(EngineKind::of::<EventCallback>());
        Ok(Self {
            config,
            components,
            exit: Exit::Done,
            plot,
            stop: stop_on_signals(false)?,
            has_warned_of_masks: false,
        })
    }

    /// Returns the actor whose events are analysed, as `ACTOR` or `ACTOR:STATE`. That is `chosen` if the user
    /// gave it; otherwise the first actor that gives events in `state`; otherwise the first `acwec` actor.
    pub fn events(&self, chosen: Option<String>, state: &str) -> Result<String, UsageError> {
        let finder = || {
            self.config
                .actors
                .iter()
                .find(|actor| actor.plan.cluster_window_ns.is_some())
                .map(|actor| actor.name.clone())
        };
        chosen
            .or_else(|| self.config.input_for_state(state))
            .or_else(finder)
            .ok_or_else(|| UsageError("the graph finds no events".to_owned()))
    }

    /// Finds the actor that `input` names. `input` is `ACTOR` or `ACTOR:STATE`.
    pub fn actor(&self, input: &str) -> Result<&Actor, UsageError> {
        let name = input.split(':').next().unwrap_or(input);
        self.config.actor(name).ok_or_else(|| {
            UsageError(format!("no actor is named `{name}`{}", nearest(name, self.config.names())))
        })
    }

    /// Returns the settings of the actors in `inputs` and of every actor upstream of them. The source is
    /// replaced by one that reads `files`, which are data files or runs' directories.
    pub fn upstream(&self, inputs: &[String], files: &[PathBuf]) -> Result<ConfigTable> {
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
                if actor.is_source() { replacement_source(actor, files)? } else { unpinned_settings(actor) };
            settings.shift_remove("on_failure");
            actors.push((actor.name.clone(), settings.into()));
        }
        Ok(actors.into_iter().rev().collect())
    }

    /// Runs a graph of `actors` to its end. `prepare` may edit the checked graph before it starts.
    pub fn run(&mut self, actors: ConfigTable, prepare: impl FnOnce(&mut Config)) -> Result<Totals> {
        let mut config = Config::new(&config_table(json!({ "actors": actors })), &self.components)
            .map_err(UsageError::from)?;
        prepare(&mut config);
        let maps = config.actors.iter().filter(|actor| actor.kind.is_channel_map);
        let maps = Vec::from_iter(maps.map(|actor| actor.name.clone()));
        let outcome = Session::start(config, &self.stop, ReplayOptions::default())?.finish(|_| {});
        let exit = outcome.conclude(true);
        let masked = maps.iter().map(|map| outcome.totals.of(map, counters::HITS_MASKED)).min().unwrap_or(0);
        let decoded = outcome.totals.of_main_actor(counters::HITS_DECODED);
        if masked > decoded / 100 && !std::mem::replace(&mut self.has_warned_of_masks, true) {
            log::warn!("{masked} of {decoded} hits are masked, or in no channel of the map");
        }
        ensure!(exit != Exit::Failed && !self.stop.is_requested(), "the analysis was not finished");
        self.exit = if exit == Exit::Done { self.exit } else { exit };
        Ok(outcome.totals)
    }

    /// Runs a graph of `actors`, passes each event that the actor `input` gives to `collector`, and returns
    /// the collector.
    pub fn collect<C: EventCollector>(
        &mut self,
        mut actors: ConfigTable,
        input: &str,
        collector: C,
    ) -> Result<C> {
        const NAME: &str = "--events";
        let collector = Arc::new(Mutex::new(collector));
        actors.insert(NAME.to_owned(), json!({ "engine": EventCallback::ENGINE, "inputs": input }));
        self.run(actors, |config| {
            if let Some(callback) = config.actors.iter_mut().find(|actor| actor.name == NAME) {
                EventCallback::attach(&mut callback.plan, &collector);
            }
        })?;
        // The graph's threads may still hold the `Arc`, so take the value out through the lock.
        let mut collector = collector.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(std::mem::take(&mut *collector))
    }

    /// Writes the figure to the file that `--plot` names, if the flag was given.
    pub fn draw(&self, figure: &Figure) -> Result<()> {
        match &self.plot {
            Some(file) => file.write(figure.render(file.path())?),
            None => Ok(()),
        }
    }
}

/// Whether `actor` applies a channel map that differs from the one with which the recorded `run` began.
fn had_another_map(run: &Path, actor: &Actor) -> bool {
    let Some(channel_map) = &actor.plan.channel_map else { return false };
    let recorded = Manifest::read(run).ok().and_then(|manifest| manifest.channel_map_of(&actor.name));
    recorded.is_some_and(|channels| channels != channel_map.channels())
}
