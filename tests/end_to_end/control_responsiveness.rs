//! Run control keeps answering, and answers correctly, while something else is stuck: a client, standard
//! error, a table's pipe or an engine.

use std::fs::File;
use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixListener;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::web_page::Page;
use crate::*;

const HTTP: &str = "http.listen = '127.0.0.1:0'";

/// Starts hw-sim, and waits until its run has opened. It sends until it is stopped.
fn start_stream(dir: &Dir, url: &str) -> Process {
    let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 20 {UNTIL_STOPPED}"));
    eventually("a run is open", || dir.status()["open_runs"][0]["run"] == 1);
    simulator
}

fn has_ended(dir: &Dir, run: u32) -> bool {
    dir.json(&format!("runs/run-{run:06}/manifest.json"))["ended"].is_string()
}

/// A `readout` process whose standard output and standard error are supplied by the test.
struct Piped(Child);

impl Piped {
    fn start(dir: &Dir, line: &str, out: impl Into<Stdio>, err: impl Into<Stdio>) -> Self {
        let mut command = Command::new(process::READOUT);
        command.args(line.split(' ')).current_dir(dir.path("")).stdout(out).stderr(err);
        Self(command.spawn().unwrap())
    }

    fn terminate(&self) {
        kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM).unwrap();
    }

    fn code(mut self) -> Option<i32> {
        eventually("the process exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Fills an empty pipe with newlines, so that the next write to it blocks.
fn fill(mut pipe: &PipeWriter) {
    let size = nix::fcntl::fcntl(pipe, nix::fcntl::FcntlArg::F_GETPIPE_SZ).unwrap();
    pipe.write_all(&vec![b'\n'; size as usize]).unwrap();
}

fn closed_pipe() -> PipeWriter {
    std::io::pipe().unwrap().1
}

/// Reads up to the next line that contains `text`, and returns the word that follows `text`.
fn read_word(log: &mut BufReader<PipeReader>, text: &str) -> String {
    let find = |line: String| Some(line.split_once(text)?.1.split(' ').next()?.to_owned());
    log.lines().map(Result::unwrap).find_map(find).unwrap()
}

#[test]
fn taps_crowd_out_no_command_and_end_with_their_clients() {
    let dir = Dir::new();
    dir.write_live_graph(&[FINDER, "actors.none = { engine = 'acwec', inputs = ['hits'], min_hits = 1000 }"]);
    let (readout, url) = dir.start_graph("readout");
    let _simulator = start_stream(&dir, &url);
    let mut taps: Vec<_> = (0..65).map(|_| dir.start("readout ctl tap none --seconds 600")).collect();
    let mut refused = None;
    eventually("one tap is refused", || {
        refused = taps.iter_mut().position(|tap| tap.child.try_wait().unwrap().is_some());
        refused.is_some()
    });
    taps.remove(refused.unwrap()).exits(1).logged("64 taps are in progress");
    assert!(dir.run("readout ctl set beam.min_hits=5").out.contains("changed beam (min_hits)"));
    assert_eq!(dir.run("readout ctl stop").out, "run 1 is closed\n");
    assert_eq!(dir.run("readout ctl start").out, "run 2 is open\n");
    drop(taps);
    eventually("a tap is taken", || {
        !dir.start("readout ctl tap hits").exits_with_any(&[0, 1]).out.is_empty()
    });
    let endless = "ctl tap hits -n 4000000000 --seconds 600";
    assert_eq!(Piped::start(&dir, endless, closed_pipe(), Stdio::null()).code(), Some(0));
    stop(readout, 0);
}

#[test]
fn a_closed_pipe_hides_no_failure() {
    let dir = Dir::new();
    let code = |line| Piped::start(&dir, line, closed_pipe(), Stdio::null()).code();
    // The request is longer than the socket's buffer, so writing it fails once the server has closed its end.
    let listener = UnixListener::bind(dir.path("readout.sock")).unwrap();
    let server = std::thread::spawn(move || drop(listener.accept()));
    let request = format!("ctl set {}", vec![format!("a.b={}", "x".repeat(100_000)); 6].join(" "));
    assert_eq!(code(&request), Some(1));
    server.join().unwrap();

    dir.run("hw-sim --to data --frames 1000");
    assert_eq!(code("cluster data"), Some(0));
    assert_eq!(code("cluster data --hits hits.csv"), Some(1));
    dir.run("readout decode data --count --record runs");
    assert_eq!(code("verify runs/run-000001"), Some(0));
    File::options().write(true).open(dir.path(RUN).join("raw-000000.evio")).unwrap().set_len(999).unwrap();
    assert_eq!(code("verify runs/run-000001"), Some(3));
}

#[test]
fn an_unread_log_stops_neither_manifests_nor_commands_nor_a_signal() {
    let dir = Dir::new();
    dir.write_live_graph(&[HTTP, FINDER]);
    let (reader, writer) = std::io::pipe().unwrap();
    let readout = Piped::start(&dir, "run graph.toml", Stdio::null(), writer.try_clone().unwrap());
    let mut log = BufReader::new(reader);
    let page = Page(read_word(&mut log, "the page is at http://").replace('/', ""));
    let url = read_word(&mut log, "listening on ");
    let block_log = || {
        let mut pipe = writer.try_clone().unwrap();
        std::thread::spawn(move || pipe.write_all(&[b'\n'; 1 << 17]));
    };
    block_log();
    let _simulator = start_stream(&dir, &url);
    // Each of these commands is refused, and logged with its 100 kB actor name. Together they overflow the
    // log's queue.
    for _ in 0..15 {
        dir.start(&format!("readout ctl restart {}", "x".repeat(100_000))).exits(2);
    }
    for run in 1..=10 {
        assert!(dir.run("readout ctl start").out.starts_with(&format!("run {run} is closed")));
        assert!(has_ended(&dir, run));
    }
    assert_eq!(page.request("GET /readyz", "", "").0, 200);
    assert_eq!(page.request("POST /api/run/start", "", "").0, 200);
    read_word(&mut log, "lines were left out here");
    read_word(&mut log, "run 11 closed");

    block_log();
    dir.start(&format!("readout ctl restart {}", "x".repeat(100_000))).exits(2);
    readout.terminate();
    assert_eq!(readout.code(), Some(0));
    assert!(has_ended(&dir, 12));
}

#[test]
fn a_command_waits_for_a_slow_reader_of_its_messages() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --frames 100");
    let (mut reader, writer) = std::io::pipe().unwrap();
    fill(&writer);
    let readout = Piped::start(&dir, &format!("decode data --count {SUMMARY}"), Stdio::null(), writer);
    eventually("the work is done", || dir.path("summary.json").metadata().is_ok_and(|file| file.len() > 0));
    // Wait before reading the log, so that a command which wrongly exits without flushing it has time to
    // exit.
    std::thread::sleep(Duration::from_millis(500));
    let mut log = String::new();
    reader.read_to_string(&mut log).unwrap();
    assert!(log.contains("100 expected"), "{}", log.trim());
    assert_eq!(readout.code(), Some(0));
}

#[test]
fn an_unread_table_holds_up_no_run_no_change_and_no_stop() {
    let dir = Dir::new();
    dir.run("mkfifo stuck.csv");
    let _never_read = File::options().read(true).write(true).open(dir.path("stuck.csv")).unwrap();
    let kept = "actors.kept = { engine = 'event-table', inputs = ['beam'], format = 'csv' }";
    dir.write_live_graph(&[FINDER, kept, &event_table("stuck", "['beam']")]);
    let (mut readout, url) = dir.start_graph("readout");
    let _simulator = start_stream(&dir, &url);
    readout.wait_for("thread cold-stuck has made no progress");
    let kept_rows = || dir.status()["actors"]["kept"]["rows"].as_u64().unwrap();
    let before = kept_rows();
    eventually("the table beside it goes on", || kept_rows() > before + 1000);
    assert_eq!(dir.run("readout ctl start").out, "run 1 is closed, and run 2 is open\n");
    readout.wait_for("ALARM: stuck: its output is not being read");
    assert!(dir.run("readout ctl set beam.min_hits=3").out.contains("changed beam (min_hits)"));
    assert_eq!(dir.run("readout ctl start").out, "run 2 is closed, and run 3 is open\n");
    let totals = &dir.json("runs/run-000002/manifest.json")["totals"]["actors"];
    assert!(totals["stuck"]["missed"]["events"].as_u64() > Some(0), "{totals}");
    assert_eq!(totals["stuck"]["missed"]["events"], totals["kept"]["rows"]);
    assert_eq!(dir.status()["graph"]["stuck"]["down"], 1);
    assert_eq!(dir.json("runs/run-000001/manifest.json")["completeness"]["tables"]["kept"]["complete"], true);

    let rows = || dir.status()["actors"]["stuck"]["rows"].as_u64().unwrap();
    let before = rows();
    let reader = dir.start("cat stuck.csv");
    readout.wait_for("stuck: is running again");
    eventually("the table is written again", || rows() > before + 1000);
    drop(reader);
    eventually("the table is stuck again", || dir.status()["graph"]["stuck"]["inputs"][0]["waiting"] == 256);
    stop(readout, 0);
    assert!((1..=3).all(|run| has_ended(&dir, run)));
}

#[test]
#[cfg(feature = "fleet")]
#[ignore = "needs NATS"]
fn a_server_that_does_not_answer_holds_up_no_run() {
    let dir = Dir::new();
    let nats = dir.nats("");
    let settings = format!("takes = 'hits', name = 'a', nats = '{}'", nats.url);
    dir.write_live_graph(&[&format!(
        "actors.out = {{ engine = 'fleet-archive', inputs = ['hits'], {settings} }}"
    )]);
    let (mut readout, url) = dir.start_graph("readout");
    let _simulator = start_stream(&dir, &url);
    let packets = || dir.status()["actors"]["out"]["fleet"]["packets"].as_u64().unwrap();
    eventually("packets flow", || packets() > 0);
    nats.server.signal(Signal::SIGSTOP);
    readout.wait_for("thread cold-out has made no progress");
    assert_eq!(dir.run("readout ctl start").out, "run 1 is closed, and run 2 is open\n");
    assert!(has_ended(&dir, 1));
    let before = packets();
    nats.server.signal(Signal::SIGCONT);
    readout.wait_for("out: is running again");
    eventually("packets flow again", || packets() > before + 10);
    stop(readout, 0);
}

#[test]
fn a_signal_ends_a_job_whose_rows_are_not_read() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --frames 2000");
    let (mut reader, writer) = std::io::pipe().unwrap();
    let readout = Piped::start(&dir, "decode data --record runs", writer, Stdio::null());
    reader.read_exact(&mut [0; 1000]).unwrap();
    readout.terminate();
    assert_eq!(readout.code(), Some(1));
    assert!(has_ended(&dir, 1));
}

/// An actor whose program never answers the appliance. Its deadline is longer than any test waits.
const HANGS: &str = "actors.slow = { engine = 'process', inputs = ['hits'], takes = 'hits', \
                     deadline_ms = 600000, command = ['sh', '-c', 'touch started; exec cat'] }";

#[test]
fn an_engine_that_hangs_at_the_first_start_blocks_no_control() {
    // In the second case, the `hit-table` actor hangs because no reader has opened the pipe that it writes
    // to.
    for slow in [HANGS, "actors.slow = { engine = 'hit-table', inputs = ['hits'], path = 'pipe' }"] {
        let dir = Dir::new();
        dir.run("mkfifo pipe");
        dir.write_live_graph(&[HTTP, slow]);
        let mut readout = dir.start("readout run graph.toml");
        let page = Page::of(&mut readout);
        eventually("the appliance is opening `slow`", || dir.status()["opening"] == "slow");
        assert_eq!(page.request("GET /readyz", "", ""), (503, "actor slow is still opening\n".to_owned()));
        assert_eq!(page.request("GET /healthz", "", "").0, 200);
        assert_eq!(page.request("GET /metrics", "", "").0, 200);
        assert!(dir.run("readout ctl stop").out.contains("still waiting for `slow` to open"));
        let ended = stop(readout, 0);
        assert!(!ended.logged("stopped while `slow` was still opening").err.contains("listening on"));
    }
}

#[test]
fn an_engine_that_hangs_in_a_change_blocks_no_run_control() {
    let dir = Dir::new();
    dir.write_live_graph(&[HTTP]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let _simulator = start_stream(&dir, &url);
    dir.write_live_graph(&[HTTP, HANGS]);
    let reload = dir.start("readout ctl reload");
    eventually("the program has started", || dir.path("started").exists());
    let other = dir.start("readout ctl restart hits");
    assert_eq!(dir.run("readout ctl start").out, "run 1 is closed, and run 2 is open\n");
    assert!(has_ended(&dir, 1) && page.request("GET /api/status", "", "").0 == 200);
    other.exits(1).logged("another change is still in progress");
    stop(readout, 0);
    reload.exits(1);
    assert!(has_ended(&dir, 2));
}

#[test]
fn an_engine_that_hangs_in_a_restart_holds_up_no_run() {
    let dir = Dir::new();
    // On its first start, the script asks for one batch and exits. On the next, it waits for the file `go`,
    // and then accepts every batch.
    let script = "if mkdir first; then printf r >&0; head -c 2 >/dev/null; exit 1; fi
                  touch started; until test -e go; do sleep 0.05; done; exec stdbuf -o0 tr mb rr >&0";
    dir.write("plugin.sh", script);
    let slow = HANGS.replace("'-c', 'touch started; exec cat'", "'plugin.sh'");
    dir.write_live_graph(&[&slow.replace("takes = 'hits'", "takes = 'hits', gives = 'nothing'")]);
    let (mut readout, url) = dir.start_graph("readout");
    let _simulator = start_stream(&dir, &url);
    eventually("the engine is being restarted", || dir.path("started").exists());
    assert_eq!(dir.run("readout ctl start").out, "run 1 is closed, and run 2 is open\n");
    dir.write("go", "");
    readout.wait_for("slow: is running again");
    assert_eq!(dir.status()["graph"]["slow"]["down"], 0);
    stop(readout, 0);
}

#[test]
fn stalled_http_clients_lock_out_neither_health_nor_run_control() {
    let dir = Dir::new();
    dir.write_live_graph(&[HTTP]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let _simulator = start_stream(&dir, &url);
    let stall = |request: &str| {
        let mut stream = TcpStream::connect(&page.0).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let body = "POST /api/run/stop HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{";
    let download = "GET /plotly.js HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let _stalled: Vec<_> = [body, body, download, ""].repeat(100).into_iter().map(stall).collect();
    assert_eq!(page.request("GET /healthz", "", ""), (200, "ok\n".to_owned()));

    // With a pipe in place of a manifest, listing the runs blocks for ever, as it would on a hung disk.
    std::fs::create_dir(dir.path("runs/run-000900")).unwrap();
    dir.run("mkfifo runs/run-000900/manifest.json");
    let _waiting: Vec<_> =
        (0..200).map(|_| stall("GET /page/runs HTTP/1.1\r\nHost: localhost\r\n\r\n")).collect();
    assert_eq!(page.request("GET /readyz", "", "").0, 200);
    assert_eq!(page.request("POST /api/run/stop", "", "").1, r#"{"message":"run 1 is closed"}"#);
    stop(readout, 0);
}
