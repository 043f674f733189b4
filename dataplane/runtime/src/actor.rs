//! The description of an actor, from which a graph builds its stations.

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
    /// The type of data that each port takes. With one port, all the inputs are merged. With several, each
    /// port takes one input.
    pub ports: Vec<DataType>,
    /// The type of the actor's output, if it has any.
    pub output: Option<DataType>,
    /// The arcs into the actor. A source has none.
    pub inputs: Vec<Input>,
    /// The thread of each replica.
    pub threads: Vec<Thread>,
    /// The thread that distributes batches to the replicas and collects their output, if there are several.
    pub distributor_thread: Thread,
    /// Restricts where the stream may move from one replica to the next. `None` allows it after any batch.
    pub can_split: Option<CanSplit>,
    /// Whether to combine waiting batches into one, because each call to the engine is expensive.
    pub coalesces: bool,
    /// Whether the actor misses live data when it falls behind, rather than delay the actors upstream.
    pub sheds: bool,
    /// What happens after the engine returns an error or panics.
    pub on_failure: OnFailure,
    /// A call to the engine that takes this long has hung. With `None`, the watchdog sets no such limit.
    pub deadline: Option<Duration>,
    /// What a call to the engine may wait for indefinitely.
    pub blocks_on: BlocksOn,
    /// What the actor takes over, when the graph changes, from the running actor of the same name.
    pub inherit: Inherit,
    /// In a replay, what the actor missed in the original run and must miss again, in time order.
    pub misses_to_replay: Vec<Missed>,
    /// How the items that the actor creates get their ids. `None` if it creates none.
    pub numbering: Option<Numbering>,
}

impl Actor {
    /// An actor with one replica, whose failure stops the graph.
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

/// What an engine may wait for outside the process. [`crate::Graph::limit_blocked_calls`] limits such waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlocksOn {
    /// The graph always waits for the engine's calls to return.
    Nothing,
    /// The reader of a pipe or a terminal.
    Pipe,
    /// A server. The engine limits its own wait when the graph stops, so the graph limits only the calls that
    /// delay live runs.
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
