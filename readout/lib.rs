//! A streaming-readout appliance for Jefferson Lab's VTP and FADC250.
//!
//! This crate is the only public Rust interface. The crates behind it are private, and change freely.
//!
//! To add an engine, implement [`Engine`] and put your type in a [`Registry`]. Your program is then the whole
//! appliance, with your engine beside the built-in ones.
//!
//! ```no_run
//! use readout::{Engine, Hits, Registry};
//!
//! /// Keeps the hits that have enough charge.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Threshold {
//!     /// The least charge to keep.
//!     counts: u16,
//! }
//!
//! impl Engine for Threshold {
//!     const NAME: &str = "threshold";
//!     type Input = Hits;
//!     type Output = Hits;
//!
//!     fn process(&mut self, input: &Hits, output: &mut Hits) -> readout::Result {
//!         input.iter().filter(|hit| hit.charge >= self.counts).for_each(|hit| output.push(hit));
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Registry::new().with::<Threshold>().main()
//! }
//! ```

use std::process::ExitCode;

pub use readout_api::secrets::Secret;
pub use readout_data::{ColumnKind, Event, Events, Hit, Hits, Members, Number};
pub use readout_plugin::in_process_rust_engine::{Counter, Engine, Input, Output, Setup};
pub use readout_runtime::{Error, Result};

/// The engines that a graph can name.
#[derive(Clone, Default)]
#[must_use]
pub struct Registry(Vec<readout_api::EngineKind>);

impl Registry {
    /// Returns a registry that has only the built-in engines.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an engine.
    pub fn with<E: Engine>(mut self) -> Self {
        self.0.push(readout_plugin::in_process_rust_engine::kind::<E>());
        self
    }

    /// Runs the `readout` command with this process's arguments, and returns its exit code.
    pub fn main(self) -> ExitCode {
        readout_cli::main(std::env::args_os(), &self.0)
    }
}
