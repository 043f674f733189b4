//! Tests that write and read back EVIO files and packet captures, both intact and damaged.

use std::io::Write;

use etherparse::PacketBuilder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use readout_wire::datagram_headers::Framing;
use readout_wire::hit_word::Port;
use readout_wire::slice_scanner::Token;
use readout_wire::time_slice::{SliceHeader, Status};
use readout_wire::{ByteOrder, Damage, Words, block_headers};

use super::*;

fn slice(roc: u16, frame: u32, out: &mut Vec<u8>) {
    let hits = vec![frame as u8 % 128; 4 * (frame as usize * 37 % 700)];
    let header = SliceHeader { roc, status: Status(0x11), frame, timestamp_ns: u64::from(frame) << 16 };
    header.write(out, [(Port::new(1).unwrap(), Words::new(&hits, ByteOrder::Big))].into_iter());
}

fn record(roc: u16, frame: u32) -> Vec<u8> {
    let mut bank = Vec::new();
    let mut record = Vec::new();
    slice(roc, frame, &mut bank);
    block_headers::write_data_header(&mut record, roc, frame, bank.len());
    [record, bank].concat()
}

fn file(format: Format, frames: u32) -> Vec<u8> {
    let mut writer: Writer = Writer::new(format);
    let mut out = Vec::new();
    writer.start_file(&mut out, 0).unwrap();
    for frame in 0..frames {
        writer.event(|out| slice(1, frame, out));
        if frame % 300 == 9 {
            writer.end_record(&mut out).unwrap();
        }
    }
    writer.end_record(&mut out).unwrap();
    writer.end_file(&mut out).unwrap();
    out
}

/// Reads a file. Returns each ROC's frame numbers, and the damage in the data of recognised VTP links. If
/// `exact`, each slice is also compared byte for byte with the one that was written.
fn read_as(bytes: &[u8], exact: bool) -> ([Vec<u32>; 3], Vec<Damage>) {
    let mut frames = [const { Vec::new() }; 3];
    let mut damage = Vec::new();
    let mut reader = Reader::new(bytes.to_vec(), std::io::empty());
    let mut visit = |found: ReadItem<'_>| match found {
        ReadItem::Token { token: Token::Slice(found), .. } => {
            assert!(!exact || found.words().bytes() == &record(found.link().roc, found.frame())[32..]);
            frames[usize::from(found.link().roc % 3)].push(found.frame());
        }
        ReadItem::Token { token: Token::Damage(cause), sender, .. } if !sender.is_stranger => {
            damage.push(cause)
        }
        _ => {}
    };
    while reader.read(&mut visit).unwrap_or(false) {}
    (frames, damage)
}

fn read(bytes: &[u8]) -> ([Vec<u32>; 3], Vec<Damage>) {
    read_as(bytes, true)
}

#[test]
fn every_format_reads_back() {
    for format in [Format::Evio4, Format::Evio6, Format::Evio6Lz4] {
        assert_eq!(read(&file(format, 700)), ([vec![], (0..700).collect(), vec![]], vec![]), "{format:?}");
    }
}

#[test]
fn a_compression_bomb_is_refused_and_the_next_record_is_read() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&vec![0; 80 << 20]).unwrap();
    let mut bomb = encoder.finish().unwrap();
    for (claimed, cause) in [(1000, Damage::Compression), (80 << 20, Damage::Oversize)] {
        let mut bytes = Vec::new();
        block_headers::write_v6_header(&mut bytes, 1, &[claimed], Some(bomb.len() as u32));
        bytes[36] = 0x30;
        let length = bomb.len();
        bomb.resize(length.next_multiple_of(4), 0);
        let (frames, damage) = read(&[bytes, bomb.clone(), file(Format::Evio6, 2)].concat());
        assert_eq!((&frames[1], damage), (&vec![0, 1], vec![cause]));
    }
}

fn pcap(packets: &[Vec<u8>]) -> Vec<u8> {
    let mut out: Vec<u8> =
        [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1].into_iter().flat_map(u32::to_le_bytes).collect();
    for packet in packets {
        out.extend([0, 0, packet.len() as u32, packet.len() as u32].into_iter().flat_map(u32::to_le_bytes));
        out.extend(packet);
    }
    out
}

fn pcapng(packets: &[Vec<u8>]) -> Vec<u8> {
    let header = [0x0a0d_0d0a, 28, 0x1a2b_3c4d, 0x0001_0000, !0, !0, 28, 1, 20, 0x0001_0000, 0, 20];
    let mut out: Vec<u8> = header.into_iter().flat_map(u32::to_be_bytes).collect();
    for packet in packets {
        let length = packet.len() as u32;
        let total = 32 + packet.len().next_multiple_of(4) as u32;
        out.extend([6, total, 0, 0, 0, length, length].into_iter().flat_map(u32::to_be_bytes));
        out.extend(packet);
        out.resize(out.len().next_multiple_of(4), 0);
        out.extend(total.to_be_bytes());
    }
    out
}

/// The packets of ROC 1's TCP connection, with a VLAN tag and sequence numbers that wrap. Short packets are
/// padded.
fn tcp_packets(frames: u32) -> Vec<Vec<u8>> {
    let stream: Vec<u8> = (0..frames).flat_map(|frame| record(1, frame)).collect();
    let packet = |offset: u32, syn: bool, payload: &[u8]| {
        let vlan = PacketBuilder::ethernet2([1; 6], [2; 6]).single_vlan(7.try_into().unwrap());
        let tcp =
            vlan.ipv4([192, 0, 2, 2], [192, 0, 2, 1], 64).tcp(10_001, 7001, offset.wrapping_sub(3000), 1000);
        let mut packet = Vec::new();
        if syn { tcp.syn() } else { tcp }.write(&mut packet, payload).unwrap();
        packet.resize(packet.len().max(64), 0);
        packet
    };
    let data = stream.chunks(1440).zip(0..).map(|(payload, index)| packet(1 + 1440 * index, false, payload));
    std::iter::once(packet(0, true, &[])).chain(data).collect()
}

fn udp_packet(payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    let ip = PacketBuilder::ethernet2([1; 6], [2; 6]).ipv4([192, 0, 2, 3], [192, 0, 2, 1], 64);
    ip.udp(10_003, 19_522).write(&mut packet, payload).unwrap();
    packet
}

/// The packets of ROC 2's UDP datagrams, split into IP fragments.
fn udp_packets(frames: u32) -> Vec<Vec<u8>> {
    let mut packets = Vec::new();
    for frame in 0..frames {
        let mut datagrams = Vec::new();
        datagrams.extend(
            Framing::EjfatWithBalancer
                .split_record(&mut Vec::new(), 2, frame.into(), [&record(2, frame), &[]], 1000)
                .flatten()
                .flatten(),
        );
        for packet in datagrams.chunks(1000).map(udp_packet) {
            let id = packets.len() as u16;
            for (index, part) in packet[34..].chunks(800).enumerate() {
                let more = u16::from(34 + 800 * (index + 1) < packet.len());
                let fields =
                    [20 + part.len() as u16, id, more << 13 | (100 * index as u16)].map(u16::to_be_bytes);
                packets.push([&packet[..16], fields.as_flattened(), &packet[22..34], part].concat());
            }
        }
    }
    packets
}

#[test]
fn a_hole_in_a_connection_costs_only_the_records_that_it_touches() {
    let mut packets = tcp_packets(40);
    packets.remove(10);
    let (frames, damage) = read(&pcap(&packets));
    assert!((36..40).contains(&frames[1].len()) && frames[1].ends_with(&[38, 39]), "{frames:?}");
    assert_eq!(damage[0], Damage::Cut);
}

#[test]
fn a_link_survives_many_other_connections_and_the_rotation_of_its_capture() {
    let mut packets = Vec::new();
    for (index, packet) in (0..).zip(tcp_packets(40)) {
        packets.push(packet);
        for port in 50 * index..50 * (index + 1) {
            let ip = PacketBuilder::ethernet2([1; 6], [2; 6]).ipv4([192, 0, 2, 9], [192, 0, 2, 1], 64);
            let mut syn = Vec::new();
            ip.tcp(port, 22, 0, 1000).syn().write(&mut syn, &[]).unwrap();
            packets.push(syn);
        }
    }
    assert_eq!(read(&pcap(&packets)), ([vec![], (0..40).collect(), vec![]], vec![]));

    let directory = tempfile::tempdir().unwrap();
    let mut slices = 0;
    let second = directory.path().join("second");
    std::fs::write(&second, pcap(&packets[900..])).unwrap();
    let mut count = |found: ReadItem<'_>| {
        slices += u32::from(matches!(found, ReadItem::Token { token: Token::Slice(_), .. }))
    };
    let mut first = Reader::new(pcap(&packets[..900]), std::io::empty());
    let mut next = Reader::open(&second).unwrap();
    first.announce_next(&second);
    while first.read(&mut count).unwrap() {}
    next.continue_from(first);
    while next.read(&mut count).unwrap() {}
    assert_eq!(slices, 40);
}

#[test]
fn a_pcapng_block_cannot_be_shorter_than_its_frame() {
    for (length_at, cause) in [(7, Damage::Cut), (35, Damage::Length), (55, Damage::Length)] {
        let mut bytes = pcapng(&[udp_packet(b"hits")]);
        bytes[length_at] = 8;
        assert_eq!(read(&bytes).1, [cause]);
    }
}

#[test]
fn a_short_snap_length_is_reported() {
    let mut bytes = pcap(&[udp_packet(&[1; 500])[..96].to_vec()]);
    bytes[37] = 2;
    assert_eq!(read(&bytes).1, [Damage::Snapped]);
}

#[test]
fn events_in_parts_give_the_same_file_as_events_in_one_piece() {
    for format in [Format::Evio4, Format::Evio6, Format::Evio6Lz4] {
        let mut writer = Writer::<Vec<u8>>::new(format);
        let mut out = Vec::new();
        writer.start_file(&mut out, 0).unwrap();
        for frame in 0..700 {
            let mut event = Vec::new();
            slice(1, frame, &mut event);
            let parts = Vec::from_iter(event[8..].chunks(1000).map(<[u8]>::to_vec));
            writer.event_in_parts(|out| out.extend_from_slice(&event[..8]), &parts);
            if frame % 300 == 9 {
                writer.end_record(&mut out).unwrap();
            }
        }
        writer.end_record(&mut out).unwrap();
        writer.end_file(&mut out).unwrap();
        assert!(out == file(format, 700), "{format:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 100,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_capture_survives_disorder_repeats_and_other_traffic(
        delays in prop::collection::vec((0..6usize, prop::bool::weighted(0.1)), 300),
        ng: bool,
    ) {
        let mut tcp = tcp_packets(40);
        let mut timed = vec![(0, tcp.remove(0))];
        for packets in [tcp, udp_packets(40), vec![udp_packet(b"not a VTP"); 5]] {
            for (place, (packet, &(delay, twice))) in (1..).zip(packets.into_iter().zip(&delays)) {
                timed.extend(twice.then(|| (place + 9, packet.clone())));
                timed.push((place + delay, packet));
            }
        }
        timed.sort();
        let packets: Vec<_> = timed.into_iter().map(|(_, packet)| packet).collect();
        let ([_, tcp, mut udp], damage) = read(&if ng { pcapng(&packets) } else { pcap(&packets) });
        udp.sort_unstable();
        udp.dedup();
        prop_assert_eq!((tcp, udp, damage), ((0..40).collect(), (0..40).collect(), vec![]));
    }

    #[test]
    fn damage_to_any_kind_of_file_spares_what_came_before_it(
        kind in 0..4usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..20),
    ) {
        let mut bytes = match kind {
            0 => file(Format::Evio6, 40),
            1 => file(Format::Evio6Lz4, 40),
            2 => pcap(&tcp_packets(40)),
            _ => pcapng(&tcp_packets(40)),
        };
        let half = bytes.len() / 2;
        edits.iter().for_each(|(place, byte)| bytes[half + place.index(half)] = *byte);
        prop_assert!(read_as(&bytes, false).0[1].starts_with(&(0..10).collect::<Vec<_>>()));
    }
}
