//! The `wasm` engine: a fleet function in WebAssembly. The module has no imports. It edits hits or events in
//! its own memory, within limits on memory and on fuel (the number of instructions run).

mod hit_and_event_layout;
mod sandbox;

use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use readout_api::{Context, EngineKind, Hosting, Plan, SettingError, SplitPoints};
use readout_codec::BatchType;
use readout_data::{Events, Hits, State};
use readout_plugin::checked_engine_output::OutputBuilder;
use readout_runtime::{AnyEngine, Control, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::Deserialize;
use wasmi::Module;

use self::hit_and_event_layout::Records;
pub use self::sandbox::WasmLimits;
use self::sandbox::{Sandbox, compile};
use crate::size_limited_file_read::read_limited;
use crate::{Table, sha256};

pub const ENGINE: &str = "wasm";

const MAX_MODULE_BYTES: usize = 256 << 10;

/// Runs a WebAssembly module.
#[derive(Deserialize, JsonSchema)]
struct WasmSettings {
    /// The module's hash. An automaton's file may give the module's `file` instead.
    sha256: String,
    /// The module's input and output: `hits` or `events`.
    takes: BatchType,
    /// The states that the module may assign to events.
    #[serde(default)]
    states: Vec<String>,
}

/// Returns the name that a worker must offer in order to run the module with this hash.
pub fn need(hash: &str) -> String {
    format!("{ENGINE}-{hash}")
}

pub fn is_hash(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The setting `key` in a function's table, if the function is WebAssembly.
fn text_setting<'a>(function: &'a Table, key: &str) -> Option<&'a str> {
    function.get("engine").filter(|engine| *engine == ENGINE)?;
    function.get(key)?.as_str()
}

/// The SHA-256 of a function's module, if the function is WebAssembly.
pub fn module_hash(function: &Table) -> Option<&str> {
    text_setting(function, "sha256")
}

/// The path of a function's module, if the function is WebAssembly and names a file.
pub fn module_file(function: &Table) -> Option<&str> {
    text_setting(function, "file")
}

/// Reads and validates a module's file. Returns the module's SHA-256 and its bytes.
pub fn read_module(path: &Path) -> std::result::Result<(String, Vec<u8>), String> {
    let module = read_limited(path, MAX_MODULE_BYTES)?;
    compile(&module).map_err(|why| format!("{}: {why}", path.display()))?;
    Ok((sha256(&module), module))
}

/// Describes the `wasm` engine. Any node can check its settings, but the engine can be opened only after
/// [`supply_module`] has added the module to its plan.
pub fn kind() -> EngineKind {
    let plan = |values: &Table, _: &[&str], _: &[EngineKind]| {
        let WasmSettings { sha256, takes, states } = SettingError::read(values, &["engine", "file"])?;
        SettingError::unless(is_hash(&sha256), "sha256", "must be 64 digits and letters from a to f")?;
        SettingError::unless(
            matches!(takes, BatchType::Hits | BatchType::Events),
            "takes",
            "must be hits or events",
        )?;
        let mut plan = Plan::new(&[], None, values.clone(), Arc::new(|_| Err("it has no module".into())));
        plan.takes = vec![takes.data()];
        plan.gives = Some(takes.data());
        plan.split = SplitPoints::Anywhere;
        OutputBuilder::plan(
            &mut plan,
            Hosting::Plugin,
            readout_api::declare_states("states", states)?,
            Vec::new(),
        )
        .map(|()| plan)
    };
    let schema = || schemars::schema_for!(WasmSettings);
    EngineKind {
        name: ENGINE,
        takes: &[],
        also_takes: &[],
        gives: None,
        is_divisible: true,
        is_channel_map: false,
        schema,
        plan,
    }
}

/// Compiles `module`, and changes `plan` so that opening it gives an engine that runs the module.
pub fn supply_module(plan: &mut Plan, module: &[u8], limits: WasmLimits) -> Result {
    let module = compile(module)?;
    let states = plan.states.clone();
    plan.open = Arc::new(move |context| {
        Ok(match &states {
            Some(states) => WasmEngine::<Events>::open(&module, limits, states, context),
            None => WasmEngine::<Hits>::open(&module, limits, &[], context),
        })
    });
    Ok(())
}

/// Runs a module on batches of type `T`, in a new sandbox for each run.
struct WasmEngine<T> {
    module: Module,
    limits: WasmLimits,
    states: Vec<State>,
    sandbox: Option<Sandbox>,
    output_builder: OutputBuilder,
    records: PhantomData<T>,
}

impl<T: Records> WasmEngine<T> {
    fn open(module: &Module, limits: WasmLimits, states: &[State], context: &Context) -> AnyEngine {
        let module = module.clone();
        let states = states.to_vec();
        let output_builder = OutputBuilder::new(context);
        AnyEngine::engine(Self {
            module,
            limits,
            states,
            sandbox: None,
            output_builder,
            records: PhantomData,
        })
    }
}

impl<T: Records> Engine for WasmEngine<T> {
    type Input = T;
    type Output = T;

    fn process(&mut self, input: &Shared<T>, output: &mut Draft<T>) -> Result {
        let sandbox = self.sandbox.as_mut().ok_or("data came outside a run")?;
        self.output_builder.build(T::hits(input), &input.extent().time_ns, &mut **output, |output| {
            T::pass(input, output, sandbox, &self.states)
        })
    }

    fn control(&mut self, control: Control, _: &mut Draft<T>) -> Result {
        self.sandbox = None;
        if let Control::RunStart(_) = control {
            self.sandbox = Some(Sandbox::new(&self.module, self.limits)?);
        }
        Ok(())
    }
}
