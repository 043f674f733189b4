//! `readout bench`: measures the latency and the highest loss-free rate of each receive path, or the cost of
//! a graph.

mod graph_cost;

use std::io::Write;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use hw_sim::Workload;
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::output_files;
use readout_appliance::supplied_components::Components;
use readout_bench::latency::Latencies;
use readout_bench::report::Report;
use readout_bench::{Load, Network, ReceivePath, Setup, host_info, max_rate, remote_sender_protocol};
use readout_console::log;
use readout_files::output;
use readout_runtime::allowed_cores;

use self::graph_cost::GraphCost;

const JSON: output::FileKind = output::FileKind {
    name: "a report of `readout bench`",
    recognises: |head| output::has_early_key(head, "readout"),
};
const HDR_LOG: output::FileKind = output::FileKind {
    name: "a log of `readout bench`",
    recognises: |head| output::starts_with(head, "#readout bench"),
};

#[derive(Args)]
pub struct Bench {
    /// The receive paths to measure [default: all that this host has]
    #[arg(long, value_delimiter = ',', value_name = "PATH,...")]
    paths: Vec<ReceivePath>,
    /// Measure only latency, or only the highest loss-free rate
    #[arg(long)]
    only: Option<Measurement>,
    /// The length of each trial
    #[arg(long, default_value = "2", value_parser = crate::flags::parse_seconds, value_name = "S")]
    seconds: Duration,
    /// The emulator's workload on which latency is measured
    #[arg(long, default_value = "medium")]
    workload: Workload,
    /// How many times each latency is measured
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100), value_name = "N")]
    rounds: u32,
    /// The highest rate to try, in hits per frame. The default fills a 10 GbE link
    #[arg(long, default_value_t = 20_000, value_name = "HITS")]
    #[arg( value_parser = value_parser!(u32).range(i64::from(max_rate::STEPS)..=500_000))]
    ceiling: u32,
    /// The size of the largest IP packet, in bytes
    #[arg(long, default_value_t = 8000, value_parser = value_parser!(u16).range(576..=9000))]
    mtu: u16,
    /// The cores of the source, the decoder and the event finder. If fewer than three are given, the last one
    /// also runs the remaining actors [default: the highest core]
    #[arg(long, value_delimiter = ',', value_name = "CORE,...")]
    cores: Vec<usize>,
    /// The emulator's core [default: the lowest that is free]
    #[arg(long, conflicts_with = "sender", value_name = "CORE")]
    sender_core: Option<usize>,
    /// Never let the appliance's threads sleep, as `waiting = "spin"` does
    #[arg(long)]
    spin: bool,

    /// Measure this graph and not the receive paths: run it on DATA in place of its source, and say what each
    /// actor costs
    #[arg(long, value_name = "CONFIG", requires = "data", help_heading = "Your own graph",
          conflicts_with_all = ["paths", "only", "seconds", "workload", "rounds", "ceiling", "mtu", "cores",
                                "sender_core", "spin", "hdr_log", "plot", "serve", "sender", "port"])]
    graph: Option<PathBuf>,
    /// The files of frames, or a run's directory
    #[arg(requires = "graph", help_heading = "Your own graph")]
    data: Vec<PathBuf>,

    /// Write all the results as JSON
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    json: Option<PathBuf>,
    /// Write every latency as an HdrHistogram interval log
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    hdr_log: Option<PathBuf>,
    /// Draw latency against percentile, as .svg or .png
    #[arg(long, value_parser = readout_plot::parse_path, value_name = "FILE", help_heading = "Output")]
    plot: Option<PathBuf>,

    /// Act as the sender for any `readout bench --sender` that connects to this address, until Ctrl-C
    #[arg(long, value_parser = address, value_name = "ADDR:PORT", help_heading = "Two hosts",
          conflicts_with_all = ["paths", "only", "seconds", "workload", "rounds", "ceiling", "mtu",
                                "cores", "spin", "json", "hdr_log", "plot", "sender", "port"])]
    serve: Option<SocketAddr>,
    /// Take frames from the `readout bench --serve` at this address. They are sent over the network that
    /// leads to that address
    #[arg(long, value_parser = address, value_name = "ADDR:PORT", help_heading = "Two hosts")]
    sender: Option<SocketAddr>,
    /// This host's interface on the sender's network, to which an XDP program may be attached. Without this
    /// flag, AF_XDP is not measured
    #[arg(long, requires = "sender", help_heading = "Two hosts")]
    interface: Option<String>,
    /// The port to which frames are sent, for when a firewall allows only some [default: any that is free]
    #[arg(long, value_parser = value_parser!(u16).range(1..), help_heading = "Two hosts")]
    port: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Measurement {
    Latency,
    Rate,
}

/// Resolves `HOST:PORT`, and prefers an IPv4 address.
fn address(text: &str) -> Result<SocketAddr> {
    text.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).context("it has no address")
}

impl Bench {
    pub fn run(self, components: &Components) -> Result<Exit> {
        if let Some(graph) = &self.graph {
            let [json] = output_files::ResultFile::prepare([(self.json.as_deref(), JSON)], None)?;
            let (cost, exit) = GraphCost::measure(graph, &self.data, components)?;
            if let Some(cost) = cost {
                writeln!(readout_console::stdout::Stdout, "{}", cost.table())?;
                json.iter().try_for_each(|file| file.write(format!("{:#}\n", serde_json::json!(cost))))?;
            }
            return Ok(exit);
        }
        let (cores, sender_core) = self.cores()?;
        if let Some(address) = self.serve {
            return remote_sender_protocol::serve(address, sender_core).map(|()| Exit::Done);
        }
        if self.only == Some(Measurement::Rate) && (self.hdr_log.is_some() || self.plot.is_some()) {
            return Err(UsageError(
                "--hdr-log and --plot show latency, which --only rate leaves out".to_owned(),
            )
            .into());
        }
        let paths = [(&self.json, JSON), (&self.hdr_log, HDR_LOG), (&self.plot, output::FileKind::PICTURE)];
        let files =
            output_files::ResultFile::prepare(paths.map(|(path, kind)| (path.as_deref(), kind)), None)?;

        let network = match self.sender {
            Some(sender) => Network::remote(sender, self.interface.clone())?,
            None => Network::veth(self.mtu).unwrap_or_else(|why| {
                log::info!("on loopback; root would get AF_XDP ({why})");
                Network::Loopback
            }),
        };
        let free_port = || Ok(TcpListener::bind((network.address(), 0))?.local_addr()?.port());
        let port = self.port.map_or_else(|| network.enter(free_port), Ok)?;
        let setup = Setup { components, network, port, mtu: self.mtu, cores, sender_core, spins: self.spin };
        let used = Vec::from_iter(cores.into_iter().chain(self.sender.is_none().then_some(sender_core)));
        let drawbacks = [
            (host_info::is_busy(&used), "something else is using these cores"),
            (setup.shares_core(), "the sender shares a core with the appliance"),
            (cfg!(debug_assertions), "this is not a release build"),
        ];
        for (_, why) in drawbacks.iter().filter(|(applies, _)| *applies) {
            log::warn!("{why}, so the figures will be poor");
        }
        write(&self.measure(&setup)?, &files).map(|()| Exit::Done)
    }

    /// Returns the cores of the appliance's three actors, and the sender's core.
    fn cores(&self) -> Result<([usize; 3], usize), UsageError> {
        let allowed = allowed_cores();
        if let Some(core) = self.cores.iter().chain(&self.sender_core).find(|core| !allowed.contains(core)) {
            return Err(UsageError(format!("this process may use cores {allowed:?}, and not {core}")));
        }
        if self.cores.len() > 3 {
            return Err(UsageError(
                "--cores takes at most three: the source's, the decoder's and the finder's".to_owned(),
            ));
        }
        let highest = allowed.iter().rfind(|&&core| Some(core) != self.sender_core).or(allowed.last());
        let rest = self.cores.last().or(highest).copied().unwrap_or(0);
        let cores = std::array::from_fn(|actor| self.cores.get(actor).copied().unwrap_or(rest));
        let lowest = allowed.into_iter().find(|core| !cores.contains(core));
        Ok((cores, self.sender_core.or(lowest).unwrap_or(rest)))
    }

    fn measure<'a>(&self, setup: &'a Setup) -> Result<Report<'a>> {
        let mut opened = Vec::new();
        let mut skipped = Vec::new();
        let mut warnings = Vec::new();
        let is_wanted = |path: &&ReceivePath| self.paths.is_empty() || self.paths.contains(path);
        for &path in ReceivePath::value_variants().iter().filter(is_wanted) {
            match setup.open(path) {
                Ok(receiving) => {
                    opened.push((path, receiving.listening.join(", ")));
                    warnings.extend(receiving.warnings);
                }
                Err(why) if self.paths.is_empty() => skipped.push((path, format!("{why:#}"))),
                Err(why) => return Err(why.context(format!("cannot measure {path}"))),
            }
        }
        warnings.dedup();
        for warning in &warnings {
            log::warn!("{warning}");
        }
        let reasons = skipped.iter().map(|(path, why)| format!("\n{path}: {why}"));
        ensure!(!opened.is_empty(), "no path can be opened:{}", reasons.collect::<String>());

        let paths: Vec<_> = opened.iter().map(|&(path, _)| path).collect();
        let latencies = (self.only != Some(Measurement::Rate))
            .then(|| Latencies::measure(setup, &paths, Load::new(self.workload, self.seconds), self.rounds))
            .transpose()?;
        let rates = match self.only {
            Some(Measurement::Latency) => Vec::new(),
            _ => max_rate::measure(setup, &paths, self.seconds, self.ceiling)?,
        };
        Ok(Report { setup, seconds: self.seconds.as_secs_f64(), paths: opened, skipped, latencies, rates })
    }
}

/// Writes every output, even if an earlier one fails, and returns the first error.
fn write(report: &Report, [json, hdr_log, plot]: &[Option<output_files::ResultFile>; 3]) -> Result<()> {
    let mut results = Vec::from_iter(json.iter().map(|file| file.write(format!("{:#}\n", report.json()))));
    if let Some(latencies) = &report.latencies {
        results.extend(hdr_log.iter().map(|file| file.write(report.hdr_log(latencies)?)));
        results.extend(plot.iter().map(|file| file.write(report.plot(latencies).render(file.path())?)));
    }
    results.push(writeln!(readout_console::stdout::Stdout, "{}", report.table()).map_err(Into::into));
    results.into_iter().collect()
}
