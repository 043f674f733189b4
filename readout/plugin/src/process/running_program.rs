//! Starts a user's program, calls it for each batch, and ends it.
//!
//! The program's standard input is a socket. The first byte that the program reads there carries the shared
//! memory's descriptor. The program writes a byte when it is ready for a batch, and reads a byte when a batch
//! is in the shared memory. End of file on the socket means that there are no more batches.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::time::ClockId;
use nix::unistd::Pid;
use readout_api::{Context, counters, secrets};
use readout_console::log::Level;
use readout_runtime::{Counter, Error, Result, is_cpu_time_counted};

use super::log_relay::LogRelay;
use super::orphan_reaper::Supervisor;
use super::{ProcessSettings, is_readable};

/// A program has at least this long to start, since its imports may be slow.
const TIME_TO_START: Duration = Duration::from_secs(20);
/// Once the graph has been asked to stop, a program has only this long to finish starting.
const TIME_TO_START_WHEN_STOPPING: Duration = Duration::from_millis(500);
/// How often the wait for a program's start checks whether the graph has been asked to stop.
const STOP_CHECK_PERIOD: Duration = Duration::from_millis(20);
/// A program that has closed its socket has this long to exit by itself, before it is killed.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);

/// A running program. Dropping it kills the program and its descendants.
pub struct Child {
    name: String,
    supervisor: Supervisor,
    log_relay: LogRelay,
    id: Option<Pid>,
    /// The program's exit status, once it has ended without being killed by us.
    status: Option<ExitStatus>,
    is_killed: bool,
    socket: UnixStream,
    deadline: Duration,
    /// The thread that made the last call. The program has that thread's CPU affinity.
    caller: Option<ThreadId>,
    /// If CPU time is counted: its counter, and the program's CPU time at the end of the last call.
    cpu_time: Option<(Counter, Duration)>,
}

impl Child {
    /// Starts the program, and returns once it has asked for its first batch.
    pub fn start(
        settings: &ProcessSettings,
        memory: &OwnedFd,
        columns: String,
        context: &Context,
    ) -> Result<Self> {
        let ProcessSettings { command, params, log_limiter, .. } = settings;
        let (socket, program_socket) = UnixStream::pair()?;
        let rights = [ControlMessage::ScmRights(&[memory.as_raw_fd()])];
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(b"m")], &rights, MsgFlags::empty(), None)?;
        let given_secrets = settings.secrets.read()?;
        let name = format!("`{}`", command.join(" "));
        let (log_relay, pipe) = LogRelay::start(context.name.clone(), log_limiter.clone())?;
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
            // Python buffers its output to a pipe, and the buffer would be lost if it were killed.
            program.env("PYTHONUNBUFFERED", "1").env("READOUT_ACTOR", &*context.name);
            program.env("READOUT_COLUMNS", columns);
            program.stdin(OwnedFd::from(program_socket)).stderr(pipe);
        });
        let mut child = Self {
            supervisor: supervisor.map_err(|error| format!("cannot start {name}: {error}"))?,
            name,
            log_relay,
            id: None,
            status: None,
            is_killed: false,
            socket,
            deadline: context.deadline,
            caller: None,
            cpu_time: None,
        };
        child.socket.set_read_timeout(Some(child.deadline))?;
        let id = child.wait_for_start(context)?;
        context.log(Level::Info, format!("{} is running as process {id}", child.name));
        let start_up = is_cpu_time_counted().then(|| cpu_time_of(id)).flatten();
        child.cpu_time = start_up.map(|time| (context.counter(counters::PROGRAM_CPU_NS), time));
        Ok(child)
    }

    fn wait_for_start(&mut self, context: &Context) -> Result<Pid> {
        let start = Instant::now();
        let limit = TIME_TO_START.max(self.deadline);
        let mut stop_seen = None;
        let error = loop {
            match self.id {
                None => {
                    let id = self.supervisor.program_id(STOP_CHECK_PERIOD).transpose();
                    self.id = id.map_err(|error| format!("cannot start {}: {error}", self.name))?;
                }
                Some(id) if is_readable(&self.socket, STOP_CHECK_PERIOD) => match self.wait_for_reply() {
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

    /// Tells the program to process the batch in the shared memory, and waits until it has finished.
    pub fn call(&mut self) -> Result {
        let caller = std::thread::current().id();
        if self.caller.replace(caller) != Some(caller)
            && let Some(id) = self.id
        {
            // The program runs only while the calling thread waits, so it is given that thread's cores. First
            // check that the program is still running, because otherwise its process id may have been reused.
            self.check()?;
            let _ = sched_setaffinity(id, &sched_getaffinity(Pid::from_raw(0))?);
        }
        self.socket.write_all(b"b").map_err(|_| self.exit_error())?;
        self.wait_for_reply()?;
        if let Some((counter, before)) = &mut self.cpu_time
            && let Some(now) = self.id.and_then(cpu_time_of)
        {
            counter.add(now.saturating_sub(std::mem::replace(before, now)).as_nanos() as u64);
        }
        Ok(())
    }

    fn wait_for_reply(&mut self) -> Result {
        match self.socket.read_exact(&mut [0]) {
            Ok(()) => Ok(()),
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock && self.wait(Duration::ZERO).is_none() =>
            {
                Err(format!("{} gave no answer in {:?}, and was killed", self.name, self.deadline).into())
            }
            Err(_) => Err(self.exit_error()),
        }
    }

    /// Fails if the program has ended.
    pub fn check(&mut self) -> Result {
        if self.wait(Duration::ZERO).is_some() { Err(self.exit_error()) } else { Ok(()) }
    }

    /// Signals the end of the batches, and waits for the program to exit. Fails unless it exits with 0.
    pub fn finish(&mut self) -> Result {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
        match self.wait_then_kill(self.deadline) {
            Some(status) if status.success() => Ok(()),
            Some(_) => Err(self.exit_error()),
            None => Err(format!("{} did not end in {:?}, and was killed", self.name, self.deadline).into()),
        }
    }

    /// Makes sure that the program has ended, and returns an error that describes how it ended.
    fn exit_error(&mut self) -> Error {
        match self.wait_then_kill(TIME_TO_EXIT) {
            Some(status) => format!("{} has ended ({status})", self.name).into(),
            None => format!("{} stopped asking for batches, and was killed", self.name).into(),
        }
    }

    /// Returns the program's exit status, if it ends by itself within `timeout`.
    fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        if self.id.is_some() && self.status.is_none() && !self.is_killed {
            self.status = self.supervisor.status(timeout);
        }
        self.status
    }

    /// Waits up to `timeout` for the program to exit, and then kills it and all its descendants. Returns its
    /// status if it exited by itself.
    fn wait_then_kill(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let status = self.wait(timeout);
        self.is_killed = true;
        self.supervisor.kill();
        self.log_relay.drain();
        status
    }
}

fn cpu_time_of(process: Pid) -> Option<Duration> {
    Some(ClockId::pid_cpu_clock_id(process).and_then(ClockId::now).ok()?.into())
}

impl Drop for Child {
    fn drop(&mut self) {
        self.wait_then_kill(Duration::ZERO);
    }
}
