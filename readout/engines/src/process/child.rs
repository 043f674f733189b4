//! The program: starting it, calling it and ending it.
//!
//! Its standard input is a socket. The first byte that it reads there brings the shared memory. It writes a
//! byte whenever it is ready for a batch, and reads one when there is one. The socket's end is the stream's.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{Signal, killpg};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use readout_runtime::{Error, Result};
use serde_json::Value;

use crate::{Context, Level};

/// A program has at least this long to start, since its imports may be slow.
const TIME_TO_START: Duration = Duration::from_secs(20);
/// One that has closed its socket has this long to give its own exit code.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);

pub struct Child {
    name: String,
    /// It is not reaped until its group has been killed, so that its id cannot be another's by then.
    process: std::process::Child,
    status: Option<ExitStatus>,
    socket: UnixStream,
    deadline: Duration,
    caller: Option<ThreadId>,
}

impl Child {
    /// Returns once the program has asked for its first batch.
    pub fn start(
        command: &[String],
        params: &BTreeMap<String, Value>,
        memory: &OwnedFd,
        context: &Context,
    ) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let rights = [ControlMessage::ScmRights(&[memory.as_raw_fd()])];
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(b"m")], &rights, MsgFlags::empty(), None)?;
        let params = params.iter().map(|(name, value)| (format!("READOUT_PARAM_{name}"), value.to_string()));
        let name = format!("`{}`", command.join(" "));
        // Standard output may be carrying a table. In a group of its own, it is spared the Ctrl-C that is meant
        // for us, and finishes what is left.
        let process = Command::new(&command[0])
            .args(&command[1..])
            .envs(params)
            .env("READOUT_ACTOR", &*context.name)
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .process_group(0)
            .spawn()
            .map_err(|error| format!("cannot start {name}: {error}"))?;
        let mut child = Self {
            name,
            process,
            status: None,
            socket,
            deadline: TIME_TO_START.max(context.deadline),
            caller: None,
        };
        child.socket.set_read_timeout(Some(child.deadline))?;
        child
            .await_answer()
            .map_err(|error| format!("{error} as it started; what it printed is in the log"))?;
        child.deadline = context.deadline;
        child.socket.set_read_timeout(Some(child.deadline))?;
        context.say(Level::Info, format!("{} is running as process {}", child.name, child.process.id()));
        Ok(child)
    }

    /// Has the program deal with the batch that is in the shared memory.
    pub fn call(&mut self) -> Result {
        let caller = std::thread::current().id();
        if self.caller.replace(caller) != Some(caller) {
            // The two take turns, so they share the actor's cores. A program that has ended is found out below.
            let _ = sched_setaffinity(self.id(), &sched_getaffinity(Pid::from_raw(0))?);
        }
        self.socket.write_all(b"b").map_err(|_| self.obituary())?;
        self.await_answer()
    }

    fn await_answer(&mut self) -> Result {
        match self.socket.read_exact(&mut [0]) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && !self.has_exited() => {
                Err(format!("{} gave no answer in {:?}, and was killed", self.name, self.deadline).into())
            }
            Err(_) => Err(self.obituary()),
        }
    }

    /// Fails if the program has ended.
    pub fn check(&mut self) -> Result {
        if self.has_exited() { Err(self.obituary()) } else { Ok(()) }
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

    fn id(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }

    fn has_exited(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        self.status.is_some() || waitid(Id::Pid(self.id()), flags) != Ok(WaitStatus::StillAlive)
    }

    /// Waits for up to `patience`, and then kills whatever is left of the program and of those that it started.
    /// Returns its status, if it ended by itself.
    fn end(&mut self, patience: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        while !self.has_exited() && start.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(2));
        }
        let has_exited = self.has_exited();
        if self.status.is_none() {
            let _ = killpg(self.id(), Signal::SIGKILL);
            let _ = self.process.kill();
            self.status = Some(self.process.wait().unwrap_or_default());
        }
        self.status.filter(|_| has_exited)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end(Duration::ZERO);
    }
}
