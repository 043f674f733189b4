//! The protocol of `bench --serve` and `bench --sender`, which put the sender on another host. Each trial
//! uses one TCP connection, and each request and reply is a line of JSON. The protocol is private to this
//! program.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use readout_console::{log, strip_control_characters};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::clock_sync::ClockSample;
use crate::run_on_thread::run_alongside;
use crate::sender::{SendReport, SendRequest, SendTimes};

/// The time limit for connecting, reading and writing. Attaching XDP can take a card's link down for some
/// seconds.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: u64 = 1 << 10;
const MAX_REPLY_BYTES: u64 = 1 << 28;

#[derive(Serialize, Deserialize)]
enum Request {
    /// Asks for the time on the sender's clock.
    Time,
    /// Asks the sender to send one trial's frames.
    #[serde(rename = "Play")]
    Send(SendRequest),
}

/// A TCP connection that carries one JSON message on each line.
struct Connection(BufReader<TcpStream>);

impl Connection {
    fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn connect(sender: SocketAddr) -> Result<Self> {
        Self::new(TcpStream::connect_timeout(&sender, TIMEOUT)?)
    }

    fn write(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.0.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
    }

    /// Reads a message of at most `limit` bytes. Returns `None` if the peer has closed the connection.
    fn read<T: DeserializeOwned>(&mut self, limit: u64) -> Result<Option<T>> {
        self.spin_for_data()?;
        let mut line = Vec::new();
        let length =
            self.0.by_ref().take(limit).read_until(b'\n', &mut line).context("it has gone silent")?;
        let message = (length > 0).then(|| serde_json::from_slice(&line)).transpose();
        message.map_err(|_| anyhow!("it is not `readout bench` of this version"))
    }

    fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.write(request)?;
        self.read(MAX_REPLY_BYTES)?.context("it has hung up")
    }

    /// Waits for up to the read time-out, and returns true if no data arrived and the connection is still
    /// open.
    fn is_quiet(&self) -> bool {
        let kind = self.0.get_ref().peek(&mut [0]).map_err(|error| error.kind());
        matches!(kind, Err(ErrorKind::WouldBlock | ErrorKind::Interrupted))
    }

    /// Polls for up to a millisecond before a blocking read. Waking from sleep would be most of a round trip,
    /// and so most of the error between the clocks.
    fn spin_for_data(&self) -> std::io::Result<()> {
        let start = Instant::now();
        self.0.get_ref().set_nonblocking(true)?;
        while self.is_quiet() && start.elapsed() < Duration::from_millis(1) {
            std::thread::yield_now();
        }
        self.0.get_ref().set_nonblocking(false)
    }
}

/// Checks that a remote sender answers, and returns this host's address on the connection to it.
pub(crate) fn probe(sender: SocketAddr) -> Result<IpAddr> {
    let mut connection = Connection::connect(sender)?;
    connection.call::<Duration>(&Request::Time)?;
    Ok(connection.0.get_ref().local_addr()?.ip())
}

/// Asks a remote sender to send one trial's frames, and samples its clock before and after.
pub(crate) fn send(sender: SocketAddr, send_request: SendRequest) -> Result<SendTimes> {
    let mut connection = Connection::connect(sender)?;
    let before = ClockSample::take(|| connection.call(&Request::Time))?;
    // Over TCP, back-pressure can make a trial last much longer than its nominal time.
    connection.0.get_ref().set_read_timeout(Some(TIMEOUT + 20 * send_request.load.time()))?;
    let report: Result<SendReport, String> = connection.call(&Request::Send(send_request))?;
    let report = report.map_err(|why| anyhow!(strip_control_characters::one_line(&why)))?;
    let after = ClockSample::take(|| connection.call(&Request::Time))?;
    Ok(report.into_local_times(|remote| before.to_local(&after, remote), before.error.max(after.error)))
}

/// Serves one client at a time, sending frames from `core`, until the process ends.
pub fn serve(address: SocketAddr, core: usize) -> Result<()> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    log::info!("listening on {} for `readout bench --sender`", listener.local_addr()?);
    loop {
        let (stream, peer) = listener.accept()?;
        let peer = peer.ip().to_canonical();
        if let Err(error) =
            Connection::new(stream).and_then(|connection| serve_client(connection, peer, core))
        {
            log::warn!("{peer}: {error:#}");
        }
    }
}

/// Answers one client's requests until it closes the connection.
fn serve_client(mut connection: Connection, peer: IpAddr, core: usize) -> Result<()> {
    let epoch = Instant::now();
    while let Some(request) = connection.read(MAX_REQUEST_BYTES)? {
        let Request::Send(send_request) = request else {
            connection.write(&epoch.elapsed())?;
            continue;
        };
        let hits = send_request.load.hits;
        let time = send_request.load.time();
        log::info!("sending {peer} {hits} hits a frame for {time:.1?}");
        connection.0.get_ref().set_read_timeout(Some(Duration::from_millis(100)))?;
        let is_over = AtomicBool::new(false);
        let send = || {
            let report = send_request.send(peer, core, true, epoch, &is_over);
            is_over.store(true, Ordering::Relaxed);
            report
        };
        // Stop sending frames as soon as the client disconnects.
        let (report, ()) =
            run_alongside(send, || while !is_over.fetch_or(!connection.is_quiet(), Ordering::Relaxed) {});
        connection.0.get_ref().set_read_timeout(Some(TIMEOUT))?;
        connection.write(&report.map_err(|error| format!("{error:#}")))?;
    }
    Ok(())
}
