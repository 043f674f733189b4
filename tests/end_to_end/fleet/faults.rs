//! Three servers, two workers and an appliance, each in a namespace of its own, while things break.

use readout_net::netns::{Namespace, Switch};

use super::*;

const SERVERS: [u8; 3] = [1, 2, 3];
const VICTIM: u8 = 4;
const SURVIVOR: u8 = 5;
const APPLIANCE: u8 = 6;

struct Hall {
    dir: Dir,
    switch: Switch,
    hosts: Vec<Namespace>,
}

impl Hall {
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

    /// The server that leads the application's stream, once the other two have caught up with it.
    fn leader(&self) -> u8 {
        let url = format!("{}:4222", Switch::address(1));
        let mut cluster = Value::Null;
        eventually("the stream has three copies", || {
            cluster =
                self.on(1, |_| request(&url, "$JS.API.STREAM.INFO.readout-application-test", b""))["cluster"]
                    .take();
            cluster["leader"].is_string()
                && [0, 1].iter().all(|&other| cluster["replicas"][other]["current"] == true)
        });
        cluster["leader"].as_str().unwrap().parse().unwrap()
    }

    fn packets(&self, bridge: &str) -> u64 {
        self.dir.status()["actors"][bridge]["fleet"]["packets"].as_u64().unwrap()
    }

    /// Waits until all that has been sent so far has come back, and some more.
    fn catch_up(&self, after: &str) {
        let sent = self.packets("out");
        let start = Instant::now();
        while self.packets("back") < sent + 5 {
            assert!(start.elapsed() < Duration::from_secs(180), "nothing comes back after {after}");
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
    let hall = Hall { dir: Dir::new(), switch, hosts };
    let url = Hall::urls(4222);
    let mut servers = SERVERS.map(|port| Some(hall.server(port)));
    let victim = hall.on(VICTIM, |dir| dir.worker(&url, "--name victim"));
    let _survivor = hall.on(SURVIVOR, |dir| dir.worker(&url, "--name survivor"));
    let source = "actors.vtp = { engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', stop_at_end = true }";
    let tables = [table("own", "['beam']"), table("fleet", "['back']")].join("\n");
    hall.dir.write(
        "graph.toml",
        [source, DECODER, FINDER, &tables, &bridges(&url, "hits", FIND, "sheds = false")].join("\n"),
    );
    let (readout, links) = hall.on(APPLIANCE, |dir| dir.serve("readout"));
    let feed =
        hall.on(APPLIANCE, |dir| dir.start(&format!("hw-sim --to {links} --hits 20 --seconds 900 {TRUTH}")));
    hall.catch_up("the start");

    // A frozen worker's requests stand, so it is given packets, and dies with them.
    eventually("the victim holds a packet", || {
        victim.signal(Signal::SIGCONT);
        hall.catch_up("a thaw");
        victim.signal(Signal::SIGSTOP);
        let [early, late] =
            [1, 2].map(|_| (std::thread::sleep(Duration::from_secs(1)), hall.packets("back")).1);
        early == late
    });
    victim.signal(Signal::SIGKILL);
    let stuck_at = hall.packets("back");
    let death = Instant::now();
    eventually("its packet is taken up", || hall.packets("back") > stuck_at);
    assert!(death.elapsed() < Duration::from_secs(15) - Duration::from_secs(2));
    hall.catch_up("a worker's death");
    eventually("it has expired", || {
        !hall.on(APPLIANCE, |dir| dir.fleet(&url))["nodes"].to_string().contains("victim")
    });

    let leader = hall.leader();
    servers[usize::from(leader - 1)] = None;
    hall.catch_up("the leader's death");
    servers[usize::from(leader - 1)] = Some(hall.server(leader));

    let leader = hall.leader();
    hall.switch.set_connected(leader, false).unwrap();
    hall.catch_up("the leader was cut off");
    hall.switch.set_connected(leader, true).unwrap();
    hall.leader();

    for (port, who) in [(SURVIVOR, "the last worker"), (APPLIANCE, "the appliance")] {
        hall.switch.set_connected(port, false).unwrap();
        std::thread::sleep(Duration::from_secs(9));
        hall.switch.set_connected(port, true).unwrap();
        hall.catch_up(&format!("{who} was cut off"));
    }
    stop(feed, 0);
    println!("{}", readout.exits(0).err);
    hall.dir.has_twins("own.csv", "fleet.csv");
    let actors = &hall.dir.agrees_with_truth()["actors"];
    assert_eq!(
        (&actors["back"]["hits"], &actors["back"]["events"]),
        (&actors["beam"]["hits"], &actors["beam"]["events"])
    );
}
