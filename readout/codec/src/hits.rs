//! Packs and unpacks a batch of hits, frame by frame and bank by bank. The hit words keep their wire format.

use std::ops::Range;

use readout_data::{Bank, HitFrame, Hits};
use readout_kernels::Isa;
use readout_runtime::{Draft, Result};
use readout_wire::hit_word::{HitWord, Port, TICK_NS};
use readout_wire::{ByteOrder, FRAME_NS, Words};

use super::{check, put, take};

pub fn pack(hits: &Hits, out: &mut Vec<u8>) {
    put(&hits.frames.len(), out);
    for frame in &hits.frames {
        put_frame(frame, [frame.fadc.len(), frame.dcrb.len()], out);
        for (bank, words) in hits.banks(frame).chain(hits.words(&hits.dcrb[frame.dcrb.clone()])) {
            put_bank(bank, words.bytes(), out);
        }
    }
}

/// Packs only the FADC250 hits whose time is in `span_ns` and is accepted by `is_wanted`.
pub fn pack_selected(hits: &Hits, span_ns: &Range<i64>, is_wanted: impl Fn(i64) -> bool, out: &mut Vec<u8>) {
    let overlaps = |frame: &&HitFrame| frame.time_ns.start < span_ns.end && span_ns.start < frame.time_ns.end;
    let frames = hits.frames.iter().filter(overlaps);
    let mut kept = Vec::new();
    put(&frames.clone().count(), out);
    for frame in frames {
        let is_kept = |word: &u32| {
            let time_ns = frame.time_ns.start + i64::from(HitWord(*word).tick() * TICK_NS);
            span_ns.contains(&time_ns) && is_wanted(time_ns)
        };
        put_frame(frame, [frame.fadc.len(), 0], out);
        for (bank, words) in hits.banks(frame) {
            kept.clear();
            kept.extend(words.iter().filter(is_kept).map(u32::to_be_bytes));
            put_bank(bank, kept.as_flattened(), out);
        }
    }
}

fn put_frame(frame: &HitFrame, banks: [usize; 2], out: &mut Vec<u8>) {
    let HitFrame { number, time_ns, is_intact, masked, .. } = frame;
    put(&(number, (time_ns.end - time_ns.start) as u32, is_intact, *masked as u32, banks), out);
}

fn put_bank(bank: &Bank, words: &[u8], out: &mut Vec<u8>) {
    put(&(bank.roc, bank.port.number(), words.len()), out);
    out.extend_from_slice(words);
}

/// Adds a frame that has come from outside, with no hits yet, if it can follow the batch's other frames.
pub fn push_checked_frame(
    hits: &mut Draft<Hits>,
    number: u64,
    frame_ns: u32,
    is_intact: bool,
    masked: u32,
) -> Result {
    let batch_ns = hits.extent_mut().time_ns.clone();
    let reached_ns = hits.frames.last().map_or(batch_ns.start, |last| last.time_ns.end);
    let is_valid_length = (1..=FRAME_NS).contains(&frame_ns) && frame_ns.is_multiple_of(TICK_NS);
    let start_ns = i64::try_from(number.saturating_mul(frame_ns.into())).unwrap_or(i64::MAX);
    let time_ns = start_ns..start_ns.saturating_add(frame_ns.into());
    let is_in_place = reached_ns <= time_ns.start && time_ns.end <= batch_ns.end;
    check(is_valid_length && is_in_place, "a frame is out of place")?;
    let masked = masked.into();
    hits.frames.push(HitFrame { number, time_ns, is_intact, link_set: 0, masked, fadc: 0..0, dcrb: 0..0 });
    Ok(())
}

pub fn unpack(hits: &mut Draft<Hits>, bytes: &mut &[u8]) -> Result {
    let isa = Isa::best();
    for index in 0..take::<u32>(bytes)? {
        let (number, frame_ns, is_intact, masked, [fadc, dcrb]): (u64, u32, bool, u32, [u32; 2]) =
            take(bytes)?;
        push_checked_frame(hits, number, frame_ns, is_intact, masked)?;
        for _ in 0..fadc {
            let (roc, port, words) = take_bank(bytes)?;
            check(isa.count_bad(words, frame_ns / TICK_NS) == 0, "a hit is outside its frame")?;
            hits.append(index as usize, roc, port, |bank_bytes| bank_bytes.extend_from_slice(words.bytes()));
        }
        for _ in 0..dcrb {
            let (roc, port, words) = take_bank(bytes)?;
            check(Hits::count_dcrb(words, frame_ns).is_some(), "a drift chamber hit is damaged")?;
            hits.append_dcrb(roc, port, words);
        }
    }
    hits.index_banks();
    Ok(())
}

fn take_bank<'a>(bytes: &mut &'a [u8]) -> Result<(u16, Port, Words<'a>)> {
    let (roc, port, words): (u16, u8, &[u8]) = take(bytes)?;
    let port = Port::new(port.into()).filter(|_| words.len().is_multiple_of(4)).ok_or("a bank is damaged")?;
    Ok((roc, port, Words::new(words, ByteOrder::Big)))
}
