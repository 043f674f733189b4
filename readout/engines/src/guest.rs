//! Users' engines in Rust: the trait that they implement, and what makes an actor of one.

mod ports;

use std::sync::Arc;

use readout_runtime::{Control, Draft, Logic, Result, Shared};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::ports::Ports;
pub use self::ports::{Product, Workshop};
use crate::data::{Events, Hits, State};
use crate::{Context, Hosting, Kind, Plan, Refusal, Split};

/// Logic that turns one batch into another. It sees no thread and no queue.
///
/// The type is also the engine's settings: its fields are the keys of its table in a graph, and their
/// comments are its manual. Mark working state with `#[serde(skip)]`. Each replica and each restart gets a
/// value that is read afresh from the settings.
///
/// An error, a panic or a call that outlasts `deadline_ms` is a failure of this actor alone.
pub trait Engine: DeserializeOwned + JsonSchema + Send + 'static {
    /// Its name in a graph.
    const NAME: &'static str;
    /// The states that it may [put events in](crate::data::Event::set_state).
    const STATES: &'static [&'static str] = &[];
    /// Whether its output for a batch depends on no other batch, so that it may have `replicas`.
    const STATELESS: bool = false;

    /// [`Hits`], [`Events`], or a pair of these for a join.
    type Input: Input;
    /// [`Hits`] if they are what it takes first, [`Events`], or `()` for nothing.
    type Output: Output;

    /// Fills `output` from `input`, which is `&Hits`, `&Events` or a pair of these for the same stretch of time.
    fn process(&mut self, input: <Self::Input as Input>::View<'_>, output: &mut Self::Output) -> Result;

    /// Called once, before any data. An error refuses the graph.
    fn open(&mut self, _setup: &Setup<'_>) -> Result {
        Ok(())
    }

    /// Called before a run's first batch.
    fn start_run(&mut self) -> Result {
        Ok(())
    }

    /// Called after the last batch that the engine gets of a run.
    fn end_run(&mut self) -> Result {
        Ok(())
    }
}

/// What an engine can take.
pub trait Input: Ports {
    /// What [`Engine::process`] is given.
    type View<'a>;

    #[doc(hidden)]
    fn view(batch: &Self::Batch) -> Option<Self::View<'_>>;
}

/// What an engine can give.
pub trait Output: Product {}

impl Output for () {}
impl Output for Hits {}
impl Output for Events {}

/// What an engine can ask for as it is opened.
pub struct Setup<'a>(&'a Context);

impl Setup<'_> {
    /// The actor's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A counter, which shows as `own.NAME` among the actor's totals.
    pub fn counter(&self, name: &str) -> Counter {
        Counter(self.0.counter(&format!("own.{}", name.replace('.', "_"))))
    }
}

/// A count that only rises. The default one is shown nowhere.
#[derive(Clone, Debug, Default)]
pub struct Counter(readout_runtime::Counter);

impl Counter {
    /// Adds `amount`.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.add(amount);
    }
}

/// The kind that `E` describes.
pub fn kind<E: Engine>() -> Kind {
    let plan = |given: &serde_json::Map<String, Value>, others: &[&str], _: &[Kind]| {
        Refusal::read::<E>(given, others)?;
        let (given, mut values) = (given.clone(), given.clone());
        let schema = schemars::schema_for!(E).to_value();
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            values.entry(key).or_insert(property["default"].clone());
        }
        let open = move |context: &Context| {
            let mut engine: E = Refusal::read(&given, &[])?;
            engine.open(&Setup(context))?;
            Ok(Logic::engine(Guest(engine, Workshop::new(context))))
        };
        let mut plan = Plan::new(&kind::<E>(), values, Arc::new(open));
        Workshop::plan(&mut plan, Hosting::Guest, State::declare("engine", E::STATES)?)?;
        plan.split = if E::STATELESS { Split::Anywhere } else { Split::Never("it is not STATELESS") };
        Ok(plan)
    };
    Kind {
        name: E::NAME,
        takes: E::Input::TYPES,
        gives: E::Output::TYPE,
        is_divisible: E::STATELESS,
        schema: || schemars::schema_for!(E),
        plan,
    }
}

struct Guest<E>(E, Workshop);

impl<E: Engine> readout_runtime::Engine for Guest<E> {
    type Input = <E::Input as Ports>::Batch;
    type Output = E::Output;

    #[inline]
    fn process(&mut self, input: &Shared<Self::Input>, output: &mut Draft<E::Output>) -> Result {
        let view = E::Input::view(input).ok_or("its input is of the wrong type")?;
        self.1.make(E::Input::hits(input), &input.extent().time_ns, &mut **output, |output| {
            self.0.process(view, output)
        })
    }

    fn control(&mut self, control: Control, _: &mut Draft<E::Output>) -> Result {
        match control {
            Control::RunStart(_) => self.0.start_run(),
            Control::RunEnd => self.0.end_run(),
            Control::Handover => Ok(()),
        }
    }
}
