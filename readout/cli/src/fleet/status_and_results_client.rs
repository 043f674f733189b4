//! Implements the appliance's [`FleetClient`] with `readout-fleet`.

use anyhow::{Error, Result};
use readout_api::ServerUrls;
use readout_appliance::supplied_components::{FleetClient, GroupPublisher, RunResults};
use readout_fleet::{FleetStatus, PostedResults, ResultsPublisher, Servers};
use serde_json::{Value, json};

/// The client that this build supplies to the appliance.
pub const CLIENT: Option<&dyn FleetClient> = Some(&NatsClient);

struct NatsClient;

impl FleetClient for NatsClient {
    fn parse_servers(&self, text: &str) -> Result<ServerUrls, &'static str> {
        Ok(text.parse::<Servers>()?.urls())
    }

    fn status(&self, urls: &ServerUrls) -> Result<Value> {
        Ok(json!(FleetStatus::fetch(&servers(urls)?)?))
    }

    fn join_group(&self, urls: &ServerUrls, group: &str) -> Result<Box<dyn GroupPublisher>> {
        Ok(Box::new(NatsPublisher(ResultsPublisher::start(servers(urls)?, group.to_owned())?)))
    }
}

fn servers(urls: &ServerUrls) -> Result<Servers> {
    urls.0.parse().map_err(Error::msg)
}

struct NatsPublisher(ResultsPublisher);

impl GroupPublisher for NatsPublisher {
    fn new_id(&self) -> String {
        format!("{:032x}", readout_fleet::unique_id())
    }

    fn publish(&self, results: RunResults) {
        let RunResults { id, run, share, frames, is_final, counts, histograms } = results;
        // The publisher fills in the node's name and the time.
        self.0.post(PostedResults {
            id,
            run,
            share,
            frames,
            is_final,
            counts,
            histograms,
            ..PostedResults::default()
        });
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.0.finish()
    }
}
