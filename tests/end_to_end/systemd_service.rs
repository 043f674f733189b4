//! The Debian package and its systemd service, installed in a container that tests/support/systemd-container
//! starts.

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
/// The command that sends frames to the container, as a crate would.
const SEND_FRAMES: &str = "ip netns exec crate hw-sim --to udp://192.0.2.1:19522 --hits 10";

/// A running container with the package installed.
struct Container {
    /// The script that runs the container. `None` only while it is being stopped.
    script: Option<Process>,
    /// The process id of the container's systemd, as seen from outside the container.
    init: String,
    _dir: Dir,
}

impl Container {
    /// Builds the package, starts the container and installs the package in it.
    fn boot() -> Self {
        let dir = Dir::new();
        let binaries = Path::new(process::READOUT).parent().unwrap();
        dir.run(&format!("{CHECKOUT}/scripts/package {} node", binaries.display()));
        let mut script = dir.start(&format!("{CHECKOUT}/tests/support/systemd-container node"));
        let container = Self { init: script.wait_for("up as process "), script: Some(script), _dir: dir };
        container.sh(INSTALL);
        container
    }

    /// Runs a script in the container, in the service's directory. Returns whether it succeeded, and its
    /// output.
    fn try_sh(&self, script: &str) -> (bool, String) {
        let script = format!("exec 2>&1; cd /var/lib/readout 2>/dev/null || cd /; {script}");
        let mut command = Command::new("nsenter");
        command.args(["-a", "-t", &self.init, "bash", "-ec", &script]);
        let output = command.env_clear().env("PATH", "/usr/sbin:/usr/bin").output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let (succeeded, output) = self.try_sh(script);
        assert!(succeeded, "$ {script}\n{output}");
        output
    }

    #[track_caller]
    fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.sh(script)).unwrap()
    }

    /// Returns the values of these systemd properties of the service, separated by spaces.
    fn show(&self, properties: &str) -> String {
        self.sh(&format!("for each in {properties}; do systemctl show readout --value -p $each; done"))
            .replace('\n', " ")
    }

    /// Waits until journald has a message from readout with this priority that contains `text`.
    #[track_caller]
    fn wait_for_log(&self, priority: &str, text: &str) {
        let query = format!("journalctl -o cat -t readout -p {priority}..{priority}");
        eventually(text, || self.sh(&query).contains(text));
    }

    /// Waits until this run is open and 5,000 more frames are on disk. Returns the number of frames that the
    /// process has recorded.
    fn wait_for_recording(&self, run: u64) -> u64 {
        let status = || self.json("readout ctl status --json");
        let frames = || status()["recorded"]["frames"].as_u64().unwrap();
        eventually("the run is open", || status()["open_runs"][0]["run"] == run);
        let before = frames();
        eventually("frames are recorded", || frames() > before + 5000);
        frames()
    }

    /// Waits for a run to close and verifies it. Returns its state and the number of its raw frames.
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

    /// The id of the service's receiving thread, as seen from outside the container.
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

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.try_sh("journalctl -n 100").1);
        }
        if let Some(script) = self.script.take() {
            stop(script, 0);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_package_is_complete_an_upgrade_keeps_the_graph_and_a_purge_keeps_the_runs() {
    let container = Container::boot();
    assert_eq!(container.show("ActiveState UnitFileState"), "inactive disabled");
    assert_eq!(container.sh("systemd-analyze verify readout.service readout-tune.service"), "");
    container.sh("systemd-analyze security --offline=true --threshold=30 readout.service");
    assert!(container.sh("man readout-ctl-start hw-sim").contains("--beam-gev"));
    let complete = "COMP_WORDS=(readout doc) COMP_CWORD=1; _readout readout doc readout; echo $COMPREPLY";
    assert_eq!(
        container.sh(&format!(". /usr/share/bash-completion/completions/readout; {complete}")),
        "doctor"
    );
    container.sh("for graph in /usr/share/doc/readout/configs/*.toml; do readout check $graph; done");
    let demo = container.sh("cd /; setpriv --reuid nobody readout demo --seconds 0.2");
    assert!(demo.contains("frames   3052 expected"), "{demo}");

    let mtu =
        |command| container.sh(&format!("systemctl {command} readout-tune; cat /sys/class/net/vtp0/mtu"));
    container.sh(&format!("cp {GRAPH} /; sed -i s/0.0.0.0/192.0.2.1/ {GRAPH}; ip link set vtp0 mtu 1500"));
    assert_eq!(["start", "stop", "start"].map(mtu), ["9000", "1500", "9000"]);

    // The packaged graph must work unedited.
    container.sh(&format!(
        "mv /readout.toml {GRAPH}; systemctl enable --now readout; {SEND_FRAMES} --frames 1000"
    ));
    assert_eq!(container.verify(1), ("closed".to_owned(), 1000));
    let process = container.show("MainPID");
    assert!(
        container
            .sh(&format!("echo '# mine' >>{GRAPH}; {INSTALL}"))
            .contains("still running the old version")
    );
    assert_eq!(
        (container.sh(&format!("tail -n 1 {GRAPH}")), container.show("MainPID")),
        ("# mine".to_owned(), process)
    );

    container.sh("dpkg --purge --no-triggers readout");
    assert_eq!(container.show("MainPID"), "0");
    container.sh(&format!("test -s {RUN}/raw-000000.evio -a ! -e {GRAPH}"));
    assert_eq!(container.sh("find /etc/systemd -name 'readout*'"), "");
}

#[test]
#[ignore = "needs root"]
fn the_service_is_ready_only_when_it_can_receive_and_is_left_alone_while_idle() {
    let container = Container::boot();
    let start =
        |edit: &str| container.try_sh(&format!("sed -i '{edit}' {GRAPH}; systemctl restart readout")).0;
    assert!(!start("s/^# links/lniks/"));
    container.wait_for_log("err", "did you mean `links`?");
    assert_eq!(container.show("ActiveState ExecMainStatus"), "failed 2");
    assert!(!start("s/^lniks/links/; s|udp://0.0.0.0|xdp://vtp9|"));
    container.wait_for_log("err", "no interface is named vtp9");

    // Frames that are sent as soon as `systemctl restart` returns must all be recorded.
    container
        .sh(&format!("sed -i s/vtp9/vtp0/ {GRAPH}; systemctl restart readout; {SEND_FRAMES} --frames 3000"));
    assert_eq!(container.verify(1), ("closed".to_owned(), 3000));
    assert_eq!(container.json("readout ctl status --json")["backend"], "af_xdp");
    assert_eq!(container.sh("curl -sf localhost:8080/healthz localhost:8080/readyz"), "ok\nok");
    eventually("systemctl has the totals", || container.show("StatusText").contains("3000 complete"));
    let process = container.show("MainPID");
    let rights = container.sh(&format!("ps -o user= {process}; grep CapEff /proc/{process}/status"));
    assert_eq!(rights, "readout\nCapEff:\t0000008000007000");

    // The watchdog must not restart the service while no data arrives and a reload waits for a program that
    // never answers, although that lasts longer than the watchdog's timeout.
    let program = "['sh', '-c', 'grep CapEff /proc/self/status; sleep 9']";
    let actor =
        format!("[actors.slow]\nengine = 'process'\ninputs = 'hits'\ntakes = 'hits'\ncommand = {program}");
    container.sh(&format!("echo \"{actor}\" >>{GRAPH}"));
    assert!(!container.try_sh("systemctl reload readout").0);
    container.wait_for_log("err", "the change is refused");
    container.wait_for_log("info", "CapEff:\t0000000000000000");
    assert_eq!(container.show("ActiveState MainPID"), format!("active {process}"));

    container.sh("for _ in {1..25}; do readout ctl restart beam; done; systemctl stop readout");
    container.wait_for_log("info", "restarted beam (the last of 5 that were left out)");
}

#[test]
#[ignore = "needs root"]
fn the_service_keeps_its_data_through_a_reload_a_kill_a_hang_and_a_stop() {
    let container = Container::boot();
    container.sh(&format!("sed -i 's|udp://0.0.0.0|xdp://vtp0|' {GRAPH}; systemctl start readout"));
    container.sh(&format!("{SEND_FRAMES} --seconds 150 >/dev/null 2>&1 &"));
    container.wait_for_recording(1);
    container.sh(&format!("sed -i 's/min_hits = 4/min_hits = 5/' {GRAPH}; systemctl reload readout"));
    container.wait_for_log("info", "of vtp: changed beam (min_hits)");
    let recorded = container.wait_for_recording(1);
    assert_eq!(container.json("readout ctl status --json")["frames"]["lost"], 0);

    container.sh("readout ctl set beam.window_ns=20; readout ctl save; systemctl reload readout");
    container.sh(&format!("kill -9 {}", container.show("MainPID")));
    eventually("the service has been restarted", || container.show("NRestarts ActiveState") == "1 active");
    let (state, kept) = container.verify(1);
    assert!(state == "interrupted" && kept >= recorded, "{state}, with {kept} of {recorded} frames");
    container.wait_for_log("warning", "run-000001 was interrupted, and is now closed");

    // Stop only the receiving thread, with ptrace. All the other threads keep running.
    let recorded = container.wait_for_recording(2);
    assert_eq!(
        container.json("curl -s localhost:8080/page/graph")["graph"]["actors"]["beam"]["window_ns"],
        20
    );
    assert_eq!(container.sh("stat -c %a saved-graph.toml"), "600");
    let hot = container.hot_thread();
    ptrace::seize(hot, ptrace::Options::empty()).unwrap();
    ptrace::interrupt(hot).unwrap();
    eventually("/healthz fails", || {
        container.try_sh("curl -sw %{http_code} localhost:8080/healthz").1.ends_with("503")
    });
    let flags = WaitPidFlag::__WALL | WaitPidFlag::WNOHANG;
    eventually("the service is killed", || matches!(waitpid(hot, Some(flags)), Ok(WaitStatus::Signaled(..))));
    eventually("the service has been restarted", || container.show("NRestarts ActiveState") == "2 active");
    assert!(container.sh("journalctl -u readout").contains("Failed with result 'watchdog'"));
    container.wait_for_log("err", "ALARM: thread hot-");
    assert!(container.verify(2).1 >= recorded);

    container.wait_for_recording(3);
    container.sh("systemctl stop readout");
    assert_eq!(container.show("ActiveState Result ExecMainStatus"), "inactive success 0");
    let totals = &container.json("cat runs/run-000003/manifest.json")["totals"];
    assert_eq!(container.verify(3), ("closed".to_owned(), totals["frames"]["expected"].as_u64().unwrap()));
    assert!(totals["backend"] == "af_xdp" && totals["hits"]["dropped"] == 0, "{totals}");
    assert!(totals["kernel"]["bypassed"] == 0 && totals["slices"]["late"] == 0, "{totals}");
    assert!(!container.sh("ip link show vtp0").contains("xdp"));
}
