//! The package, installed on a node with a systemd of its own. See tests/support/node.

#![cfg(feature = "af-xdp")]

use std::path::Path;
use std::process::Command;

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::Value;

use crate::*;

const GRAPH: &str = "/etc/readout/readout.toml";
const INSTALL: &str = "dpkg --install --no-triggers /readout_*.deb";
const CRATE: &str = "ip netns exec crate hw-sim --to udp://192.0.2.1:19522 --hits 10";

struct Node {
    keeper: Option<Process>,
    /// Its systemd, as this machine numbers it.
    init: String,
    _dir: Dir,
}

impl Node {
    /// With the package installed.
    fn boot() -> Self {
        let dir = Dir::new();
        let binaries = Path::new(process::READOUT).parent().unwrap();
        dir.run(&format!("{CHECKOUT}/scripts/package {} node", binaries.display()));
        let mut keeper = dir.start(&format!("{CHECKOUT}/tests/support/node node"));
        let node = Self { init: keeper.wait_for("up as process "), keeper: Some(keeper), _dir: dir };
        node.sh(INSTALL);
        node
    }

    /// Runs a script in the service's directory, and returns whether it succeeded, and all that it printed.
    fn try_sh(&self, script: &str) -> (bool, String) {
        let script = format!("exec 2>&1; cd /var/lib/readout 2>/dev/null || cd /; {script}");
        let mut command = Command::new("nsenter");
        command.args(["-a", "-t", &self.init, "bash", "-ec", &script]);
        let output = command.env_clear().env("PATH", "/usr/sbin:/usr/bin").output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let (is_well, output) = self.try_sh(script);
        assert!(is_well, "$ {script}\n{output}");
        output
    }

    #[track_caller]
    fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.sh(script)).unwrap()
    }

    /// What systemd has for some properties of the service, in the order given.
    fn show(&self, properties: &str) -> String {
        self.sh(&format!("for each in {properties}; do systemctl show readout --value -p $each; done"))
            .replace('\n', " ")
    }

    #[track_caller]
    fn logs(&self, priority: &str, text: &str) {
        let journal = format!("journalctl -o cat -t readout -p {priority}..{priority}");
        eventually(text, || self.sh(&journal).contains(text));
    }

    /// Waits until this run is open and has frames on disk, and returns how many the process has recorded.
    fn records(&self, run: u64) -> u64 {
        let status = || self.json("readout ctl status --json");
        let frames = || status()["recorded"]["frames"].as_u64().unwrap();
        eventually("the run is open", || status()["open_runs"][0]["run"] == run);
        let before = frames();
        eventually("frames are recorded", || frames() > before + 5000);
        frames()
    }

    /// Checks a run, and returns its state and its raw frames.
    fn verify(&self, run: u64) -> (String, u64) {
        let manifest = || self.json(&format!("cat runs/run-{run:06}/manifest.json"));
        eventually("the run has opened", || {
            self.try_sh(&format!("test -e runs/run-{run:06}/manifest.json")).0
        });
        eventually("the run is closed", || manifest()["state"] != "open");
        self.sh(&format!("readout verify runs/run-{run:06}"));
        let manifest = manifest();
        let raw = manifest["files"].as_array().unwrap().iter().filter(|file| file["role"] == "raw");
        (
            manifest["state"].as_str().unwrap().to_owned(),
            raw.map(|file| file["items"].as_u64().unwrap()).sum(),
        )
    }

    /// The service's thread that receives, as this machine numbers it.
    fn hot_thread(&self) -> Pid {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.init)).unwrap();
        let tasks =
            children.split_whitespace().flat_map(|child| std::fs::read_dir(format!("/proc/{child}/task")));
        let is_hot = |task: &std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name.starts_with("hot-"))
        };
        let threads =
            tasks.flatten().flatten().filter(is_hot).map(|task| task.file_name().into_string().unwrap());
        Pid::from_raw(threads.map(|id| id.parse().unwrap()).max().unwrap())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.try_sh("journalctl -n 100").1);
        }
        self.keeper.take().map(|keeper| stop(keeper, 0));
    }
}

#[test]
#[ignore = "needs root"]
fn the_package_is_whole_and_neither_an_upgrade_nor_a_purge_costs_anything() {
    let node = Node::boot();
    assert_eq!(node.show("ActiveState UnitFileState"), "inactive disabled");
    assert_eq!(node.sh("systemd-analyze verify readout.service readout-tune.service"), "");
    node.sh("systemd-analyze security --offline=true --threshold=30 readout.service");
    assert!(node.sh("man readout-ctl-start hw-sim").contains("--beam-gev"));
    let complete = "COMP_WORDS=(readout doc) COMP_CWORD=1; _readout readout doc readout; echo $COMPREPLY";
    assert_eq!(node.sh(&format!(". /usr/share/bash-completion/completions/readout; {complete}")), "doctor");
    node.sh("for graph in /usr/share/doc/readout/configs/*.toml; do readout check $graph; done");
    let demo = node.sh("cd /; setpriv --reuid nobody readout demo --seconds 0.2");
    assert!(demo.contains("frames   3052 expected"), "{demo}");

    let mtu = |command| node.sh(&format!("systemctl {command} readout-tune; cat /sys/class/net/vtp0/mtu"));
    node.sh(&format!("cp {GRAPH} /; sed -i s/0.0.0.0/192.0.2.1/ {GRAPH}; ip link set vtp0 mtu 1500"));
    assert_eq!(["start", "stop", "start"].map(mtu), ["8000", "1500", "8000"]);

    // The graph works as it comes.
    node.sh(&format!("mv /readout.toml {GRAPH}; systemctl enable --now readout; {CRATE} --frames 1000"));
    assert_eq!(node.verify(1), ("closed".to_owned(), 1000));
    let process = node.show("MainPID");
    assert!(
        node.sh(&format!("echo '# mine' >>{GRAPH}; {INSTALL}")).contains("still running the old version")
    );
    assert_eq!(
        (node.sh(&format!("tail -n 1 {GRAPH}")), node.show("MainPID")),
        ("# mine".to_owned(), process)
    );

    node.sh("dpkg --purge --no-triggers readout");
    assert_eq!(node.show("MainPID"), "0");
    node.sh(&format!("test -s {RUN}/raw-000000.evio -a ! -e {GRAPH}"));
    assert_eq!(node.sh("find /etc/systemd -name 'readout*'"), "");
}

#[test]
#[ignore = "needs root"]
fn the_service_is_ready_only_when_it_can_receive_and_is_left_alone_while_idle() {
    let node = Node::boot();
    let start = |edit: &str| node.try_sh(&format!("sed -i '{edit}' {GRAPH}; systemctl restart readout")).0;
    assert!(!start("s/^# links/linx/"));
    node.logs("err", "did you mean `links`?");
    assert_eq!(node.show("ActiveState ExecMainStatus"), "failed 2");
    assert!(!start("s/^linx/links/; s|udp://0.0.0.0|xdp://vtp9|"));
    node.logs("err", "no interface is named vtp9");

    // Not one frame is too early.
    node.sh(&format!("sed -i s/vtp9/vtp0/ {GRAPH}; systemctl restart readout; {CRATE} --frames 3000"));
    assert_eq!(node.verify(1), ("closed".to_owned(), 3000));
    assert_eq!(node.json("readout ctl status --json")["backend"], "af_xdp");
    assert_eq!(node.sh("curl -sf localhost:8080/healthz localhost:8080/readyz"), "ok\nok");
    eventually("systemctl has the totals", || node.show("StatusText").contains("3000 complete"));
    let process = node.show("MainPID");
    let rights = node.sh(&format!("ps -o user= {process}; grep CapEff /proc/{process}/status"));
    assert_eq!(rights, "readout\nCapEff:\t0000008000007000");

    // For longer than the watchdog waits, there is no data, and a program that never starts holds up a reload.
    let program = "['sh', '-c', 'grep CapEff /proc/self/status; sleep 9']";
    let actor =
        format!("[actors.slow]\nengine = 'process'\ninputs = 'hits'\ntakes = 'hits'\ncommand = {program}");
    node.sh(&format!("echo \"{actor}\" >>{GRAPH}"));
    assert!(!node.try_sh("systemctl reload readout").0);
    node.logs("err", "the change is refused");
    node.logs("info", "CapEff:\t0000000000000000");
    assert_eq!(node.show("ActiveState MainPID"), format!("active {process}"));

    node.sh("for _ in {1..25}; do readout ctl restart beam; done; systemctl stop readout");
    node.logs("info", "restarted beam (the last of 5 that were left out)");
}

#[test]
#[ignore = "needs root"]
fn the_service_keeps_its_data_through_a_reload_a_kill_a_hang_and_a_stop() {
    let node = Node::boot();
    node.sh(&format!("sed -i 's|udp://0.0.0.0|xdp://vtp0|' {GRAPH}; systemctl start readout"));
    node.sh(&format!("{CRATE} --seconds 150 >/dev/null 2>&1 &"));
    node.records(1);
    node.sh(&format!("sed -i 's/min_hits = 4/min_hits = 5/' {GRAPH}; systemctl reload readout"));
    node.logs("info", "of vtp: changed beam (min_hits)");
    let recorded = node.records(1);
    assert_eq!(node.json("readout ctl status --json")["frames"]["lost"], 0);

    node.sh(&format!("kill -9 {}", node.show("MainPID")));
    eventually("it has been restarted", || node.show("NRestarts ActiveState") == "1 active");
    let (state, kept) = node.verify(1);
    assert!(state == "interrupted" && kept >= recorded, "{state}, with {kept} of {recorded} frames");
    node.logs("warning", "run-000001 was interrupted, and is now closed");

    // One thread hangs, and all the others go on.
    let recorded = node.records(2);
    let hot = node.hot_thread();
    ptrace::seize(hot, ptrace::Options::empty()).unwrap();
    ptrace::interrupt(hot).unwrap();
    eventually("/healthz fails", || {
        node.try_sh("curl -sw %{http_code} localhost:8080/healthz").1.ends_with("503")
    });
    let flags = WaitPidFlag::__WALL | WaitPidFlag::WNOHANG;
    eventually("it is killed", || matches!(waitpid(hot, Some(flags)), Ok(WaitStatus::Signaled(..))));
    eventually("it has been restarted", || node.show("NRestarts ActiveState") == "2 active");
    assert!(node.sh("journalctl -u readout").contains("Failed with result 'watchdog'"));
    node.logs("err", "ALARM: thread hot-");
    assert!(node.verify(2).1 >= recorded);

    node.records(3);
    node.sh("systemctl stop readout");
    assert_eq!(node.show("ActiveState Result ExecMainStatus"), "inactive success 0");
    let totals = &node.json("cat runs/run-000003/manifest.json")["totals"];
    assert_eq!(node.verify(3), ("closed".to_owned(), totals["frames"]["expected"].as_u64().unwrap()));
    assert!(totals["backend"] == "af_xdp" && totals["hits"]["dropped"] == 0, "{totals}");
    assert!(totals["kernel"]["bypassed"] == 0 && totals["slices"]["late"] == 0, "{totals}");
    assert!(!node.sh("ip link show vtp0").contains("xdp"));
}
