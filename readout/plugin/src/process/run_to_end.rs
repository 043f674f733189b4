//! Runs a user's command that is no engine, such as `runs.on_close`, under a supervisor.

use std::io::{self, PipeReader, Read};
use std::process::Stdio;
use std::time::Duration;

use readout_api::secrets;

use super::is_readable;
use super::orphan_reaper::Supervisor;

/// How often the caller is asked whether the command may go on.
const CHECK_PERIOD: Duration = Duration::from_millis(50);
/// The longest wait for the supervisor to start the program.
const TIME_TO_START: Duration = Duration::from_secs(20);
/// How much of the end of the command's output is kept. It has room for the longest secret, so that one
/// which reaches into the last line is still recognised.
const KEPT_BYTES: usize = 2 * secrets::MAX_BYTES;
/// The most characters of the command's output that an error quotes.
const QUOTED_CHARACTERS: usize = 300;

/// Runs `command` with no shell, and waits for it to end. `check` is called often meanwhile; if it fails, the
/// command is killed. Nothing that the command has started outlives this call. An error says how the command
/// ended, and quotes its last line of output.
pub fn run_to_end(command: &[String], check: &mut dyn FnMut() -> Result<(), String>) -> Result<(), String> {
    let cannot_start = |error: io::Error| format!("cannot start `{}`: {error}", command[0]);
    let (pipe, program_pipe) = io::pipe().map_err(cannot_start)?;
    let supervisor = Supervisor::start(command, "command", |program| {
        for variable in secrets::withheld_variables() {
            program.env_remove(variable);
        }
        program.stdin(Stdio::null()).stderr(program_pipe);
    });
    let mut supervisor = supervisor.map_err(cannot_start)?;
    let started = supervisor.program_id(TIME_TO_START).unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    started.map_err(cannot_start)?;
    let mut output = Output { pipe, end: Vec::new() };
    let ended = loop {
        let wait = if output.read() { Duration::ZERO } else { CHECK_PERIOD };
        if let Some(status) = supervisor.status(wait) {
            break if status.success() { Ok(()) } else { Err(status.to_string()) };
        }
        if let Err(why) = check() {
            break Err(why);
        }
    };
    supervisor.kill();
    output.read();
    ended.map_err(|why| output.last_line().map_or(why.clone(), |line| format!("{why}: {line}")))
}

/// What a command prints, on standard output and standard error together.
struct Output {
    pipe: PipeReader,
    /// The last [`KEPT_BYTES`] that were read.
    end: Vec<u8>,
}

impl Output {
    /// Reads what is in the pipe, without waiting. Returns whether there was anything.
    fn read(&mut self) -> bool {
        let mut buffer = [0; 1 << 16];
        let is_ready = is_readable(&self.pipe, Duration::ZERO);
        let length = if is_ready { self.pipe.read(&mut buffer).unwrap_or(0) } else { 0 };
        self.end.extend_from_slice(&buffer[..length]);
        self.end.drain(..self.end.len().saturating_sub(KEPT_BYTES));
        length > 0
    }

    fn last_line(&self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.end);
        let text = secrets::hide(&text, text.len());
        let line = text.split(['\n', '\r']).map(str::trim).rfind(|line| !line.is_empty())?;
        let line = readout_console::redact_credentials::without_credentials(line);
        Some(line.chars().filter(|letter| !letter.is_control()).take(QUOTED_CHARACTERS).collect())
    }
}
