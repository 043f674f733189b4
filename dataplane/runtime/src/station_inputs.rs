//! The input side of a station. It reads one ring, merges several in a junction, or collects the output of an
//! actor's replicas.

use crate::input_junction::Junction;
use crate::reconfigure::HandoffSlot;
use crate::replicas::Collector;
use crate::ring::{Message, Receiver};

/// Where a station reads its messages.
pub(crate) enum Inputs {
    Direct(Box<Receiver>),
    Junction(Vec<Receiver>, Box<Junction>),
    Collector(Collector),
}

impl Inputs {
    /// The most messages that are waiting in any ring from another actor.
    pub fn waiting(&self) -> u64 {
        match self {
            Self::Direct(receiver) => receiver.meter.waiting(),
            Self::Junction(receivers, _) => {
                receivers.iter().map(|receiver| receiver.meter.waiting()).max().unwrap_or(0)
            }
            Self::Collector(_) => 0,
        }
    }

    /// Returns the next message, if one is ready. A junction uses `handoff` to learn whether the next version
    /// of the graph will take over its queued input.
    #[inline]
    pub fn next(&mut self, handoff: &HandoffSlot<Box<Junction>>) -> Option<Message> {
        match self {
            Self::Direct(receiver) => receiver.pop(),
            Self::Junction(receivers, junction) => junction.next(receivers, handoff),
            Self::Collector(collector) => collector.next(),
        }
    }
}
