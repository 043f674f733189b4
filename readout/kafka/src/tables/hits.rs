//! Hits as a table, with the columns of `hit-table`.

use arrow_array::RecordBatch;
use arrow_array::types::{Int16Type, Int32Type, Int64Type};
use readout_data::{Hit, Hits};
use readout_runtime::{Draft, Result, Shared};

use super::{Description, column, values};

pub fn to_table(batches: &[&Shared<Hits>]) -> Result<(RecordBatch, Description)> {
    let frames = batches.iter().flat_map(|hits| &hits.frames);
    let frame_list = frames.map(|frame| (frame.number, frame.is_intact, frame.masked as u32)).collect();
    let hits = Vec::from_iter(batches.iter().flat_map(|hits| hits.iter()));
    Ok((table_of(&hits)?, Description { frame_list, ..Description::default() }))
}

pub fn table_of(hits: &[Hit]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("frame", column::<Int64Type, _>(hits, |hit| hit.frame as i64)),
        ("roc", column::<Int32Type, _>(hits, |hit| hit.roc.into())),
        ("port", column::<Int16Type, _>(hits, |hit| hit.port.into())),
        ("slot", column::<Int16Type, _>(hits, |hit| hit.slot.into())),
        ("channel", column::<Int16Type, _>(hits, |hit| hit.channel.into())),
        ("charge", column::<Int16Type, _>(hits, |hit| hit.charge as i16)),
        ("time_ns", column::<Int64Type, _>(hits, |hit| hit.time_ns)),
    ])?)
}

pub fn hits_in(table: &RecordBatch) -> Result<Vec<Hit>> {
    let [frame, time_ns] = ["frame", "time_ns"].map(|name| values::<Int64Type>(table, name));
    let [port, channel, charge] = ["port", "channel", "charge"].map(|name| values::<Int16Type>(table, name));
    let (frame, time_ns, port, channel, charge) = (frame?, time_ns?, port?, channel?, charge?);
    let roc = values::<Int32Type>(table, "roc")?;
    let hit = |row: usize| {
        Hit::new(
            Some(time_ns[row]).filter(|time_ns| (0..=readout_codec::MAX_TIME_NS).contains(time_ns))?,
            frame[row].try_into().ok()?,
            roc[row].try_into().ok()?,
            port[row].try_into().ok()?,
            channel[row].try_into().ok()?,
            charge[row].try_into().ok()?,
        )
    };
    Ok((0..table.num_rows()).map(hit).collect::<Option<_>>().ok_or("a hit is impossible")?)
}

pub fn from_tables(
    hits: &mut Draft<Hits>,
    frame_ns: u32,
    description: &Description,
    tables: &[RecordBatch],
) -> Result {
    for &(number, is_intact, masked) in &description.frame_list {
        readout_codec::push_checked_frame(hits, number, frame_ns, is_intact, masked)?;
    }
    for table in tables {
        hits_in(table)?.into_iter().for_each(|hit| hits.push(hit));
    }
    hits.finish().map_err(|_| "a hit is in none of its batch's frames".into())
}
