//! The table engines: hits and events as CSV or Parquet, in one file or in each run's directory.

mod appender;
mod batch_as_csv;
mod csv_file;
mod file;
mod parquet_file;
mod rows;
mod sheet;

use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use readout_api::counters;
use readout_api::settings::yes;
use readout_api::{Context, Hosting, Plan, SettingError, Settings};
use readout_console::log::Level;
use readout_files::output::{FileKind, Replacement, STDOUT, is_stream};
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Result, Run, Shared};
use readout_store::{Entry, RunDirectory};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::batch_as_csv::batch_as_csv;
pub use self::file::repair_table;
use self::file::{Earlier, TableFile};
use self::rows::Rows;
pub use self::rows::{DcrbRows, EventRows, HitRows, MemberRows};
use self::sheet::Sheet;

/// How often a table looks whether its file has been removed.
const CHECK_PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Parquet,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "R: Rows", rename = "Table", description = R::ABOUT)]
pub struct TableSettings<R> {
    /// One `.csv` or `.parquet` file for every run; `-` is standard output. If it exists, a service adds to
    /// it, and a job replaces it on ending well. By default each run's directory gets a file named after the
    /// actor.
    path: Option<PathBuf>,
    /// `csv` or `parquet`. By default the path's ending decides, and a run's directory gets Parquet.
    format: Option<Format>,
    /// Whether to write the `event` column, in the tables that have one.
    #[serde(default = "yes")]
    event_numbers: bool,
    #[serde(skip)]
    rows: PhantomData<R>,
}

impl<R> TableSettings<R> {
    fn format(&self) -> std::result::Result<Format, SettingError> {
        let ending = self.path.as_ref().map(|path| path.extension().unwrap_or_default().to_ascii_lowercase());
        match (self.format, ending.as_ref().map(|ending| ending.as_encoded_bytes())) {
            (Some(format), _) => Ok(format),
            (None, None | Some(b"parquet")) => Ok(Format::Parquet),
            (None, Some(b"csv" | b"")) => Ok(Format::Csv),
            (None, Some(_)) => Err(SettingError::new("path", "must end in .csv or .parquet")),
        }
    }
}

impl<R: Rows> Settings for TableSettings<R> {
    const ENGINE: &'static str = R::ENGINE;
    const TAKES: &'static [DataType] = &[DataType::of::<R::Input>()];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.contents = R::CONTENTS;
        (plan.hosting, plan.uses_store) = (Hosting::Writer, self.path.is_none());
        plan.output = self.path.clone().map(|path| (path, FileKind::TABLE));
        self.format().map(drop)
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let columns =
            R::COLUMNS.strip_suffix(&["event"]).filter(|_| !self.event_numbers).unwrap_or(R::COLUMNS);
        let format = self.format()?;
        let has_marks = R::HAS_MARKS && !context.states.is_empty();
        let mut table = Table {
            rows: R::default(),
            format,
            sheet: Sheet::new(format, columns, has_marks, true)?,
            own_path: self.path.clone(),
            file: None,
            replacement: None,
            run: None,
            checked_at: Instant::now(),
            context: context.clone(),
            written: context.counter(counters::ROWS),
        };
        if let Some(path) = &self.path {
            table.open_own(path).map_err(|error| cannot_write(path, &error))?;
        }
        Ok(AnyEngine::engine(table))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> io::Error {
    let name = if path == Path::new(STDOUT) { Path::new("standard output") } else { path };
    io::Error::new(error.kind(), format!("cannot write {}: {error}", name.display()))
}

struct Table<R> {
    rows: R,
    format: Format,
    sheet: Sheet,
    /// `None` if each run's directory gets a file.
    own_path: Option<PathBuf>,
    /// `None` between runs' files, and after a failure.
    file: Option<TableFile>,
    /// The file at its own path, unless that is a service's.
    replacement: Option<Replacement>,
    /// The directory of the run, if that is kept.
    run: Option<Arc<RunDirectory>>,
    checked_at: Instant,
    context: Context,
    written: Counter,
}

impl<R: Rows> Table<R> {
    /// Whether its own path is a file that it adds to, from one start of the graph to the next.
    fn is_resumable(&self) -> bool {
        self.context.is_service && self.own_path.as_deref().is_some_and(|path| !is_stream(path))
    }

    fn open_own(&mut self, path: &Path) -> io::Result<()> {
        if !self.is_resumable() {
            file::repair_earlier(path);
            let replacement = self.replacement.insert(Replacement::open(path)?);
            let file = replacement.file().try_clone()?;
            self.file = Some(TableFile::create(file, replacement.path(), self.format, &self.sheet)?);
            return Ok(());
        }
        let (file, earlier) = TableFile::resume(path, self.format, &self.sheet)?;
        self.file = Some(file);
        let path = path.display();
        match earlier {
            Earlier::Nothing => {}
            Earlier::Continued(last_run) => {
                self.context.store.continue_numbering(&self.context.source, last_run.unwrap_or(0));
                self.context.log(Level::Info, format!("adding to the rows that {path} has"));
            }
            Earlier::Moved(moved) => {
                let text = format!("{path} had other columns, and is now {}", moved.display());
                self.context.log(Level::Warning, text);
            }
        }
        Ok(())
    }

    /// Opens the next file of a table that has more than one.
    fn open_next(&mut self) -> io::Result<()> {
        match (self.own_path.clone(), &self.run) {
            (Some(path), _) if self.is_resumable() => self.open_own(&path)?,
            (None, Some(run)) => {
                let ending = match self.format {
                    Format::Csv => "csv",
                    Format::Parquet => "parquet",
                };
                let path = run.table_path(&self.context.name, ending)?;
                self.file = Some(TableFile::create_new(&path, self.format, &self.sheet)?);
            }
            _ => {}
        }
        self.heed_reserve();
        Ok(())
    }

    fn heed_reserve(&mut self) {
        if let Some(TableFile { out, .. }) = &mut self.file {
            out.reserve_bytes = self.context.store.reserved_bytes_for(out.file());
        }
    }

    fn start_run(&mut self, run: Run) -> io::Result<()> {
        self.sheet.set_run(self.context.run_number(run.id));
        if self.own_path.is_none() {
            self.run = Some(self.context.store.directory(run.id)?);
        } else if self.context.is_run_kept {
            // It is needed only to note a failure in.
            self.run = self.context.store.directory(run.id).ok();
        }
        self.heed_reserve();
        match (&self.file, &self.own_path) {
            (Some(_), _) => Ok(()),
            (None, Some(_)) if !self.is_resumable() => {
                self.note_stop("it had failed in an earlier run");
                Ok(())
            }
            (None, _) => self.open_next(),
        }
    }

    fn end_run(&mut self) -> io::Result<()> {
        match (self.is_resumable(), &mut self.file) {
            // It can be read until the next run's rows come.
            (true, Some(file)) => file.finish(&mut self.sheet),
            _ if self.own_path.is_none() => self.close(),
            _ => Ok(()),
        }
    }

    /// Leaves the file readable even if it fails.
    fn close(&mut self) -> io::Result<()> {
        let Some(mut file) = self.file.take() else { return Ok(()) };
        let finished = file.finish(&mut self.sheet);
        let (None, Some(run), Some(path)) = (&self.own_path, &self.run, &file.path) else { return finished };
        let noted =
            file.out.sync().and_then(|crc32| run.append_table(path, file.out.length(), crc32, file.rows()));
        finished.and(noted)
    }

    fn write(&mut self) -> io::Result<()> {
        if self.checked_at.elapsed() >= CHECK_PERIOD {
            self.checked_at = Instant::now();
            if self.file.as_ref().is_some_and(TableFile::is_gone) {
                self.replace_removed_file()?;
            }
        }
        self.file.as_mut().map_or(Ok(()), |file| file.write(&mut self.sheet))
    }

    fn replace_removed_file(&mut self) -> io::Result<()> {
        if self.replacement.is_some() {
            return Err(io::Error::other("it has been removed or moved"));
        }
        // Of a run's own files, the run's books tell.
        if let Some(path) = &self.own_path {
            let text =
                format!("{} has been removed or moved; its next rows go into a new file", path.display());
            self.context.log(Level::Alarm, text);
            self.note_stop("its file was removed or moved, with the earlier rows");
        }
        self.close()?;
        self.open_next()
    }

    fn note_stop(&self, why: &str) {
        if let Some(run) = &self.run {
            // The run's books get the entry even if the disk does not.
            let _ = run
                .append(&Entry::TableStopped { actor: self.context.name.to_string(), why: why.to_owned() });
        }
    }

    /// A table can be made again from its raw data, so its failure must not stop the recording.
    fn survive(&mut self, result: io::Result<()>) -> Result {
        let Err(error) = result else { return Ok(()) };
        let written = self.file.as_ref().and_then(|file| file.path.clone());
        let path = self.own_path.clone().or(written).unwrap_or_else(|| "its table".into());
        let error = cannot_write(&path, &error);
        // It has failed once, and been named for it.
        let _ = self.close();
        self.sheet.discard(self.sheet.len());
        self.note_stop(&error.to_string());
        self.replacement.take().into_iter().for_each(|file| self.context.outputs.add(file, false));
        if !self.context.keeps_runs {
            return Err(error.into());
        }
        let level = if error.kind() == io::ErrorKind::BrokenPipe { Level::Warning } else { Level::Error };
        self.context.log(level, format!("{error}; the table is abandoned, and the run goes on"));
        Ok(())
    }
}

impl<R: Rows> Engine for Table<R> {
    type Input = R::Input;
    type Output = ();

    fn process(&mut self, input: &Shared<R::Input>, _: &mut Draft<()>) -> Result {
        if self.file.is_some() {
            let before = self.sheet.len();
            self.rows.rows(input, &mut self.sheet);
            self.written.add((self.sheet.len() - before) as u64);
        }
        self.idle()
    }

    fn idle(&mut self) -> Result {
        let result = self.write();
        self.survive(result)
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        let result = match control {
            Control::RunStart(run) => self.start_run(run),
            Control::RunEnd => self.end_run(),
            Control::NextReplica => Ok(()),
        };
        let survived = self.survive(result);
        self.run.take_if(|_| matches!(control, Control::RunEnd));
        survived
    }

    fn finish(&mut self) -> Result {
        let result = self.close();
        self.survive(result)?;
        self.replacement.take().into_iter().for_each(|file| self.context.outputs.add(file, true));
        Ok(())
    }
}
