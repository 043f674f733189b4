//! The `kafka-sink` engine, which gathers batches into messages and deals them to a topic's partitions.
//!
//! It waits while the brokers are away. Its input then sheds if it is live, and waits if it is from a file.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use readout_api::settings_validation::yes;
use readout_api::{ColumnUse, Context, Hosting, Plan, SettingError, Settings, counters};
use readout_codec::BatchType;
use readout_console::log::Level;
use readout_data::{EVENTS, HITS, Hits};
use readout_imaging::engines::{IMAGES, VISIBILITIES, Visibilities};
use readout_runtime::{AnyBatch, AnyEngine, Control, Counter, DataType, Extent, Result, Run, Sink, lock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::client::{LatestError, Outage, Topic, cannot_create};
use crate::message::{self, BatchHeader, Header, Position};
use crate::open_sinks::OpenSink;
use crate::run_names;
use crate::tables::{self, EventLayout};

/// Hits and events are gathered for this long, or until they have about this many bytes.
const GATHER_TIME: Duration = Duration::from_millis(100);
const GATHER_BYTES: u64 = message::MAX_BYTES as u64 / 2;
/// Once the graph has been asked to stop, the sink gives up on brokers that are silent for this long.
const PATIENCE_WHEN_STOPPING: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_millis(5);

/// Sends visibilities, images, hits or events to a Kafka topic, as Arrow IPC messages.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SinkSettings {
    #[serde(flatten)]
    topic: Topic,
    /// Whether each event goes with a list of its hits.
    #[serde(default = "yes")]
    event_hits: bool,
}

impl SinkSettings {
    fn open_for(&self, batch_type: BatchType, context: &Context) -> Result<AnyEngine> {
        let defaults = [("compression.type", "lz4"), ("queue.buffering.max.kbytes", "32768")];
        // A message is then tried until it is stored, and is stored once and in order.
        let required = [("enable.idempotence", "true"), ("message.timeout.ms", "0")];
        let deliveries = Deliveries {
            messages: context.counter(counters::KAFKA_MESSAGES),
            bytes: context.counter(counters::KAFKA_BYTES),
            awaited: AtomicU64::new(0),
            refusal: Mutex::new(None),
            latest_error: LatestError::default(),
        };
        let producer = self.topic.config(&defaults, &required)?.create_with_context(deliveries);
        Ok(AnyEngine::sink(KafkaSink {
            producer: producer.map_err(cannot_create)?,
            topic: self.topic.clone(),
            open: Some(OpenSink::new(&self.topic)),
            outage: Outage::new(&self.topic, context),
            batch_type,
            layout: EventLayout { added: context.upstream.columns.clone(), has_hits: self.event_hits },
            run: None,
            next_header: None,
            gathered: Gathered::default(),
            has_warned_of_dcrb: false,
            context: context.clone(),
        }))
    }
}

impl Settings for SinkSettings {
    const ENGINE: &str = "kafka-sink";
    const TAKES: &[DataType] = &[VISIBILITIES];
    const ALSO_TAKES: &[DataType] = &[IMAGES, HITS, EVENTS];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.hosting = Hosting::Shedding;
        plan.exports = true;
        plan.check_input =
            Some(Arc::new(|upstream| Ok(ColumnUse { reads: upstream.columns.clone(), adds: Vec::new() })));
        let alternative = |batch_type: BatchType| {
            let settings = self.clone();
            let open = move |context: &Context| settings.open_for(batch_type, context);
            Plan { takes: vec![batch_type.data()], open: Arc::new(open), ..plan.clone() }
        };
        plan.alternatives =
            Self::ALSO_TAKES.iter().copied().filter_map(BatchType::of).map(alternative).collect();
        self.topic.check()
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        self.open_for(BatchType::Visibilities, context)
    }
}

/// Receives the brokers' answers, whenever the producer is polled.
struct Deliveries {
    messages: Counter,
    bytes: Counter,
    /// The messages that are yet to be stored or refused.
    awaited: AtomicU64,
    refusal: Mutex<Option<KafkaError>>,
    latest_error: LatestError,
}

impl ClientContext for Deliveries {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.latest_error.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.awaited.fetch_sub(1, Ordering::Relaxed);
        match result {
            Ok(message) => {
                self.messages.add(1);
                self.bytes.add(message.payload_len() as u64);
            }
            Err((error, _)) => *lock(&self.refusal) = Some(error.clone()),
        }
    }
}

/// The batches that are to be sent as one.
#[derive(Default)]
struct Gathered {
    batches: Vec<AnyBatch>,
    extent: Extent,
    bytes: u64,
    since: Option<Instant>,
}

struct KafkaSink {
    producer: BaseProducer<Deliveries>,
    topic: Topic,
    /// `None` once the input has ended.
    open: Option<OpenSink>,
    outage: Outage,
    batch_type: BatchType,
    layout: EventLayout,
    run: Option<Run>,
    /// `None` until the run's first message.
    next_header: Option<Header>,
    gathered: Gathered,
    has_warned_of_dcrb: bool,
    context: Context,
}

impl KafkaSink {
    /// Takes the brokers' answers, and returns whether any is still awaited.
    fn poll(&mut self, timeout: Duration) -> Result<bool> {
        let deliveries = self.producer.context();
        let before = deliveries.awaited.load(Ordering::Relaxed);
        self.producer.poll(timeout);
        if let Some(error) = lock(&deliveries.refusal).take() {
            return Err(format!("the topic {} has refused a message: {error}", self.topic.topic).into());
        }
        let awaited = deliveries.awaited.load(Ordering::Relaxed);
        if awaited == 0 || awaited < before {
            self.outage.end(&deliveries.latest_error);
        } else {
            self.go_on_waiting("no broker answers")?;
        }
        Ok(awaited > 0)
    }

    fn go_on_waiting(&mut self, why: &str) -> Result {
        self.outage.go_on(why, &self.producer.context().latest_error);
        if self.context.stop.is_requested() && self.outage.length() > PATIENCE_WHEN_STOPPING {
            return Err(format!("was stopped before all its data had reached {}", self.topic.topic).into());
        }
        Ok(())
    }

    /// Waits for the topic, and returns the header of a run's first message.
    fn first_header(&mut self, run: Run) -> Result<Header> {
        loop {
            let client = self.producer.client();
            let found = self.topic.count_partitions(client).and_then(|partitions| {
                let ends = (0..partitions).map(|partition| self.topic.end_offset(client, partition));
                Ok((partitions, ends.sum::<Result<i64>>()?))
            });
            match found {
                Ok((partitions, epoch)) => {
                    self.poll(Duration::ZERO)?;
                    return Ok(Header {
                        batch_type: self.batch_type,
                        run: run_names::get(run.id),
                        run_number: run.number,
                        frame_ns: run.frame_ns,
                        position: Position { epoch: epoch as u64, ..Position::default() },
                        is_last_part: true,
                        partitions: partitions as u32,
                        batch: None,
                    });
                }
                Err(error) => {
                    self.producer.poll(20 * POLL_PERIOD);
                    self.go_on_waiting(&error.to_string())?;
                }
            }
        }
    }

    /// Sends what has been gathered to the next partition. If nothing has, sends the end of the run there.
    fn send_next(&mut self) -> Result {
        let Gathered { batches, extent, .. } = std::mem::take(&mut self.gathered);
        let (table, description) = tables::to_table(self.batch_type, &batches, &self.layout)?;
        let batch = (!batches.is_empty()).then(|| BatchHeader::new(&extent, description));
        drop(batches);
        let header = match (self.next_header.take(), self.run) {
            (Some(header), _) => header,
            (None, Some(run)) => self.first_header(run)?,
            (None, None) => return Ok(()),
        };
        self.next_header.insert(header.clone()).position.sequence += 1;
        let partition = (header.position.sequence % u64::from(header.partitions)) as i32;
        for bytes in message::encode(Header { batch, ..header }, &table)? {
            loop {
                let record = BaseRecord::<(), _>::to(&self.topic.topic).partition(partition).payload(&bytes);
                match self.producer.send(record).map_err(|(error, _)| error) {
                    Ok(()) => break,
                    Err(KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull)) => {
                        self.poll(POLL_PERIOD)?
                    }
                    Err(error) => return Err(format!("cannot send {} bytes: {error}", bytes.len()).into()),
                };
            }
            self.producer.context().awaited.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Whether to send no more of the run, not even its end. A receiver must not take part of an image for
    /// the whole. A run that came from a topic goes on when this graph takes it again.
    fn abandons_run(&self) -> bool {
        self.context.stop.is_requested()
            && (self.batch_type.data().is_summed
                || self.run.is_some_and(|run| run_names::is_received(run.id)))
    }

    fn end_run(&mut self) -> Result {
        if self.abandons_run() {
            self.gathered = Gathered::default();
            self.context.counter(counters::KAFKA_ABANDONED).add(1);
        } else {
            if !self.gathered.batches.is_empty() {
                self.send_next()?;
            }
            self.send_next()?;
            for _ in 1..self.next_header.as_ref().map_or(0, |header| header.partitions) {
                self.send_next()?;
            }
        }
        self.run = None;
        self.next_header = None;
        while self.poll(POLL_PERIOD)? {}
        Ok(())
    }
}

impl Sink for KafkaSink {
    fn process(&mut self, input: &AnyBatch) -> Result {
        if self.abandons_run() {
            return Ok(());
        }
        let has_dcrb = input.downcast::<Hits>().is_some_and(|hits| !hits.dcrb.is_empty());
        if has_dcrb && !std::mem::replace(&mut self.has_warned_of_dcrb, true) {
            self.context.log(Level::Warning, "does not send drift chamber hits".to_owned());
        }
        let Gathered { batches, extent, bytes, since } = &mut self.gathered;
        let start_ns = if batches.is_empty() { input.extent().time_ns.start } else { extent.time_ns.start };
        extent.time_ns = start_ns..input.extent().time_ns.end;
        extent.add(input.extent());
        since.get_or_insert_with(Instant::now);
        let is_due = if self.batch_type.data().is_summed {
            // Each is sent as it comes, so that a run is divided in the same places if it is sent again.
            batches.clear();
            input.count(None) > 0 || input.downcast::<Visibilities>().is_some_and(|it| !it.preview.is_empty())
        } else {
            // Events keep all the hits among which they were found, so those count too.
            *bytes += 28 * (input.extent().hits + input.extent().frames + 1);
            *bytes >= GATHER_BYTES
        };
        batches.push(input.clone());
        if is_due {
            self.send_next()?;
        }
        self.idle()
    }

    fn control(&mut self, control: Control) -> Result {
        match control {
            Control::RunStart(run) => self.run = Some(run),
            Control::RunEnd => self.end_run()?,
            Control::NextReplica => {}
        }
        Ok(())
    }

    fn idle(&mut self) -> Result {
        if !self.batch_type.data().is_summed
            && self.gathered.since.is_some_and(|since| since.elapsed() >= GATHER_TIME)
        {
            self.send_next()?;
        }
        self.poll(Duration::ZERO).map(drop)
    }

    fn finish(&mut self) -> Result {
        drop(self.open.take());
        Ok(())
    }
}
