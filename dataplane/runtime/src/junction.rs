//! The junction: it fires when every input has data for the same stretch of time.
//!
//! Merging, joining, routing by state and making one batch of many are all this one thing. Each input
//! offers up to its watermark; the junction cuts at the least offer, and splices what lies before the cut.

use std::collections::VecDeque;

use crate::pool::AnyPool;
use crate::reconfigure::Handoff;
use crate::ring::{DEPTH, Message, Receiver};
use crate::run::OpenRun;
use crate::{Actor, AnyBatch, DataType, Extent, Joined, Missed, Pool, RunId, SpliceInput};

/// An input offers no more than about this at once.
const MAX_HITS: u64 = 1 << 16;
const MAX_BATCHES: usize = 256;

/// An input is read this far beyond its first batches while another has nothing. The other may be waiting
/// for the end of a long event, and so for the very data that this one would otherwise hold up.
const READ_AHEAD_NS: i64 = 256_000_000;

/// What has been read of one input.
#[derive(Default)]
struct Strand {
    queue: VecDeque<Message>,
    /// Whether the start of the first batch has gone on already.
    is_cut: bool,
    /// The run that the back of the queue is in.
    run: Option<RunId>,
    /// Whether it has no part in the junction's run.
    is_absent: bool,
    /// Whether its arc has ended in a switch.
    has_switched: bool,
}

impl Strand {
    fn is_starving(&self) -> bool {
        self.queue.is_empty() && !self.is_absent
    }

    fn has_room(&self, is_wanted: bool) -> bool {
        let end_ns = |message: Option<&Message>| match message {
            Some(Message::Data(batch)) => Some(batch.extent().time_ns.end),
            _ => None,
        };
        let ahead = end_ns(self.queue.get(MAX_BATCHES - 1)).zip(end_ns(self.queue.back()));
        self.queue.len() < DEPTH
            || (is_wanted && self.queue.len() < MAX_BATCHES)
            || (is_wanted && ahead.is_some_and(|(from, to)| (0..READ_AHEAD_NS).contains(&(to - from))))
    }

    fn batches(&self) -> impl Iterator<Item = &AnyBatch> {
        let data = self.queue.iter().map_while(|message| match message {
            Message::Data(batch) => Some(batch),
            _ => None,
        });
        data.filter(|_| !self.is_absent)
    }
}

pub(crate) struct Junction {
    strands: Vec<Strand>,
    lanes: Vec<SpliceInput>,
    ports: Vec<(DataType, AnyPool)>,
    joined: Pool<Joined>,
    /// In a replay, what each input is to miss, and every time at which something is missed or no longer is.
    skips: Vec<Vec<Missed>>,
    edges_ns: Vec<i64>,
    run: Option<OpenRun>,
    /// Whether the run is yet to be told to a station that has inherited the junction.
    is_untold: bool,
    /// Where the last cut was.
    cursor_ns: Option<i64>,
}

impl Junction {
    /// Whether an actor needs more than a plain arc.
    pub fn is_needed(actor: &Actor) -> bool {
        let is_routed = actor.inputs.iter().any(|input| input.state.is_some());
        actor.inputs.len() > 1 || is_routed || actor.coalesces || !actor.misses_to_replay.is_empty()
    }

    pub fn new(actor: &Actor) -> Self {
        let skips = actor.inputs.iter().map(|input| {
            let name = Some(input.to_string());
            actor.misses_to_replay.iter().filter(|missed| missed.input == name).cloned().collect()
        });
        let times = actor.misses_to_replay.iter().map(|missed| &missed.extent.time_ns);
        let mut edges_ns: Vec<_> = times.flat_map(|time_ns| [time_ns.start, time_ns.end]).collect();
        edges_ns.sort_unstable();
        let lanes =
            actor.inputs.iter().map(|input| SpliceInput { state: input.state.clone(), pieces: Vec::new() });
        Self {
            strands: actor.inputs.iter().map(|_| Strand::default()).collect(),
            lanes: lanes.collect(),
            ports: actor.ports.iter().map(|data| (*data, data.pool(DEPTH))).collect(),
            joined: Pool::new(1),
            skips: skips.collect(),
            edges_ns,
            run: None,
            is_untold: false,
            cursor_ns: None,
        }
    }

    /// Goes on from where a junction of the same inputs has left off.
    pub fn take_over(&mut self, old: Self) {
        (self.strands, self.run, self.cursor_ns) = (old.strands, old.run, old.cursor_ns);
        self.strands.iter_mut().for_each(|strand| strand.has_switched = false);
        self.is_untold = true;
    }

    pub fn next(&mut self, receivers: &mut [Receiver], handoff: &Handoff) -> Option<Message> {
        if let (true, Some(run)) = (std::mem::take(&mut self.is_untold), &self.run) {
            return Some(Message::RunStart(run.clone(), true));
        }
        self.read(receivers, handoff);
        if self.strands.iter().any(Strand::is_starving) {
            return self.strands.iter().all(|strand| strand.has_switched).then_some(Message::Switch);
        }
        let is_waiting = |strand: &Strand| strand.batches().next().is_some();
        if self.strands.iter().any(is_waiting) {
            let batch = self.choose_cut().map(|span| Message::Data(self.splice(span)));
            return batch.or(self
                .strands
                .iter()
                .all(|strand| strand.has_switched)
                .then_some(Message::Switch));
        }
        // Every input is at a control message.
        let own = if self.run.is_some() { self.end_run() } else { self.start_run() };
        let has_switched = self.strands.iter().any(|strand| strand.has_switched);
        own.or(Some(if has_switched { Message::Switch } else { Message::Close }))
    }

    fn read(&mut self, receivers: &mut [Receiver], handoff: &Handoff) {
        // Once one input has switched the others soon will, and nothing that they hold may stand in the way.
        let is_switching = self.strands.iter().any(|strand| strand.has_switched);
        let is_wanted = self.strands.iter().any(Strand::is_starving) || self.choose_cut().is_none();
        for (strand, receiver) in self.strands.iter_mut().zip(receivers) {
            while (is_switching || strand.has_room(is_wanted))
                && let Some(message) = receiver.pop()
            {
                match &message {
                    Message::RunStart(run, _) if strand.run.replace(run.id) == Some(run.id) => continue,
                    Message::RunEnd => strand.run = None,
                    Message::Switch => {
                        strand.has_switched = true;
                        // An heir takes up the rest. Without one, this ends the input, and all of it goes on.
                        if handoff.junction.is_wanted() {
                            continue;
                        }
                    }
                    _ => {}
                }
                strand.queue.push_back(message);
            }
        }
    }

    /// Starts the earliest run that an input is at. Runs of several sources are paired in order or, if they
    /// have numbers, by those. What comes out belongs to the first input's run.
    fn start_run(&mut self) -> Option<Message> {
        let start = |strand: &Strand| match strand.queue.front() {
            Some(Message::RunStart(run, under_way)) => Some((run.clone(), *under_way)),
            _ => None,
        };
        let lowest = self.strands.iter().filter_map(|strand| start(strand)?.0.number).min();
        let mut first = None;
        for strand in &mut self.strands {
            let own = start(strand).filter(|(run, _)| run.number.is_none() || run.number == lowest);
            strand.is_absent = own.is_none();
            strand.queue.pop_front_if(|_| own.is_some());
            first = first.or(own);
        }
        let (run, under_way) = first?;
        (self.run, self.cursor_ns) = (Some(run.clone()), None);
        Some(Message::RunStart(run, under_way))
    }

    fn end_run(&mut self) -> Option<Message> {
        let is_end = |message: &mut Message| matches!(message, Message::RunEnd);
        let ended = self.strands.iter_mut().filter_map(|strand| strand.queue.pop_front_if(is_end)).count();
        self.run.take_if(|_| ended > 0)?;
        self.strands.iter_mut().for_each(|strand| strand.is_absent = false);
        Some(Message::RunEnd)
    }

    /// The next stretch that every input has covered or will never cover.
    fn choose_cut(&self) -> Option<std::ops::Range<i64>> {
        let is_framed = self.lanes.len() > 1 && self.ports.iter().any(|(data, _)| data.whole_frames);
        let grain = if is_framed { i64::from(self.run.as_ref()?.frame_ns) } else { 1 };
        // Until a run's first frame, a batch has no place in time.
        let is_placed = |batch: &&AnyBatch| self.cursor_ns.is_some() || !batch.extent().time_ns.is_empty();
        let firsts = self.strands.iter().filter_map(|strand| strand.batches().find(is_placed));
        let start = self.cursor_ns.or(firsts.map(|batch| batch.extent().time_ns.start).min()).unwrap_or(0);

        let mut cut = i64::MAX;
        let mut last_end = start;
        for strand in self.strands.iter().filter(|strand| !strand.is_absent) {
            let mut offer = start;
            let mut hits = 0;
            let mut offered = 0;
            for extent in strand.batches().map(AnyBatch::extent) {
                if (hits >= MAX_HITS || offered >= MAX_BATCHES) && offer / grain > start / grain {
                    break;
                }
                (offer, hits, offered) = (offer.max(extent.time_ns.end), hits + extent.hits, offered + 1);
            }
            match strand.queue.get(offered) {
                None | Some(Message::Data(_)) => cut = cut.min(offer / grain * grain),
                Some(_) => last_end = last_end.max(offer),
            }
        }
        let end = if cut == i64::MAX { last_end } else { cut };
        let edge = self.edges_ns.get(self.edges_ns.partition_point(|&edge| edge <= start));
        (cut > start).then(|| start..edge.map_or(end, |&edge| end.min(edge)))
    }

    fn splice(&mut self, span: std::ops::Range<i64>) -> AnyBatch {
        self.cursor_ns = Some(span.end);
        if let [(data, pool)] = &mut self.ports[..] {
            let extent = gather(&mut self.strands, &mut self.lanes, &self.skips, &span);
            return fill(*data, pool, extent, &mut self.lanes);
        }
        let mut joined = self.joined.draft();
        for (port, (data, pool)) in self.ports.iter_mut().enumerate() {
            let lanes = &mut self.lanes[port..=port];
            let extent = gather(&mut self.strands[port..=port], lanes, &self.skips[port..=port], &span);
            joined.0.push(fill(*data, pool, extent, lanes));
        }
        *joined.extent_mut() = joined.0[0].extent().clone();
        joined.share().0
    }
}

/// Moves what strands have of a span into their lanes. A batch's counts go with its first piece.
fn gather(
    strands: &mut [Strand],
    lanes: &mut [SpliceInput],
    skips: &[Vec<Missed>],
    span: &std::ops::Range<i64>,
) -> Extent {
    let mut extent = Extent { time_ns: span.clone(), ..Extent::default() };
    for ((strand, lane), skips) in strands.iter_mut().zip(lanes).zip(skips) {
        let skip = Missed::find(skips, span.start);
        if let Some(skip) = skip.filter(|skip| skip.extent.time_ns.start == span.start) {
            extent.add(&skip.extent);
        }
        while let Some(batch) = { strand.batches().next() }.cloned() {
            let own = batch.extent().clone();
            let is_whole = own.time_ns.end <= span.end;
            if !is_whole && own.time_ns.start >= span.end {
                break;
            }
            if skip.is_none() {
                let from = if strand.is_cut { span.start } else { i64::MIN };
                lane.pieces.push((batch, from..if is_whole { i64::MAX } else { span.end }));
            }
            if skip.is_none() && !strand.is_cut {
                extent.add(&own);
                // An input that has been rewired may go back a little.
                if !own.time_ns.is_empty() {
                    extent.time_ns.start = extent.time_ns.start.min(own.time_ns.start);
                }
            }
            strand.is_cut = !is_whole;
            if strand.queue.pop_front_if(|_| is_whole).is_none() {
                break;
            }
        }
    }
    extent
}

/// Makes one batch of the lanes, and empties them.
fn fill(data: DataType, pool: &mut AnyPool, extent: Extent, lanes: &mut [SpliceInput]) -> AnyBatch {
    if let [SpliceInput { state: None, pieces }] = lanes
        && let [(batch, _)] = &pieces[..]
        && *batch.extent() == extent
    {
        return pieces.remove(0).0;
    }
    let mut draft = pool.draft();
    *draft.extent_mut() = extent;
    let batch = (data.splice)(draft, lanes);
    lanes.iter_mut().for_each(|lane| lane.pieces.clear());
    batch
}
