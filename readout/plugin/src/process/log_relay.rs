//! Copies what a user's program prints into the log, at a limited rate. Each line is prefixed with the
//! actor's name.
//!
//! A dedicated thread reads the pipe, so the program never waits for the log. The lines bypass the notice
//! queue, where a flood would displace other engines' alarms.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use readout_api::secrets;
use readout_console::log::{Level, relay as log};
use readout_console::rate_limit::{Limit, RateLimiter};
use readout_runtime::lock;

use super::is_readable;

/// The rate limit, in bytes, on what an actor's programs may log.
const LOG_LIMIT: Limit = Limit { burst: 256 << 10, refill: 2 << 10, period: Duration::from_secs(1) };
/// A line of output longer than this is truncated in the log.
const MAX_LINE_BYTES: usize = 2000;
/// When a program prints faster than the rate limit, this much of its latest output is still logged, because
/// a traceback would be there.
const TAIL_BYTES: usize = 16 << 10;
/// While a program stays over the rate limit, how often its latest output is logged. That output is also
/// logged when the program ends.
const TAIL_PERIOD: Duration = Duration::from_secs(10);
/// Lines that are printed within this time are logged as one message, so that no other message interrupts a
/// traceback.
const MESSAGE_PERIOD: Duration = Duration::from_millis(50);
/// How long to wait for the last lines of a program that has ended, so that they are logged before its
/// failure is.
const TIME_TO_DRAIN: Duration = Duration::from_secs(1);

/// Limits how much an actor's programs log. All of the actor's replicas and restarts share one limiter.
#[derive(Clone)]
pub struct LogLimiter(Arc<Mutex<RateLimiter>>);

impl Default for LogLimiter {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(RateLimiter::new(LOG_LIMIT))))
    }
}

/// The thread that reads a program's output.
pub struct LogRelay {
    has_ended: Arc<AtomicBool>,
    /// Disconnects when the thread is done.
    done: mpsc::Receiver<()>,
}

impl LogRelay {
    /// Starts the thread. Also returns the pipe that the program is to write to.
    pub fn start(actor: Arc<str>, limiter: LogLimiter) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let (running, done) = mpsc::channel();
        let has_ended = Arc::<AtomicBool>::default();
        let flag = Arc::clone(&has_ended);
        std::thread::Builder::new().name("program-output".to_owned()).spawn(move || {
            relay(reader, MessageBuilder::new(actor, limiter, log), &flag);
            drop(running);
        })?;
        Ok((Self { has_ended, done }, writer))
    }

    /// Waits for the last lines of a program that has ended.
    pub fn drain(&self) {
        if !self.has_ended.swap(true, Ordering::Relaxed) {
            let _ = self.done.recv_timeout(TIME_TO_DRAIN);
        }
    }
}

fn relay(mut pipe: PipeReader, mut lines: MessageBuilder<impl FnMut(Level, &str)>, has_ended: &AtomicBool) {
    let mut buffer = vec![0; 1 << 16];
    let mut flushed = Instant::now();
    loop {
        if is_readable(&pipe, MESSAGE_PERIOD) {
            match pipe.read(&mut buffer) {
                Ok(read @ 1..) => lines.push(&buffer[..read], Instant::now()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        } else if has_ended.load(Ordering::Relaxed) && !is_readable(&pipe, Duration::ZERO) {
            break;
        }
        if flushed.elapsed() >= MESSAGE_PERIOD {
            flushed = Instant::now();
            lines.flush(flushed);
        }
    }
    lines.finish(Instant::now());
}

/// One line of a program's output. `bytes` is its full length.
#[derive(Default)]
struct Line {
    /// The first bytes of the line: those that are logged, and enough further bytes to recognise and hide a
    /// secret that begins among the logged ones.
    start: Vec<u8>,
    bytes: usize,
}

/// Divides a program's output into lines, applies the rate limit, and joins the lines into log messages.
struct MessageBuilder<L> {
    actor: Arc<str>,
    limiter: LogLimiter,
    log: L,
    line: Line,
    message: String,
    /// When the program went over its rate limit. `None` while it is within the limit.
    flood_since: Option<Instant>,
    /// The newest lines printed since the program went over its rate limit. `tail_bytes` is their size in the
    /// log.
    tail: VecDeque<Line>,
    tail_bytes: usize,
    left_out_lines: u64,
    left_out_bytes: u64,
}

impl<L: FnMut(Level, &str)> MessageBuilder<L> {
    fn new(actor: Arc<str>, limiter: LogLimiter, log: L) -> Self {
        Self {
            actor,
            limiter,
            log,
            line: Line::default(),
            message: String::new(),
            flood_since: None,
            tail: VecDeque::new(),
            tail_bytes: 0,
            left_out_lines: 0,
            left_out_bytes: 0,
        }
    }

    fn push(&mut self, bytes: &[u8], now: Instant) {
        for (index, piece) in bytes.split(|byte| b"\r\n".contains(byte)).enumerate() {
            if index > 0 {
                self.end_line(now);
            }
            let room = MAX_LINE_BYTES + 2 * secrets::MAX_BYTES - self.line.start.len();
            self.line.start.extend_from_slice(&piece[..piece.len().min(room)]);
            self.line.bytes += piece.len();
        }
    }

    /// The approximate bytes that `line` takes in the log.
    fn size(&self, line: &Line) -> usize {
        self.actor.len() + ": \n".len() + line.bytes.min(MAX_LINE_BYTES)
    }

    fn end_line(&mut self, now: Instant) {
        if self.line.bytes == 0 {
            return;
        }
        let line = std::mem::take(&mut self.line);
        let size = self.size(&line);
        if self.flood_since.is_none() && lock(&self.limiter.0).admit(size, now) {
            return self.add_to_message(&line);
        }
        self.flood_since.get_or_insert(now);
        self.tail.push_back(line);
        self.tail_bytes += size;
        while let Some(mut oldest) = self.tail.pop_front_if(|_| self.tail_bytes > TAIL_BYTES) {
            self.tail_bytes -= self.size(&oldest);
            self.left_out_lines += 1;
            self.left_out_bytes += oldest.bytes as u64 + 1;
            oldest.start.clear();
            self.line.start = oldest.start;
        }
    }

    fn add_to_message(&mut self, line: &Line) {
        let shown = secrets::hide(&String::from_utf8_lossy(&line.start), MAX_LINE_BYTES);
        self.message += &match line.bytes.saturating_sub(MAX_LINE_BYTES) {
            0 => format!("{}: {shown}\n", self.actor),
            more => format!("{}: {shown} [and {more} more bytes]\n", self.actor),
        };
    }

    fn send_message(&mut self) {
        if let Some(text) = self.message.strip_suffix('\n') {
            (self.log)(Level::Info, text);
        }
        self.message.clear();
    }

    fn flush(&mut self, now: Instant) {
        self.send_message();
        if self.flood_since.is_some_and(|since| now - since >= TAIL_PERIOD) {
            self.send_tail(now);
        }
    }

    fn finish(&mut self, now: Instant) {
        self.end_line(now);
        self.send_message();
        self.send_tail(now);
    }

    fn send_tail(&mut self, now: Instant) {
        let lines = std::mem::take(&mut self.left_out_lines);
        let bytes = std::mem::take(&mut self.left_out_bytes);
        if lines > 0 {
            let actor = &self.actor;
            let text = format!("{actor}: prints too much; left out {lines} lines ({bytes} bytes)");
            (self.log)(Level::Warning, &text);
        }
        self.flood_since = None;
        lock(&self.limiter.0).charge(std::mem::take(&mut self.tail_bytes), now);
        while let Some(line) = self.tail.pop_front() {
            self.add_to_message(&line);
        }
        self.send_message();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged_text(print: impl FnOnce(&mut MessageBuilder<&mut dyn FnMut(Level, &str)>, Instant)) -> String {
        let mut text = String::new();
        let log: &mut dyn FnMut(Level, &str) = &mut |_, message| text += &format!("{message}\n");
        print(&mut MessageBuilder::new("a".into(), LogLimiter::default(), log), Instant::now());
        text
    }

    #[test]
    fn lines_are_joined_named_and_shortened() {
        let text = logged_text(|lines, now| {
            for bytes in [&b"on"[..], b"e\r\ntwo\t\xff\n", &[b'x'; 100_000], b"\nlast"] {
                lines.push(bytes, now);
            }
            lines.finish(now);
        });
        let long = "x".repeat(2000);
        assert_eq!(text, format!("a: one\na: two\t\u{fffd}\na: {long} [and 98000 more bytes]\na: last\n"));
    }

    #[test]
    fn a_long_flood_keeps_to_the_rate_and_every_line_is_shown_or_counted() {
        let text = logged_text(|lines, start| {
            for second in 0..100 {
                let now = start + Duration::from_secs(second);
                lines.push(&b"0123456789\n".repeat(30_000), now);
                lines.flush(now);
            }
            lines.push(b"the end\n", start + Duration::from_secs(100));
            lines.finish(start + Duration::from_secs(100));
        });
        let count = |line: &str| line.split_once("left out ")?.1.split(' ').next()?.parse::<usize>().ok();
        let left_out: usize = text.lines().filter_map(count).sum();
        assert_eq!(text.matches("a: 0123456789\n").count() + left_out, 3_000_000);
        assert!((400_000..500_000).contains(&text.len()) && text.ends_with("a: the end\n"), "{}", text.len());
    }
}
