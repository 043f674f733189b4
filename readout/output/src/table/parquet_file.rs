//! A table's Parquet file, which can be finished after a crash, and added to.
//!
//! Parquet lists a file's row groups only in its footer, and allows any bytes between them. So each row group
//! is written as a *segment*: a mark, a length, and a small Parquet file that holds just that group. The
//! table's footer points into the segments, and can be made again by walking them. The first segment has no
//! rows.
//!
//! Row groups have a fixed size, so that a file does not depend on timing. Rows that are too few for one are
//! saved meanwhile in `NAME.parquet.tail`: the length of the file that they follow, and then more segments.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::statistics::Statistics;

use super::appender::Appender;
use super::sheet::Sheet;

pub const MAGIC: &[u8; 4] = b"PAR1";
/// Its last byte is the version of this layout.
const SEGMENT_MARK: &[u8; 8] = b"RDOTSEG1";
const SEGMENT_HEADER_BYTES: u64 = 16;
/// A footer's length, and the magic number.
const TRAILER_BYTES: u64 = 8;

const GROUP_ROWS: usize = 1 << 18;
const TAIL_PERIOD: Duration = Duration::from_secs(2);

/// What a file with the columns of `sheet` starts with.
pub fn heading(sheet: &Sheet) -> io::Result<Vec<u8>> {
    Ok([&MAGIC[..], &segment(&sheet.heading()?)].concat())
}

fn segment(small_file: &[u8]) -> Vec<u8> {
    [&SEGMENT_MARK[..], &(small_file.len() as u64).to_le_bytes(), small_file].concat()
}

fn tail_path(table: &Path) -> PathBuf {
    table.with_added_extension("tail")
}

/// The metadata of the segment at `start`, and its end, if a whole one is there.
fn read_segment(file: &File, start: u64) -> Option<(ParquetMetaData, u64)> {
    let mut header = [[0; 8]; 2];
    file.read_exact_at(header.as_flattened_mut(), start).ok().filter(|()| header[0] == *SEGMENT_MARK)?;
    let length = u64::from_le_bytes(header[1]);
    let end = (start + SEGMENT_HEADER_BYTES).checked_add(length)?;
    let mut trailer = [[0; 4]; 2];
    file.read_exact_at(trailer.as_flattened_mut(), end - TRAILER_BYTES)
        .ok()
        .filter(|()| trailer[1] == *MAGIC)?;
    let footer_bytes = Some(u64::from(u32::from_le_bytes(trailer[0]))).filter(|&bytes| bytes < length)?;
    let mut footer = vec![0; footer_bytes as usize];
    file.read_exact_at(&mut footer, end - TRAILER_BYTES - footer_bytes).ok()?;
    Some((ParquetMetaDataReader::decode_metadata(&footer).ok()?, end))
}

/// The account of the row groups in a table's file.
pub struct ParquetFile {
    /// The columns and the version.
    about: FileMetaData,
    /// Each with the start of its segment.
    groups: Vec<(u64, RowGroupMetaData)>,
    /// Of the last segment. Only the footer can follow.
    end: u64,
    /// `None` for a stream.
    tail: Option<Tail>,
}

struct Tail {
    path: PathBuf,
    out: Option<Appender>,
    /// How many of the sheet's rows it has.
    rows: usize,
    saved_at: Instant,
}

impl ParquetFile {
    /// Starts a table in `out`, which is at `path` unless it is a stream.
    pub fn create(out: &mut Appender, path: Option<&Path>, sheet: &Sheet) -> io::Result<Self> {
        out.start(heading(sheet)?)?;
        let about = metadata(sheet.heading()?)?.file_metadata().clone();
        let mut table = Self { about, groups: Vec::new(), end: out.length(), tail: path.map(Tail::new) };
        // One may be left from a table that was removed.
        table.remove_tail()?;
        Ok(table)
    }

    /// Takes up a table, and finishes it if a crash kept that from being done. It is `None` if the file has
    /// no segments.
    pub fn reopen(out: &mut Appender, path: &Path) -> io::Result<Option<Self>> {
        let Some((first, end)) = read_segment(out.file(), MAGIC.len() as u64) else { return Ok(None) };
        let about = first.file_metadata().clone();
        let mut table = Self { about, groups: Vec::new(), end, tail: Some(Tail::new(path)) };
        while let Some((segment, end)) = read_segment(out.file(), table.end) {
            table.enter(&segment, end)?;
        }
        if let Ok(tail) = File::open(tail_path(path)) {
            table.take_rows_of(&tail, out)?;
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

    fn take_rows_of(&mut self, tail: &File, out: &mut Appender) -> io::Result<()> {
        let mut follows = [0; 8];
        // Otherwise its rows have reached the file in a row group.
        if tail.read_exact_at(&mut follows, 0).is_err() || u64::from_le_bytes(follows) != self.end {
            return Ok(());
        }
        let mut start = follows.len() as u64;
        while let Some((_, end)) = read_segment(tail, start) {
            let mut small_file = vec![0; (end - start - SEGMENT_HEADER_BYTES) as usize];
            tail.read_exact_at(&mut small_file, start + SEGMENT_HEADER_BYTES)?;
            self.append(small_file, out)?;
            start = end;
        }
        Ok(())
    }

    /// The rows in the file.
    pub fn rows(&self) -> u64 {
        self.groups.iter().map(|(_, group)| group.num_rows() as u64).sum()
    }

    /// The run of its last rows, which is their last column.
    pub fn last_run(&self) -> Option<u64> {
        let (_, group) = self.groups.last()?;
        let Statistics::Int64(runs) = group.columns().last()?.statistics()? else { return None };
        runs.max_opt().map(|&run| run as u64)
    }

    /// Moves whole row groups from `sheet` to the file, and saves the other rows if it is time to.
    pub fn write(&mut self, sheet: &mut Sheet, out: &mut Appender) -> io::Result<()> {
        while sheet.len() >= GROUP_ROWS {
            self.write_group(sheet, GROUP_ROWS, out)?;
        }
        match &mut self.tail {
            Some(tail) if sheet.len() > tail.rows && tail.saved_at.elapsed() >= TAIL_PERIOD => {
                tail.save(sheet, self.end, out.reserve_bytes)
            }
            _ => Ok(()),
        }
    }

    /// Writes what is left of `sheet` if it can, and the footer in any case. More rows may follow in a file.
    pub fn finish(&mut self, sheet: &mut Sheet, out: &mut Appender) -> io::Result<()> {
        let mut written = Ok(());
        // These rows came while there was room for them, so they may have half of the reserve.
        let reserve_bytes = out.reserve_bytes;
        out.reserve_bytes /= 2;
        while written.is_ok() && sheet.len() > 0 {
            written = self.write_group(sheet, sheet.len().min(GROUP_ROWS), out);
        }
        out.reserve_bytes = reserve_bytes;
        self.remove_tail()?;
        // A file with no footer has no rows at all, so on a full disk the last groups make way for it.
        while let Err(error) = self.write_footer(out) {
            let Some((start, _)) = self.groups.pop_if(|_| self.tail.is_some()) else { return Err(error) };
            self.end = start;
            written = written.and(Err(error));
        }
        written
    }

    fn write_group(&mut self, sheet: &mut Sheet, rows: usize, out: &mut Appender) -> io::Result<()> {
        self.append(sheet.parquet(0..rows)?, out)?;
        sheet.discard(rows);
        self.remove_tail()
    }

    fn append(&mut self, small_file: Vec<u8>, out: &mut Appender) -> io::Result<()> {
        out.cut(self.end)?;
        out.append(&segment(&small_file))?;
        self.enter(&metadata(small_file)?, out.length())
    }

    /// Lists the row group of the segment that follows the others.
    fn enter(&mut self, segment: &ParquetMetaData, end: u64) -> io::Result<()> {
        let start = std::mem::replace(&mut self.end, end);
        let shift = (start + SEGMENT_HEADER_BYTES) as i64;
        for group in segment.row_groups() {
            // Only one copy of the schema is kept, however many groups there are.
            let mut moved = RowGroupMetaData::builder(self.about.schema_descr_ptr())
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
        ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(self.about.clone(), groups))
            .finish()?;
        out.cut(self.end)?;
        // This is what the reserve is for.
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

    /// Saves the rows of `sheet` that it lacks. They follow the first `follows` bytes of the table.
    fn save(&mut self, sheet: &Sheet, follows: u64, reserve_bytes: u64) -> io::Result<()> {
        self.saved_at = Instant::now();
        let out = match &mut self.out {
            Some(out) => out,
            none => match File::create(&self.path) {
                // The table has been removed with its directory, and its owner is about to notice.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                file => none.insert(Appender::to_file(file?)?),
            },
        };
        out.reserve_bytes = reserve_bytes;
        if out.length() == 0 {
            out.append(&follows.to_le_bytes())?;
        }
        out.append(&segment(&sheet.parquet(self.rows..sheet.len())?))?;
        self.rows = sheet.len();
        Ok(())
    }
}
