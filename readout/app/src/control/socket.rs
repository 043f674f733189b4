//! The Unix socket between `readout ctl` and `readout run`: one line of JSON in, and a few out. It is private
//! to this program.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Subcommand;

use serde::{Deserialize, Serialize};

use super::{Control, Start};
use crate::Wrong;
use crate::config::Edit;

/// Where the socket is unless a flag or this variable says otherwise.
pub const DEFAULT: &str = "readout.sock";
pub const VARIABLE: &str = "READOUT_SOCKET";

const MAX_REQUEST_BYTES: u64 = 1 << 20;
const MAX_CLIENTS: usize = 32;
const TIME_TO_ASK: Duration = Duration::from_secs(5);

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Request {
    /// Show the open run, the totals, and each actor with its queues
    Status {
        /// As JSON
        #[arg(long)]
        json: bool,
    },
    /// Close the run, if one is open, and open another at the next frame
    Start(Start),
    /// Close the run, and take no frames until `start` or the next Prestart
    Stop,
    /// Change settings, all at one frame. The graph's file is left as it is
    Set {
        /// Such as beam.min_hits=5 or beam.replicas=2. With no value, the key goes back to its default
        #[arg(required = true, value_name = "ACTOR.KEY=VALUE")]
        edits: Vec<Edit>,
    },
    /// Read the graph's file again, as SIGHUP does, which undoes any `set`; and restart any actor that is down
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
    Wrong(String),
    Failed(String),
}

/// A socket that has been bound. Its file goes with it.
pub struct Socket(UnixListener, PathBuf);

impl Socket {
    /// Takes the place of a socket that a crash has left. Only our own user may connect: a graph can start programs.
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
        let (listener, clients) = (self.0.try_clone()?, Arc::new(()));
        let accept = move || {
            for stream in listener.incoming() {
                let (control, client) = (Arc::clone(&control), Arc::clone(&clients));
                let Ok(stream) = stream else {
                    std::thread::sleep(TIME_TO_ASK / 50);
                    continue;
                };
                let _ = std::thread::Builder::new().name("ctl".to_owned()).spawn(move || {
                    let result = match Arc::strong_count(&client) {
                        ..=MAX_CLIENTS => answer(&stream, &control),
                        _ => Err(anyhow!("too many commands are in progress")),
                    };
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

fn refusal(error: &anyhow::Error) -> Reply {
    (if error.is::<Wrong>() { Reply::Wrong } else { Reply::Failed })(format!("{error:#}"))
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn answer(stream: &UnixStream, control: &Control) -> Result<()> {
    stream.set_read_timeout(Some(TIME_TO_ASK))?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_REQUEST_BYTES)).read_line(&mut line)?;
    let emit = |line: &str| send(stream, &Reply::Line(line.to_owned()));
    match serde_json::from_str(&line).context("`readout ctl` must be the same version as `readout run`")? {
        Request::Status { json: true } => {
            emit(&format!("{:#}", control.remote.call(|session| session.status())?))
        }
        Request::Status { json: false } => emit(&control.remote.call(|session| session.describe())?),
        Request::Snapshot => {
            emit(&serde_json::to_string(&control.remote.call(|session| session.snapshot())?)?)
        }
        Request::Start(start) => emit(&control.order(Some(start))?),
        Request::Stop => emit(&control.order(None)?),
        Request::Set { edits } => emit(&control.set(&edits)?),
        Request::Reload { config } => emit(&control.reload(config)?),
        Request::Restart { actors } => emit(&control.restart(actors)?),
        Request::Tap { arc, rows, seconds } => {
            control.tap(&arc, rows as usize, Duration::from_secs(seconds.into()), emit)
        }
    }
}

/// Sends a request, and writes the answer to `out`.
pub fn ask(path: &Path, request: &Request, mut out: impl Write) -> Result<()> {
    let stream = UnixStream::connect(path).with_context(|| {
        format!("no `readout run` answers at {}; run this in its directory, or give --socket", path.display())
    })?;
    send(&stream, request)?;
    for line in BufReader::new(&stream).lines() {
        match serde_json::from_str(&line?)? {
            Reply::Line(line) => writeln!(out, "{line}")?,
            Reply::Done => return Ok(()),
            Reply::Wrong(why) => return Err(Wrong(why).into()),
            Reply::Failed(why) => bail!(why),
        }
    }
    bail!("the graph has stopped")
}
