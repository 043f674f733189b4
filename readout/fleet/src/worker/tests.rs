//! Tests of the packet format, and of how a worker handles malformed or forbidden packets.

use std::num::NonZeroU32;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use readout_codec::{BatchType, Layout};
use readout_runtime::Extent;
use serde_json::{Value, json};

use super::execute_transition::{Failure, PacketTask};
use super::*;
use crate::WasmLimits;
use crate::packet::{Header, Hop, Id, Packet, Run, SentTotals, StreamPosition};

/// A packed batch of one frame, which has four hits at the same time.
const HITS: &[u8] = b"\x00\x80\x80\x08\x01\x04\x00\x00\x01\x00\x80\x80\x04\x01\x00\x01\x00\x01\x0f\x10\
                      \x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00\x03\x00\x00\x00\x04";

fn header(function: Value) -> Header {
    let automaton = json!({
        "application": "a", "states": ["in", "out"], "start": "in", "final": "out",
        "functions": { "f": function }, "transitions": [{ "from": "in", "by": "f", "to": "out" }],
    });
    Header {
        id: Id { job: 1, sequence: 2 },
        is_last: false,
        run: Some(Run {
            number: Some(7),
            frame_ns: NonZeroU32::new(65_536).unwrap(),
            under_way: false,
            ends_here: true,
        }),
        application: "a".to_owned(),
        automaton: automaton.to_string(),
        needs: [("f".to_owned(), "acwec".to_owned())].into(),
        state: "in".to_owned(),
        hops: Vec::new(),
        modules: Vec::new(),
        batch_type: BatchType::Hits,
        event_states: Vec::new(),
        event_columns: Vec::new(),
        counts: Default::default(),
        messages: Vec::new(),
        set_aside_reason: None,
        position: None,
    }
}

/// Processes a packet from the `acwec` queue, as a worker that allows no modules or programs would.
fn advance(bytes: &Bytes) -> Result<Packet> {
    let queue =
        Queue { state: "in".to_owned(), function: Some("f".to_owned()), need: Some("acwec".to_owned()) };
    let engines = [
        readout_physics::engines(),
        readout_plugin::engines(),
        readout_output::engines(),
        readout_imaging::engines::all(),
    ];
    let offers =
        OfferedFunctions::new(&engines.concat(), &[], WasmLimits { fuel: 1, memory_bytes: 1 }).unwrap();
    match PacketTask::read(bytes, "a", &queue)?.advance(&mut None, &offers, "n") {
        Ok(packets) => Packet::read(&packets[0].1),
        Err(Failure::Refused(why) | Failure::Failed(why)) => Err(why),
    }
}

fn valid_header() -> Header {
    header(json!({ "engine": "acwec" }))
}

/// Users have stored packets in each version of the format, so all must stay readable.
#[test]
fn all_versions_are_as_they_were_released() {
    let after = SentTotals { frames: 1, hits: 4, time_ns: 65_536 };
    let position = Header {
        position: Some(StreamPosition { runs: 3, run: 7, after, ..StreamPosition::default() }),
        ..valid_header()
    };
    let Packet { mut header, extent, batches, .. } =
        advance(&position.write(&Extent::default(), HITS)).unwrap();
    assert_eq!((header.counts["events.found"], header.counts["events.charge"], extent.hits), (1, 10, 4));
    header.automaton = "{}".to_owned();
    header.modules = vec![vec![0xc0, 0xde]];
    header.event_states = vec!["l".to_owned()];
    header.messages = vec![(true, "r".to_owned())];
    header.set_aside_reason = Some("x".to_owned());
    header.counts.retain(|name, _| name == "events.found");
    let common = "01020001010780800400010161027b7d010166056163776563036f7574010166036f\
                  7574016e0102c0de0101016c010c6576656e74732e666f756e6401010101720101";
    let bytes = header.write(&extent, &batches[..1]);
    let added = "01 03 07 00 000000 000000 0104808008 0101".replace(' ', "");
    assert_eq!(format!("{:x}", bytes.slice(10..)), format!("{common}78{added}00008080080104000000"));
    assert!(bytes.starts_with(b"RDPK\x04\0"));
    assert_eq!(Packet::read(&bytes).unwrap().header.write(&extent, &batches[..1]), bytes);

    let mut body = bytes[10..].to_vec();
    body.remove(body.len() - 10);
    let checksum = crc32fast::hash(&body).to_le_bytes();
    let second = Packet::read(&[&b"RDPK\x02\0"[..], &checksum, &body].concat().into()).unwrap();
    assert_eq!(second.layout, Layout::Version2);
    assert_eq!(second.header.write(&second.extent, &second.batches), bytes);

    let hex = format!("5244504b01006c8c4a61{common}78008080080104000000");
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let old = Packet::read(&(0..hex.len()).step_by(2).map(byte).collect()).unwrap();
    header.position = None;
    header.hops[0].events = None;
    assert_eq!(old.layout, Layout::Version1);
    assert_eq!(old.header.write(&old.extent, &old.batches), header.write(&extent, &batches[..1]));
}

#[test]
fn the_automaton_is_enforced_and_nothing_unlisted_is_acted_on() {
    let directory = tempfile::tempdir().unwrap();
    let trace = directory.path().join("trace");
    let program =
        json!({ "engine": "process", "command": ["touch", trace], "takes": "hits", "stateless": true });
    let hop = |state: &str| {
        vec![Hop { function: "f".to_owned(), state: state.to_owned(), node: String::new(), events: None }]
    };
    let edited = |old: &str, new: &str| Header {
        automaton: valid_header().automaton.replace(old, new),
        ..valid_header()
    };
    for (header, cause) in [
        (header(program), "not allowed here"),
        (header(json!({ "engine": "wasm", "takes": "hits", "sha256": "0".repeat(64) })), "not allowed here"),
        (header(json!({ "engine": "event-table", "path": trace })), "not allowed here"),
        (header(json!({ "engine": "acwec", "window_ns": 1 << 30 })), "is not from 0 to"),
        (header(json!({ "engine": "imager" })), "does not take"),
        (edited("\"start\"", "\"detector\":{\"file\":\"map.csv\"},\"start\""), "names a file"),
        (edited("\"to\":\"out\"", "\"to\":[\"in\",\"out\"]"), "cycle"),
        (edited("{", "["), "not a JSON table"),
        (Header { automaton: "[".repeat(100_000), ..valid_header() }, "not a JSON table"),
        (Header { state: "out".to_owned(), ..valid_header() }, "its hops lead to `in`"),
        (Header { hops: hop("in"), ..valid_header() }, "no transition from `in` by `f` to `in`"),
        (Header { hops: hop("out"), state: "out".to_owned(), ..valid_header() }, "does not send it to `f`"),
        (
            Header { needs: [("f".to_owned(), "a.>".to_owned())].into(), ..valid_header() },
            "what each function needs",
        ),
    ] {
        let why = format!("{:#}", advance(&header.write(&Extent::default(), HITS)).err().unwrap());
        assert!(why.contains(cause), "{why}");
    }
    assert!(!trace.exists());
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        cases: 1000,
        ..Config::default()
    })]

    #[test]
    fn a_garbled_packet_is_refused_by_its_checksum_and_without_that_makes_nothing_panic(
        place in any::<prop::sample::Index>(),
        flip in 1..=u8::MAX,
    ) {
        let mut bytes = valid_header().write(&Extent::default(), HITS).to_vec();
        *place.get_mut(&mut bytes) ^= flip;
        assert!(advance(&bytes.clone().into()).is_err());
        let checksum = crc32fast::hash(&bytes[10..]);
        bytes[6..10].copy_from_slice(&checksum.to_le_bytes());
        assert!(advance(&bytes.into()).err().is_none_or(|why| !why.to_string().contains("panicked")));
    }
}
