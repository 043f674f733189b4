//! `readout fleet`: shows a fleet's status, merges the results of a group of appliances, or deletes data from
//! the NATS servers.

mod merge_totals;

use std::io::Write;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use readout_api::is_name;
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_console::log;
use readout_fleet::{FleetStatus, Servers};

#[derive(Args)]
pub(super) struct NatsFlag {
    /// The NATS servers, such as nats://host:4222, separated by commas. Credentials come from the URL or from
    /// NATS_USER and NATS_PASSWORD, NATS_TOKEN, NATS_CREDS or NATS_NKEY. TLS files come from NATS_CA,
    /// NATS_CERT and NATS_KEY
    #[arg(long, global = true, env = "NATS_URL", hide_env_values = true, value_name = "URL")]
    nats: Option<String>,
}

impl NatsFlag {
    /// Parses the servers' URLs. This is not left to clap, because its error message would repeat a URL that
    /// may hold a password.
    pub fn servers(&self) -> Result<Servers, UsageError> {
        let url = self.nats.as_ref().ok_or("is missing; give it, or set NATS_URL");
        url.and_then(|url| url.parse()).map_err(|why| UsageError(format!("--nats: {why}")))
    }
}

#[derive(Args)]
pub struct Fleet {
    #[command(flatten)]
    nats: NatsFlag,
    /// Write the fleet's status as JSON
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Add up one run's totals and histograms over a group of appliances
    Merge(merge_totals::Merge),
    /// Delete from the servers an application and its packets, or an archive, or a group's posted results
    Drop {
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    is_name(text).then(|| text.to_owned()).ok_or("expected up to 64 letters, digits, `-` and `_`")
}

impl Fleet {
    pub fn run(self) -> Result<Exit> {
        let servers = self.nats.servers()?;
        match self.action {
            Some(Action::Merge(merge)) => merge.run(&servers)?,
            Some(Action::Drop { name }) => {
                let kinds = readout_fleet::delete_streams(&servers, &name)?;
                ensure!(!kinds.is_empty(), "nothing in the fleet is named `{name}`");
                log::info!("dropped the {} `{name}`", kinds.join(" and the "));
            }
            None if self.json => writeln!(
                readout_console::stdout::Stdout,
                "{:#}",
                serde_json::json!(FleetStatus::fetch(&servers)?)
            )?,
            None => writeln!(readout_console::stdout::Stdout, "{}", FleetStatus::fetch(&servers)?)?,
        }
        Ok(Exit::Done)
    }
}
