//! Fetches the first unread message of each partition, and keeps a place in the topic on the brokers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use readout_api::{Context, counters};
use readout_console::log::Level;
use readout_console::rate_limit::RateLimiter;
use readout_console::strip_control_characters::short_line;
use readout_runtime::{Counter, Result, Stop};

use super::runs::{Place, Received};
use crate::client::{LatestError, Outage, QUERY_TIMEOUT, Topic, cannot_create};
use crate::message::{Header, Message};

/// How long to pause when no message is due.
const PAUSE: Duration = Duration::from_millis(2);
/// While no message comes, the brokers are asked this often whether they are there.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

pub struct Consumer {
    client: Arc<BaseConsumer<LatestError>>,
    topic: Topic,
    group: String,
}

impl Consumer {
    pub fn new(topic: &Topic, group: &str) -> Result<Self> {
        // The limit is for each partition. Keeping the place gives up after the session's time-out.
        let defaults = [
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.wait.max.ms", "100"),
            ("session.timeout.ms", "6000"),
        ];
        let required =
            [("group.id", group), ("enable.auto.commit", "false"), ("auto.offset.reset", "earliest")];
        let client = topic.config(&defaults, &required)?.create_with_context(LatestError::default());
        Ok(Self {
            client: Arc::new(client.map_err(cannot_create)?),
            topic: topic.clone(),
            group: group.to_owned(),
        })
    }

    /// Commits a place's offsets, each with the rest of the place as its metadata.
    pub fn keep(&self, place: &Place) -> Result {
        let metadata = serde_json::to_string(place)?;
        let mut list = TopicPartitionList::new();
        for (&partition, &offset) in &place.offsets {
            let mut entry = list.add_partition(&self.topic.topic, partition);
            entry.set_offset(Offset::Offset(offset))?;
            entry.set_metadata(&metadata);
        }
        Ok(self.client.commit(&list, CommitMode::Sync)?)
    }

    fn kept_place(&self, partitions: &[i32]) -> Result<Place> {
        let mut list = TopicPartitionList::new();
        for &partition in partitions {
            list.add_partition(&self.topic.topic, partition);
        }
        let list = self.client.committed_offsets(list, QUERY_TIMEOUT)?;
        let entries = list.elements();
        let places = entries.iter().filter_map(|entry| serde_json::from_str::<Place>(entry.metadata()).ok());
        let mut place = places.max_by_key(|place| place.next).unwrap_or_default();
        for entry in &entries {
            entry.error()?;
            if let Offset::Offset(offset) = entry.offset() {
                place.offsets.insert(entry.partition(), offset);
            }
        }
        Ok(place)
    }
}

struct Partition {
    number: i32,
    queue: PartitionQueue<LatestError>,
    head: Option<Received>,
    /// The offset after that of the latest message that was fetched.
    fetched_until: i64,
}

pub struct Partitions {
    consumer: Arc<Consumer>,
    /// The partitions that the settings name. If there are none, all are read.
    wanted: Vec<i32>,
    partitions: Vec<Partition>,
    /// How many partitions the topic had at the start.
    count: i32,
    outage: Outage,
    /// When a message last came, or the brokers were last checked.
    checked_at: Instant,
    closed: Stop,
    counters: [Counter; 3],
    context: Context,
}

impl Partitions {
    pub fn new(consumer: Arc<Consumer>, wanted: &[u16], closed: &Stop, context: &Context) -> Self {
        Self {
            outage: Outage::new(&consumer.topic, context),
            consumer,
            wanted: wanted.iter().copied().map(i32::from).collect(),
            partitions: Vec::new(),
            count: 0,
            checked_at: Instant::now(),
            closed: closed.clone(),
            counters: [counters::KAFKA_MESSAGES, counters::KAFKA_BYTES, counters::KAFKA_UNREADABLE]
                .map(|name| context.counter(name)),
            context: context.clone(),
        }
    }

    /// Waits for the topic, and starts to fetch from the place that was kept. Returns that place, or `None`
    /// if the source has been closed.
    pub fn connect(&mut self) -> Result<Option<Place>> {
        let consumer = Arc::clone(&self.consumer);
        let Consumer { client, topic, group } = &*consumer;
        let (numbers, place) = loop {
            if self.closed.is_requested() {
                return Ok(None);
            }
            let found = topic.count_partitions(client.client()).and_then(|count| {
                self.count = count;
                let is_wanted = |number: &i32| self.wanted.is_empty() || self.wanted.contains(number);
                let numbers = Vec::from_iter((0..count).filter(is_wanted));
                let place =
                    if numbers.is_empty() { Place::default() } else { consumer.kept_place(&numbers)? };
                Ok((numbers, place))
            });
            match self.note_answer(found) {
                Some(found) => break found,
                None => std::thread::sleep(50 * PAUSE),
            }
        };
        if self.wanted.iter().any(|&number| number >= self.count) {
            return Err(format!("the partitions of {} are 0 to {}", topic.topic, self.count - 1).into());
        }
        let mut list = TopicPartitionList::new();
        for number in numbers {
            let offset = place.offsets.get(&number).copied();
            list.add_partition_offset(
                &topic.topic,
                number,
                offset.map_or(Offset::Beginning, Offset::Offset),
            )?;
            let queue = client.split_partition_queue(&topic.topic, number).ok_or("a partition has gone")?;
            self.partitions.push(Partition { number, queue, head: None, fetched_until: offset.unwrap_or(0) });
        }
        client.assign(&list)?;
        let from = if place.offsets.is_empty() { "its beginning, as" } else { "the place that was kept for" };
        self.context.log(Level::Info, format!("reads {} from {from} the group {group}", topic.topic));
        Ok(Some(place))
    }

    /// Returns the brokers' answer to a question, and raises or ends the alarm.
    fn note_answer<T>(&mut self, answer: Result<T>) -> Option<T> {
        // Polling passes errors to the client's context.
        while self.consumer.client.poll(Duration::ZERO).is_some() {}
        let latest = self.consumer.client.context();
        self.checked_at = Instant::now();
        match &answer {
            Ok(_) => self.outage.end(latest),
            Err(error) => self.outage.go_on(&error.to_string(), latest),
        }
        answer.ok()
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.partitions.iter().map(|partition| partition.number as u32).collect()
    }

    /// Gives each partition a head, if a message has come for it. Returns false if the source is closed.
    pub fn fetch(&mut self) -> Result<bool> {
        let [messages, bytes, unreadable] = &self.counters;
        let topic = &self.consumer.topic.topic;
        for partition in &mut self.partitions {
            while partition.head.is_none()
                && let Some(fetched) = partition.queue.poll(Duration::ZERO)
            {
                let fetched = match fetched {
                    Ok(fetched) => fetched,
                    Err(error) => {
                        self.outage.go_on(&error.to_string(), self.consumer.client.context());
                        self.checked_at = Instant::now();
                        break;
                    }
                };
                self.outage.end(self.consumer.client.context());
                self.checked_at = Instant::now();
                let offset = fetched.offset();
                if offset < std::mem::replace(&mut partition.fetched_until, offset + 1) {
                    return Err(format!("{topic} has been emptied or made anew; give another `group`").into());
                }
                let payload = fetched.payload().unwrap_or_default();
                messages.add(1);
                bytes.add(payload.len() as u64);
                match Message::decode(payload) {
                    Ok(message)
                        if self.wanted.is_empty() && message.header.partitions > self.count as u32 =>
                    {
                        return Err(format!("{topic} has gained partitions; start the graph again").into());
                    }
                    Ok(message) => {
                        let (partition_number, bytes) = (partition.number, payload.len());
                        partition.head =
                            Some(Received { message, partition: partition_number, offset, bytes });
                    }
                    Err(why) => {
                        unreadable.add(1);
                        if RateLimiter::admits_count(unreadable.get() - 1, unreadable.get()) {
                            let place = format!("offset {offset} of partition {}", partition.number);
                            let text = format!("skipped the message at {place}: {}", short_line(why));
                            self.context.log(Level::Warning, text);
                        }
                    }
                }
            }
        }
        Ok(!self.closed.is_requested())
    }

    pub fn heads(&self) -> Vec<Option<&Header>> {
        self.partitions.iter().map(|partition| Some(&partition.head.as_ref()?.message.header)).collect()
    }

    /// Removes the head of the partition with this index, which must have one.
    pub fn take(&mut self, index: usize) -> Received {
        self.partitions[index].head.take().expect("only a head is chosen")
    }

    /// Asks whether every message that the partitions now have has been taken.
    pub fn is_exhausted(&mut self) -> bool {
        let Consumer { client, topic, .. } = &*self.consumer;
        let answer = self.partitions.iter().try_fold(true, |all, partition| {
            Ok(all
                && partition.head.is_none()
                && topic.end_offset(client.client(), partition.number)? <= partition.fetched_until)
        });
        self.note_answer(answer) == Some(true)
    }

    /// Pauses, and now and then checks that the brokers are there.
    pub fn wait(&mut self) {
        std::thread::sleep(PAUSE);
        if self.checked_at.elapsed() >= CHECK_PERIOD {
            let Consumer { client, topic, .. } = &*self.consumer;
            let ends =
                self.partitions.iter().map(|partition| topic.end_offset(client.client(), partition.number));
            let answer = ends.sum::<Result<i64>>();
            self.note_answer(answer);
        }
    }
}
