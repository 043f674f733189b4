//! `process`: a user's engine in another program, such as one in Python or C.

mod child;
mod columns;
mod output;
mod supervisor;
mod transfer;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use readout_api::secrets::{Secrets, is_variable_name};
use readout_api::{Context, EngineKind, Hosting, Plan, SettingError, Settings, SplitPoints};
use readout_data::{EVENTS, Events, HITS, Hits, Members};
use readout_runtime::{AnyEngine, Control, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::child::Child;
use self::columns::{Columns, Field};
use self::output::LogLimiter;
use self::transfer::{Gives, Takes};
use crate::fingerprint::Fingerprints;
use crate::ports::Workshop;
use crate::window;
use crate::window::MAX_WINDOW_NS;

/// Runs a program that uses the Python module or the C header, and shares batches with it through memory.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ProcessSettings {
    /// The program and its arguments, such as `["python3", "cut.py"]`. No shell reads them.
    command: Vec<String>,
    /// `hits` or `events`.
    takes: Taken,
    /// `hits`, `events` or `nothing`. By default, what it takes.
    gives: Option<Given>,
    /// The states that it may put events in.
    #[serde(default)]
    #[schemars(extend("plain" = true))]
    states: Vec<String>,
    /// Values for the program to ask for, such as `{ threshold = 100 }`.
    #[serde(default)]
    params: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "Secrets::is_empty")]
    secrets: Secrets,
    /// For a program that takes hits: the farthest apart that two hits can be and still bear on each other.
    /// Its batches end only at longer gaps. By default 100 if it gives events, and otherwise 0, for any
    /// batches.
    #[schemars(range(max = MAX_WINDOW_NS))]
    window_ns: Option<u32>,
    /// Whether events come with their member hits, which costs a sort.
    #[serde(default)]
    members: bool,
    /// Whether its output for a batch depends on no other batch, so that it may have `replicas`.
    #[serde(default)]
    stateless: bool,
    #[serde(skip)]
    log_limiter: LogLimiter,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Taken {
    Hits,
    Events,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Given {
    Hits,
    Events,
    Nothing,
}

impl ProcessSettings {
    fn gives(&self) -> Given {
        self.gives.unwrap_or(match self.takes {
            Taken::Hits => Given::Hits,
            Taken::Events => Given::Events,
        })
    }

    fn input_type(&self) -> DataType {
        if let Taken::Hits = self.takes { HITS } else { EVENTS }
    }

    fn output_type(&self) -> Option<DataType> {
        match self.gives() {
            Given::Hits => Some(HITS),
            Given::Events => Some(EVENTS),
            Given::Nothing => None,
        }
    }

    fn start<I: Takes, O: Gives<I>>(&self, context: &Context) -> Result<AnyEngine> {
        let window_ns = self.window_ns.unwrap_or(0);
        let (mut columns, memory) = Columns::new()?;
        columns.set(Field::WindowNs, window_ns.into());
        let started = SystemTime::now();
        let mut fingerprints = Fingerprints::of_command(&self.command, context);
        let child = Child::start(self, &memory, context)?;
        fingerprints.forget_outputs(started);
        fingerprints.add_modules(&columns.new_modules().unwrap_or_default());
        let process = Process::<I, O> {
            child,
            columns,
            fingerprints,
            members: self.members.then(Members::default),
            workshop: Workshop::new(context),
            runs: 0,
            ports: PhantomData,
        };
        Ok(I::logic(process, window_ns, context))
    }
}

impl Settings for ProcessSettings {
    const ENGINE: &str = "process";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;
    const IS_DIVISIBLE: bool = true;

    fn resolve(&mut self, _: &[EngineKind]) -> std::result::Result<(), SettingError> {
        let window_ns = window::choose(self.window_ns, &[self.input_type()], self.output_type())?;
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
            true => window::split(self.window_ns.unwrap_or(0)),
            false => SplitPoints::Never("`stateless` is not set"),
        };
        Workshop::plan(plan, Hosting::Program, readout_api::declare_states("states", &self.states)?)
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        match (self.takes, self.gives()) {
            (Taken::Hits, Given::Hits) => self.start::<Hits, Hits>(context),
            (Taken::Hits, Given::Events) => self.start::<Hits, Events>(context),
            (Taken::Hits, Given::Nothing) => self.start::<Hits, ()>(context),
            (Taken::Events, Given::Nothing) => self.start::<Events, ()>(context),
            (Taken::Events, _) => self.start::<Events, Events>(context),
        }
    }
}

struct Process<I, O> {
    child: Child,
    columns: Columns,
    fingerprints: Fingerprints,
    members: Option<Members>,
    workshop: Workshop,
    runs: i64,
    ports: PhantomData<(I, O)>,
}

impl<I, O> Process<I, O> {
    /// A program may import a module at any time.
    fn note_modules(&mut self) {
        if let Some(paths) = self.columns.new_modules() {
            self.fingerprints.add_modules(&paths);
        }
    }
}

impl<I: Takes, O: Gives<I>> Engine for Process<I, O> {
    type Input = I;
    type Output = O;

    fn process(&mut self, input: &Shared<I>, output: &mut Draft<O>) -> Result {
        let time_ns = &output.extent_mut().time_ns.clone();
        self.columns.begin(self.runs, time_ns);
        input.put(&mut self.columns, self.members.as_mut())?;
        self.columns.set(Field::EventRoom, O::event_room(input) as i64);
        self.workshop.make(I::hits(input), time_ns, &mut **output, |output| {
            // Most batches of a rare kind of event are empty.
            if input.count(None) > 0 {
                self.child.call()?;
                output.get(input, &mut self.columns)?;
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
        self.fingerprints.follow(control);
        Ok(())
    }

    fn idle(&mut self) -> Result {
        self.child.check()
    }

    fn finish(&mut self) -> Result {
        self.child.finish()
    }
}

/// Waits for up to `patience`, and says whether a read would then return at once.
fn is_readable(descriptor: impl AsFd, patience: Duration) -> bool {
    let start = Instant::now();
    loop {
        let timeout = PollTimeout::try_from(patience.saturating_sub(start.elapsed()));
        let mut one = [PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)];
        match poll(&mut one, timeout.unwrap_or(PollTimeout::MAX)) {
            Err(Errno::EINTR) => {}
            ready => return ready == Ok(1),
        }
    }
}
