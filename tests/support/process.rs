//! The two binaries, driven as a user would. Shared by the tests and the benchmarks.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub const READOUT: &str = env!("CARGO_BIN_EXE_readout");
pub const HW_SIM: &str = env!("CARGO_BIN_EXE_hw-sim");

/// Only a hang takes this long. A benchmark may put a minute of a full link through a pipe.
const LIMIT: Duration = Duration::from_secs(if cfg!(debug_assertions) { 180 } else { 900 });

/// An empty directory to work in.
pub struct Dir(pub tempfile::TempDir);

impl Dir {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// Starts a command line of words. `readout` and `hw-sim` stand for the binaries that were just built.
    pub fn start(&self, line: &str) -> Process {
        let mut words = line.split_whitespace().map(|word| match word {
            "readout" => READOUT,
            "hw-sim" => HW_SIM,
            other => other,
        });
        let out = tempfile::tempfile().unwrap();
        let mut command = Command::new(words.next().unwrap());
        // Printing a backtrace can outlast an engine's deadline, and make a hang of a panic.
        command.args(words).current_dir(self.0.path()).stdin(Stdio::null()).env("RUST_BACKTRACE", "0");
        let mut child = command.stdout(out.try_clone().unwrap()).stderr(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        std::thread::spawn(move || {
            stderr.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let log = format!("$ {line}\n");
        Process { child, out, lines, passed: log.len(), log }
    }

    /// Runs a command line, which must exit with 0.
    pub fn run(&self, line: &str) -> Ended {
        self.start(line).exits(0)
    }
}

pub struct Process {
    pub child: Child,
    out: std::fs::File,
    lines: Receiver<String>,
    log: String,
    /// The bytes of the log that `wait_for` has gone past.
    passed: usize,
}

pub struct Ended {
    pub out: String,
    pub err: String,
}

impl Process {
    /// Waits for the next line of standard error that contains `text`, and returns what follows that.
    pub fn wait_for(&mut self, text: &str) -> String {
        let deadline = Instant::now() + LIMIT;
        loop {
            if let Some((_, rest)) = self.log[self.passed..].split_once(text) {
                let (rest, later) = rest.split_once('\n').unwrap();
                self.passed = self.log.len() - later.len();
                return rest.to_owned();
            }
            let line = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            self.log += &(line.unwrap_or_else(|_| panic!("no line with `{text}` in:\n{}", self.log)) + "\n");
        }
    }

    /// Waits until it is listening, and returns its first URL. What it has said by then can still be waited for.
    pub fn url(&mut self) -> String {
        let passed = self.passed;
        let rest = self.wait_for("listening on ");
        self.passed = passed;
        rest.split(' ').next().unwrap().to_owned()
    }

    /// Signals it or, if it is a wrapper such as `time`, its child. It may have ended already.
    pub fn signal(&self, signal: Signal) {
        let own = self.child.id().to_string();
        let children =
            std::fs::read_to_string(format!("/proc/{own}/task/{own}/children")).unwrap_or_default();
        let is_wrapper =
            std::fs::read_to_string(format!("/proc/{own}/comm")).is_ok_and(|name| name == "time\n");
        let id = children.split_whitespace().next().filter(|_| is_wrapper).unwrap_or(&own);
        let _ = kill(Pid::from_raw(id.parse().unwrap()), signal);
    }

    /// Waits for it to end, with `code`.
    pub fn exits(self, code: i32) -> Ended {
        self.exits_with_any(&[code])
    }

    pub fn exits_with_any(mut self, codes: &[i32]) -> Ended {
        loop {
            match self.lines.recv_timeout(LIMIT) {
                Ok(line) => self.log += &(line + "\n"),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(mpsc::RecvTimeoutError::Timeout) => panic!("it hangs:\n{}", self.log),
            }
        }
        let status = self.child.wait().unwrap();
        assert!(
            status.code().is_some_and(|code| codes.contains(&code)),
            "{status}, not {codes:?}\n{}",
            self.log
        );
        std::io::Seek::rewind(&mut self.out).unwrap();
        let err = self.log.split_once('\n').unwrap().1.to_owned();
        Ended { out: std::io::read_to_string(&self.out).unwrap(), err }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            self.signal(Signal::SIGKILL);
        }
        let _ = self.child.wait();
    }
}
