//! Tests of reassembly with lost, repeated, reordered and contradictory segments.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::datagram_headers::Framing;
use crate::endian_words::hex;

fn record(id: u64, bytes: usize) -> Vec<u8> {
    (0..bytes as u64).map(|index| (index * 7 + id + id / 256) as u8).collect()
}

fn datagrams(framing: Framing, id: u64, bytes: usize) -> Vec<Vec<u8>> {
    let mut out = Vec::new();
    let size = framing.header_bytes() + 40;
    let whole = record(id, bytes);
    out.extend(
        framing
            .split_record(&mut Vec::new(), 2, id, whole.split_at(bytes / 3).into(), size)
            .flatten()
            .flatten(),
    );
    out.chunks(size).map(<[u8]>::to_vec).collect()
}

fn reassemble(datagrams: &[Vec<u8>]) -> (Vec<Vec<u8>>, Losses) {
    let mut reassembler = Reassembler::default();
    let mut records = Vec::new();
    for segment in datagrams.iter().flat_map(|datagram| Segment::parse(datagram)) {
        reassembler.push(segment, |record| records.push(record.to_vec()));
    }
    reassembler.flush();
    (records, reassembler.take_losses())
}

#[test]
fn packets_may_count_from_zero_and_differ_in_size() {
    let sent = ["00020051 00030001 b b", "00028051 00030002 c", "00024051 00030000 a a a"].map(hex);
    assert_eq!(reassemble(&sent), (vec![hex("a a a b b c")], Losses::default()));
}

#[test]
fn overlapping_segments_count_only_for_what_they_cover() {
    let sent = ["10000002 0 10 0 1 a b", "10000002 4 10 0 1 b c", "10000002 8 10 0 1 c d"].map(hex);
    assert_eq!(reassemble(&sent[..2]).0, Vec::<Vec<u8>>::new());
    assert_eq!(reassemble(&sent).0, [hex("a b c d")]);
}

#[test]
fn a_repeat_is_not_a_loss_even_after_its_record_is_done() {
    let [a, b] = datagrams(Framing::Vtp, 1, 80).try_into().unwrap();
    let sent = [a.clone(), a, b.clone(), b];
    assert_eq!(
        reassemble(&sent),
        (vec![record(1, 80)], Losses { repeated_segments: 2, incomplete_records: 0 })
    );
}

#[test]
fn a_stale_half_is_not_joined_to_the_next_record_of_its_id() {
    for between in [(6..261).collect::<Vec<_>>(), vec![100, 101], vec![]] {
        let mut sent = datagrams(Framing::Vtp, 5, 80)[..1].to_vec();
        sent.extend(between.iter().flat_map(|&id| datagrams(Framing::Vtp, id, 80)));
        let mut again = datagrams(Framing::Vtp, 261, 80);
        if !between.is_empty() {
            again.reverse();
        }
        sent.extend(again);
        let (records, losses) = reassemble(&sent);
        assert_eq!((records.last(), losses.incomplete_records), (Some(&record(261, 80)), 1));
    }
}

#[test]
fn a_late_packet_does_not_harm_the_record_that_it_interrupts() {
    let mut sent = datagrams(Framing::Vtp, 120, 80);
    sent.insert(1, datagrams(Framing::Vtp, 20, 80).remove(0));
    assert_eq!(reassemble(&sent).0, [record(120, 80)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn exactly_the_records_with_every_segment_come_out(
        framing in prop::sample::select(&[Framing::Vtp, Framing::Ejfat, Framing::EjfatWithBalancer][..]),
        sizes in prop::collection::vec(1..200usize, 1..400),
        fates in prop::collection::vec((0..20u8, 0..12usize), 2000),
    ) {
        let mut sent = Vec::new();
        let mut whole = Vec::new();
        let mut fates = fates.into_iter().enumerate();
        for (id, &bytes) in (0..).zip(&sizes) {
            let mut complete = true;
            let segments = datagrams(framing, id, bytes);
            for (datagram, (place, (fate, delay))) in segments.into_iter().zip(&mut fates) {
                let copies = usize::from(fate.min(2) != 0) + usize::from(fate == 1);
                complete &= copies > 0;
                sent.extend((1..=copies).map(|copy| (place + copy * delay, datagram.clone())));
            }
            whole.extend(complete.then(|| record(id, bytes)));
        }
        sent.sort();
        let sent: Vec<_> = sent.into_iter().map(|(_, datagram)| datagram).collect();
        let (mut records, _) = reassemble(&sent);
        for list in [&mut records, &mut whole] {
            list.sort();
            list.dedup();
        }
        prop_assert_eq!(records, whole);
    }

    #[test]
    fn contradictory_headers_invent_no_bytes(
        headers in prop::collection::vec((any::<bool>(), 0..4u32, 0..5u32, 0..5u32, 1..3usize), 0..60),
    ) {
        let sent: Vec<_> = headers.iter().map(|&(ejfat, marks, a, b, words)| {
            let header = match ejfat {
                true => format!("10000002 {:x} {:x} 0 1", 3 * a, 4 * b),
                false => format!("{:x} {:x}", 0x0002_0011 | marks << 14, a << 16 | b),
            };
            hex(&(header + &" 55555555".repeat(words)))
        }).collect();
        prop_assert!(reassemble(&sent).0.concat().iter().all(|&byte| byte == 0x55));
    }
}
