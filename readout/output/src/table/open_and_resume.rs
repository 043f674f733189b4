//! Creates, resumes and repairs a table's file, as CSV or Parquet.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use readout_files::output::{free_path, partial_path, refers_to};

use super::crash_safe_parquet::{self, MAGIC as PARQUET_MAGIC, ParquetFile};
use super::row_buffer::RowBuffer;
use super::{Format, csv_repair};
use crate::all_or_nothing_append::Appender;

pub struct TableFile {
    pub out: Appender,
    /// The file's path. `None` if the output is a pipe or the like.
    pub path: Option<PathBuf>,
    parquet: Option<ParquetFile>,
    csv_rows: u64,
}

/// What was already at a table's path when a graph that runs as a service opened the table for appending.
pub enum ExistingTable {
    Nothing,
    /// A table with the same columns, to which rows are now appended. The value is the run number of its last
    /// row.
    Continued(Option<u64>),
    /// A table with other columns, which has been moved to this path.
    Moved(PathBuf),
}

impl TableFile {
    /// Starts a table in an empty file. `path` is the file's path, or `None` if the output is a pipe or the
    /// like.
    pub fn create(file: File, path: Option<&Path>, format: Format, buffer: &RowBuffer) -> io::Result<Self> {
        let mut out =
            if path.is_some() { Appender::to_file(lock(file)?)? } else { Appender::to_stream(file) };
        let parquet = match format {
            Format::Csv => out.start(buffer.header()?).map(|()| None)?,
            Format::Parquet => Some(ParquetFile::create(&mut out, path, buffer)?),
        };
        Ok(Self { out, path: path.map(Path::to_owned), parquet, csv_rows: 0 })
    }

    /// Starts a table in a new file.
    pub fn create_new(path: &Path, format: Format, buffer: &RowBuffer) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        Self::create(file, Some(path), format, buffer).inspect_err(|_| drop(fs::remove_file(path)))
    }

    /// Opens the table at `path` for appending, or starts a new table there.
    pub fn resume(path: &Path, format: Format, buffer: &RowBuffer) -> io::Result<(Self, ExistingTable)> {
        let file = lock(File::options().read(true).write(true).create(true).truncate(false).open(path)?)?;
        if file.metadata()?.len() == 0 {
            return Ok((Self::create(file, Some(path), format, buffer)?, ExistingTable::Nothing));
        }
        let header = match format {
            Format::Csv => buffer.header()?,
            Format::Parquet => crash_safe_parquet::header(buffer)?,
        };
        let mut start = vec![0; header.len()];
        let has_same_columns = file.read_exact_at(&mut start, 0).is_ok() && start == header;
        let (table, last_run) = Self::reopen(file, path)?;
        if has_same_columns {
            return Ok((table, ExistingTable::Continued(last_run)));
        }
        let target = path.canonicalize()?;
        let moved = free_path(&target, "earlier");
        fs::rename(target, &moved)?;
        Ok((Self::resume(path, format, buffer)?.0, ExistingTable::Moved(moved)))
    }

    /// Opens an existing table, and repairs any damage from a crash. Also returns the run number of its last
    /// row.
    fn reopen(file: File, path: &Path) -> io::Result<(Self, Option<u64>)> {
        let mut magic = [0; 4];
        let is_parquet = file.read_exact_at(&mut magic, 0).is_ok() && magic == *PARQUET_MAGIC;
        let mut out = Appender::to_file(file)?;
        let parquet = if is_parquet { ParquetFile::reopen(&mut out, path)? } else { None };
        let last_run = match is_parquet {
            true => parquet.as_ref().and_then(ParquetFile::last_run),
            false => csv_repair::run_of(&csv_repair::repair(&mut out)?),
        };
        Ok((Self { out, path: Some(path.to_owned()), parquet, csv_rows: 0 }, last_run))
    }

    /// Whether someone has removed or moved the file.
    pub fn is_removed(&self) -> bool {
        self.path.as_deref().is_some_and(|path| !refers_to(path, self.out.file()))
    }

    /// Returns the number of rows in the file. For CSV, rows from before the file was resumed are not
    /// counted.
    pub fn rows(&self) -> u64 {
        self.parquet.as_ref().map_or(self.csv_rows, ParquetFile::rows)
    }

    /// Writes the buffered rows that are due. CSV rows are written at once, so that a reader can follow the
    /// file.
    pub fn write(&mut self, buffer: &mut RowBuffer) -> io::Result<()> {
        if let Some(parquet) = &mut self.parquet {
            return parquet.write(buffer, &mut self.out);
        }
        if buffer.len() > 0 {
            self.out.append(buffer.csv())?;
            self.csv_rows += buffer.len() as u64;
            buffer.discard(buffer.len());
        }
        Ok(())
    }

    /// Writes all buffered rows and empties `buffer`. The file is left readable even if some rows could not
    /// be written.
    pub fn finish(&mut self, buffer: &mut RowBuffer) -> io::Result<()> {
        let written = match &mut self.parquet {
            Some(parquet) => parquet.finish(buffer, &mut self.out),
            // The empty append flushes the header, which is still held back if the output is a pipe that has
            // had no rows.
            None => self.write(buffer).and_then(|()| self.out.append(&[])),
        };
        buffer.discard(buffer.len());
        written
    }
}

/// Locks a file against other writers, or fails if another process holds the lock.
fn lock(file: File) -> io::Result<File> {
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(fs::TryLockError::WouldBlock) => Err(io::Error::other("another process is writing it")),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

/// Repairs a table after a crash, and returns its number of rows. Returns `None` for a Parquet file from an
/// earlier release, which lacks the segment markers that a repair needs.
pub fn repair_table(path: &Path) -> io::Result<Option<u64>> {
    let file = lock(File::options().read(true).write(true).open(path)?)?;
    let (table, _) = TableFile::reopen(file, path)?;
    if path.extension().is_some_and(|extension| extension == "parquet") {
        return Ok(table.parquet.map(|parquet| parquet.rows()));
    }
    let mut lines = BufReader::new(table.out.file()).split(b'\n').skip(1);
    lines.try_fold(0, |rows, line| line.map(|_| rows + 1)).map(Some)
}

/// Repairs any Parquet table that a killed job left at `path`, or in the partial file that was to replace
/// `path`.
pub fn repair_earlier(path: &Path) {
    for path in [path.to_owned(), partial_path(path)] {
        let mut magic = [0; 4];
        let file = path.is_file().then(|| File::options().read(true).write(true).open(&path).and_then(lock));
        if let Some(Ok(file)) = file
            && file.read_exact_at(&mut magic, 0).is_ok_and(|()| magic == *PARQUET_MAGIC)
        {
            // The new job does not need the old table, so a failure is ignored.
            let _ = TableFile::reopen(file, &path);
        }
    }
}
