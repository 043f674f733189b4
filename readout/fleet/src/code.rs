//! `wasm`: a function in WebAssembly. It has no imports, and works in place on records in its own memory, within
//! limits of fuel and memory. docs/fleet.md gives the records.

use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use readout_api::{Context, EngineKind, Hosting, Plan, SettingError, SplitPoints};
use readout_codec::BatchType;
use readout_data::{Event, Events, Hit, Hits, State};
use readout_plugin::ports::{Product, Workshop};
use readout_runtime::{AnyEngine, Control, Data, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::Deserialize;
use wasmi::{CompilationMode, EnforcedLimits, Instance, Memory, Module, Store, StoreLimits, TypedFunc};

use crate::{Table, sha256};

pub const ENGINE: &str = "wasm";

const MAX_MODULE_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 64 << 10;
/// A module has as much fuel for starting up as for this many items.
const START_ITEMS: u64 = 1000;

/// What a node grants to code.
#[derive(Clone, Copy, Debug)]
pub struct WasmLimits {
    /// About the instructions that it may spend on each hit or event.
    pub fuel: u64,
    /// The most memory that it may have.
    pub memory_bytes: usize,
}

/// Runs a WebAssembly module.
#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The module's hash. An automaton's file may give the module's `file` instead.
    sha256: String,
    /// `hits` or `events`, which is also what it gives.
    takes: BatchType,
    /// The states that it may put events in.
    #[serde(default)]
    states: Vec<String>,
}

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

/// A module's file, with its hash.
pub fn read(path: &Path) -> std::result::Result<(String, Vec<u8>), String> {
    let module = crate::automaton::read(path, MAX_MODULE_BYTES)?;
    compile(&module).map_err(|why| format!("{}: {why}", path.display()))?;
    Ok((sha256(&module), module))
}

/// Its plans can be checked anywhere, but opened only once a node has [supplied](supply) the module.
pub fn kind() -> EngineKind {
    let plan = |values: &Table, _: &[&str], _: &[EngineKind]| {
        let Settings { sha256, takes, states } = SettingError::read(values, &["engine", "file"])?;
        SettingError::unless(is_hash(&sha256), "sha256", "must be 64 digits and letters from a to f")?;
        SettingError::unless(
            matches!(takes, BatchType::Hits | BatchType::Events),
            "takes",
            "must be hits or events",
        )?;
        let mut plan = Plan::new(&kind(), values.clone(), Arc::new(|_| Err("it has no module".into())));
        (plan.takes, plan.gives, plan.split) =
            (vec![takes.data()], Some(takes.data()), SplitPoints::Anywhere);
        Workshop::plan(&mut plan, Hosting::Plugin, readout_api::declare_states("states", states)?)
            .map(|()| plan)
    };
    let schema = || schemars::schema_for!(Settings);
    EngineKind {
        name: ENGINE,
        takes: &[],
        gives: None,
        is_divisible: true,
        is_channel_map: false,
        schema,
        plan,
    }
}

pub fn supply(plan: &mut Plan, module: &[u8], limits: WasmLimits) -> Result {
    let module = compile(module)?;
    let states = plan.states.clone();
    plan.open = Arc::new(move |context| {
        Ok(match &states {
            Some(states) => Confined::<Events>::open(&module, limits, states, context),
            None => Confined::<Hits>::open(&module, limits, &[], context),
        })
    });
    Ok(())
}

fn compile(bytes: &[u8]) -> Result<Module> {
    if !bytes.starts_with(b"\0asm") {
        return Err("this is no WebAssembly binary; `wat2wasm` makes one of text".into());
    }
    let mut config = wasmi::Config::default();
    config
        .consume_fuel(true)
        .compilation_mode(CompilationMode::Eager)
        .enforced_limits(EnforcedLimits::strict());
    let module = Module::new(&wasmi::Engine::new(&config), bytes)?;
    if let Some(import) = module.imports().next() {
        return Err(format!(
            "code may import nothing, and this wants `{}.{}`",
            import.module(),
            import.name()
        )
        .into());
    }
    Ok(module)
}

/// One instance of a module. Each packet has its own, so that nothing is remembered from one to the next.
struct Sandbox {
    store: Store<StoreLimits>,
    memory: Memory,
    address: usize,
    process: TypedFunc<u32, ()>,
    fuel: u64,
}

impl Sandbox {
    fn new(module: &Module, WasmLimits { fuel, memory_bytes }: WasmLimits) -> Result<Self> {
        let limits = wasmi::StoreLimitsBuilder::new().memory_size(memory_bytes).memories(1);
        let limits = limits.tables(1).table_elements(1 << 16).trap_on_grow_failure(true).build();
        let mut store = Store::new(module.engine(), limits);
        store.limiter(|limits| limits);
        store.set_fuel(fuel * START_ITEMS)?;
        let instance =
            Instance::new(&mut store, module, &[]).map_err(|why| format!("the code cannot start: {why}"))?;
        let exports = || {
            let buffer = instance.get_typed_func::<(), u32>(&store, "buffer").ok()?;
            Some((
                instance.get_memory(&store, "memory")?,
                buffer,
                instance.get_typed_func(&store, "process").ok()?,
            ))
        };
        let (memory, buffer, process) =
            exports().ok_or("the code must export `memory`, `buffer() -> i32` and `process(i32)`")?;
        let address =
            buffer.call(&mut store, ()).map_err(|why| format!("the code cannot start: {why}"))? as usize;
        if memory.data(&store).len() < address + BUFFER_BYTES {
            return Err("the code's buffer of 64 KiB does not fit in its memory".into());
        }
        Ok(Self { store, memory, address, process, fuel })
    }

    /// Has the code work on the items, a bufferful at a time, and hands each back with its record.
    fn pass<T, const N: usize>(
        &mut self,
        mut items: impl Iterator<Item = T>,
        write: impl Fn(&T) -> [u8; N],
        mut read: impl FnMut(T, &[u8; N]) -> Result,
    ) -> Result {
        let mut some = Vec::new();
        loop {
            some.extend(items.by_ref().take(BUFFER_BYTES / N));
            if some.is_empty() {
                return Ok(());
            }
            self.records().iter_mut().zip(&some).for_each(|(record, item)| *record = write(item));
            self.store.set_fuel(self.fuel * (some.len() as u64 + 1))?;
            let result = self.process.call(&mut self.store, some.len() as u32);
            result.map_err(|why| format!("the code was stopped: {why}"))?;
            some.drain(..).zip(self.records()).try_for_each(|(item, record)| read(item, record))?;
        }
    }

    fn records<const N: usize>(&mut self) -> &mut [[u8; N]] {
        self.memory.data_mut(&mut self.store)[self.address..][..BUFFER_BYTES].as_chunks_mut().0
    }
}

/// Joins fields into a record, whose end is left as zeros.
fn record<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut record = [0; N];
    record.iter_mut().zip(fields.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
    record
}

/// The four bytes at `offset`.
fn word(record: &[u8], offset: usize) -> [u8; 4] {
    record.as_chunks().0[offset / 4]
}

/// What code can work on. It can change no time, so the places where packets were cut stay right.
trait Records: Data + Product {
    fn pass(input: &Self, output: &mut Self, sandbox: &mut Sandbox, states: &[State]) -> Result;

    fn hits(_input: &Shared<Self>) -> Option<&Shared<Hits>> {
        None
    }
}

impl Records for Hits {
    fn pass(input: &Self, output: &mut Self, sandbox: &mut Sandbox, _: &[State]) -> Result {
        let write = |&Hit { time_ns, roc, slot, channel, charge, .. }: &Hit| {
            record::<16>(&[
                &time_ns.to_le_bytes(),
                &roc.to_le_bytes(),
                &[slot, channel],
                &charge.to_le_bytes(),
            ])
        };
        sandbox.pass(input.iter(), write, |mut hit, record| {
            if let charge @ 0.. = i32::from_le_bytes(word(record, 12)) {
                hit.charge = charge.try_into().unwrap_or(u16::MAX);
                output.push(hit);
            }
            Ok(())
        })
    }

    fn hits(input: &Shared<Self>) -> Option<&Shared<Hits>> {
        Some(input)
    }
}

impl Records for Events {
    fn pass(input: &Self, output: &mut Self, sandbox: &mut Sandbox, states: &[State]) -> Result {
        let write = |&Event { start_ns, end_ns, charge, hits, flags, energy_gev, x, y, .. }: &Event<'_>| {
            let long = [start_ns.cast_unsigned(), end_ns.cast_unsigned(), charge].map(u64::to_le_bytes);
            let short = [hits, flags, energy_gev.to_bits(), x.to_bits(), y.to_bits()].map(u32::to_le_bytes);
            record::<48>(&[long.as_flattened(), short.as_flattened()])
        };
        sandbox.pass(input.iter(), write, |mut event, record| {
            [event.energy_gev, event.x, event.y] =
                [32, 36, 40].map(|offset| f32::from_le_bytes(word(record, offset)));
            let Ok(verdict) = usize::try_from(i32::from_le_bytes(word(record, 44))) else { return Ok(()) };
            if let Some(index) = verdict.checked_sub(1) {
                let unknown =
                    || format!("the code chose state {verdict}, and `states` lists {}", states.len());
                event.set_state(states.get(index).ok_or_else(unknown)?.as_str());
            }
            output.push(event);
            Ok(())
        })
    }
}

struct Confined<T> {
    module: Module,
    limits: WasmLimits,
    states: Vec<State>,
    sandbox: Option<Sandbox>,
    workshop: Workshop,
    records: PhantomData<T>,
}

impl<T: Records> Confined<T> {
    fn open(module: &Module, limits: WasmLimits, states: &[State], context: &Context) -> AnyEngine {
        let module = module.clone();
        let states = states.to_vec();
        let workshop = Workshop::new(context);
        AnyEngine::engine(Self { module, limits, states, sandbox: None, workshop, records: PhantomData })
    }
}

impl<T: Records> Engine for Confined<T> {
    type Input = T;
    type Output = T;

    fn process(&mut self, input: &Shared<T>, output: &mut Draft<T>) -> Result {
        let sandbox = self.sandbox.as_mut().ok_or("data came outside a run")?;
        self.workshop.make(T::hits(input), &input.extent().time_ns, &mut **output, |output| {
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
