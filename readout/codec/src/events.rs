//! Packs and unpacks a batch of events. Any hits that are sent with the events are packed before them.

use readout_data::{Event, Events, Hits, NO_ID, ParentHits, State};
use readout_runtime::{Draft, Pool, Result, Shared};

use super::{Escort, Layout, check, event_columns, hits, put, put_extent, take, unpack_from_pool};

/// The most batches of hits that may come with one batch of events. The limit is needed because an empty
/// batch takes a few bytes to send, but far more memory to hold.
const MAX_HIT_BATCHES: usize = 1 << 15;

/// The energy, position and multiplicity of an event that has been measured.
type Measures = Option<([f32; 3], u32)>;

/// The packed fields of one event, except its id: the time since the previous event's start, and the event's
/// length; then its charge, number of hits, flags, index of its parent hits, [`Measures`] and state.
type PackedEvent<'a> = ([u64; 2], u64, u32, u32, u32, Measures, Option<&'a str>);

pub fn pack(events: &Shared<Events>, state: Option<State>, escort: Escort, out: &mut Vec<u8>) {
    let rows = || events.rows().filter(|(event, _)| state.is_none_or(|state| state == event.state));
    let is_unfiltered = events.is_unfiltered && state.is_none() && escort == Escort::All;
    let parents = if escort == Escort::None { &[][..] } else { &events.parents };
    put(&(is_unfiltered, parents.len()), out);
    for (index, parent) in (0..).zip(parents) {
        // Each event's start, paired with the latest end of any event so far, because merged events may
        // overlap.
        let rows_of_parent = rows().filter(|&(_, parent)| parent == index);
        let spans = Vec::from_iter(rows_of_parent.scan(i64::MIN, |end_ns, (event, _)| {
            *end_ns = event.end_ns.max(*end_ns);
            Some((event.start_ns, *end_ns))
        }));
        let is_member = |time_ns| {
            let begun = &spans[..spans.partition_point(|&(start_ns, _)| start_ns <= time_ns)];
            begun.last().is_some_and(|&(_, end_ns)| time_ns <= end_ns)
        };
        let time_ns = &events.extent().time_ns;
        let end_ns = spans.last().map_or(0, |last| last.1);
        let span_ns = time_ns.start..time_ns.end.max(end_ns.saturating_add(1));
        let hit_batches = if is_unfiltered || !spans.is_empty() { &parent.batches[..] } else { &[] };
        put(&hit_batches.len(), out);
        for hit_batch in hit_batches {
            put_extent(hit_batch.extent(), out);
            hits::pack_selected(hit_batch, &span_ns, |time_ns| is_unfiltered || is_member(time_ns), out);
        }
    }

    put(&rows().count(), out);
    let mut last_id = 0;
    let mut last_ns = events.extent().time_ns.start;
    for (event, parent) in rows() {
        let Event { start_ns, end_ns, charge, hits, flags, energy_gev, x, y, multiplicity, state, .. } =
            event;
        let parent = parent.min(events.parents.len() as u32);
        let times_ns = [start_ns - std::mem::replace(&mut last_ns, start_ns), end_ns - start_ns];
        let is_measured = multiplicity > 0 || ![energy_gev, x, y].into_iter().all(f32::is_nan);
        let measures: Measures = is_measured.then_some(([energy_gev, x, y], multiplicity));
        let state = (state != State::NONE).then(|| state.as_str());
        put(&(times_ns.map(i64::cast_unsigned), charge, hits, flags, parent, measures, state), out);
        put(&event.id.wrapping_sub(std::mem::replace(&mut last_id, event.id)).cast_signed(), out);
    }
    let is_sent = |&row: &usize| state.is_none_or(|state| state == events.get(row).state);
    event_columns::pack(events, (0..events.len()).filter(is_sent), escort != Escort::None, out);
}

pub fn unpack(
    events: &mut Draft<Events>,
    layout: Layout,
    bytes: &mut &[u8],
    parents: &mut Pool<ParentHits>,
    hit_batches: &mut Pool<Hits>,
) -> Result {
    let (is_unfiltered, count): (bool, usize) = take(bytes)?;
    let mut batches = count;
    for _ in 0..count {
        let mut parent = parents.draft();
        let count = take::<usize>(bytes)?;
        batches = batches.saturating_add(count);
        check(batches <= MAX_HIT_BATCHES, "too many batches of hits come with its events")?;
        for _ in 0..count {
            parent.batches.push(unpack_from_pool(hit_batches, bytes, hits::unpack)?);
        }
        events.parents.push(parent.share());
    }
    events.is_unfiltered = is_unfiltered;

    let mut remaining_ns = events.extent_mut().time_ns.clone();
    let mut last_state = State::NONE;
    let mut last_id = 0_u64;
    for _ in 0..take::<u32>(bytes)? {
        let ([delay_ns, span_ns], charge, hits, flags, parent, measures, state): PackedEvent<'_> =
            take(bytes)?;
        let start_ns = remaining_ns.start.saturating_add_unsigned(delay_ns);
        check(start_ns < remaining_ns.end, "an event is out of place")?;
        remaining_ns.start = start_ns;
        let mut event = Event::new(start_ns, start_ns.saturating_add_unsigned(span_ns), hits, charge);
        let ([energy_gev, x, y], multiplicity) = measures.unwrap_or(([f32::NAN; 3], 0));
        event.energy_gev = energy_gev;
        event.x = x;
        event.y = y;
        event.multiplicity = multiplicity;
        if let Some(name) = state.filter(|&name| name != last_state.as_str()) {
            last_state = readout_api::declare_states("state", [name])?[0];
        }
        event.flags = flags;
        event.state = if state.is_some() { last_state } else { State::NONE };
        last_id = match layout {
            Layout::Version1 => NO_ID,
            _ => last_id.wrapping_add_signed(take(bytes)?),
        };
        event.id = last_id;
        events.push_row(event, parent.min(count as u32));
    }
    if layout >= Layout::Version3 { event_columns::unpack(events, bytes) } else { Ok(()) }
}
