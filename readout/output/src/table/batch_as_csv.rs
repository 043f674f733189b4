//! Any batch as CSV, for someone who taps an arc.

use readout_runtime::AnyBatch;

use super::Format;
use super::rows::{EventRows, FrameRows, HitRows, Rows};
use super::sheet::Sheet;

/// The heading and the rows of a batch. Of events, only those in `state` if one is given.
pub fn batch_as_csv(batch: &AnyBatch, state: Option<&str>) -> Vec<String> {
    let text = as_csv::<FrameRows>(batch)
        .or_else(|| as_csv::<HitRows>(batch))
        .or_else(|| as_csv::<EventRows>(batch));
    let text = text.unwrap_or_default();
    let heading = text.lines().next().unwrap_or_default();
    let class = heading.split(',').position(|name| name == "class");
    let is_wanted =
        |row: &&str| state.is_none() || class.and_then(|class| row.split(',').nth(class)) == state;
    text.lines().take(1).chain(text.lines().skip(1).filter(is_wanted)).map(str::to_owned).collect()
}

fn as_csv<R: Rows>(batch: &AnyBatch) -> Option<String> {
    let input = batch.downcast()?;
    let mut sheet = Sheet::new(Format::Csv, R::COLUMNS, R::HAS_MARKS, false).ok()?;
    R::default().rows(input, &mut sheet);
    String::from_utf8([&sheet.heading().ok()?, sheet.csv()].concat()).ok()
}
