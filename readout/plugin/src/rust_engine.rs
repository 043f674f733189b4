//! Users' engines in Rust: the trait that they implement, and what makes an actor of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use readout_api::counters;
use readout_api::secrets::{Secret, Secrets, hide_in_failure};
use readout_api::{Context, EngineKind, Hosting, Plan, SettingError, SplitPoints, nearest, secrets};
use readout_data::{Events, Hits};
use readout_runtime::{Control, Draft, Result, Shared};
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::fingerprint::Fingerprints;
use crate::ports::{Ports, Product, Workshop};
use crate::window;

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
    /// The states that it may [put events in](readout_data::Event::set_state).
    const STATES: &'static [&'static str] = &[];
    /// Whether its output for a batch depends on no other batch, so that it may have `replicas`.
    const STATELESS: bool = false;

    /// [`Hits`], [`Events`], or a pair of these for a join.
    type Input: Input;
    /// [`Hits`] if they are what it takes first, [`Events`], or `()` for nothing.
    type Output: Output;

    /// Fills `output` from `input`, which is `&Hits`, `&Events` or a pair of these for the same stretch of
    /// time.
    fn process(&mut self, input: <Self::Input as Input>::View<'_>, output: &mut Self::Output) -> Result;

    /// For an engine that takes [`Hits`]: the farthest apart that two hits can be and still bear on each
    /// other. Its input is then divided only at longer gaps between hits, and in the same places however it
    /// arrived.
    ///
    /// `None` means 100 if it gives [`Events`], and otherwise 0, with which it takes batches as they come.
    /// This is asked before [`open`](Self::open), and may be up to 1,000,000.
    fn window_ns(&self) -> Option<u32> {
        None
    }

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
pub struct Setup<'a> {
    context: &'a Context,
    secrets: BTreeMap<String, Secret>,
}

impl Setup<'_> {
    /// The actor's name.
    pub fn name(&self) -> &str {
        &self.context.name
    }

    /// A counter, which shows as `own.NAME` among the actor's totals.
    pub fn counter(&self, name: &str) -> Counter {
        Counter(self.context.counter(counters::OWN.member(&name.replace('.', "_"))))
    }

    /// One of the actor's `secrets`. Its value is hidden in the engine's errors and panics.
    ///
    /// # Errors
    /// If the actor's `secrets` table lacks it.
    pub fn secret(&self, name: &str) -> Result<Secret> {
        let secret = self.secrets.get(name).cloned().ok_or_else(|| {
            format!("`secrets` lacks `{name}`{}", nearest(name, self.secrets.keys().map(String::as_str)))
        })?;
        secrets::hide_in_panics();
        Ok(secret)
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

/// The setting that every Rust engine has beside its own, unless one of those has the same name.
#[derive(Deserialize, JsonSchema)]
struct SecretsSetting {
    #[serde(default, skip_serializing_if = "Secrets::is_empty")]
    secrets: Secrets,
}

const SECRETS: &str = "secrets";

/// The kind that `E` describes.
pub fn kind<E: Engine>() -> EngineKind {
    EngineKind {
        name: E::NAME,
        takes: E::Input::TYPES,
        gives: E::Output::TYPE,
        is_divisible: E::STATELESS,
        is_channel_map: false,
        schema: schema::<E>,
        plan: |given, others, _| plan::<E>(given, others),
    }
}

fn schema<E: Engine>() -> Schema {
    let mut schema = schemars::schema_for!(E);
    let secrets = schemars::schema_for!(SecretsSetting).to_value()["properties"][SECRETS].take();
    if let Value::Object(properties) = schema.ensure_object().entry("properties").or_insert(Map::new().into())
    {
        properties.entry(SECRETS).or_insert(secrets);
    }
    schema
}

fn plan<E: Engine>(given: &Map<String, Value>, others: &[&str]) -> std::result::Result<Plan, SettingError> {
    let schema = schemars::schema_for!(E).to_value();
    let is_own = |key: &str| key != SECRETS || schema["properties"].get(SECRETS).is_some();
    let (own, rest): (Map<_, _>, Map<_, _>) = given.clone().into_iter().partition(|(key, _)| is_own(key));
    let declared_ns = SettingError::read::<E>(&own, &[others, &[SECRETS]].concat())?.window_ns();
    let window_ns = window::choose(declared_ns, E::Input::TYPES, E::Output::TYPE)?;
    let SecretsSetting { secrets } = SettingError::read(&rest, &[])?;
    secrets.declare()?;
    let declared_secrets = secrets.clone();
    let mut values = given.clone();
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        values.entry(key).or_insert(property["default"].clone());
    }
    let open = move |context: &Context| {
        let mut engine: E = SettingError::read(&own, &[])?;
        let setup = Setup { context, secrets: secrets.read()? };
        hide_in_failure(|| engine.open(&setup))?;
        let fingerprints = Fingerprints::of_executable(context);
        let guest = Guest { engine, workshop: Workshop::new(context), fingerprints };
        Ok(E::Input::logic(guest, window_ns, context))
    };
    let mut plan = Plan::new(&kind::<E>(), values, Arc::new(open));
    Workshop::plan(&mut plan, Hosting::Plugin, readout_api::declare_states("engine", E::STATES)?)?;
    plan.split =
        if E::STATELESS { window::split(window_ns) } else { SplitPoints::Never("it is not STATELESS") };
    plan.secrets = declared_secrets;
    plan.can_add_events = true;
    Ok(plan)
}

struct Guest<E> {
    engine: E,
    workshop: Workshop,
    fingerprints: Fingerprints,
}

impl<E: Engine> readout_runtime::Engine for Guest<E> {
    type Input = <E::Input as Ports>::Batch;
    type Output = E::Output;

    #[inline]
    fn process(&mut self, input: &Shared<Self::Input>, output: &mut Draft<E::Output>) -> Result {
        let view = E::Input::view(input).ok_or("its input is of the wrong type")?;
        let time_ns = output.extent_mut().time_ns.clone();
        self.workshop.make(E::Input::hits(input), &time_ns, &mut **output, |output| {
            hide_in_failure(|| self.engine.process(view, output))
        })
    }

    fn control(&mut self, control: Control, _: &mut Draft<E::Output>) -> Result {
        self.fingerprints.follow(control);
        hide_in_failure(|| match control {
            Control::RunStart(_) => self.engine.start_run(),
            Control::RunEnd => self.engine.end_run(),
            Control::NextReplica => Ok(()),
        })
    }
}
