//! A table of integers on its way to a CSV or Parquet file.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::data_type::Int64Type;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::Format;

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
    Parquet { columns: Vec<Vec<i64>>, file: Box<SerializedFileWriter<Summed>> },
}

pub struct Sheet {
    body: Body,
    width: usize,
    pub rows: u64,
}

impl Sheet {
    pub fn new(format: Format, names: &[&str], out: Box<dyn Write + Send>) -> io::Result<Self> {
        let out = Summed { out, bytes: 0, checksum: crc32fast::Hasher::new() };
        let body = match format {
            Format::Csv => Body::Csv { text: (names.join(",") + "\n").into(), out },
            Format::Parquet => {
                let fields: String = names.iter().map(|name| format!("required int64 {name}; ")).collect();
                let schema = parse_message_type(&format!("message table {{ {fields}}}"))?;
                // Times rise slowly and the other columns are narrow, so differences pack into few bits.
                let properties = WriterProperties::builder()
                    .set_dictionary_enabled(false)
                    .set_encoding(Encoding::DELTA_BINARY_PACKED)
                    .set_compression(Compression::SNAPPY)
                    .set_key_value_metadata(Some(vec![KeyValue::new(
                        "readout_table_version".into(),
                        VERSION.to_owned(),
                    )]));
                let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()))?;
                Body::Parquet { columns: vec![Vec::new(); names.len()], file: Box::new(file) }
            }
        };
        Ok(Self { body, width: names.len(), rows: 0 })
    }

    /// Adds a row in memory. Fields beyond the sheet's columns are left out.
    #[inline]
    pub fn push(&mut self, fields: &[i64]) {
        self.rows += 1;
        match &mut self.body {
            Body::Csv { text, .. } => {
                for &field in &fields[..self.width] {
                    text.extend_from_slice(itoa::Buffer::new().format(field).as_bytes());
                    text.push(b',');
                }
                text.pop();
                text.push(b'\n');
            }
            Body::Parquet { columns, .. } => {
                columns.iter_mut().zip(fields).for_each(|(column, &field)| column.push(field))
            }
        }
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
                while columns[0].len() >= group_rows {
                    let mut group = file.next_row_group()?;
                    for values in columns.iter_mut() {
                        let mut column = group.next_column()?.ok_or(io::ErrorKind::InvalidData)?;
                        column.typed::<Int64Type>().write_batch(&values[..group_rows], None, None)?;
                        column.close()?;
                        values.drain(..group_rows);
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
