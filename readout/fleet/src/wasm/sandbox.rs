//! Compiles a WebAssembly module, and runs it in the wasmi interpreter within limits on memory and on fuel
//! (the number of instructions run).

use readout_runtime::Result;
use wasmi::{CompilationMode, EnforcedLimits, Instance, Memory, Module, Store, StoreLimits, TypedFunc};

/// The size of the buffer, in a module's memory, through which hits or events are passed to the module.
const BUFFER_BYTES: usize = 64 << 10;
/// A module's start-up may run as many instructions as are allowed for this many hits or events.
const START_ITEMS: u64 = 1000;

/// The limits that a worker puts on a WebAssembly module.
#[derive(Clone, Copy, Debug)]
pub struct WasmLimits {
    /// The approximate number of instructions that the module may run for each hit or event.
    pub fuel: u64,
    /// The most memory that the module may use.
    pub memory_bytes: usize,
}

pub fn compile(bytes: &[u8]) -> Result<Module> {
    if !bytes.starts_with(b"\0asm") {
        return Err("this is not a WebAssembly binary; `wat2wasm` makes one from the text format".into());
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

/// One instance of a module. Each packet gets a new instance, so that no state passes between packets.
pub struct Sandbox {
    store: Store<StoreLimits>,
    memory: Memory,
    address: usize,
    process: TypedFunc<u32, ()>,
    fuel: u64,
}

impl Sandbox {
    pub fn new(module: &Module, WasmLimits { fuel, memory_bytes }: WasmLimits) -> Result<Self> {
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

    /// Runs the module over `items`, one buffer at a time. `write` encodes an item as a record of `N` bytes.
    /// After the module has run, `read` gets each item along with its edited record.
    pub fn pass<T, const N: usize>(
        &mut self,
        mut items: impl Iterator<Item = T>,
        write: impl Fn(&T) -> [u8; N],
        mut read: impl FnMut(T, &[u8; N]) -> Result,
    ) -> Result {
        let mut chunk = Vec::new();
        loop {
            chunk.extend(items.by_ref().take(BUFFER_BYTES / N));
            if chunk.is_empty() {
                return Ok(());
            }
            self.records().iter_mut().zip(&chunk).for_each(|(record, item)| *record = write(item));
            self.store.set_fuel(self.fuel * (chunk.len() as u64 + 1))?;
            let result = self.process.call(&mut self.store, chunk.len() as u32);
            result.map_err(|why| format!("the code was stopped: {why}"))?;
            chunk.drain(..).zip(self.records()).try_for_each(|(item, record)| read(item, record))?;
        }
    }

    fn records<const N: usize>(&mut self) -> &mut [[u8; N]] {
        self.memory.data_mut(&mut self.store)[self.address..][..BUFFER_BYTES].as_chunks_mut().0
    }
}
