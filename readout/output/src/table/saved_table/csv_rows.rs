//! Reads rows from any part of a CSV table, without reading the rows before them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use super::{MAX_COLUMNS, Row, Rows, Table, damaged};

/// The longest row. A longer stretch with no line break is damage.
const MAX_ROW_BYTES: u64 = 16 << 10;
/// The most bytes that one call reads.
const MAX_READ_BYTES: u64 = 2 << 20;
/// The only cell of the row that stands for a damaged stretch.
const DAMAGED_ROW: &str = "(damaged)";

pub struct CsvTable {
    file: File,
    columns: Row,
    /// The offset of the first row in the file. Positions count from there.
    heading_bytes: u64,
    /// The position after the last whole row.
    end: u64,
}

/// Splits a line. The table engines write no quoted cells.
fn cells(line: &[u8]) -> Row {
    String::from_utf8_lossy(line.trim_ascii_end()).splitn(MAX_COLUMNS + 1, ',').map(str::to_owned).collect()
}

fn read_line(reader: impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    reader.take(MAX_ROW_BYTES).read_until(b'\n', &mut line)?;
    Ok(line)
}

impl CsvTable {
    pub fn open(file: File) -> io::Result<Self> {
        let heading = read_line(BufReader::new(&file))?;
        if !heading.ends_with(b"\n") || heading.trim_ascii_end().iter().any(u8::is_ascii_control) {
            return Err(damaged("it starts with neither a CSV heading nor Parquet's mark"));
        }
        let heading_bytes = heading.len() as u64;
        let end = file.metadata()?.len().saturating_sub(heading_bytes);
        let mut table = Self { file, columns: cells(&heading), heading_bytes, end };
        // The last row may be half written, by a crash or by a run that is still open.
        let last_bytes = table.bytes_before(end, MAX_ROW_BYTES)?;
        let unfinished_bytes = last_bytes.iter().rev().take_while(|&&byte| byte != b'\n').count() as u64;
        table.end -= unfinished_bytes;
        Ok(table)
    }

    fn bytes_before(&self, position: u64, most: u64) -> io::Result<Vec<u8>> {
        let length = position.min(most);
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, self.heading_bytes + position - length)?;
        Ok(bytes)
    }
}

impl Table for CsvTable {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn end(&self) -> u64 {
        self.end
    }

    fn counts_rows(&self) -> bool {
        false
    }

    fn read(&self, position: u64, count: usize) -> io::Result<Rows> {
        // Reading starts one byte early, so the first line is the end of the row or heading before.
        let mut reader = BufReader::new(&self.file);
        reader.seek(SeekFrom::Start(self.heading_bytes + position - 1))?;
        let skipped = read_line(&mut reader)?;
        let mut starts_row = skipped.ends_with(b"\n");
        let mut next = position + (skipped.len() as u64).saturating_sub(1);
        let mut rows = Vec::<Row>::new();
        while rows.len() < count && next < self.end.min(position + MAX_READ_BYTES) {
            let line = read_line(&mut reader)?;
            if line.is_empty() {
                break;
            }
            next += line.len() as u64;
            if starts_row && line.ends_with(b"\n") && !line.contains(&0) {
                rows.push(cells(&line));
            } else if rows.last().is_none_or(|row| *row != [DAMAGED_ROW]) {
                rows.push(vec![DAMAGED_ROW.to_owned()]);
            }
            starts_row = line.ends_with(b"\n");
        }
        Ok(Rows { rows, next: next.min(self.end) })
    }

    fn step_back(&self, position: u64, count: usize) -> io::Result<u64> {
        let bytes = self.bytes_before(position, MAX_READ_BYTES / 2)?;
        let start = position - bytes.len() as u64;
        let line_breaks = bytes.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n');
        let mut row_starts = line_breaks.map(|(index, _)| start + index as u64 + 1);
        // The first start is that of the row at `position`, or of the row that `position` lies in.
        let skipped = count - usize::from(!bytes.ends_with(b"\n"));
        Ok(row_starts.nth(skipped).unwrap_or(start))
    }
}
