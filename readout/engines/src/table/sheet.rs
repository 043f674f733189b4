//! A table on its way to a CSV or Parquet file.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::data_type::{ByteArray, ByteArrayType, FloatType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use super::Format;
use crate::data::{Event, State};

/// The columns that follow the integers once an actor has marked events: one more integer, reals, and text.
pub const MARKS: [&str; 5] = ["multiplicity", "energy_gev", "x", "y", "class"];

/// The version of the tables' columns, which Parquet files carry.
const VERSION: &str = "1";

const GROUP_ROWS: usize = 1 << 18;

/// A writer that keeps the length and the CRC-32 of what passes through it.
pub struct Summed {
    out: Box<dyn Write + Send>,
    pub bytes: u64,
    pub checksum: crc32fast::Hasher,
}

impl Write for Summed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.bytes += written as u64;
        self.checksum.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

enum Body {
    Csv { text: Vec<u8>, out: Summed },
    Parquet { columns: Columns, file: Box<SerializedFileWriter<Summed>> },
}

#[derive(Default)]
struct Columns {
    integers: Vec<Vec<i64>>,
    reals: [Vec<f32>; 3],
    classes: Vec<State>,
}

pub struct Sheet {
    body: Body,
    width: usize,
    has_marks: bool,
    pub rows: u64,
}

impl Sheet {
    pub fn new(
        format: Format,
        names: &[&str],
        has_marks: bool,
        out: Box<dyn Write + Send>,
    ) -> io::Result<Self> {
        let out = Summed { out, bytes: 0, checksum: crc32fast::Hasher::new() };
        let (width, names) = (names.len(), [names, if has_marks { &MARKS } else { &[] }].concat());
        let integers = width + usize::from(has_marks);
        let body = match format {
            Format::Csv => Body::Csv { text: (names.join(",") + "\n").into(), out },
            Format::Parquet => {
                let field = |(index, name): (usize, &&str)| match index.checked_sub(integers) {
                    None => format!("required int64 {name}; "),
                    Some(0..3) => format!("required float {name}; "),
                    Some(_) => format!("required binary {name} (UTF8); "),
                };
                let fields: String = names.iter().enumerate().map(field).collect();
                let schema = parse_message_type(&format!("message table {{ {fields}}}"))?;
                let version = KeyValue::new("readout_table_version".into(), VERSION.to_owned());
                let mut properties = WriterProperties::builder()
                    .set_dictionary_enabled(false)
                    .set_compression(Compression::SNAPPY)
                    .set_key_value_metadata(Some(vec![version]));
                // Times rise slowly and the other integers are narrow, so differences pack into few bits.
                for &name in &names[..integers] {
                    properties = properties.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
                }
                let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()))?;
                let columns = Columns { integers: vec![Vec::new(); integers], ..Columns::default() };
                Body::Parquet { columns, file: Box::new(file) }
            }
        };
        Ok(Self { body, width, has_marks, rows: 0 })
    }

    /// Adds a row in memory, with the marks of `event`. What the sheet has no column for is left out.
    #[inline]
    pub fn push(&mut self, fields: &[i64], event: Option<&Event<'_>>) {
        self.rows += 1;
        let event = event.filter(|_| self.has_marks);
        let fields = &fields[..self.width];
        match &mut self.body {
            Body::Csv { text, .. } => {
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
                text.push(b'\n');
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
            }
        }
    }

    /// The text that has not been written yet.
    pub fn unwritten_csv(self) -> Option<String> {
        if let Body::Csv { text, .. } = self.body { String::from_utf8(text).ok() } else { None }
    }

    /// Writes what is worth writing. CSV goes out at once, for whoever is watching.
    pub fn write(&mut self) -> io::Result<()> {
        self.write_groups(GROUP_ROWS)
    }

    /// Parquet's row groups have exactly `group_rows`, so that the file does not depend on batch edges.
    fn write_groups(&mut self, group_rows: usize) -> io::Result<()> {
        match &mut self.body {
            Body::Csv { text, out } => {
                out.write_all(text)?;
                text.clear();
                out.flush()?;
            }
            Body::Parquet { columns, file } => {
                while columns.integers[0].len() >= group_rows {
                    let mut group = file.next_row_group()?;
                    for values in &mut columns.integers {
                        write_column::<Int64Type>(&mut group, values, group_rows)?;
                    }
                    if self.has_marks {
                        for values in &mut columns.reals {
                            write_column::<FloatType>(&mut group, values, group_rows)?;
                        }
                        write_classes(&mut group, &mut columns.classes, group_rows)?;
                    }
                    group.close()?;
                }
            }
        }
        Ok(())
    }

    pub fn close(mut self) -> io::Result<Summed> {
        self.write()?;
        self.write_groups((self.rows as usize % GROUP_ROWS).max(1))?;
        match self.body {
            Body::Csv { out, .. } => Ok(out),
            Body::Parquet { file, .. } => Ok(file.into_inner()?),
        }
    }
}

/// Moves the first `rows` of `values` into the group's next column.
fn write_column<T: parquet::data_type::DataType>(
    group: &mut SerializedRowGroupWriter<'_, Summed>,
    values: &mut Vec<T::T>,
    rows: usize,
) -> io::Result<()> {
    let mut column = group.next_column()?.ok_or(io::ErrorKind::InvalidData)?;
    column.typed::<T>().write_batch(&values[..rows], None, None)?;
    values.drain(..rows);
    Ok(column.close()?)
}

/// The same for names. They pass through one short list of texts, of which few need change from turn to turn.
fn write_classes(
    group: &mut SerializedRowGroupWriter<'_, Summed>,
    classes: &mut Vec<State>,
    rows: usize,
) -> io::Result<()> {
    const TURN: usize = 1024;
    let mut column = group.next_column()?.ok_or(io::ErrorKind::InvalidData)?;
    let (mut listed, mut texts) = (vec![None; TURN], vec![ByteArray::new(); TURN]);
    for turn in classes[..rows].chunks(TURN) {
        for ((class, listed), text) in turn.iter().zip(&mut listed).zip(&mut texts) {
            if listed.replace(class) != Some(class) {
                *text = class.as_str().into();
            }
        }
        column.typed::<ByteArrayType>().write_batch(&texts[..turn.len()], None, None)?;
    }
    classes.drain(..rows);
    Ok(column.close()?)
}
