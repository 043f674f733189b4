//! What a graph is told of each actor.

use std::sync::Arc;
use std::time::Duration;

use crate::{AnyBatch, AnyEngine, Counters, DataType, Extent, Numbering, Result, Thread};

/// Makes an actor's logic: once for each replica, and again for each restart.
pub type Opener = Arc<dyn Fn(&Counters) -> Result<AnyEngine> + Send + Sync>;

/// Says whether one replica may take over from another between two batches, with no change in the output.
pub type CanSplit = Arc<dyn Fn(&AnyBatch, &AnyBatch) -> bool + Send + Sync>;

/// An engine or a source, and its place in a graph.
#[derive(Clone)]
pub struct Actor {
    /// Tells it apart, also from one version of the graph to the next.
    pub name: Arc<str>,
    /// Makes its logic.
    pub open: Opener,
    /// What it takes. At a single port all the inputs merge; several ports take one input each.
    pub ports: Vec<DataType>,
    /// What it gives.
    pub output: Option<DataType>,
    /// Empty for a source.
    pub inputs: Vec<Input>,
    /// Where each replica runs.
    pub threads: Vec<Thread>,
    /// Where batches are dealt to replicas and collected from them.
    pub distributor_thread: Thread,
    /// Where they may be dealt. By default, anywhere.
    pub can_split: Option<CanSplit>,
    /// Whether each call costs so much that waiting batches are better made into one.
    pub coalesces: bool,
    /// Whether it misses live data, rather than hold up the actors before it.
    pub sheds: bool,
    /// What follows an error or a panic.
    pub on_failure: OnFailure,
    /// A call that takes this long has hung. Without one the engine is trusted, and is not watched.
    pub deadline: Option<Duration>,
    /// What its calls may wait for without end.
    pub blocks_on: BlocksOn,
    /// What it takes over from its namesake when the graph changes.
    pub inherit: Inherit,
    /// What it is to miss, in order, because it did so in the run that is being replayed.
    pub misses_to_replay: Vec<Missed>,
    /// How the items that it makes get their ids, if it makes any.
    pub numbering: Option<Numbering>,
}

impl Actor {
    /// An actor with one replica that stops the graph if it fails.
    pub fn new(name: &str, open: Opener, thread: Thread) -> Self {
        Self {
            name: name.into(),
            open,
            ports: Vec::new(),
            output: None,
            inputs: Vec::new(),
            threads: vec![thread.clone()],
            distributor_thread: thread,
            can_split: None,
            coalesces: false,
            sheds: false,
            on_failure: OnFailure::Stop,
            deadline: None,
            blocks_on: BlocksOn::Nothing,
            inherit: Inherit::Nothing,
            misses_to_replay: Vec::new(),
            numbering: None,
        }
    }
}

/// An arc into an actor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// An earlier actor.
    pub from: Arc<str>,
    /// Takes only the items in this state.
    pub state: Option<Arc<str>>,
}

impl std::fmt::Display for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.from)?;
        self.state.iter().try_for_each(|state| write!(f, ":{state}"))
    }
}

/// What becomes of an actor whose engine has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// The graph stops in good order.
    Stop,
    /// The engine is made again, after a pause that grows. Meanwhile the actor sheds.
    Restart,
    /// Its input goes on unchanged.
    Bypass,
    /// It misses its input.
    Shed,
}

/// What a sink may wait for outside the process. See [`crate::Graph::limit_blocked_calls`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlocksOn {
    /// Nothing that the graph should go on without.
    Nothing,
    /// The reader of a pipe or a terminal.
    Pipe,
    /// A server. The engine itself limits its wait at a stop, so only calls that hold up live runs are
    /// limited.
    Server,
}

/// What an actor takes over from its namesake in the graph before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inherit {
    /// It starts afresh.
    Nothing,
    /// Its new engine [succeeds](crate::Engine::take_over) the old.
    State,
    /// The running engine itself.
    Engine,
}

/// A stretch of a run that an actor's engine did not see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missed {
    /// The input that was shed, as it prints. If there is none, the engine was down.
    pub input: Option<String>,
    /// Whether the data went round the engine, and so was not lost.
    pub bypassed: bool,
    /// The time, and what was dropped in it.
    pub extent: Extent,
    /// The items in it.
    pub items: u64,
}

impl Missed {
    pub(crate) fn of(batch: &AnyBatch, state: Option<&str>) -> Self {
        Self { input: None, bypassed: false, extent: batch.extent().dropped(), items: batch.count(state) }
    }

    /// Extends this over the stretch that follows it.
    pub(crate) fn absorb(&mut self, next: &Self) {
        self.extent.time_ns.end = next.extent.time_ns.end;
        self.extent.add(&next.extent);
        self.items += next.items;
    }

    /// The one of `script` that holds `time_ns`.
    pub(crate) fn find(misses_to_replay: &[Self], time_ns: i64) -> Option<&Self> {
        let next = misses_to_replay
            .get(misses_to_replay.partition_point(|missed| missed.extent.time_ns.end <= time_ns));
        next.filter(|missed| missed.extent.time_ns.start <= time_ns)
    }
}
