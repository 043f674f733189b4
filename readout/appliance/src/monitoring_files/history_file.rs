//! The history on disk: two files of JSON lines, of which the newer replaces the older when it is full.
//!
//! A heading gives the format's version and the series of the rows after it. A row is `[TIME, [VALUE, ...]]`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::history::{History, MAX_ROWS, Row, Series};

/// The older file and the newer.
pub const NAMES: [&str; 2] = ["history.old.jsonl", "history.jsonl"];
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    Row(i64, Box<[f32]>),
    Heading { version: u32, series: Vec<Series> },
}

/// The state of the newer file.
#[derive(Default)]
pub struct HistoryFile {
    rows: usize,
    /// The series of the last heading that is known to have been written whole.
    series: Option<Arc<[Series]>>,
}

impl HistoryFile {
    /// Adds the rows of a file to `history`. A line that a crash or a full disk left incomplete is skipped.
    pub fn read(&mut self, bytes: &[u8], history: &mut History) -> Result<()> {
        let mut columns: Arc<[Series]> = Arc::default();
        self.rows = 0;
        for line in bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice) {
            match line {
                Line::Heading { version, series } => {
                    ensure!(version == VERSION, "it has version {version}, not {VERSION}");
                    columns = series.into();
                }
                Line::Row(time, values) if values.len() == columns.len() => {
                    history.push(Row { time, series: Arc::clone(&columns), values });
                    self.rows += 1;
                }
                Line::Row(..) => {}
            }
        }
        Ok(())
    }

    pub fn append(&mut self, directory: &Path, row: &Row) -> io::Result<()> {
        let [older, newer] = NAMES.map(|name| directory.join(name));
        if self.rows >= MAX_ROWS {
            *self = Self::default();
            if newer.exists() {
                fs::rename(&newer, older)?;
            }
        }
        let mut file = File::options().create(true).append(true).open(newer)?;
        // A later line starts with its line break, so that it is readable after one that was cut short.
        let mut text = String::new();
        let is_empty = file.metadata()?.len() == 0;
        if self.series.take().is_none_or(|series| series != row.series) || is_empty {
            let heading = Line::Heading { version: VERSION, series: row.series.to_vec() };
            text += &format!("\n{}", serde_json::to_string(&heading)?);
        }
        text += &format!("\n{}", serde_json::to_string(&Line::Row(row.time, row.values.clone()))?);
        file.write_all(if is_empty { text.trim_start() } else { &text }.as_bytes())?;
        self.series = Some(Arc::clone(&row.series));
        self.rows += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quantities::Kind;

    #[test]
    fn the_files_stay_bounded_through_restarts_and_a_torn_line_costs_only_itself() {
        let directory = tempfile::tempdir().unwrap();
        let path = |index: usize| directory.path().join(NAMES[index]);
        let reopen = || {
            let mut file = HistoryFile::default();
            let mut history = History::default();
            for bytes in [0, 1].into_iter().flat_map(|index| fs::read(path(index))) {
                file.read(&bytes, &mut history).unwrap();
            }
            (file, history)
        };
        let mut expected = History::default();
        let mut time = 0;
        for label in ["a", "b", "a", "b"] {
            let (mut file, _) = reopen();
            let series: Arc<[Series]> = [Series { kind: Kind::Flow, label: label.to_owned() }].into();
            for _ in 0..MAX_ROWS * 2 / 3 {
                time += 5;
                let row = Row { time, series: Arc::clone(&series), values: [time as f32].into() };
                file.append(directory.path(), &row).unwrap();
                expected.push(row);
            }
            File::options().append(true).open(path(1)).unwrap().write_all(b"\n[99,[1").unwrap();
        }
        let charts = |history: &History| serde_json::to_value(history.charts(time, u32::MAX)).unwrap();
        assert_eq!(charts(&reopen().1), charts(&expected));
        assert!(
            [0, 1]
                .iter()
                .all(|&index| fs::read_to_string(path(index)).unwrap().lines().count() < MAX_ROWS + 9)
        );
    }
}
