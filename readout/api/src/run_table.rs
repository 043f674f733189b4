//! A small table that each run's directory gets when the run ends.

use std::io::{self, Write};
use std::sync::Arc;

use readout_console::log::Level;
use readout_runtime::Control;
use readout_store::{Entry, RunDirectory};

use crate::Context;

pub struct RunTable {
    context: Context,
    run: Option<Arc<RunDirectory>>,
}

impl RunTable {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), run: None }
    }

    /// Notes a run's start, or saves `csv` at its end. A replay can make the table again, so a failure stops
    /// nothing.
    pub fn follow(&mut self, control: Control, csv: impl FnOnce() -> String) {
        let result = match (control, self.run.take()) {
            (Control::RunStart(run), _) => {
                self.context.store.directory(run.id).map(|directory| self.run = Some(directory))
            }
            (_, Some(run)) => {
                let text = csv();
                let result = self.save(&run, &text).inspect_err(|error| {
                    let actor = self.context.name.to_string();
                    // The run's books get the entry even if the disk does not.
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
