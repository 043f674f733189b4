//! The properties that the fuzz targets check, one function for each parser. No input may make a parser
//! panic, hang or exceed its memory limits.

use readout_files::{ReadItem, Reader};
use readout_wire::demux_by_sender::Demux;
use readout_wire::drift_chamber_hits::Pattern;
use readout_wire::hit_word::Port;
use readout_wire::slice_scanner::{StreamScanner, Token};
use readout_wire::time_slice::TimeSlice;
use readout_wire::udp_reassembly::Arrived;
use readout_wire::{ByteOrder, FRAME_NS, MAX_RECORD_BYTES, Words};

/// Calls a token's accessors as the engines would. If it is a slice or a legacy frame, returns the bytes that
/// the recorder would write.
fn exercise(token: Token<'_>) -> Vec<u8> {
    let mut written = Vec::new();
    match token {
        Token::Slice(slice) => slice.write(&mut written, ByteOrder::Big),
        Token::Legacy(frame) => frame.write_slice(&mut written, FRAME_NS),
        _ => return written,
    }
    let slice = TimeSlice::parse(Words::new(&written, ByteOrder::Big)).expect("what we write, we can read");
    assert_eq!(slice.payloads().map(|payload| payload.hits.len()).sum::<usize>(), slice.payload_words());
    assert!(slice.wide_frame(FRAME_NS).is_none_or(|frame| frame as u32 == slice.frame()));
    for payload in slice.payloads() {
        std::hint::black_box(Port::new(payload.tag).map(|port| slice.module(port)));
        let pattern = payload.hits.first().and_then(|words| Pattern::parse(words, FRAME_NS));
        assert!(pattern.is_none_or(|pattern| pattern.channels().all(|channel| channel < 96)));
    }
    written
}

/// Checks that a link's stream gives the same slices whether it is scanned whole or in pieces.
pub fn stream(bytes: &[u8]) {
    let scan = |piece: usize| {
        let mut stream = StreamScanner::new(MAX_RECORD_BYTES);
        let mut slices = Vec::new();
        let mut visit = |_, token: Token<'_>| slices.extend(exercise(token));
        bytes.chunks(piece).for_each(|piece| stream.feed(piece, &mut visit));
        stream.finish(&mut visit);
        slices
    };
    assert!(scan(usize::MAX) == scan(1 + bytes.len() % 97));
}

/// Puts a valid header of the legacy link format before `payload`, and runs [`stream`] on the result.
pub fn legacy(payload: &[u8]) {
    let length = payload.len() as u32 / 4 * 4;
    let header = [0xc0da_2019, 1, 0, length + 48, length, length, 0xc0da_2019, 0, 0, 0, 0, 0, 0, 0, 0];
    stream(&[header.map(u32::to_le_bytes).as_flattened(), payload].concat());
}

/// Reassembles and scans datagrams. In the input, each is preceded by one byte that gives its length.
pub fn datagrams(mut bytes: &[u8]) {
    let mut demux = Demux::default();
    while let Some((datagram, rest)) =
        bytes.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()))
    {
        let visit = |_: &mut (), _, _, token: Token<'_>, _: Option<&_>| drop(exercise(token));
        demux.push_datagram((), &[datagram], Arrived::UNKNOWN, &mut (), visit);
        bytes = rest;
    }
    demux.stop_waiting(std::time::Duration::MAX, &mut (), |_, _, _, _, token, _| drop(exercise(token)));
    demux.discard_unfinished();
}

/// Reads `bytes` as a file of any kind, and checks that every reported offset is within it.
pub fn evio(bytes: &[u8]) {
    let mut reader = Reader::new(bytes.to_vec(), std::io::empty());
    let mut visit = |item: ReadItem<'_>| {
        if let ReadItem::Token { token, offset, .. } = item {
            assert!(offset <= bytes.len() as u64);
            exercise(token);
        }
    };
    while reader.read(&mut visit).unwrap_or(false) {}
}

/// Builds a packet capture file and reads it. The input's first byte chooses pcap or pcapng. The rest is
/// split as in [`datagrams`], and each piece becomes an IPv4 packet. Any bytes left over are appended to the
/// file unchanged.
pub fn capture(bytes: &[u8]) {
    let Some((&kind, mut bytes)) = bytes.split_first() else { return };
    let put =
        |file: &mut Vec<u8>, words: &[u32]| file.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    let is_ng = kind % 2 == 1;
    let mut file = Vec::new();
    let header: &[u32] = match is_ng {
        true => &[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, !0, !0, 28, 1, 20, 101, 0, 20],
        false => &[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 101],
    };
    put(&mut file, header);
    while let Some((body, rest)) =
        bytes.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()))
    {
        let [flags, offset, body @ ..] = body else { break };
        let length = 20 + body.len() as u32;
        let protocol = if flags % 2 == 0 { 6 } else { 17 };
        let ip =
            [0x45, 0, (length >> 8) as u8, length as u8, 0, 1, flags & 0x20, offset % 32, 64, protocol, 0, 0];
        let total = 32 + length.next_multiple_of(4);
        let block = [6, total, 0, 0, 0, length, length];
        put(&mut file, &block[if is_ng { 0 } else { 3 }..]);
        file.extend(ip.iter().chain(&[192, 0, 2, 2, 192, 0, 2, 1]).chain(body));
        if is_ng {
            file.resize(file.len().next_multiple_of(4), 0);
            put(&mut file, &[total]);
        }
        bytes = rest;
    }
    evio(&[&file, bytes].concat());
}
