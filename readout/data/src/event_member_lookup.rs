//! Looks up the member hits of events. Most events do not store their hits, so this is done only on request.

use std::ops::Range;

use readout_runtime::Shared;

use crate::event_batch::Row;
use crate::hit_batch::SortedFrame;
use crate::{Event, Events, Hit, SortedHit};

/// Finds the hits that make up each event. Reuse one `Members` for every batch, to avoid allocating.
#[derive(Debug, Default)]
pub struct Members {
    hits: Vec<Hit>,
    /// For each event, the indices of its members in `hits`.
    hit_ranges: Vec<Range<usize>>,
    /// The events' indices, sorted so that events found in the same [`crate::ParentHits`] are adjacent.
    by_parent: Vec<usize>,
    /// A copy of the hits of an event that owns them, or that spans more than one frame.
    copied: Vec<SortedHit>,
}

impl Members {
    /// Returns each event with its hits in time order.
    pub fn of<'a>(&'a mut self, events: &'a Events) -> impl Iterator<Item = (Event<'a>, &'a [Hit])> {
        let Self { hits, hit_ranges, by_parent, .. } = self;
        let rows = &events.rows;
        hits.clear();
        hit_ranges.clear();
        hit_ranges.resize(rows.len(), 0..0);
        by_parent.clear();
        by_parent.extend(0..rows.len());
        by_parent.sort_unstable_by_key(|&index| (rows[index].parent, index));
        for group in by_parent.chunk_by(|&a, &b| rows[a].parent == rows[b].parent) {
            if let Some(owned) = events.owned_hits(group[0]) {
                hit_ranges[group[0]] = hits.len()..hits.len() + owned.len();
                hits.extend_from_slice(owned);
            }
            let Some(parent) = events.parents.get(rows[group[0]].parent as usize) else { continue };
            let last_ns = group.iter().map(|&index| rows[index].end_ns).max().unwrap_or(0);
            let first = hits.len();
            parent.unpack_into(&(rows[group[0]].start_ns..last_ns.saturating_add(1)), hits);
            let mut from = first;
            for &index in group {
                let Row { start_ns, end_ns, .. } = rows[index];
                from += hits[from..].iter().take_while(|hit| hit.time_ns < start_ns).count();
                hit_ranges[index] =
                    from..from + hits[from..].iter().take_while(|hit| hit.time_ns <= end_ns).count();
            }
        }
        let hits: &[Hit] = hits;
        events.iter().zip(&*hit_ranges).map(|(event, range)| (event, &hits[range.clone()]))
    }

    /// Appends the hits of the event at the index `row` to `hits`, in time order.
    #[inline]
    #[doc(hidden)]
    pub fn append(events: &Events, row: usize, hits: &mut Vec<Hit>) {
        let Row { start_ns, end_ns, parent, .. } = events.rows[row];
        match events.parents.get(parent as usize) {
            Some(parent) => parent.unpack_into(&(start_ns..end_ns.saturating_add(1)), hits),
            None => hits.extend_from_slice(events.owned_hits(row).unwrap_or_default()),
        }
    }

    /// Calls `visit` with each event and its hits in time order. Unlike [`Self::of`], it does not unpack the
    /// hits, and copies them only for an event that owns them or spans frames.
    #[inline]
    #[doc(hidden)]
    pub fn for_each_packed<'a>(
        &mut self,
        events: &'a Events,
        mut visit: impl FnMut(Event<'a>, &[SortedHit]),
    ) {
        // `last_frame` caches the previous event's frame, with the index of its entry in `events.parents`.
        // `next_hit` is the index in that frame of the first hit after that event.
        let mut last_frame: Option<(u32, SortedFrame<'_>)> = None;
        let mut next_hit = 0;
        for (index, (row, event)) in events.rows.iter().zip(events.iter()).enumerate() {
            let span = event.start_ns..event.end_ns.saturating_add(1);
            let contains_event = |&(parent, sorted): &(u32, SortedFrame<'_>)| {
                parent == row.parent
                    && sorted.frame.time_ns.start <= span.start
                    && span.end <= sorted.frame.time_ns.end
            };
            let sorted_frames = || {
                events
                    .parents
                    .get(row.parent as usize)
                    .into_iter()
                    .flat_map(|parent| parent.sorted_frames(&span))
            };
            if !last_frame.as_ref().is_some_and(contains_event) {
                last_frame = sorted_frames().next().map(|sorted| (row.parent, sorted)).filter(contains_event);
                next_hit = 0;
            }
            let hits = if let Some((_, sorted)) = last_frame {
                let from = sorted.count_before(span.start, next_hit);
                next_hit = sorted.count_before(span.end, from + event.hits as usize).max(from);
                &sorted.hits[from..next_hit]
            } else {
                self.copied.clear();
                self.copied
                    .extend(events.owned_hits(index).unwrap_or_default().iter().map(SortedHit::untimed));
                for sorted in sorted_frames() {
                    self.copied.extend_from_slice(sorted.within(&span));
                }
                &self.copied
            };
            visit(event, hits);
        }
    }

    /// Calls `visit` with each member hit and the id of its event, event by event. If the batch comes
    /// unfiltered from an event finder, the noise hits between the events are visited too, with no id.
    #[doc(hidden)]
    pub fn label_hits(&mut self, events: &Shared<Events>, mut visit: impl FnMut(Hit, Option<u64>)) {
        let Some(parent) = events.parents.first().filter(|_| events.is_unfiltered) else {
            for (event, hits) in self.of(events) {
                for &hit in hits {
                    visit(hit, Some(event.id));
                }
            }
            return;
        };
        self.hits.clear();
        parent.unpack_into(&events.extent().time_ns, &mut self.hits);
        let mut remaining = events.iter().peekable();
        for &hit in &self.hits {
            while remaining.next_if(|event| event.end_ns < hit.time_ns).is_some() {}
            visit(hit, remaining.peek().filter(|event| event.start_ns <= hit.time_ns).map(|event| event.id));
        }
    }
}
