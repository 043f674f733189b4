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

/// A memory of buffers with fixed sizes, which counts the bytes that have been reserved in it.
#[derive(Default)]
struct Memory {
    reserved_bytes: usize,
}

struct Fixed(Vec<u8>, usize);

impl RecordBuffer for Fixed {
    fn append(&mut self, bytes: &[u8]) -> bool {
        self.0.len() + bytes.len() <= self.1 && RecordBuffer::append(&mut self.0, bytes)
    }

    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl RecordMemory for Memory {
    type Buffer = Fixed;

    fn reserve(&mut self, bytes: usize) -> Option<Fixed> {
        self.reserved_bytes += bytes;
        Some(Fixed(Vec::new(), bytes))
    }
}

/// One sender's reassembler, and what has come out of it.
struct Receiver {
    reassembler: Reassembler<Memory>,
    memory: Memory,
    is_link: bool,
    records: Vec<Vec<u8>>,
    /// How many of the records were delivered in the space that was reserved for them.
    in_place: usize,
}

impl Receiver {
    fn new() -> Self {
        let reassembler = Reassembler::new(Duration::from_nanos(65_536));
        Self { reassembler, memory: Memory::default(), is_link: true, records: Vec::new(), in_place: 0 }
    }

    /// Adds datagrams, each long one with its last bytes in a second piece, as AF_XDP delivers a jumbo
    /// packet.
    fn push(&mut self, datagrams: &[Vec<u8>], arrived: Arrived) {
        for datagram in datagrams {
            let first = if datagram.len() > 70 { 68 } else { datagram.len() };
            let pieces: [_; 2] = datagram.split_at(first).into();
            let Ok(segment) = Segment::parse(&pieces) else { continue };
            let deliver = |_: &mut Memory, record: &[u8], buffer: Option<&Fixed>| {
                self.records.push(record.to_vec());
                self.in_place +=
                    usize::from(buffer.is_some_and(|buffer| buffer.0.as_ptr() == record.as_ptr()));
            };
            self.reassembler.push(segment, arrived, self.is_link, &mut self.memory, deliver);
        }
    }

    fn finish(mut self) -> (Vec<Vec<u8>>, Losses) {
        let deliver = |_: &mut Memory, record: &[u8], _: Option<&Fixed>| self.records.push(record.to_vec());
        self.reassembler.stop_waiting(Duration::MAX, &mut self.memory, deliver);
        self.reassembler.discard_all();
        (self.records, self.reassembler.take_losses())
    }
}

fn reassemble(datagrams: &[Vec<u8>]) -> (Vec<Vec<u8>>, Losses) {
    let mut receiver = Receiver::new();
    receiver.push(datagrams, Arrived::UNKNOWN);
    receiver.finish()
}

/// The bounds for datagrams that were taken from an otherwise empty queue at `ms` milliseconds.
fn at(ms: u64) -> Arrived {
    Arrived { earliest: Duration::from_millis(ms), latest: Duration::from_millis(ms) }
}

/// A VTP's record of one frame. All have the same length, and the hits tell the frame.
fn frame_record(frame: u32) -> Vec<u8> {
    let head = "2d 3 8 1 2 204 0 c0da0100  24 00021011 7 ff302011 31010003";
    let hits = format!(" {frame:x}").repeat(26);
    hex(&format!("{head} {frame:x} 0 0 41850001 8f 1b 000f0000 {hits}"))
}

/// The two datagrams of [`frame_record`].
fn halves(frame: u32) -> Vec<Vec<u8>> {
    let record = frame_record(frame);
    let mut headers = Vec::new();
    let datagrams = Framing::Vtp.split_record(&mut headers, 2, frame.into(), [&record, &[]], 100);
    datagrams.map(|parts| parts.concat()).collect()
}

fn whole_frames(frames: impl IntoIterator<Item = u32>) -> Vec<Vec<u8>> {
    frames.into_iter().flat_map(halves).collect()
}

fn frame_records(frames: impl IntoIterator<Item = u32>) -> Vec<Vec<u8>> {
    frames.into_iter().map(frame_record).collect()
}

#[test]
fn a_link_s_records_are_joined_in_reserved_space_and_a_stranger_gets_none() {
    for (is_link, in_place) in [(true, 3), (false, 0)] {
        let mut receiver = Receiver { is_link, ..Receiver::new() };
        receiver.push(&datagrams(Framing::Ejfat, 1, 200), at(0));
        receiver.push(&datagrams(Framing::Ejfat, 2, 99), at(0));
        receiver.push(&datagrams(Framing::Ejfat, 3, 80), at(0));
        assert_eq!(receiver.records, [record(1, 200), record(2, 99), record(3, 80)]);
        assert_eq!((receiver.in_place, receiver.memory.reserved_bytes), (in_place, in_place / 3 * 379));
    }
}

#[test]
fn a_record_that_is_longer_than_its_header_says_is_delivered_whole() {
    let mut receiver = Receiver::new();
    receiver.push(&halves(7), at(0));
    assert_eq!((receiver.memory.reserved_bytes, receiver.in_place), (frame_record(7).len() - 4, 0));
    assert_eq!(receiver.records, frame_records([7]));
}

#[test]
fn half_records_reserve_a_bounded_amount() {
    let mut receiver = Receiver::new();
    for id in 0..60 {
        let length = if id % 2 == 0 { MAX_RESERVED_BYTES } else { MAX_RECORD_BYTES };
        receiver.push(&[hex(&format!("10000002 0 {length:x} 0 {id:x} 1"))], at(0));
    }
    assert_eq!(receiver.memory.reserved_bytes, MAX_RESERVED_RECORDS * MAX_RESERVED_BYTES);
}

#[test]
fn halves_of_two_records_are_never_joined_across_an_outage() {
    for outage in [256, 512, 256_000] {
        // Either half of frame 5 is the last to arrive before the outage, and the other half of a later
        // frame with the same id is the first after it.
        for old_half in [0, 1] {
            let before = [whole_frames(3..5), vec![halves(5).remove(old_half)]].concat();
            let after = [vec![halves(5 + outage).remove(1 - old_half)], whole_frames(6 + outage..8 + outage)];
            let resumed = at(u64::from(outage) * 65_536 / 1_000_000);
            for [first, second] in [[Arrived::UNKNOWN; 2], [at(0), resumed]] {
                let mut receiver = Receiver::new();
                receiver.push(&before, first);
                receiver.push(&after.concat(), second);
                let (records, losses) = receiver.finish();
                // With no clock, the head of the later frame also casts doubt on the frame before the outage.
                let is_doubted = old_half == 1 && first == Arrived::UNKNOWN;
                let kept =
                    [3, 4, 6 + outage, 7 + outage].into_iter().filter(|&frame| frame != 4 || !is_doubted);
                assert_eq!(records, frame_records(kept));
                assert_eq!(losses.incomplete_records, 1 + u64::from(is_doubted));
            }
        }
    }
}

#[test]
fn with_no_later_record_an_end_event_or_a_long_pause_shows_the_outage() {
    let end = |frames: u32| {
        hex(&format!("0002c001 00010001 d ffffffff 8 1 2 1604 0 c0da0100 4 ffd40100 0 1 {frames:x}"))
    };
    let joined = [halves(5).remove(0), halves(261).remove(1)];
    assert_eq!(reassemble(&[&joined[..], &[end(262)]].concat()).1.incomplete_records, 1);
    assert_eq!(reassemble(&[halves(5), vec![end(6)]].concat()).0[0], frame_record(5));
    let mut receiver = Receiver::new();
    receiver.push(&joined[..1], at(0));
    receiver.push(&joined[1..], at(3000));
    assert_eq!(receiver.finish(), (vec![], Losses { repeated_segments: 0, incomplete_records: 1 }));
}

#[test]
fn an_outage_too_short_to_repeat_an_id_costs_no_further_record() {
    assert_eq!(reassemble(&whole_frames([4, 5, 190, 191])).0, frame_records([4, 5, 190, 191]));
}

#[test]
fn a_half_record_after_an_outage_is_a_loss_and_not_a_repeat() {
    let sent = [whole_frames(4..8), vec![halves(261).remove(1)], whole_frames(262..264)].concat();
    let losses = reassemble(&sent).1;
    assert!(losses.repeated_segments == 0 && losses.incomplete_records > 0, "{losses:?}");
}

#[test]
fn a_held_record_is_released_by_its_own_age() {
    let mut receiver = Receiver::new();
    receiver.push(&halves(5), Arrived { earliest: Duration::ZERO, latest: Duration::from_millis(50) });
    let released = [49, 50].map(|ms| {
        let mut count = 0;
        let deliver = |_: &mut Memory, _: &[u8], _: Option<&Fixed>| count += 1;
        receiver.reassembler.stop_waiting(Duration::from_millis(ms), &mut receiver.memory, deliver);
        count
    });
    assert_eq!(released, [0, 1]);
}

#[test]
fn a_sender_that_pauses_within_a_record_loses_nothing() {
    let mut receiver = Receiver::new();
    receiver.push(&halves(5)[..1], at(0));
    receiver.push(&halves(5)[1..], at(500));
    assert!(receiver.records.is_empty());
    receiver.push(&halves(6), at(500));
    assert_eq!(receiver.records, frame_records(5..7));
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
