//! Users' engines in Rust: the trait that they implement, and its adapter to the runtime.

use std::collections::BTreeMap;
use std::sync::Arc;

use readout_api::secrets::{Secret, Secrets, hide_in_failure};
use readout_api::{
    Context, EngineKind, EventOutput, Hosting, Plan, SettingError, SplitPoints, counters, nearest, secrets,
};
use readout_data::{Column, ColumnKind};
#[cfg(doc)]
use readout_data::{Events, Hits};
use readout_runtime::{Control, Draft, Result, Shared};
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use crate::checked_engine_output::Output;
use crate::checked_engine_output::{OutputBatch, OutputBuilder};
use crate::engine_file_hashes::Fingerprints;
pub use crate::engine_input_types::Input;
use crate::engine_input_types::InputPorts;
use crate::windowed_engine;

/// Turns each input batch into an output batch. An engine handles no threads or queues.
///
/// The type is also the engine's settings: its fields are the keys of its table in a graph, and their doc
/// comments are its manual. Mark working state with `#[serde(skip)]`. Each replica and each restart gets a
/// new value, read from the settings.
///
/// An error, a panic or a call that takes longer than `deadline_ms` is a failure of this actor alone.
pub trait Engine: DeserializeOwned + JsonSchema + Send + 'static {
    /// The engine's name in a graph.
    const NAME: &'static str;
    /// The states that the engine may [assign to events](readout_data::Event::set_state).
    const STATES: &'static [&'static str] = &[];
    /// The columns that the engine adds to events, and [sets](Events::set).
    const COLUMNS: &'static [(&'static str, ColumnKind)] = &[];
    /// Whether the engine's output for a batch depends on no other batch. If so, it may have `replicas`.
    const STATELESS: bool = false;

    /// The input: [`Hits`], [`Events`], or a pair of these for a join.
    type Input: Input;
    /// The output: [`Events`], `()` for nothing, or [`Hits`] if the engine's first input is hits.
    type Output: Output;

    /// Fills `output` from `input`, which is `&Hits`, `&Events` or a pair of these for the same stretch of
    /// time.
    fn process(&mut self, input: <Self::Input as Input>::View<'_>, output: &mut Self::Output) -> Result;

    /// For an engine that takes [`Hits`]: the longest time between two hits that it must see in one batch.
    /// Its input is then divided only at longer gaps between hits, and at the same places however the input
    /// was batched.
    ///
    /// `None` means 100 ns if the engine gives [`Events`]. Otherwise it means 0, which passes batches on as
    /// they come. This method is called before [`open`](Self::open), and may return up to 1,000,000.
    fn window_ns(&self) -> Option<u32> {
        None
    }

    /// Called once, before any data. If it returns an error, the graph is refused.
    fn open(&mut self, _setup: &Setup<'_>) -> Result {
        Ok(())
    }

    /// Called before a run's first batch.
    fn start_run(&mut self) -> Result {
        Ok(())
    }

    /// Called after the engine's last batch of a run.
    fn end_run(&mut self) -> Result {
        Ok(())
    }
}

/// Gives an engine its name, counters and secrets in [`Engine::open`].
pub struct Setup<'a> {
    context: &'a Context,
    secrets: BTreeMap<String, Secret>,
}

impl Setup<'_> {
    /// The actor's name.
    pub fn name(&self) -> &str {
        &self.context.name
    }

    /// Creates a counter, which appears as `own.NAME` among the actor's totals.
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

/// A count that only rises. `Counter::default()` is a placeholder that appears in no totals.
#[derive(Clone, Debug, Default)]
pub struct Counter(readout_runtime::Counter);

impl Counter {
    /// Adds `amount`.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.add(amount);
    }
}

/// The `secrets` setting. Every Rust engine has it, unless the engine has a field of that name.
#[derive(Deserialize, JsonSchema)]
struct SecretsSetting {
    #[serde(default, skip_serializing_if = "Secrets::is_empty")]
    secrets: Secrets,
}

const SECRETS: &str = "secrets";

/// Describes the user's engine `E` for the registry of engines.
pub fn kind<E: Engine>() -> EngineKind {
    EngineKind {
        name: E::NAME,
        takes: E::Input::TYPES,
        also_takes: &[],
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
    let is_engine_key = |key: &str| key != SECRETS || schema["properties"].get(SECRETS).is_some();
    let (engine_settings, secrets_table): (Map<_, _>, Map<_, _>) =
        given.clone().into_iter().partition(|(key, _)| is_engine_key(key));
    let declared_ns = SettingError::read::<E>(&engine_settings, &[others, &[SECRETS]].concat())?.window_ns();
    let window_ns = windowed_engine::resolve_window_ns(declared_ns, E::Input::TYPES, E::Output::TYPE)?;
    let SecretsSetting { secrets } = SettingError::read(&secrets_table, &[])?;
    secrets.declare()?;
    let declared_secrets = secrets.clone();
    let mut values = given.clone();
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        values.entry(key).or_insert(property["default"].clone());
    }
    let columns = || Vec::from_iter(E::COLUMNS.iter().map(|&(name, kind)| Column::new(name, kind)));
    let open = move |context: &Context| {
        let mut engine: E = SettingError::read(&engine_settings, &[])?;
        let setup = Setup { context, secrets: secrets.read()? };
        hide_in_failure(|| engine.open(&setup))?;
        let fingerprints = Fingerprints::of_executable(context);
        let output_builder = OutputBuilder::new(context).with_columns(context, &columns());
        let adapter = RustEngineAdapter { engine, output_builder, fingerprints };
        Ok(E::Input::into_engine(adapter, window_ns, context))
    };
    let EngineKind { takes, gives, .. } = kind::<E>();
    let mut plan = Plan::new(takes, gives, values, Arc::new(open));
    OutputBuilder::plan(
        &mut plan,
        Hosting::Plugin,
        readout_api::declare_states("engine", E::STATES)?,
        columns(),
    )?;
    plan.split = if E::STATELESS {
        windowed_engine::split(window_ns)
    } else {
        SplitPoints::Never("it is not STATELESS")
    };
    plan.secrets = declared_secrets;
    plan.event_output = EventOutput::SameOrNew;
    Ok(plan)
}

/// Adapts a user's [`Engine`] to the runtime's engine trait.
struct RustEngineAdapter<E> {
    engine: E,
    output_builder: OutputBuilder,
    fingerprints: Fingerprints,
}

impl<E: Engine> readout_runtime::Engine for RustEngineAdapter<E> {
    type Input = <E::Input as InputPorts>::Batch;
    type Output = E::Output;

    #[inline]
    fn process(&mut self, input: &Shared<Self::Input>, output: &mut Draft<E::Output>) -> Result {
        let view = E::Input::view(input).ok_or("its input is of the wrong type")?;
        let time_ns = output.extent_mut().time_ns.clone();
        self.output_builder.build(E::Input::hits(input), &time_ns, &mut **output, |output| {
            hide_in_failure(|| self.engine.process(view, output))
        })
    }

    fn control(&mut self, control: Control, _: &mut Draft<E::Output>) -> Result {
        self.fingerprints.track_run(control);
        hide_in_failure(|| match control {
            Control::RunStart(_) => self.engine.start_run(),
            Control::RunEnd => self.engine.end_run(),
            Control::NextReplica => Ok(()),
        })
    }
}
