//! Reads the host's files under /proc and /sys, and runs its network tools.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use readout_net::card::parse_core_list;

/// A set of CPU core numbers.
pub type Cores = BTreeSet<usize>;

/// The host that is checked.
pub struct Host {
    /// The directory that holds /proc, /sys and /run. It is `/` except in tests.
    pub root: PathBuf,
}

impl Host {
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub(crate) fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.path(path)).ok().map(|text| text.trim().to_owned())
    }

    pub(crate) fn read_number(&self, path: &str) -> Option<usize> {
        self.read(path)?.parse().ok()
    }

    /// Reads a file that holds a list of cores, such as `0-3,8`.
    pub(crate) fn read_cores(&self, path: &str) -> Option<Cores> {
        parse_core_list(&self.read(path)?).map(Cores::from_iter)
    }
}

/// Formats cores as a list such as `0-3,8`.
pub fn format_cores(cores: &Cores) -> String {
    format_list(cores.iter().map(|core| *core as u32))
}

/// Formats numbers as a sorted list such as `0-3,8`.
pub fn format_list(numbers: impl IntoIterator<Item = u32>) -> String {
    let range = |consecutive: &[u32]| match consecutive {
        [first, .., last] => format!("{first}-{last}"),
        _ => consecutive[0].to_string(),
    };
    let sorted = Vec::from_iter(BTreeSet::from_iter(numbers));
    let ranges: Vec<String> = sorted.chunk_by(|a, b| a + 1 == *b).map(range).collect();
    ranges.join(",")
}

/// Runs `ip` or `ethtool`, and returns what it prints.
pub fn run_tool(command: &[&str]) -> Result<String> {
    // Some systems leave the sbin directories off an ordinary user's `PATH`.
    let path = std::env::var("PATH").unwrap_or("/usr/bin".to_owned()) + ":/usr/sbin:/sbin";
    let output = Command::new(command[0]).args(&command[1..]).env("PATH", path).output();
    let output = output.with_context(|| format!("cannot run {}", command[0]))?;
    ensure!(output.status.success(), "{}: {}", command[0], String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
