//! The way into a station: one arc, a junction of several, or the arcs back from replicas.

use crate::junction::Junction;
use crate::reconfigure::Handoff;
use crate::ring::{Message, Receiver};

pub(crate) enum Inlet {
    Direct(Box<Receiver>),
    Junction(Vec<Receiver>, Box<Junction>),
    Collector(Collector),
}

impl Inlet {
    #[inline]
    pub fn next(&mut self, handoff: &Handoff) -> Option<Message> {
        match self {
            Self::Direct(receiver) => receiver.pop(),
            Self::Junction(receivers, junction) => junction.next(receivers, handoff),
            Self::Collector(collector) => collector.next(),
        }
    }
}

/// Takes replicas' output in the order in which their input was dealt.
pub(crate) struct Collector {
    replicas: Vec<Receiver>,
    current: usize,
    /// How many replicas, from the current one on, have passed on a message that all of them were sent.
    arrived: usize,
}

impl Collector {
    pub fn new(replicas: Vec<Receiver>) -> Self {
        Self { replicas, current: 0, arrived: 0 }
    }

    fn next(&mut self) -> Option<Message> {
        let count = self.replicas.len();
        loop {
            match self.replicas[(self.current + self.arrived) % count].pop()? {
                Message::Turn(next) => self.current = next,
                data @ Message::Data(_) => return Some(data),
                control => {
                    self.arrived = (self.arrived + 1) % count;
                    if self.arrived == 0 {
                        return Some(control);
                    }
                }
            }
        }
    }
}
