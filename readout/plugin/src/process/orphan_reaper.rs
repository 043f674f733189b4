//! The supervisor: a small process between the appliance and each user's program. It ensures that nothing the
//! program starts outlives the program or the appliance.
//!
//! The supervisor is this executable, started again. It adopts every orphan among the program's descendants.
//! It kills them all when the program ends, or when its socket to the appliance closes, which happens no
//! matter how the appliance ends. Linux's parent-death signal would not do: it would reach only the program,
//! and would be sent as soon as the thread that started the program ended.
//!
//! The supervisor passes its standard input and error on to the program. Its standard output is the socket,
//! on which it writes two native `i32`: the program's id or a negative `errno`, and later the program's wait
//! status.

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
use crate::engine_file_hashes::OWN_EXECUTABLE;

/// The environment variable that makes this executable run as a supervisor. It holds the program's command as
/// JSON.
const COMMAND_VARIABLE: &str = "READOUT_SUPERVISE";
/// How long to wait for the supervisor to exit. It takes longer only if a process is stuck in the kernel.
const TIME_TO_KILL: Duration = Duration::from_secs(2);

/// The appliance's handle on a supervisor. Dropping it kills the program and all its descendants.
pub struct Supervisor {
    process: Option<std::process::Child>,
    socket: UnixStream,
}

impl Supervisor {
    /// Starts a supervisor for `command`. `prepare` sets the program's environment, input and standard error.
    pub fn start(command: &[String], actor: &str, prepare: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let (socket, supervisor_socket) = UnixStream::pair()?;
        let mut supervisor = Command::new(OWN_EXECUTABLE);
        prepare(&mut supervisor);
        // A separate process group keeps the supervisor from getting the Ctrl-C meant for the appliance.
        supervisor.arg0(format!("engine-supervisor {actor}")).process_group(0);
        supervisor
            .env(COMMAND_VARIABLE, serde_json::to_string(command)?)
            .stdout(OwnedFd::from(supervisor_socket));
        Ok(Self { process: Some(supervisor.spawn()?), socket })
    }

    /// Returns the program's process id, if it starts within `timeout`. Get the id before calling
    /// [`Self::status`].
    pub fn program_id(&mut self, timeout: Duration) -> Option<io::Result<Pid>> {
        Some(self.read(timeout)?.and_then(|id| match id {
            1.. => Ok(Pid::from_raw(id)),
            _ => Err(io::Error::from_raw_os_error(-id)),
        }))
    }

    /// Returns the program's exit status, if it ends within `timeout`. The status can be read only once.
    pub fn status(&mut self, timeout: Duration) -> Option<ExitStatus> {
        // If the supervisor itself was killed, the kernel has sent the program SIGKILL.
        Some(ExitStatus::from_raw(self.read(timeout)?.unwrap_or(Signal::SIGKILL as i32)))
    }

    fn read(&mut self, timeout: Duration) -> Option<io::Result<i32>> {
        let mut bytes = [0; 4];
        is_readable(&self.socket, timeout)
            .then(|| self.socket.read_exact(&mut bytes).map(|()| i32::from_ne_bytes(bytes)))
    }

    /// Kills the program and its descendants, and waits for the supervisor to exit.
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

/// Makes a supervisor process do its job and exit before `main` starts, because `main` may be a user's and
/// must not run a second time.
// SAFETY: `.init_array` lists functions for the loader to call, and this function needs nothing that `main`
// sets up.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = supervise_if_asked;

extern "C" fn supervise_if_asked() {
    let Some(command) = std::env::var_os(COMMAND_VARIABLE) else { return };
    match start_program(&command.to_string_lossy()) {
        Ok(program) => {
            let _ = watch(program);
            kill_descendants();
        }
        Err(error) => send_to_appliance(-error.raw_os_error().unwrap_or(Errno::EINVAL as i32)),
    }
    std::process::exit(0);
}

fn send_to_appliance(number: i32) {
    // A failed write means that the appliance has exited, which `watch` detects.
    let _ = nix::unistd::write(io::stdout(), &number.to_ne_bytes());
}

fn start_program(command: &str) -> io::Result<Pid> {
    let words: Vec<String> = serde_json::from_str(command)?;
    let (name, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    prctl::set_name(c"supervisor")?;
    prctl::set_child_subreaper(true)?;
    let mut command = Command::new(name);
    command.args(arguments).env_remove(COMMAND_VARIABLE).stdout(io::stderr()).process_group(0);
    // SAFETY: the closure makes one system call, and this process has no other thread.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    Ok(Pid::from_raw(command.spawn()?.id() as i32))
}

/// Returns when the program has ended, or the appliance has closed its socket.
fn watch(program: Pid) -> nix::Result<()> {
    SigSet::all().thread_block()?;
    let child_signals = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_NONBLOCK)?;
    let appliance = io::stdout();
    // This closes our copy of the program's socket, so that the appliance sees when the program closes it.
    nix::unistd::dup2_stdin(&appliance)?;
    send_to_appliance(program.as_raw());
    loop {
        let status = match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(id, code) if id == program => code << 8,
            WaitStatus::Signaled(id, signal, _) if id == program => signal as i32,
            WaitStatus::StillAlive => {
                let mut descriptors =
                    [appliance.as_fd(), child_signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
                poll(&mut descriptors, PollTimeout::NONE)?;
                if child_signals.read_signal()?.is_none() {
                    return killpg(program, Signal::SIGKILL);
                }
                continue;
            }
            _ => continue,
        };
        send_to_appliance(status);
        return Ok(());
    }
}

/// Kills our children until none is left. The children of each one that dies are adopted by this process.
fn kill_descendants() {
    // Only unreaped children are killed, because their ids cannot have been reused.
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
