//! What stands in for the fleet where that is not built. None of these types has a value.

use anyhow::Result;
use readout_api::EngineKind;
use readout_runtime::Report;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::config::{Fleet, Table};
use crate::exit::UsageError;
use crate::session::Session;

const WHY: &str = "this build has no fleet; build it with the default features";

pub fn bridges() -> [EngineKind; 0] {
    []
}

#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub enum Servers {}

impl TryFrom<String> for Servers {
    type Error = &'static str;

    fn try_from(_: String) -> Result<Self, Self::Error> {
        Err(WHY)
    }
}

pub fn survey(servers: &Servers) -> Result<Value> {
    match *servers {}
}

pub enum Job {}

impl Job {
    pub fn new(_: &str, _: &str) -> Result<Self> {
        Err(UsageError(format!("--nats: {WHY}")).into())
    }

    pub fn outsource(&self, _: &mut Table, _: &str, _: [&str; 2], _: &str) {}
}

pub enum Tallies {}

impl Tallies {
    pub fn start(fleet: &Fleet) -> Result<Option<Self>> {
        match fleet.nats {}
    }

    pub fn follow(&mut self, _: &Session, _: Option<&Report>) {}

    pub fn finish(self) {}
}
