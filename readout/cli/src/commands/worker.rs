//! `readout worker`: joins a fleet as a node, and processes its packets.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, value_parser};
use readout_api::{EngineKind, is_name};
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::session::stop_on_signals;
use readout_console::log;
use readout_fleet::{OfferedFunctions, Servers, WasmLimits, WorkerNode};

use super::fleet::NatsFlag;

#[derive(Args)]
pub struct Worker {
    #[command(flatten)]
    nats: NatsFlag,
    /// The node's name in the fleet [default: HOST-PID]
    #[arg(long)]
    name: Option<String>,
    /// How many packets to work on at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Offer only these engines to the fleet [default: every engine that an automaton can use as a function]
    #[arg(long, value_delimiter = ',', value_name = "ENGINE,...")]
    engines: Vec<String>,
    /// Allow this WebAssembly module to run, given by its SHA-256 or its file. This may be given more than
    /// once
    #[arg(long, value_name = "HASH|FILE", help_heading = "Code (none is run unless it is allowed)")]
    allow_code: Vec<String>,
    /// Allow every function in this automaton's file to run, including its WebAssembly modules and its
    /// programs. This may be given more than once
    #[arg(long, value_name = "AUTOMATON", help_heading = "Code (none is run unless it is allowed)")]
    trust: Vec<PathBuf>,
    /// Roughly how many instructions a WebAssembly module may spend on each hit or event
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=1 << 30))]
    #[arg(value_name = "N", help_heading = "Code (none is run unless it is allowed)")]
    fuel: u64,
    /// The most memory that a WebAssembly module may use, in MiB
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..=4096))]
    #[arg(value_name = "N", help_heading = "Code (none is run unless it is allowed)")]
    memory_mib: u16,
}

impl Worker {
    pub fn run(self, engines: &[EngineKind]) -> Result<Exit> {
        let servers: Servers = self.nats.servers()?;
        let offers = self.offers(engines)?;
        if self.name.as_ref().is_some_and(|name| !is_name(name)) {
            return Err(UsageError("--name: must be up to 64 letters, digits, `-` and `_`".to_owned()).into());
        }
        let threads = self
            .threads
            .map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
        let node = WorkerNode { name: self.name, threads, offers };
        let packets = node.run(&servers, &stop_on_signals(false)?)?;
        log::info!("stopped after {packets} packets");
        Ok(Exit::Done)
    }

    fn offers(&self, engines: &[EngineKind]) -> Result<OfferedFunctions, UsageError> {
        let flag_error = |flag| move |why| UsageError(format!("--{flag}: {why}"));
        let limits = WasmLimits { fuel: self.fuel, memory_bytes: usize::from(self.memory_mib) << 20 };
        let mut offers =
            OfferedFunctions::new(engines, &self.engines, limits).map_err(flag_error("engines"))?;
        self.allow_code
            .iter()
            .try_for_each(|code| offers.allow_code(code))
            .map_err(flag_error("allow-code"))?;
        self.trust.iter().try_for_each(|path| offers.trust(path)).map_err(flag_error("trust"))?;
        Ok(offers)
    }
}
