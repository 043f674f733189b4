//! An engine's plan: what the engine declares about itself once its settings have been validated.

use std::path::PathBuf;
use std::sync::Arc;

use readout_data::channel_map::ChannelMap;
use readout_data::{Column, EVENTS, HITS, State};
use readout_files::output;
use readout_runtime::{AnyEngine, CanSplit, DataType, Result};
use serde_json::{Map, Value};

use crate::data_lineage::{FleetRoute, Lineage, Origin};
use crate::frame_building_settings::Framing;
use crate::plan_declarations::{Contents, DiskLimits, EventOutput, JoinTest, Listener, ServerUrls};
use crate::secrets::Secrets;
use crate::{ChangeLimits, ColumnUse, Context, ModuleKinds, SettingError, Upstream, merge_columns};

/// The kind of thread that an engine needs, which depends on how the engine can block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosting {
    /// The engine never blocks, and can share any thread.
    Hot,
    /// The engine writes files, and has a thread of its own.
    Writer,
    /// The engine has a thread of its own. If it falls behind, its live input is dropped (shed) so that the
    /// rest of the graph is not delayed. Histograms are an example.
    Shedding,
    /// The engine is a user's code that runs in this process, and may hang.
    Plugin,
    /// The engine waits for a user's program in another process.
    Program,
}

/// The points at which an engine's input can be divided among replicas.
#[derive(Clone)]
pub enum SplitPoints {
    /// The input cannot be divided. The text gives the reason, for an error message.
    Never(&'static str),
    /// The input can be divided between any two batches.
    Anywhere,
    /// The input can be divided between two batches for which this function returns true.
    Where(CanSplit),
}

/// A function that creates one instance of an engine.
pub type Opener = dyn Fn(&Context) -> Result<AnyEngine> + Send + Sync;
type InputCheck = dyn Fn(&Upstream) -> std::result::Result<ColumnUse, SettingError> + Send + Sync;

/// An engine's validated settings: what the engine declares about itself, and a function that opens it.
#[derive(Clone)]
pub struct Plan {
    /// The value of every setting, defaults included. The appliance only stores and compares this map as a
    /// whole; what it needs to know about the engine is in the other fields.
    pub values: Map<String, Value>,
    /// The type of data that the engine takes at each input port. Empty for a source.
    pub takes: Vec<DataType>,
    /// Whether the last port stands for any number of inputs, none included. The engine then always takes a
    /// [`Joined`](readout_runtime::Joined).
    pub repeats_last_port: bool,
    /// Whether the engine's last port takes the frames of its source. The graph adds that input by itself.
    pub takes_source_frames: bool,
    /// The plans that replace this one if the actor's input gives the type that they take.
    pub alternatives: Vec<Self>,
    /// The type of data that the engine produces, if any.
    pub gives: Option<DataType>,
    /// The states that the engine puts events in. `None` if it sets no states.
    pub states: Option<Vec<State>>,
    /// The channel map that the engine applies.
    pub channel_map: Option<Arc<ChannelMap>>,
    /// Whether the engine uses the channel maps before it, and so must be opened again if they change.
    pub uses_channel_map: bool,
    /// A function that checks the settings against the engine's input, and says which columns the engine
    /// reads and adds. `None` if it does neither.
    pub check_input: Option<Arc<InputCheck>>,
    /// For a decoder, the crates whose kind of module it has been told.
    pub module_kinds: ModuleKinds,
    /// The kind of thread that the engine needs.
    pub hosting: Hosting,
    /// Whether a [hot](Hosting::Hot) engine is a branch of its own. It then takes a spare core if there is
    /// one, and sheds live data rather than delay the actors before it.
    pub is_own_branch: bool,
    /// Where the engine's input can be divided among replicas.
    pub split: SplitPoints,
    /// For an engine whose replicas can do most of its work on any batch alone: creates the engine that each
    /// replica runs. See [`readout_runtime::Actor::preparer`].
    pub preparer: Option<Arc<Opener>>,
    /// Whether the engine does enough work to be given a replica on each spare core, unless the graph says
    /// otherwise.
    pub replicates_by_default: bool,
    /// Whether the engine is a source of frames that can have other threads read its files ahead of it.
    pub reads_ahead: bool,
    /// Whether the engine writes files in each run's directory.
    pub uses_store: bool,
    /// The file that the engine writes outside the run directories, as given by its `path` setting.
    pub output: Option<(PathBuf, output::FileKind)>,
    /// Whether the engine is a source that waits for run after run, until the graph is stopped.
    pub is_endless: bool,
    /// Whether the engine is a source that may give a run again when the graph next starts.
    pub repeats_runs: bool,
    /// Whether the engine sends data to other machines, which a replay must not do again.
    pub exports: bool,
    /// For a source whose data has passed through engines in the fleet, the route that the data took.
    pub routes: Option<FleetRoute>,
    /// For an engine that connects to a fleet, the fleet's servers.
    pub fleet_servers: Option<ServerUrls>,
    /// For a source, the files or archive that it reads. An empty list means that no other source can read
    /// the same data.
    pub origins: Vec<Origin>,
    /// For a source of frames, how it builds them.
    pub framing: Option<Framing>,
    /// For a live source, its network input.
    pub listener: Option<Listener>,
    /// For a recorder, its limits on free disk space.
    pub recorder: Option<DiskLimits>,
    /// Whether the engine is a trigger. A replay of triggered hits gives it the files in its `recorded`
    /// setting.
    pub is_trigger: bool,
    /// For an engine that writes tables or histograms, the kind of data that its files hold.
    pub contents: Option<Contents>,
    /// For an engine that finds events by clustering hits in time (ACWEC), the width of its window.
    pub cluster_window_ns: Option<u32>,
    /// For an engine that takes events and gives them, how the two are related.
    pub event_output: EventOutput,
    /// For an engine such as `coincidence`, the test by which its second input selects the items of its
    /// first.
    pub join_test: Option<JoinTest>,
    /// For an engine that starts a program, the program and its arguments.
    pub command: Option<Vec<String>>,
    /// The secrets that the engine reads. A graph that comes from a run recorded elsewhere must not be
    /// allowed to choose which secrets are read.
    pub secrets: Secrets,
    /// The changes of a running graph that the engine could not follow.
    pub change_limits: ChangeLimits,
    /// Creates one instance of the engine.
    pub open: Arc<Opener>,
}

impl Plan {
    /// Returns the default plan: that of an engine that never blocks and cannot have replicas.
    pub fn new(
        takes: &[DataType],
        gives: Option<DataType>,
        mut values: Map<String, Value>,
        open: Arc<Opener>,
    ) -> Self {
        values.retain(|_, value| !value.is_null());
        Self {
            values,
            takes: takes.to_vec(),
            repeats_last_port: false,
            takes_source_frames: false,
            alternatives: Vec::new(),
            gives,
            states: None,
            channel_map: None,
            uses_channel_map: false,
            check_input: None,
            module_kinds: ModuleKinds::default(),
            hosting: Hosting::Hot,
            is_own_branch: false,
            split: SplitPoints::Never("its work cannot be shared out"),
            preparer: None,
            replicates_by_default: false,
            reads_ahead: false,
            uses_store: false,
            output: None,
            is_endless: false,
            repeats_runs: false,
            exports: false,
            routes: None,
            fleet_servers: None,
            origins: Vec::new(),
            framing: None,
            listener: None,
            recorder: None,
            is_trigger: false,
            contents: None,
            cluster_window_ns: None,
            event_output: EventOutput::Same,
            join_test: None,
            command: None,
            secrets: Secrets::default(),
            change_limits: ChangeLimits::default(),
            open,
        }
    }

    /// Whether the engine can create events, which need new ids, rather than only pass on those of its input.
    pub fn makes_events(&self) -> bool {
        let passes_on = matches!(self.event_output, EventOutput::Same | EventOutput::Selected);
        self.gives == Some(EVENTS) && (!passes_on || self.takes.first() == Some(&HITS))
    }

    /// Whether the engine gives events, and none of them is one that it was given.
    pub fn gives_only_new_events(&self) -> bool {
        let replaces = matches!(self.event_output, EventOutput::Derived | EventOutput::New);
        self.gives == Some(EVENTS) && (replaces || !self.takes.contains(&EVENTS))
    }

    /// Checks the settings against the engine's input. Returns what the engine does with columns, and the
    /// added columns of its output.
    pub fn connect(
        &self,
        upstream: &Upstream,
    ) -> std::result::Result<(ColumnUse, Vec<Column>), SettingError> {
        let usage = self.check_input.as_ref().map_or(Ok(ColumnUse::default()), |check| check(upstream))?;
        let mut columns =
            if self.event_output == EventOutput::New { Vec::new() } else { upstream.columns.clone() };
        merge_columns(&mut columns, &usage.adds).map_err(|why| SettingError::new("", why))?;
        Ok((usage, columns))
    }

    /// Returns the lineage (origins and selections) of the output of the actor `name`, which has this plan.
    /// `input` is the lineage of those inputs whose items the engine can pass on.
    pub fn output_lineage(&self, name: &str, input: Lineage) -> Lineage {
        let is_user_engine = matches!(self.hosting, Hosting::Plugin | Hosting::Program);
        let mut lineage = if self.gives_only_new_events() { Lineage::default() } else { input };
        if self.event_output == EventOutput::Selected {
            lineage = lineage.passing(&format!("the cut of {name}"), "true");
        }
        if is_user_engine {
            lineage.make_opaque();
        }
        if let Some(states) = &self.states {
            lineage.add_state_setter(name, (!is_user_engine).then_some(states.as_slice()));
        }
        if self.makes_events() {
            lineage.add_origin(Origin::Finder(name.to_owned()));
        }
        lineage
    }
}
