//! The progress bar of work on files, and the log lines that must not tear it.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use readout_engines::Level;

use crate::config::Config;
use crate::log;
use crate::totals::Totals;

const FIRST_AFTER: Duration = Duration::from_millis(500);
const PERIOD: Duration = Duration::from_millis(100);

pub struct Progress {
    bar: Option<ProgressBar>,
    due: Option<Instant>,
}

impl Progress {
    pub fn new(config: &Config) -> Self {
        let prints_rows = config.actors.iter().any(|actor| actor.path() == Some("-"));
        let is_unwanted = config.is_live() || (prints_rows && std::io::stdout().is_terminal());
        Self { bar: None, due: (!is_unwanted).then(|| Instant::now() + FIRST_AFTER) }
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    /// The bar draws itself only on a terminal, and is cleared when it is dropped.
    pub fn show(&mut self, totals: &Totals) {
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(
                "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
            );
            ProgressBar::new(totals.sum("files.bytes"))
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        bar.set_position(totals.sum("bytes.file"));
        self.due = Some(Instant::now() + PERIOD);
    }

    pub fn say(&self, level: Level, text: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| log::say(level, text)),
            None => log::say(level, text),
        }
    }
}
