//! Polls a card's counts of dropped packets on a separate thread, so that a hot thread can read their total.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use super::drop_counters::DropCount;
use super::statistics::Statistics;

const POLL_PERIOD: Duration = Duration::from_millis(200);

/// Counts the packets that a card has dropped for lack of buffers, whichever port they were sent to. These
/// packets never reached the kernel, so no socket counts them. A virtual device drops none in this way.
pub struct DropWatcher {
    dropped: Arc<AtomicU64>,
    /// Dropping this wakes the thread, which then ends. It is not joined, because a query can block.
    _stop: Sender<()>,
}

impl DropWatcher {
    /// Starts counting from zero. This can block, and the new thread inherits the caller's cores, so it is
    /// not for a hot thread.
    pub fn start(interface: &str) -> io::Result<Self> {
        let mut statistics = Statistics::open(interface)?;
        let mut count = DropCount::new(&statistics.driver_name());
        Self::poll(move || {
            match count.uses_driver_statistics() {
                true => count.add_driver(&statistics.of_driver()?),
                false => count.add_standard(&statistics.standard()?),
            }
            Ok(count.total())
        })
    }

    /// The number of packets dropped since [`Self::start`], as of the latest poll. This is one atomic load.
    #[inline]
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    fn poll(mut read_total: impl FnMut() -> io::Result<u64> + Send + 'static) -> io::Result<Self> {
        let dropped = Arc::new(AtomicU64::new(read_total()?));
        let published = Arc::clone(&dropped);
        let (_stop, stopped) = mpsc::channel();
        thread::Builder::new().name("card-drops".to_owned()).spawn(move || {
            while stopped.recv_timeout(POLL_PERIOD) == Err(RecvTimeoutError::Timeout) {
                // A query may fail while the card restarts. The next one that succeeds catches up.
                if let Ok(total) = read_total() {
                    published.store(total, Ordering::Relaxed);
                }
            }
        })?;
        Ok(Self { dropped, _stop })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_goes_on_after_a_failure_and_ends_with_the_watcher() {
        let (polled, polls) = mpsc::channel();
        let mut totals = [Ok(0), Err(io::ErrorKind::ResourceBusy.into())].into_iter();
        let watcher = DropWatcher::poll(move || {
            polled.send(()).unwrap();
            totals.next().unwrap_or(Ok(7))
        })
        .unwrap();
        // The fourth poll starts only after the result of the third is published.
        assert_eq!(polls.iter().take(4).count(), 4);
        assert_eq!(watcher.dropped(), 7);
        drop(watcher);
        assert!(polls.iter().take(100).count() < 100);
    }

    #[test]
    fn only_an_interface_that_exists_can_be_watched() {
        assert_eq!(DropWatcher::start("lo").unwrap().dropped(), 0);
        assert!(DropWatcher::start("no such name").is_err());
    }
}
