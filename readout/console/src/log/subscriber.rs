//! The `tracing` subscriber, which turns the program's own events into labelled, sanitized text.

use std::fmt::{Debug, Write};

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, span};

use crate::log_severity::Level;
use crate::redact_credentials::without_credentials;
use crate::strip_control_characters;

/// The `tracing` target of every event that the log's macros make.
pub const TARGET: &str = "readout";

/// One log message, ready to be queued for the writer thread.
pub struct Message {
    pub level: Level,
    /// One or more lines, with the level's label and without a final newline.
    pub text: String,
    /// Whether the text is the output of a user's engine. See [`relay`](super::relay).
    pub is_relayed: bool,
}

impl Message {
    /// Labels `text`, and removes credentials and control characters from it.
    pub fn new(level: Level, text: &str, is_relayed: bool) -> Self {
        let label = match level {
            Level::Info => "",
            Level::Warning => "warning: ",
            Level::Alarm => "ALARM: ",
            Level::Error => "error: ",
        };
        // Remove credentials first: replacing a control character with a space could split a URL in two, and
        // leave its password unrecognised.
        let text = strip_control_characters::multi_line(&without_credentials(&format!("{label}{text}")));
        Self { level, text, is_relayed }
    }
}

/// Passes each event with our [`TARGET`] to a function, as a [`Message`].
///
/// `tracing` asks once for each call site whether it is enabled, so other crates' events cost only the test
/// of a cached flag.
pub struct Subscriber<F>(pub F);

impl<F: Fn(Message) + 'static> tracing::Subscriber for Subscriber<F> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target() == TARGET
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let level = match *event.metadata().level() {
            tracing::Level::ERROR if fields.is_alarm => Level::Alarm,
            tracing::Level::ERROR => Level::Error,
            tracing::Level::WARN => Level::Warning,
            _ => Level::Info,
        };
        (self.0)(Message::new(level, &fields.text, fields.is_relayed));
    }

    // No span is ever enabled, so the methods for spans do nothing.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

/// The fields of a `tracing` event. `alarm` and `relayed` set the two flags below. Any other field is
/// appended to the text as `name=value`.
#[derive(Default)]
struct Fields {
    text: String,
    is_alarm: bool,
    is_relayed: bool,
}

impl Visit for Fields {
    fn record_bool(&mut self, field: &Field, value: bool) {
        match field.name() {
            "alarm" => self.is_alarm = value,
            "relayed" => self.is_relayed = value,
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.text, "{value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn our_events_are_labelled_and_sanitized_and_other_crates_events_are_ignored() {
        let (sender, messages) = mpsc::channel();
        let subscriber = Subscriber(move |message: Message| sender.send(message.text).unwrap());
        tracing::subscriber::with_default(subscriber, || {
            tracing::info!(target: TARGET, "one\n\x1b[2Jtwo\tthree");
            tracing::warn!(target: TARGET, port = 7, "lost nats://me:pass\x07word@host");
            tracing::error!(target: "async_nats", "not ours");
            tracing::error!(target: TARGET, alarm = true, "act");
            tracing::error!(target: TARGET, "failed");
        });
        assert_eq!(
            messages.try_iter().collect::<Vec<_>>(),
            ["one\n [2Jtwo\tthree", "warning: lost nats://host port=7", "ALARM: act", "error: failed"]
        );
    }
}
