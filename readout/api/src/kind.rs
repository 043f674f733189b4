//! How an engine is described and made. One struct gives its keys, defaults, limits and manual.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use readout_data::detector::Detector;
use readout_data::{EVENTS, HITS, State};
use readout_files::output;
use readout_runtime::{AnyEngine, CanSplit, Counter, Counters, DataType, Result, RunId, Stop};
use readout_store::Store;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::counters::CounterName;
use crate::declarations::{Contents, DiskLimits, JoinTest, Listener, ServerUrls};
use crate::framing::Framing;
use crate::lineage::{EventIds, FleetRoute, Origin};
use crate::secrets::Secrets;
use crate::{FinishedOutputs, Monitors, Notices, RunRequests, SettingError};

/// An engine's settings, from which it is made.
pub trait Settings: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// The engine's name in a graph.
    const ENGINE: &'static str;
    /// What it takes at each port. A source has none.
    const TAKES: &'static [DataType];
    /// What it gives.
    const GIVES: Option<DataType>;

    /// Whether there are settings under which its work can be [split](SplitPoints).
    const IS_DIVISIBLE: bool = false;

    /// Whether the engine is the channel map, whose settings describe a detector.
    const IS_CHANNEL_MAP: bool = false;

    /// Completes settings that speak of other engines.
    fn resolve(&mut self, _engines: &[EngineKind]) -> std::result::Result<(), SettingError> {
        Ok(())
    }

    /// Checks what the schema cannot, and says in `plan` how the engine differs from the usual. It touches no
    /// device and no data file.
    fn plan(&self, _plan: &mut Plan) -> std::result::Result<(), SettingError> {
        Ok(())
    }

    /// Makes the engine.
    fn open(&self, context: &Context) -> Result<AnyEngine>;
}

/// What an engine is given when it is made.
#[derive(Clone)]
pub struct Context {
    /// The actor's name.
    pub name: Arc<str>,
    /// The engine's counters.
    pub counters: Counters,
    /// Its way to the log.
    pub notices: Notices,
    /// The run directories.
    pub store: Arc<Store>,
    /// Whether the graph keeps runs, which no lesser output's failure may cut short.
    pub keeps_runs: bool,
    /// The source whose runs it sees.
    pub source: Arc<str>,
    /// Whether those have directories.
    pub is_run_kept: bool,
    /// Whether its data goes on, run after run, until the graph is stopped.
    pub is_service: bool,
    /// Where it leaves the [output](Plan::output) that it has finished.
    pub outputs: FinishedOutputs,
    /// Whether its data comes from a live source.
    pub is_live: bool,
    /// The states that its events can be in. Empty if neither it nor any actor before it marks events.
    pub states: Vec<State>,
    /// The channel maps that its data has been through, its own included.
    pub detector: Option<Arc<Detector>>,
    /// Where it may show something to the page.
    pub monitors: Monitors,
    /// How long a call to a user's engine may take.
    pub deadline: Duration,
    /// For a live source, what the operator asks of it.
    pub run_requests: RunRequests,
    /// Whether the graph has been asked to stop, for an engine that waits on something outside it.
    pub stop: Stop,
    /// For a source of events, the ids that it is to give them.
    pub event_ids: EventIds,
}

impl Context {
    /// Returns the engine's counter for a declaration in [`crate::counters`]. This locks and allocates.
    pub fn counter(&self, name: CounterName<'_>) -> Counter {
        self.counters.counter(name)
    }

    /// What the `run` column calls a run. This may wait for the disk.
    pub fn run_number(&self, run: RunId) -> u64 {
        self.store.number(&self.source, run, self.is_run_kept)
    }
}

/// What an engine needs of its thread, and what it may do to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosting {
    /// It never blocks, and may share any thread.
    Hot,
    /// It writes files, and has a thread of its own.
    Writer,
    /// Likewise, and it misses live data rather than hold up the physics.
    Shedding,
    /// It is a user's Rust code, which may hang.
    Plugin,
    /// It waits for a user's program.
    Program,
}

/// Where an engine's input may be dealt to replicas.
#[derive(Clone)]
pub enum SplitPoints {
    /// Nowhere, for this reason.
    Never(&'static str),
    /// Between any two batches.
    Anywhere,
    /// Between those of which this says so.
    Where(CanSplit),
}

type Opener = dyn Fn(&Context) -> Result<AnyEngine> + Send + Sync;
type DetectorCheck = dyn Fn(Option<&Detector>) -> std::result::Result<(), SettingError> + Send + Sync;
type Planner = fn(&Map<String, Value>, &[&str], &[EngineKind]) -> std::result::Result<Plan, SettingError>;

/// Settings that have been checked.
#[derive(Clone)]
pub struct Plan {
    /// Every setting, defaults included. The application stores and compares these only as a whole; what it
    /// needs to know of the engine is in the other fields.
    pub values: Map<String, Value>,
    /// See [`Settings::TAKES`].
    pub takes: Vec<DataType>,
    /// See [`Settings::GIVES`].
    pub gives: Option<DataType>,
    /// The states that it puts events in, if it marks events at all.
    pub states: Option<Vec<State>>,
    /// The channel map that it applies.
    pub detector: Option<Arc<Detector>>,
    /// Refuses settings that the maps before it cannot serve. An engine that has this uses those maps.
    pub check_detector: Option<Arc<DetectorCheck>>,
    /// See [`Hosting`].
    pub hosting: Hosting,
    /// See [`SplitPoints`].
    pub split: SplitPoints,
    /// Whether it keeps files in each run's directory.
    pub uses_store: bool,
    /// The file that it writes outside those, under the key `path`.
    pub output: Option<(PathBuf, output::FileKind)>,
    /// Whether it is a source that waits for run after run, until the graph is stopped.
    pub is_endless: bool,
    /// Whether it sends data to other machines, which a replay must not do again.
    pub exports: bool,
    /// For a source whose data has been through engines elsewhere, what those did to it.
    pub routes: Option<FleetRoute>,
    /// For an engine that connects to a fleet, the fleet's servers.
    pub fleet_servers: Option<ServerUrls>,
    /// For a source, the files or archive that it reads. If this is empty, no other source has the same data.
    pub origins: Vec<Origin>,
    /// For a source of frames, how it builds them.
    pub framing: Option<Framing>,
    /// For a live source, its network input.
    pub listener: Option<Listener>,
    /// For a recorder of raw frames, its limits on free disk space.
    pub recorder: Option<DiskLimits>,
    /// For an engine that writes tables or histograms, what they hold.
    pub contents: Option<Contents>,
    /// For an engine that finds events by clustering hits in time (ACWEC), the width of its window.
    pub cluster_window_ns: Option<u32>,
    /// Whether the engine can add events to those that it takes. A user's Rust engine can; programs and
    /// WebAssembly can only edit and drop events.
    pub can_add_events: bool,
    /// For an engine that selects the items of its first input by its second input, the test.
    pub join_test: Option<JoinTest>,
    /// For an engine that starts a program, the program and its arguments.
    pub command: Option<Vec<String>>,
    /// The secrets that the engine reads. The graph of a run from elsewhere must not choose them.
    pub secrets: Secrets,
    /// Makes the engine.
    pub open: Arc<Opener>,
}

impl Plan {
    /// The plan of a hot engine that has no replicas.
    pub fn new(kind: &EngineKind, mut values: Map<String, Value>, open: Arc<Opener>) -> Self {
        values.retain(|_, value| !value.is_null());
        Self {
            values,
            takes: kind.takes.to_vec(),
            gives: kind.gives,
            states: None,
            detector: None,
            check_detector: None,
            hosting: Hosting::Hot,
            split: SplitPoints::Never("its work cannot be shared out"),
            uses_store: false,
            output: None,
            is_endless: false,
            exports: false,
            routes: None,
            fleet_servers: None,
            origins: Vec::new(),
            framing: None,
            listener: None,
            recorder: None,
            contents: None,
            cluster_window_ns: None,
            can_add_events: false,
            join_test: None,
            command: None,
            secrets: Secrets::default(),
            open,
        }
    }

    /// Whether the engine can give events that it did not take, and which therefore need new ids.
    pub fn makes_events(&self) -> bool {
        self.gives == Some(EVENTS) && (self.can_add_events || self.takes.first() == Some(&HITS))
    }
}

/// An engine that a graph can name.
#[derive(Clone, Copy)]
pub struct EngineKind {
    /// See [`Settings::ENGINE`].
    pub name: &'static str,
    /// See [`Settings::TAKES`]. A plan may differ.
    pub takes: &'static [DataType],
    /// See [`Settings::GIVES`]. A plan may differ.
    pub gives: Option<DataType>,
    /// See [`Settings::IS_DIVISIBLE`].
    pub is_divisible: bool,
    /// Whether the engine is the channel map, whose settings describe a detector.
    pub is_channel_map: bool,
    /// The schema of its settings.
    pub schema: fn() -> Schema,
    /// Checks settings. The second argument is as for [`SettingError::read`], and the third is every engine.
    pub plan: Planner,
}

impl EngineKind {
    /// The engine that `S` describes.
    pub fn of<S: Settings>() -> Self {
        let plan: Planner = |values, others, engines| {
            let mut settings: S = SettingError::read(values, others)?;
            let settings = settings.resolve(engines).map(|()| Arc::new(settings))?;
            let Ok(Value::Object(values)) = serde_json::to_value(&*settings) else {
                return Err(SettingError::new("", "the settings are not a table"));
            };
            let own = Arc::clone(&settings);
            let mut plan = Plan::new(&Self::of::<S>(), values, Arc::new(move |context| own.open(context)));
            settings.plan(&mut plan).map(|()| plan)
        };
        let schema = || schemars::schema_for!(S);
        Self {
            name: S::ENGINE,
            takes: S::TAKES,
            gives: S::GIVES,
            is_divisible: S::IS_DIVISIBLE,
            is_channel_map: S::IS_CHANNEL_MAP,
            schema,
            plan,
        }
    }
}
