//! What the program supplies to the appliance: the engines, the table formats and the fleet's client.
//!
//! This crate depends on no crate of engines, so that an edit to an engine rebuilds neither the appliance nor
//! the web server. `readout-cli` depends on them all, and fills in [`Components`].

use std::fs::File;
use std::io;
use std::ops::Bound;
use std::path::Path;

use anyhow::{Context, Result};
use readout_api::run_parts::FramesHad;
use readout_api::{EngineKind, ServerUrls, Share};
use readout_data::Column;
use readout_runtime::{AnyBatch, Counts};
use serde_json::Value;

/// The error for any use of the fleet in a build without it.
pub const NO_FLEET: &str = "this build has no fleet; build it with the default features";

/// Repairs a table file that a crash left unfinished. Returns its number of rows, if that can be found.
pub type RepairTable = fn(&Path) -> io::Result<Option<u64>>;

/// Runs a program with its arguments, and waits for it to end. The program is killed if the second argument,
/// which is called often meanwhile, returns an error.
pub type RunCommand = fn(&[String], &mut dyn FnMut() -> Result<(), String>) -> Result<(), String>;

/// Reads the results that a run has saved, as JSON for the page. The caller opens the files, so these
/// functions choose no path. A table comes with its tail file, if it has one.
#[derive(Clone, Copy)]
#[allow(clippy::type_complexity, reason = "each type is the signature of one function")]
pub struct SavedFileReaders {
    /// Reads one spectrum of a histogram, given the settings that its actor may have had.
    pub histogram: fn(File, &[Value], Option<&str>) -> io::Result<Value>,
    /// Reads the page of a table's rows that starts or ends at a position, or starts at a time in ns.
    pub table_page: fn(File, Option<File>, Bound<u64>, Option<i64>) -> io::Result<Value>,
    /// Reads the rows of a table of hits that belong to the event with this id and start time in ns.
    pub event_hits: fn(File, Option<File>, i64, i64) -> io::Result<Value>,
}

/// The parts of this build that other crates implement.
#[derive(Clone)]
pub struct Components {
    /// Every engine that a graph can name.
    pub engines: Vec<EngineKind>,
    /// Repairs an unfinished table file. It is called when a run that a crash interrupted is closed.
    pub repair_table: RepairTable,
    /// Runs the command of `runs.on_close`.
    pub run_command: RunCommand,
    /// Formats a batch for `ctl tap` as lines of CSV, heading first. If the second argument names a
    /// state, a trigger line or a detector, only its items are listed. The third has the events' added
    /// columns.
    pub batch_as_csv: fn(&AnyBatch, Option<&str>, &[Column]) -> Vec<String>,
    /// Reads a run's histograms and tables, for the view of a run.
    pub saved_files: SavedFileReaders,
    /// The client for the fleet's NATS servers, or `None` in a build without the `fleet` feature.
    pub fleet: Option<&'static dyn FleetClient>,
}

impl Components {
    /// The fleet's client, or an error in a build without the fleet.
    pub fn fleet_client(&self) -> Result<&'static dyn FleetClient> {
        self.fleet.context(NO_FLEET)
    }
}

/// The appliance's access to a fleet's NATS servers.
pub trait FleetClient: Sync {
    /// Checks the value of a `nats` setting, and returns the URLs in their normal form.
    fn parse_servers(&self, text: &str) -> Result<ServerUrls, &'static str>;

    /// Asks the servers for the fleet's nodes, routes and backlog, in the form of `readout fleet --json`.
    fn status(&self, servers: &ServerUrls) -> Result<Value>;

    /// Starts a thread that publishes this appliance's results under the name `group`.
    fn join_group(&self, servers: &ServerUrls, group: &str) -> Result<Box<dyn GroupPublisher>>;
}

/// Publishes an appliance's results, so that `readout fleet merge` can add them to those of its group.
pub trait GroupPublisher: Send {
    /// Returns a new value for [`RunResults::id`], unique in the fleet.
    fn new_id(&self) -> String;

    /// Queues `results` to replace any earlier results with the same id. This does not block.
    fn publish(&self, results: RunResults);

    /// Waits a limited time for the queued results to be published.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// One appliance's totals and histograms for one run.
#[derive(Clone, Default)]
pub struct RunResults {
    /// Identifies this run of this appliance.
    pub id: String,
    /// The run number that the VTP crates sent in CODA's Prestart event, or 0 if they sent none.
    pub run: u32,
    /// Which of the frames this appliance takes, when several appliances split the frames between them.
    pub share: Share,
    /// The frames that the run has had, if its source has said so.
    pub frames: Option<FramesHad>,
    /// Whether the run has closed.
    pub is_final: bool,
    /// Each actor's counts, in the graph's order.
    pub counts: Vec<(String, Counts)>,
    /// Each histogram, as its actor's name and its CSV text. An actor that was changed during the run has
    /// several histograms.
    pub histograms: Vec<(String, String)>,
}
