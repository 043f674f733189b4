//! The engines, WebAssembly modules and programs that a worker's operator allows it to run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use readout_api::{EngineKind, nearest};
use readout_codec::BatchType;

use crate::automaton::{Automaton, CompiledAutomaton};
use crate::wasm::{self, WasmLimits};

/// The functions that a worker offers. WebAssembly modules and programs are offered only once they are
/// explicitly allowed.
pub struct OfferedFunctions {
    pub(super) engines: Vec<EngineKind>,
    needs: BTreeSet<String>,
    /// The WebAssembly modules that the worker has a copy of, by hash.
    pub(super) modules: BTreeMap<String, Vec<u8>>,
    pub(super) limits: WasmLimits,
}

impl OfferedFunctions {
    /// Offers every engine that can be a function, or only those in `only` if that is not empty.
    pub fn new(engines: &[EngineKind], only: &[String], limits: WasmLimits) -> Result<Self, String> {
        let is_function = |kind: &&EngineKind| match (kind.takes, kind.gives) {
            (&[takes], Some(gives)) => {
                kind.is_divisible && BatchType::of(takes).and(BatchType::of(gives)).is_some()
            }
            _ => false,
        };
        let all = Vec::from_iter(engines.iter().filter(is_function).map(|kind| kind.name));
        if let Some(name) = only.iter().find(|name| !all.contains(&name.as_str())) {
            return Err(format!(
                "`{name}` is not an engine that a node can offer{}",
                nearest(name, all.into_iter())
            ));
        }
        let chosen = all.into_iter().map(str::to_owned).filter(|name| only.is_empty() || only.contains(name));
        Ok(Self { engines: engines.to_vec(), needs: chosen.collect(), modules: BTreeMap::new(), limits })
    }

    /// Allows a WebAssembly module, given its SHA-256 or its file. A file's content is kept, so packets need
    /// not carry it.
    pub fn allow_code(&mut self, hash_or_path: &str) -> Result<(), String> {
        let mut hash = hash_or_path.to_lowercase();
        if !wasm::is_hash(&hash) {
            let module;
            (hash, module) = wasm::read_module(Path::new(hash_or_path))?;
            self.modules.insert(hash.clone(), module);
        }
        self.needs.insert(wasm::need(&hash));
        Ok(())
    }

    /// Allows every function of an automaton's file, with the code and the programs that it names.
    pub fn trust(&mut self, path: &Path) -> Result<(), String> {
        let (automaton, modules) = Automaton::load(path)?;
        let compiled = CompiledAutomaton::new(automaton, modules, &self.engines)
            .map_err(|why| format!("{}: {why}", path.display()))?;
        self.needs.extend(compiled.needs.into_values());
        self.modules.extend(compiled.modules.into_iter().map(|module| (crate::sha256(&module), module)));
        Ok(())
    }

    pub(super) fn needs(&self) -> Vec<String> {
        self.needs.iter().cloned().collect()
    }

    pub(super) fn has(&self, need: &str) -> bool {
        self.needs.contains(need)
    }
}

/// Returns the flag of `readout worker` that makes a worker offer the function named `need`. `None` if `need`
/// is just an engine's name, with no hash, because such a function requires no flag.
pub fn flag_for(need: &str) -> Option<String> {
    let (engine, hash) = need.rsplit_once('-').filter(|(_, hash)| wasm::is_hash(hash))?;
    Some(if engine == wasm::ENGINE { format!("--allow-code {hash}") } else { "--trust AUTOMATON".to_owned() })
}
