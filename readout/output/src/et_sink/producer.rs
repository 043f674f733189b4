//! Sends frames to ET for as long as it takes them, sheds and counts them when it does not, and reconnects.
//!
//! A frame is never sent twice. If a connection fails, the frames of its last request count as unsent,
//! although ET may have them.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use readout_api::{Context, Fault, counters};
use readout_console::log::Level;
use readout_data::Frame;
use readout_runtime::Counter;
use readout_wire::time_slice::TimeSlice;

use super::connection::{Address, Connection};
use super::pending_frames::PendingFrames;

/// Frames are sent once this much is waiting, or once the first has waited for [`MAX_DELAY`].
const FLUSH_BYTES: usize = 1 << 20;
const MAX_DELAY: Duration = Duration::from_millis(10);
/// Live frames are shed once the engine has been behind its input for this long.
const MAX_LAG: Duration = Duration::from_secs(1);
/// Frames from files are shed once ET has had no free event for this long.
const MAX_FILE_WAIT: Duration = Duration::from_secs(5);
/// How long a live graph's start waits for the first connection.
const FIRST_CONNECTION_WAIT: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A connection that carries no frames is checked this often, so that a restart is noticed between runs.
const CHECK_PERIOD: Duration = Duration::from_secs(1);
/// The alarm about a frame that is too large lasts this long after the last one.
const OVERSIZE_ALARM_TIME: Duration = Duration::from_secs(5);

enum Link {
    Up(Connection),
    /// A thread of its own is connecting, because looking up a name may take any time.
    Connecting(Receiver<io::Result<Connection>>),
    DownUntil(Instant),
}

pub struct Producer {
    address: Address,
    link: Link,
    pending: PendingFrames,
    /// When the first of the pending frames was added.
    pending_since: Instant,
    /// When a request last succeeded.
    answered_at: Instant,
    /// When the engine last had no input waiting.
    idle_at: Instant,
    /// Whether the last flush ended for lack of free events. The next then does not wait for any.
    is_full: bool,
    /// The largest event that a frame has needed, and not had.
    needed_bytes: usize,
    /// When a frame last needed such an event. `None` once `oversize_fault` has ended.
    oversize_at: Option<Instant>,
    oversize_fault: Fault,
    fault: Fault,
    frames: Counter,
    events: Counter,
    unsent: Counter,
    oversize: Counter,
    context: Context,
}

impl Producer {
    pub fn new(address: Address, context: &Context) -> Self {
        let now = Instant::now();
        let mut producer = Self {
            address,
            link: Link::DownUntil(now),
            pending: PendingFrames::default(),
            pending_since: now,
            answered_at: now,
            idle_at: now,
            is_full: false,
            needed_bytes: 0,
            oversize_at: None,
            oversize_fault: context.fault("et"),
            fault: context.fault("et"),
            frames: context.counter(counters::ET_FRAMES),
            events: context.counter(counters::ET_EVENTS),
            unsent: context.counter(counters::ET_UNSENT_FRAMES),
            oversize: context.counter(counters::ET_OVERSIZE_FRAMES),
            context: context.clone(),
        };
        producer.reconnect(if context.is_live { FIRST_CONNECTION_WAIT } else { MAX_FILE_WAIT });
        producer.idle_at = Instant::now();
        producer
    }

    /// Starts an attempt to connect if one is due, and waits up to `limit` for its result.
    fn reconnect(&mut self, limit: Duration) {
        if matches!(self.link, Link::DownUntil(time) if Instant::now() >= time) {
            let (sender, result) = mpsc::channel();
            let address = self.address.clone();
            let connect = move || drop(sender.send(Connection::open(&address)));
            // If the thread cannot start, the channel is closed, and that is reported below.
            let _ = thread::Builder::new().name("et-connect".to_owned()).spawn(connect);
            self.link = Link::Connecting(result);
        }
        let Link::Connecting(result) = &self.link else { return };
        match result.recv_timeout(limit) {
            Ok(Ok(connection)) => {
                let bytes = connection.event_bytes;
                let text = format!("attached to ET {}, whose events hold {bytes} bytes", self.address);
                self.context.log(Level::Info, text);
                self.fault.clear();
                self.link = Link::Up(connection);
                self.is_full = false;
            }
            Ok(Err(error)) => self.disconnect(&error),
            Err(RecvTimeoutError::Disconnected) => self.disconnect(&io::Error::other("no thread can start")),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }

    fn disconnect(&mut self, error: &io::Error) {
        self.link = Link::DownUntil(Instant::now() + RETRY_PAUSE);
        let text = format!("ET {} gets no frames, and is tried again: {error}", self.address);
        self.fault.set(Level::Alarm, text);
    }

    /// Call this before a batch's frames, with the number that were shed on the way here.
    pub fn begin_batch(&mut self, dropped_frames: u64) {
        self.unsent.add(dropped_frames);
        self.reconnect(Duration::ZERO);
    }

    pub fn add<'a>(
        &mut self,
        frame: &Frame,
        is_partial: bool,
        slices: impl Iterator<Item = TimeSlice<'a>> + Clone,
    ) {
        let Link::Up(connection) = &self.link else { return self.unsent.add(1) };
        if self.pending.frames() == 0 {
            self.pending_since = Instant::now();
        }
        let event_bytes = connection.event_bytes;
        if let Err(bytes) = self.pending.push(frame, is_partial, slices, event_bytes) {
            self.oversize.add(1);
            if self.oversize_at.replace(Instant::now()).is_none() || bytes > self.needed_bytes {
                self.needed_bytes = self.needed_bytes.max(bytes);
                let text = format!(
                    "frame {} is NOT SENT to ET, nor any other that is too large: it needs an event of \
                     {bytes} bytes, and they hold {event_bytes} bytes. Give et_start at least -s {}",
                    frame.number, self.needed_bytes
                );
                self.oversize_fault.set(Level::Alarm, text);
            }
        }
        if self.pending.bytes() >= FLUSH_BYTES {
            self.flush();
        }
    }

    /// Sends the pending frames, or sheds them.
    pub fn flush(&mut self) {
        let frames = self.pending.frames() as u64;
        if frames == 0 {
            return;
        }
        let mut sent = 0;
        match self.send(&mut sent) {
            Err(error) => self.disconnect(&error),
            Ok(()) if sent == frames => self.fault.clear(),
            Ok(()) => {
                let why = if self.is_full { "has no free events" } else { "is too slow" };
                self.fault.set(Level::Warning, format!("ET {} {why}, so frames are shed", self.address));
            }
        }
        self.frames.add(sent);
        self.unsent.add(frames - sent);
        self.pending.clear();
    }

    /// Sends pending frames until there are none or their time is up, and adds their number to `sent`.
    fn send(&mut self, sent: &mut u64) -> io::Result<()> {
        let Link::Up(connection) = &mut self.link else { return Ok(()) };
        let mut sizes = &self.pending.record_sizes(connection.event_bytes)[..];
        let mut progress_at = Instant::now();
        while !sizes.is_empty() {
            let is_overdue = match self.context.is_live {
                true => self.idle_at.elapsed() >= MAX_LAG,
                false => progress_at.elapsed() >= MAX_FILE_WAIT,
            };
            if is_overdue {
                self.is_full |= progress_at.elapsed() >= MAX_LAG / 2;
                return Ok(());
            }
            let places = connection.new_events(sizes.len(), !self.is_full)?;
            self.answered_at = Instant::now();
            if places.is_empty() && self.is_full {
                return Ok(());
            }
            if !places.is_empty() {
                let granted = sizes.split_off(..places.len()).unwrap_or_default();
                let mut records = granted.iter().copied();
                connection
                    .put_events(&places, |out| self.pending.take_record(records.next().unwrap_or(0), out))?;
                *sent += granted.iter().sum::<usize>() as u64;
                self.events.add(granted.len() as u64);
                progress_at = Instant::now();
            }
        }
        self.is_full = false;
        Ok(())
    }

    pub fn idle(&mut self) {
        self.idle_at = Instant::now();
        if self.oversize_at.take_if(|time| time.elapsed() >= OVERSIZE_ALARM_TIME).is_some() {
            self.oversize_fault.clear();
        }
        self.reconnect(Duration::ZERO);
        if self.pending.frames() > 0 {
            if self.pending_since.elapsed() >= MAX_DELAY {
                self.flush();
            }
        } else if let Link::Up(connection) = &mut self.link
            && self.answered_at.elapsed() >= CHECK_PERIOD
        {
            self.answered_at = Instant::now();
            match connection.check_alive() {
                Ok(()) => self.fault.clear(),
                Err(error) => self.disconnect(&error),
            }
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        if let Link::Up(connection) = std::mem::replace(&mut self.link, Link::DownUntil(Instant::now())) {
            // Nothing is lost if this fails.
            let _ = connection.close();
        }
    }
}
