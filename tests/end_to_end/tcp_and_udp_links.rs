//! Live TCP and UDP links over loopback: each kind of header, lost and repeated data, stalls, restarts, and
//! traffic that is not from a VTP.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use nix::sys::signal::Signal;

use crate::*;

const TCP: &str = "tcp://127.0.0.1:0";
/// The URL of a UDP source. An unprivileged socket buffers only about 400 kB, so no test sends more than that
/// over UDP.
const UDP: &str = "udp://127.0.0.1:0";

fn address(url: &str) -> &str {
    url.split_once("://").unwrap().1
}

#[test]
fn tcp_works_with_or_without_handshake_prefix_and_control_events() {
    for (readout_flags, simulator_flags) in [
        ("", ""),
        ("--no-io-uring", "--no-handshake"),
        ("", "--no-prefix"),
        ("--no-io-uring", "--no-handshake --no-prefix --no-control"),
    ] {
        let dir = Dir::new();
        let ended = dir.run_live(
            &format!("cluster {TCP} --links 4 {readout_flags}"),
            &format!("--links 4 --frames 400 --flat-out {simulator_flags}"),
            0,
        );
        dir.assert_events_match_truth(&ended.out, DEFAULT_ORACLE, &[]);
        let backend = if readout_flags.is_empty() && !ended.err.contains("io_uring is unavailable") {
            "io_uring"
        } else {
            "socket"
        };
        assert_eq!(dir.json("summary.json")["backend"], backend);
    }
}

#[test]
fn udp_segments_may_be_repeated_out_of_order_or_missing() {
    for (readout_flags, framing) in [("", "vtp"), ("--no-io-uring", "vtp"), ("", "ejfat"), ("", "ejfat-lb")] {
        let dir = Dir::new();
        let faults = "--mtu 576 --loss 0.05 --repeat 0.1 --disorder 0.2";
        let ended = dir.run_live(
            &format!("decode {UDP} --links 2 {readout_flags}"),
            &format!("--links 2 --hits 600 --frames 30 --framing {framing} {faults}"),
            0,
        );
        let summary = dir.assert_hits_match_truth(&ended.out);
        assert!(
            summary["udp"]["incomplete_records"].as_u64() > Some(0)
                && summary["udp"]["repeated_segments"].as_u64() > Some(0)
        );
    }
}

#[test]
fn sixty_four_links_make_one_frame() {
    let dir = Dir::new();
    let ended = dir.run_live(
        &format!("cluster {TCP} --links 64 --mode density"),
        "--crates 16 --links 4 --frames 300 --first-frame 77",
        0,
    );
    dir.assert_events_match_truth(&ended.out, Oracle { density: true, ..DEFAULT_ORACLE }, &[]);
}

#[test]
fn literal_bytes_give_the_two_real_hits() {
    let end = "d ffffffff 8 1 2 1604 0 c0da0100  4 ffd40100 4b0 2d 1";
    let handshake = "634d7367 20697320 636f6f6c 00000006 00000002 00400800 00000001 00000001";
    let expected = [HIT_COLUMNS, REAL_HITS].concat();
    for bytes in [
        hex(&format!("{handshake} 00000001 00000058 {REAL_RECORD} 3 34 {end}")),
        byte_swapped(&hex(LEGACY_RECORD)),
    ] {
        let mut readout = Dir::new().start(&format!("readout decode {TCP}"));
        let mut link = TcpStream::connect(address(&readout.url())).unwrap();
        link.set_nodelay(true).unwrap();
        for piece in bytes.chunks(7) {
            link.write_all(piece).unwrap();
        }
        drop(link);
        assert_eq!(readout.exits(0).out, expected);
    }
    let reassembly_header = "10000002 00000000 00000058 00000000 00034490";
    for header in [
        "0002c031 00010001",
        reassembly_header,
        &format!("4c420201 00000000 00000000 00034490 {reassembly_header}"),
    ] {
        let mut readout = Dir::new().start(&format!("readout decode {UDP}"));
        UdpSocket::bind("127.0.0.1:0")
            .unwrap()
            .send_to(&hex(&format!("{header} {REAL_RECORD}")), address(&readout.url()))
            .unwrap();
        readout.signal(Signal::SIGINT);
        assert_eq!(readout.exits(0).out, expected);
    }
}

#[test]
fn a_link_that_stalls_or_reconnects_rejoins_while_the_count_wraps() {
    let dir = Dir::new();
    let faults = "--stall 2@500+12000 --reconnect 1@14000+40 --first-frame 4294960000";
    let ended = dir.run_live(
        &format!("cluster {TCP} --links 2"),
        &format!("--workload sparse --frames 15000 {faults}"),
        0,
    );
    let gaps = [500..12_500, 14_000..14_040]
        .map(|gap| (4_294_960_000 + gap.start) << 16..(4_294_960_000 + gap.end) << 16);
    dir.assert_events_match_truth(
        &ended.logged("ROC 1 link mask 2 has stalled").logged("is back").out,
        DEFAULT_ORACLE,
        &gaps,
    );
}

#[test]
fn a_wild_or_corrupt_frame_is_set_aside_and_harms_no_other() {
    for source in [TCP, UDP] {
        let dir = Dir::new();
        let ended = dir.run_live(
            &format!("decode {source} --links 2"),
            "--workload sparse --frames 150 --wild 1@0 --wild 2@80 --corrupt 0.05",
            3,
        );
        assert_eq!(dir.assert_hits_match_truth(&ended.out)["damage"]["wild"], 2);
    }
}

#[test]
fn a_corrupt_slice_among_a_run_s_first_opens_no_run_of_its_own() {
    let dir = Dir::new();
    let source = "actors.vtp = { engine = 'vtp-source', listen = 'udp://127.0.0.1:0', links = 2 }";
    dir.write("graph.toml", format!("{source}\nactors.raw = {{ engine = 'recorder', inputs = 'vtp' }}"));
    let (mut readout, url) = dir.start_graph("readout");
    let send = |flags| dir.run(&format!("hw-sim --to {url} --links 2 --hits 10 --frames 40 {flags}"));
    send("--run 1");
    readout.wait_for("run 1 closed");
    // Pause the appliance, so that it reads all of the next run's first slices in one poll.
    readout.signal(Signal::SIGSTOP);
    send("--run 2 --seed 3 --corrupt 0.2");
    readout.signal(Signal::SIGCONT);
    readout.wait_for("run 2 closed");
    stop(readout, 0).logged("a timestamp that disagrees");
    assert_eq!(dir.json("summary.json")["runs"], 2);
}

#[test]
fn when_all_links_restart_their_count_a_new_run_opens() {
    let dir = Dir::new();
    let ended = dir.run_live(
        &format!("decode {TCP} --links 2"),
        "--workload sparse --frames 1500 --restart all@1000",
        0,
    );
    assert_eq!(dir.assert_hits_match_truth(&ended.out)["runs"], 2);
}

#[test]
fn a_link_that_restarts_alone_is_alarmed_and_still_recorded() {
    let dir = Dir::new();
    let ended = dir.run_live(
        &format!("decode {TCP} --links 2 --record runs"),
        "--workload sparse --frames 3000 --restart 2@1000",
        3,
    );
    let summary = dir.assert_hits_match_truth(
        &ended.logged("ALARM: source: ROC 1 link mask 2 restarted its count alone").out,
    );
    assert_eq!(summary["slices"]["unbuilt"], 2000);
    assert!(
        dir.run("readout inspect runs/run-000001/unbuilt-000000.evio")
            .out
            .contains("ROC 1 link mask 2: 2000 slices")
    );
    assert!(dir.text("runs/run-000001/journal.jsonl").contains("restarted its count alone at frame 1000"));
}

#[test]
fn strangers_are_counted_and_dropped() {
    let noise: Vec<u8> = (0..5000_u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    for source in [TCP, UDP] {
        let dir = Dir::new();
        let mut readout = dir.start(&format!("readout decode {source} {SUMMARY}"));
        let url = readout.url();
        let mut idle_connections = Vec::new();
        for length in 1..=300 {
            if source == TCP {
                idle_connections.push(TcpStream::connect(address(&url)).unwrap());
                TcpStream::connect(address(&url)).unwrap().write_all(&noise[length..2 * length]).unwrap();
            } else if length <= 100 {
                UdpSocket::bind("127.0.0.1:0")
                    .unwrap()
                    .send_to(&noise[length..2 * length], address(&url))
                    .unwrap();
            }
        }
        dir.run(&format!("hw-sim --to {url} --hits 10 --frames 100 {TRUTH}"));
        let summary = dir.assert_hits_match_truth(&readout.exits(0).logged("no VTP data").out);
        // Some of the noise looks like one segment of a record, and is counted as an incomplete record.
        let counted = [&summary["ignored"]["stranger_noise"], &summary["udp"]["incomplete_records"]];
        assert_eq!(
            counted.iter().flat_map(|count| count.as_u64()).sum::<u64>(),
            if source == TCP { 300 } else { 100 }
        );
    }
}

#[test]
fn links_can_be_named_and_senders_limited() {
    for (setting, counter, count) in [
        ("links = [{ roc = 2, mask = 1 }]", "/slices/surplus", 50),
        ("allow = ['192.0.2.9']", "/ignored/refused", 106),
    ] {
        let dir = Dir::new();
        dir.write(
            "graph.toml",
            format!("actors.vtp = {{ engine = 'vtp-source', listen = '{UDP}', {setting} }}"),
        );
        let mut readout = dir.start(&format!("readout run graph.toml {SUMMARY}"));
        dir.run(&format!("hw-sim --to {} --crates 2 --hits 10 --frames 50", readout.url()));
        readout.signal(Signal::SIGTERM);
        readout.exits(0);
        assert_eq!(dir.json("summary.json").pointer(counter).unwrap(), count);
    }
}

#[test]
fn a_link_that_never_comes_leaves_partial_frames_and_a_signal_flushes_them() {
    let dir = Dir::new();
    let mut readout = dir.start(&format!("readout decode {TCP} --links 2 {SUMMARY}"));
    dir.run(&format!("hw-sim --to {} --frames 100 {TRUTH}", readout.url()));
    readout.signal(Signal::SIGTERM);
    assert!(sorted_hits(&readout.exits(0).out) == sorted_hits(&dir.text("truth.csv")));
    assert_eq!(dir.json("summary.json")["frames"]["partial"], 100);
}
