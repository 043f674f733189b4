//! `readout doctor`: checks this host's set-up, prints the findings, and applies or undoes their fixes.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use readout_appliance::config;
use readout_appliance::config::Config;
use readout_appliance::exit_codes::Exit;
use readout_appliance::supplied_components::Components;
use readout_console::log;
use readout_doctor::{Change, Host, UndoLog, Verdict, examine};

#[derive(Args)]
pub struct Doctor {
    /// The graph that is to run here. Without one, no interface or disk is checked
    config: Option<PathBuf>,
    /// Apply the fixes that can be made automatically. This needs root. The fixes last until a reboot, and
    /// may reset a network card, so apply them between runs
    #[arg(long)]
    fix: bool,
    /// Undo the changes that --fix has made
    #[arg(long, conflicts_with_all = ["fix", "config"])]
    undo: bool,
    /// The directory that holds /proc, /sys and /run. Tests point it at mock files
    #[arg(long, hide = true, default_value = "/")]
    root: PathBuf,
}

impl Doctor {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let host = Host { root: self.root };
        let config = self.config.map(|path| config::load(&path, components)).transpose()?;
        let is_ok = if self.undo {
            undo(&host)?
        } else {
            let is_fixed = !self.fix || fix(&host, config.as_ref())?;
            let findings = examine(&host, config.as_ref());
            findings.iter().try_for_each(|finding| writeln!(readout_console::stdout::Stdout, "{finding}"))?;
            is_fixed && findings.iter().all(|finding| finding.verdict != Verdict::Failure)
        };
        Ok(if is_ok { Exit::Done } else { Exit::Failed })
    }
}

/// Applies every fix, and returns whether all succeeded. One fix can alter other findings, so the host is
/// examined again after each finding is fixed. No setting is tried twice.
fn fix(host: &Host, config: Option<&Config>) -> Result<bool> {
    let mut undo_log = UndoLog::open(host)?;
    let mut tried = Vec::new();
    let mut is_ok = true;
    loop {
        let mut untried = examine(host, config).into_iter().map(|mut finding| {
            finding.changes.retain(|change| !tried.contains(&change.setting));
            finding.changes
        });
        let Some(changes) = untried.find(|changes| !changes.is_empty()) else { return Ok(is_ok) };
        for change in changes {
            is_ok &= log_result(&change, undo_log.apply(&change));
            tried.push(change.setting);
        }
    }
}

/// Undoes the applied fixes, newest first, and returns whether all were undone.
fn undo(host: &Host) -> Result<bool> {
    let mut undo_log = UndoLog::open(host)?;
    let mut failed_settings = Vec::new();
    if undo_log.changes().is_empty() {
        log::info!("nothing has been changed");
    }
    for index in (0..undo_log.changes().len()).rev() {
        let reversed = undo_log.changes()[index].reversed();
        // Once a change to a setting cannot be undone, leave the older changes to that setting too.
        if !failed_settings.contains(&reversed.setting) && !log_result(&reversed, undo_log.undo(index)) {
            failed_settings.push(reversed.setting);
        }
    }
    Ok(failed_settings.is_empty())
}

/// Logs the result of applying a change, and returns whether it succeeded.
fn log_result(change: &Change, result: Result<()>) -> bool {
    match &result {
        Ok(()) => log::info!("ran: {change}"),
        Err(error) => log::error!("{error:#}"),
    }
    result.is_ok()
}
