//! One entry of an actor's `inputs`, such as `hits` or `kinds:beam`.

use std::fmt;
use std::sync::Arc;

/// One input of an actor: an edge of the graph that comes from an actor upstream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// The name of the upstream actor, which must be listed earlier in the graph.
    pub from: Arc<str>,
    /// If set, the input takes only the items that have this routing state, such as `beam` in `kinds:beam`.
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
