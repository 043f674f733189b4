//! The `kafka-source` engine, which gives a topic's runs to the graph.
//!
//! A thread reads the topic. The source stores its place in the topic only once the graph has stored what it
//! made of a run, so a graph that is killed takes the unfinished run again.

mod earlier_runs;
mod last_run;
mod message_order;
mod partitions;
mod resent_counts;
mod runs;

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use readout_api::data_lineage::Origin;
use readout_api::{ColumnUse, Context, DeclaredColumns, Plan, SettingError, Settings, counters};
use readout_codec::BatchType;
use readout_console::log::{self, Level};
use readout_data::Column;
use readout_runtime::{AnyEngine, DataType, Extent, Outlet, Poll, Result, Run, Source, Stop};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::last_run::LastRun;
use self::partitions::{Consumer, Partitions};
use self::runs::{Place, Runs, Step};
use crate::client::{Topic, check_name};
use crate::open_sinks::OpenSink;
use crate::tables::BatchBuilder;

/// How many steps the reading thread may be ahead of the graph.
const STEPS_AHEAD: usize = 4;

/// Receives what a `kafka-sink` has sent to a topic, in order and each batch once.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SourceSettings {
    #[serde(flatten)]
    topic: Topic,
    /// What the topic holds.
    #[serde(default = "visibilities")]
    gives: BatchType,
    /// The consumer group under which the brokers keep the source's place. Each source needs its own, and a
    /// new one starts from the beginning. By default, `readout-` and the actor's name.
    #[schemars(extend("plain" = true))]
    group: Option<String>,
    /// Read only these partitions, to share a topic of visibilities among imagers.
    #[serde(default)]
    partitions: Vec<u16>,
    /// The added columns of the events, such as `{ trigger_ns = "integer" }`.
    #[serde(default)]
    columns: DeclaredColumns,
    /// The states that the events can be in.
    #[serde(default)]
    event_states: Vec<String>,
    /// Whether to stop at the end of a run that no other follows yet, rather than wait for the next.
    #[serde(default)]
    stop_at_end: bool,
}

fn visibilities() -> BatchType {
    BatchType::Visibilities
}

impl SourceSettings {
    fn group(&self, context: &Context) -> String {
        self.group.clone().unwrap_or_else(|| format!("readout-{}", context.name))
    }
}

impl Settings for SourceSettings {
    const ENGINE: &str = "kafka-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        self.topic.check()?;
        self.group.iter().try_for_each(|group| check_name("group", group))?;
        let may_share = self.partitions.is_empty() || self.gives == BatchType::Visibilities;
        SettingError::unless(may_share, "partitions", "applies only to visibilities")?;
        for (key, is_given) in
            [("columns", !self.columns.is_empty()), ("event_states", !self.event_states.is_empty())]
        {
            SettingError::unless(
                !is_given || self.gives == BatchType::Events,
                key,
                "applies only to events",
            )?;
        }
        for column in &self.columns.0 {
            Column::check_name(&column.name).map_err(|why| SettingError::new("columns", why))?;
        }
        plan.gives = Some(self.gives.data());
        plan.is_endless = !self.stop_at_end;
        plan.repeats_runs = true;
        // As paths, the whole topic overlaps each of its partitions.
        let topic = std::path::Path::new(&self.topic.brokers).join(&self.topic.topic);
        let origin = |path| Origin::File { path, inode: None, part: Self::ENGINE.to_owned() };
        plan.origins = match &self.partitions[..] {
            [] => vec![origin(topic)],
            some => some.iter().map(|partition| origin(topic.join(partition.to_string()))).collect(),
        };
        let states = readout_api::declare_states("event_states", &self.event_states)?;
        plan.states = Some(states).filter(|states| !states.is_empty());
        let adds = self.columns.0.clone();
        plan.check_input = Some(Arc::new(move |_| Ok(ColumnUse { reads: Vec::new(), adds: adds.clone() })));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let consumer = Arc::new(Consumer::new(&self.topic, &self.group(context))?);
        let (sender, steps) = mpsc::sync_channel(STEPS_AHEAD);
        let (wake, wakeups) = UnixStream::pair()?;
        [&wake, &wakeups].into_iter().try_for_each(|socket| socket.set_nonblocking(true))?;
        let source = KafkaSource {
            steps,
            wakeups,
            closed: Stop::default(),
            consumer: Arc::clone(&consumer),
            is_polled: Stop::default(),
            gives: self.gives,
            can_resume: !self.gives.data().is_summed && context.is_service,
            run: None,
            unkept_place: None,
            context: context.clone(),
        };
        let partitions = Partitions::new(consumer, &self.partitions, &source.closed, context);
        let runs = Runs::new(self, context);
        let topic = self.topic.clone();
        let last_run = self.stop_at_end.then(|| LastRun::new(context));
        let is_polled = source.is_polled.clone();
        let may_stop = move || is_polled.is_requested() && !OpenSink::exists_for(&topic);
        let own_context = context.clone();
        readout_runtime::spawn_cold(&context.name, move || {
            // Either fails only if the source has gone, or has many wake-ups waiting.
            let send = |step| drop((sender.send(step), (&wake).write(&[0])));
            let ended = read(partitions, runs, &own_context, last_run.as_ref(), may_stop, |step| {
                send(Ok(Some(step)))
            });
            send(ended.map(|()| None));
        })?;
        Ok(AnyEngine::source(source))
    }
}

/// Runs on the reading thread, until the source is closed or has reached its end. It has none if
/// `last_run` is `None`.
fn read(
    mut partitions: Partitions,
    mut runs: Runs,
    context: &Context,
    last_run: Option<&LastRun>,
    may_stop: impl Fn() -> bool,
    send: impl Fn(Step),
) -> Result {
    let Some(place) = partitions.connect()? else { return Ok(()) };
    let mut may_explain_wait = last_run.is_some() && !place.offsets.is_empty();
    runs.resume(place, partitions.numbers());
    while partitions.fetch()? {
        if let Some(index) = runs.choose(&partitions.heads()) {
            let received = partitions.take(index);
            for step in runs.accept(received)? {
                if let (Step::Start(run), Some(last_run)) = (&step, last_run)
                    && !last_run.try_start(run)
                {
                    return Ok(());
                }
                send(step);
            }
        } else if let Some(last_run) = last_run.filter(|_| runs.is_at_end() && may_stop()) {
            if partitions.is_exhausted() && last_run.try_end() {
                break;
            }
            partitions.wait();
        } else if may_explain_wait && runs.has_had_no_run() && may_stop() && partitions.is_exhausted() {
            may_explain_wait = false;
            let text = "waits for a new run; to take the topic's earlier runs again, give a new `group`";
            context.log(Level::Info, text.to_owned());
        } else {
            partitions.wait();
        }
    }
    Ok(())
}

struct KafkaSource {
    /// `None` is the end.
    steps: mpsc::Receiver<Result<Option<Step>>>,
    /// Becomes readable with each step.
    wakeups: UnixStream,
    /// Ends the reading thread.
    closed: Stop,
    consumer: Arc<Consumer>,
    /// Set by the first poll, when the graph's other engines have opened.
    is_polled: Stop,
    gives: BatchType,
    /// Whether the graph adds to the results of its last start, so that a run can go on after a stop.
    can_resume: bool,
    run: Option<Run>,
    /// The place after the latest batch of the open run.
    unkept_place: Option<Place>,
    context: Context,
}

impl KafkaSource {
    /// Ends the open run, and has the place kept once the graph has stored its results.
    fn end_run(&mut self, place: Option<Place>, out: &mut Outlet<'_, ()>) {
        let Some(run) = self.run.take() else { return };
        if let Some(place) = place {
            let consumer = Arc::clone(&self.consumer);
            let name = Arc::clone(&self.context.name);
            self.context.after_results.add(self.context.is_service.then_some(run.id), move || {
                if let Err(error) = consumer.keep(&place) {
                    log::warn!("{name}: could not keep its place, and will take the run again: {error}");
                }
            });
        }
        self.unkept_place = None;
        out.end_run();
    }
}

impl Source for KafkaSource {
    type Output = ();

    fn poll(&mut self, out: &mut Outlet<'_, ()>, stopping: bool) -> Result<Poll> {
        self.is_polled.request();
        if stopping {
            let place = self.unkept_place.take().filter(|_| self.can_resume);
            // The run goes on after this place, so an event that reaches it may lack hits.
            if let Some((end_ns, run)) = place.as_ref().and_then(|place| place.reached_ns).zip(self.run) {
                let rest = Extent { time_ns: end_ns..end_ns + i64::from(run.frame_ns), ..Extent::default() };
                out.forward(BatchBuilder::default().empty(self.gives, rest.dropped(), run.frame_ns)?);
            }
            self.end_run(place, out);
            return Ok(Poll::Done);
        }
        // Having no wake-up to read is no error.
        let _ = self.wakeups.read(&mut [0; 2 * STEPS_AHEAD]);
        let step = match self.steps.try_recv() {
            Ok(step) => step?,
            Err(mpsc::TryRecvError::Empty) => return Ok(Poll::Idle),
            Err(mpsc::TryRecvError::Disconnected) => return Err("its reading thread has failed".into()),
        };
        match step {
            None => return Ok(Poll::Done),
            Some(Step::Start(run)) => {
                self.run = Some(run);
                if !self.can_resume {
                    let abandoned = self.context.counter(counters::KAFKA_ABANDONED);
                    self.context.after_results.count_if_stopped(run.id, abandoned);
                }
                self.context.counter(counters::RUNS).add(1);
                self.context.counter(counters::KAFKA_RUNS).add(1);
                out.start_run(run);
            }
            Some(Step::Batch(batch, place)) => {
                self.unkept_place = Some(place);
                out.forward(batch);
            }
            Some(Step::Missing(batch)) => {
                out.report_missing(batch.extent().clone());
                out.forward(batch);
            }
            Some(Step::End(place)) => self.end_run(Some(place), out),
        }
        Ok(Poll::Busy)
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        watch(self.wakeups.as_raw_fd());
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        self.closed.request();
    }
}
