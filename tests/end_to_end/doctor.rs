//! Tests `readout doctor`. The tests let it change only a veth in their own network namespace, and mock files
//! that stand in for /proc and /sys.

#![cfg(feature = "af-xdp")]

use readout_net::namespace_testbed::Testbed;

use crate::*;

const HUGEPAGES: &str = "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages";
const RMEM_MAX: &str = "proc/sys/net/core/rmem_max";
const GOVERNOR: &str = "sys/devices/system/cpu/cpu1001/cpufreq/scaling_governor";
const UNDO_LIST: &str = "run/readout-doctor/changes.json";

/// The /proc and /sys files of a mock host. Its card is on the second NUMA node, and its core numbers are
/// higher than any real host's.
const HOST: [(&str, &str); 16] = [
    (HUGEPAGES, "10"),
    ("sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "6"),
    ("sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages", "2"),
    (RMEM_MAX, "212992"),
    (GOVERNOR, "powersave"),
    ("proc/sys/kernel/osrelease", "6.1.0-30-amd64"),
    ("sys/devices/system/cpu/online", "0-1007"),
    ("sys/devices/system/cpu/isolated", "1001"),
    ("sys/class/net/vtp0/address", "02:00:00:00:00:00"),
    ("sys/class/net/vtp0/device/local_cpulist", "1000-1003"),
    ("sys/class/net/vtp0/device/msi_irqs/70", ""),
    ("sys/class/net/vtp0/device/msi_irqs/71", ""),
    ("sys/class/net/vtp0/device/msi_irqs/72", ""),
    ("proc/irq/70/smp_affinity_list", "0-1007"),
    ("proc/irq/71/smp_affinity_list", "1001"),
    ("proc/irq/72/smp_affinity_list", "1003"),
];

/// A mock `ethtool` for a card that has a receive ring and LRO, which a veth lacks. It appends each change to
/// the file `changes`, and refuses to change the number of queues.
const ETHTOOL: &str = r#"#!/bin/sh
case $1 in
-g) printf 'Pre-set maximums:\nRX:\t8160\nRX Mini:\tn/a\n'
    printf 'Current hardware settings:\nRX:\t512\nRX Mini:\tn/a\n' ;;
-k) printf 'generic-receive-offload: on\nlarge-receive-offload: on\nrx-gro-hw: off [fixed]\n' ;;
-G | -K) echo "$*" >>changes ;;
-l) printf 'RX:\t8\nRX:\t8\n' ;;
*) echo busy >&2; exit 1 ;;
esac"#;

/// A network namespace with one veth, and a directory with the files of [`HOST`] and a graph.
struct MockHost {
    testbed: Testbed,
    dir: Dir,
}

impl MockHost {
    fn new(source: &str) -> Self {
        let testbed = Testbed::new(1, 8).unwrap();
        let dir = Dir::new();
        for (path, text) in HOST {
            std::fs::create_dir_all(dir.path(path).parent().unwrap()).unwrap();
            dir.write(path, format!("{text}\n"));
        }
        let host = Self { testbed, dir };
        host.graph(source);
        host
    }

    fn graph(&self, source: &str) {
        self.dir.write("graph.toml", format!("actors.vtp = {{ engine = 'vtp-source', {source} }}"));
    }

    fn start(&self, line: &str) -> Process {
        self.testbed.receiver.run(|| self.dir.start(line)).unwrap()
    }

    fn doctor(&self, prefix: &str, arguments: &str, code: i32) -> Ended {
        self.start(&format!("{prefix} readout doctor --root . {arguments}")).exits(code)
    }

    /// Every setting that `doctor --fix` could change.
    fn state(&self) -> Vec<String> {
        let card = ["ip -brief link show vtp0", "ethtool -l vtp0"].map(|line| self.start(line).exits(0).out);
        let mtu = self.testbed.receiver.ip("link show vtp0").unwrap().split(' ').nth(4).unwrap().to_owned();
        HOST.iter().map(|(path, _)| self.dir.text(path)).chain(card).chain([mtu]).collect()
    }
}

impl Ended {
    /// Asserts that standard output contains each of `lines`, ignoring how its columns are spaced.
    #[track_caller]
    fn reported(&self, lines: &[&str]) -> &Self {
        let out = self.out.split_whitespace().collect::<Vec<_>>().join(" ");
        for line in lines {
            assert!(out.contains(line), "no `{line}` in:\n{}", self.out);
        }
        self
    }
}

#[test]
#[ignore = "needs root"]
fn doctor_changes_nothing_unless_asked_and_undoes_what_it_changed() {
    let host = MockHost::new("listen = 'xdp://vtp0:7001', core = 1001");
    let MockHost { testbed, dir } = &host;
    testbed.receiver.ip("link set vtp0 down mtu 1500").unwrap();
    let before = host.state();
    host.doctor("", "graph.toml", 1).reported(&[
        "FAILED interface vtp0 is down --fix runs: ip link set dev vtp0 up",
        "--fix runs: ip link set dev vtp0 mtu 8000",
        "vtp0 has 8, with 32 MiB of buffer each, and a link has only one of them \
         --fix runs: ethtool -L vtp0 rx 4",
        "warning kernel this is Linux 6.1.0-30-amd64, and AF_XDP at this MTU came with 6.6",
        "the graph can use 456 of 2 MiB, and 4 are there",
        "core 1001 is not open to every process",
        "ok isolation",
        "ok NUMA",
        "warning interrupts 2 of the 3",
    ]);
    assert!(host.state() == before && !dir.path("run").exists());

    host.doctor("", "graph.toml --fix", 0).logged("ran: ip link set dev vtp0 up").reported(&[
        "ok MTU",
        "ok queues vtp0 has 4, with 64 MiB",
        "ok governor",
        "ok interrupts",
    ]);
    let irqs = [70, 71, 72].map(|irq| dir.text(&format!("proc/irq/{irq}/smp_affinity_list")));
    assert_eq!((irqs.concat(), dir.text(HUGEPAGES)), ("1000\n1002\n1003\n".to_owned(), "462\n".to_owned()));
    // The mock files never show the new hugepages as free, so a second `--fix` adds more. `--undo` must
    // reverse both changes.
    host.doctor("", "graph.toml --fix", 0).logged("echo 914");

    // `--undo` does not touch an interface that is in use, and keeps that interface's changes on its list.
    let mut readout = host.start("readout decode xdp://vtp0:7001");
    assert!(readout.wait_for("listening on ").contains("4 queues"));
    host.doctor("", "--undo", 1).logged("the interface is in use by XDP");
    assert_eq!(
        (dir.text(GOVERNOR), dir.json(UNDO_LIST)["changes"].as_array().unwrap().len()),
        ("powersave\n".into(), 3)
    );
    stop(readout, 0);
    host.doctor("", "--undo", 0);
    assert_eq!(host.state(), before);
    host.doctor("", "--undo", 0).logged("nothing has been changed");

    dir.write(UNDO_LIST, r#"{"version": 2}"#);
    host.doctor("", "graph.toml --fix", 1).logged("this program reads version 1");
    assert_eq!(host.state(), before);
}

#[test]
#[ignore = "needs root"]
fn doctor_tunes_a_card_s_ring_and_offloads_and_undoes_only_what_succeeded() {
    let host = MockHost::new("listen = 'xdp+tcp://vtp0:7001', core = 1005");
    host.dir.write("ethtool", ETHTOOL);
    host.dir.run("chmod +x ethtool");
    let mocked = "env PATH=.:/usr/bin";
    let ended = host.doctor(mocked, "graph.toml --fix", 1);
    ended.logged("cannot run `ethtool -L vtp0 rx 4`: ethtool: busy").reported(&[
        "warning NUMA core 1005 is not on the node of vtp0 by hand: set `core` in the graph, from 1000-1003",
        "boot with isolcpus=1005",
    ]);
    host.doctor(mocked, "--undo", 0);
    let changes = "-K vtp0 lro off\n-G vtp0 rx 4096\n-G vtp0 rx 512\n-K vtp0 lro on\n";
    assert_eq!(host.dir.text("changes"), changes);
}

#[test]
#[ignore = "needs root"]
fn doctor_predicts_the_xdp_modes_and_the_failures_of_run() {
    let host = MockHost::new("listen = ['xdp://vtp0:7001', 'xdp://lo:7001'], xdp_buffer_mib = 16");
    let ended = host.doctor("", "graph.toml", 0);
    ended.reported(&["vtp0 has native XDP, without zero-copy", "lo will be in generic mode"]);
    let mut readout = host.start("readout run graph.toml");
    let listening = readout.wait_for("listening on ");
    assert!(listening.contains("native mode, copying") && listening.contains("generic mode"), "{listening}");
    host.doctor("", "graph.toml", 0).reported(&["a readout is using it now"]);
    stop(readout, 0);

    let unprivileged = "setpriv --bounding-set=-net_admin,-ipc_lock";
    host.doctor(unprivileged, "graph.toml", 1).reported(&["this process lacks CAP_NET_ADMIN, CAP_IPC_LOCK"]);
    host.doctor(unprivileged, "", 0).reported(&["warning capabilities"]);
    host.graph("listen = 'udp://192.0.2.1:7001'");
    host.doctor(unprivileged, "graph.toml", 0).reported(&["ok interface vtp0", "and may have 208 KiB"]);
    host.dir.write(RMEM_MAX, "335544320");
    host.doctor(unprivileged, "graph.toml", 0).reported(&["ok socket buffer"]);

    for (source, line) in [
        ("listen = 'xdp://eth9:7001'", "FAILED interface xdp://eth9:7001: it is none of lo, vtp0"),
        ("listen = 'tcp://192.0.2.9:7001'", "FAILED interface tcp://192.0.2.9:7001"),
        ("listen = 'tcp://0.0.0.0:7001', core = 5000", "FAILED cores"),
    ] {
        host.graph(source);
        host.doctor("", "graph.toml", 1).reported(&[line]);
        host.start("readout run graph.toml").exits_with_any(&[1, 2]);
    }
}

#[test]
fn doctor_checks_the_disk_against_the_recorder_s_limits() {
    let dir = Dir::new();
    let doctor = |directory: &str, limits: &str, code| {
        let recorder = format!("actors.raw = {{ engine = 'recorder', inputs = 'vtp', {limits} }}");
        dir.write_file_graph(&[&format!("runs.directory = '{directory}'"), &recorder]);
        dir.start("readout doctor graph.toml").exits(code)
    };
    doctor("a/b", "warn_free_mib = 4000000000", 0).reported(&["warning disk", "under warn_free_mib"]);
    doctor("a/b", "stop_free_mib = 4000000000", 1).reported(&["FAILED disk", "under stop_free_mib"]);
    doctor("graph.toml/runs", "lz4 = true", 1).reported(&["cannot keep runs in graph.toml/runs"]);
    assert!(!dir.path("a").exists());
}
