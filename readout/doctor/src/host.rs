//! The way to the host: its files under /proc and /sys, and its tools.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub type Cores = BTreeSet<usize>;

pub struct Host {
    /// What stands for `/`.
    pub root: PathBuf,
}

impl Host {
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.path(path)).ok().map(|text| text.trim().to_owned())
    }

    pub fn number(&self, path: &str) -> Option<usize> {
        self.read(path)?.parse().ok()
    }

    /// Reads a list such as `0-3,8`.
    pub fn cores(&self, path: &str) -> Option<Cores> {
        let mut cores = Cores::new();
        for part in self.read(path)?.split_terminator(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            cores.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
        }
        Some(cores)
    }
}

/// Writes a list such as `0-3,8`.
pub fn listed(cores: &Cores) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(cores.iter().copied())
        .chunk_by(|a, b| a + 1 == *b)
        .map(range)
        .collect::<Vec<_>>()
        .join(",")
}

/// Runs `ip` or `ethtool`, and returns what it prints.
pub fn tool(words: &[&str]) -> Result<String> {
    // Some systems keep these off an ordinary user's path.
    let path = std::env::var("PATH").unwrap_or("/usr/bin".to_owned()) + ":/usr/sbin:/sbin";
    let output = Command::new(words[0]).args(&words[1..]).env("PATH", path).output();
    let output = output.with_context(|| format!("cannot run {}", words[0]))?;
    ensure!(output.status.success(), "{}: {}", words[0], String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
