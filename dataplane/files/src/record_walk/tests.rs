//! Tests that a recording with holes gives exactly the records that no hole touches.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use readout_wire::Words;
use readout_wire::hit_word::Port;
use readout_wire::slice_scanner::Token;
use readout_wire::time_slice::{SliceHeader, Status};

use super::*;
use crate::{Format, ReadItem, Reader, Writer};

const RECORDS: u32 = 12;
const SLICES_PER_RECORD: u32 = 3;

/// Returns a slice. Its hits include zero words, but not a sector of them.
fn slice(frame: u32) -> Vec<u8> {
    let hit =
        |index: u32| if index % 7 == 3 { 0 } else { (frame << 10 | index).wrapping_mul(0x9e37_79b1) >> 1 };
    let hits = Vec::from_iter((1..2 + frame * 137 % 600).flat_map(|index| hit(index).to_be_bytes()));
    let header = SliceHeader { roc: 1, status: Status(0x11), frame, timestamp_ns: u64::from(frame) << 16 };
    let mut out = Vec::new();
    header.write(&mut out, [(Port::new(1).unwrap(), Words::new(&hits, ByteOrder::Big))].into_iter());
    out
}

/// Returns a file with no trailer, and the range of each record in it.
fn recording(format: Format) -> (Vec<u8>, Vec<Range<usize>>) {
    let mut writer: Writer = Writer::new(format);
    let mut out = Vec::new();
    writer.start_file(&mut out, 0).unwrap();
    let append_record = |record| {
        let start = out.len();
        for frame in record * SLICES_PER_RECORD..(record + 1) * SLICES_PER_RECORD {
            writer.event(|out| out.extend(slice(frame)));
        }
        writer.end_record(&mut out).unwrap();
        start..out.len()
    };
    let records = (0..RECORDS).map(append_record).collect();
    (out, records)
}

/// Reads a file as a user's command does. Returns its slices, and whether damage was reported.
fn read(path: &std::path::Path) -> (Vec<Vec<u8>>, bool) {
    let mut slices = Vec::new();
    let mut is_damaged = false;
    let mut visit = |item: ReadItem<'_>| match item {
        ReadItem::Token { token: Token::Slice(slice), .. } => slices.push(slice.words().bytes().to_vec()),
        ReadItem::Token { token: Token::Damage(_), .. } => is_damaged = true,
        _ => {}
    };
    let mut reader = Reader::open(path).unwrap();
    while reader.read(&mut visit).unwrap() {}
    (slices, is_damaged)
}

#[test]
fn zero_hits_in_a_finished_file_are_read_as_they_are() {
    let mut event = slice(4);
    event[100..].fill(0);
    let mut writer: Writer = Writer::new(Format::Evio6);
    let mut out = Vec::new();
    writer.start_file(&mut out, 0).unwrap();
    writer.event(|out| out.extend(&event));
    writer.end_record(&mut out).unwrap();
    writer.end_file(&mut out).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, out).unwrap();
    assert!(event.len() > 3 * SECTOR_BYTES && read(file.path()) == (vec![event], false));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 1000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn holes_cost_only_their_records_and_never_become_hits(
        format in prop::sample::select(&[Format::Evio6, Format::Evio6Lz4]),
        holes in prop::collection::vec((any::<Index>(), 0..20usize, prop::bool::weighted(0.2)), 0..4),
        preallocated_blocks in 0..3usize,
    ) {
        let (intact, records) = recording(format);
        let mut bytes = intact.clone();
        for (place, sectors, is_after_flush) in holes {
            // If a flush's partial block is not written again, the zeros start at the end of a record.
            let start = if is_after_flush {
                place.get(&records).end
            } else {
                place.index(bytes.len()) / SECTOR_BYTES * SECTOR_BYTES
            };
            let end = bytes.len().min((start + 1).next_multiple_of(SECTOR_BYTES) + sectors * SECTOR_BYTES);
            bytes[start..end].fill(0);
        }
        if preallocated_blocks > 0 {
            bytes.resize((bytes.len() / 4096 + preallocated_blocks) * 4096, 0);
        }
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("raw-000000.evio");
        std::fs::write(&path, &bytes).unwrap();

        let is_whole = |record: &Range<usize>| bytes[record.clone()] == intact[record.clone()];
        let walk = RecordWalk::new(File::open(&path).unwrap()).unwrap().map(Result::unwrap);
        let found = walk.filter(|(kind, range)| *kind == StretchKind::Whole && range.start > 0);
        let found = Vec::from_iter(found.map(|(_, range)| range.start as usize..range.end as usize));
        prop_assert_eq!(&found, &Vec::from_iter(records.iter().filter(|record| is_whole(record)).cloned()));

        let frames = (0..RECORDS * SLICES_PER_RECORD)
            .filter(|frame| is_whole(&records[(frame / SLICES_PER_RECORD) as usize]));
        let expected = Vec::from_iter(frames.map(slice));
        let (slices, is_damaged) = read(&path);
        prop_assert!(slices.starts_with(&expected));
        // A record that the end of the data cuts short may give some of its slices as well.
        let all = Vec::from_iter((0..RECORDS * SLICES_PER_RECORD).map(slice));
        prop_assert!(slices[expected.len()..].iter().all(|slice| all.contains(slice)));
        let has_inner_hole = records.windows(2).any(|pair| !is_whole(&pair[0]) && is_whole(&pair[1]));
        prop_assert!(is_damaged || !has_inner_hole);
        prop_assert!(!is_damaged || !bytes.starts_with(&intact));
    }
}
