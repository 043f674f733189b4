//! The list of `readout`'s commands. Each is implemented in a module of its own. Every command that processes
//! data does so by building a graph and running it.

mod amend;
mod bench;
mod calibrate;
mod cluster;
mod ctl;
mod decode;
mod demo;
mod doctor;
#[cfg(feature = "fleet")]
mod fleet;
mod graph_dot;
mod image;
mod import;
mod inspect;
mod linearity;
mod list_engines;
mod man_pages_and_completions;

mod list_runs;
mod replay;
mod run;
mod scan_cluster_settings;
mod spectrum;
mod top;
mod verify;
mod view;
#[cfg(feature = "fleet")]
mod worker;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::supplied_components::Components;
use readout_appliance::{config, output_files};
use readout_console::log;

#[derive(Subcommand)]
pub enum Command {
    /// Run the DESY beam test example against the emulator, and serve its web page
    Demo(demo::Demo),
    /// Run a graph, until a signal stops it or its input files end
    Run(run::Run),
    /// Watch or change a graph that is running
    Ctl(ctl::Ctl),
    /// Watch the rates, queues, latencies and problems of a graph that is running
    Top(top::Top),
    /// Measure what a graph costs (--graph), or the latency and loss-free rate of each receive path
    Bench(bench::Bench),
    /// Check a graph, without touching a device or a data file
    Check {
        /// The graph, in TOML
        config: PathBuf,
    },
    /// Check this host's set-up, and show the fix for each problem
    Doctor(doctor::Doctor),
    /// Draw a graph, in Graphviz DOT
    Graph {
        /// The graph, in TOML
        config: PathBuf,
    },
    /// List the engines with their settings
    Engines {
        /// List only this engine
        engine: Option<String>,
    },
    /// Turn ERSAP's services.yaml or a VTP's .cnf into a graph
    Import(import::Import),
    /// Summarise the contents of a data file
    Inspect(inspect::Inspect),
    /// Write hits: frame,roc,port,slot,channel,charge,time_ns
    Decode(decode::Decode),
    /// Find events with ACWEC, and write them: start_ns,end_ns,hits,charge,flags
    Cluster(cluster::Cluster),
    /// Measure or search for spectral lines in the hit rate, and judge each against the noise
    Spectrum(spectrum::Spectrum),
    /// Fit the peak at each beam energy, and write: energy_gev,peak,sigma,residual_percent
    Linearity(linearity::Linearity),
    /// Find each channel's gain and time offset from muons, and write a new channel map
    Calibrate(calibrate::Calibrate),
    /// Count events and accidental coincidences for a range of min_hits and window_ns
    Scan(scan_cluster_settings::Scan),
    /// Make a dirty image of the visibilities in UVFITS files or Measurement Sets
    Image(image::Image),
    /// List recorded runs
    Runs(list_runs::Runs),
    /// Set a closed run's quality mark, or correct its notes or conditions
    Amend(amend::Amend),
    /// Check a recorded run against its manifest
    Verify(verify::Verify),
    /// Serve a page that shows a recorded run's histograms, lines, events, journal and alarms
    View(view::View),
    /// Process a recorded run again, with its own settings or new ones
    Replay(replay::Replay),
    /// Join a fleet, and work on its packets until signalled
    #[cfg(feature = "fleet")]
    Worker(worker::Worker),
    /// Show a fleet's nodes, routes and backlog, or add up its appliances' results
    #[cfg(feature = "fleet")]
    Fleet(fleet::Fleet),
    /// Write the man pages and shell completions of readout and hw-sim
    Manuals(man_pages_and_completions::Manuals),
}

impl Command {
    pub fn run(self, components: &Components) -> Result<Exit> {
        match self {
            Self::Demo(demo) => demo.run(components),
            Self::Run(run) => run.run(components),
            Self::Ctl(ctl) => ctl.run(),
            Self::Top(top) => top.run(),
            Self::Bench(bench) => bench.run(components),
            Self::Check { config: path } => {
                let config = config::load(&path, components)?;
                output_files::check_graph(&config)
                    .map_err(|fault| UsageError(format!("{}: {fault}", path.display())))?;
                let names: Vec<_> = config.names().collect();
                log::info!("{} is valid: {}", path.display(), names.join(", "));
                Ok(Exit::Done)
            }
            Self::Doctor(doctor) => doctor.run(components),
            Self::Graph { config } => graph_dot::print(&config::load(&config, components)?),
            Self::Engines { engine } => list_engines::print(&components.engines, engine.as_deref()),
            Self::Import(import) => import.run(components),
            Self::Inspect(inspect) => inspect.run(),
            Self::Decode(decode) => decode.run(components),
            Self::Cluster(cluster) => cluster.run(components),
            Self::Spectrum(spectrum) => spectrum.run(components),
            Self::Linearity(linearity) => linearity.run(components),
            Self::Calibrate(calibrate) => calibrate.run(components),
            Self::Scan(scan) => scan.run(components),
            Self::Image(image) => image.run(components),
            Self::Runs(runs) => runs.run(),
            Self::Amend(amend) => amend.run(),
            Self::Verify(verify) => verify.run(),
            Self::View(view) => view.run(components),
            Self::Replay(replay) => replay.run(components),
            #[cfg(feature = "fleet")]
            Self::Worker(worker) => worker.run(&components.engines),
            #[cfg(feature = "fleet")]
            Self::Fleet(fleet) => fleet.run(),
            Self::Manuals(manuals) => manuals.run(),
        }
    }
}
