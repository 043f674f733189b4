//! The way to the log.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use readout_console::log::Level;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_IN_A_PERIOD: usize = 100;
const MAX_CHARACTERS: usize = 1000;

/// Says nothing twice within a minute, so that a loop may complain on every turn. Clones share that memory.
#[derive(Clone)]
pub struct Voice {
    write: Arc<dyn Fn(Level, String) + Send + Sync>,
    said: Arc<Mutex<HashMap<String, Instant>>>,
}

impl Voice {
    /// One that speaks through `write`.
    pub fn new(write: impl Fn(Level, String) + Send + Sync + 'static) -> Self {
        Self { write: Arc::new(write), said: Arc::default() }
    }

    pub(crate) fn say(&self, level: Level, text: impl std::fmt::Display) {
        let text = inert(text);
        let mut said = self.said.lock().unwrap_or_else(PoisonError::into_inner);
        said.retain(|_, time| time.elapsed() < PERIOD);
        // An error decides the exit code, so there is always room for one more.
        let room = LINES_IN_A_PERIOD + usize::from(level == Level::Error);
        if said.len() < room && !said.contains_key(&text) {
            said.insert(text.clone(), Instant::now());
            (self.write)(level, text);
        }
    }
}

/// Text from the network as one short line, with nothing in it that a terminal would obey.
pub fn inert(text: impl std::fmt::Display) -> String {
    let plain = |character: char| if character.is_control() { ' ' } else { character };
    format!("{text:#}").chars().take(MAX_CHARACTERS).map(plain).collect()
}
