//! `doctor`. What it changes is a veth in a namespace of the test's own, or files that stand for /proc and /sys.

#![cfg(feature = "af-xdp")]

use readout_net::netns::Testbed;

use crate::*;

const HUGEPAGES: &str = "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages";
const RMEM_MAX: &str = "proc/sys/net/core/rmem_max";
const GOVERNOR: &str = "sys/devices/system/cpu/cpu1001/cpufreq/scaling_governor";
const RECORD: &str = "run/readout-doctor/changes.json";

/// A host with cores that no real one has, and a card on its second NUMA node.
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

/// A veth has no ring and no LRO, so this plays a card that has. It notes what it is told, and keeps its queues.
const ETHTOOL: &str = r#"#!/bin/sh
case $1 in
-g) printf 'Pre-set maximums:\nRX:\t8160\nRX Mini:\tn/a\nCurrent hardware settings:\nRX:\t512\nRX Mini:\tn/a\n' ;;
-k) printf 'generic-receive-offload: on\nlarge-receive-offload: on\nrx-gro-hw: off [fixed]\n' ;;
-G | -K) echo "$*" >>told ;;
-l) printf 'RX:\t8\nRX:\t8\n' ;;
*) echo busy >&2; exit 1 ;;
esac"#;

struct Patient {
    bed: Testbed,
    dir: Dir,
}

impl Patient {
    fn new(source: &str) -> Self {
        let bed = Testbed::new(1, 8).unwrap();
        let dir = Dir::new();
        for (path, text) in HOST {
            std::fs::create_dir_all(dir.path(path).parent().unwrap()).unwrap();
            dir.write(path, format!("{text}\n"));
        }
        let patient = Self { bed, dir };
        patient.graph(source);
        patient
    }

    fn graph(&self, source: &str) {
        self.dir.write("graph.toml", format!("actors.vtp = {{ engine = 'vtp-source', {source} }}"));
    }

    fn start(&self, line: &str) -> Process {
        self.bed.receiver.run(|| self.dir.start(line)).unwrap()
    }

    fn doctor(&self, prefix: &str, arguments: &str, code: i32) -> Ended {
        self.start(&format!("{prefix} readout doctor --root . {arguments}")).exits(code)
    }

    /// All that could be changed.
    fn state(&self) -> Vec<String> {
        let card = ["ip -brief link show vtp0", "ethtool -l vtp0"].map(|line| self.start(line).exits(0).out);
        let mtu = self.bed.receiver.ip("link show vtp0").unwrap().split(' ').nth(4).unwrap().to_owned();
        HOST.iter().map(|(path, _)| self.dir.text(path)).chain(card).chain([mtu]).collect()
    }
}

impl Ended {
    /// However the columns are spaced.
    #[track_caller]
    fn finds(&self, lines: &[&str]) -> &Self {
        let out = self.out.split_whitespace().collect::<Vec<_>>().join(" ");
        lines.iter().for_each(|line| assert!(out.contains(line), "no `{line}` in:\n{}", self.out));
        self
    }
}

#[test]
#[ignore = "needs root"]
fn doctor_changes_nothing_unless_asked_and_undoes_what_it_changed() {
    let patient = Patient::new("listen = 'xdp://vtp0:7001', core = 1001");
    let Patient { bed, dir } = &patient;
    bed.receiver.ip("link set vtp0 down mtu 1500").unwrap();
    let before = patient.state();
    patient.doctor("", "graph.toml", 1).finds(&[
        "FAILED interface vtp0 is down --fix runs: ip link set dev vtp0 up",
        "--fix runs: ip link set dev vtp0 mtu 8000",
        "vtp0 has 8, with 32 MiB of buffer each, and a link has only one of them --fix runs: ethtool -L vtp0 rx 4",
        "warning kernel this is Linux 6.1.0-30-amd64, and AF_XDP at this MTU came with 6.6",
        "the graph can use 456 of 2 MiB, and 4 are there",
        "core 1001 is not open to every process",
        "ok isolation",
        "ok NUMA",
        "warning interrupts 2 of the 3",
    ]);
    assert!(patient.state() == before && !dir.path("run").exists());

    patient.doctor("", "graph.toml --fix", 0).says("ran: ip link set dev vtp0 up").finds(&[
        "ok MTU",
        "ok queues vtp0 has 4, with 64 MiB",
        "ok governor",
        "ok interrupts",
    ]);
    let irqs = [70, 71, 72].map(|irq| dir.text(&format!("proc/irq/{irq}/smp_affinity_list")));
    assert_eq!((irqs.concat(), dir.text(HUGEPAGES)), ("1000\n1002\n1003\n".to_owned(), "462\n".to_owned()));
    // These files never show the pages as free, so it asks for more. Both changes must be undone.
    patient.doctor("", "graph.toml --fix", 0).says("echo 914");

    // An interface that is in use is left alone, and its changes stay in the record.
    let mut readout = patient.start("readout decode xdp://vtp0:7001");
    assert!(readout.wait_for("listening on ").contains("4 queues"));
    patient.doctor("", "--undo", 1).says("the interface is in use by XDP");
    assert_eq!(
        (dir.text(GOVERNOR), dir.json(RECORD)["changes"].as_array().unwrap().len()),
        ("powersave\n".into(), 3)
    );
    stop(readout, 0);
    patient.doctor("", "--undo", 0);
    assert_eq!(patient.state(), before);
    patient.doctor("", "--undo", 0).says("nothing has been changed");

    dir.write(RECORD, r#"{"version": 2}"#);
    patient.doctor("", "graph.toml --fix", 1).says("this program reads version 1");
    assert_eq!(patient.state(), before);
}

#[test]
#[ignore = "needs root"]
fn doctor_tunes_a_card_s_ring_and_offloads_and_keeps_no_record_of_what_failed() {
    let patient = Patient::new("listen = 'xdp+tcp://vtp0:7001', core = 1005");
    patient.dir.write("ethtool", ETHTOOL);
    patient.dir.run("chmod +x ethtool");
    let mocked = "env PATH=.:/usr/bin";
    patient.doctor(mocked, "graph.toml --fix", 1).says("cannot run `ethtool -L vtp0 rx 4`: ethtool: busy").finds(&[
        "warning NUMA core 1005 is not on the node of vtp0 by hand: set `core` in the graph, from 1000-1003",
        "boot with isolcpus=1005",
    ]);
    patient.doctor(mocked, "--undo", 0);
    let told = "-K vtp0 lro off\n-G vtp0 rx 4096\n-G vtp0 rx 512\n-K vtp0 lro on\n";
    assert_eq!(patient.dir.text("told"), told);
}

#[test]
#[ignore = "needs root"]
fn doctor_foretells_what_run_meets() {
    let patient = Patient::new("listen = ['xdp://vtp0:7001', 'xdp://lo:7001'], xdp_buffer_mib = 16");
    let ended = patient.doctor("", "graph.toml", 0);
    ended.finds(&["vtp0 has native XDP, without zero-copy", "lo will be in generic mode"]);
    let mut readout = patient.start("readout run graph.toml");
    let listening = readout.wait_for("listening on ");
    assert!(listening.contains("native mode, copying") && listening.contains("generic mode"), "{listening}");
    patient.doctor("", "graph.toml", 0).finds(&["a readout is using it now"]);
    stop(readout, 0);

    let powerless = "setpriv --bounding-set=-net_admin,-ipc_lock";
    patient.doctor(powerless, "graph.toml", 1).finds(&["this process lacks CAP_NET_ADMIN, CAP_IPC_LOCK"]);
    patient.doctor(powerless, "", 0).finds(&["warning capabilities"]);
    patient.graph("listen = 'udp://192.0.2.1:7001'");
    patient.doctor(powerless, "graph.toml", 0).finds(&["ok interface vtp0", "and may have 208 KiB"]);
    patient.dir.write(RMEM_MAX, "335544320");
    patient.doctor(powerless, "graph.toml", 0).finds(&["ok socket buffer"]);

    for (source, line) in [
        ("listen = 'xdp://eth9:7001'", "FAILED interface xdp://eth9:7001: it is none of lo, vtp0"),
        ("listen = 'tcp://192.0.2.9:7001'", "FAILED interface tcp://192.0.2.9:7001"),
        ("listen = 'tcp://0.0.0.0:7001', core = 5000", "FAILED cores"),
    ] {
        patient.graph(source);
        patient.doctor("", "graph.toml", 1).finds(&[line]);
        patient.start("readout run graph.toml").exits_with_any(&[1, 2]);
    }
}

#[test]
fn doctor_holds_the_disk_to_the_recorder_s_limits() {
    let dir = Dir::new();
    let doctor = |directory: &str, limits: &str, code| {
        let recorder = format!("actors.raw = {{ engine = 'recorder', inputs = 'vtp', {limits} }}");
        dir.file_graph(&[&format!("runs.directory = '{directory}'"), &recorder]);
        dir.start("readout doctor graph.toml").exits(code)
    };
    doctor("a/b", "warn_free_mib = 4000000000", 0).finds(&["warning disk", "under warn_free_mib"]);
    doctor("a/b", "stop_free_mib = 4000000000", 1).finds(&["FAILED disk", "under stop_free_mib"]);
    doctor("graph.toml/runs", "lz4 = true", 1).finds(&["cannot keep runs in graph.toml/runs"]);
    assert!(!dir.path("a").exists());
}
