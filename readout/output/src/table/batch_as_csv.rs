//! Formats a batch of frames, hits or events as CSV, for a user who samples an arc's data with a tap.

use readout_runtime::AnyBatch;

use super::Format;
use super::columns_by_kind::{EventRows, FrameRows, HitRows, TableKind};
use super::row_buffer::RowBuffer;

/// Returns the CSV header and the rows of a batch. If `state` is given, only the events in that state are
/// included.
pub fn batch_as_csv(batch: &AnyBatch, state: Option<&str>) -> Vec<String> {
    let text = as_csv::<FrameRows>(batch)
        .or_else(|| as_csv::<HitRows>(batch))
        .or_else(|| as_csv::<EventRows>(batch));
    let text = text.unwrap_or_default();
    let header = text.lines().next().unwrap_or_default();
    let class = header.split(',').position(|name| name == "class");
    let is_wanted =
        |row: &&str| state.is_none() || class.and_then(|class| row.split(',').nth(class)) == state;
    text.lines().take(1).chain(text.lines().skip(1).filter(is_wanted)).map(str::to_owned).collect()
}

fn as_csv<R: TableKind>(batch: &AnyBatch) -> Option<String> {
    let input = batch.downcast()?;
    let mut buffer = RowBuffer::new(Format::Csv, R::COLUMNS, R::CAN_BE_CLASSIFIED, false).ok()?;
    R::default().add_rows(input, &mut buffer);
    String::from_utf8([&buffer.header().ok()?, buffer.csv()].concat()).ok()
}
