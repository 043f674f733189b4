//! A table's CSV file, which always ends on a whole row unless a crash has torn its last.

use std::io;
use std::os::unix::fs::FileExt;

use super::appender::Appender;

/// No row is longer.
const MAX_ROW_BYTES: u64 = 4096;

/// Takes off a torn last row, and returns the last whole line.
pub fn repair(out: &mut Appender) -> io::Result<String> {
    let start = out.length().saturating_sub(2 * MAX_ROW_BYTES);
    let mut tail = vec![0; (out.length() - start) as usize];
    out.file().read_exact_at(&mut tail, start)?;
    let Some(end) = tail.iter().rposition(|&byte| byte == b'\n') else { return Ok(String::new()) };
    out.cut(start + end as u64 + 1)?;
    let line = tail[..end].rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    Ok(String::from_utf8_lossy(line).into_owned())
}

/// The run of a row, which is its last column.
pub fn run_of(row: &str) -> Option<u64> {
    row.rsplit(',').next()?.parse().ok()
}
