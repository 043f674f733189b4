//! A small process between the appliance and each program, so that nothing the program starts outlives
//! either.
//!
//! It is this executable, started again. It adopts every orphan among the program's descendants, and kills
//! them all when the program ends or its socket to the appliance closes, as that does however the appliance
//! ends. A parent-death signal would reach only the program, and would come when the thread that started it
//! ends.
//!
//! Its standard input and error are for the program. Its standard output is the socket, on which it writes
//! two native `i32`: the program's id or a negative `errno`, and later the program's wait status.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;

use super::is_readable;
use crate::fingerprint::OWN_EXECUTABLE;

/// Holds the program's command as JSON, and makes this executable a supervisor.
const VARIABLE: &str = "READOUT_SUPERVISE";
/// Killing takes longer only if a process is stuck in the kernel.
const TIME_TO_KILL: Duration = Duration::from_secs(2);

/// The appliance's side. Dropping it kills the program and all that it started.
pub struct Supervisor {
    process: Option<std::process::Child>,
    socket: UnixStream,
}

impl Supervisor {
    /// Starts a supervisor for `command`. `prepare` sets the program's environment, input and standard error.
    pub fn start(command: &[String], actor: &str, prepare: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut own = Command::new(OWN_EXECUTABLE);
        prepare(&mut own);
        // In a group of its own, it is spared the Ctrl-C that is meant for the appliance.
        own.arg0(format!("engine-supervisor {actor}")).process_group(0);
        own.env(VARIABLE, serde_json::to_string(command)?).stdout(OwnedFd::from(theirs));
        Ok(Self { process: Some(own.spawn()?), socket })
    }

    /// The program's id, if it starts within `patience`. This comes before [`Self::status`].
    pub fn program(&mut self, patience: Duration) -> Option<io::Result<Pid>> {
        Some(self.read(patience)?.and_then(|id| match id {
            1.. => Ok(Pid::from_raw(id)),
            _ => Err(io::Error::from_raw_os_error(-id)),
        }))
    }

    /// The program's status, if it ends within `patience`. It is given once.
    pub fn status(&mut self, patience: Duration) -> Option<ExitStatus> {
        // A supervisor that is killed takes the program with it.
        Some(ExitStatus::from_raw(self.read(patience)?.unwrap_or(Signal::SIGKILL as i32)))
    }

    fn read(&mut self, patience: Duration) -> Option<io::Result<i32>> {
        let mut bytes = [0; 4];
        is_readable(&self.socket, patience)
            .then(|| self.socket.read_exact(&mut bytes).map(|()| i32::from_ne_bytes(bytes)))
    }

    /// Kills whatever is left of the program and of those that it started, and waits for that.
    pub fn kill(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
        loop {
            match self.read(TIME_TO_KILL) {
                Some(Ok(_)) => {}
                Some(Err(_)) => return drop(process.wait()),
                None => return drop(std::thread::Builder::new().spawn(move || process.wait())),
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A supervisor begins before `main`, which may be a user's and must not run a second time.
// SAFETY: the section lists functions for the loader to call, and this one needs nothing that `main` sets up.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = supervise_if_asked;

extern "C" fn supervise_if_asked() {
    let Some(command) = std::env::var_os(VARIABLE) else { return };
    match start_program(&command.to_string_lossy()) {
        Ok(program) => {
            let _ = watch(program);
            kill_descendants();
        }
        Err(error) => tell(-error.raw_os_error().unwrap_or(Errno::EINVAL as i32)),
    }
    std::process::exit(0);
}

fn tell(number: i32) {
    // If the appliance has gone, `watch` finds that out.
    let _ = nix::unistd::write(io::stdout(), &number.to_ne_bytes());
}

fn start_program(command: &str) -> io::Result<Pid> {
    let words: Vec<String> = serde_json::from_str(command)?;
    let (name, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    prctl::set_name(c"supervisor")?;
    prctl::set_child_subreaper(true)?;
    let mut command = Command::new(name);
    command.args(arguments).env_remove(VARIABLE).stdout(io::stderr()).process_group(0);
    // SAFETY: the closure makes one system call, and this process has no other thread.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    Ok(Pid::from_raw(command.spawn()?.id() as i32))
}

/// Returns when the program has ended, or the appliance has closed its socket.
fn watch(program: Pid) -> nix::Result<()> {
    SigSet::all().thread_block()?;
    let deaths = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_NONBLOCK)?;
    let appliance = io::stdout();
    // The appliance must see the program's own socket close when the program closes it.
    nix::unistd::dup2_stdin(&appliance)?;
    tell(program.as_raw());
    loop {
        let status = match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(id, code) if id == program => code << 8,
            WaitStatus::Signaled(id, signal, _) if id == program => signal as i32,
            WaitStatus::StillAlive => {
                let mut both =
                    [appliance.as_fd(), deaths.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
                poll(&mut both, PollTimeout::NONE)?;
                if deaths.read_signal()?.is_none() {
                    return killpg(program, Signal::SIGKILL);
                }
                continue;
            }
            _ => continue,
        };
        tell(status);
        return Ok(());
    }
}

/// Each child that dies leaves its own children to this process, so this goes on until there are none.
fn kill_descendants() {
    // The id of a child that has not been reaped cannot be another's.
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let is_child = |id: &Pid| waitid(Id::Pid(*id), flags) != Err(Errno::ECHILD);
    loop {
        let listed = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        let ids = listed.split_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw);
        let killed: Vec<_> = ids.filter(is_child).filter(|&id| kill(id, Signal::SIGKILL).is_ok()).collect();
        if killed.is_empty() {
            return;
        }
        for id in killed {
            let _ = waitpid(id, None);
        }
    }
}
