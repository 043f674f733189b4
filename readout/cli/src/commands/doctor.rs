//! `doctor`: what this host lacks, and the fix for each.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use readout_appliance::components::Components;
use readout_appliance::config;
use readout_appliance::config::Config;
use readout_appliance::exit::Exit;
use readout_console::log;
use readout_doctor::{Change, Host, Record, Verdict, examine};

#[derive(Args)]
pub struct Doctor {
    /// The graph that is to run here. Without one, no interface or disk is checked
    config: Option<PathBuf>,
    /// Make the changes that it can, as root. They last until a reboot, and may reset a card: do it between
    /// runs
    #[arg(long)]
    fix: bool,
    /// Put back what --fix has changed
    #[arg(long, conflicts_with_all = ["fix", "config"])]
    undo: bool,
    /// Where /proc, /sys and /run are, for tests
    #[arg(long, hide = true, default_value = "/")]
    root: PathBuf,
}

impl Doctor {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let host = Host { root: self.root };
        let config = self.config.map(|path| config::load(&path, components)).transpose()?;
        let is_well = if self.undo {
            undo(&host)?
        } else {
            let is_fixed = !self.fix || fix(&host, config.as_ref())?;
            let findings = examine(&host, config.as_ref());
            findings.iter().try_for_each(|finding| writeln!(readout_console::stdout::Stdout, "{finding}"))?;
            is_fixed && findings.iter().all(|finding| finding.verdict != Verdict::Failure)
        };
        Ok(if is_well { Exit::Done } else { Exit::Failed })
    }
}

/// One change can alter what is found, so it looks again after each finding. No setting is tried twice.
fn fix(host: &Host, config: Option<&Config>) -> Result<bool> {
    let mut record = Record::open(host)?;
    let mut tried = Vec::new();
    let mut is_well = true;
    loop {
        let mut untried = examine(host, config).into_iter().map(|mut finding| {
            finding.changes.retain(|change| !tried.contains(&change.setting));
            finding.changes
        });
        let Some(changes) = untried.find(|changes| !changes.is_empty()) else { return Ok(is_well) };
        for change in changes {
            is_well &= tell(&change, record.make(&change));
            tried.push(change.setting);
        }
    }
}

fn undo(host: &Host) -> Result<bool> {
    let mut record = Record::open(host)?;
    let mut stuck = Vec::new();
    if record.changes().is_empty() {
        log::info!("nothing has been changed");
    }
    for index in (0..record.changes().len()).rev() {
        let back = record.changes()[index].reversed();
        // A setting's changes are undone newest first, or not at all.
        if !stuck.contains(&back.setting) && !tell(&back, record.undo(index)) {
            stuck.push(back.setting);
        }
    }
    Ok(stuck.is_empty())
}

/// Says how a change went, and whether that was well.
fn tell(change: &Change, result: Result<()>) -> bool {
    match &result {
        Ok(()) => log::info!("ran: {change}"),
        Err(error) => log::error!("{error:#}"),
    }
    result.is_ok()
}
