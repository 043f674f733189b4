//! The program: starting it, calling it and ending it.
//!
//! Its standard input is a socket. The first byte that it reads there brings the shared memory. It writes a
//! byte whenever it is ready for a batch, and reads one when there is one. The socket's end is the stream's.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::Pid;
use readout_api::{Context, secrets};
use readout_console::log::Level;
use readout_runtime::{Error, Result};

use super::output::Output;
use super::supervisor::Supervisor;
use super::{ProcessSettings, is_readable};

/// A program has at least this long to start, since its imports may be slow.
const TIME_TO_START: Duration = Duration::from_secs(20);
/// Once the graph has been asked to stop, it has only this long.
const TIME_TO_START_WHEN_STOPPING: Duration = Duration::from_millis(500);
/// How often a wait for its start looks for such a request.
const STOP_CHECK_PERIOD: Duration = Duration::from_millis(20);
/// One that has closed its socket has this long to give its own exit code.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);

pub struct Child {
    name: String,
    supervisor: Supervisor,
    output: Output,
    id: Option<Pid>,
    /// Set once it has ended by itself.
    status: Option<ExitStatus>,
    is_killed: bool,
    socket: UnixStream,
    deadline: Duration,
    caller: Option<ThreadId>,
}

impl Child {
    /// Returns once the program has asked for its first batch.
    pub fn start(settings: &ProcessSettings, memory: &OwnedFd, context: &Context) -> Result<Self> {
        let ProcessSettings { command, params, log_limiter, .. } = settings;
        let (socket, theirs) = UnixStream::pair()?;
        let rights = [ControlMessage::ScmRights(&[memory.as_raw_fd()])];
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(b"m")], &rights, MsgFlags::empty(), None)?;
        let given_secrets = settings.secrets.read()?;
        let name = format!("`{}`", command.join(" "));
        let (output, pipe) = Output::start(context.name.clone(), log_limiter.clone())?;
        let supervisor = Supervisor::start(command, &context.name, |program| {
            for variable in secrets::withheld_variables() {
                program.env_remove(variable);
            }
            for (name, value) in params {
                program.env(format!("READOUT_PARAM_{name}"), value.to_string());
            }
            for (name, secret) in &given_secrets {
                program.env(format!("{}{name}", secrets::PREFIX), secret.expose());
            }
            // Python holds back what it prints to a pipe, and would lose that if it were killed.
            program.env("PYTHONUNBUFFERED", "1").env("READOUT_ACTOR", &*context.name);
            program.stdin(OwnedFd::from(theirs)).stderr(pipe);
        });
        let mut child = Self {
            supervisor: supervisor.map_err(|error| format!("cannot start {name}: {error}"))?,
            name,
            output,
            id: None,
            status: None,
            is_killed: false,
            socket,
            deadline: context.deadline,
            caller: None,
        };
        child.socket.set_read_timeout(Some(child.deadline))?;
        let id = child.await_start(context)?;
        context.log(Level::Info, format!("{} is running as process {id}", child.name));
        Ok(child)
    }

    fn await_start(&mut self, context: &Context) -> Result<Pid> {
        let start = Instant::now();
        let limit = TIME_TO_START.max(self.deadline);
        let mut stop_seen = None;
        let error = loop {
            match self.id {
                None => {
                    let id = self.supervisor.program(STOP_CHECK_PERIOD).transpose();
                    self.id = id.map_err(|error| format!("cannot start {}: {error}", self.name))?;
                }
                Some(id) if is_readable(&self.socket, STOP_CHECK_PERIOD) => match self.await_answer() {
                    Ok(()) => return Ok(id),
                    Err(error) => break error,
                },
                Some(_) => {}
            }
            if context.stop.is_requested()
                && stop_seen.get_or_insert_with(Instant::now).elapsed() >= TIME_TO_START_WHEN_STOPPING
            {
                break format!("the graph is stopping, so {} was killed", self.name).into();
            }
            if start.elapsed() >= limit {
                break format!("{} gave no answer in {limit:?}, and was killed", self.name).into();
            }
        };
        Err(format!("{error} as it started; what it printed is in the log").into())
    }

    /// Has the program deal with the batch that is in the shared memory.
    pub fn call(&mut self) -> Result {
        let caller = std::thread::current().id();
        if self.caller.replace(caller) != Some(caller)
            && let Some(id) = self.id
        {
            // The two take turns, so they share the actor's cores. The id of one that has ended is not used.
            self.check()?;
            let _ = sched_setaffinity(id, &sched_getaffinity(Pid::from_raw(0))?);
        }
        self.socket.write_all(b"b").map_err(|_| self.obituary())?;
        self.await_answer()
    }

    fn await_answer(&mut self) -> Result {
        match self.socket.read_exact(&mut [0]) {
            Ok(()) => Ok(()),
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock && self.wait(Duration::ZERO).is_none() =>
            {
                Err(format!("{} gave no answer in {:?}, and was killed", self.name, self.deadline).into())
            }
            Err(_) => Err(self.obituary()),
        }
    }

    /// Fails if the program has ended.
    pub fn check(&mut self) -> Result {
        if self.wait(Duration::ZERO).is_some() { Err(self.obituary()) } else { Ok(()) }
    }

    /// Tells the program that there is no more, and waits for it to end well.
    pub fn finish(&mut self) -> Result {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
        match self.end(self.deadline) {
            Some(status) if status.success() => Ok(()),
            Some(_) => Err(self.obituary()),
            None => Err(format!("{} did not end in {:?}, and was killed", self.name, self.deadline).into()),
        }
    }

    fn obituary(&mut self) -> Error {
        match self.end(TIME_TO_EXIT) {
            Some(status) => format!("{} has ended ({status})", self.name).into(),
            None => format!("{} stopped asking for batches, and was killed", self.name).into(),
        }
    }

    /// The program's status, if it ends by itself within `patience`.
    fn wait(&mut self, patience: Duration) -> Option<ExitStatus> {
        if self.id.is_some() && self.status.is_none() && !self.is_killed {
            self.status = self.supervisor.status(patience);
        }
        self.status
    }

    /// Waits likewise, and then kills whatever is left of the program and of those that it started.
    fn end(&mut self, patience: Duration) -> Option<ExitStatus> {
        let status = self.wait(patience);
        self.is_killed = true;
        self.supervisor.kill();
        self.output.drain();
        status
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end(Duration::ZERO);
    }
}
