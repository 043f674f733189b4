//! `readout verify`: checks a recorded run's files against its manifest.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use readout_api::counters;
use readout_appliance::exit_codes::Exit;
use readout_appliance::runs::{Completeness, Manifest, RunState, scan_file};
use readout_console::{log, strip_control_characters};
use readout_store::{FileEntry, Role};

#[derive(Args)]
pub struct Verify {
    /// The run's directory, such as runs/run-000042
    run: PathBuf,
}

impl Verify {
    pub fn run(self) -> Result<Exit> {
        let manifest = Manifest::read(&self.run)?;
        let path = self.run.display();
        ensure!(
            manifest.state != RunState::Open,
            "{path} is still open; if it was interrupted, the next start there closes it"
        );
        let bar = ProgressBar::new(manifest.files.iter().map(|file| file.bytes).sum());
        bar.set_style(ProgressStyle::with_template("{wide_bar} {eta} left")?);
        let mut faults = Vec::new();
        for file in &manifest.files {
            if let Err(why) = self.check(file) {
                faults.push(format!("{}: {why}", self.run.join(&file.name).display()));
            }
            bar.inc(file.bytes);
        }
        bar.finish_and_clear();

        let frames = manifest.raw_frames();
        if let Some(totals) = manifest.totals.as_ref().filter(|totals| totals.get("recorded").is_some()) {
            let built: u64 = [counters::FRAMES_COMPLETE, counters::FRAMES_PARTIAL]
                .into_iter()
                .filter_map(|name| counters::value_in_json(totals, name))
                .sum();
            if frames != built {
                faults.push(format!("{path}: {built} frames were built, but {frames} were recorded"));
            }
        }
        for fault in &faults {
            log::warn!("{fault}");
        }
        let verdict = match manifest.state {
            _ if !faults.is_empty() => "is NOT sound",
            RunState::Interrupted => "was interrupted, and what it holds is sound",
            _ if manifest.completeness.as_ref().is_some_and(|all| !all.run.complete) => {
                "is incomplete, and what it holds is sound"
            }
            _ => "is sound",
        };
        let mut out = readout_console::stdout::Stdout;
        writeln!(out, "run {} {verdict}: {} files, {frames} raw frames", manifest.run, manifest.files.len())?;
        if let Some(Completeness { run, tables }) = &manifest.completeness {
            writeln!(out, "as it was taken, it is {run}")?;
            for text in &run.missing {
                writeln!(out, "  {}", strip_control_characters::one_line(text))?;
            }
            for (name, table) in tables {
                writeln!(out, "the table `{}` is {table}", strip_control_characters::one_line(name))?;
            }
        }
        Ok(if faults.is_empty() { Exit::Done } else { Exit::Damaged })
    }

    /// Reads one file, and fails if its size, checksum, structure or item count differs from the manifest's
    /// entry.
    fn check(&self, listed: &FileEntry) -> Result<()> {
        let found = scan_file(&self.run, &listed.name, listed.role)?;
        let file = found.file;
        let is_recording = Role::of_recorder_file(&listed.name).is_some();
        let damage = found
            .damage
            .map(|(offset, damage)| format!("; at byte offset {offset} is {damage}"))
            .unwrap_or_default();
        ensure!(
            file.bytes == listed.bytes,
            "it has {} bytes, and should have {}{damage}",
            file.bytes,
            listed.bytes
        );
        ensure!(
            file.crc32 == listed.crc32 && damage.is_empty(),
            "its checksum or structure is wrong{damage}"
        );
        ensure!(
            !is_recording || file.items == listed.items,
            "it holds {} items, and should hold {}",
            file.items,
            listed.items
        );
        Ok(())
    }
}
