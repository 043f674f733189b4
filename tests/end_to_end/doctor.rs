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

/// A mock `ethtool` for a card that can steer, which a veth cannot. Its state is in the files `queues`,
/// `ntuple` and `rules/ID`, and it appends each change to `changes`. Like some versions of the real program,
/// it exits with 0 when it refuses a rule, which it does for port 7009.
const STEERING_ETHTOOL: &str = r#"#!/bin/bash
case $1 in -[LKN]) echo "$*" >>changes ;; esac
case $1 in
-l) printf 'RX:\tn/a\nCombined:\t6\nRX:\tn/a\nCombined:\t%s\n' "$(<queues)" ;;
-L) echo "$4" >queues ;;
-k) printf 'ntuple-filters: %s\nreceive-hashing: on\n' "$(<ntuple)" ;;
-K) echo "$4" >ntuple ;;
-n) printf '%s RX rings available\nTotal %s rules\n\n' "$(<queues)" "$(ls rules | wc -l)"
    find rules -type f -exec cat {} + ;;
-N) if [[ $3 == delete ]]; then rm "rules/$4"; exit; fi
    address='0.0.0.0 mask: 255.255.255.255' && sender=$address && port='0 mask: 0xffff' && shift 2
    while (($#)); do
        case $1 in
        flow-type) protocol=${2%4} ;;
        src-ip) sender="$2 mask: 0.0.0.0" ;;
        dst-ip) address="$2 mask: 0.0.0.0" ;;
        dst-port) port="$2 mask: 0x0" ;;
        m) port="${port% *} $2" ;;
        action) action="Direct to queue $2" && [[ $2 == -1 ]] && action=Drop ;;
        esac
        shift 2
    done
    [[ $port == 7009* ]] && exit
    for ((id = 1023; id > 0; id--)); do [[ -e rules/$id ]] || break; done
    printf 'Filter: %s\n\tRule Type: %s over IPv4\n\tSrc IP addr: %s\n\tDest IP addr: %s\n' \
        $id "${protocol^^}" "$sender" "$address" >rules/$id
    printf '\tTOS: 0x0 mask: 0xff\n\tSrc port: 0 mask: 0xffff\n\tDest port: %s\n\tAction: %s\n\n' \
        "$port" "$action" >>rules/$id ;;
*) exit 1 ;;
esac"#;

/// The prefix of a command that finds a mock `ethtool` in the test's directory.
const MOCKED: &str = "env PATH=.:/usr/bin";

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

    /// A host whose card has `queues` queues and can steer. `ntuple` is `on` or `off`.
    fn with_steering(source: &str, queues: u32, ntuple: &str) -> Self {
        let host = Self::new(source);
        host.testbed.receiver.ip("link set vtp0 mtu 9000").unwrap();
        host.dir.write("ethtool", STEERING_ETHTOOL);
        host.dir.run("chmod +x ethtool");
        host.dir.write("queues", format!("{queues}\n"));
        host.dir.write("ntuple", format!("{ntuple}\n"));
        host.set_rules(&[]);
        host
    }

    /// Replaces the mock card's rules. The first gets the id 1023, and the ids count down.
    fn set_rules(&self, rules: &[&str]) {
        self.dir.run("rm -rf rules");
        self.dir.run("mkdir rules");
        for rule in rules {
            self.dir.run(&format!("bash ethtool -N vtp0 flow-type {rule}"));
        }
        self.dir.write("changes", "");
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
        "--fix runs: ip link set dev vtp0 mtu 9000",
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
    let ended = host.doctor(MOCKED, "graph.toml --fix", 1);
    ended.logged("cannot run `ethtool -L vtp0 rx 4`: ethtool: busy").reported(&[
        "warning NUMA core 1005 is not on the node of vtp0 by hand: \
         set `core` and `receive_cores` in the graph, from 1000-1003",
        "boot with isolcpus=1005",
    ]);
    host.doctor(MOCKED, "--undo", 0);
    let changes = "-K vtp0 lro off\n-G vtp0 rx 4096\n-G vtp0 rx 512\n-K vtp0 lro on\n";
    assert_eq!(host.dir.text("changes"), changes);
}

#[test]
#[ignore = "needs root"]
fn doctor_steers_each_port_to_its_own_queue_and_undoes_that() {
    let host = MockHost::with_steering("listen = 'xdp://vtp0:7001-7003', core = 1001", 1, "off");
    let dir = &host.dir;
    for (irq, queue) in [(70, 0), (71, 1), (72, 2)] {
        std::fs::create_dir(dir.path(format!("proc/irq/{irq}/ice-vtp0-TxRx-{queue}"))).unwrap();
        dir.write(&format!("proc/irq/{irq}/smp_affinity_list"), "1003\n");
    }
    let commands = [
        "-L vtp0 combined 3",
        "-K vtp0 ntuple on",
        "-N vtp0 flow-type udp4 dst-port 7001 action 0",
        "-N vtp0 flow-type udp4 dst-port 7002 action 1",
        "-N vtp0 flow-type udp4 dst-port 7003 action 2",
    ];
    let shown = commands.map(|command| format!(" --fix runs: ethtool {command}")).concat();
    host.doctor(MOCKED, "graph.toml", 0).reported(&[&format!(
        "warning steering vtp0 has no rule for port 7001-7003, so links may share a queue{shown}"
    )]);
    assert_eq!(dir.text("changes"), "");

    host.doctor(MOCKED, "graph.toml --fix", 0).reported(&[
        "ok steering vtp0 spreads its 3 links over queue 0-2",
        "off the hot cores; queue 0 on core 1003; queue 1 on core 1000; queue 2 on core 1002",
    ]);
    assert_eq!(Vec::from_iter(dir.text("changes").lines()), commands);

    // `--undo` passes over a rule that is gone, and leaves the rule that has taken its id.
    dir.run("bash ethtool -N vtp0 delete 1022");
    dir.run("bash ethtool -N vtp0 flow-type udp4 src-ip 192.0.2.9 dst-port 7002 action 1");
    dir.write("changes", "");
    host.doctor(MOCKED, "--undo", 0);
    let undone = "-N vtp0 delete 1021\n-N vtp0 delete 1023\n-K vtp0 ntuple off\n-L vtp0 combined 1\n";
    assert_eq!(dir.text("changes"), undone);

    host.graph("listen = 'xdp+tcp://vtp0:7008-7009', core = 1001");
    host.doctor(MOCKED, "graph.toml --fix", 1)
        .logged("flow-type tcp4 dst-port 7009 action 1`: the card refused the rule")
        .reported(&["vtp0 has no rule for port 7009,"]);
}

#[test]
#[ignore = "needs root"]
fn doctor_judges_the_steering_rules_that_a_card_has() {
    let two_ports = "listen = 'xdp://vtp0:7002-7003'";
    let one_port = "listen = 'xdp://vtp0:7001', links = 2";
    let host = MockHost::with_steering(two_ports, 4, "on");
    let cases: [(&str, &[&str], &str); 12] = [
        (
            two_ports,
            &["udp4 dst-port 7002 action 1", "udp4 dst-port 7003 action 2"],
            "2 links over queue 1-2",
        ),
        (
            two_ports,
            &["udp4 dst-port 7003 action 0"],
            "port 7002, so links may share a queue --fix runs: ethtool -N vtp0 flow-type udp4 dst-port 7002 \
             action 1",
        ),
        (
            two_ports,
            &["tcp4 dst-port 7002 action 0", "udp4 dst-ip 192.0.2.77 dst-port 7003 action -1"],
            "no rule for port 7002-7003",
        ),
        (
            two_ports,
            &["udp4 dst-port 7002 action 1", "udp4 dst-ip 192.0.2.1 dst-port 7003 action 1"],
            "rule 1022 of vtp0 sends a link to queue 1, and that queue has enough links \
             by hand: run `ethtool -N vtp0 delete 1022`",
        ),
        (two_ports, &["udp4 dst-port 7002 m 0x1 action 3"], "rule 1023 of vtp0 sends a link to queue 3"),
        (two_ports, &["udp4 dst-port 7003 action -1"], "rule 1023 of vtp0 takes a link's packets"),
        (
            one_port,
            &["udp4 dst-port 7001 action 0"],
            "rules for 0 of their addresses by hand: for each link, run `ethtool -N vtp0 flow-type udp4 \
             src-ip ADDRESS dst-port 7001 action QUEUE`, with a different QUEUE from 0-1",
        ),
        (
            one_port,
            &["udp4 src-ip 192.0.2.2 dst-port 7001 action 0", "udp4 src-ip 192.0.2.3 action 3"],
            "ok steering vtp0 spreads its 2 links over queue 0,3",
        ),
        (
            one_port,
            &["udp4 src-ip 192.0.2.2 action 2", "udp4 src-ip 192.0.2.3 action 2"],
            "rule 1023 of vtp0 sends a link to queue 2",
        ),
        ("listen = 'xdp://vtp0:7001-7004', links = 1", &[], "ok steering vtp0 is expected to have one link"),
        (
            "listen = 'xdp://vtp0:7001-7005'",
            &[],
            "5 links for 4 of its queues by hand: give xdp_buffer_mib 64",
        ),
        (
            "listen = 'xdp://vtp0:7001-7008', xdp_buffer_mib = 512",
            &[],
            "8 links for 6 of its queues by hand: the card has no more",
        ),
    ];
    for (source, rules, line) in cases {
        host.graph(source);
        host.set_rules(rules);
        host.doctor(MOCKED, "graph.toml", 0).reported(&[line]);
    }

    // The real `ethtool` describes the veth.
    host.graph(two_ports);
    host.testbed.receiver.ip("link set vtp0 mtu 8000").unwrap();
    host.doctor("", "graph.toml", 0).reported(&[
        "warning steering vtp0 cannot steer, so its 2 links may share a queue and a thread",
        "that leaves no margin for its headers --fix runs: ip link set dev vtp0 mtu 9000",
    ]);
}

#[test]
#[ignore = "needs root"]
fn doctor_warns_if_the_address_may_not_outlast_a_reset_of_the_link() {
    let host = MockHost::new("listen = 'udp://192.0.2.1:7001'");
    let link = host.testbed.receiver.ip("link show vtp0").unwrap();
    let index = link.split(':').next().unwrap();
    let write = |path: &str, text: &str| {
        std::fs::create_dir_all(host.dir.path(path).parent().unwrap()).unwrap();
        host.dir.write(path, text);
    };
    assert!(!host.doctor("", "graph.toml", 0).out.contains("link reset"));
    write(&format!("run/NetworkManager/devices/{index}"), "[device]\nmanaged=true\n");
    host.doctor("", "graph.toml", 0).reported(&["unknown link reset NetworkManager"]);
    let state = "NETWORK_FILE=/etc/vtp.network\nNETWORK_FILE_DROP_INS=\"/etc/a.conf:/etc/b.conf\"\n";
    write(&format!("run/systemd/netif/links/{index}"), state);
    write("etc/vtp.network", "[Network]\n#IgnoreCarrierLoss=yes\n");
    host.doctor("", "graph.toml", 0)
        .reported(&["warning link reset", "IgnoreCarrierLoss=yes in /etc/vtp.network"]);
    write("etc/b.conf", "[Network]\nConfigureWithoutCarrier = Yes\n");
    host.doctor("", "graph.toml", 0).reported(&["ok link reset"]);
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
