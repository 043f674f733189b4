//! Repairs a CSV table whose last row was cut short by a crash.

use std::io;
use std::os::unix::fs::FileExt;

use crate::all_or_nothing_append::Appender;

/// An upper limit on the length of a row.
const MAX_ROW_BYTES: u64 = 4096;

/// Truncates the file after its last whole line, and returns that line.
pub fn repair(out: &mut Appender) -> io::Result<String> {
    let start = out.length().saturating_sub(2 * MAX_ROW_BYTES);
    let mut tail = vec![0; (out.length() - start) as usize];
    out.file().read_exact_at(&mut tail, start)?;
    let Some(end) = tail.iter().rposition(|&byte| byte == b'\n') else { return Ok(String::new()) };
    out.truncate(start + end as u64 + 1)?;
    let line = tail[..end].rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    Ok(String::from_utf8_lossy(line).into_owned())
}

/// Returns a row's run number, which is its last column.
pub fn run_of(row: &str) -> Option<u64> {
    row.rsplit(',').next()?.parse().ok()
}
