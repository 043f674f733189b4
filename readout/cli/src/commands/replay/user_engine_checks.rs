//! Checks users' engines before a replay opens them: whether they may run, and whether their files have
//! changed since the run.

use std::collections::BTreeSet;

use readout_api::Hosting;
use readout_appliance::config::{Actor, Config};
use readout_appliance::exit_codes::UsageError;
use readout_console::{log, strip_control_characters};
use readout_plugin::engine_file_hashes;
use readout_store::Entry;
use serde_json::json;

/// Refuses the graph that is stored in a run if it would start a program or read a secret.
pub fn refuse_untrusted(config: &Config) -> Result<(), UsageError> {
    for Actor { name, plan, .. } in &config.actors {
        let action = match &plan.command {
            Some(command) => format!("start {}", json!(command)),
            None if !plan.secrets.is_empty() => format!("read the secrets {}", json!(plan.secrets)),
            None => continue,
        };
        return Err(UsageError(format!(
            "`{name}` would {action}; if you trust this run, give --run-programs"
        )));
    }
    Ok(())
}

/// Returns whether the files of the user engines in `configs` still have the checksums in the journal, and
/// warns of each file that differs. An actor that now has a different command is not compared.
pub fn are_unchanged<'a>(journal: &[Entry], configs: impl Iterator<Item = &'a Config> + Clone) -> bool {
    let mut recorded = BTreeSet::new();
    for entry in journal {
        let Entry::Engine { actor, command, files } = entry else { continue };
        let is_same = |planned: &Actor| match planned.plan.hosting {
            Hosting::Program => planned.plan.command.as_ref() == Some(command),
            Hosting::Plugin => command.is_empty(),
            _ => false,
        };
        if configs.clone().filter_map(|config| config.actor(actor)).any(is_same) {
            recorded.extend(files.iter().map(|(name, sha256)| (actor, command, name, sha256)));
        }
    }
    let mut changes = BTreeSet::new();
    for (actor, command, name, sha256) in recorded {
        let difference = match engine_file_hashes::current(name, command) {
            Ok(now) if now == *sha256 => continue,
            Ok(_) if command.is_empty() => format!("this executable is not the {name} that took the run"),
            Ok(_) => format!("{name} has changed since the run"),
            Err(error) => format!("{name} was part of it in the run, and cannot be read now ({error})"),
        };
        changes.insert(strip_control_characters::one_line(&format!(
            "{actor}: {difference}, so its results may differ from the run's"
        )));
    }
    for text in &changes {
        log::warn!("{text}");
    }
    changes.is_empty()
}
