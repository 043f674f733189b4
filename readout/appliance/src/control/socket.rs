//! The Unix socket between `readout ctl` and `readout run`: one line of JSON in, and a few out. It is private
//! to this program.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Subcommand;
use readout_console::credentials::without_credentials;
use readout_console::stdout;
use serde::{Deserialize, Serialize};

use super::{Control, StartOptions};
use crate::config::Edit;
use crate::exit::UsageError;

/// Where the socket is unless a flag or this variable says otherwise.
pub const DEFAULT_PATH: &str = "readout.sock";
pub const PATH_VARIABLE: &str = "READOUT_SOCKET";

const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// Taps last long, so they have a limit of their own, and cannot crowd out commands.
const MAX_TAPS: usize = 64;
const MAX_COMMANDS: usize = 128;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
/// For requests that wait for nothing. Only a process that is suspended takes this long.
const TIME_TO_SHOW: Duration = Duration::from_secs(20);

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Request {
    /// Show the open run, the totals, and each actor with its queues
    Status {
        /// As JSON
        #[arg(long)]
        json: bool,
    },
    /// Close the run, if one is open, and open another at the next frame
    Start(StartOptions),
    /// Close the run, and take no frames until `start` or the next Prestart
    Stop,
    /// Change settings, all at one frame. The graph's file is left as it is
    Set {
        /// Such as beam.min_hits=5 or beam.replicas=2. With no value, the key goes back to its default
        #[arg(required = true, value_name = "ACTOR.KEY=VALUE")]
        edits: Vec<Edit>,
    },
    /// Read the graph's file again, as SIGHUP does, which undoes any `set`; and restart any actor that is
    /// down
    Reload {
        /// Another graph to run in its place
        config: Option<PathBuf>,
    },
    /// Restart actors as they are set, after their programs have been edited for instance
    Restart {
        #[arg(required = true, value_name = "ACTOR")]
        actors: Vec<String>,
    },
    /// Write a sample of what an actor gives, as CSV. It costs the stream nothing
    Tap {
        /// The actor, or only its events in one state
        #[arg(value_name = "ACTOR[:STATE]")]
        arc: String,
        /// How many rows
        #[arg(short = 'n', long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        rows: u32,
        /// How long to wait for them
        #[arg(long, default_value_t = 5, value_name = "S")]
        seconds: u32,
    },
    /// For `readout top`.
    #[command(skip)]
    Snapshot,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Line(String),
    Done,
    UsageError(String),
    Failed(String),
}

/// A socket that has been bound. Its file goes with it.
pub struct Socket(UnixListener, PathBuf);

impl Socket {
    /// Takes the place of a socket that a crash has left. Only our own user may connect: a graph can start
    /// programs.
    pub fn bind(path: &Path) -> Result<Self> {
        let bind = || {
            if path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
                match UnixStream::connect(path) {
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path)?,
                    _ => bail!("another process has it"),
                }
            }
            let socket = Self(UnixListener::bind(path)?, path.to_owned());
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            Ok(socket)
        };
        bind().with_context(|| format!("cannot take commands at {}", path.display()))
    }

    /// Answers each client on a thread of its own.
    pub fn serve(&self, control: Arc<Control>) -> io::Result<()> {
        let listener = self.0.try_clone()?;
        let commands = Arc::<AtomicUsize>::default();
        let taps = Arc::<AtomicUsize>::default();
        let accept = move || {
            for stream in listener.incoming() {
                let Ok(stream) = stream else {
                    std::thread::sleep(TIME_TO_ASK / 50);
                    continue;
                };
                let control = Arc::clone(&control);
                let taps = Arc::clone(&taps);
                let slot = Slot::take(&commands, MAX_COMMANDS, "commands");
                // Without a thread the stream is closed, and the client reports that it had no answer.
                let _ = std::thread::Builder::new().name("ctl".to_owned()).spawn(move || {
                    let result = slot.and_then(|slot| answer(&stream, &control, slot, &taps));
                    let last = result.map_or_else(|error| refusal(&error), |()| Reply::Done);
                    // A client that has gone needs no answer.
                    let _ = send(&stream, &last);
                });
            }
        };
        std::thread::Builder::new().name("ctl".to_owned()).spawn(accept).map(drop)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.1);
    }
}

/// One of a limited number of requests in progress.
struct Slot(Arc<AtomicUsize>);

impl Slot {
    fn take(count: &Arc<AtomicUsize>, limit: usize, what: &str) -> Result<Self> {
        let slot = Self(Arc::clone(count));
        let others = count.fetch_add(1, Ordering::Relaxed);
        ensure!(others < limit, "{limit} {what} are in progress already, so nothing was done");
        Ok(slot)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

fn refusal(error: &anyhow::Error) -> Reply {
    (if error.is::<UsageError>() { Reply::UsageError } else { Reply::Failed })(without_credentials(&format!(
        "{error:#}"
    )))
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn answer(stream: &UnixStream, control: &Control, command: Slot, taps: &Arc<AtomicUsize>) -> Result<()> {
    stream.set_read_timeout(Some(TIME_TO_ASK))?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_REQUEST_BYTES)).read_line(&mut line)?;
    let emit = |line: &str| send(stream, &Reply::Line(line.to_owned()));
    match serde_json::from_str(&line).context("`readout ctl` must be the same version as `readout run`")? {
        Request::Status { json: true } => emit(&format!("{:#}", control.session.status()?.to_json())),
        Request::Status { json: false } => emit(&control.session.status()?.to_text()),
        Request::Snapshot => emit(&serde_json::to_string(&control.session.status()?)?),
        Request::Start(start) => emit(&control.order(Some(start))?),
        Request::Stop => emit(&control.order(None)?),
        Request::Set { edits } => emit(&control.set(&edits)?),
        Request::Reload { config } => emit(&control.reload(config)?),
        Request::Restart { actors } => emit(&control.restart(actors)?),
        Request::Tap { arc, rows, seconds } => {
            let _tap = Slot::take(taps, MAX_TAPS, "taps")?;
            drop(command);
            let limit = Duration::from_secs(seconds.into());
            control.tap(&arc, rows as usize, limit, || stdout::is_closed(stream), emit)
        }
    }
}

/// Sends a request, and returns the lines of the answer. They end with an error unless it was carried out.
pub fn send_request(path: &Path, request: &Request) -> Result<impl Iterator<Item = Result<String>> + use<>> {
    let stream = UnixStream::connect(path).with_context(|| {
        format!("no `readout run` answers at {}; run this in its directory, or give --socket", path.display())
    })?;
    if matches!(request, Request::Status { .. } | Request::Snapshot) {
        stream.set_read_timeout(Some(TIME_TO_SHOW))?;
    }
    // A request may be refused unread, and the refusal says more than the broken pipe does.
    if let Err(error) = send(&stream, request)
        && !error.is::<io::Error>()
    {
        return Err(error);
    }
    let mut lines = BufReader::new(stream).lines();
    let mut next = move || match lines.next() {
        Some(Ok(line)) => match serde_json::from_str(&line)? {
            Reply::Line(line) => Ok(Some(line)),
            Reply::Done => Ok(None),
            Reply::UsageError(why) => Err(UsageError(why).into()),
            Reply::Failed(why) => Err(anyhow!(why)),
        },
        Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
            bail!("`readout run` gave no answer in {TIME_TO_SHOW:?}; it may be suspended")
        }
        Some(Err(_)) | None => bail!("the graph has stopped"),
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
