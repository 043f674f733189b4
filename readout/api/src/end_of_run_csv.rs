//! Saves an engine's results, such as a histogram, as a CSV file in a run's directory when the run ends.

use std::io::{self, Write};
use std::sync::Arc;

use readout_console::log::Level;
use readout_runtime::Control;
use readout_store::{Entry, RunDirectory};

use crate::Context;

/// Writes one actor's CSV table at the end of each run.
pub struct RunTable {
    context: Context,
    run: Option<Arc<RunDirectory>>,
}

impl RunTable {
    /// Returns a writer for the actor of `context`. No file is created until a run ends.
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), run: None }
    }

    /// Remembers the run's directory when a run starts. When the run ends, calls `csv` and saves the
    /// resulting text in that directory. A failure is only logged, because a replay can make the table again.
    pub fn on_control(&mut self, control: Control, csv: impl FnOnce() -> String) {
        let result = match (control, self.run.take()) {
            (Control::RunStart(run), _) => {
                self.context.store.directory(run.id).map(|directory| self.run = Some(directory))
            }
            (_, Some(run)) => {
                let text = csv();
                let result = self.save(&run, &text).inspect_err(|error| {
                    let actor = self.context.name.to_string();
                    // The error is ignored: the entry reaches the run's manifest writer even if the journal
                    // cannot be written.
                    let _ = run.append(&Entry::TableStopped { actor, why: error.to_string() });
                });
                run.cache_table(&self.context.name, text);
                result
            }
            (_, None) => Ok(()),
        };
        if let Err(error) = result {
            self.context.log(Level::Error, format!("cannot save its table: {error}"));
        }
    }

    fn save(&self, run: &RunDirectory, text: &str) -> io::Result<()> {
        let path = run.table_path(&self.context.name, "csv")?;
        let mut file = std::fs::File::create_new(&path)?;
        if let Err(error) = file.write_all(text.as_bytes()).and_then(|()| file.sync_data()) {
            return std::fs::remove_file(&path).and(Err(error));
        }
        run.append_table(
            &path,
            text.len() as u64,
            crc32fast::hash(text.as_bytes()),
            text.lines().count() as u64 - 1,
        )
    }
}
