//! Reads a small FITS binary table into memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::{Header, NumberType, invalid};

const MAX_BYTES: u64 = 16 << 20;

struct Column {
    name: String,
    /// The type of the column's numbers. `None` for text, bits, logical values, complex numbers and arrays of
    /// variable length.
    number: Option<NumberType>,
    has_bits: bool,
    /// The column's bytes within a row.
    bytes: std::ops::Range<usize>,
}

pub struct Table {
    name: String,
    columns: Vec<Column>,
    row_bytes: usize,
    data: Vec<u8>,
}

impl Table {
    /// Reads the data of the table that `header` describes.
    pub fn read(file: &File, header: &Header) -> io::Result<Self> {
        let name = header.text("EXTNAME").unwrap_or_default().to_owned();
        let offsets = header.data()?;
        if offsets.end - offsets.start > MAX_BYTES {
            return Err(invalid(format!("its {name} table is larger than {} MiB", MAX_BYTES >> 20)));
        }
        let mut columns = Vec::new();
        let mut row_bytes = 0;
        for index in header.indices("TFIELDS")? {
            let form = header.text(&format!("TFORM{index}")).unwrap_or_default();
            let (number, bytes) = parse_form(form).ok_or_else(|| {
                invalid(format!("its {name} table has a column of the unknown form {form:?}"))
            })?;
            let name = header.text(&format!("TTYPE{index}")).unwrap_or_default().to_owned();
            let has_bits = form.ends_with('X');
            columns.push(Column { name, number, has_bits, bytes: row_bytes..row_bytes + bytes });
            row_bytes += bytes;
        }
        if row_bytes == 0 || row_bytes != header.count("NAXIS1", usize::MAX)? {
            return Err(invalid(format!("the columns of its {name} table do not make up a row")));
        }
        let mut data = vec![0; (offsets.end - offsets.start) as usize];
        file.read_exact_at(&mut data, offsets.start)?;
        data.truncate(row_bytes.saturating_mul(header.count("NAXIS2", usize::MAX)?));
        Ok(Self { name, columns, row_bytes, data })
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.data.chunks_exact(self.row_bytes).map(|bytes| Row { table: self, bytes })
    }
}

pub struct Row<'a> {
    table: &'a Table,
    bytes: &'a [u8],
}

impl Row<'_> {
    fn cell(&self, name: &str) -> Option<(&Column, &[u8])> {
        let column = self.table.columns.iter().find(|column| column.name == name)?;
        Some((column, &self.bytes[column.bytes.clone()]))
    }

    pub fn has(&self, name: &str) -> bool {
        self.cell(name).is_some()
    }

    /// The numbers in the column `name`, which must hold exactly `count` of them.
    pub fn numbers(&self, name: &str, count: usize) -> io::Result<Vec<f64>> {
        match self.cell(name) {
            Some((Column { number: Some(number), .. }, bytes)) if bytes.len() == count * number.bytes() => {
                let mut values = Vec::new();
                number.decode(bytes, &mut values);
                Ok(values)
            }
            _ => {
                Err(invalid(format!("its {} table has no column {name} of {count} numbers", self.table.name)))
            }
        }
    }

    pub fn number(&self, name: &str) -> io::Result<f64> {
        Ok(self.numbers(name, 1)?[0])
    }

    pub fn pair(&self, name: &str) -> io::Result<[f64; 2]> {
        self.numbers(name, 2).map(|numbers| [numbers[0], numbers[1]])
    }

    /// The values in a column of bits, of logical values or of numbers.
    pub fn booleans(&self, name: &str) -> io::Result<Vec<bool>> {
        let missing = || invalid(format!("its {} table has no column {name}", self.table.name));
        let (column, bytes) = self.cell(name).ok_or_else(missing)?;
        let bits = |byte: &u8| [0, 1, 2, 3, 4, 5, 6, 7].map(|bit| byte << bit >= 0x80);
        Ok(match column.number {
            None if column.has_bits => bytes.iter().flat_map(bits).collect(),
            None => bytes.iter().map(|&byte| byte == b'T').collect(),
            Some(number) => bytes.chunks(number.bytes()).map(|it| it.iter().any(|&byte| byte != 0)).collect(),
        })
    }

    pub fn text(&self, name: &str) -> Option<String> {
        let text = self.cell(name)?.1.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(text.trim_ascii()).into_owned())
    }
}

/// Parses a column's `TFORM`, such as `2D`, into its number type and its width in bytes.
fn parse_form(form: &str) -> Option<(Option<NumberType>, usize)> {
    let (repeat, code) = form.split_at(form.find(|letter: char| !letter.is_ascii_digit())?);
    let repeat = if repeat.is_empty() { 1 } else { repeat.parse::<u32>().ok()? as usize };
    let number = match code.as_bytes()[0] {
        b'B' => NumberType::U8,
        b'I' => NumberType::I16,
        b'J' => NumberType::I32,
        b'K' => NumberType::I64,
        b'E' => NumberType::F32,
        b'D' => NumberType::F64,
        b'X' => return Some((None, repeat.div_ceil(8))),
        b'A' | b'L' => return Some((None, repeat)),
        b'C' | b'P' => return Some((None, 8 * repeat)),
        b'M' | b'Q' => return Some((None, 16 * repeat)),
        _ => return None,
    };
    Some((Some(number), repeat * number.bytes()))
}
