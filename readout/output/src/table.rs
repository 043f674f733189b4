//! The table engines, which write hits and events as CSV or Parquet, either to one file or to a file in each
//! run's directory.

mod batch_as_csv;
mod columns_by_kind;
mod crash_safe_parquet;
mod csv_repair;
mod hit_rows;
mod open_and_resume;
mod parquet_integers;
mod row_buffer;
mod saved_table;

use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use readout_api::settings_validation::yes;
use readout_api::{ColumnUse, Context, Hosting, Plan, SettingError, Settings, counters};
use readout_console::log::Level;
use readout_files::output::{FileKind, Replacement, STDOUT, is_stream};
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Result, Run, Shared};
use readout_store::{Entry, RunDirectory};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::batch_as_csv::batch_as_csv;
use self::columns_by_kind::TableKind;
pub use self::columns_by_kind::{DcrbRows, EventRows, HitRows, MemberRows};
pub use self::open_and_resume::repair_table;
use self::open_and_resume::{ExistingTable, TableFile};
use self::row_buffer::RowBuffer;
pub use self::saved_table::{read_event_hits, read_table_page};

/// How often a table engine checks whether its file has been removed.
const REMOVAL_CHECK_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Parquet,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "R: TableKind", rename = "Table", description = R::ABOUT)]
pub struct TableSettings<R> {
    /// One `.csv` or `.parquet` file that holds all runs, or `-` for standard output. If the file exists, a
    /// service appends to it, and a job replaces it when the job succeeds. By default, each run's directory
    /// gets a file that is named after the actor.
    path: Option<PathBuf>,
    /// `csv` or `parquet`. By default the extension of `path` decides, and a run's directory gets Parquet.
    format: Option<Format>,
    /// Whether to write the `event` column, in the tables that have one.
    #[serde(default = "yes")]
    event_numbers: bool,
    #[serde(skip)]
    kind: PhantomData<R>,
}

impl<R> TableSettings<R> {
    fn format(&self) -> std::result::Result<Format, SettingError> {
        let extension =
            self.path.as_ref().map(|path| path.extension().unwrap_or_default().to_ascii_lowercase());
        match (self.format, extension.as_ref().map(|extension| extension.as_encoded_bytes())) {
            (Some(format), _) => Ok(format),
            (None, None | Some(b"parquet")) => Ok(Format::Parquet),
            (None, Some(b"csv" | b"")) => Ok(Format::Csv),
            (None, Some(_)) => Err(SettingError::new("path", "must end in .csv or .parquet")),
        }
    }
}

impl<R: TableKind> Settings for TableSettings<R> {
    const ENGINE: &'static str = R::ENGINE;
    const TAKES: &'static [DataType] = &[DataType::of::<R::Input>()];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.contents = R::CONTENTS;
        plan.hosting = Hosting::Writer;
        plan.uses_store = self.path.is_none();
        plan.output = self.path.clone().map(|path| (path, FileKind::TABLE));
        if R::ROWS_ARE_EVENTS {
            plan.check_input = Some(Arc::new(|upstream| {
                Ok(ColumnUse { reads: upstream.columns.clone(), adds: Vec::new() })
            }));
        }
        self.format().map(drop)
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let columns =
            R::COLUMNS.strip_suffix(&["event"]).filter(|_| !self.event_numbers).unwrap_or(R::COLUMNS);
        let format = self.format()?;
        let is_classified = R::ROWS_ARE_EVENTS && !context.states.is_empty();
        let added = if R::ROWS_ARE_EVENTS { &context.upstream.columns[..] } else { &[] };
        let mut table = Table {
            kind: R::default(),
            format,
            buffer: RowBuffer::new(format, columns, is_classified, added, true)?,
            fixed_path: self.path.clone(),
            file: None,
            replacement: None,
            run: None,
            checked_at: Instant::now(),
            context: context.clone(),
            written: context.counter(counters::ROWS),
        };
        if let Some(path) = &self.path {
            table.open_fixed_path(path).map_err(|error| cannot_write(path, &error))?;
        }
        Ok(AnyEngine::engine(table))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> io::Error {
    let name = if path == Path::new(STDOUT) { Path::new("standard output") } else { path };
    io::Error::new(error.kind(), format!("cannot write {}: {error}", name.display()))
}

struct Table<R> {
    kind: R,
    format: Format,
    buffer: RowBuffer,
    /// The `path` setting. `None` if each run's directory gets a file.
    fixed_path: Option<PathBuf>,
    /// The file that is being written. `None` between the files of two runs, and after a failure.
    file: Option<TableFile>,
    /// The new file that will replace the one at `fixed_path`. `None` if the graph runs as a service, because
    /// the engine then appends to the existing file.
    replacement: Option<Replacement>,
    /// The directory of the current run, if the run has one.
    run: Option<Arc<RunDirectory>>,
    checked_at: Instant,
    context: Context,
    written: Counter,
}

impl<R: TableKind> Table<R> {
    /// Whether the engine appends to the file at `fixed_path`, so that rows accumulate from one start of the
    /// graph to the next.
    fn is_resumable(&self) -> bool {
        self.context.is_service && self.fixed_path.as_deref().is_some_and(|path| !is_stream(path))
    }

    /// Opens the file that the `path` setting names.
    fn open_fixed_path(&mut self, path: &Path) -> io::Result<()> {
        if !self.is_resumable() {
            open_and_resume::repair_earlier(path);
            let replacement = self.replacement.insert(Replacement::open(path)?);
            let file = replacement.file().try_clone()?;
            self.file = Some(TableFile::create(file, replacement.path(), self.format, &self.buffer)?);
            return Ok(());
        }
        let (file, earlier) = TableFile::resume(path, self.format, &self.buffer)?;
        self.file = Some(file);
        let path = path.display();
        match earlier {
            ExistingTable::Nothing => {}
            ExistingTable::Continued(last_run) => {
                self.context.store.continue_numbering(&self.context.source, last_run.unwrap_or(0));
                self.context.log(Level::Info, format!("adding to the rows that {path} has"));
            }
            ExistingTable::Moved(moved) => {
                let text = format!("{path} had other columns, and is now {}", moved.display());
                self.context.log(Level::Warning, text);
            }
        }
        Ok(())
    }

    /// Opens the file for the next rows: a new file in the run's directory or, if the graph runs as a
    /// service, the file at `fixed_path`. In a one-off job, the file at `fixed_path` is never reopened.
    fn open_next(&mut self) -> io::Result<()> {
        match (self.fixed_path.clone(), &self.run) {
            (Some(path), _) if self.is_resumable() => self.open_fixed_path(&path)?,
            (None, Some(run)) => {
                let extension = match self.format {
                    Format::Csv => "csv",
                    Format::Parquet => "parquet",
                };
                let path = run.table_path(&self.context.name, extension)?;
                self.file = Some(TableFile::create_new(&path, self.format, &self.buffer)?);
            }
            _ => {}
        }
        self.apply_disk_reserve();
        Ok(())
    }

    /// Sets how much disk space the file must leave free.
    fn apply_disk_reserve(&mut self) {
        if let Some(TableFile { out, .. }) = &mut self.file {
            out.reserve_bytes = self.context.store.reserved_bytes_for(out.file());
        }
    }

    fn start_run(&mut self, run: Run) -> io::Result<()> {
        self.buffer.set_run(self.context.run_number(run.id));
        if self.fixed_path.is_none() {
            self.run = Some(self.context.store.directory(run.id)?);
        } else if self.context.is_run_kept {
            // The table goes to its own path, so the run's directory is needed only to enter a failure in the
            // run's journal.
            self.run = self.context.store.directory(run.id).ok();
        }
        self.apply_disk_reserve();
        match (&self.file, &self.fixed_path) {
            (Some(_), _) => Ok(()),
            (None, Some(_)) if !self.is_resumable() => {
                self.journal_stop("it had failed in an earlier run");
                Ok(())
            }
            (None, _) => self.open_next(),
        }
    }

    fn end_run(&mut self) -> io::Result<()> {
        match (self.is_resumable(), &mut self.file) {
            // Finish the file but keep it open, so that it is readable until the next run's rows arrive.
            (true, Some(file)) => file.finish(&mut self.buffer),
            _ if self.fixed_path.is_none() => self.close(),
            _ => Ok(()),
        }
    }

    /// Finishes and closes the file. A file in a run's directory is also entered in that run's journal. The
    /// file is left readable even if this fails.
    fn close(&mut self) -> io::Result<()> {
        let Some(mut file) = self.file.take() else { return Ok(()) };
        let finished = file.finish(&mut self.buffer);
        let (None, Some(run), Some(path)) = (&self.fixed_path, &self.run, &file.path) else {
            return finished;
        };
        let journalled =
            file.out.sync().and_then(|crc32| run.append_table(path, file.out.length(), crc32, file.rows()));
        finished.and(journalled)
    }

    fn write(&mut self) -> io::Result<()> {
        if self.checked_at.elapsed() >= REMOVAL_CHECK_PERIOD {
            self.checked_at = Instant::now();
            if self.file.as_ref().is_some_and(TableFile::is_removed) {
                self.replace_removed_file()?;
            }
        }
        self.file.as_mut().map_or(Ok(()), |file| file.write(&mut self.buffer))
    }

    fn replace_removed_file(&mut self) -> io::Result<()> {
        if self.replacement.is_some() {
            return Err(io::Error::other("it has been removed or moved"));
        }
        // Only a file at `fixed_path` is reported here. The manifest writer reports a file that is removed
        // from a run's directory.
        if let Some(path) = &self.fixed_path {
            let text =
                format!("{} has been removed or moved; its next rows go into a new file", path.display());
            self.context.log(Level::Alarm, text);
            self.journal_stop("its file was removed or moved, with the earlier rows");
        }
        self.close()?;
        self.open_next()
    }

    /// Enters in the run's journal that the table is incomplete, and why.
    fn journal_stop(&self, why: &str) {
        if let Some(run) = &self.run {
            // The error is ignored: the entry reaches the run's manifest writer even if the journal cannot be
            // written.
            let _ = run
                .append(&Entry::TableStopped { actor: self.context.name.to_string(), why: why.to_owned() });
        }
    }

    /// If `result` is an error, abandons the table. If the graph records its runs, the error is only logged:
    /// the table can be made again from the raw data, so its failure must not stop the recording.
    fn stop_on_error(&mut self, result: io::Result<()>) -> Result {
        let Err(error) = result else { return Ok(()) };
        let written = self.file.as_ref().and_then(|file| file.path.clone());
        let path = self.fixed_path.clone().or(written).unwrap_or_else(|| "its table".into());
        let error = cannot_write(&path, &error);
        // The first error is the one that is reported, so an error in closing is ignored.
        let _ = self.close();
        self.buffer.discard(self.buffer.len());
        self.journal_stop(&error.to_string());
        if let Some(file) = self.replacement.take() {
            self.context.outputs.add(file, false);
        }
        if !self.context.keeps_runs {
            return Err(error.into());
        }
        let level = if error.kind() == io::ErrorKind::BrokenPipe { Level::Warning } else { Level::Error };
        self.context.log(level, format!("{error}; the table is abandoned, and the run goes on"));
        Ok(())
    }
}

impl<R: TableKind> Engine for Table<R> {
    type Input = R::Input;
    type Output = ();

    fn process(&mut self, input: &Shared<R::Input>, _: &mut Draft<()>) -> Result {
        if self.file.is_some() {
            let before = self.buffer.len();
            self.kind.add_rows(input, &mut self.buffer);
            self.written.add((self.buffer.len() - before) as u64);
        }
        self.idle()
    }

    fn idle(&mut self) -> Result {
        let result = self.write();
        self.stop_on_error(result)
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        let result = match control {
            Control::RunStart(run) => self.start_run(run),
            Control::RunEnd => self.end_run(),
            Control::NextReplica => Ok(()),
        };
        let outcome = self.stop_on_error(result);
        if matches!(control, Control::RunEnd) {
            self.run = None;
        }
        outcome
    }

    fn finish(&mut self) -> Result {
        let result = self.close();
        self.stop_on_error(result)?;
        if let Some(file) = self.replacement.take() {
            self.context.outputs.add(file, true);
        }
        Ok(())
    }
}
