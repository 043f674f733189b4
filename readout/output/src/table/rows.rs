//! The tables: their columns, and how a batch becomes rows.

use readout_api::Contents;
use readout_data::{Events, Frames, Hit, Hits, Members};
use readout_runtime::{Data, Shared};

use super::sheet::Sheet;

/// One kind of table.
pub trait Rows: Default + Send + Sync + 'static {
    type Input: Data;
    const ENGINE: &'static str;
    const ABOUT: &'static str;
    /// What the table's engine declares that it writes.
    const CONTENTS: Option<Contents> = None;
    /// The columns of integers.
    const COLUMNS: &'static [&'static str];
    /// Whether its rows can have [marks](super::sheet::MARKS).
    const HAS_MARKS: bool = false;

    fn rows(&mut self, input: &Shared<Self::Input>, sheet: &mut Sheet);
}

fn hit_fields(hit: Hit) -> [i64; 7] {
    let Hit { frame, roc, port, slot, channel, charge, time_ns, .. } = hit;
    [frame as i64, roc.into(), port.into(), slot.into(), channel.into(), charge.into(), time_ns]
}

/// Only for samples.
#[derive(Default)]
pub struct FrameRows;

impl Rows for FrameRows {
    type Input = Frames;
    const ENGINE: &str = "";
    const ABOUT: &str = "";
    const COLUMNS: &[&str] = &["frame", "time_ns", "links", "complete", "words"];

    fn rows(&mut self, input: &Shared<Frames>, sheet: &mut Sheet) {
        for frame in input.frames() {
            let slices = input.slices_of(frame);
            let words = slices.iter().map(|slice| slice.view().payload_words() as i64).sum();
            sheet.push(
                &[
                    frame.number as i64,
                    frame.time_ns.start,
                    slices.len() as i64,
                    frame.complete.into(),
                    words,
                ],
                None,
            );
        }
    }
}

#[derive(Default)]
pub struct HitRows;

impl Rows for HitRows {
    type Input = Hits;
    const ENGINE: &str = "hit-table";
    const CONTENTS: Option<Contents> = Some(Contents::Hits);
    const ABOUT: &str = "Writes FADC250 hits, in the order in which they came.";
    const COLUMNS: &[&str] = &["frame", "roc", "port", "slot", "channel", "charge", "time_ns"];

    fn rows(&mut self, input: &Shared<Hits>, sheet: &mut Sheet) {
        input.iter().for_each(|hit| sheet.push(&hit_fields(hit), None));
    }
}

#[derive(Default)]
pub struct DcrbRows;

impl Rows for DcrbRows {
    type Input = Hits;
    const ENGINE: &str = "dcrb-table";
    const CONTENTS: Option<Contents> = Some(Contents::DriftChamberHits);
    const ABOUT: &str = "Writes drift chamber hits, in the order in which they came.";
    const COLUMNS: &[&str] = &["frame", "roc", "port", "slot", "channel", "time_ns"];

    fn rows(&mut self, input: &Shared<Hits>, sheet: &mut Sheet) {
        for hit in input.dcrb() {
            let roc = hit.roc.into();
            let port = hit.port.into();
            let slot = hit.slot.into();
            let channel = hit.channel.into();
            sheet.push(&[hit.frame as i64, roc, port, slot, channel, hit.time_ns], None);
        }
    }
}

#[derive(Default)]
pub struct EventRows;

impl Rows for EventRows {
    type Input = Events;
    const ENGINE: &str = "event-table";
    const CONTENTS: Option<Contents> = Some(Contents::Events);
    const ABOUT: &str = "Writes events, in time order.";
    const COLUMNS: &[&str] = &["start_ns", "end_ns", "hits", "charge", "flags", "event"];
    const HAS_MARKS: bool = true;

    fn rows(&mut self, input: &Shared<Events>, sheet: &mut Sheet) {
        for event in input.iter() {
            let hits = event.hits.into();
            let flags = event.flags.into();
            sheet.push(
                &[event.start_ns, event.end_ns, hits, event.charge as i64, flags, event.id as i64],
                Some(&event),
            );
        }
    }
}

#[derive(Default)]
pub struct MemberRows {
    members: Members,
}

impl Rows for MemberRows {
    type Input = Events;
    const ENGINE: &str = "event-hit-table";
    const CONTENTS: Option<Contents> = Some(Contents::Events);
    const ABOUT: &str = "Writes events' FADC250 hits, each with the id of its event. \
                         Straight after `acwec` it also writes the noise, as event -1.";
    const COLUMNS: &[&str] = &["frame", "roc", "port", "slot", "channel", "charge", "time_ns", "event"];

    fn rows(&mut self, input: &Shared<Events>, sheet: &mut Sheet) {
        self.members.label_hits(input, |hit, id| {
            let mut fields = [id.map_or(-1, |id| id as i64); 8];
            fields[..7].copy_from_slice(&hit_fields(hit));
            sheet.push(&fields, None);
        });
    }
}

#[cfg(test)]
mod tests {
    use readout_files::output::FileKind;

    use super::super::Format;
    use super::*;

    #[test]
    fn every_table_may_replace_an_earlier_one() {
        for columns in [HitRows::COLUMNS, DcrbRows::COLUMNS, EventRows::COLUMNS, MemberRows::COLUMNS] {
            let heading = Sheet::new(Format::Csv, columns, true, true).unwrap().heading().unwrap();
            assert!((FileKind::TABLE.recognises)(&heading), "{columns:?}");
        }
    }
}
