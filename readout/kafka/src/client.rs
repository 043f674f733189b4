//! What the sink and the source share of their connection: its settings, its errors and its alarm.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use readout_api::{Context, Fault, SettingError, counters};
use readout_console::log::Level;
use readout_console::strip_control_characters::short_line;
use readout_runtime::{Counter, Result, lock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The variable that names a file of further settings for librdkafka. Secrets belong there, not in a graph.
const PROPERTIES_VARIABLE: &str = "KAFKA_PROPERTIES";
/// How long one question to the brokers may take.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// Brokers that have not answered for this long are away.
const OUTAGE_AFTER: Duration = Duration::from_secs(3);

/// A topic, and the brokers that have it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Topic {
    /// Some of the cluster's brokers, as `host:port`, separated by commas.
    pub brokers: String,
    /// The topic. It can have one sender at a time.
    #[schemars(extend("plain" = true))]
    pub topic: String,
}

impl Topic {
    pub fn check(&self) -> std::result::Result<(), SettingError> {
        let is_address = |broker: &str| {
            let (host, port) = broker.trim().rsplit_once(':').unwrap_or_default();
            let is_host = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
            is_host && !host.is_empty() && port.parse::<u16>().is_ok()
        };
        let why = "must be addresses such as `host:9092`, separated by commas";
        SettingError::unless(self.brokers.split(',').all(is_address), "brokers", why)?;
        check_name("topic", &self.topic)
    }

    /// Returns a client's settings: `defaults`, then the user's properties, and then `required`.
    pub fn config(&self, defaults: &[(&str, &str)], required: &[(&str, &str)]) -> Result<ClientConfig> {
        let file = match std::env::var_os(PROPERTIES_VARIABLE) {
            Some(path) => std::fs::read_to_string(&path).map_err(|error| {
                format!("cannot read {}, which {PROPERTIES_VARIABLE} names: {error}", path.display())
            })?,
            None => String::new(),
        };
        let common = [("client.id", "readout"), ("reconnect.backoff.max.ms", "1000")];
        let mut config = ClientConfig::new();
        for &(key, value) in common.iter().chain(defaults).chain(&properties(&file)?).chain(required) {
            config.set(key, value);
        }
        config.set("bootstrap.servers", &self.brokers);
        Ok(config)
    }

    /// Asks how many partitions the topic has.
    pub fn count_partitions<C: ClientContext>(&self, client: &Client<C>) -> Result<i32> {
        let metadata = client.fetch_metadata(Some(&self.topic), QUERY_TIMEOUT)?;
        let topic = metadata.topics().first().ok_or("the brokers do not know it")?;
        match topic.error() {
            None if !topic.partitions().is_empty() => Ok(topic.partitions().len() as i32),
            None => Err("it has no partitions".into()),
            Some(error) => Err(RDKafkaErrorCode::from(error).to_string().into()),
        }
    }

    /// Asks for the offset that a partition's next message will have.
    pub fn end_offset<C: ClientContext>(&self, client: &Client<C>, partition: i32) -> Result<i64> {
        Ok(client.fetch_watermarks(&self.topic, partition, QUERY_TIMEOUT)?.1)
    }
}

/// Checks the name of a topic or a group.
pub fn check_name(key: &str, name: &str) -> std::result::Result<(), SettingError> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let why = "must be 1 to 249 letters, digits, `.`, `_` and `-`";
    SettingError::unless(is_plain && (1..250).contains(&name.len()), key, why)
}

/// Parses lines of `key=value`. An error quotes nothing, since a line may hold a password.
fn properties(file: &str) -> Result<Vec<(&str, &str)>> {
    let lines = (1..).zip(file.trim_start_matches('\u{feff}').lines().map(str::trim));
    let entries =
        lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(|(number, line)| {
            let entry = line.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
            entry.ok_or_else(|| format!("line {number} of {PROPERTIES_VARIABLE} is not `key=value`").into())
        });
    entries.collect()
}

/// Describes the failure to create a client. The error's own text would quote the value of a setting.
pub fn cannot_create(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, _, key, _) => {
            format!("librdkafka refuses `{}` or its value in {PROPERTIES_VARIABLE}", short_line(key))
        }
        other => format!("cannot create a Kafka client: {other}"),
    }
}

/// Keeps librdkafka's latest explanation of a failure to connect.
#[derive(Default)]
pub struct LatestError(Mutex<Option<String>>);

impl ClientContext for LatestError {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            // The rest says how long the attempt took.
            *lock(&self.0) = reason.split(" (after ").next().map(short_line);
        }
    }
}

impl ConsumerContext for LatestError {}

/// Raises an alarm, and counts an outage, while a topic cannot be used.
pub struct Outage {
    topic: Topic,
    answered_at: Instant,
    is_on: bool,
    fault: Fault,
    outages: Counter,
}

impl Outage {
    pub fn new(topic: &Topic, context: &Context) -> Self {
        Self {
            topic: topic.clone(),
            answered_at: Instant::now(),
            is_on: false,
            fault: context.fault("kafka"),
            outages: context.counter(counters::KAFKA_OUTAGES),
        }
    }

    /// Notes that the brokers have answered, or that nothing is awaited from them.
    pub fn end(&mut self, latest: &LatestError) {
        self.answered_at = Instant::now();
        if std::mem::take(&mut self.is_on) {
            self.fault.clear();
            *lock(&latest.0) = None;
        }
    }

    /// Notes that an answer is still awaited. `why` is the cause, unless librdkafka has named another.
    pub fn go_on(&mut self, why: &str, latest: &LatestError) {
        if self.length() >= OUTAGE_AFTER && !std::mem::replace(&mut self.is_on, true) {
            let Topic { brokers, topic } = &self.topic;
            let why = lock(&latest.0).take().unwrap_or_else(|| why.to_owned());
            self.fault.set(Level::Alarm, format!("is waiting for the topic {topic} at {brokers}: {why}"));
            self.outages.add(1);
        }
    }

    /// How long an answer has been awaited.
    pub fn length(&self) -> Duration {
        self.answered_at.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_are_read_as_they_are_saved_and_never_quoted() {
        let file = "\u{feff}# ours\r\n\r\n sasl.password = a=b \r\nclient.id=x";
        assert_eq!(properties(file).unwrap(), [("sasl.password", "a=b"), ("client.id", "x")]);
        let error = properties("\nsasl.password: hunter2").unwrap_err().to_string();
        assert!(error.starts_with("line 2 ") && !error.contains("hunter2"), "{error}");
        let refused = ClientConfig::new().set("sasl.pasword", "hunter2").create_native_config().err();
        let text = cannot_create(refused.unwrap());
        assert!(text.contains("`sasl.pasword`") && !text.contains("hunter2"), "{text}");
    }
}
