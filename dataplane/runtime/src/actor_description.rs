//! The description of an actor, from which a graph builds the stations that host the actor's engines.

use std::sync::Arc;
use std::time::Duration;

use crate::{AnyEngine, CanSplit, Counters, DataType, Input, Missed, Numbering, OnFailure, Result, Thread};

/// Creates an actor's engine. The graph calls it once for each replica, and again for each restart.
pub type Opener = Arc<dyn Fn(&Counters) -> Result<AnyEngine> + Send + Sync>;

/// An engine or a source, and its place in a graph.
#[derive(Clone)]
pub struct Actor {
    /// Identifies the actor within a graph, and from one version of the graph to the next.
    pub name: Arc<str>,
    /// Creates the actor's engine.
    pub open: Opener,
    /// The type of data that each of the engine's input ports takes. With one port, all the inputs are merged
    /// into it. With several, each port takes one input.
    pub ports: Vec<DataType>,
    /// Whether the engine takes a [`Joined`](crate::Joined) even if it has only one port.
    pub always_joins: bool,
    /// The type of the actor's output, if it has any.
    pub output: Option<DataType>,
    /// The actor's inputs, each from an actor upstream. A source has none.
    pub inputs: Vec<Input>,
    /// The thread of each replica.
    pub threads: Vec<Thread>,
    /// If there are several replicas, the thread that distributes batches to them and collects their output.
    pub distributor_thread: Thread,
    /// Decides between which two batches the input may move on to the next replica. With `None`, it may move
    /// after any batch.
    pub can_split: Option<CanSplit>,
    /// For an engine whose work is mostly, but not wholly, independent from batch to batch: creates the
    /// engine that does the independent part. If there are several replicas, each runs one of these, and the
    /// actor's own engine [completes](crate::Engine::process_prepared) their output in order, on
    /// `distributor_thread`.
    pub preparer: Option<Opener>,
    /// Whether the actor keeps raw data, so that it comes before other work on its core.
    pub keeps_raw_data: bool,
    /// Whether to combine waiting batches into one. This is for engines whose every call is expensive.
    pub coalesces: bool,
    /// Whether the runs of all the inputs close only when this actor and those after it have finished with
    /// them. Otherwise that is so only for the run of the first input.
    pub holds_merged_runs: bool,
    /// Whether live data is dropped for this actor when it falls behind, so that it does not delay the actors
    /// upstream.
    pub sheds: bool,
    /// What happens after the engine returns an error or panics.
    pub on_failure: OnFailure,
    /// If a call to the engine takes this long, the watchdog treats it as hung. `None` sets no limit.
    pub deadline: Option<Duration>,
    /// What outside the process, if anything, may block a call to the engine indefinitely.
    pub blocks_on: BlocksOn,
    /// What the actor takes over, when the graph changes, from the running actor of the same name.
    pub inherit: Inherit,
    /// In a replay, the spans of time that the actor missed in the original run and must miss again, in
    /// order.
    pub misses_to_replay: Vec<Missed>,
    /// How the items that the actor creates, such as events, get their ids. `None` if it creates no items.
    pub numbering: Option<Numbering>,
}

impl Actor {
    /// Creates an actor that has one replica, and that stops the graph if its engine fails.
    pub fn new(name: &str, open: Opener, thread: Thread) -> Self {
        Self {
            name: name.into(),
            open,
            ports: Vec::new(),
            always_joins: false,
            output: None,
            inputs: Vec::new(),
            threads: vec![thread.clone()],
            distributor_thread: thread,
            can_split: None,
            preparer: None,
            keeps_raw_data: false,
            coalesces: false,
            holds_merged_runs: false,
            sheds: false,
            on_failure: OnFailure::Stop,
            deadline: None,
            blocks_on: BlocksOn::Nothing,
            inherit: Inherit::Nothing,
            misses_to_replay: Vec::new(),
            numbering: None,
        }
    }

    /// The actor's preparer, if its replicas run one.
    pub(crate) fn used_preparer(&self) -> Option<&Opener> {
        self.preparer.as_ref().filter(|_| self.threads.len() > 1)
    }

    /// How to open each of the actor's engines. The first is the one that inherits from the running graph.
    pub(crate) fn openers(&self) -> impl Iterator<Item = &Opener> {
        let preparer = self.used_preparer();
        let replicas = std::iter::repeat_n(preparer.unwrap_or(&self.open), self.threads.len());
        preparer.map(|_| &self.open).into_iter().chain(replicas)
    }
}

/// What an engine may wait for outside the process. [`crate::Graph::limit_blocked_calls`] limits such waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlocksOn {
    /// The engine waits for nothing outside the process, so the graph always waits for its calls to return.
    Nothing,
    /// The engine may wait for the reader of a pipe or a terminal.
    Pipe,
    /// The engine may wait for a server. It limits that wait itself when the graph stops, so the graph limits
    /// only the calls that delay live runs.
    Server,
}

/// What an actor takes over from the actor of the same name in the previous version of the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inherit {
    /// The actor starts with a new engine and no state.
    Nothing,
    /// A new engine [takes over](crate::Engine::take_over) the old engine's state.
    State,
    /// The actor keeps the running engine.
    Engine,
}
