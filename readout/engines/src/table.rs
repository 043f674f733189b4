//! The table engines: hits and events as CSV or Parquet, in one file or in each run's directory.

mod rows;
mod sample;
mod sheet;

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use readout_runtime::{Control, Counter, DataType, Draft, Engine, Logic, Result, Run, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::rows::Rows;
pub use self::rows::{DcrbRows, EventRows, HitRows, MemberRows};
pub use self::sample::sample;
use self::sheet::Sheet;
use crate::settings::yes;
use crate::store::RunDirectory;
use crate::{Context, Hosting, Level, Plan, Refusal, Settings};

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
    /// One `.csv` or `.parquet` file for every run, which is replaced if it exists; `-` is standard output.
    /// By default each run's directory gets a file named after the actor.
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
    fn format(&self) -> std::result::Result<Format, Refusal> {
        let ending = self.path.as_ref().map(|path| path.extension().unwrap_or_default().to_ascii_lowercase());
        match (self.format, ending.as_ref().map(|ending| ending.as_encoded_bytes())) {
            (Some(format), _) => Ok(format),
            (None, None | Some(b"parquet")) => Ok(Format::Parquet),
            (None, Some(b"csv" | b"")) => Ok(Format::Csv),
            (None, Some(_)) => Err(Refusal::new("path", "must end in .csv or .parquet")),
        }
    }
}

impl<R: Rows> Settings for TableSettings<R> {
    const ENGINE: &'static str = R::ENGINE;
    const TAKES: &'static [DataType] = &[DataType::of::<R::Input>()];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), Refusal> {
        (plan.hosting, plan.uses_store) = (Hosting::Writer, self.path.is_none());
        self.format().map(drop)
    }

    fn open(&self, context: &Context) -> Result<Logic> {
        let columns =
            R::COLUMNS.strip_suffix(&["event"]).filter(|_| !self.event_numbers).unwrap_or(R::COLUMNS);
        let (format, has_marks) = (self.format()?, R::HAS_MARKS && !context.states.is_empty());
        let sheet = self.path.as_deref().map(|path| {
            let out: Box<dyn io::Write + Send> =
                if path == Path::new("-") { Box::new(io::stdout()) } else { Box::new(File::create(path)?) };
            Sheet::new(format, columns, has_marks, out)
        });
        let path = self.path.clone().unwrap_or_default();
        let sheet = sheet.transpose().map_err(|error| cannot_write(&path, &error))?;
        let (context, written) = (context.clone(), context.counter("rows"));
        Ok(Logic::engine(Table {
            rows: R::default(),
            format,
            columns,
            has_marks,
            per_run: sheet.is_none(),
            sheet,
            path,
            run: None,
            context,
            written,
        }))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> io::Error {
    let name = if path == Path::new("-") { Path::new("standard output") } else { path };
    io::Error::new(error.kind(), format!("cannot write {}: {error}", name.display()))
}

struct Table<R> {
    rows: R,
    format: Format,
    columns: &'static [&'static str],
    has_marks: bool,
    per_run: bool,
    sheet: Option<Sheet>,
    path: PathBuf,
    run: Option<Arc<RunDirectory>>,
    context: Context,
    written: Counter,
}

impl<R: Rows> Table<R> {
    fn start(&mut self, run: Run) -> io::Result<()> {
        let directory = self.run.insert(self.context.store.directory(run.id)?);
        let ending = match self.format {
            Format::Csv => "csv",
            Format::Parquet => "parquet",
        };
        (self.rows, self.path) = (R::default(), directory.free_path(&self.context.name, ending));
        let file = Box::new(File::create_new(&self.path)?);
        self.sheet = Some(Sheet::new(self.format, self.columns, self.has_marks, file)?);
        Ok(())
    }

    fn close(&mut self) -> io::Result<()> {
        let (Some(sheet), run) = (self.sheet.take(), self.run.take()) else { return Ok(()) };
        let (items, file) = (sheet.rows, sheet.close()?);
        run.map_or(Ok(()), |run| run.note_table(&self.path, file.bytes, file.checksum.finalize(), items))
    }

    /// A table can be made again from its raw data, so its failure must not stop the recording.
    fn survive(&mut self, result: io::Result<()>) -> Result {
        match result.map_err(|error| cannot_write(&self.path, &error)) {
            Err(error) if self.context.keeps_runs => {
                let level =
                    if error.kind() == io::ErrorKind::BrokenPipe { Level::Warning } else { Level::Error };
                (self.sheet, self.run) = (None, None);
                self.context.say(level, format!("{error}; the table is abandoned, and the run goes on"));
                Ok(())
            }
            result => Ok(result?),
        }
    }
}

impl<R: Rows> Engine for Table<R> {
    type Input = R::Input;
    type Output = ();

    fn process(&mut self, input: &Shared<R::Input>, _: &mut Draft<()>) -> Result {
        let Some(sheet) = &mut self.sheet else { return Ok(()) };
        let before = sheet.rows;
        self.rows.rows(input, sheet);
        self.written.add(sheet.rows - before);
        let result = sheet.write();
        self.survive(result)
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        let result = match control {
            Control::RunStart(run) if self.per_run => self.start(run),
            Control::RunEnd if self.per_run => self.close(),
            _ => Ok(()),
        };
        self.survive(result)
    }

    fn finish(&mut self) -> Result {
        let result = self.close();
        self.survive(result)
    }
}
