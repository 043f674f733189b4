//! A change to one setting of the host: how to apply it, reverse it, and print it as a shell command.

use std::fmt;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use readout_console::strip_control_characters::one_line;
use serde::{Deserialize, Serialize};

use crate::host_access::{Host, run_tool};
use crate::network_interface::xdp_program;
use crate::steering_rules::{self, Port};

/// The value of a [`Setting::Rule`] whose port has no rule.
pub const NO_RULE: &str = "none";

/// A setting of the host. In every variant but `File`, the first field is an interface's name.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    /// The contents of the file at this path under /proc or /sys.
    File(String),
    /// Whether an interface is up or down.
    State(String),
    /// An interface's MTU.
    Mtu(String),
    /// The size of an interface's receive ring.
    Ring(String),
    /// An interface's number of receive queues. The second field is their kind: `combined` or `rx`.
    Queues(String, String),
    /// Whether an offload is on. The second field is the offload's name for `ethtool -K`.
    Offload(String, String),
    /// The receive queue to which a steering rule sends a port's packets, or `none`.
    Rule(String, Port),
}

impl Setting {
    pub(crate) fn change(self, from: impl ToString, to: impl ToString) -> Change {
        Change { setting: self, from: from.to_string(), to: to.to_string() }
    }
}

/// A change of one setting from one value to another.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    /// The setting that is changed.
    pub setting: Setting,
    from: String,
    to: String,
}

/// How a change is applied.
enum Action<'a> {
    /// Write the new value to the file at this path.
    WriteFile(&'a str),
    /// Run a command (the second field) on an interface (the first field).
    RunCommand(&'a str, Vec<&'a str>),
    /// Add the rule that sends a port of this interface to the new queue.
    AddRule(&'a str, Port),
    /// Delete the rule that sends a port of this interface to the old queue.
    DeleteRule(&'a str, Port),
}

impl Change {
    /// The change that undoes this one.
    pub fn reversed(&self) -> Self {
        self.setting.clone().change(&self.to, &self.from)
    }

    fn action(&self) -> Action<'_> {
        let to = &self.to;
        match &self.setting {
            Setting::File(path) => Action::WriteFile(path),
            Setting::State(name) => Action::RunCommand(name, vec!["ip", "link", "set", "dev", name, to]),
            Setting::Mtu(name) => Action::RunCommand(name, vec!["ip", "link", "set", "dev", name, "mtu", to]),
            Setting::Ring(name) => Action::RunCommand(name, vec!["ethtool", "-G", name, "rx", to]),
            Setting::Queues(name, kind) => Action::RunCommand(name, vec!["ethtool", "-L", name, kind, to]),
            Setting::Offload(name, offload) => {
                Action::RunCommand(name, vec!["ethtool", "-K", name, offload, to])
            }
            Setting::Rule(name, port) if to == NO_RULE => Action::DeleteRule(name, *port),
            Setting::Rule(name, port) => Action::AddRule(name, *port),
        }
    }

    pub(crate) fn apply(&self, host: &Host) -> Result<()> {
        let apply = || match self.action() {
            Action::WriteFile(path) => {
                let mut file = std::fs::File::options().write(true).truncate(true).open(host.path(path))?;
                Ok(file.write_all(format!("{}\n", self.to).as_bytes())?)
            }
            Action::RunCommand(name, command) => {
                ensure_idle(name).and_then(|()| run_tool(&command).map(drop))
            }
            Action::AddRule(name, port) => {
                ensure_idle(name).and_then(|()| steering_rules::add(name, port, &self.to))
            }
            Action::DeleteRule(name, port) => {
                ensure_idle(name).and_then(|()| steering_rules::delete(name, port, &self.from))
            }
        };
        apply().with_context(|| format!("cannot run `{self}`"))
    }
}

/// Most changes reset the card, and a rule moves a link to another queue. Either would disturb a run.
fn ensure_idle(interface: &str) -> Result<()> {
    ensure!(xdp_program(interface)?.is_none(), "the interface is in use by XDP; stop that first");
    Ok(())
}

/// Prints the shell command that applies the change.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.action() {
            Action::WriteFile(path) => write!(f, "echo {} > {}", shell_quoted(&self.to), shell_quoted(path)),
            Action::RunCommand(_, command) => {
                f.write_str(&command.into_iter().map(shell_quoted).collect::<Vec<_>>().join(" "))
            }
            Action::AddRule(name, port) => {
                let command = steering_rules::add_command(name, port, &self.to);
                f.write_str(&command.map(|word| shell_quoted(&word)).join(" "))
            }
            Action::DeleteRule(name, port) => {
                write!(
                    f,
                    "ethtool -N {} delete ID # of the rule for port {}",
                    shell_quoted(name),
                    port.number
                )
            }
        }
    }
}

/// Quotes `word` for a shell, if it needs quoting.
fn shell_quoted(word: &str) -> String {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./,".contains(&byte));
    if is_plain { word.to_owned() } else { format!("'{}'", one_line(word).replace('\'', r"'\''")) }
}
