//! Reads a saved table for the page, some rows at a time. The table may be of any size, still growing, or
//! damaged. Every cell is given as text, so that a browser loses no digits.

mod csv_rows;
mod parquet_bytes;
mod parquet_rows;

use std::fs::File;
use std::io;
use std::ops::Bound;
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};

use self::csv_rows::CsvTable;
use self::parquet_rows::ParquetTable;
use super::crash_safe_parquet::MAGIC;

const PAGE_ROWS: usize = 100;
const MAX_COLUMNS: usize = 256;
/// The columns by which tables are in order. A table has the order of the first one that it has.
const TIME_COLUMNS: [&str; 3] = ["start_ns", "trigger_ns", "time_ns"];
/// An event's hits are looked for in this many rows on each side of its start time. Events may overlap, so a
/// table of their hits is only nearly in order of time.
const HIT_SEARCH_ROWS: usize = 4096;

type Row = Vec<String>;

/// A table in a file. A *position* is a row's index in a Parquet file, and a byte's offset in a CSV file.
trait Table {
    fn columns(&self) -> &[String];

    /// The position after the last row.
    fn end(&self) -> u64;

    /// Whether a position is the index of a row.
    fn counts_rows(&self) -> bool;

    /// Reads up to `count` rows, from the first one that starts at `position` or later.
    fn read(&self, position: u64, count: usize) -> io::Result<Rows>;

    /// Returns a position up to `count` rows before `position`.
    fn step_back(&self, position: u64, count: usize) -> io::Result<u64>;
}

struct Rows {
    rows: Vec<Row>,
    /// The position after these rows.
    next: u64,
}

fn damaged(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

fn open(file: File, tail: Option<File>) -> io::Result<Box<dyn Table>> {
    let mut magic = [0; 4];
    let is_parquet = file.read_exact_at(&mut magic, 0).is_ok() && magic == *MAGIC;
    let table: Box<dyn Table> =
        if is_parquet { Box::new(ParquetTable::open(file, tail)?) } else { Box::new(CsvTable::open(file)?) };
    if table.columns().len() > MAX_COLUMNS {
        return Err(damaged(format!("it has more than {MAX_COLUMNS} columns")));
    }
    Ok(table)
}

fn column_index(table: &dyn Table, name: &str) -> Option<usize> {
    table.columns().iter().position(|column| column == name)
}

fn time_column(table: &dyn Table) -> Option<usize> {
    TIME_COLUMNS.iter().find_map(|name| column_index(table, name))
}

/// Finds by bisection the position of the first row whose time is `time_ns` or later.
fn position_of_time(table: &dyn Table, time_ns: i64) -> io::Result<u64> {
    let column = time_column(table).ok_or_else(|| io::Error::other("it has no column of times"))?;
    let mut range = 0..table.end();
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        let Rows { rows, next } = table.read(middle, 1)?;
        let is_earlier = |row: &Row| row.get(column).and_then(|cell| cell.parse().ok()) < Some(time_ns);
        if rows.first().is_some_and(is_earlier) {
            range.start = next.max(middle + 1);
        } else {
            range.end = middle;
        }
    }
    Ok(range.start)
}

/// Returns one page of a table's rows as JSON. The page starts at an included position, or ends at an
/// excluded one. If `time_ns` is given, it starts at that time instead. `tail` is the table's tail file.
pub fn read_table_page(
    file: File,
    tail: Option<File>,
    place: Bound<u64>,
    time_ns: Option<i64>,
) -> io::Result<Value> {
    let table = &*open(file, tail)?;
    let end = table.end();
    let position = match (time_ns, place) {
        (Some(time_ns), _) => position_of_time(table, time_ns)?,
        (None, Bound::Included(position)) => position,
        (None, Bound::Excluded(position)) => table.step_back(position.min(end), PAGE_ROWS)?,
        (None, Bound::Unbounded) => 0,
    };
    let position = if position < end { position } else { table.step_back(end, PAGE_ROWS)? };
    let Rows { rows, next } = table.read(position, PAGE_ROWS)?;
    Ok(json!({
        "columns": table.columns(),
        "time_column": time_column(table).map(|column| &table.columns()[column]),
        "rows": rows,
        "position": position,
        "next": next,
        "end": end,
        "counts_rows": table.counts_rows(),
    }))
}

/// Returns as JSON the rows of a table of hits that belong to the event with this id and start time.
pub fn read_event_hits(file: File, tail: Option<File>, event: i64, start_ns: i64) -> io::Result<Value> {
    let table = &*open(file, tail)?;
    let mut rows = Vec::new();
    if let Some(column) = column_index(table, "event") {
        let position = table.step_back(position_of_time(table, start_ns)?, HIT_SEARCH_ROWS)?;
        let event = event.to_string();
        rows = table.read(position, 2 * HIT_SEARCH_ROWS)?.rows;
        rows.retain(|row| row.get(column) == Some(&event));
    }
    Ok(json!({ "columns": table.columns(), "rows": rows }))
}
