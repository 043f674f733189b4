//! Tests of the scanner on intact, truncated and corrupted links and files.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::endian_words::hex;
use crate::{aggregated_frame, block_headers, time_slice};

const HANDSHAKE: &str = "634d7367 20697320 636f6f6c 6 2 400800 1 1";
const END: &str = "3 34  d ffffffff 8 1 2 1604 0 c0da0100  4 ffd40100 4b0 2d 4";

fn slice(frame: u32) -> String {
    time_slice::tests::REAL.replace("00034490", &format!("{frame:x}"))
}

fn record(frame: u32) -> String {
    format!("16 3 8 1 2 204 0 c0da0100 {}", slice(frame))
}

fn link(frames: u32) -> Vec<u8> {
    (0..frames).flat_map(|frame| hex(&format!("1 58 {}", record(frame)))).collect()
}

/// An EVIO 6 file of two records, each with `frames` aggregated frames of 96 bytes.
fn file(frames: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    block_headers::write_file_header(&mut bytes, 0);
    for record in 0..2 {
        block_headers::write_v6_header(&mut bytes, record + 1, &vec![96; frames as usize], None);
        block_headers::write_index(&mut bytes, &vec![96; frames as usize]);
        for frame in record * frames..(record + 1) * frames {
            bytes.extend(hex(&format!("{} {}", aggregated_frame::tests::REAL, slice(frame))));
        }
    }
    bytes
}

#[derive(Debug, Default, PartialEq)]
struct ScanResult {
    frames: Vec<u32>,
    controls: Vec<Control>,
    others: usize,
    damage: Vec<(u64, Damage)>,
}

fn scan_in_pieces(bytes: &[u8], piece: usize) -> ScanResult {
    let mut found = ScanResult::default();
    let mut visit = |offset, token: Token<'_>| match token {
        Token::Slice(slice) => found.frames.push(slice.frame()),
        Token::Control(control, _) => found.controls.push(control),
        Token::Other => found.others += 1,
        Token::Damage(damage) => found.damage.push((offset, damage)),
        _ => {}
    };
    let mut stream = StreamScanner::new(MAX_RECORD_BYTES);
    bytes.chunks(piece).for_each(|piece| stream.feed(piece, &mut visit));
    stream.finish(&mut visit);
    found
}

fn scan(bytes: &[u8]) -> ScanResult {
    scan_in_pieces(bytes, usize::MAX)
}

#[test]
fn handshake_and_prefix_are_each_optional_in_either_byte_order() {
    let user = "a 9 8 1 2 1204 0 c0da0100 1 00050100";
    let bytes = hex(&format!("{HANDSHAKE} 1 58 {} {user} {} {END}", record(7), record(8)));
    let swapped: Vec<u8> = bytes.chunks(4).flat_map(|word| word.iter().rev().copied()).collect();
    let end = Control::End { run: 45, frames: 4 };
    let expected = ScanResult { frames: vec![7, 8], controls: vec![end], others: 1, damage: vec![] };
    for piece in [1, 3, 40, 1000] {
        assert_eq!(scan_in_pieces(&bytes, piece), expected);
        assert_eq!(scan_in_pieces(&bytes[32..], piece), expected);
        assert_eq!(scan_in_pieces(&swapped, piece), expected);
    }
}

#[test]
fn an_end_event_is_seen_without_waiting_for_more() {
    let mut seen = false;
    StreamScanner::new(MAX_RECORD_BYTES)
        .feed(&hex(END), |_, token| seen |= matches!(token, Token::Control(..)));
    assert!(seen);
}

#[test]
fn a_legacy_link_is_read_with_or_without_its_preamble() {
    let mut frame = legacy_vtp_format::tests::example();
    frame[..4].copy_from_slice(&0xc0da_2019_u32.to_le_bytes());
    for bytes in [frame.clone(), [&frame[..4], &[1, 0, 0xda, 0xc0], &frame].concat()] {
        let mut stream = StreamScanner::new(MAX_RECORD_BYTES);
        let mut frames = 0;
        bytes.chunks(9).for_each(|piece| {
            stream.feed(piece, |_, token| frames += u8::from(matches!(token, Token::Legacy(_))))
        });
        assert_eq!(frames, 1);
    }
}

#[test]
fn noise_of_any_length_is_reported_once_and_costs_no_record() {
    let bytes = [link(2), b"GET / HTTP/1.1\r\n\r\n".to_vec(), link(3)].concat();
    let found = scan(&bytes);
    assert_eq!((found.frames, found.damage), (vec![0, 1, 0, 1, 2], vec![(192, Damage::Noise)]));
}

#[test]
fn a_length_past_the_limit_is_refused_at_once() {
    let mut damage = Vec::new();
    StreamScanner::new(MAX_RECORD_BYTES).feed(&hex("7fffffff 1 8 1 2 204 0 c0da0100 0 0"), |_, token| {
        damage.push(token == Token::Damage(Damage::Oversize));
    });
    assert_eq!(damage, [true]);
}

#[test]
fn a_cut_file_keeps_every_whole_frame() {
    let bytes = file(3);
    let ends = [220, 316, 412, 576, 672, 768];
    for cut in 57..bytes.len() {
        let found = scan(&bytes[..cut]);
        assert_eq!(found.frames.len(), ends.iter().filter(|&&end| end <= cut).count(), "cut at {cut}");
        assert_eq!(found.damage.is_empty(), cut == 412, "cut at {cut}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn one_wrong_word_loses_at_most_one_frame_and_the_loss_is_reported(
        is_file: bool,
        place: prop::sample::Index,
        word in prop_oneof![any::<u32>(), 0..200u32],
        piece in 1..200usize,
    ) {
        let mut bytes = if is_file { file(4) } else { link(8) };
        let at = 4 * place.index(bytes.len() / 4);
        bytes[at..at + 4].copy_from_slice(&word.to_be_bytes());
        let found = scan(&bytes);
        // These offsets hold the size of the EVIO 6 file's index or of a user header. The scanner cannot
        // verify those sizes, so a wrong one may hide several events.
        let hides_events = is_file && [16, 24, 56 + 24, 512 + 24].contains(&at);
        prop_assert!(found.frames.len() >= 7 || hides_events, "{found:?}");
        prop_assert!(found.frames.len() == 8 || !found.damage.is_empty(), "{found:?}");
        prop_assert_eq!(scan_in_pieces(&bytes, piece), found);
    }

    #[test]
    fn a_link_recovers_from_any_noise(
        noise in prop::collection::vec(any::<u8>(), 0..300),
        cut in 0..96usize,
    ) {
        let found = scan(&[&link(1)[..cut], &noise, &link(4)].concat());
        prop_assert!(found.frames.ends_with(&[1, 2, 3]), "{found:?}");
    }
}
