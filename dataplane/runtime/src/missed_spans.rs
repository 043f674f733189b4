//! The spans of a run that an engine did not see, because it was too slow and they were dropped, or because
//! the engine was down.

use crate::{AnyBatch, Extent};

/// A span of a run that an actor's engine did not see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missed {
    /// The name of the [`Input`](crate::Input) whose full ring dropped the data. `None` if the engine was
    /// down.
    pub input: Option<String>,
    /// Whether the data bypassed the engine, and so was not lost.
    pub bypassed: bool,
    /// The span's times, and the frames and hits that were dropped in it.
    pub extent: Extent,
    /// The number of items that were missed.
    pub items: u64,
}

impl Missed {
    /// Describes one missed batch. If a routing `state` is given, only the items in that state are counted.
    pub(crate) fn of(batch: &AnyBatch, state: Option<&str>) -> Self {
        Self { input: None, bypassed: false, extent: batch.extent().dropped(), items: batch.count(state) }
    }

    /// Extends this span to include `next`, which must directly follow it.
    pub(crate) fn extend(&mut self, next: &Self) {
        self.extent.time_ns.end = next.extent.time_ns.end;
        self.extent.add(&next.extent);
        self.items += next.items;
    }

    /// Finds the span that contains `time_ns`. `spans` must be in time order.
    pub(crate) fn find(spans: &[Self], time_ns: i64) -> Option<&Self> {
        let next = spans.get(spans.partition_point(|missed| missed.extent.time_ns.end <= time_ns));
        next.filter(|missed| missed.extent.time_ns.start <= time_ns)
    }
}
