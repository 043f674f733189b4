//! The `process` engine, which runs a user's engine as a separate program, such as one in Python or C.

mod copy_shared_columns;
mod log_relay;
mod orphan_reaper;
mod run_to_end;
mod running_program;
mod shared_memory;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use readout_api::secrets::{Secrets, is_variable_name};
use readout_api::{
    Context, DeclaredColumns, EngineKind, EventOutput, Hosting, Plan, SettingError, Settings, SplitPoints,
};
use readout_data::{EVENTS, Events, HITS, Hits};
use readout_runtime::{AnyEngine, Control, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::copy_shared_columns::{FromColumns, MemberHits, ToColumns};
use self::log_relay::LogLimiter;
pub use self::run_to_end::run_to_end;
use self::running_program::Child;
use self::shared_memory::{Columns, Field};
use crate::checked_engine_output::OutputBuilder;
use crate::engine_file_hashes::Fingerprints;
use crate::windowed_engine;
use crate::windowed_engine::MAX_WINDOW_NS;

/// Runs a program that uses the Python module or the C header, and shares batches with it through memory.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ProcessSettings {
    /// The program and its arguments, such as `["python3", "cut.py"]`. They are not passed through a shell.
    command: Vec<String>,
    /// The program's input: `hits` or `events`.
    takes: InputKind,
    /// The program's output: `hits`, `events` or `nothing`. By default, the same as `takes`.
    gives: Option<OutputKind>,
    /// The states that the program may assign to events.
    #[serde(default)]
    #[schemars(extend("plain" = true))]
    states: Vec<String>,
    /// The columns that the program adds to events, such as `{ lead = "integer", share = "real" }`.
    #[serde(default, skip_serializing_if = "DeclaredColumns::is_empty")]
    #[schemars(extend("plain" = true))]
    columns: DeclaredColumns,
    /// Parameters that the program can read, such as `{ threshold = 100 }`.
    #[serde(default)]
    params: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "Secrets::is_empty")]
    secrets: Secrets,
    /// For a program that takes hits: the longest time between two hits that it must see in one batch.
    /// Batches then end only at longer gaps between hits. The default is 100 if the program gives events, and
    /// otherwise 0, which lets a batch end anywhere.
    #[schemars(range(max = MAX_WINDOW_NS))]
    window_ns: Option<u32>,
    /// Whether the program gets each event's member hits too. This costs a sort.
    #[serde(default)]
    members: bool,
    /// Whether a program that takes events may add new ones, and move hits among them. It needs `members`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    adds_events: bool,
    /// Whether the program's output for a batch depends on no other batch. If so, it may have `replicas`.
    #[serde(default)]
    stateless: bool,
    #[serde(skip)]
    log_limiter: LogLimiter,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum InputKind {
    Hits,
    Events,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OutputKind {
    Hits,
    Events,
    Nothing,
}

impl ProcessSettings {
    fn gives(&self) -> OutputKind {
        self.gives.unwrap_or(match self.takes {
            InputKind::Hits => OutputKind::Hits,
            InputKind::Events => OutputKind::Events,
        })
    }

    fn input_type(&self) -> DataType {
        if let InputKind::Hits = self.takes { HITS } else { EVENTS }
    }

    fn output_type(&self) -> Option<DataType> {
        match self.gives() {
            OutputKind::Hits => Some(HITS),
            OutputKind::Events => Some(EVENTS),
            OutputKind::Nothing => None,
        }
    }

    fn start<I: ToColumns, O: FromColumns<I>>(&self, context: &Context) -> Result<AnyEngine> {
        let window_ns = self.window_ns.unwrap_or(0);
        let (mut columns, memory) = Columns::new([&context.upstream.columns[..], &self.columns.0].concat())?;
        columns.set(Field::WindowNs, window_ns.into());
        let started = SystemTime::now();
        let mut fingerprints = Fingerprints::of_command(&self.command, context);
        let child = Child::start(self, &memory, columns.added_names(), context)?;
        fingerprints.remove_outputs(started);
        fingerprints.add_modules(&columns.new_modules().unwrap_or_default());
        let process = Process::<I, O> {
            child,
            columns,
            fingerprints,
            members: MemberHits::new(self.members, self.adds_events),
            output_builder: OutputBuilder::new(context),
            runs: 0,
            ports: PhantomData,
        };
        Ok(I::into_engine(process, window_ns, context))
    }
}

impl Settings for ProcessSettings {
    const ENGINE: &str = "process";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;
    const IS_DIVISIBLE: bool = true;

    fn resolve(&mut self, _: &[EngineKind]) -> std::result::Result<(), SettingError> {
        let window_ns =
            windowed_engine::resolve_window_ns(self.window_ns, &[self.input_type()], self.output_type())?;
        self.window_ns = self.window_ns.or((window_ns > 0).then_some(window_ns));
        Ok(())
    }

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        SettingError::unless(
            self.command.first().is_some_and(|name| !name.is_empty()),
            "command",
            "names no program",
        )?;
        let is_name = |name: &String| is_variable_name(name);
        SettingError::unless(self.params.keys().all(is_name), "params", "a name is letters, digits and `_`")?;
        self.secrets.declare()?;
        plan.secrets = self.secrets.clone();
        plan.command = Some(self.command.clone());
        plan.takes = vec![self.input_type()];
        plan.gives = self.output_type();
        plan.split = match self.stateless {
            true => windowed_engine::split(self.window_ns.unwrap_or(0)),
            false => SplitPoints::Never("`stateless` is not set"),
        };
        if self.adds_events {
            let is_possible = self.members && plan.takes == [EVENTS] && plan.gives == Some(EVENTS);
            let why = "is for a program that takes events with `members = true`, and gives events";
            SettingError::unless(is_possible, "adds_events", why)?;
            plan.event_output = EventOutput::SameOrNew;
        }
        let states = readout_api::declare_states("states", &self.states)?;
        OutputBuilder::plan(plan, Hosting::Program, states, self.columns.0.clone())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        match (self.takes, self.gives()) {
            (InputKind::Hits, OutputKind::Hits) => self.start::<Hits, Hits>(context),
            (InputKind::Hits, OutputKind::Events) => self.start::<Hits, Events>(context),
            (InputKind::Hits, OutputKind::Nothing) => self.start::<Hits, ()>(context),
            (InputKind::Events, OutputKind::Nothing) => self.start::<Events, ()>(context),
            (InputKind::Events, _) => self.start::<Events, Events>(context),
        }
    }
}

/// A running program as an engine with input `I` and output `O`.
struct Process<I, O> {
    child: Child,
    columns: Columns,
    fingerprints: Fingerprints,
    members: MemberHits,
    output_builder: OutputBuilder,
    runs: i64,
    ports: PhantomData<(I, O)>,
}

impl<I, O> Process<I, O> {
    /// Hashes the files of any modules that the program has newly imported, for the run's journal. The
    /// program may import a module during any call.
    fn note_modules(&mut self) {
        if let Some(paths) = self.columns.new_modules() {
            self.fingerprints.add_modules(&paths);
        }
    }
}

impl<I: ToColumns, O: FromColumns<I>> Engine for Process<I, O> {
    type Input = I;
    type Output = O;

    fn process(&mut self, input: &Shared<I>, output: &mut Draft<O>) -> Result {
        let time_ns = &output.extent_mut().time_ns.clone();
        self.columns.begin(self.runs, time_ns);
        input.write_columns(&mut self.columns, &mut self.members)?;
        self.columns.set(Field::EventRoom, O::event_room(input, &self.members) as i64);
        self.output_builder.build(I::hits(input), time_ns, &mut **output, |output| {
            // An empty batch is not sent to the program. For a rare kind of event, most batches are empty.
            if input.count(None) > 0 {
                self.child.call()?;
                output.read_columns(input, &mut self.columns, &mut self.members)?;
            }
            Ok(())
        })?;
        self.note_modules();
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<O>) -> Result {
        match control {
            Control::RunStart(_) => self.runs += 1,
            Control::RunEnd => {
                self.columns.begin(self.runs, &(0..0));
                self.columns.set(Field::RunEnded, 1);
                self.child.call()?;
                self.note_modules();
            }
            Control::NextReplica => {}
        }
        self.fingerprints.track_run(control);
        Ok(())
    }

    fn idle(&mut self) -> Result {
        self.child.check()
    }

    fn finish(&mut self) -> Result {
        self.child.finish()
    }
}

/// Waits up to `timeout` for `descriptor` to become readable, and returns whether it did.
fn is_readable(descriptor: impl AsFd, timeout: Duration) -> bool {
    let start = Instant::now();
    loop {
        let left = PollTimeout::try_from(timeout.saturating_sub(start.elapsed()));
        let mut one = [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)];
        match poll(&mut one, left.unwrap_or(PollTimeout::MAX)) {
            Err(Errno::EINTR) => {}
            ready => return ready == Ok(1),
        }
    }
}
