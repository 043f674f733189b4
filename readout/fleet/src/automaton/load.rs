//! Loads an automaton from a file or a table, along with the WebAssembly modules that it names.

use std::path::Path;

use readout_api::SettingError;
use readout_console::redact_credentials::{remove_credentials, without_quoted_line};
use serde_json::Value;

use super::Automaton;
use crate::size_limited_file_read::read_limited;
use crate::{Table, sha256, wasm};

const MAX_BYTES: usize = 1 << 20;

impl Automaton {
    /// Reads an automaton's TOML file. Also returns the WebAssembly modules that will travel in its packets.
    pub fn load(path: &Path) -> Result<(Self, Vec<Vec<u8>>), String> {
        let name = path.display();
        let text = String::from_utf8(read_limited(path, MAX_BYTES)?)
            .map_err(|_| format!("cannot read {name}: an automaton is a TOML file, saved as UTF-8"))?;
        let table = toml::from_str(&text)
            .map_err(|error| format!("{name}: {}", without_quoted_line(&error.to_string())))?;
        Self::from_table(path.parent().unwrap_or(path), &table).map_err(|error| format!("{name}: {error}"))
    }

    /// Reads an automaton from a table, along with its WebAssembly modules. File paths in the table are
    /// relative to `directory`. In the returned automaton, each module's `file` is replaced by its `sha256`.
    pub fn from_table(directory: &Path, table: &Table) -> Result<(Self, Vec<Vec<u8>>), SettingError> {
        let mut automaton = Self::new(table)?;
        let mut modules = Vec::new();
        if let Some(Value::String(file)) = automaton.detector.as_mut().and_then(|map| map.get_mut("file")) {
            *file = directory.join(&*file).display().to_string();
        }
        for (name, settings) in &mut automaton.functions {
            let mut clean = Value::from(settings.clone());
            remove_credentials(&mut clean);
            let why =
                "has credentials in a URL, and they would travel in every packet; give them in `secrets`";
            SettingError::unless(clean.as_object() == Some(settings), &format!("functions.{name}"), why)?;
            readout_api::secrets::refuse_in_settings(settings).map_err(|SettingError { key, why }| {
                SettingError::new(&format!("functions.{name}.{key}"), why)
            })?;
            let Some(file) = wasm::module_file(settings) else { continue };
            let refuse = |why| SettingError::new(&format!("functions.{name}.file"), why);
            let (hash, module) = wasm::read_module(&directory.join(file)).map_err(refuse)?;
            if settings.insert("sha256".to_owned(), hash.clone().into()).is_some_and(|given| given != hash) {
                return Err(refuse(format!("its hash is {hash}, which is not what `sha256` says")));
            }
            settings.shift_remove("file");
            modules.push(module);
        }
        modules.sort_by_cached_key(|module| sha256(module));
        modules.dedup();
        Ok((automaton, modules))
    }
}
