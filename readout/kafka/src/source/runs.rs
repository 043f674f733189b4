//! Turns a topic's messages into runs and batches, and accounts for those that are repeated or missing.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use readout_api::{Context, counters};
use readout_codec::BatchType;
use readout_console::log::Level;
use readout_console::rate_limit::RateLimiter;
use readout_console::strip_control_characters::short_line;
use readout_data::{Column, Events, State};
use readout_imaging::engines::{PartitionSet, Visibilities};
use readout_runtime::{AnyBatch, Extent, Result, Run, RunId};
use serde::{Deserialize, Serialize};

use super::SourceSettings;
use super::earlier_runs::EarlierRuns;
use super::message_order::{Arrival, MessageOrder};
use super::resent_counts::ResentCounts;
use crate::message::{BatchHeader, Header, Message, Position};
use crate::run_names;
use crate::tables::{BatchBuilder, Description, added_columns, remove_before};

/// The most bytes in the messages of one batch. The largest image, with its beam, has 256 MiB.
const MAX_BATCH_BYTES: usize = 320 << 20;

pub struct Received {
    pub message: Message,
    pub partition: i32,
    pub offset: i64,
    pub bytes: usize,
}

/// How far a source has got in its topic.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The offset of the next message in each partition.
    #[serde(skip)]
    pub offsets: BTreeMap<i32, i64>,
    pub next: Option<Position>,
    /// The name of the latest run, and the end of its latest batch.
    run: String,
    pub reached_ns: Option<i64>,
    counts: ResentCounts,
    earlier_runs: EarlierRuns,
}

/// What the source is to do next. A place is the one after that step.
pub enum Step {
    Start(Run),
    Batch(AnyBatch, Place),
    /// An empty batch for a time whose messages are missing.
    Missing(AnyBatch),
    End(Place),
}

pub struct Runs {
    settings: SourceSettings,
    order: MessageOrder,
    /// The place after the latest whole batch.
    place: Place,
    is_open: bool,
    /// Whether the latest run that this source opened has reached its end.
    has_ended: bool,
    /// Whether some of the current run is lost.
    has_lost: bool,
    /// The name of the latest run that had no end.
    unfinished: Option<String>,
    /// The tables of the current batch so far, and the bytes of their messages.
    parts: (Vec<RecordBatch>, usize),
    has_warned_of_settings: bool,
    builder: BatchBuilder,
    context: Context,
}

impl Runs {
    pub fn new(settings: &SourceSettings, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            order: MessageOrder::default(),
            place: Place::default(),
            is_open: false,
            has_ended: false,
            has_lost: false,
            unfinished: None,
            parts: (Vec::new(), 0),
            has_warned_of_settings: false,
            builder: BatchBuilder::default(),
            context: context.clone(),
        }
    }

    pub fn resume(&mut self, place: Place, partitions: Vec<u32>) {
        self.order = MessageOrder { partitions, next: place.next };
        self.place = place;
    }

    pub fn is_at_end(&self) -> bool {
        self.has_ended && self.parts.0.is_empty()
    }

    pub fn has_had_no_run(&self) -> bool {
        !self.has_ended && !self.is_open
    }

    /// See [`MessageOrder::choose`].
    pub fn choose(&mut self, heads: &[Option<&Header>]) -> Option<usize> {
        let Place { run, earlier_runs, .. } = &self.place;
        let is_summed = self.settings.gives.data().is_summed;
        self.order.choose(heads, |later| is_summed || later.run == *run || earlier_runs.contains(&later.run))
    }

    pub fn accept(&mut self, received: Received) -> Result<Vec<Step>> {
        let Received { message: Message { header, table }, partition, offset, bytes } = received;
        if header.batch_type != self.settings.gives {
            let name = header.batch_type.data().name;
            return Err(format!("its topic holds {name}; set `gives = \"{name}\"`").into());
        }
        let Arrival::After { lost } = self.order.accept(&header) else {
            self.pass_over(&header);
            return Ok(Vec::new());
        };
        let mut steps = Vec::new();
        if header.run != self.place.run {
            if self.place.earlier_runs.contains(&header.run) {
                self.context.counter(counters::KAFKA_REPEATS).add(1);
                return Ok(steps);
            }
            self.end_unfinished_run(&header, &mut steps)?;
        }
        self.lose_from_run(lost, "are no longer in the topic");
        let (tables, all_bytes) = &mut self.parts;
        if header.position.part as usize != tables.len() || *all_bytes > MAX_BATCH_BYTES {
            tables.clear();
            *all_bytes = 0;
        }
        if header.position.part as usize == tables.len() {
            tables.push(table);
            *all_bytes += bytes;
        }
        if !header.is_last_part {
            return Ok(steps);
        }
        let (tables, _) = std::mem::take(&mut self.parts);
        self.place.offsets.insert(partition, offset + 1);
        self.place.next = self.order.next;
        match &header.batch {
            None => self.end_run(&header, &mut steps)?,
            Some(_) if tables.is_empty() => {
                self.lose_from_run(u64::from(lost == 0), "are incomplete or too large")
            }
            Some(batch) => self.add_batch(&header, batch, tables, &mut steps)?,
        }
        Ok(steps)
    }

    fn lose_from_run(&mut self, batches: u64, why: &str) {
        self.has_lost |= batches > 0;
        self.count_lost(batches, why);
    }

    fn count_lost(&self, batches: u64, why: &str) {
        let lost = self.context.counter(counters::KAFKA_LOST);
        lost.add(batches);
        if batches > 0 && RateLimiter::admits_count(lost.get() - batches, lost.get()) {
            self.context.log(Level::Alarm, format!("{batches} batches are lost: they {why}"));
        }
    }

    fn empty_batch(&mut self, header: &Header, extent: Extent) -> Result<AnyBatch> {
        self.builder.empty(header.batch_type, extent, header.frame_ns)
    }

    /// Ends the open run, if there is one, because `next` is of another.
    fn end_unfinished_run(&mut self, next: &Header, steps: &mut Vec<Step>) -> Result {
        if !self.is_open {
            return Ok(());
        }
        self.context.counter(counters::KAFKA_UNFINISHED).add(1);
        let text = "a run has no end: its sender was stopped or killed, or the end is lost. The next follows";
        self.context.log(Level::Warning, text.to_owned());
        self.unfinished = Some(self.place.run.clone());
        self.has_lost = true;
        self.close_run(next, &Description::default(), steps)
    }

    /// Ends the open run. A run that is summed first gets an empty batch, if later engines have yet to learn
    /// which partitions were read, or that the sum is not whole. A gap tells them the latter.
    fn close_run(&mut self, header: &Header, description: &Description, steps: &mut Vec<Step>) -> Result {
        let has_lost = std::mem::take(&mut self.has_lost);
        if header.batch_type.data().is_summed && (has_lost || self.place.reached_ns.is_none()) {
            let end_ns = self.place.reached_ns.unwrap_or(0);
            let extent = Extent { time_ns: end_ns..end_ns + 2, ..Extent::default() };
            let extent = if has_lost { extent.dropped() } else { extent };
            let batch = self.builder.build(header.batch_type, extent, header.frame_ns, description, &[])?;
            steps.push(Step::Batch(batch, self.place.clone()));
        }
        self.is_open = false;
        steps.push(Step::End(self.place.clone()));
        Ok(())
    }

    /// Counts a message whose place in the order has passed. It is a repeat, unless it shows that two senders
    /// have used the topic at once: it shares its epoch with another run, or ends a run that was given up.
    fn pass_over(&self, header: &Header) {
        let shares_epoch = self.order.next.is_some_and(|next| next.epoch == header.position.epoch);
        let is_late_end = header.batch.is_none() && self.unfinished.as_ref() == Some(&header.run);
        if header.run != self.place.run && (shares_epoch || is_late_end) {
            self.count_lost(1, "were sent while another sender used the topic");
        } else {
            self.context.counter(counters::KAFKA_REPEATS).add(1);
        }
    }

    fn start_run(&mut self, header: &Header, steps: &mut Vec<Step>) {
        if header.run != self.place.run {
            let earlier = std::mem::replace(&mut self.place.run, header.run.clone());
            self.place.earlier_runs.add(&earlier);
            self.place.reached_ns = None;
        }
        let id = RunId::unique();
        run_names::set(id, format!("{}/{}", header.run, self.settings.group(&self.context)));
        steps.push(Step::Start(Run {
            id,
            number: header.run_number,
            frame_ns: header.frame_ns,
            under_way: false,
        }));
        self.is_open = true;
        self.has_ended = false;
    }

    fn end_run(&mut self, header: &Header, steps: &mut Vec<Step>) -> Result {
        if header.run != self.place.run {
            self.start_run(header, steps);
        }
        if !self.is_open {
            self.has_lost = false;
            return Ok(());
        }
        self.has_ended = true;
        self.close_run(header, &self.with_partitions(header, Description::default()), steps)
    }

    /// Adds to a description of visibilities which partitions this source reads.
    fn with_partitions(&self, header: &Header, mut description: Description) -> Description {
        if header.batch_type == BatchType::Visibilities {
            let partitions = self.order.partitions.iter().copied().filter(|&it| it < header.partitions);
            description.partition_sets = [PartitionSet {
                run: header.run.clone(),
                group: self.settings.group(&self.context),
                partitions: partitions.collect(),
                of: header.partitions,
            }]
            .into();
        }
        description
    }

    /// Builds the part of a batch that the graph has not had yet, if there is one.
    fn build_new_part(
        &mut self,
        header: &Header,
        batch: &BatchHeader,
        tables: &mut [RecordBatch],
    ) -> Result<Option<AnyBatch>> {
        let reached_ns = self.place.reached_ns.filter(|_| header.run == self.place.run);
        let Some(extent) = self.place.counts.new_part(header.position.epoch, batch.extent()?, reached_ns)
        else {
            return Ok(None);
        };
        let mut description = self.with_partitions(header, batch.description.clone());
        if extent.time_ns != batch.time_ns {
            remove_before(
                extent.time_ns.start,
                header.batch_type,
                header.frame_ns,
                &mut description,
                tables,
            )?;
        }
        self.builder.build(header.batch_type, extent, header.frame_ns, &description, tables).map(Some)
    }

    fn add_batch(
        &mut self,
        header: &Header,
        batch: &BatchHeader,
        mut tables: Vec<RecordBatch>,
        steps: &mut Vec<Step>,
    ) -> Result {
        let built = match self.build_new_part(header, batch, &mut tables) {
            Ok(Some(built)) => built,
            Ok(None) => {
                self.context.counter(counters::KAFKA_REPEATS).add(1);
                return Ok(());
            }
            Err(why) => {
                self.lose_from_run(1, &format!("cannot be used: {}", short_line(why)));
                return Ok(());
            }
        };
        let time_ns = built.extent().time_ns.clone();
        if let Some(reached_ns) =
            self.place.reached_ns.filter(|&reached_ns| self.is_open && reached_ns < time_ns.start)
        {
            let extent = Extent { time_ns: reached_ns..time_ns.start, ..Extent::default() };
            // The time between the batches of some partitions is that of the others.
            steps.push(match self.settings.partitions.is_empty() {
                true => Step::Missing(self.empty_batch(header, extent.dropped())?),
                false => Step::Batch(self.empty_batch(header, extent)?, self.place.clone()),
            });
        }
        self.check_settings(&built, &tables[0])?;
        if !self.is_open {
            self.start_run(header, steps);
            // If the run was begun before a stop, its first events here may lack their earlier hits.
            if let Some(reached_ns) = self.place.reached_ns {
                let start_ns = (reached_ns - i64::from(header.frame_ns)).max(0);
                let before = Extent { time_ns: start_ns..time_ns.start, ..Extent::default() };
                steps.push(Step::Batch(self.empty_batch(header, before.dropped())?, self.place.clone()));
            }
        }
        self.place.reached_ns = Some(time_ns.end);
        steps.push(Step::Batch(built, self.place.clone()));
        Ok(())
    }

    /// Fails if a batch is not what the settings promise. Warns if they leave some of it out.
    fn check_settings(&mut self, batch: &AnyBatch, table: &RecordBatch) -> Result {
        let has_preview = batch.downcast::<Visibilities>().is_some_and(|batch| !batch.preview.is_empty());
        if has_preview && !self.settings.partitions.is_empty() {
            return Err(
                "some `partitions` have only part of a preview; put the `weighting` before the sink".into()
            );
        }
        let Some(events) = batch.downcast::<Events>() else { return Ok(()) };
        let SourceSettings { columns, event_states, .. } = &self.settings;
        let sent = Vec::from_iter(added_columns(table));
        let setting = || {
            let entry = |column: &Column| format!("{} = \"{}\"", column.name, column.kind.name());
            format!("`columns = {{ {} }}`", Vec::from_iter(sent.iter().map(entry)).join(", "))
        };
        if let Some(Column { name, kind }) = columns.0.iter().find(|column| !sent.contains(column)) {
            return Err(
                format!("its events have no {} column `{name}`, but {}", kind.name(), setting()).into()
            );
        }
        let is_undeclared =
            |state: &State| *state != State::NONE && !event_states.iter().any(|name| name == state.as_str());
        let text = match events.iter().map(|event| event.state).find(is_undeclared) {
            _ if self.has_warned_of_settings => return Ok(()),
            _ if sent.len() > columns.0.len() => {
                format!("to use all of its events' columns, set {}", setting())
            }
            Some(state) => {
                format!("to use its events' state `{}`, list it in `event_states`", state.as_str())
            }
            None => return Ok(()),
        };
        self.has_warned_of_settings = true;
        self.context.log(Level::Warning, text);
        Ok(())
    }
}
