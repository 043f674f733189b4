//! Formats a batch of frames, hits or events as CSV, for a user who samples an arc's data with a tap.

use readout_data::{Column, Events, Hits};
use readout_runtime::{AnyBatch, Shared};

use super::Format;
use super::columns_by_kind::{EventRows, FrameRows, HitRows, TableKind, hit_fields};
use super::row_buffer::RowBuffer;

/// Returns the CSV header and the rows of a batch. If `route` is given, only the items that the input
/// `ACTOR:ROUTE` would take are included. Events get the `added` columns.
pub fn batch_as_csv(batch: &AnyBatch, route: Option<&str>, added: &[Column]) -> Vec<String> {
    let add_hits = |hits: &Shared<Hits>, buffer: &mut RowBuffer| {
        let detector = route.map(|name| hits.channel_map.as_ref()?.detector(name));
        for hit in hits.iter() {
            if detector
                .is_none_or(|detector| detector.is_some_and(|detector| detector.has(hit.packed_address())))
            {
                buffer.push(&hit_fields(hit));
            }
        }
    };
    let add_events = |events: &Shared<Events>, buffer: &mut RowBuffer| {
        EventRows.add_chosen(events, events.routed(route), buffer);
    };
    let text = as_csv::<FrameRows>(batch, &[], |frames, buffer| FrameRows.add_rows(frames, buffer))
        .or_else(|| as_csv::<HitRows>(batch, &[], add_hits))
        .or_else(|| as_csv::<EventRows>(batch, added, add_events));
    text.unwrap_or_default().lines().map(str::to_owned).collect()
}

fn as_csv<R: TableKind>(
    batch: &AnyBatch,
    added: &[Column],
    add_rows: impl FnOnce(&Shared<R::Input>, &mut RowBuffer),
) -> Option<String> {
    let input = batch.downcast()?;
    let mut buffer = RowBuffer::new(Format::Csv, R::COLUMNS, R::ROWS_ARE_EVENTS, added, false).ok()?;
    add_rows(input, &mut buffer);
    String::from_utf8([&buffer.header().ok()?, buffer.csv()].concat()).ok()
}
