//! Writes a Parquet file that can be repaired after a crash, and appended to later.
//!
//! Parquet lists a file's row groups only in its footer, and allows any bytes between them. So each row group
//! is written as a *segment*: a marker, a length, and a small Parquet file that holds just that group. The
//! table's footer points into the segments, and can be rebuilt by walking them. The first segment has no
//! rows.
//!
//! Row groups have a fixed size, so that the file's bytes do not depend on timing. Rows that do not fill a
//! group yet are saved in the *tail file*, `NAME.parquet.tail`. It holds the length that the table had when
//! the tail was started, followed by segments.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::statistics::Statistics;

use super::row_buffer::RowBuffer;
use crate::all_or_nothing_append::Appender;

pub const MAGIC: &[u8; 4] = b"PAR1";
/// The marker that starts each segment (a wrapped row group) of the file. Its last byte is the version of
/// this layout.
const SEGMENT_MARKER: &[u8; 8] = b"RDOTSEG1";
pub const SEGMENT_HEADER_BYTES: u64 = 16;
/// The size of a Parquet file's trailer: the footer's length and the magic number.
pub const TRAILER_BYTES: u64 = 8;
/// The longest footer of a segment. A longer one is damage.
const MAX_SEGMENT_FOOTER_BYTES: u64 = 1 << 20;

const GROUP_ROWS: usize = 1 << 18;
/// How often the rows that do not yet fill a row group are saved in the tail file, `NAME.parquet.tail`.
const TAIL_PERIOD: Duration = Duration::from_secs(2);

/// Returns the first bytes of a table that has the columns of `buffer`: the magic number, and a segment that
/// holds the schema but no rows.
pub fn header(buffer: &RowBuffer) -> io::Result<Vec<u8>> {
    Ok([&MAGIC[..], &segment(&buffer.header()?)].concat())
}

fn segment(small_file: &[u8]) -> Vec<u8> {
    [&SEGMENT_MARKER[..], &(small_file.len() as u64).to_le_bytes(), small_file].concat()
}

fn tail_path(table: &Path) -> PathBuf {
    table.with_added_extension("tail")
}

/// Reads the segment (a wrapped row group) at the offset `start`. Returns its metadata and its end offset, or
/// `None` if no whole segment is there.
pub fn read_segment(file: &File, start: u64) -> Option<(ParquetMetaData, u64)> {
    let mut header = [[0; 8]; 2];
    file.read_exact_at(header.as_flattened_mut(), start).ok().filter(|()| header[0] == *SEGMENT_MARKER)?;
    let length = u64::from_le_bytes(header[1]);
    let end = (start + SEGMENT_HEADER_BYTES).checked_add(length)?;
    let mut trailer = [[0; 4]; 2];
    file.read_exact_at(trailer.as_flattened_mut(), end - TRAILER_BYTES)
        .ok()
        .filter(|()| trailer[1] == *MAGIC)?;
    let footer_bytes = Some(u64::from(u32::from_le_bytes(trailer[0])))
        .filter(|&bytes| bytes < length.min(MAX_SEGMENT_FOOTER_BYTES))?;
    let mut footer = vec![0; footer_bytes as usize];
    file.read_exact_at(&mut footer, end - TRAILER_BYTES - footer_bytes).ok()?;
    Some((ParquetMetaDataReader::decode_metadata(&footer).ok()?, end))
}

/// The list of the row groups in a table's file, from which the footer is written.
pub struct ParquetFile {
    /// The schema and the table version.
    file_info: FileMetaData,
    /// For each row group: the file offset of the segment that wraps it, and its metadata.
    groups: Vec<(u64, RowGroupMetaData)>,
    /// The file offset at which the last row group's segment ends. Only the footer can follow it.
    end: u64,
    /// The side file for rows that do not yet fill a row group. `None` if the output is a pipe or the like.
    tail: Option<Tail>,
}

/// The tail file, `NAME.parquet.tail`. Rows that do not yet fill a row group are saved in it, so that they
/// survive a crash.
struct Tail {
    path: PathBuf,
    out: Option<Appender>,
    /// How many of the buffered rows have been saved in the tail file.
    rows: usize,
    saved_at: Instant,
}

impl ParquetFile {
    /// Starts a table in `out`. `path` is the file's path, or `None` if the output is a pipe or the like.
    pub fn create(out: &mut Appender, path: Option<&Path>, buffer: &RowBuffer) -> io::Result<Self> {
        out.start(header(buffer)?)?;
        let file_info = metadata(buffer.header()?)?.file_metadata().clone();
        let mut table = Self { file_info, groups: Vec::new(), end: out.length(), tail: path.map(Tail::new) };
        // An earlier table at this path may have been removed without its `.tail` file.
        table.remove_tail()?;
        Ok(table)
    }

    /// Opens an existing table. After a crash, this recovers the rows in the `.tail` file and writes the
    /// footer. Returns `None` if the file was not written in this module's layout of segments.
    pub fn reopen(out: &mut Appender, path: &Path) -> io::Result<Option<Self>> {
        let Some((first, end)) = read_segment(out.file(), MAGIC.len() as u64) else { return Ok(None) };
        let file_info = first.file_metadata().clone();
        let mut table = Self { file_info, groups: Vec::new(), end, tail: Some(Tail::new(path)) };
        while let Some((segment, end)) = read_segment(out.file(), table.end) {
            table.list_segment(&segment, end)?;
        }
        if let Ok(tail) = File::open(tail_path(path)) {
            table.recover_tail(&tail, out)?;
        }
        if !table.has_footer(out)? {
            table.write_footer(out)?;
        }
        table.remove_tail()?;
        Ok(Some(table))
    }

    fn has_footer(&self, out: &Appender) -> io::Result<bool> {
        let Some(footer_bytes) = out.length().checked_sub(self.end + TRAILER_BYTES) else { return Ok(false) };
        let mut trailer = [[0; 4]; 2];
        out.file().read_exact_at(trailer.as_flattened_mut(), out.length() - TRAILER_BYTES)?;
        Ok(trailer == [(footer_bytes as u32).to_le_bytes(), *MAGIC])
    }

    /// Appends the rows that were saved in a `.tail` file to the table, unless the table already has them.
    fn recover_tail(&mut self, tail: &File, out: &mut Appender) -> io::Result<()> {
        let mut table_length = [0; 8];
        // If the table has grown since the tail file was started, that file's rows are already in a row
        // group.
        if tail.read_exact_at(&mut table_length, 0).is_err() || u64::from_le_bytes(table_length) != self.end {
            return Ok(());
        }
        let mut start = table_length.len() as u64;
        while let Some((_, end)) = read_segment(tail, start) {
            let mut small_file = vec![0; (end - start - SEGMENT_HEADER_BYTES) as usize];
            tail.read_exact_at(&mut small_file, start + SEGMENT_HEADER_BYTES)?;
            self.append(small_file, out)?;
            start = end;
        }
        Ok(())
    }

    /// Returns the number of rows in the file.
    pub fn rows(&self) -> u64 {
        self.groups.iter().map(|(_, group)| group.num_rows() as u64).sum()
    }

    /// Returns the run number of the last rows, from the statistics of the last column.
    pub fn last_run(&self) -> Option<u64> {
        let (_, group) = self.groups.last()?;
        let Statistics::Int64(runs) = group.columns().last()?.statistics()? else { return None };
        runs.max_opt().map(|&run| run as u64)
    }

    /// Moves whole row groups from `buffer` to the file. Also saves the remaining rows in the `.tail` file,
    /// at most once per [`TAIL_PERIOD`].
    pub fn write(&mut self, buffer: &mut RowBuffer, out: &mut Appender) -> io::Result<()> {
        while buffer.len() >= GROUP_ROWS {
            self.write_group(buffer, GROUP_ROWS, out)?;
        }
        match &mut self.tail {
            Some(tail) if buffer.len() > tail.rows && tail.saved_at.elapsed() >= TAIL_PERIOD => {
                tail.save(buffer, self.end, out.reserve_bytes)
            }
            _ => Ok(()),
        }
    }

    /// Writes the remaining rows if possible, and the footer in any case. More rows can be appended
    /// afterwards, unless the output is a pipe or the like.
    pub fn finish(&mut self, buffer: &mut RowBuffer, out: &mut Appender) -> io::Result<()> {
        let mut written = Ok(());
        // The buffered rows were accepted while the disk had room, so they may use half of the disk space
        // that is held in reserve.
        let reserve_bytes = out.reserve_bytes;
        out.reserve_bytes /= 2;
        while written.is_ok() && buffer.len() > 0 {
            written = self.write_group(buffer, buffer.len().min(GROUP_ROWS), out);
        }
        out.reserve_bytes = reserve_bytes;
        self.remove_tail()?;
        // A file with no footer is unreadable, so on a full disk the last groups are dropped to make room for
        // it.
        while let Err(error) = self.write_footer(out) {
            let Some((start, _)) = self.groups.pop_if(|_| self.tail.is_some()) else { return Err(error) };
            self.end = start;
            written = written.and(Err(error));
        }
        written
    }

    fn write_group(&mut self, buffer: &mut RowBuffer, rows: usize, out: &mut Appender) -> io::Result<()> {
        self.append(buffer.parquet(0..rows)?, out)?;
        buffer.discard(rows);
        self.remove_tail()
    }

    fn append(&mut self, small_file: Vec<u8>, out: &mut Appender) -> io::Result<()> {
        out.truncate(self.end)?;
        out.append(&segment(&small_file))?;
        self.list_segment(&metadata(small_file)?, out.length())
    }

    /// Adds the row group of the file's next segment to `groups`. The group's offsets are relative to the
    /// segment, so they are converted to offsets in the table's file.
    fn list_segment(&mut self, segment: &ParquetMetaData, end: u64) -> io::Result<()> {
        let start = std::mem::replace(&mut self.end, end);
        let shift = (start + SEGMENT_HEADER_BYTES) as i64;
        for group in segment.row_groups() {
            // Only one copy of the schema is kept, however many groups there are.
            let mut moved = RowGroupMetaData::builder(self.file_info.schema_descr_ptr())
                .set_num_rows(group.num_rows())
                .set_total_byte_size(group.total_byte_size())
                .set_file_offset(group.file_offset().unwrap_or(0) + shift);
            for column in group.columns() {
                let offset = column.data_page_offset() + shift;
                moved = moved
                    .add_column_metadata(column.clone().into_builder().set_data_page_offset(offset).build()?);
            }
            self.groups.push((start, moved.build()?));
        }
        Ok(())
    }

    fn write_footer(&self, out: &mut Appender) -> io::Result<()> {
        let groups = self.groups.iter().map(|(_, group)| group.clone()).collect();
        let mut footer = Vec::new();
        ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(self.file_info.clone(), groups))
            .finish()?;
        out.truncate(self.end)?;
        // The reserved disk space exists for footers, so this write may use all of it.
        let reserve_bytes = std::mem::take(&mut out.reserve_bytes);
        let written = out.append(&footer);
        out.reserve_bytes = reserve_bytes;
        written
    }

    fn remove_tail(&mut self) -> io::Result<()> {
        let Some(tail) = &mut self.tail else { return Ok(()) };
        tail.out = None;
        tail.rows = 0;
        match fs::remove_file(&tail.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

fn metadata(small_file: Vec<u8>) -> io::Result<ParquetMetaData> {
    Ok(ParquetMetaDataReader::new().parse_and_finish(&bytes::Bytes::from(small_file))?)
}

impl Tail {
    fn new(table: &Path) -> Self {
        Self { path: tail_path(table), out: None, rows: 0, saved_at: Instant::now() }
    }

    /// Appends to the tail file the rows of `buffer` that have not been saved yet. `table_length` is the
    /// offset at which the row groups end in the table's main file.
    fn save(&mut self, buffer: &RowBuffer, table_length: u64, reserve_bytes: u64) -> io::Result<()> {
        self.saved_at = Instant::now();
        let out = match &mut self.out {
            Some(out) => out,
            none => match File::create(&self.path) {
                // The table has been removed with its directory. The table engine detects that at its next
                // check.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                file => none.insert(Appender::to_file(file?)?),
            },
        };
        out.reserve_bytes = reserve_bytes;
        if out.length() == 0 {
            out.append(&table_length.to_le_bytes())?;
        }
        out.append(&segment(&buffer.parquet(self.rows..buffer.len())?))?;
        self.rows = buffer.len();
        Ok(())
    }
}
