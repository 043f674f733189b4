//! The kinds of table: the columns of each, and how a batch becomes its rows.

use readout_api::Contents;
use readout_data::{Event, Events, Frames, Hit, Hits, Members};
use readout_runtime::{Data, Shared};

use super::row_buffer::RowBuffer;

/// One kind of table. Each has its own engine.
pub trait TableKind: Default + Send + Sync + 'static {
    type Input: Data;
    /// The engine's name in a graph.
    const ENGINE: &'static str;
    /// The engine's description in `readout engines`.
    const ABOUT: &'static str;
    /// The kind of rows that the table's engine declares in its plan.
    const CONTENTS: Option<Contents> = None;
    /// The names of the integer columns that every table of this kind has.
    const COLUMNS: &'static [&'static str];
    /// Whether each row is an event. The table can then have the columns that `classify` fills, and those
    /// that engines add.
    const ROWS_ARE_EVENTS: bool = false;

    /// Appends the rows of one batch to `buffer`.
    fn add_rows(&mut self, input: &Shared<Self::Input>, buffer: &mut RowBuffer);
}

pub fn hit_fields(hit: Hit) -> [i64; 7] {
    let Hit { frame, roc, port, slot, channel, charge, time_ns, .. } = hit;
    [frame as i64, roc.into(), port.into(), slot.into(), channel.into(), charge.into(), time_ns]
}

/// A row for each frame. No engine writes this table; it only formats frames for a user who samples an arc
/// with a tap.
#[derive(Default)]
pub struct FrameRows;

impl TableKind for FrameRows {
    type Input = Frames;
    const ENGINE: &str = "";
    const ABOUT: &str = "";
    const COLUMNS: &[&str] = &["frame", "time_ns", "links", "complete", "words"];

    fn add_rows(&mut self, input: &Shared<Frames>, buffer: &mut RowBuffer) {
        for frame in input.frames() {
            let slices = input.slices_of(frame);
            let words = slices.iter().map(|slice| slice.view().payload_words() as i64).sum();
            buffer.push(&[
                frame.number as i64,
                frame.time_ns.start,
                slices.len() as i64,
                frame.complete.into(),
                words,
            ]);
        }
    }
}

/// A row for each FADC250 hit.
#[derive(Default)]
pub struct HitRows;

impl TableKind for HitRows {
    type Input = Hits;
    const ENGINE: &str = "hit-table";
    const CONTENTS: Option<Contents> = Some(Contents::Hits);
    const ABOUT: &str = "Writes FADC250 hits, in the order in which they came.";
    const COLUMNS: &[&str] = &["frame", "roc", "port", "slot", "channel", "charge", "time_ns"];

    fn add_rows(&mut self, input: &Shared<Hits>, buffer: &mut RowBuffer) {
        buffer.push_hits(input);
    }
}

/// A row for each drift chamber hit.
#[derive(Default)]
pub struct DcrbRows;

impl TableKind for DcrbRows {
    type Input = Hits;
    const ENGINE: &str = "dcrb-table";
    const CONTENTS: Option<Contents> = Some(Contents::DriftChamberHits);
    const ABOUT: &str = "Writes drift chamber hits, in the order in which they came.";
    const COLUMNS: &[&str] = &["frame", "roc", "port", "slot", "channel", "time_ns"];

    fn add_rows(&mut self, input: &Shared<Hits>, buffer: &mut RowBuffer) {
        for hit in input.dcrb() {
            let roc = hit.roc.into();
            let port = hit.port.into();
            let slot = hit.slot.into();
            let channel = hit.channel.into();
            buffer.push(&[hit.frame as i64, roc, port, slot, channel, hit.time_ns]);
        }
    }
}

/// A row for each event.
#[derive(Default)]
pub struct EventRows;

impl TableKind for EventRows {
    type Input = Events;
    const ENGINE: &str = "event-table";
    const CONTENTS: Option<Contents> = Some(Contents::Events);
    const ABOUT: &str = "Writes events, in time order.";
    const COLUMNS: &[&str] = &["start_ns", "end_ns", "hits", "charge", "flags", "event"];
    const ROWS_ARE_EVENTS: bool = true;

    fn add_rows(&mut self, input: &Shared<Events>, buffer: &mut RowBuffer) {
        self.add_chosen(input, 0..input.len(), buffer);
    }
}

impl EventRows {
    /// Appends the events at the indices `rows`.
    pub fn add_chosen(&self, input: &Events, rows: impl Iterator<Item = usize>, buffer: &mut RowBuffer) {
        let added = Vec::from_iter(
            buffer.added_columns().iter().map(|column| (column.kind, input.cells(&column.name))),
        );
        for row in rows {
            let event = input.get(row);
            let Event { start_ns, end_ns, hits, charge, flags, id, .. } = event;
            let cells = added.iter().map(|&(kind, found)| {
                found.map_or(kind.missing(), |(found_kind, cells)| cells[row].convert(found_kind, kind))
            });
            let fields = [start_ns, end_ns, hits.into(), charge as i64, flags.into(), id as i64];
            buffer.push_event(&fields, Some(&event), cells);
        }
    }
}

/// A row for each FADC250 hit, with the id of its event.
#[derive(Default)]
pub struct MemberRows {
    members: Members,
}

impl TableKind for MemberRows {
    type Input = Events;
    const ENGINE: &str = "event-hit-table";
    const CONTENTS: Option<Contents> = Some(Contents::Events);
    const ABOUT: &str = "Writes events' FADC250 hits, each with the id of its event. \
                         Straight after `acwec` it also writes the noise, as event -1.";
    const COLUMNS: &[&str] = &["frame", "roc", "port", "slot", "channel", "charge", "time_ns", "event"];

    fn add_rows(&mut self, input: &Shared<Events>, buffer: &mut RowBuffer) {
        self.members.label_hits(input, |hit, id| {
            let mut fields = [id.map_or(-1, |id| id as i64); 8];
            fields[..7].copy_from_slice(&hit_fields(hit));
            buffer.push(&fields);
        });
    }
}

#[cfg(test)]
mod tests {
    use readout_data::Column;
    use readout_files::output::FileKind;

    use super::super::Format;
    use super::*;

    #[test]
    fn every_table_may_replace_an_earlier_one() {
        for columns in [HitRows::COLUMNS, DcrbRows::COLUMNS, EventRows::COLUMNS, MemberRows::COLUMNS] {
            let added = Vec::from_iter((columns == EventRows::COLUMNS).then(|| Column::of_line("any")));
            let header = RowBuffer::new(Format::Csv, columns, true, &added, true).unwrap().header().unwrap();
            assert!((FileKind::TABLE.recognises)(&header), "{columns:?}");
        }
    }
}
