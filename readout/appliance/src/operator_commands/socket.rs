//! The Unix socket between `readout ctl` and `readout run`. The client sends one line of JSON, and receives a
//! few lines back. The protocol is private to this program.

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
use readout_console::redact_credentials::without_credentials;
use readout_console::stdout;
use serde::{Deserialize, Serialize};

use super::{Control, StartOptions};
use crate::config::Edit;
use crate::exit_codes::UsageError;

/// The socket's path, unless `--socket` or [`PATH_VARIABLE`] gives another.
pub const DEFAULT_PATH: &str = "readout.sock";
/// The environment variable that gives the socket's path.
pub const PATH_VARIABLE: &str = "READOUT_SOCKET";

const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// The most `ctl tap` requests in progress at once. A tap can last a long time, so taps have their own limit,
/// and cannot crowd out other commands.
const MAX_TAPS: usize = 64;
const MAX_COMMANDS: usize = 128;
/// How long the server waits for a client to send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a client waits for the status. The server waits for nothing to produce it, so only a suspended
/// process takes this long.
const STATUS_TIMEOUT: Duration = Duration::from_secs(20);

/// A command for a running graph.
#[derive(Subcommand, Serialize, Deserialize)]
pub enum Request {
    /// Show the open run, the totals, and each actor with its queues
    Status {
        /// As JSON
        #[arg(long)]
        json: bool,
    },
    /// List the alarms, the most urgent first
    Alarms {
        /// As JSON
        #[arg(long)]
        json: bool,
    },
    /// Mark alarms as seen
    Seen {
        /// As `ctl alarms` lists them [default: all]
        #[arg(value_name = "ID")]
        ids: Vec<String>,
    },
    /// Close the run, if one is open, and open another at the next frame
    Start(StartOptions),
    /// Close the run, and take no frames until `start` or the next Prestart
    Stop,
    /// Change settings, all at one frame. They last until a reload or a restart, unless you `save` them
    Set {
        /// Such as beam.min_hits=5 or beam.replicas=2. With no value, the key goes back to its default
        #[arg(required = true, value_name = "ACTOR.KEY=VALUE")]
        edits: Vec<Edit>,
    },
    /// Write the live changes into the graph's file, or its saved copy, so that they last through a restart
    Save,
    /// Read the graph's file again, as SIGHUP does, which undoes any `set` that is not saved; and restart any
    /// actor that is down
    Reload {
        /// The file of another graph, to run in place of the current one
        config: Option<PathBuf>,
    },
    /// Restart actors with unchanged settings, for instance after their programs have been edited
    Restart {
        /// The actors to restart
        #[arg(required = true, value_name = "ACTOR")]
        actors: Vec<String>,
    },
    /// Write a sample of an actor's output, as CSV. This never slows the flow of data
    Tap {
        /// The actor to sample. With :STATE, only its events in that state are sampled
        #[arg(value_name = "ACTOR[:STATE]")]
        arc: String,
        /// How many rows
        #[arg(short = 'n', long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        rows: u32,
        /// How long to wait for the rows
        #[arg(long, default_value_t = 5, value_name = "S")]
        seconds: u32,
    },
    /// Asks for the whole serialised [`Status`](crate::status::Status), for `readout top`.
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

/// Sends an empty request to the owner of the socket at `path`, if it has one, and waits for the answer. A
/// running owner answers at once. One that has just been killed never does, and its socket closes when the
/// kernel has freed its memory.
fn wait_for_exiting_owner(path: &Path) {
    let ask = || {
        let mut stream = UnixStream::connect(path)?;
        stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        stream.write_all(b"\n")?;
        stream.read(&mut [0])
    };
    let _ = ask();
}

/// The server's listening socket. Dropping it removes the socket's file.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    /// Binds the socket, replacing one that a crash has left behind. Only the process's own user may connect,
    /// since a graph can start programs.
    pub fn bind(path: &Path) -> Result<Self> {
        let bind = || {
            if path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
                wait_for_exiting_owner(path);
                match UnixStream::connect(path) {
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path)?,
                    _ => bail!("another process has it"),
                }
            }
            let socket = Self { listener: UnixListener::bind(path)?, path: path.to_owned() };
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            Ok(socket)
        };
        bind().with_context(|| format!("cannot take commands at {}", path.display()))
    }

    /// Starts a thread that accepts clients, and serves each client on a further thread.
    pub fn serve(&self, control: Arc<Control>) -> io::Result<()> {
        let listener = self.listener.try_clone()?;
        let commands = Arc::<AtomicUsize>::default();
        let taps = Arc::<AtomicUsize>::default();
        let accept = move || {
            for stream in listener.incoming() {
                let Ok(stream) = stream else {
                    std::thread::sleep(REQUEST_TIMEOUT / 50);
                    continue;
                };
                let control = Arc::clone(&control);
                let taps = Arc::clone(&taps);
                let permit = Permit::take(&commands, MAX_COMMANDS, "commands");
                // If no thread can be started, the connection is closed, and the client reports that it had
                // no answer.
                let _ = std::thread::Builder::new().name("ctl".to_owned()).spawn(move || {
                    let result = permit.and_then(|permit| serve_client(&stream, &control, permit, &taps));
                    let last = result.map_or_else(|error| error_reply(&error), |()| Reply::Done);
                    // Sending fails only if the client has gone, and then nobody needs the reply.
                    let _ = send(&stream, &last);
                });
            }
        };
        std::thread::Builder::new().name("ctl".to_owned()).spawn(accept).map(drop)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Counts one request against a limit on the requests in progress, until it is dropped.
struct Permit(Arc<AtomicUsize>);

impl Permit {
    fn take(count: &Arc<AtomicUsize>, limit: usize, kind: &str) -> Result<Self> {
        let permit = Self(Arc::clone(count));
        let others = count.fetch_add(1, Ordering::Relaxed);
        ensure!(others < limit, "{limit} {kind} are in progress already, so nothing was done");
        Ok(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

fn error_reply(error: &anyhow::Error) -> Reply {
    let message = without_credentials(&format!("{error:#}"));
    if error.is::<UsageError>() { Reply::UsageError(message) } else { Reply::Failed(message) }
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn serve_client(
    stream: &UnixStream,
    control: &Control,
    command: Permit,
    taps: &Arc<AtomicUsize>,
) -> Result<()> {
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_REQUEST_BYTES)).read_line(&mut line)?;
    let emit = |line: &str| send(stream, &Reply::Line(line.to_owned()));
    match serde_json::from_str(&line).context("`readout ctl` must be the same version as `readout run`")? {
        Request::Status { json: true } => emit(&format!("{:#}", control.session.status()?.to_json())),
        Request::Status { json: false } => emit(&control.session.status()?.to_text()),
        Request::Snapshot => emit(&serde_json::to_string(&control.session.status()?)?),
        Request::Alarms { json } => emit(&control.list_alarms(json)?),
        Request::Seen { ids } => emit(&control.mark_seen(ids)?),
        Request::Start(start) => emit(&control.start_run(start)?),
        Request::Stop => emit(&control.stop_run()?),
        Request::Set { edits } => emit(&control.set(&edits)?),
        Request::Save => emit(&control.save(None)?),
        Request::Reload { config } => emit(&control.reload(config)?),
        Request::Restart { actors } => emit(&control.restart(actors)?),
        Request::Tap { arc, rows, seconds } => {
            let _tap = Permit::take(taps, MAX_TAPS, "taps")?;
            drop(command);
            let limit = Duration::from_secs(seconds.into());
            control.tap(&arc, rows as usize, limit, || stdout::is_closed(stream), emit)
        }
    }
}

/// Sends a request to the socket at `path`, and returns the lines of the reply. The last item is an error if
/// the request was not carried out.
pub fn send_request(path: &Path, request: &Request) -> Result<impl Iterator<Item = Result<String>> + use<>> {
    let stream = UnixStream::connect(path).with_context(|| {
        format!("no `readout run` answers at {}; run this in its directory, or give --socket", path.display())
    })?;
    if matches!(request, Request::Status { .. } | Request::Alarms { .. } | Request::Snapshot) {
        stream.set_read_timeout(Some(STATUS_TIMEOUT))?;
    }
    // A write error is ignored: the server may refuse a request without reading it, and its reply then
    // explains more than the broken pipe does.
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
            bail!("`readout run` gave no answer in {STATUS_TIMEOUT:?}; it may be suspended")
        }
        Some(Err(_)) | None => bail!("the graph has stopped"),
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
