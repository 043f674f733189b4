//! A buffer of table rows, and their encoding as CSV or Parquet.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, FloatType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::TypePtr;
use readout_data::{Cell, Column, ColumnKind, Event, Hits, State};

use super::parquet_integers::write_integers;
use super::{Format, hit_rows};

/// The extra columns that follow a table's integer columns if an earlier actor sets events' states. The first
/// is an integer, the next three are floats, and the last is text.
pub const CLASSIFY_COLUMNS: [&str; 5] = ["multiplicity", "energy_gev", "x", "y", "class"];

/// The name of the last column.
const RUN: &str = "run";

/// The version of the tables' column layout, which is stored in the metadata of Parquet files.
const VERSION: &str = "2";

enum Encoded {
    Csv {
        header: String,
        text: Vec<u8>,
        /// The end of every row: the run number, if there is a `run` column, and a newline.
        row_end: String,
    },
    Parquet {
        schema: TypePtr,
        properties: WriterPropertiesPtr,
        columns: Columns,
    },
}

#[derive(Default)]
struct Columns {
    integers: Vec<Vec<i64>>,
    reals: [Vec<f32>; 3],
    classes: Vec<State>,
    added: Vec<Vec<Cell>>,
    runs: Vec<i64>,
}

/// The rows of a table that have not been written yet.
pub struct RowBuffer {
    encoded: Encoded,
    /// The number of integer columns, without [`CLASSIFY_COLUMNS`] and `run`.
    width: usize,
    is_classified: bool,
    /// The columns that engines have added. They come just before `run`.
    added: Vec<Column>,
    /// The value of the `run` column, if there is one.
    run: Option<i64>,
    rows: usize,
}

impl RowBuffer {
    pub fn new(
        format: Format,
        names: &[&str],
        is_classified: bool,
        added: &[Column],
        has_run: bool,
    ) -> io::Result<Self> {
        let width = names.len();
        let integers = width + usize::from(is_classified);
        let mut names = [names, if is_classified { &CLASSIFY_COLUMNS } else { &[] }].concat();
        names.extend(added.iter().map(|column| &*column.name).chain(has_run.then_some(RUN)));
        let encoded = match format {
            Format::Csv => {
                Encoded::Csv { header: names.join(",") + "\n", text: Vec::new(), row_end: "\n".into() }
            }
            Format::Parquet => parquet_columns(&names, integers, added)?,
        };
        Ok(Self { encoded, width, is_classified, added: added.to_vec(), run: has_run.then_some(0), rows: 0 })
    }

    /// Sets the run number of the rows that are added from now on.
    pub fn set_run(&mut self, run: u64) {
        self.run = Some(run as i64);
        if let Encoded::Csv { row_end, .. } = &mut self.encoded {
            *row_end = format!(",{run}\n");
        }
    }

    /// Returns the number of buffered rows.
    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn added_columns(&self) -> &[Column] {
        &self.added
    }

    /// Adds a row. Values for which the table has no column are ignored.
    #[inline]
    pub fn push(&mut self, fields: &[i64]) {
        self.push_event(fields, None, std::iter::empty());
    }

    /// Adds a row for each hit. The table must have the columns of a hit table.
    pub fn push_hits(&mut self, hits: &Hits) {
        self.rows += hits.len();
        match &mut self.encoded {
            Encoded::Csv { text, row_end, .. } => hit_rows::append_to_csv(hits, row_end, text),
            Encoded::Parquet { columns, .. } => {
                hit_rows::append_to_columns(hits, &mut columns.integers);
                self.run.iter().for_each(|&run| columns.runs.resize(self.rows, run));
            }
        }
    }

    /// Like [`Self::push`], and takes the values of [`CLASSIFY_COLUMNS`] from `event`. `added` has a cell for
    /// each added column.
    #[inline]
    pub fn push_event(
        &mut self,
        fields: &[i64],
        event: Option<&Event<'_>>,
        added: impl Iterator<Item = Cell>,
    ) {
        self.rows += 1;
        let event = event.filter(|_| self.is_classified);
        let fields = &fields[..self.width];
        match &mut self.encoded {
            Encoded::Csv { text, row_end, .. } => {
                let reals = event.into_iter().flat_map(|event| [event.energy_gev, event.x, event.y]);
                fields.iter().copied().chain(event.map(|event| event.multiplicity.into())).for_each(
                    |field| {
                        text.extend_from_slice(itoa::Buffer::new().format(field).as_bytes());
                        text.push(b',');
                    },
                );
                for real in reals {
                    // Writing to a vector cannot fail. A value that was not measured is left empty.
                    let _ = if real.is_nan() { write!(text, ",") } else { write!(text, "{real},") };
                }
                match event {
                    Some(event) => text.extend_from_slice(event.state().as_bytes()),
                    None => drop(text.pop()),
                }
                for (column, cell) in self.added.iter().zip(added) {
                    text.push(b',');
                    write_cell(cell, column.kind, text);
                }
                text.extend_from_slice(row_end.as_bytes());
            }
            Encoded::Parquet { columns, .. } => {
                columns.integers.iter_mut().zip(fields).for_each(|(column, &field)| column.push(field));
                if let Some(&Event { multiplicity, energy_gev, x, y, state, .. }) = event {
                    columns.integers[self.width].push(multiplicity.into());
                    columns
                        .reals
                        .iter_mut()
                        .zip([energy_gev, x, y])
                        .for_each(|(column, real)| column.push(real));
                    columns.classes.push(state);
                }
                columns.added.iter_mut().zip(added).for_each(|(column, cell)| column.push(cell));
                columns.runs.extend(self.run);
            }
        }
    }

    /// Returns the table with no rows: the header line for CSV, or a whole file for Parquet.
    pub fn header(&self) -> io::Result<Vec<u8>> {
        match &self.encoded {
            Encoded::Csv { header, .. } => Ok(header.clone().into()),
            Encoded::Parquet { .. } => self.parquet(0..0),
        }
    }

    /// Returns the buffered rows as CSV. Empty if the format is Parquet.
    pub fn csv(&self) -> &[u8] {
        if let Encoded::Csv { text, .. } = &self.encoded { text } else { &[] }
    }

    /// Encodes a range of the buffered rows as a whole Parquet file with one row group. Empty if the format
    /// is CSV.
    pub fn parquet(&self, rows: Range<usize>) -> io::Result<Vec<u8>> {
        let Encoded::Parquet { schema, properties, columns } = &self.encoded else { return Ok(Vec::new()) };
        let mut file = SerializedFileWriter::new(Vec::new(), Arc::clone(schema), Arc::clone(properties))?;
        if !rows.is_empty() {
            let descriptors = file.schema_descr().columns().to_vec();
            let mut group = file.next_row_group()?;
            for (column, values) in descriptors.iter().zip(&columns.integers) {
                write_integers(&mut group, Arc::clone(column), &values[rows.clone()])?;
            }
            if self.is_classified {
                for values in &columns.reals {
                    write_column::<FloatType>(&mut group, &values[rows.clone()])?;
                }
                write_classes(&mut group, &columns.classes[rows.clone()])?;
            }
            for (column, cells) in self.added.iter().zip(&columns.added) {
                let cells = cells[rows.clone()].iter();
                let real = |cell: &Cell| Some(cell.as_real()).filter(|value| !value.is_nan());
                match column.kind {
                    ColumnKind::Integer => {
                        write_optional::<Int64Type>(&mut group, cells.map(|cell| cell.as_integer()))?
                    }
                    ColumnKind::Real => write_optional::<DoubleType>(&mut group, cells.map(real))?,
                }
            }
            if let Some(column) = descriptors.last().filter(|_| self.run.is_some()) {
                write_integers(&mut group, Arc::clone(column), &columns.runs[rows])?;
            }
            group.close()?;
        }
        Ok(file.into_inner()?)
    }

    /// Removes the first `rows` buffered rows. For CSV, `rows` must be the number of all buffered rows.
    pub fn discard(&mut self, rows: usize) {
        fn drain<T>(values: &mut Vec<T>, rows: usize) {
            values.drain(..rows.min(values.len()));
        }
        self.rows -= rows;
        match &mut self.encoded {
            Encoded::Csv { text, .. } => text.clear(),
            Encoded::Parquet { columns: Columns { integers, reals, classes, added, runs }, .. } => {
                integers.iter_mut().chain([runs]).for_each(|values| drain(values, rows));
                reals.iter_mut().for_each(|values| drain(values, rows));
                added.iter_mut().for_each(|values| drain(values, rows));
                drain(classes, rows);
            }
        }
    }
}

/// Appends a cell as text. A missing value is left empty.
#[inline]
fn write_cell(cell: Cell, kind: ColumnKind, text: &mut Vec<u8>) {
    match kind {
        _ if cell.to_real(kind).is_nan() => {}
        ColumnKind::Integer => text.extend_from_slice(itoa::Buffer::new().format(cell.0).as_bytes()),
        // Writing to a vector cannot fail. With `{:?}`, a whole number keeps its `.0`, so readers take the
        // column for reals.
        ColumnKind::Real => drop(write!(text, "{:?}", cell.as_real())),
    }
}

/// Builds the Parquet schema and empty columns. The first `integers` of `names` are integer columns.
fn parquet_columns(names: &[&str], integers: usize, added: &[Column]) -> io::Result<Encoded> {
    let version = KeyValue::new("readout_table_version".into(), VERSION.to_owned());
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_compression(Compression::SNAPPY)
        // Write no page indexes: they hold offsets, which would be wrong once the row group is copied into
        // the table's file.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(vec![version]));
    let mut fields = String::new();
    for (index, &name) in names.iter().enumerate() {
        fields += &if index < integers || name == RUN {
            format!("required int64 {name}; ")
        } else if let Some(column) = added.iter().find(|column| *column.name == *name) {
            format!("optional {} {name}; ", if column.kind == ColumnKind::Real { "double" } else { "int64" })
        } else if index < integers + 3 {
            format!("required float {name}; ")
        } else {
            format!("required binary {name} (UTF8); ")
        };
    }
    Ok(Encoded::Parquet {
        schema: Arc::new(parse_message_type(&format!("message table {{ {fields}}}"))?),
        properties: Arc::new(properties.build()),
        columns: Columns {
            integers: vec![Vec::new(); integers],
            added: vec![Vec::new(); added.len()],
            ..Columns::default()
        },
    })
}

/// Writes `values` as the row group's next column.
fn write_column<T: parquet::data_type::DataType>(
    group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    values: &[T::T],
) -> io::Result<()> {
    let mut column = group.next_column()?.ok_or(io::ErrorKind::InvalidData)?;
    column.typed::<T>().write_batch(values, None, None)?;
    Ok(column.close()?)
}

/// Like [`write_column`], for a column in which values may be missing.
fn write_optional<T: parquet::data_type::DataType>(
    group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    values: impl Iterator<Item = Option<T::T>> + Clone,
) -> io::Result<()> {
    let are_present = Vec::from_iter(values.clone().map(|value| i16::from(value.is_some())));
    let mut column = group.next_column()?.ok_or(io::ErrorKind::InvalidData)?;
    column.typed::<T>().write_batch(&Vec::from_iter(values.flatten()), Some(&are_present), None)?;
    Ok(column.close()?)
}

/// Writes the events' state names as the row group's next column. One short list of strings is reused for
/// each chunk of events, and an entry is allocated again only if its state differs from the previous chunk's.
fn write_classes(group: &mut SerializedRowGroupWriter<'_, Vec<u8>>, classes: &[State]) -> io::Result<()> {
    const CHUNK_ROWS: usize = 1024;
    let mut column = group.next_column()?.ok_or(io::ErrorKind::InvalidData)?;
    let mut previous = vec![None; CHUNK_ROWS];
    let mut texts = vec![ByteArray::new(); CHUNK_ROWS];
    for chunk in classes.chunks(CHUNK_ROWS) {
        for ((class, previous), text) in chunk.iter().zip(&mut previous).zip(&mut texts) {
            if previous.replace(class) != Some(class) {
                *text = class.as_str().into();
            }
        }
        column.typed::<ByteArrayType>().write_batch(&texts[..chunk.len()], None, None)?;
    }
    Ok(column.close()?)
}
