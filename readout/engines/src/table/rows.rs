//! The tables: their columns, and how a batch becomes rows.

use readout_runtime::Batch;

use crate::data::{Events, Hit, Hits};

/// One kind of table. Every column is an integer.
pub trait Rows: Default + Send + Sync + 'static {
    type Input: Batch;
    const ENGINE: &'static str;
    const ABOUT: &'static str;
    const INPUT: &'static str;
    const COLUMNS: &'static [&'static str];

    fn rows(&mut self, input: &Self::Input, row: &mut impl FnMut(&[i64]));
}

fn hit_fields(hit: Hit) -> [i64; 7] {
    [
        hit.frame as i64,
        hit.roc.into(),
        hit.port.into(),
        hit.slot.into(),
        hit.channel.into(),
        hit.charge.into(),
        hit.time_ns,
    ]
}

#[derive(Default)]
pub struct HitRows;

impl Rows for HitRows {
    type Input = Hits;
    const ENGINE: &str = "hit-table";
    const ABOUT: &str = "Writes FADC250 hits, in the order in which they came.";
    const INPUT: &str = Hits::NAME;
    const COLUMNS: &[&str] = &["frame", "roc", "port", "slot", "channel", "charge", "time_ns"];

    fn rows(&mut self, input: &Hits, row: &mut impl FnMut(&[i64])) {
        input.iter().for_each(|hit| row(&hit_fields(hit)));
    }
}

#[derive(Default)]
pub struct DcrbRows;

impl Rows for DcrbRows {
    type Input = Hits;
    const ENGINE: &str = "dcrb-table";
    const ABOUT: &str = "Writes drift chamber hits, in the order in which they came.";
    const INPUT: &str = Hits::NAME;
    const COLUMNS: &[&str] = &["frame", "roc", "port", "slot", "channel", "time_ns"];

    fn rows(&mut self, input: &Hits, row: &mut impl FnMut(&[i64])) {
        for hit in input.dcrb() {
            row(&[
                hit.frame as i64,
                hit.roc.into(),
                hit.port.into(),
                hit.slot.into(),
                hit.channel.into(),
                hit.time_ns,
            ]);
        }
    }
}

/// Counts the events so far.
#[derive(Default)]
pub struct EventRows(i64);

impl Rows for EventRows {
    type Input = Events;
    const ENGINE: &str = "event-table";
    const ABOUT: &str = "Writes events, in time order.";
    const INPUT: &str = Events::NAME;
    const COLUMNS: &[&str] = &["start_ns", "end_ns", "hits", "charge", "flags", "event"];

    fn rows(&mut self, input: &Events, row: &mut impl FnMut(&[i64])) {
        for event in input.events() {
            row(&[
                event.start_ns,
                event.end_ns,
                event.hits.into(),
                event.charge as i64,
                event.flags.into(),
                self.0,
            ]);
            self.0 += 1;
        }
    }
}

#[derive(Default)]
pub struct MemberRows {
    events: i64,
    scratch: Vec<Hit>,
}

impl Rows for MemberRows {
    type Input = Events;
    const ENGINE: &str = "event-hit-table";
    const ABOUT: &str =
        "Writes every FADC250 hit in time order, with the number of its event, or -1 if it is noise.";
    const INPUT: &str = Events::NAME;
    const COLUMNS: &[&str] = &["frame", "roc", "port", "slot", "channel", "charge", "time_ns", "event"];

    fn rows(&mut self, input: &Events, row: &mut impl FnMut(&[i64])) {
        for (hit, index) in input.label(&mut self.scratch) {
            let mut fields = [index.map_or(-1, |index| self.events + index as i64); 8];
            fields[..7].copy_from_slice(&hit_fields(hit));
            row(&fields);
        }
        self.events += input.events().len() as i64;
    }
}
