//! Events, with the hits that they were found in.

use std::ops::Range;

use readout_runtime::{Batch, Shared};

use super::{Event, Hit, Hits};

/// The events that start within a stretch of time, in order.
pub struct Events {
    pub(crate) events: Vec<Event>,
    /// The stretch. No event reaches beyond it, and the next batch's begins where it ends.
    pub(crate) time_ns: Range<i64>,
    /// Every batch with hits in it.
    pub(crate) sources: Vec<Shared<Hits>>,
}

impl Events {
    /// The name of this kind of data.
    pub const NAME: &str = "events";

    /// The events.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Every hit of the stretch in time order, with the index of its event, or `None` if it is noise.
    /// The hits are sorted in `scratch`, which is worth keeping from call to call.
    pub fn label<'a>(&'a self, scratch: &'a mut Vec<Hit>) -> impl Iterator<Item = (Hit, Option<usize>)> {
        self.sort_into(scratch);
        let mut index = 0;
        scratch.iter().map(move |&hit| {
            while self.events.get(index).is_some_and(|event| event.end_ns < hit.time_ns) {
                index += 1;
            }
            (hit, self.events.get(index).filter(|event| event.start_ns <= hit.time_ns).map(|_| index))
        })
    }

    /// Each event with its member hits in time order. `scratch` is as for [`Self::label`].
    pub fn with_hits<'a>(
        &'a self,
        scratch: &'a mut Vec<Hit>,
    ) -> impl Iterator<Item = (&'a Event, &'a [Hit])> {
        self.sort_into(scratch);
        let hits: &[Hit] = scratch;
        self.events.iter().map(move |event| {
            let first = hits.partition_point(|hit| hit.time_ns < event.start_ns);
            (event, &hits[first..first + event.hits as usize])
        })
    }

    fn sort_into(&self, hits: &mut Vec<Hit>) {
        hits.clear();
        self.sources.iter().for_each(|source| hits.extend(source.within(self.time_ns.clone())));
        hits.sort_unstable();
    }
}

impl Default for Events {
    fn default() -> Self {
        // Enough for a full batch of five-hit showers. Pages that are never written cost nothing.
        Self { events: Vec::with_capacity(1 << 14), time_ns: 0..0, sources: Vec::with_capacity(32) }
    }
}

impl Batch for Events {
    fn clear(&mut self) {
        self.events.clear();
        self.sources.clear();
    }

    fn is_empty(&self) -> bool {
        self.events.is_empty() && self.sources.is_empty()
    }
}
