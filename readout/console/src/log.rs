//! Lines for people, on standard error. They are queued, and only the log's own thread writes them.

mod journal;
mod queue;
mod writer;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::panic::PanicHookInfo;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use self::journal::Journal;
use self::queue::Queue;
pub use self::writer::Fraction;
use crate::credentials::without_credentials;

/// A command that works on files gives up on standard error when that has taken nothing for this long.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// The same for one that takes live data or commands, which waits only as it exits.
const LIVE_STALL_LIMIT: Duration = Duration::from_secs(5);
/// After a signal, the whole wait at the exit is no longer than this.
const LIMIT_AFTER_SIGNAL: Duration = Duration::from_secs(2);
/// Standard output waits for earlier lines of the log, unless standard error has taken nothing for this long.
const ORDER_LIMIT: Duration = Duration::from_millis(100);

static JOURNAL: LazyLock<Option<Mutex<Journal>>> = LazyLock::new(|| Journal::on_stderr().map(Mutex::new));
static QUEUE: Queue = Queue::new();
static IS_LIVE: AtomicBool = AtomicBool::new(false);
static IS_SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// All is well.
    Info,
    /// Something was skipped, or may be.
    Warning,
    /// Someone should act.
    Alarm,
    /// Part of the program's job was not done. It goes on, and fails when it ends.
    Error,
}

/// The running log. Dropping it waits a limited time for the last lines to be written.
pub struct Log(());

impl Log {
    /// Starts the thread that writes, and sends the messages of panics through it.
    pub fn start() -> std::io::Result<Self> {
        static IS_STARTED: AtomicBool = AtomicBool::new(false);
        if !IS_STARTED.swap(true, Ordering::Relaxed) {
            std::thread::Builder::new().name("log".to_owned()).spawn(|| writer::run(&QUEUE))?;
            std::panic::set_hook(Box::new(tell_panic));
        }
        Ok(Self(()))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        flush();
        let start = Instant::now();
        let limit = if IS_LIVE.load(Ordering::Relaxed) { LIVE_STALL_LIMIT } else { STALL_LIMIT };
        QUEUE.wait_until_written(|stalled| {
            stalled.min(start.elapsed()) >= limit || (is_signalled() && start.elapsed() >= LIMIT_AFTER_SIGNAL)
        });
    }
}

/// From now on a full queue loses its oldest lines. Until then, whoever logs waits for room.
pub fn never_wait() {
    IS_LIVE.store(true, Ordering::Relaxed);
}

/// For a signal handler to set. It cuts every wait short.
pub fn signal_flag() -> Arc<AtomicBool> {
    Arc::clone(&IS_SIGNALLED)
}

fn is_signalled() -> bool {
    IS_SIGNALLED.load(Ordering::Relaxed)
}

pub fn say(level: Level, text: impl Display) {
    let text = labelled(level, text);
    write(with_journal(|journal| journal.admit(level, &text)).unwrap_or_else(|| text + "\n"));
}

/// Logs what a user's engine has printed, at a rate that is already bounded. It never waits, and takes no
/// other line's place in the queue or in the journal's allowance.
pub fn relay(level: Level, lines: &str) {
    let text = labelled(level, lines);
    QUEUE.offer(if JOURNAL.is_some() { journal::with_priority(level, &text) } else { text + "\n" });
}

fn labelled(level: Level, text: impl Display) -> String {
    let label = match level {
        Level::Info => "",
        Level::Warning => "warning: ",
        Level::Alarm => "ALARM: ",
        Level::Error => "error: ",
    };
    without_credentials(&format!("{label}{text}"))
}

/// Shows the progress bar below the lines, if standard error is a terminal, or removes it.
pub fn show_progress(progress: Option<Fraction>) {
    QUEUE.set_progress(progress);
}

/// Lets the lines so far be written, so that what is printed next comes after them on a terminal.
pub fn keep_order() {
    QUEUE.wait_until_written(|stalled| stalled >= ORDER_LIMIT || is_signalled());
}

/// Tells of the lines that were kept out of systemd's journal, and renews its allowance for each kind.
pub fn flush() {
    write(with_journal(Journal::renew).unwrap_or_default());
}

fn with_journal(work: impl FnOnce(&mut Journal) -> String) -> Option<String> {
    JOURNAL.as_ref().map(|journal| work(&mut journal.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn write(lines: String) {
    if !lines.is_empty() {
        QUEUE.push(lines, |stalled| {
            IS_LIVE.load(Ordering::Relaxed) || is_signalled() || stalled >= STALL_LIMIT
        });
    }
}

fn tell_panic(panic: &PanicHookInfo<'_>) {
    let thread = std::thread::current();
    let mut text = format!("thread '{}' {panic}", thread.name().unwrap_or("unnamed"));
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        text += &format!("\n{backtrace}");
    }
    say(Level::Error, text);
}

/// Users' text on one line, with nothing in it that a terminal would obey.
pub fn inert(text: &str) -> String {
    text.replace(char::is_control, " ")
}
