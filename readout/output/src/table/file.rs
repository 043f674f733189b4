//! A table's file or stream, in either format.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use readout_files::output::{free_path, partial_path, refers_to};

use super::appender::Appender;
use super::parquet_file::{self, MAGIC as PARQUET_MAGIC, ParquetFile};
use super::sheet::Sheet;
use super::{Format, csv_file};

pub struct TableFile {
    pub out: Appender,
    /// `None` for a stream.
    pub path: Option<PathBuf>,
    parquet: Option<ParquetFile>,
    csv_rows: u64,
}

/// What a service found at a table's path.
pub enum Earlier {
    Nothing,
    /// A table that it now adds to, with the run of its last row.
    Continued(Option<u64>),
    /// A table with other columns, which has been moved here.
    Moved(PathBuf),
}

impl TableFile {
    /// Starts a table in an empty file, which is at `path` unless it is a stream.
    pub fn create(file: File, path: Option<&Path>, format: Format, sheet: &Sheet) -> io::Result<Self> {
        let mut out =
            if path.is_some() { Appender::to_file(lock(file)?)? } else { Appender::to_stream(file) };
        let parquet = match format {
            Format::Csv => out.start(sheet.heading()?).map(|()| None)?,
            Format::Parquet => Some(ParquetFile::create(&mut out, path, sheet)?),
        };
        Ok(Self { out, path: path.map(Path::to_owned), parquet, csv_rows: 0 })
    }

    /// Starts a table in a new file.
    pub fn create_new(path: &Path, format: Format, sheet: &Sheet) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        Self::create(file, Some(path), format, sheet).inspect_err(|_| drop(fs::remove_file(path)))
    }

    /// Adds to the table at `path`, or starts one.
    pub fn resume(path: &Path, format: Format, sheet: &Sheet) -> io::Result<(Self, Earlier)> {
        let file = lock(File::options().read(true).write(true).create(true).truncate(false).open(path)?)?;
        if file.metadata()?.len() == 0 {
            return Ok((Self::create(file, Some(path), format, sheet)?, Earlier::Nothing));
        }
        let heading = match format {
            Format::Csv => sheet.heading()?,
            Format::Parquet => parquet_file::heading(sheet)?,
        };
        let mut start = vec![0; heading.len()];
        let has_same_columns = file.read_exact_at(&mut start, 0).is_ok() && start == heading;
        let (table, last_run) = Self::reopen(file, path)?;
        if has_same_columns {
            return Ok((table, Earlier::Continued(last_run)));
        }
        let target = path.canonicalize()?;
        let moved = free_path(&target, "earlier");
        fs::rename(target, &moved)?;
        Ok((Self::resume(path, format, sheet)?.0, Earlier::Moved(moved)))
    }

    /// Takes up a table, and mends what a crash has left of it. Also returns the run of its last row.
    fn reopen(file: File, path: &Path) -> io::Result<(Self, Option<u64>)> {
        let mut magic = [0; 4];
        let is_parquet = file.read_exact_at(&mut magic, 0).is_ok() && magic == *PARQUET_MAGIC;
        let mut out = Appender::to_file(file)?;
        let parquet = if is_parquet { ParquetFile::reopen(&mut out, path)? } else { None };
        let last_run = match is_parquet {
            true => parquet.as_ref().and_then(ParquetFile::last_run),
            false => csv_file::run_of(&csv_file::repair(&mut out)?),
        };
        Ok((Self { out, path: Some(path.to_owned()), parquet, csv_rows: 0 }, last_run))
    }

    /// Whether someone has removed or moved the file.
    pub fn is_gone(&self) -> bool {
        self.path.as_deref().is_some_and(|path| !refers_to(path, self.out.file()))
    }

    /// The rows of a table that it has started.
    pub fn rows(&self) -> u64 {
        self.parquet.as_ref().map_or(self.csv_rows, ParquetFile::rows)
    }

    /// Writes what is worth writing. CSV goes out at once, for whoever is watching.
    pub fn write(&mut self, sheet: &mut Sheet) -> io::Result<()> {
        if let Some(parquet) = &mut self.parquet {
            return parquet.write(sheet, &mut self.out);
        }
        if sheet.len() > 0 {
            self.out.append(sheet.csv())?;
            self.csv_rows += sheet.len() as u64;
            sheet.discard(sheet.len());
        }
        Ok(())
    }

    /// Empties `sheet`, and leaves a file that can be read even if not all of it could be written.
    pub fn finish(&mut self, sheet: &mut Sheet) -> io::Result<()> {
        let written = match &mut self.parquet {
            Some(parquet) => parquet.finish(sheet, &mut self.out),
            // A stream with no rows has yet to get its heading.
            None => self.write(sheet).and_then(|()| self.out.append(&[])),
        };
        sheet.discard(sheet.len());
        written
    }
}

fn lock(file: File) -> io::Result<File> {
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(fs::TryLockError::WouldBlock) => Err(io::Error::other("another process is writing it")),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

/// Mends what a crash has left of a table, and returns its rows. It is `None` for a Parquet file that an
/// earlier release wrote.
pub fn repair_table(path: &Path) -> io::Result<Option<u64>> {
    let file = lock(File::options().read(true).write(true).open(path)?)?;
    let (table, _) = TableFile::reopen(file, path)?;
    if path.extension().is_some_and(|ending| ending == "parquet") {
        return Ok(table.parquet.map(|parquet| parquet.rows()));
    }
    let mut lines = BufReader::new(table.out.file()).split(b'\n').skip(1);
    lines.try_fold(0, |rows, line| line.map(|_| rows + 1)).map(Some)
}

/// Mends what a job that was killed has left at `path`, and beside it if it was replacing that.
pub fn repair_earlier(path: &Path) {
    for path in [path.to_owned(), partial_path(path)] {
        let mut magic = [0; 4];
        let file = path.is_file().then(|| File::options().read(true).write(true).open(&path).and_then(lock));
        if let Some(Ok(file)) = file
            && file.read_exact_at(&mut magic, 0).is_ok_and(|()| magic == *PARQUET_MAGIC)
        {
            // The new job does not depend on it.
            let _ = TableFile::reopen(file, &path);
        }
    }
}
