//! The emulator's command-line options, and the checks of their combinations.

use std::path::PathBuf;
use std::str::FromStr;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, Parser, ValueEnum, value_parser};
use readout_net::{Endpoint, Scheme};
use readout_wire::FRAME_NS;

use crate::faults::Faults;
use crate::workload::{Shape, Workload};
use crate::{calorimeter, pi0};

/// Plays Jefferson Lab VTP crates: FADC250 hits in frames, onto the network or into a file.
#[derive(Clone, Debug, Parser)]
#[command(name = "hw-sim", version, max_term_width = 110, args_override_self = true)]
pub struct Options {
    /// tcp://ADDR:PORT, udp://ADDR:PORT, xdp://INTERFACE:PORT (UDP broadcast, for a direct cable) or a
    /// file. Give several URLs, or a port range such as :7001-7004, to deal the links out among them
    #[arg(long, required = true, value_name = "TARGET")]
    pub(crate) to: Vec<Target>,
    /// Treat each --to URL as a separate appliance, and deal whole frames out to them in blocks of this many
    #[arg(long, value_name = "FRAMES", value_parser = value_parser!(u32).range(1..))]
    pub(crate) deal: Option<u32>,
    /// How long a run lasts [default: 1]
    #[arg(long, value_parser = seconds, conflicts_with = "frames")]
    pub(crate) seconds: Option<f64>,
    /// How many frames a run has
    #[arg(long, value_parser = value_parser!(u64).range(..1 << 40))]
    pub(crate) frames: Option<u64>,
    /// Send as fast as possible, and not at the true frame rate. Files are always written at full speed
    #[arg(long)]
    pub(crate) flat_out: bool,
    /// Wait for each frame by spinning on a core, so that frames leave when they are due and not in pairs
    #[arg(long, conflicts_with = "flat_out")]
    pub(crate) spin: bool,
    /// The seed of the random numbers. The same seed gives the same hits and the same faults
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,
    /// Write the totals of what was sent, as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) truth: Option<PathBuf>,
    /// Write every hit that was sent intact, with the columns of `readout decode`
    #[arg(long, value_name = "FILE")]
    pub(crate) truth_hits: Option<PathBuf>,

    /// Send the data in these files instead of generating it. Any file that `readout` reads will do
    #[arg(long, num_args = 1.., value_name = "FILE", help_heading = "Data",
          conflicts_with_all = ["workload", "hits", "crates", "links", "ports", "first_frame", "runs",
                                "frames", "seconds", "restart"])]
    pub(crate) replay: Vec<PathBuf>,
    /// Play a parametrised model of a detector instead of a workload
    #[arg(long, help_heading = "Data", ignore_case = true,
          conflicts_with_all = calorimeter::CONFLICTING_FLAGS)]
    pub(crate) scenario: Option<Scenario>,
    /// A standard workload, which sets the hits, links and ports [default: medium's hits, on one link]
    #[arg(long, help_heading = "Data", ignore_case = true)]
    workload: Option<Workload>,
    /// Hits in each frame, over all crates: half in showers, half noise
    #[arg(long, value_parser = value_parser!(u32).range(..=500_000), help_heading = "Data")]
    hits: Option<u32>,
    /// Crates, with ROC ids from 1
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=64), help_heading = "Data")]
    crates: u8,
    /// Links from each crate
    #[arg(long, value_parser = value_parser!(u8).range(1..=4), help_heading = "Data")]
    links: Option<u8>,
    /// Payload ports on each link
    #[arg(long, value_parser = value_parser!(u8).range(1..=16), help_heading = "Data")]
    ports: Option<u8>,
    /// The number of each run's first frame
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u64).range(..1 << 40),
          help_heading = "Data")]
    pub(crate) first_frame: u64,
    /// The length of a frame, in ns
    #[arg(long, default_value_t = FRAME_NS, value_parser = value_parser!(u32).range(1024..=65_536),
          help_heading = "Data")]
    pub(crate) frame_ns: u32,
    /// The number of the first run
    #[arg(long, default_value_t = 1, help_heading = "Data")]
    pub(crate) run: u32,
    /// How many runs to send, one after another
    #[arg(long, default_value_t = 1, help_heading = "Data")]
    pub(crate) runs: u32,

    /// The header on each datagram
    #[arg(long, default_value = "vtp", help_heading = "Format", ignore_case = true)]
    pub(crate) framing: FramingName,
    /// With --framing ejfat-lb, tell a load balancer's control plane the event number once a second. This is
    /// the `sync` of its URI
    #[arg(long, value_name = "ADDR:PORT", help_heading = "Format")]
    pub(crate) sync: Option<std::net::SocketAddr>,
    /// The largest IP packet for UDP
    #[arg(long, default_value_t = 8000, value_parser = value_parser!(u16).range(576..),
          help_heading = "Format")]
    pub(crate) mtu: u16,
    /// Send datagrams one by one. A receiver whose XDP runs in generic mode on this host needs this
    #[arg(long, help_heading = "Format")]
    pub(crate) no_gso: bool,
    /// Leave out the TCP handshake
    #[arg(long, help_heading = "Format")]
    pub(crate) no_handshake: bool,
    /// Leave out the prefix of TCP data records
    #[arg(long, help_heading = "Format")]
    pub(crate) no_prefix: bool,
    /// Leave out Prestart, Go and End
    #[arg(long, help_heading = "Format")]
    pub(crate) no_control: bool,
    /// The format of the file, if --to names one
    #[arg(long, default_value = "evio6", help_heading = "Format", ignore_case = true)]
    pub(crate) format: FormatName,

    #[command(
        flatten,
        next_help_heading = "Faults (links count from 1 across all crates, and frames from 0 in each run)"
    )]
    pub(crate) faults: Faults,

    #[command(flatten, next_help_heading = "The calorimeter (with --scenario desy)")]
    pub(crate) desy: calorimeter::Settings,

    #[command(flatten, next_help_heading = "The experiment (with --scenario pi0)")]
    pub(crate) pi0: pi0::Pi0Settings,

    /// The number of frames whose [send times](crate::SendTimes) are kept.
    #[arg(skip)]
    pub timed_frames: usize,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Scenario {
    /// A 5x5 PbWO4 calorimeter in an electron beam, with cosmic muons and noise
    Desy,
    /// A calorimeter of 1,080 crystals, two paddles and a veto, with neutral pions among background
    Pi0,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum FramingName {
    /// The VTP's own header
    Vtp,
    /// EJFAT, as it leaves a load balancer
    Ejfat,
    /// EJFAT with the load balancer's header, as it leaves a VTP
    EjfatLb,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum FormatName {
    Evio6,
    Evio6Lz4,
    Evio4,
    /// The bytes of TCP links
    Stream,
}

/// Where one `--to` sends the data.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Network(Endpoint),
    File(PathBuf),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("://") { text.parse().map(Self::Network) } else { Ok(Self::File(text.into())) }
    }
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|seconds| (0.0..=1e7).contains(seconds)).ok_or("expected from 0 to 10000000")
}

impl Options {
    /// The workload's numbers of hits, links and ports, after applying any flags that override them.
    pub(crate) fn shape(&self) -> Shape {
        if let Some(Scenario::Pi0) = self.scenario {
            return pi0::SHAPE;
        }
        let standard = self.workload.unwrap_or(Workload::Medium).shape();
        let links = self.links.unwrap_or(if self.workload.is_some() { standard.links } else { 1 });
        let ports = self.ports.unwrap_or((standard.links * standard.ports).div_ceil(links).min(16 / links));
        Shape { hits: self.hits.unwrap_or(standard.hits), crates: self.crates, links, ports, ..standard }
    }

    pub(crate) fn frames_per_run(&self) -> u64 {
        self.frames
            .unwrap_or_else(|| (self.seconds.unwrap_or(1.0) * 1e9 / f64::from(self.frame_ns)).round() as u64)
    }

    /// Refuses the flags of one scenario if the other is chosen, since they would have no effect.
    pub(crate) fn check_scenario_flags(&self, matches: &ArgMatches) -> Result<(), String> {
        let (others, name) = match self.scenario {
            Some(Scenario::Desy) => (pi0::Pi0Settings::augment_args(Command::new("")), "desy"),
            Some(Scenario::Pi0) => (calorimeter::Settings::augment_args(Command::new("")), "pi0"),
            None => return Ok(()),
        };
        let ids =
            others.get_arguments().map(|flag| flag.get_id().as_str()).filter(|id| *id != "truth_events");
        let mut ids = ids.chain((name == "pi0").then_some("links"));
        match ids.find(|id| matches.value_source(id) == Some(ValueSource::CommandLine)) {
            Some(id) => Err(format!("--scenario {name} takes no --{}", id.replace('_', "-"))),
            None => Ok(()),
        }
    }

    /// Checks the rules that involve more than one flag.
    pub(crate) fn check(&self) -> Result<(), String> {
        let shape = self.shape();
        let is_tcp = |target: &Target| match target {
            Target::Network(endpoint) => Some(endpoint.scheme.is_tcp()),
            Target::File(_) => None,
        };
        let kind = is_tcp(&self.to[0]);
        let is_xdp_tcp = |target: &Target| match target {
            Target::Network(endpoint) => endpoint.scheme == Scheme::XdpTcp,
            Target::File(_) => false,
        };
        let rules = [
            (
                self.to[1..].iter().all(|other| kind.is_some() && is_tcp(other) == kind),
                "--to takes one file, or URLs that are all TCP or all UDP",
            ),
            (
                self.deal.is_none() || self.to.len() > 1,
                "--deal needs a --to for each appliance, and at least two",
            ),
            (
                self.sync.is_none() || matches!(self.framing, FramingName::EjfatLb),
                "--sync needs --framing ejfat-lb",
            ),
            (!self.to.iter().any(is_xdp_tcp), "to reach an xdp+tcp:// listener, send to tcp://ADDR:PORT"),
            (
                self.scenario.is_none() || shape.links <= 2,
                "the calorimeter fills two slots: --links must be 1 or 2",
            ),
            (
                self.desy.peak() > 0.0,
                "--nonlinearity leaves no response at this --beam-gev: bring it nearer to 0",
            ),
            (shape.links * shape.ports <= 16, "a crate has 16 ports: lower --links or --ports"),
            (shape.total_links() <= 64, "a frame is built from at most 64 links: lower --crates or --links"),
            (self.frame_ns.is_multiple_of(32), "--frame-ns must be a multiple of 32"),
            (self.faults.reconnect.is_empty() || kind == Some(true), "--reconnect needs a tcp:// target"),
            (
                !self.replay.is_empty() || self.faults.highest_link() <= shape.total_links(),
                "a fault names a link that is not there",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, why)| Err(why.to_owned()))
    }
}
