//! Stubs for a build without the `fleet` feature. It has no engines that connect to a fleet, and it refuses
//! `--nats`.

use anyhow::Result;
use readout_api::EngineKind;
use readout_appliance::config::ConfigTable;
use readout_appliance::exit_codes::UsageError;
use readout_appliance::supplied_components::{FleetClient, NO_FLEET};

pub const CLIENT: Option<&dyn FleetClient> = None;

pub fn bridges() -> [EngineKind; 0] {
    []
}

/// A job on the fleet. This build cannot create one.
pub enum Job {}

impl Job {
    pub fn new(_url: &str, _command: &str) -> Result<Self> {
        Err(UsageError(format!("--nats: {NO_FLEET}")).into())
    }

    pub fn move_to_fleet(&self, _actors: &mut ConfigTable, _name: &str, _states: [&str; 2], _escort: &str) {
        match *self {}
    }
}
