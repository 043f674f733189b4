//! A fleet survives dead workers, dead servers and cut network links. Three NATS servers, two workers and an
//! appliance each run in a network namespace, joined by a switch.

use readout_net::namespace_testbed::{Namespace, Switch};

use super::*;

/// The switch ports of the NATS servers. A port's number is also its server's name.
const SERVERS: [u8; 3] = [1, 2, 3];
/// The switch port of the worker that the test kills.
const VICTIM: u8 = 4;
const SURVIVOR: u8 = 5;
const APPLIANCE: u8 = 6;

/// When a worker dies holding a packet, that packet's result must come back within this time of the worker's
/// last activity.
const TAKEOVER_LIMIT: Duration = Duration::from_secs(15);
/// How long the worker that the test kills is first frozen with SIGSTOP.
const FREEZE: Duration = Duration::from_secs(2);

struct Network {
    dir: Dir,
    switch: Switch,
    hosts: Vec<Namespace>,
}

impl Network {
    /// Runs `work` in the namespace of the host at this switch port.
    fn on<T: Send>(&self, port: u8, work: impl FnOnce(&Dir) -> T + Send) -> T {
        self.hosts[usize::from(port - 1)].run(|| work(&self.dir)).unwrap()
    }

    fn urls(port: u16) -> String {
        SERVERS.map(|server| format!("nats://{}:{port}", Switch::address(server))).join(",")
    }

    fn server(&self, port: u8) -> Process {
        let address = Switch::address(port);
        let routes = Self::urls(6222);
        let flags = format!(
            "-n {port} -a {address} --cluster_name hall --cluster nats://{address}:6222 --routes {routes}"
        );
        let mut server = self.on(port, |dir| dir.start(&format!("nats-server -js -sd store-{port} {flags}")));
        server.wait_for("Server is ready");
        server
    }

    /// Waits until all three servers have up-to-date copies of the application's NATS stream and of its
    /// consumers, so that any one can be spared. Returns the switch port of the stream's leader.
    fn leader(&self) -> u8 {
        let url = format!("{}:4222", Switch::address(1));
        let ask = |what: &str| {
            self.on(1, |_| try_request(&url, &format!("$JS.API.{what}.readout-application-test"), b""))
        };
        let has_three_copies = |cluster: &Value| {
            cluster["leader"].is_string()
                && [0, 1].iter().all(|&other| cluster["replicas"][other]["current"] == true)
        };
        eventually("each consumer has three copies", || {
            let list = ask("CONSUMER.LIST");
            list["consumers"].as_array().is_some_and(|all| {
                list["missing"].is_null() && all.iter().all(|consumer| has_three_copies(&consumer["cluster"]))
            })
        });
        let mut cluster = Value::Null;
        eventually("the stream has three copies", || {
            cluster = ask("STREAM.INFO")["cluster"].take();
            has_three_copies(&cluster)
        });
        cluster["leader"].as_str().unwrap().parse().unwrap()
    }

    /// The number of packets that the actor `out` has sent, or that the actor `back` has received.
    fn packets(&self, bridge: &str) -> u64 {
        self.dir.status()["actors"][bridge]["fleet"]["packets"].as_u64().unwrap()
    }

    /// Waits until every packet sent so far, and five more, have come back. `after` names the preceding fault
    /// in the test's messages.
    fn catch_up(&self, after: &str) {
        let sent = self.packets("out");
        let start = Instant::now();
        while self.packets("back") < sent + 5 {
            assert!(
                start.elapsed() < Duration::from_secs(180),
                "nothing comes back after {after}: {}",
                self.dir.status()["actors"]
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        println!("caught up {:.1?} after {after}", start.elapsed());
    }
}

#[test]
#[ignore = "needs root"]
fn every_event_comes_once_though_a_worker_and_a_server_die_and_links_are_cut() {
    let switch = Switch::new().unwrap();
    let hosts = (1..=APPLIANCE).map(|port| switch.add_host(port).unwrap()).collect();
    let network = Network { dir: Dir::new(), switch, hosts };
    let url = Network::urls(4222);
    let mut servers = SERVERS.map(|port| Some(network.server(port)));
    let victim = network.on(VICTIM, |dir| dir.worker(&url, "--name victim"));
    let _survivor = network.on(SURVIVOR, |dir| dir.worker(&url, "--name survivor"));
    let source = "actors.vtp = { engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', stop_at_end = true }";
    let tables = [event_table("local", "['beam']"), event_table("fleet", "['back']")].join("\n");
    network.dir.write(
        "graph.toml",
        [source, DECODER, FINDER, &tables, &bridges(&url, "hits", FIND, "sheds = false")].join("\n"),
    );
    let (readout, links) = network.on(APPLIANCE, |dir| dir.start_graph("readout"));
    let simulator = network
        .on(APPLIANCE, |dir| dir.start(&format!("hw-sim --to {links} --hits 20 --seconds 900 {TRUTH}")));
    network.catch_up("the start");

    let nodes = || network.on(APPLIANCE, |dir| dir.fleet_status(&url))["nodes"].to_string();
    eventually("both workers are listed", || {
        let listed = nodes();
        listed.contains("victim") && listed.contains("survivor")
    });

    // The server still answers a frozen worker's pending pull requests, so that worker is given packets that
    // it never finishes. Results are delivered in order, so the receiving actor `back` then stalls while
    // `out` keeps sending. If `out` stalls too, the whole machine has paused, and the test tries again.
    eventually("the victim holds a packet", || {
        victim.signal(Signal::SIGCONT);
        network.catch_up("a thaw");
        victim.signal(Signal::SIGSTOP);
        std::thread::sleep(FREEZE / 2);
        let received = network.packets("back");
        let sent = network.packets("out");
        std::thread::sleep(FREEZE / 2);
        network.packets("out") > sent && network.packets("back") == received
    });
    victim.signal(Signal::SIGKILL);
    let stuck_at = network.packets("back");
    let death = Instant::now();
    eventually("the survivor takes over the victim's packet", || network.packets("back") > stuck_at);
    assert!(FREEZE + death.elapsed() < TAKEOVER_LIMIT);
    network.catch_up("a worker's death");
    eventually("only the survivor is listed", || {
        let listed = nodes();
        !listed.contains("victim") && listed.contains("survivor")
    });

    let leader = network.leader();
    servers[usize::from(leader - 1)] = None;
    network.catch_up("the leader's death");
    servers[usize::from(leader - 1)] = Some(network.server(leader));

    let leader = network.leader();
    network.switch.set_connected(leader, false).unwrap();
    network.catch_up("the leader was cut off");
    network.switch.set_connected(leader, true).unwrap();
    network.leader();

    for (port, who) in [(SURVIVOR, "the last worker"), (APPLIANCE, "the appliance")] {
        network.switch.set_connected(port, false).unwrap();
        // Stay disconnected for longer than the 8 s after which a server gives a packet to another worker.
        std::thread::sleep(Duration::from_secs(9));
        network.switch.set_connected(port, true).unwrap();
        network.catch_up(&format!("{who} was cut off"));
    }
    stop(simulator, 0);
    println!("{}", readout.exits(0).err);
    network.dir.assert_same_table("local.csv", "fleet.csv");
    let actors = &network.dir.assert_totals_match_truth()["actors"];
    assert_same_counts(&actors["back"]["hits"], &actors["beam"]["hits"]);
    assert_same_counts(&actors["back"]["events"], &actors["beam"]["events"]);
    assert_same_counts(&actors["back"]["fleet"]["packets"], &actors["out"]["fleet"]["packets"]);
    assert_eq!(actors["back"]["fleet"]["lost"], 0);
}
