//! Rows in memory, and their encoding as CSV or Parquet.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::data_type::{ByteArray, ByteArrayType, FloatType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::TypePtr;
use readout_data::{Event, State};

use super::Format;

/// The columns that follow the integers once an actor has marked events: one more integer, reals, and text.
pub const MARKS: [&str; 5] = ["multiplicity", "energy_gev", "x", "y", "class"];

/// The last column.
const RUN: &str = "run";

/// The version of the tables' columns, which Parquet files carry.
const VERSION: &str = "2";

enum Body {
    Csv {
        heading: String,
        text: Vec<u8>,
        /// What ends each row.
        ending: String,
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
    runs: Vec<i64>,
}

pub struct Sheet {
    body: Body,
    width: usize,
    has_marks: bool,
    /// The value of the `run` column, if there is one.
    run: Option<i64>,
    rows: usize,
}

impl Sheet {
    pub fn new(format: Format, names: &[&str], has_marks: bool, has_run: bool) -> io::Result<Self> {
        let width = names.len();
        let integers = width + usize::from(has_marks);
        let names =
            [names, if has_marks { &MARKS } else { &[] }, if has_run { &[RUN] } else { &[] }].concat();
        let body = match format {
            Format::Csv => {
                Body::Csv { heading: names.join(",") + "\n", text: Vec::new(), ending: "\n".into() }
            }
            Format::Parquet => parquet_body(&names, integers)?,
        };
        Ok(Self { body, width, has_marks, run: has_run.then_some(0), rows: 0 })
    }

    /// Says which run the next rows are from.
    pub fn set_run(&mut self, run: u64) {
        self.run = Some(run as i64);
        if let Body::Csv { ending, .. } = &mut self.body {
            *ending = format!(",{run}\n");
        }
    }

    /// The rows that it holds.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Adds a row, with the marks of `event`. What the sheet has no column for is left out.
    #[inline]
    pub fn push(&mut self, fields: &[i64], event: Option<&Event<'_>>) {
        self.rows += 1;
        let event = event.filter(|_| self.has_marks);
        let fields = &fields[..self.width];
        match &mut self.body {
            Body::Csv { text, ending, .. } => {
                let reals = event.into_iter().flat_map(|event| [event.energy_gev, event.x, event.y]);
                fields.iter().copied().chain(event.map(|event| event.multiplicity.into())).for_each(
                    |field| {
                        text.extend_from_slice(itoa::Buffer::new().format(field).as_bytes());
                        text.push(b',');
                    },
                );
                for real in reals {
                    // A vector takes every write. What was not measured is left empty.
                    let _ = if real.is_nan() { write!(text, ",") } else { write!(text, "{real},") };
                }
                match event {
                    Some(event) => text.extend_from_slice(event.state().as_bytes()),
                    None => drop(text.pop()),
                }
                text.extend_from_slice(ending.as_bytes());
            }
            Body::Parquet { columns, .. } => {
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
                columns.runs.extend(self.run);
            }
        }
    }

    /// A table of no rows: a line of CSV, or a whole Parquet file.
    pub fn heading(&self) -> io::Result<Vec<u8>> {
        match &self.body {
            Body::Csv { heading, .. } => Ok(heading.clone().into()),
            Body::Parquet { .. } => self.parquet(0..0),
        }
    }

    /// Every row as CSV, or nothing for Parquet.
    pub fn csv(&self) -> &[u8] {
        if let Body::Csv { text, .. } = &self.body { text } else { &[] }
    }

    /// Some rows as a whole Parquet file of one row group, or nothing for CSV.
    pub fn parquet(&self, rows: Range<usize>) -> io::Result<Vec<u8>> {
        let Body::Parquet { schema, properties, columns } = &self.body else { return Ok(Vec::new()) };
        let mut file = SerializedFileWriter::new(Vec::new(), Arc::clone(schema), Arc::clone(properties))?;
        if !rows.is_empty() {
            let mut group = file.next_row_group()?;
            for values in &columns.integers {
                write_column::<Int64Type>(&mut group, &values[rows.clone()])?;
            }
            if self.has_marks {
                for values in &columns.reals {
                    write_column::<FloatType>(&mut group, &values[rows.clone()])?;
                }
                write_classes(&mut group, &columns.classes[rows.clone()])?;
            }
            if self.run.is_some() {
                write_column::<Int64Type>(&mut group, &columns.runs[rows])?;
            }
            group.close()?;
        }
        Ok(file.into_inner()?)
    }

    /// Forgets the first `rows`. For CSV that must be all of them.
    pub fn discard(&mut self, rows: usize) {
        fn drain<T>(values: &mut Vec<T>, rows: usize) {
            values.drain(..rows.min(values.len()));
        }
        self.rows -= rows;
        match &mut self.body {
            Body::Csv { text, .. } => text.clear(),
            Body::Parquet { columns: Columns { integers, reals, classes, runs }, .. } => {
                integers.iter_mut().chain([runs]).for_each(|values| drain(values, rows));
                reals.iter_mut().for_each(|values| drain(values, rows));
                drain(classes, rows);
            }
        }
    }
}

/// `names` start with so many `integers`.
fn parquet_body(names: &[&str], integers: usize) -> io::Result<Body> {
    let version = KeyValue::new("readout_table_version".into(), VERSION.to_owned());
    let mut properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_compression(Compression::SNAPPY)
        // Indexes of pages hold offsets, which would be wrong once the row group is in the table's file.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(vec![version]));
    let mut fields = String::new();
    for (index, &name) in names.iter().enumerate() {
        fields += &if index < integers || name == RUN {
            // Times rise slowly and the other integers are narrow, so differences pack into few bits.
            properties = properties.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
            format!("required int64 {name}; ")
        } else if index < integers + 3 {
            format!("required float {name}; ")
        } else {
            format!("required binary {name} (UTF8); ")
        };
    }
    Ok(Body::Parquet {
        schema: Arc::new(parse_message_type(&format!("message table {{ {fields}}}"))?),
        properties: Arc::new(properties.build()),
        columns: Columns { integers: vec![Vec::new(); integers], ..Columns::default() },
    })
}

/// Writes the group's next column.
fn write_column<T: parquet::data_type::DataType>(
    group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    values: &[T::T],
) -> io::Result<()> {
    let mut column = group.next_column()?.ok_or(io::ErrorKind::InvalidData)?;
    column.typed::<T>().write_batch(values, None, None)?;
    Ok(column.close()?)
}

/// The same for names. They pass through one short list of texts, of which few need change from turn to turn.
fn write_classes(group: &mut SerializedRowGroupWriter<'_, Vec<u8>>, classes: &[State]) -> io::Result<()> {
    const TURN: usize = 1024;
    let mut column = group.next_column()?.ok_or(io::ErrorKind::InvalidData)?;
    let mut listed = vec![None; TURN];
    let mut texts = vec![ByteArray::new(); TURN];
    for turn in classes.chunks(TURN) {
        for ((class, listed), text) in turn.iter().zip(&mut listed).zip(&mut texts) {
            if listed.replace(class) != Some(class) {
                *text = class.as_str().into();
            }
        }
        column.typed::<ByteArrayType>().write_batch(&texts[..turn.len()], None, None)?;
    }
    Ok(column.close()?)
}
