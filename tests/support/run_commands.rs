//! Runs `readout`, `hw-sim` and other commands in a temporary directory, and captures their output. Shared by
//! the tests and the benchmarks.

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

/// How long to wait for a process before calling it hung. A release build waits longer, because a benchmark
/// may push a minute's data at the full link rate through a pipe.
const HANG_TIMEOUT: Duration = Duration::from_secs(if cfg!(debug_assertions) { 180 } else { 900 });

/// A temporary directory in which commands run. It is removed when dropped.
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

    /// Starts a command line, which is split at whitespace with no quoting. The words `readout` and `hw-sim`
    /// are replaced by the paths of the binaries under test.
    pub fn start(&self, line: &str) -> Process {
        let mut words = line.split_whitespace().map(|word| match word {
            "readout" => READOUT,
            "hw-sim" => HW_SIM,
            other => other,
        });
        let out = tempfile::tempfile().unwrap();
        let mut command = Command::new(words.next().unwrap());
        // Switch off backtraces. Printing one can outlast an engine's deadline, and the panic would then be
        // reported as a hang.
        command.args(words).current_dir(self.0.path()).stdin(Stdio::null()).env("RUST_BACKTRACE", "0");
        let mut child = command.stdout(out.try_clone().unwrap()).stderr(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        std::thread::spawn(move || {
            stderr.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let log = format!("$ {line}\n");
        Process { child, out, lines, search_from: log.len(), log }
    }

    /// Runs a command line, which must exit with 0.
    pub fn run(&self, line: &str) -> Ended {
        self.start(line).exits(0)
    }
}

/// A running command. It is killed when dropped.
pub struct Process {
    pub child: Child,
    /// The temporary file that collects standard output.
    out: std::fs::File,
    /// The lines of standard error that are not yet in `log`.
    lines: Receiver<String>,
    /// The command line, followed by standard error so far.
    log: String,
    /// The offset in `log` from which `wait_for` searches.
    search_from: usize,
}

/// The standard output and standard error of a command that has exited.
pub struct Ended {
    pub out: String,
    pub err: String,
}

impl Process {
    /// Waits for the next line of standard error that contains `text`, and returns the rest of that line.
    pub fn wait_for(&mut self, text: &str) -> String {
        let deadline = Instant::now() + HANG_TIMEOUT;
        loop {
            if let Some((_, rest)) = self.log[self.search_from..].split_once(text) {
                let (rest, later) = rest.split_once('\n').unwrap();
                self.search_from = self.log.len() - later.len();
                return rest.to_owned();
            }
            let line = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            self.log += &(line.unwrap_or_else(|_| panic!("no line with `{text}` in:\n{}", self.log)) + "\n");
        }
    }

    /// Waits until the process logs that it is listening, and returns its first URL. `wait_for` can still
    /// find the lines that were logged before that.
    pub fn url(&mut self) -> String {
        let search_from = self.search_from;
        let rest = self.wait_for("listening on ");
        self.search_from = search_from;
        rest.split(' ').next().unwrap().to_owned()
    }

    /// Sends a signal to the process or, if the process is the `time` wrapper, to its child. Does nothing if
    /// the process has exited.
    pub fn signal(&self, signal: Signal) {
        let pid = self.child.id().to_string();
        let children =
            std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        let is_wrapper =
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "time\n");
        let id = children.split_whitespace().next().filter(|_| is_wrapper).unwrap_or(&pid);
        let _ = kill(Pid::from_raw(id.parse().unwrap()), signal);
    }

    /// Waits for the process to exit, and asserts that its exit code is `code`.
    pub fn exits(self, code: i32) -> Ended {
        self.exits_with_any(&[code])
    }

    pub fn exits_with_any(mut self, codes: &[i32]) -> Ended {
        let deadline = Instant::now() + HANG_TIMEOUT;
        loop {
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => self.log += &(line + "\n"),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(mpsc::RecvTimeoutError::Timeout) => panic!("the process hangs:\n{}", self.log),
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
        if std::thread::panicking() {
            let lines = Vec::from_iter(self.log.lines().map(str::to_owned).chain(self.lines.try_iter()));
            println!("{}\n{}", lines[0], lines[lines.len().saturating_sub(60).max(1)..].join("\n"));
        }
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            self.signal(Signal::SIGKILL);
        }
        let _ = self.child.wait();
    }
}
