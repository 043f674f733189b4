//! An automaton as its author wrote it, with the files that it names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use readout_api::SettingError;
use readout_console::credentials::{remove_credentials, without_quoted_line};
use serde_json::Value;

use super::Automaton;
use crate::{Table, code, sha256};

const MAX_BYTES: usize = 1 << 20;

impl Automaton {
    /// Reads a TOML file, and returns it with the modules that are to go in its packets.
    pub fn load(path: &Path) -> Result<(Self, Vec<Vec<u8>>), String> {
        let name = path.display();
        let text = String::from_utf8(read(path, MAX_BYTES)?)
            .map_err(|_| format!("cannot read {name}: an automaton is a TOML file, saved as UTF-8"))?;
        let table = toml::from_str(&text)
            .map_err(|error| format!("{name}: {}", without_quoted_line(&error.to_string())))?;
        Self::at(path.parent().unwrap_or(path), &table).map_err(|refusal| format!("{name}: {refusal}"))
    }

    /// The same for a table, whose paths count from `home`. In the result, code is named by its hash alone.
    pub fn at(home: &Path, table: &Table) -> Result<(Self, Vec<Vec<u8>>), SettingError> {
        let mut automaton = Self::new(table)?;
        let mut modules = Vec::new();
        if let Some(Value::String(file)) = automaton.detector.as_mut().and_then(|map| map.get_mut("file")) {
            *file = home.join(&*file).display().to_string();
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
            let Some(file) = code::module_file(settings) else { continue };
            let refuse = |why| SettingError::new(&format!("functions.{name}.file"), why);
            let (hash, module) = code::read(&home.join(file)).map_err(refuse)?;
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

/// A file of at most `limit` bytes.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let result = File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    let too_long = || io::Error::other(format!("it is longer than {} KiB", limit >> 10));
    result
        .and_then(|length| if length > limit { Err(too_long()) } else { Ok(bytes) })
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
}
