//! Any batch as CSV, for someone who taps an arc.

use std::io;

use readout_runtime::AnyBatch;

use super::Format;
use super::rows::{EventRows, FrameRows, HitRows, Rows};
use super::sheet::Sheet;

/// The heading and the rows of a batch. Of events, only those in `state` if one is given.
pub fn sample(batch: &AnyBatch, state: Option<&str>) -> Vec<String> {
    let text = as_csv::<FrameRows>(batch)
        .or_else(|| as_csv::<HitRows>(batch))
        .or_else(|| as_csv::<EventRows>(batch));
    let is_wanted = |(index, line): &(usize, &str)| {
        *index == 0 || state.is_none_or(|state| line.rsplit(',').next() == Some(state))
    };
    text.unwrap_or_default().lines().enumerate().filter(is_wanted).map(|(_, line)| line.to_owned()).collect()
}

fn as_csv<R: Rows>(batch: &AnyBatch) -> Option<String> {
    let (input, columns) = (batch.downcast()?, R::COLUMNS.strip_suffix(&["event"]).unwrap_or(R::COLUMNS));
    let mut sheet = Sheet::new(Format::Csv, columns, R::HAS_MARKS, Box::new(io::sink())).ok()?;
    R::default().rows(input, &mut sheet);
    sheet.unwritten_csv()
}
