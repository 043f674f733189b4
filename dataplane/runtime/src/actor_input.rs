//! One entry of an actor's `inputs`, such as `hits` or `kinds:beam`.

use std::fmt;
use std::sync::Arc;

/// An arc into an actor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// The name of the actor that the arc comes from, which must be earlier in the graph.
    pub from: Arc<str>,
    /// If set, the arc carries only the items in this state.
    pub state: Option<Arc<str>>,
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.state {
            Some(state) => write!(f, "{}:{state}", self.from),
            None => f.write_str(&self.from),
        }
    }
}
