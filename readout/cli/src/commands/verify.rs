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

        let frames = manifest.recorded_frames();
        let built = [counters::FRAMES_COMPLETE, counters::FRAMES_PARTIAL].map(|name| manifest.count(name));
        let built: u64 = built.into_iter().flatten().sum();
        for (actor, totals) in manifest.actors_totals().filter(|(_, totals)| totals.get("recorded").is_some())
        {
            let is_triggered = counters::value_in_json(totals, counters::RECORDED_HITS).is_some();
            let recorded =
                frames.get(if is_triggered { actor.as_str() } else { "raw" }).copied().unwrap_or(0);
            if recorded != built {
                let by = if is_triggered {
                    format!(" by `{}`", strip_control_characters::one_line(actor))
                } else {
                    String::new()
                };
                faults.push(format!("{path}: {built} frames were built, but {recorded} were recorded{by}"));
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
        let raw = frames.get("raw").unwrap_or(&0);
        write!(out, "run {} {verdict}: {} files, {raw} raw frames", manifest.run, manifest.files.len())?;
        for (actor, count) in frames.iter().filter(|(prefix, _)| **prefix != "raw") {
            write!(
                out,
                ", {count} frames of triggered hits in `{}`",
                strip_control_characters::one_line(actor)
            )?;
        }
        writeln!(out)?;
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
