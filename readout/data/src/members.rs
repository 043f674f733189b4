//! The hits of events, which are looked for only when someone asks.

use std::ops::Range;

use readout_runtime::Shared;

use super::events::Row;
use super::{Event, Events, Hit, SortedHit};
use crate::sorted_hits::Train;

/// Finds the member hits of events. Keep one from batch to batch, and it will not allocate.
#[derive(Debug, Default)]
pub struct Members {
    hits: Vec<Hit>,
    /// For each event, where its hits are.
    places: Vec<Range<usize>>,
    /// The events' indices, by origin.
    order: Vec<usize>,
    /// Those of an event that lies in more than one frame.
    joined: Vec<SortedHit>,
}

impl Members {
    /// Each event with its hits in time order.
    pub fn of<'a>(&'a mut self, events: &'a Events) -> impl Iterator<Item = (Event<'a>, &'a [Hit])> {
        let Self { hits, places, order, .. } = self;
        let rows = &events.rows;
        hits.clear();
        places.clear();
        places.resize(rows.len(), 0..0);
        order.clear();
        order.extend(0..rows.len());
        order.sort_unstable_by_key(|&index| (rows[index].parent, index));
        for group in order.chunk_by(|&a, &b| rows[a].parent == rows[b].parent) {
            let Some(parent) = events.parents.get(rows[group[0]].parent as usize) else { continue };
            let last_ns = group.iter().map(|&index| rows[index].end_ns).max().unwrap_or(0);
            let first = hits.len();
            parent.gather(&(rows[group[0]].start_ns..last_ns.saturating_add(1)), hits);
            let mut from = first;
            for &index in group {
                let Row { start_ns, end_ns, .. } = rows[index];
                from += hits[from..].iter().take_while(|hit| hit.time_ns < start_ns).count();
                places[index] =
                    from..from + hits[from..].iter().take_while(|hit| hit.time_ns <= end_ns).count();
            }
        }
        let hits: &[Hit] = hits;
        events.iter().zip(&*places).map(|(event, place)| (event, &hits[place.clone()]))
    }

    /// Visits each event with its pulses, which are those that [`Self::of`] gives as hits, but are not
    /// copied.
    #[inline]
    pub fn for_each_packed<'a>(
        &mut self,
        events: &'a Events,
        mut visit: impl FnMut(Event<'a>, &[SortedHit]),
    ) {
        // The origin and the frame of the event before, and where its pulses ended.
        let mut last: Option<(u32, Train<'_>)> = None;
        let mut next = 0;
        for (row, event) in events.rows.iter().zip(events.iter()) {
            let span = event.start_ns..event.end_ns.saturating_add(1);
            let holds = |&(parent, train): &(u32, Train<'_>)| {
                parent == row.parent
                    && train.frame.time_ns.start <= span.start
                    && span.end <= train.frame.time_ns.end
            };
            let trains = || {
                events.parents.get(row.parent as usize).into_iter().flat_map(|parent| parent.trains(&span))
            };
            if !last.as_ref().is_some_and(holds) {
                (last, next) = (trains().next().map(|train| (row.parent, train)).filter(holds), 0);
            }
            let pulses = if let Some((_, train)) = last {
                let from = train.before(span.start, next);
                next = train.before(span.end, from + event.hits as usize).max(from);
                &train.pulses[from..next]
            } else {
                self.joined.clear();
                trains().for_each(|train| self.joined.extend_from_slice(train.within(&span)));
                &self.joined
            };
            visit(event, pulses);
        }
    }

    /// Visits hits with the id of their event, event by event. Between the events that come straight
    /// from a finder it also visits the noise.
    pub fn label_hits(&mut self, events: &Shared<Events>, mut visit: impl FnMut(Hit, Option<u64>)) {
        let Some(parent) = events.parents.first().filter(|_| events.is_unfiltered) else {
            for (event, hits) in self.of(events) {
                hits.iter().for_each(|&hit| visit(hit, Some(event.id)));
            }
            return;
        };
        self.hits.clear();
        parent.gather(&events.extent().time_ns, &mut self.hits);
        let mut rest = events.iter().peekable();
        for &hit in &self.hits {
            while rest.next_if(|event| event.end_ns < hit.time_ns).is_some() {}
            visit(hit, rest.peek().filter(|event| event.start_ns <= hit.time_ns).map(|event| event.id));
        }
    }
}
