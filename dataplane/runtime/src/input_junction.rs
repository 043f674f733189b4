//! The junction, which aligns an actor's inputs in time and splices (cuts and merges) them into one batch.
//!
//! This one mechanism does merges, joins, routing by state, and the combining of many batches into one. An
//! input's *watermark* is the time up to which its data has arrived. The junction cuts at the earliest
//! watermark, and splices the data that lies before the cut.

use std::collections::VecDeque;
use std::ops::Range;

use crate::batch_pool::AnyPool;
use crate::reconfigure::HandoffSlot;
use crate::ring::{DEPTH, Message, Receiver};
use crate::station_reporter::{MergedRuns, OpenRun};
use crate::{Actor, AnyBatch, DataType, Extent, Joined, Missed, Pool, RunId, SpliceInput};

/// The approximate limit on the hits that one merged batch takes from each input.
const MAX_HITS: u64 = 1 << 16;
/// The approximate limit on the batches that one merged batch takes from each input.
const MAX_BATCHES: usize = 256;

/// While one input has no data, the others may queue this much time beyond their first `MAX_BATCHES` batches.
/// The engine that feeds the empty input may be waiting for the end of a long event. If full rings on the
/// other inputs stopped the source, that end would never arrive.
const READ_AHEAD_NS: i64 = 256_000_000;

/// The messages that have been read from one input's ring, and not yet passed on.
#[derive(Default)]
struct InputQueue {
    messages: VecDeque<Message>,
    /// Whether the beginning of the first queued batch has already been passed on in an earlier merged batch.
    is_first_batch_cut: bool,
    /// The run that the newest message belongs to.
    run: Option<RunId>,
    /// Whether this input takes no part in the run that is being merged now.
    is_outside_run: bool,
    /// Whether this input's ring has ended with a `Switch` message, because the graph is changing.
    has_switched: bool,
}

impl InputQueue {
    /// Whether merging cannot continue until this input receives a message.
    fn is_awaited(&self) -> bool {
        self.messages.is_empty() && !self.is_outside_run
    }

    /// Whether to read another message from the ring. The queue may grow longer than usual if `needs_more` is
    /// set, which means that nothing can be merged until more data arrives.
    fn has_room(&self, needs_more: bool) -> bool {
        let end_ns = |message: Option<&Message>| match message {
            Some(Message::Data(batch)) => Some(batch.extent().time_ns.end),
            _ => None,
        };
        let read_ahead = end_ns(self.messages.get(MAX_BATCHES - 1)).zip(end_ns(self.messages.back()));
        self.messages.len() < DEPTH
            || (needs_more && self.messages.len() < MAX_BATCHES)
            || (needs_more && read_ahead.is_some_and(|(from, to)| (0..READ_AHEAD_NS).contains(&(to - from))))
    }

    /// The queued batches up to the first control message, or none if the input is not in the current run.
    fn batches(&self) -> impl Iterator<Item = &AnyBatch> {
        let data = self.messages.iter().map_while(|message| match message {
            Message::Data(batch) => Some(batch),
            _ => None,
        });
        data.filter(|_| !self.is_outside_run)
    }
}

/// Merges the messages of an actor's inputs into one sequence, in time order.
pub(crate) struct Junction {
    queues: Vec<InputQueue>,
    /// What each input contributes to the batch that is being merged. The buffers are reused for every batch.
    splice_inputs: Vec<SpliceInput>,
    /// For each input port of the engine, the type of its data and a pool for its merged batches.
    ports: Vec<(DataType, AnyPool)>,
    /// The pool for the engine's input, if that has a batch for each port.
    joined: Option<Pool<Joined>>,
    /// The extent of the batch that is being merged.
    extent: Extent,
    /// In a replay, the spans of time that each input dropped in the original run, and must drop again.
    shed_to_replay: Vec<Vec<Missed>>,
    /// In a replay, the sorted times at which a missed span starts or ends. No merged batch crosses such a
    /// time.
    forced_cuts_ns: Vec<i64>,
    run: Option<OpenRun>,
    holds_merged_runs: bool,
    /// Set when this junction takes over from the previous version of the graph. It must then repeat the
    /// current run's `RunStart` before any other message.
    must_announce_run: bool,
    /// The end time of the last merged batch in the current run.
    last_cut_ns: Option<i64>,
}

impl Junction {
    /// Whether an actor needs a junction to merge, select or cut its input. If not, it reads one ring
    /// directly.
    pub fn is_needed(actor: &Actor) -> bool {
        let is_routed = actor.inputs.iter().any(|input| input.state.is_some());
        let has_several = actor.inputs.len() > 1 || actor.always_joins;
        has_several || is_routed || actor.coalesces || !actor.misses_to_replay.is_empty()
    }

    pub fn new(actor: &Actor) -> Self {
        let shed_to_replay = actor.inputs.iter().map(|input| {
            let name = Some(input.to_string());
            actor.misses_to_replay.iter().filter(|missed| missed.input == name).cloned().collect()
        });
        let missed_spans = actor.misses_to_replay.iter().map(|missed| &missed.extent.time_ns);
        let mut forced_cuts_ns: Vec<_> = missed_spans.flat_map(|span| [span.start, span.end]).collect();
        forced_cuts_ns.sort_unstable();
        let splice_inputs =
            actor.inputs.iter().map(|input| SpliceInput { state: input.state.clone(), pieces: Vec::new() });
        Self {
            queues: actor.inputs.iter().map(|_| InputQueue::default()).collect(),
            splice_inputs: splice_inputs.collect(),
            ports: actor.ports.iter().map(|data| (*data, data.pool(DEPTH))).collect(),
            joined: (actor.ports.len() > 1 || actor.always_joins).then(|| Pool::new(1)),
            extent: Extent::default(),
            shed_to_replay: shed_to_replay.collect(),
            forced_cuts_ns,
            run: None,
            holds_merged_runs: actor.holds_merged_runs,
            must_announce_run: false,
            last_cut_ns: None,
        }
    }

    /// Continues from where `old` has stopped. `old` merged the same inputs in the previous graph version.
    pub fn take_over(&mut self, old: Self) {
        self.queues = old.queues;
        self.run = old.run;
        self.last_cut_ns = old.last_cut_ns;
        for queue in &mut self.queues {
            queue.has_switched = false;
        }
        self.must_announce_run = true;
    }

    /// Reads the input rings, and returns the next merged batch or control message, if one is ready.
    pub fn next(&mut self, receivers: &mut [Receiver], handoff: &HandoffSlot<Box<Self>>) -> Option<Message> {
        if std::mem::take(&mut self.must_announce_run)
            && let Some(run) = &self.run
        {
            return Some(Message::RunStart { run: run.clone(), under_way: true });
        }
        self.read_rings(receivers, handoff);
        if self.queues.iter().any(InputQueue::is_awaited) {
            return self.switch_if_all_switched();
        }
        if self.queues.iter().any(|queue| queue.batches().next().is_some()) {
            return match self.next_span() {
                Some(span) => Some(Message::Data(self.splice(span))),
                None => self.switch_if_all_switched(),
            };
        }
        // No input has a batch for the current run, so the next message is a control message.
        let run_message = if self.run.is_some() { self.end_run() } else { self.start_run() };
        let has_switched = self.queues.iter().any(|queue| queue.has_switched);
        run_message.or(Some(if has_switched { Message::Switch } else { Message::Close }))
    }

    fn switch_if_all_switched(&self) -> Option<Message> {
        self.queues.iter().all(|queue| queue.has_switched).then_some(Message::Switch)
    }

    /// Moves messages from the rings into the queues, as far as the queues have room.
    fn read_rings(&mut self, receivers: &mut [Receiver], handoff: &HandoffSlot<Box<Self>>) {
        // Once one input has delivered its `Switch` message, the others are read without limit, so that their
        // `Switch` messages are reached too.
        let is_switching = self.queues.iter().any(|queue| queue.has_switched);
        let needs_more = self.queues.iter().any(InputQueue::is_awaited) || self.next_span().is_none();
        for (queue, receiver) in self.queues.iter_mut().zip(receivers) {
            while (is_switching || queue.has_room(needs_more))
                && let Some(message) = receiver.pop()
            {
                match &message {
                    // After a change of the graph, the new ring repeats the current run's start. Skip that.
                    Message::RunStart { run, .. } if queue.run.replace(run.id) == Some(run.id) => continue,
                    Message::RunEnd => queue.run = None,
                    Message::Switch => {
                        queue.has_switched = true;
                        // If the next graph version has a junction that takes over this queue, do not queue
                        // the `Switch`. Otherwise queue it to mark the end of the input, so that all the data
                        // before it is passed on.
                        if handoff.is_requested() {
                            continue;
                        }
                    }
                    _ => {}
                }
                queue.messages.push_back(message);
            }
        }
    }

    /// Starts the earliest run that any input is about to start. The runs of several sources are paired by
    /// run number or, if they have no numbers, in order. The merged data belongs to the run of the first
    /// input that takes part.
    fn start_run(&mut self) -> Option<Message> {
        let next_start = |queue: &InputQueue| match queue.messages.front() {
            Some(Message::RunStart { run, under_way }) => Some((run.clone(), *under_way)),
            _ => None,
        };
        let lowest_number = self.queues.iter().filter_map(|queue| next_start(queue)?.0.number).min();
        let mut starts = Vec::new();
        for queue in &mut self.queues {
            let start =
                next_start(queue).filter(|(run, _)| run.number.is_none() || run.number == lowest_number);
            queue.is_outside_run = start.is_none();
            if start.is_some() {
                queue.messages.pop_front();
            }
            starts.extend(start);
        }
        let mut starts = starts.into_iter();
        let (first, under_way) = starts.next()?;
        let others = starts.map(|(run, _)| run).filter(|_| self.holds_merged_runs);
        let run = MergedRuns::of(first, others.collect());
        self.run = Some(run.clone());
        self.last_cut_ns = None;
        Some(Message::RunStart { run, under_way })
    }

    /// Ends the current run, if the next message of any input is a `RunEnd`.
    fn end_run(&mut self) -> Option<Message> {
        let mut has_ended = false;
        for queue in &mut self.queues {
            has_ended |= queue.messages.pop_front_if(|message| matches!(message, Message::RunEnd)).is_some();
        }
        self.run.take_if(|_| has_ended)?;
        for queue in &mut self.queues {
            queue.is_outside_run = false;
        }
        Some(Message::RunEnd)
    }

    /// Chooses the next span of time to merge. Every input must already have all its data for that span.
    fn next_span(&self) -> Option<Range<i64>> {
        let cuts_between_frames =
            self.splice_inputs.len() > 1 && self.ports.iter().any(|(data, _)| data.whole_frames);
        let step_ns = if cuts_between_frames { i64::from(self.run.as_ref()?.frame_ns) } else { 1 };
        // Batches before a run's first frame have an empty time range, so skip them when finding where the
        // span starts.
        let has_time = |batch: &&AnyBatch| self.last_cut_ns.is_some() || !batch.extent().time_ns.is_empty();
        let first_batches = self.queues.iter().filter_map(|queue| queue.batches().find(has_time));
        let earliest_start = first_batches.map(|batch| batch.extent().time_ns.start).min();
        let latest_end =
            || self.queues.iter().flat_map(InputQueue::batches).map(|batch| batch.extent().time_ns.end).max();
        let start = self.last_cut_ns.or(earliest_start).or_else(latest_end).unwrap_or(0);

        // `cut` becomes the earliest time that is reached by any input that may get more data in this run.
        let mut cut = i64::MAX;
        // `last_end` becomes the latest time that is reached by any input whose data has ended at a control
        // message.
        let mut last_end = start;
        for queue in self.queues.iter().filter(|queue| !queue.is_outside_run) {
            let mut watermark = start;
            let mut hits = 0;
            let mut batches = 0;
            for extent in queue.batches().map(AnyBatch::extent) {
                if (hits >= MAX_HITS || batches >= MAX_BATCHES)
                    && watermark.div_euclid(step_ns) > start.div_euclid(step_ns)
                {
                    break;
                }
                watermark = watermark.max(extent.time_ns.end);
                hits += extent.hits;
                batches += 1;
            }
            match queue.messages.get(batches) {
                None | Some(Message::Data(_)) => cut = cut.min(watermark - watermark.rem_euclid(step_ns)),
                Some(_) => last_end = last_end.max(watermark),
            }
        }
        let end = if cut == i64::MAX { last_end } else { cut };
        let forced_cut = self.forced_cuts_ns.get(self.forced_cuts_ns.partition_point(|&time| time <= start));
        (cut > start).then(|| start..forced_cut.map_or(end, |&forced_cut| end.min(forced_cut)))
    }

    /// Makes one batch of the queued data in `span`. For an engine with several ports, that is a [`Joined`].
    fn splice(&mut self, span: Range<i64>) -> AnyBatch {
        self.last_cut_ns = Some(span.end);
        let Self { queues, splice_inputs, ports, joined, extent, shed_to_replay, .. } = self;
        let Some(joined) = joined else {
            let (data, pool) = &mut ports[0];
            take_span(*data, queues, splice_inputs, shed_to_replay, &span, extent);
            return build_batch(*data, pool, extent, splice_inputs);
        };
        let mut joined = joined.draft();
        for (port, (data, pool)) in ports.iter_mut().enumerate() {
            let inputs = &mut splice_inputs[port..=port];
            take_span(*data, &mut queues[port..=port], inputs, &shed_to_replay[port..=port], &span, extent);
            let batch = build_batch(*data, pool, extent, inputs);
            match port {
                0 => joined.extent_mut().clone_from(batch.extent()),
                _ => joined.extent_mut().gaps.add(&batch.extent().gaps),
            }
            joined.0.push(batch);
        }
        joined.share().0
    }
}

/// Moves each queue's data within `span` into the matching entry of `inputs`, and sets `extent` to the
/// combined time range, counts and gaps. If a batch is cut, all of these go with its first piece. Any part of
/// `span` that an input's batches do not cover is a gap, unless the data is summed.
fn take_span(
    data: DataType,
    queues: &mut [InputQueue],
    inputs: &mut [SpliceInput],
    shed_to_replay: &[Vec<Missed>],
    span: &Range<i64>,
    extent: &mut Extent,
) {
    let add_uncovered = |extent: &mut Extent, time_ns| {
        if !data.is_summed {
            extent.gaps.insert(time_ns);
        }
    };
    extent.clear();
    extent.time_ns = span.clone();
    for ((queue, input), shed_spans) in queues.iter_mut().zip(inputs).zip(shed_to_replay) {
        let shed = Missed::find(shed_spans, span.start);
        if let Some(shed) = shed.filter(|shed| shed.extent.time_ns.start == span.start) {
            extent.add(&shed.extent);
        }
        let mut covered_until = span.start;
        while let Some(batch) = { queue.batches().next() }.cloned() {
            let time_ns = batch.extent().time_ns.clone();
            let ends_in_span = time_ns.end <= span.end;
            if !ends_in_span && time_ns.start >= span.end {
                break;
            }
            if shed.is_some() {
                extent.gaps.add(&batch.extent().gaps);
            } else {
                if !queue.is_first_batch_cut {
                    extent.add(batch.extent());
                }
                // After a change of the graph, an input's next batch may start slightly before `span`.
                if !queue.is_first_batch_cut && !time_ns.is_empty() {
                    extent.time_ns.start = extent.time_ns.start.min(time_ns.start);
                }
                add_uncovered(extent, covered_until..time_ns.start);
                covered_until = covered_until.max(time_ns.end);
                let from_ns = if queue.is_first_batch_cut { span.start } else { i64::MIN };
                let to_ns = if ends_in_span { i64::MAX } else { span.end };
                input.pieces.push((batch, from_ns..to_ns));
            }
            queue.is_first_batch_cut = !ends_in_span;
            if !ends_in_span {
                break;
            }
            queue.messages.pop_front();
        }
        add_uncovered(extent, covered_until..span.end);
    }
}

/// Merges `inputs` into one batch, and empties them. A single uncut batch is passed on without a copy.
fn build_batch(data: DataType, pool: &mut AnyPool, extent: &Extent, inputs: &mut [SpliceInput]) -> AnyBatch {
    if let [SpliceInput { state: None, pieces }] = inputs
        && let [(batch, _)] = &pieces[..]
        && batch.extent() == extent
    {
        return pieces.remove(0).0;
    }
    let mut draft = pool.draft();
    draft.extent_mut().clone_from(extent);
    let batch = (data.splice)(draft, inputs);
    for input in inputs {
        input.pieces.clear();
    }
    batch
}
