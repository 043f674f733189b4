//! Keeps answering the page after a graph has read all of its files, so that the page can show the result.

use std::time::{Duration, Instant};

use readout_console::log;

use super::{Session, TICK};

/// A browser has the page open if it has asked for the state within this time. It asks every second.
const WATCH_TIME: Duration = Duration::from_secs(10);
/// How long a browser is given to fetch the result, once it has been told that the graph has finished.
const FETCH_TIME: Duration = Duration::from_secs(3);

/// How long the page stays after the graph has finished. A signal always ends it.
#[derive(Clone, Copy)]
pub enum PageLifetime {
    /// Until the browsers that have it open have fetched the result. With none, it does not stay.
    UntilFetched,
    /// Until a signal stops the process.
    UntilStopped,
}

impl Session {
    /// Notes that a browser has asked for the state, and returns whether the graph has finished.
    pub fn note_page_poll(&mut self) -> bool {
        self.page_polled_at = Some(Instant::now());
        self.has_finished
    }

    /// Serves requests after [`run_to_end`](Self::run_to_end), for as long as `lifetime` says.
    pub fn serve_finished(&mut self, lifetime: PageLifetime) {
        let is_requested = |session: &Self| session.resources.stop.is_requested();
        if is_requested(self) {
            return;
        }
        self.has_finished = true;
        match lifetime {
            PageLifetime::UntilFetched => log::info!("the page closes; --keep-page would keep it"),
            PageLifetime::UntilStopped => log::info!("finished; the page stays until Ctrl-C or SIGTERM"),
        }
        let finished_at = Instant::now();
        let mut told_at: Option<Instant> = None;
        while !is_requested(self) {
            self.serve_requests();
            let polled_at = self.page_polled_at;
            told_at = told_at.or(polled_at.filter(|&time| time >= finished_at));
            let stays = match (lifetime, told_at) {
                (PageLifetime::UntilFetched, Some(time)) => time.elapsed() < FETCH_TIME,
                (PageLifetime::UntilFetched, None) => {
                    polled_at.is_some_and(|time| time.elapsed() < WATCH_TIME)
                }
                (PageLifetime::UntilStopped, _) => true,
            };
            if !stays {
                return;
            }
            std::thread::sleep(TICK);
        }
    }
}
