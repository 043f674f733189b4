//! A sender on another host: one connection for each trial, and a line of JSON for each question and answer.
//! It is private to this program.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use readout_console::log;
use readout_console::sanitize;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::beside;
use super::clock::Fix;
use super::emulator::{Order, Played, Sent};

/// Attaching XDP can take a card's link down for some seconds.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_QUESTION_BYTES: u64 = 1 << 10;
const MAX_ANSWER_BYTES: u64 = 1 << 28;

#[derive(Serialize, Deserialize)]
enum Question {
    Time,
    Play(Order),
}

struct Line(BufReader<TcpStream>);

impl Line {
    fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn connect(sender: SocketAddr) -> Result<Self> {
        Self::new(TcpStream::connect_timeout(&sender, PATIENCE)?)
    }

    fn write(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.0.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
    }

    /// Returns `None` if the other end has hung up.
    fn read<T: DeserializeOwned>(&mut self, limit: u64) -> Result<Option<T>> {
        self.stay_awake()?;
        let mut line = Vec::new();
        let length =
            self.0.by_ref().take(limit).read_until(b'\n', &mut line).context("it has gone silent")?;
        let message = (length > 0).then(|| serde_json::from_slice(&line)).transpose();
        message.map_err(|_| anyhow!("it is not `readout bench` of this version"))
    }

    fn ask<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T> {
        self.write(question)?;
        self.read(MAX_ANSWER_BYTES)?.context("it has hung up")
    }

    /// Whether nothing comes within the stream's time limit, not even its end.
    fn is_quiet(&self) -> bool {
        let kind = self.0.get_ref().peek(&mut [0]).map_err(|error| error.kind());
        matches!(kind, Err(ErrorKind::WouldBlock | ErrorKind::Interrupted))
    }

    /// Waits a little without sleeping, since waking would be most of a round trip, and so of the clocks' error.
    fn stay_awake(&self) -> std::io::Result<()> {
        let start = Instant::now();
        self.0.get_ref().set_nonblocking(true)?;
        while self.is_quiet() && start.elapsed() < Duration::from_millis(1) {
            std::thread::yield_now();
        }
        self.0.get_ref().set_nonblocking(false)
    }
}

/// Makes sure that a sender answers, and returns the address by which it knows us.
pub fn reach(sender: SocketAddr) -> Result<IpAddr> {
    let mut line = Line::connect(sender)?;
    line.ask::<Duration>(&Question::Time)?;
    Ok(line.0.get_ref().local_addr()?.ip())
}

/// Has a sender carry out an order, and reads its clock before and after.
pub fn send(sender: SocketAddr, order: Order) -> Result<Sent> {
    let mut line = Line::connect(sender)?;
    let before = Fix::take(|| line.ask(&Question::Time))?;
    // TCP can hold a sender back.
    line.0.get_ref().set_read_timeout(Some(PATIENCE + 20 * order.load.time()))?;
    let played: Result<Played, String> = line.ask(&Question::Play(order))?;
    let played = played.map_err(|why| anyhow!(sanitize::one_line(&why)))?;
    let after = Fix::take(|| line.ask(&Question::Time))?;
    Ok(played.on_clock(|theirs| before.ours_at(&after, theirs), before.error.max(after.error)))
}

/// Plays the crate from `core` for whoever asks, one at a time, until the process ends.
pub fn serve(address: SocketAddr, core: usize) -> Result<()> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    log::info!("listening on {} for `readout bench --sender`", listener.local_addr()?);
    loop {
        let (stream, peer) = listener.accept()?;
        let peer = peer.ip().to_canonical();
        if let Err(error) = Line::new(stream).and_then(|line| answer(line, peer, core)) {
            log::warn!("{peer}: {error:#}");
        }
    }
}

fn answer(mut line: Line, peer: IpAddr, core: usize) -> Result<()> {
    let epoch = Instant::now();
    while let Some(question) = line.read(MAX_QUESTION_BYTES)? {
        let Question::Play(order) = question else {
            line.write(&epoch.elapsed())?;
            continue;
        };
        let hits = order.load.hits;
        let time = order.load.time();
        log::info!("sending {peer} {hits} hits a frame for {time:.1?}");
        line.0.get_ref().set_read_timeout(Some(Duration::from_millis(100)))?;
        let is_over = AtomicBool::new(false);
        let play = || {
            let played = order.play(peer, (core, true), epoch, &is_over);
            is_over.store(true, Ordering::Relaxed);
            played
        };
        // The frames stop as soon as whoever asked for them has gone.
        let (played, ()) = beside(play, || while !is_over.fetch_or(!line.is_quiet(), Ordering::Relaxed) {});
        line.0.get_ref().set_read_timeout(Some(PATIENCE))?;
        line.write(&played.map_err(|error| format!("{error:#}")))?;
    }
    Ok(())
}
