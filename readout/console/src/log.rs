//! The log: messages for people, on standard error.
//!
//! Threads that may block log with [`info!`], [`warn!`] and [`error!`], or with [`at_level`]. Each call makes
//! a `tracing` event. The subscriber formats the event and queues the text, and only the writer thread waits
//! for standard error. The hot threads, which carry live data, never log: they post notices, which the main
//! thread logs.
//!
//! The macros wrap those of `tracing`, and select our subscriber for the length of the call. The process's
//! global subscriber is neither set nor used, because it belongs to the user's program that calls
//! `Registry::main`. That subscriber could filter our messages out, and would not remove their credentials.

mod journald;
mod queue;
mod subscriber;
mod writer;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::panic::PanicHookInfo;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::Dispatch;

use self::journald::Journald;
pub use self::queue::ByteProgress;
use self::queue::Queue;
use self::subscriber::{Message, Subscriber};
pub use crate::log_severity::Level;
pub use crate::{log_error as error, log_info as info, log_warn as warn};

/// A command that works on files stops waiting to log once nobody has read standard error for this long.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// A command that works on live data waits for the log only at its exit. It gives up once nobody has read
/// standard error for this long.
const LIVE_STALL_LIMIT: Duration = Duration::from_secs(5);
/// Once a signal has arrived, the exiting program waits at most this long for its log to be written.
const LIMIT_AFTER_SIGNAL: Duration = Duration::from_secs(2);
/// A write to standard output first waits for the queued log lines, unless nobody has read standard error for
/// this long.
const ORDER_LIMIT: Duration = Duration::from_millis(100);

static DISPATCH: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Subscriber(enqueue)));
static JOURNALD: LazyLock<Option<Mutex<Journald>>> = LazyLock::new(|| Journald::on_stderr().map(Mutex::new));
static QUEUE: Queue = Queue::new();
static IS_LIVE: AtomicBool = AtomicBool::new(false);
static IS_SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The items that the logging macros need when they are expanded in other crates.
#[doc(hidden)]
pub mod macro_support {
    pub use tracing;

    pub use super::subscriber::TARGET;

    /// Sends this thread's events to our subscriber until the guard is dropped.
    pub fn select_subscriber() -> tracing::dispatcher::DefaultGuard {
        tracing::dispatcher::set_default(&super::DISPATCH)
    }
}

/// Calls `tracing::event!` with our target and our subscriber.
#[doc(hidden)]
#[macro_export]
macro_rules! log_event {
    ($level:ident, $($arguments:tt)+) => {{
        use $crate::log::macro_support as support;
        let _selected = support::select_subscriber();
        support::tracing::event!(target: support::TARGET, support::tracing::Level::$level, $($arguments)+);
    }};
}

/// Logs at [`Level::Info`]. The arguments are those of `tracing::info!`.
#[macro_export]
macro_rules! log_info {
    ($($arguments:tt)+) => { $crate::log_event!(INFO, $($arguments)+) };
}

/// Logs at [`Level::Warning`]. The arguments are those of `tracing::warn!`.
#[macro_export]
macro_rules! log_warn {
    ($($arguments:tt)+) => { $crate::log_event!(WARN, $($arguments)+) };
}

/// Logs at [`Level::Error`], or with the field `alarm = true` at [`Level::Alarm`]. The arguments are those of
/// `tracing::error!`.
#[macro_export]
macro_rules! log_error {
    ($($arguments:tt)+) => { $crate::log_event!(ERROR, $($arguments)+) };
}

/// Logs `text` at a level that is known only at run time.
pub fn at_level(level: Level, text: impl Display) {
    emit(level, &text, false);
}

/// Logs the output of a user's engine, which the caller has already rate-limited. The call never blocks.
/// These lines never push other lines out of the queue, and do not count towards journald's rate limits.
pub fn relay(level: Level, lines: &str) {
    emit(level, &lines, true);
}

fn emit(level: Level, text: &dyn Display, relayed: bool) {
    match level {
        Level::Info => info!(relayed, "{text}"),
        Level::Warning => warn!(relayed, "{text}"),
        Level::Alarm => error!(relayed, alarm = true, "{text}"),
        Level::Error => error!(relayed, "{text}"),
    }
}

/// A guard for the running log. Dropping it waits a limited time for the last lines to be written.
pub struct Log(());

impl Log {
    /// Starts the writer thread, and installs a hook that logs panics.
    pub fn start() -> std::io::Result<Self> {
        static IS_STARTED: AtomicBool = AtomicBool::new(false);
        if !IS_STARTED.swap(true, Ordering::Relaxed) {
            std::thread::Builder::new().name("log".to_owned()).spawn(|| writer::run(&QUEUE))?;
            std::panic::set_hook(Box::new(log_panic));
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

/// From now on, a full log queue discards its oldest lines. Until this call, logging waits for room.
pub fn never_wait() {
    IS_LIVE.store(true, Ordering::Relaxed);
}

/// A flag for a signal handler to set. Once set, it shortens every wait for standard error.
pub fn signal_flag() -> Arc<AtomicBool> {
    Arc::clone(&IS_SIGNALLED)
}

fn is_signalled() -> bool {
    IS_SIGNALLED.load(Ordering::Relaxed)
}

/// Shows the progress bar below the log, if standard error is a terminal. `None` removes the bar.
pub fn show_progress(progress: Option<ByteProgress>) {
    QUEUE.set_progress(progress);
}

/// Waits for the queued lines to be written, so that a terminal shows them before what is printed next.
pub(crate) fn wait_for_queued_lines() {
    QUEUE.wait_until_written(|stalled| stalled >= ORDER_LIMIT || is_signalled());
}

/// Logs how many lines of each kind journald's rate limits have suppressed, and resets those limits.
pub fn flush() {
    push(lock_journald().map(|mut journald| journald.reset()).unwrap_or_default());
}

fn lock_journald() -> Option<MutexGuard<'static, Journald>> {
    JOURNALD.as_ref().map(|journald| journald.lock().unwrap_or_else(PoisonError::into_inner))
}

fn enqueue(Message { level, text, is_relayed }: Message) {
    let lines = match lock_journald() {
        None => text + "\n",
        Some(_) if is_relayed => journald::with_priority(level, &text),
        Some(mut journald) => journald.admit(level, &text),
    };
    if is_relayed { QUEUE.push_if_room(lines) } else { push(lines) }
}

fn push(lines: String) {
    if !lines.is_empty() {
        QUEUE.push(lines, |stalled| {
            IS_LIVE.load(Ordering::Relaxed) || is_signalled() || stalled >= STALL_LIMIT
        });
    }
}

fn log_panic(panic: &PanicHookInfo<'_>) {
    let thread = std::thread::current();
    let mut text = format!("thread '{}' {panic}", thread.name().unwrap_or("unnamed"));
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        text += &format!("\n{backtrace}");
    }
    // Queue the text directly. The panic may have come from inside a `tracing` event, and events cannot nest.
    enqueue(Message::new(Level::Error, &text, false));
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::queue::Task;
    use super::*;

    #[test]
    fn a_global_subscriber_of_the_user_neither_takes_nor_filters_our_messages() {
        let (sender, users_messages) = mpsc::channel();
        let users = Subscriber(move |message: Message| sender.send(message.text).unwrap());
        tracing::subscriber::set_global_default(users).unwrap();
        std::thread::spawn(|| {
            at_level(Level::Alarm, "ours");
            tracing::info!(target: subscriber::TARGET, "theirs");
        })
        .join()
        .unwrap();
        assert_eq!(users_messages.try_iter().collect::<Vec<_>>(), ["theirs"]);
        assert!(matches!(QUEUE.take(), Task::Write(text) if text.ends_with("ALARM: ours\n")));
    }
}
