//! A change to one setting of the host: how to apply it, reverse it, and print it as a shell command.

use std::fmt;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use readout_console::strip_control_characters::one_line;
use serde::{Deserialize, Serialize};

use crate::host_access::{Host, run_tool};
use crate::network_interface::xdp_program;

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
        }
    }

    pub(crate) fn apply(&self, host: &Host) -> Result<()> {
        let apply = || match self.action() {
            Action::WriteFile(path) => {
                let mut file = std::fs::File::options().write(true).truncate(true).open(host.path(path))?;
                Ok(file.write_all(format!("{}\n", self.to).as_bytes())?)
            }
            Action::RunCommand(interface, command) => {
                // Most of these commands reset the card, which would interrupt a run.
                ensure!(xdp_program(interface)?.is_none(), "the interface is in use by XDP; stop that first");
                run_tool(&command).map(drop)
            }
        };
        apply().with_context(|| format!("cannot run `{self}`"))
    }
}

/// Prints the shell command that applies the change.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.action() {
            Action::WriteFile(path) => write!(f, "echo {} > {}", shell_quoted(&self.to), shell_quoted(path)),
            Action::RunCommand(_, command) => {
                f.write_str(&command.into_iter().map(shell_quoted).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

/// Quotes `word` for a shell, if it needs quoting.
fn shell_quoted(word: &str) -> String {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./,".contains(&byte));
    if is_plain { word.to_owned() } else { format!("'{}'", one_line(word).replace('\'', r"'\''")) }
}
