//! Updates the progress bar of a graph that reads files. The log's thread draws the bar.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use readout_api::counters;
use readout_console::log;
use readout_console::log::ByteProgress;

use crate::config::Config;
use crate::totals::Totals;

const INITIAL_DELAY: Duration = Duration::from_millis(500);
const PERIOD: Duration = Duration::from_millis(100);

pub struct ProgressBar {
    /// When the bar is next to be updated. `None` if this graph shows no bar.
    due: Option<Instant>,
}

impl ProgressBar {
    pub fn new(config: &Config, is_hidden: bool) -> Self {
        let prints_rows = config.actors.iter().any(|actor| actor.path() == Some("-"));
        let is_unwanted = is_hidden || config.is_live() || (prints_rows && std::io::stdout().is_terminal());
        Self { due: (!is_unwanted).then(|| Instant::now() + INITIAL_DELAY) }
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    pub fn show(&mut self, totals: &Totals) {
        log::show_progress(Some(ByteProgress {
            done: totals.sum(counters::BYTES_FILE),
            total: totals.sum(counters::FILES_BYTES),
        }));
        self.due = Some(Instant::now() + PERIOD);
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        log::show_progress(None);
    }
}
