//! `readout graph`: prints a graph in Graphviz DOT.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::Result;
use readout_appliance::config::Config;
use readout_appliance::exit_codes::Exit;
use readout_runtime::Input;

/// Prints a graph in Graphviz DOT. Names need no escaping, since they are only letters, digits, `-` and `_`.
pub fn print(config: &Config) -> Result<Exit> {
    let mut text = String::from("digraph readout {\n    rankdir=LR;\n    node [shape=box];\n");
    for actor in &config.actors {
        let name = &actor.name;
        let mut label = format!("{}\\n{}", actor.name, actor.kind.name);
        if actor.replicas() > 1 {
            write!(label, " × {}", actor.replicas())?;
        }
        if !actor.cores().is_empty() {
            write!(
                label,
                "\\ncore {}",
                actor.cores().iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
            )?;
        }
        writeln!(text, "    \"{name}\" [label=\"{label}\"];")?;
        for (Input { from, state }, data) in actor.inputs.iter().zip(actor.plan.takes.iter().cycle()) {
            let state = state.as_ref().map(|state| format!(": {state}")).unwrap_or_default();
            writeln!(text, "    \"{from}\" -> \"{name}\" [label=\"{}{state}\"];", data.name)?;
        }
    }
    writeln!(readout_console::stdout::Stdout, "{text}}}")?;
    Ok(Exit::Done)
}
