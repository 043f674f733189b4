//! Reads rows from any part of a Parquet table, and decodes only the pages that hold them. A table that has
//! no footer yet is read through its segments and its tail file, and is not repaired.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::SerializedPageReader;

use super::super::crash_safe_parquet::{MAGIC, SEGMENT_HEADER_BYTES, TRAILER_BYTES, read_segment};
use super::parquet_bytes::ParquetBytes;
use super::{Row, Rows, Table, damaged};

/// The longest footer that is decoded. A table with a longer one is read through its segments.
const MAX_FOOTER_BYTES: u64 = 4 << 20;
/// The most segments that are listed. Full row groups in this many segments have 17 billion rows.
const MAX_SEGMENTS: usize = 1 << 16;
/// The most rows in one row group. The table engines write a sixteenth of this.
const MAX_GROUP_ROWS: i64 = 1 << 22;
/// A cell of text is cut to this length.
const MAX_TEXT_BYTES: usize = 256;

/// Where a row group's description is.
enum Description {
    Footer(Box<RowGroupMetaData>),
    /// In the segment at this offset. It is decoded again when it is needed, to keep the list small.
    Segment(u64),
}

struct Group {
    file: Arc<File>,
    description: Description,
    /// The index, in the table, of the row after the group's last.
    end: u64,
}

pub struct ParquetTable {
    columns: Row,
    groups: Vec<Group>,
}

fn read_footer(file: &File) -> Option<ParquetMetaData> {
    let trailer_start = file.metadata().ok()?.len().checked_sub(TRAILER_BYTES)?;
    let mut trailer = [[0; 4]; 2];
    file.read_exact_at(trailer.as_flattened_mut(), trailer_start).ok().filter(|()| trailer[1] == *MAGIC)?;
    let length = Some(u32::from_le_bytes(trailer[0]).into()).filter(|&bytes| bytes <= MAX_FOOTER_BYTES)?;
    let mut footer = vec![0; length as usize];
    file.read_exact_at(&mut footer, trailer_start.checked_sub(length)?).ok()?;
    ParquetMetaDataReader::decode_metadata(&footer).ok()
}

/// Whether a footer is the table's own. An unfinished table ends with the footer of its last segment, which
/// lists at most one row group, and counts offsets from the start of that segment.
fn is_whole_table(footer: &ParquetMetaData, has_segments: bool) -> bool {
    !has_segments || footer.num_row_groups() > 1
}

impl ParquetTable {
    pub fn open(file: File, tail: Option<File>) -> io::Result<Self> {
        let file = Arc::new(file);
        let first_segment = read_segment(&file, MAGIC.len() as u64);
        let footer = read_footer(&file).filter(|footer| is_whole_table(footer, first_segment.is_some()));
        let schema = footer.as_ref().or(first_segment.as_ref().map(|(schema, _)| schema));
        let schema = schema.ok_or_else(|| damaged("its list of row groups is missing or damaged"))?;
        let columns = schema.file_metadata().schema_descr().columns();
        let mut table =
            Self { columns: columns.iter().map(|column| column.name().to_owned()).collect(), groups: vec![] };
        if let Some(footer) = &footer {
            for group in footer.row_groups() {
                table.add_group(&file, Description::Footer(group.clone().into()), group.num_rows())?;
            }
        } else if let Some((_, start)) = first_segment {
            let end = table.add_segments(&file, start)?;
            // If the table has grown since the tail file was started, it already has that file's rows.
            let mut table_length = [0; 8];
            if let Some(tail) = tail
                && tail.read_exact_at(&mut table_length, 0).is_ok()
                && u64::from_le_bytes(table_length) == end
            {
                table.add_segments(&Arc::new(tail), table_length.len() as u64)?;
            }
        }
        Ok(table)
    }

    fn add_group(&mut self, file: &Arc<File>, description: Description, rows: i64) -> io::Result<()> {
        if !(0..=MAX_GROUP_ROWS).contains(&rows) {
            return Err(damaged(format!("one of its row groups claims {rows} rows")));
        }
        self.groups.push(Group { file: Arc::clone(file), description, end: self.end() + rows as u64 });
        Ok(())
    }

    /// Lists the row groups of the segments from the offset `start` on, and returns where they end.
    fn add_segments(&mut self, file: &Arc<File>, mut start: u64) -> io::Result<u64> {
        while let Some((segment, end)) = read_segment(file, start) {
            if self.groups.len() == MAX_SEGMENTS {
                return Err(io::Error::other(format!("it has more than {MAX_SEGMENTS} row groups")));
            }
            let rows = segment.row_groups().first().map_or(0, RowGroupMetaData::num_rows);
            self.add_group(file, Description::Segment(start), rows)?;
            start = end;
        }
        Ok(start)
    }
}

impl Group {
    /// Reads `count` rows, after skipping `skip`.
    fn read(&self, skip: usize, count: usize) -> Result<Vec<Row>> {
        let (metadata, start) = match &self.description {
            Description::Footer(metadata) => ((**metadata).clone(), 0),
            Description::Segment(start) => {
                let found = read_segment(&self.file, *start)
                    .and_then(|(segment, _)| segment.row_groups().first().cloned());
                (found.ok_or_else(|| general("a row group is gone"))?, start + SEGMENT_HEADER_BYTES)
            }
        };
        let bytes = Arc::new(ParquetBytes { file: Arc::clone(&self.file), start });
        let mut rows = vec![Row::new(); count];
        for column in metadata.columns() {
            let offsets = [column.data_page_offset(), column.dictionary_page_offset().unwrap_or(0)];
            if offsets.iter().any(|&offset| offset < 0) || column.compressed_size() < 0 {
                return Err(general("a column's place is negative"));
            }
            if column.column_descr().max_rep_level() > 0 || column.column_descr().max_def_level() > 1 {
                return Err(general("a column is nested"));
            }
            let pages =
                SerializedPageReader::new(Arc::clone(&bytes), column, metadata.num_rows() as usize, None)?;
            let reader = get_column_reader(column.column_descr_ptr(), Box::new(pages));
            for (row, cell) in rows.iter_mut().zip(read_column(reader, skip, count)?) {
                row.push(cell);
            }
        }
        Ok(rows)
    }
}

fn general(why: &str) -> ParquetError {
    ParquetError::General(why.to_owned())
}

/// Reads cells of one column, as the text that a CSV table has for them.
fn read_column(reader: ColumnReader, skip: usize, count: usize) -> Result<Vec<String>> {
    match reader {
        ColumnReader::Int64ColumnReader(reader) => read_cells(reader, skip, count, i64::to_string),
        ColumnReader::FloatColumnReader(reader) => {
            read_cells(
                reader,
                skip,
                count,
                |value| {
                    if value.is_nan() { String::new() } else { value.to_string() }
                },
            )
        }
        ColumnReader::DoubleColumnReader(reader) => {
            read_cells(reader, skip, count, |value| format!("{value:?}"))
        }
        ColumnReader::ByteArrayColumnReader(reader) => read_cells(reader, skip, count, |text| {
            String::from_utf8_lossy(&text.data()[..text.len().min(MAX_TEXT_BYTES)]).into_owned()
        }),
        _ => Err(general("a column has a type that the table engines do not write")),
    }
}

fn read_cells<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    skip: usize,
    count: usize,
    format: impl Fn(&T::T) -> String,
) -> Result<Vec<String>> {
    let mut are_present = Vec::new();
    let mut values = Vec::new();
    reader.skip_records(skip)?;
    if reader.read_records(count, Some(&mut are_present), None, &mut values)?.0 != count {
        return Err(general("a column ends early"));
    }
    // A column in which no value can be missing has no such list.
    are_present.resize(count, 1);
    let mut cells = values.iter().map(format);
    let cell = |&is_present: &i16| if is_present == 0 { None } else { cells.next() };
    Ok(are_present.iter().map(cell).map(Option::unwrap_or_default).collect())
}

impl Table for ParquetTable {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn end(&self) -> u64 {
        self.groups.last().map_or(0, |group| group.end)
    }

    fn counts_rows(&self) -> bool {
        true
    }

    fn read(&self, position: u64, count: usize) -> io::Result<Rows> {
        let end = self.end().min(position + count as u64);
        let mut rows = Vec::new();
        let mut next = position;
        while next < end {
            let index = self.groups.partition_point(|group| group.end <= next);
            let first = index.checked_sub(1).map_or(0, |before| self.groups[before].end);
            let group = &self.groups[index];
            let until = group.end.min(end);
            let read = group.read((next - first) as usize, (until - next) as usize);
            let unreadable = |why| format!("rows {} to {until} cannot be read ({why})", next + 1);
            rows.extend(read.map_err(|why| damaged(unreadable(why)))?);
            next = until;
        }
        Ok(Rows { rows, next })
    }

    fn step_back(&self, position: u64, count: usize) -> io::Result<u64> {
        Ok(position.saturating_sub(count as u64))
    }
}
