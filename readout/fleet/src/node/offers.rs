//! What a node's operator lets it run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use readout_api::{EngineKind, nearest};
use readout_codec::BatchType;

use crate::automaton::{Automaton, Course};
use crate::code::{self, WasmLimits};

/// The functions that a node offers. No code and no program is among them until it is allowed.
pub struct OfferedFunctions {
    pub(super) engines: Vec<EngineKind>,
    needs: BTreeSet<String>,
    /// The code that it has a copy of, by hash.
    pub(super) modules: BTreeMap<String, Vec<u8>>,
    pub(super) limits: WasmLimits,
}

impl OfferedFunctions {
    /// Every engine that can be a function, or those in `only` if that names any.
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

    /// Allows a WebAssembly module by its SHA-256, or by its file, of which it then keeps a copy.
    pub fn allow_code(&mut self, hash_or_path: &str) -> Result<(), String> {
        let mut hash = hash_or_path.to_lowercase();
        if !code::is_hash(&hash) {
            let module;
            (hash, module) = code::read(Path::new(hash_or_path))?;
            self.modules.insert(hash.clone(), module);
        }
        self.needs.insert(code::need(&hash));
        Ok(())
    }

    /// Allows every function of an automaton's file, with the code and the programs that it names.
    pub fn trust(&mut self, path: &Path) -> Result<(), String> {
        let (automaton, modules) = Automaton::load(path)?;
        let course = Course::new(automaton, modules, &self.engines)
            .map_err(|why| format!("{}: {why}", path.display()))?;
        self.needs.extend(course.needs.into_values());
        self.modules.extend(course.modules.into_iter().map(|module| (crate::sha256(&module), module)));
        Ok(())
    }

    pub(super) fn needs(&self) -> Vec<String> {
        self.needs.iter().cloned().collect()
    }

    pub(super) fn has(&self, need: &str) -> bool {
        self.needs.contains(need)
    }
}

/// The flag with which an operator allows a need that is for code or a program.
pub fn flag_for(need: &str) -> Option<String> {
    let (engine, hash) = need.rsplit_once('-').filter(|(_, hash)| code::is_hash(hash))?;
    Some(if engine == code::ENGINE { format!("--allow-code {hash}") } else { "--trust AUTOMATON".to_owned() })
}
