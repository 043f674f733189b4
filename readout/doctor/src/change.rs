//! One setting of the host, going from one value to another.

use std::fmt;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use readout_console::sanitize::one_line;
use serde::{Deserialize, Serialize};

use super::Host;
use super::card::xdp_program;
use super::host::tool;

/// All but the first start with an interface's name.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    /// Under /proc or /sys.
    File(String),
    State(String),
    Mtu(String),
    Ring(String),
    /// Of this kind.
    Queues(String, String),
    Offload(String, String),
}

impl Setting {
    pub fn change(self, from: impl ToString, to: impl ToString) -> Change {
        Change { setting: self, from: from.to_string(), to: to.to_string() }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub setting: Setting,
    from: String,
    to: String,
}

enum Way<'a> {
    Write(&'a str),
    /// The interface, and the command.
    Run(&'a str, Vec<&'a str>),
}

impl Change {
    pub fn reversed(&self) -> Self {
        self.setting.clone().change(&self.to, &self.from)
    }

    fn way(&self) -> Way<'_> {
        let to = &self.to;
        match &self.setting {
            Setting::File(path) => Way::Write(path),
            Setting::State(name) => Way::Run(name, vec!["ip", "link", "set", "dev", name, to]),
            Setting::Mtu(name) => Way::Run(name, vec!["ip", "link", "set", "dev", name, "mtu", to]),
            Setting::Ring(name) => Way::Run(name, vec!["ethtool", "-G", name, "rx", to]),
            Setting::Queues(name, kind) => Way::Run(name, vec!["ethtool", "-L", name, kind, to]),
            Setting::Offload(name, offload) => Way::Run(name, vec!["ethtool", "-K", name, offload, to]),
        }
    }

    pub fn make(&self, host: &Host) -> Result<()> {
        let make = || match self.way() {
            Way::Write(path) => {
                let mut file = std::fs::File::options().write(true).truncate(true).open(host.path(path))?;
                Ok(file.write_all(format!("{}\n", self.to).as_bytes())?)
            }
            Way::Run(interface, words) => {
                // Most of these reset a card.
                ensure!(xdp_program(interface)?.is_none(), "the interface is in use by XDP; stop that first");
                tool(&words).map(drop)
            }
        };
        make().with_context(|| format!("cannot run `{self}`"))
    }
}

/// The command that would make it.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.way() {
            Way::Write(path) => write!(f, "echo {} > {}", quoted(&self.to), quoted(path)),
            Way::Run(_, words) => f.write_str(&words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")),
        }
    }
}

/// A word that a shell takes as it is.
fn quoted(word: &str) -> String {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./,".contains(&byte));
    if is_plain { word.to_owned() } else { format!("'{}'", one_line(word).replace('\'', r"'\''")) }
}
