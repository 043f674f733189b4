//! Packs and unpacks what follows the events of a batch: their added columns, the hits that some of them own,
//! and the batch's gaps.

use readout_api::is_name;
use readout_data::{Cell, Column, ColumnKind, Events, Hit};
use readout_runtime::{Draft, Result, Shared};

use super::{MAX_TIME_NS, check, put, take};

/// A hit's time after the start of its event, then its frame, ROC, port, channel and charge.
type PackedHit = (u64, u64, u16, u8, u8, u16);

/// Packs the events at the indices `rows`. Unless `sends_hits`, those that own hits are sent with none.
pub fn pack(
    events: &Shared<Events>,
    rows: impl Iterator<Item = usize> + Clone,
    sends_hits: bool,
    out: &mut Vec<u8>,
) {
    put(&events.columns().len(), out);
    for Column { name, kind } in events.columns() {
        put(&(&**name, kind), out);
        let cells = events.cells(name).map_or(&[][..], |(_, cells)| cells);
        rows.clone().for_each(|row| match kind {
            ColumnKind::Integer => put(&cells[row].0, out),
            ColumnKind::Real => put(&cells[row].as_real(), out),
        });
    }
    let owners = rows.enumerate().filter_map(|(sent, row)| Some((sent, row, events.owned_hits(row)?)));
    put(&owners.clone().count(), out);
    for (sent, row, hits) in owners {
        let hits = if sends_hits { hits } else { &[] };
        put(&(sent, hits.len()), out);
        for &Hit { time_ns, frame, roc, port, channel, charge, .. } in hits {
            let delay_ns = time_ns.wrapping_sub(events.get(row).start_ns).cast_unsigned();
            put::<PackedHit>(&(delay_ns, frame, roc, port, channel, charge), out);
        }
    }
    put(events.extent().gaps.ranges(), out);
}

pub fn unpack(events: &mut Draft<Events>, bytes: &mut &[u8]) -> Result {
    let columns: usize = take(bytes)?;
    check(columns <= Column::MAX, "its events have too many columns")?;
    for _ in 0..columns {
        let (name, kind): (&str, ColumnKind) = take(bytes)?;
        check(is_name(name) && events.cells(name).is_none(), "a column's name is wrong")?;
        check(bytes.len() >= events.len(), "it is cut short or garbled")?;
        for cell in events.cells_mut(&Column::new(name, kind)) {
            *cell = match kind {
                ColumnKind::Integer => Cell(take(bytes)?),
                ColumnKind::Real => Cell::real(take(bytes)?),
            };
        }
    }
    let mut hits = Vec::new();
    for _ in 0..take::<usize>(bytes)? {
        let (row, count): (usize, usize) = take(bytes)?;
        check(row < events.len(), "hits belong to no event")?;
        for _ in 0..count {
            let (delay_ns, frame, roc, port, channel, charge): PackedHit = take(bytes)?;
            let time_ns = events.get(row).start_ns.wrapping_add_unsigned(delay_ns);
            let hit = Hit::new(time_ns, frame, roc, port, channel, charge);
            hits.push(
                hit.filter(|_| (0..=MAX_TIME_NS).contains(&time_ns)).ok_or("an event's hit is damaged")?,
            );
        }
        events.set_owned_hits(row, hits.drain(..));
    }
    let mut reached_ns = i64::MIN;
    for _ in 0..take::<usize>(bytes)? {
        let gap: std::ops::Range<i64> = take(bytes)?;
        check(std::mem::replace(&mut reached_ns, gap.end) <= gap.start, "its gaps are out of order")?;
        events.extent_mut().gaps.insert(gap);
    }
    Ok(())
}
