//! Sends the fleet's messages to the log or to an actor's notices, without repeating them.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use readout_api::Context;
use readout_console::log::{self, Level};
use readout_console::rate_limit::{Limit, LimitersByKind};
use readout_console::strip_control_characters::short_line;
use readout_runtime::lock;

/// The most distinct messages that are reported in a minute. Beyond that limit, only one more message of each
/// log level is reported.
const MAX_MESSAGES: usize = 100;

/// Reports each message at most once a minute, so that a retry loop may report every failure. Clones share
/// the limit.
#[derive(Clone)]
pub struct Reporter {
    destination: Destination,
    limiters: Arc<Mutex<LimitersByKind>>,
}

#[derive(Clone)]
enum Destination {
    Log { prefix: &'static str },
    Notices(Arc<Context>),
    Nowhere,
}

impl Reporter {
    /// Logs each message after `prefix`.
    pub fn to_log(prefix: &'static str) -> Self {
        Self::new(Destination::Log { prefix })
    }

    /// Posts each message as a notice from the actor in `context`, so that the message can also raise an
    /// alarm and affect the exit code.
    pub fn to_notices(context: &Context) -> Self {
        Self::new(Destination::Notices(Arc::new(context.clone())))
    }

    /// Discards every message.
    pub fn silent() -> Self {
        Self::new(Destination::Nowhere)
    }

    fn new(destination: Destination) -> Self {
        let limiters = LimitersByKind::new(Limit::ONCE_A_MINUTE, MAX_MESSAGES);
        Self { destination, limiters: Arc::new(Mutex::new(limiters)) }
    }

    /// Reports `text`, cut down to one short line because parts of it may come from the network.
    pub fn report(&self, level: Level, text: impl Display) {
        let text = short_line(text);
        if !lock(&self.limiters).admit(level, &text, &text, Instant::now()) {
            return;
        }
        match &self.destination {
            Destination::Log { prefix } => log::at_level(level, format_args!("{prefix}{text}")),
            Destination::Notices(context) => context.log(level, text),
            Destination::Nowhere => {}
        }
    }
}
