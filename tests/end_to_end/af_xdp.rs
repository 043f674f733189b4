//! Receiving through AF_XDP, on veth pairs between network namespaces that each test creates.

#![cfg(feature = "af-xdp")]

use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;

use nix::sys::signal::Signal;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrIn, sendto, socket,
};
use readout_net::namespace_testbed::Testbed;

use crate::process::Process;
use crate::*;

/// Starts a command in the receiver's namespace, and returns it with the rest of its `listening on` line.
pub fn listen(testbed: &Testbed, dir: &Dir, line: &str) -> (Process, String) {
    let mut readout = testbed.receiver.run(|| dir.start(&format!("{line} {SUMMARY}"))).unwrap();
    let listening = readout.wait_for("listening on ");
    (readout, listening)
}

/// Runs hw-sim in the sender's namespace.
fn send(testbed: &Testbed, dir: &Dir, flags: &str) {
    testbed.sender.run(|| drop(dir.run(&format!("hw-sim {flags} {TRUTH}")))).unwrap();
}

#[test]
#[ignore = "needs root"]
fn two_links_on_two_interfaces_and_consecutive_ports_with_jumbo_frames() {
    let testbed = Testbed::new(2, 1).unwrap();
    let dir = Dir::new();
    let (readout, listening) =
        listen(&testbed, &dir, "readout cluster xdp://vtp0:7001-7002 xdp://vtp1:7001-7002 --links 2");
    assert_eq!(listening.matches("native mode").count(), 2, "{listening}");
    let to = format!("--to udp://{}:7001 --to udp://{}:7002", Testbed::address(0), Testbed::address(1));
    send(&testbed, &dir, &format!("{to} --workload busy --frames 200 --framing ejfat-lb"));
    dir.assert_events_match_truth(&readout.exits(0).out, DEFAULT_ORACLE, &[]);
    let summary = dir.json("summary.json");
    assert!(summary["backend"] == "af_xdp" && summary["kernel"]["bypassed"] == 0, "{summary}");
}

#[test]
#[ignore = "needs root"]
fn a_restart_straight_after_a_kill_closes_the_run_and_takes_commands_and_every_interface_at_once() {
    let testbed = Testbed::new(2, 1).unwrap();
    let dir = Dir::new();
    dir.write(
        "graph.toml",
        "actors.vtp = { engine = 'vtp-source', listen = ['xdp://vtp0:7001', 'xdp://vtp1:7001'], links = 2 }
         actors.raw = { engine = 'recorder', inputs = ['vtp'] }",
    );
    let (mut killed, _) = listen(&testbed, &dir, "readout run graph.toml");
    let to = format!("--to udp://{}:7001 --to udp://{}:7001", Testbed::address(0), Testbed::address(1));
    let line = format!("hw-sim {to} --workload sparse {UNTIL_STOPPED}");
    let _sender = testbed.sender.run(|| dir.start(&line)).unwrap();
    killed.wait_for("run 1 opened");
    killed.signal(Signal::SIGKILL);
    let (readout, _) = listen(&testbed, &dir, "readout run graph.toml");
    eventually("the killed run is closed", || dir.run("readout runs").out.contains("interrupted"));
    eventually("frames are built", || dir.status()["frames"]["complete"].as_u64() > Some(5000));
    // If each interface started as soon as it was open, one link would be alone for thousands of frames.
    let status = dir.status();
    assert!(
        status["frames"]["partial"].as_u64() < Some(1500) && status["slices"]["unbuilt"] == 0,
        "{status}"
    );
    stop(readout, 0);
}

#[test]
#[ignore = "needs root"]
fn every_receive_queue_is_bound() {
    let testbed = Testbed::new(1, 4).unwrap();
    let dir = Dir::new();
    let (readout, listening) = listen(&testbed, &dir, "readout decode xdp://vtp0:7001-7004 --links 16");
    assert!(listening.contains("4 queues"), "{listening}");
    let faults = "--mtu 1500 --loss 0.002 --repeat 0.02 --disorder 0.05";
    send(
        &testbed,
        &dir,
        &format!("--to xdp://vtp0:7001-7004 --crates 4 --links 4 --hits 6000 --frames 300 {faults}"),
    );
    assert_eq!(dir.assert_hits_match_truth(&readout.exits(0).out)["kernel"]["bypassed"], 0);
}

#[test]
#[ignore = "needs root"]
fn the_filter_takes_only_our_ports_and_is_gone_after_a_kill() {
    let testbed = Testbed::new(1, 1).unwrap();
    let dir = Dir::new();
    let has_filter = || testbed.receiver.ip("link show vtp0").unwrap().contains("xdp");
    let (readout, _) = listen(&testbed, &dir, "readout decode xdp://vtp0:7001");
    assert!(has_filter());
    // ARP and the neighbouring ports must still reach the kernel.
    testbed.sender.ip("neighbour flush dev vtp0 nud all").unwrap();
    for port in [7000, 7002] {
        let other = testbed.receiver.run(|| UdpSocket::bind((Testbed::address(0), port))).unwrap().unwrap();
        other.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        testbed
            .sender
            .run(|| UdpSocket::bind("0.0.0.0:0")?.send_to(b"not for readout", (Testbed::address(0), port)))
            .unwrap()
            .unwrap();
        assert_eq!(other.recv(&mut [0; 99]).unwrap(), 15);
    }
    let second = testbed.receiver.run(|| dir.start("readout decode xdp://vtp0:8000")).unwrap();
    second.exits(1).logged("another XDP program");

    readout.signal(Signal::SIGKILL);
    drop(readout);
    eventually("the filter is detached", || !has_filter());
    let (readout, _) = listen(&testbed, &dir, "readout decode xdp://vtp0:7001");
    send(&testbed, &dir, &format!("--to udp://{}:7001 --frames 50", Testbed::address(0)));
    dir.assert_hits_match_truth(&readout.exits(0).out);
}

#[test]
#[ignore = "needs root"]
fn ip_fragments_are_received_through_the_kernel_with_a_warning() {
    let testbed = Testbed::new(1, 1).unwrap();
    let dir = Dir::new();
    for side in [&testbed.sender, &testbed.receiver] {
        side.ip("link set vtp0 mtu 1500").unwrap();
    }
    let (readout, _) = listen(&testbed, &dir, "readout decode xdp://vtp0:7001");
    send(&testbed, &dir, &format!("--to udp://{}:7001 --hits 1000 --frames 100", Testbed::address(0)));
    assert_eq!(
        dir.assert_hits_match_truth(&readout.exits(0).logged("the same MTU").out)["backend"],
        "socket"
    );
}

#[test]
#[ignore = "needs root"]
fn checksums_that_the_sender_fills_in_are_verified_by_default() {
    let testbed = Testbed::new(1, 1).unwrap();
    let dir = Dir::new();
    // With no offload, the sending kernel completes each checksum itself.
    testbed.sender.run(|| drop(dir.run("ethtool -K vtp0 tx off"))).unwrap();
    let (readout, _) = listen(&testbed, &dir, "readout decode xdp://vtp0:7001 --links 2");
    // A raw socket sends the UDP header as it is given. Its ports are 9 and 7001, and its checksum is wrong.
    let damaged = hex(&format!("00091b59 00681234 0002c031 00010001 {REAL_RECORD}"));
    let send_damaged = || {
        let raw = socket(AddressFamily::Inet, SockType::Raw, SockFlag::empty(), SockProtocol::Udp)?;
        let to = SockaddrIn::from(SocketAddrV4::new(Testbed::address(0), 0));
        sendto(raw.as_raw_fd(), &damaged, &to, MsgFlags::empty())
    };
    testbed.sender.run(send_damaged).unwrap().unwrap();
    send(
        &testbed,
        &dir,
        &format!("--to udp://{}:7001 --links 2 --hits 9001 --frames 30", Testbed::address(0)),
    );
    let summary = dir.assert_hits_match_truth(&readout.exits(0).logged("a wrong checksum").out);
    assert_eq!(summary["ignored"]["malformed_packets"], 1);
    assert_eq!(summary["slices"]["surplus"], 0);
}

#[test]
#[ignore = "needs root"]
fn every_packet_that_finds_no_buffer_is_counted_once() {
    let testbed = Testbed::new(1, 1).unwrap();
    let dir = Dir::new();
    dir.write(
        "graph.toml",
        "actors.vtp = { engine = 'vtp-source', listen = 'xdp://vtp0:7001', links = 1, xdp_buffer_mib = 16 }",
    );
    let (readout, _) = listen(&testbed, &dir, "readout run graph.toml");
    readout.signal(Signal::SIGSTOP);
    let flags = "--links 1 --hits 10 --frames 9000 --no-control";
    send(&testbed, &dir, &format!("--to udp://{}:7001 {flags}", Testbed::address(0)));
    readout.signal(Signal::SIGCONT);
    stop(readout, 0).logged("dropped packets");
    let summary = dir.json("summary.json");
    let count = |path| summary.pointer(path).and_then(Value::as_u64).unwrap();
    assert_eq!(count("/kernel/drops") + count("/actors/vtp/links/1-1/slices"), 9000, "{summary}");
    assert!(count("/kernel/fill_ring_empty") > 0 && count("/kernel/card_drops") == 0, "{summary}");
}

#[test]
#[ignore = "needs root"]
fn physics_sheds_before_the_recording_loses_a_frame_on_a_shared_core() {
    let testbed = Testbed::new(1, 1).unwrap();
    let dir = Dir::new();
    // The finders are to be about five times too slow. If they were far slower, as a fixed number would be on
    // some processors, they would take minutes over what is queued for them at the end.
    dir.run("hw-sim --to data --links 2 --hits 2000 --seconds 0.5");
    dir.write_file_graph(&[FINDER]);
    dir.run("readout bench --graph graph.toml data --json cost.json");
    let cost = dir.json("cost.json");
    let finder = cost["actors"].as_array().unwrap().iter().find(|actor| actor["name"] == "beam").unwrap();
    let count = (5.0 * 0.5 / finder["cpu_seconds"].as_f64().unwrap()).ceil() as usize;
    let finders = (0..count.min(200)).map(|index| FINDER.replace("beam", &format!("beam{index}")) + "\n");
    let source =
        "actors.vtp = { engine = 'vtp-source', listen = 'xdp://vtp0:7001', links = 2, stop_at_end = true }";
    let recorder = "actors.raw = { engine = 'recorder', inputs = ['vtp'] }";
    dir.write("graph.toml", [source, recorder, DECODER, &finders.collect::<String>()].join("\n"));
    let core = *readout_runtime::allowed_cores().last().unwrap();
    let (mut readout, _) = listen(&testbed, &dir, &format!("taskset -c {core} readout run graph.toml"));
    let flags = "--links 2 --hits 2000 --seconds 5 --truth truth.json";
    let line = format!("hw-sim --to udp://{}:7001 {flags}", Testbed::address(0));
    testbed.sender.run(|| drop(dir.run(&line))).unwrap();
    readout.wait_for("run 1 closed");
    readout.exits(0);
    let summary = dir.json("summary.json");
    let truth = dir.json("truth.json");
    assert_same_counts(&summary["recorded"]["frames"], &truth["frames"]["expected"]);
    assert_same_counts(&summary["frames"]["complete"], &truth["frames"]["expected"]);
    let hits = &summary["actors"]["beam0"]["hits"];
    let [clustered, noise, shed] = ["clustered", "noise", "dropped"].map(|name| hits[name].as_u64().unwrap());
    assert!(shed > 0 && clustered > 0 && truth["hits"] == clustered + noise + shed, "{hits}");
    dir.run(&format!("readout verify {RUN}"));
}

#[test]
#[ignore = "needs root"]
fn a_driver_without_xdp_gets_generic_mode_which_is_logged() {
    let testbed = Testbed::new(0, 1).unwrap();
    let dir = Dir::new();
    let (readout, listening) = listen(&testbed, &dir, "readout decode xdp://lo:7001");
    assert!(listening.contains("generic mode"), "{listening}");
    let line = format!("hw-sim --to udp://127.0.0.1:7001 --no-gso --hits 3000 --frames 100 {TRUTH}");
    testbed.receiver.run(|| dir.run(&line)).unwrap();
    assert_eq!(dir.assert_hits_match_truth(&readout.exits(0).out)["backend"], "af_xdp");
}

#[test]
#[ignore = "needs root"]
fn a_missing_capability_or_interface_is_named() {
    let testbed = Testbed::new(1, 1).unwrap();
    let dir = Dir::new();
    let fails = |line: &str, why: &str| {
        testbed.receiver.run(|| dir.start(line)).unwrap().exits(1).logged(why);
    };
    for (dropped, name) in
        [("-net_raw", "CAP_NET_RAW"), ("-bpf,-sys_admin", "CAP_BPF"), ("-ipc_lock", "CAP_IPC_LOCK")]
    {
        fails(
            &format!(
                "prlimit --memlock=65536 setpriv --bounding-set={dropped} readout decode xdp://vtp0:7001"
            ),
            name,
        );
    }
    fails("readout decode xdp://eth9:7001", "no interface is named eth9; this host has lo, vtp0");
    testbed.receiver.ip("link set vtp0 down").unwrap();
    fails("readout decode xdp://vtp0:7001", "ip link set vtp0 up");
}

#[test]
#[ignore = "needs root"]
fn an_interface_may_go_down_but_its_removal_is_a_failure() {
    let testbed = Testbed::new(1, 1).unwrap();
    let dir = Dir::new();
    dir.write(
        "graph.toml",
        format!("actors.vtp = {{ engine = 'vtp-source', listen = 'xdp://vtp0:7001' }}\n{DECODER}"),
    );
    let (readout, _) = listen(&testbed, &dir, "readout run graph.toml");
    testbed.receiver.ip("link set vtp0 down").unwrap();
    testbed.receiver.ip("link set vtp0 up").unwrap();
    eventually("there is a carrier", || testbed.sender.ip("link show vtp0").unwrap().contains("state UP"));
    // While it is paused the frames arrive, so they are still in the frame builder when receiving fails.
    readout.signal(Signal::SIGSTOP);
    send(&testbed, &dir, &format!("--to udp://{}:7001 --frames 50", Testbed::address(0)));
    testbed.receiver.ip("link delete vtp0").unwrap();
    readout.signal(Signal::SIGCONT);
    readout.exits(1).logged("interface has been removed");
    dir.assert_totals_match_truth();
}

#[test]
#[ignore = "needs root"]
fn a_run_that_follows_the_crates_reset_of_its_link_is_whole() {
    let testbed = Testbed::new(1, 1).unwrap();
    let dir = Dir::new();
    let (readout, _) = listen(&testbed, &dir, "readout decode xdp://vtp0:7001 --links 1");
    let has = |state: &str| testbed.receiver.ip("link show vtp0").unwrap().contains(state);
    testbed.sender.ip("link set vtp0 down").unwrap();
    eventually("there is no carrier", || has("NO-CARRIER"));
    testbed.sender.ip("link set vtp0 up").unwrap();
    eventually("there is a carrier", || {
        has("state UP") && testbed.sender.ip("link show vtp0").unwrap().contains("state UP")
    });
    send(&testbed, &dir, &format!("--to udp://{}:7001 --frames 50", Testbed::address(0)));
    let summary = dir.assert_hits_match_truth(&readout.exits(0).out);
    assert!(summary["backend"] == "af_xdp" && summary["kernel"]["bypassed"] == 0, "{summary}");
}

#[test]
#[ignore = "needs root"]
fn a_tcp_link_is_closed_once_its_crate_has_lost_power_and_not_while_it_is_merely_quiet() {
    let kernel = format!("listen = 'tcp://{}:7001'", Testbed::address(0));
    for source in [kernel.clone(), kernel + ", io_uring = false", "listen = 'xdp+tcp://vtp0:7001'".to_owned()]
    {
        let testbed = Testbed::new(1, 1).unwrap();
        let dir = Dir::new();
        let source = format!("{source}, links = 1, keepalive_s = 2, stop_at_end = true");
        dir.write("graph.toml", format!("actors.vtp = {{ engine = 'vtp-source', {source} }}\n{DECODER}"));
        let (mut readout, _) = listen(&testbed, &dir, "readout run graph.toml");
        let line = format!("hw-sim --to tcp://{}:7001 --hits 5 {UNTIL_STOPPED}", Testbed::address(0));
        let simulator = testbed.sender.run(|| dir.start(&line)).unwrap();
        let built = || dir.status()["frames"]["complete"].as_u64();
        eventually("frames are built", || built() > Some(0));
        simulator.signal(Signal::SIGSTOP);
        std::thread::sleep(Duration::from_secs(4));
        let before = built();
        simulator.signal(Signal::SIGCONT);
        eventually("the quiet link sends again", || built() > before);
        testbed.sender.ip("link set vtp0 down").unwrap();
        readout.wait_for("had a Prestart and no End");
        readout.exits(0);
    }
}

#[test]
#[ignore = "needs root"]
fn tcp_over_af_xdp_survives_packet_loss_and_a_reconnect() {
    let testbed = Testbed::new(1, 2).unwrap();
    let dir = Dir::new();
    // The rules below drop one packet in 50 in each direction. Segmentation offload is off, so that they see
    // packets of the size that is on the wire.
    testbed.sender.ip("link set vtp0 mtu 1500 gso_max_segs 1").unwrap();
    let drop_chain = |hook| {
        let rule = "ip protocol tcp numgen inc mod 50 == 49 counter drop";
        format!("chain {hook} {{ type filter hook {hook} device vtp0 priority 0; {rule}; }}\n")
    };
    dir.write(
        "rules",
        format!("table netdev loss {{\n{}{}}}\n", drop_chain("egress"), drop_chain("ingress")),
    );
    testbed.sender.run(|| drop(dir.run("nft -f rules"))).unwrap();

    dir.write(
        "graph.toml",
        "
        actors.vtp = { engine = 'vtp-source', listen = 'xdp+tcp://vtp0:7001-7002', links = 2 }
        actors.hits = { engine = 'fadc-decoder', inputs = ['vtp'] }
        actors.table = { engine = 'hit-table', inputs = ['hits'], format = 'csv' }",
    );
    let (mut readout, _) = listen(&testbed, &dir, "readout run graph.toml");
    send(
        &testbed,
        &dir,
        &format!(
            "--to tcp://{}:7001-7002 --links 2 --hits 2000 --frames 400 --reconnect 1@200",
            Testbed::address(0)
        ),
    );
    readout.wait_for("run 1 closed");
    readout.signal(Signal::SIGTERM);
    readout.exits(0);
    let summary = dir.assert_hits_match_truth(&dir.text("runs/run-000001/table.csv"));
    assert!(summary["backend"] == "af_xdp" && summary["kernel"]["bypassed"] == 0, "{summary}");
    let rules = testbed.sender.run(|| dir.run("nft list ruleset").out).unwrap();
    assert!(rules.contains("counter packets") && !rules.contains("packets 0 "), "nothing was lost: {rules}");
}

#[test]
#[ignore = "needs root"]
fn the_demo_uses_af_xdp_as_root_and_loopback_otherwise() {
    let dir = Dir::new();
    dir.run("readout demo --seconds 0.2").logged("over AF_XDP in network namespaces");
    dir.run("setpriv --bounding-set=-all readout demo --seconds 0.2").logged("over loopback");
}

#[test]
#[ignore = "needs root and the samples"]
fn coda_s_roc_simulator_is_read_through_af_xdp() {
    let testbed = Testbed::new(1, 1).unwrap();
    let dir = decode_real_samples::with_samples();
    let line = format!(
        "readout cluster xdp+tcp://vtp0:7001 {}",
        expected_links_and_counter_skew::ROC_SIMULATOR_FLAGS
    );
    let (readout, _) = listen(&testbed, &dir, &line);
    let mut link = testbed
        .sender
        .run(|| expected_links_and_counter_skew::connect(&format!("tcp://{}:7001", Testbed::address(0))))
        .unwrap();
    std::io::Write::write_all(&mut link, &dir.read(expected_links_and_counter_skew::ROC_SIMULATOR)).unwrap();
    drop(link);
    expected_links_and_counter_skew::assert_roc_simulator_results(&dir, &readout.exits(0).out);
    assert_eq!(dir.json("summary.json")["backend"], "af_xdp");
}
