//! `process`: a user's engine in another program, such as one in Python or C.

mod child;
mod columns;
mod transfer;

use std::collections::BTreeMap;
use std::marker::PhantomData;

use readout_runtime::{Control, DataType, Draft, Engine, Logic, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::child::Child;
use self::columns::{Columns, Field};
use self::transfer::{Gives, Takes};
use crate::data::{EVENTS, Events, HITS, Hits, Members, State};
use crate::guest::Workshop;
use crate::{Context, Hosting, Plan, Refusal, Settings, Split};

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
    /// Whether events come with their member hits, which costs a sort.
    #[serde(default)]
    members: bool,
    /// Whether its output for a batch depends on no other batch, so that it may have `replicas`.
    #[serde(default)]
    stateless: bool,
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

    fn start<I: Takes, O: Gives<I>>(&self, context: &Context) -> Result<Logic> {
        let (columns, memory) = Columns::new()?;
        Ok(Logic::engine(Process::<I, O> {
            child: Child::start(&self.command, &self.params, &memory, context)?,
            columns,
            members: self.members.then(Members::default),
            workshop: Workshop::new(context),
            runs: 0,
            ports: PhantomData,
        }))
    }
}

impl Settings for ProcessSettings {
    const ENGINE: &str = "process";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;
    const IS_DIVISIBLE: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), Refusal> {
        Refusal::unless(
            self.command.first().is_some_and(|name| !name.is_empty()),
            "command",
            "names no program",
        )?;
        let is_name = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        Refusal::unless(self.params.keys().all(is_name), "params", "a name is letters, digits and `_`")?;
        plan.takes = vec![if let Taken::Hits = self.takes { HITS } else { EVENTS }];
        plan.gives = match self.gives() {
            Given::Hits => Some(HITS),
            Given::Events => Some(EVENTS),
            Given::Nothing => None,
        };
        plan.split = if self.stateless { Split::Anywhere } else { Split::Never("`stateless` is not set") };
        Workshop::plan(plan, Hosting::Program, State::declare("states", &self.states)?)
    }

    fn open(&self, context: &Context) -> Result<Logic> {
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
    members: Option<Members>,
    workshop: Workshop,
    runs: i64,
    ports: PhantomData<(I, O)>,
}

impl<I: Takes, O: Gives<I>> Engine for Process<I, O> {
    type Input = I;
    type Output = O;

    fn process(&mut self, input: &Shared<I>, output: &mut Draft<O>) -> Result {
        let time_ns = &input.extent().time_ns;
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
        })
    }

    fn control(&mut self, control: Control, _: &mut Draft<O>) -> Result {
        match control {
            Control::RunStart(_) => self.runs += 1,
            Control::RunEnd => {
                self.columns.begin(self.runs, &(0..0));
                self.columns.set(Field::RunEnded, 1);
                self.child.call()?;
            }
            Control::Handover => {}
        }
        Ok(())
    }

    fn idle(&mut self) -> Result {
        self.child.check()
    }

    fn finish(&mut self) -> Result {
        self.child.finish()
    }
}
