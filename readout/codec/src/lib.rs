//! Serializes batches so that they can be sent between machines. docs/formats.md gives the byte layout, which
//! shares its version number with the fleet's packet format.
//!
//! Values are in postcard's encoding. The bytes to unpack may come from anyone, so unpacking checks
//! everything that later engines assume of a batch.

mod event_columns;
mod events;
mod hits;
mod imaging;

use readout_data::{EVENTS, Event, Events, HITS, Hits, NO_ID, ParentHits, State};
use readout_imaging::engines::{IMAGES, Image, VISIBILITIES, Visibilities};
use readout_runtime::{AnyBatch, Batch, DataType, Draft, Extent, Pool, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::hits::push_checked_frame;

/// The largest timestamp that unpacking accepts. The sum of two such timestamps cannot overflow.
pub const MAX_TIME_NS: i64 = i64::MAX / 2;
/// The smallest timestamp that unpacking accepts. A trigger's window may start before the clock does.
pub const MIN_TIME_NS: i64 = -1_000_000_000;

/// The types of batch that can be packed. Frames are not among them, because decoding frames into hits on the
/// machine that received them costs less than packing them would.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "each is the data type of that name")]
pub enum BatchType {
    Hits,
    Events,
    Visibilities,
    Images,
}

impl BatchType {
    /// Returns the batch type for a data type, or `None` if that data cannot be packed.
    pub fn of(data: DataType) -> Option<Self> {
        [Self::Hits, Self::Events, Self::Visibilities, Self::Images]
            .into_iter()
            .find(|batch_type| batch_type.data() == data)
    }

    /// Returns the runtime's data type for this batch type.
    pub fn data(self) -> DataType {
        match self {
            Self::Hits => HITS,
            Self::Events => EVENTS,
            Self::Visibilities => VISIBILITIES,
            Self::Images => IMAGES,
        }
    }
}

/// The versions of the layout that can be unpacked. [`pack`] writes the newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    /// Events have no ids.
    Version1,
    /// Each event ends with its id, written as the difference from the previous event's id.
    Version2,
    /// The events are followed by their added columns, the hits that they own, and the batch's gaps.
    Version3,
    /// Visibilities have their w, and an observation lists the corrections that it lacks.
    Version4,
}

/// Which hits are sent together with events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Escort {
    /// No hits, for a receiver that needs only the events' own columns.
    None,
    /// The hits that are members of the events.
    #[default]
    Members,
    /// All hits, including the noise between the events.
    All,
}

/// Serializes a batch onto the end of `out`. If `state` is given, only the events in that state are included.
///
/// # Panics
///
/// If the batch's type is not a [`BatchType`].
pub fn pack(batch: &AnyBatch, state: Option<State>, escort: Escort, out: &mut Vec<u8>) {
    put_extent(batch.extent(), out);
    if let Some(hits) = batch.downcast() {
        hits::pack(hits, out);
    } else if let Some(events) = batch.downcast() {
        events::pack(events, state, escort, out);
    } else if let Some(visibilities) = batch.downcast::<Visibilities>() {
        imaging::pack_visibilities(visibilities, out);
    } else {
        let image = batch.downcast::<Image>().expect("the plan has checked that this type can be packed");
        imaging::pack_image(image, out);
    }
}

/// Rebuilds batches from the bytes that [`pack`] wrote.
pub struct Unpacker {
    hits: Pool<Hits>,
    parents: Pool<ParentHits>,
    events: Pool<Events>,
    visibilities: Pool<Visibilities>,
    images: Pool<Image>,
}

impl Default for Unpacker {
    fn default() -> Self {
        Self {
            hits: Pool::new(0),
            parents: Pool::new(0),
            events: Pool::new(0),
            visibilities: Pool::new(0),
            images: Pool::new(0),
        }
    }
}

impl Unpacker {
    /// Reads one batch from the front of `bytes`, and advances `bytes` past it.
    pub fn unpack(&mut self, batch_type: BatchType, layout: Layout, bytes: &mut &[u8]) -> Result<AnyBatch> {
        let Self { hits, parents, events, visibilities, images } = self;
        Ok(match batch_type {
            BatchType::Hits => unpack_from_pool(hits, bytes, hits::unpack)?.into(),
            BatchType::Events => unpack_from_pool(events, bytes, |draft, bytes| {
                events::unpack(draft, layout, bytes, parents, hits)
            })?
            .into(),
            BatchType::Visibilities => unpack_from_pool(visibilities, bytes, |draft, bytes| {
                imaging::unpack_visibilities(draft, layout, bytes)
            })?
            .into(),
            BatchType::Images => {
                unpack_from_pool(images, bytes, |draft, bytes| imaging::unpack_image(draft, layout, bytes))?
                    .into()
            }
        })
    }

    /// Returns a copy of a batch of events with new ids. `new_id` receives each event's old id, if it has
    /// one. A batch of any other type is returned unchanged.
    pub fn renumber(
        &mut self,
        batch: AnyBatch,
        mut new_id: impl FnMut(Option<u64>) -> Result<u64>,
    ) -> Result<AnyBatch> {
        let Some(events) = batch.downcast::<Events>() else { return Ok(batch) };
        let mut copy = self.copy_without_events(events);
        for mut event in events.iter() {
            event.id = new_id(Some(event.id).filter(|&id| id != NO_ID))?;
            copy.push(event);
        }
        Ok(copy.share().into())
    }

    /// Returns a copy of a batch of events, with the `NEAR_GAP` flag set on each event that overlaps
    /// `time_ns`. A batch of any other type is returned unchanged.
    pub fn flag_near_gap(&mut self, batch: AnyBatch, time_ns: &std::ops::Range<i64>) -> AnyBatch {
        let Some(events) = batch.downcast::<Events>() else { return batch };
        let mut copy = self.copy_without_events(events);
        for mut event in events.iter() {
            if time_ns.start <= event.end_ns && event.start_ns < time_ns.end {
                event.flags |= Event::NEAR_GAP;
            }
            copy.push(event);
        }
        copy.share().into()
    }

    /// Returns a batch with the extent (time range and counts) and the parent hits of `events`, but no
    /// events.
    fn copy_without_events(&mut self, events: &Shared<Events>) -> Draft<Events> {
        let mut copy = self.events.draft();
        copy.extent_mut().clone_from(events.extent());
        copy.parents.extend_from_slice(&events.parents);
        copy.is_unfiltered = events.is_unfiltered;
        copy
    }
}

/// Takes a batch from `pool`, reads its extent (time range and counts) from `bytes`, and calls `unpack` to
/// read its content.
fn unpack_from_pool<T: Batch + Default>(
    pool: &mut Pool<T>,
    bytes: &mut &[u8],
    unpack: impl FnOnce(&mut Draft<T>, &mut &[u8]) -> Result,
) -> Result<Shared<T>> {
    let mut draft = pool.draft();
    *draft.extent_mut() = take_extent(bytes)?;
    unpack(&mut draft, bytes).map(|()| draft.share())
}

/// Serializes a batch's extent (its time range and counts) onto the end of `out`.
pub fn put_extent(extent: &Extent, out: &mut Vec<u8>) {
    // The arrival time is not sent, because it would mean nothing on another host's clock. Gaps are
    // sent with events, and follow from the frames of hits.
    let Extent { time_ns, frames, hits, dropped_frames, dropped_hits, .. } = extent;
    put(&(time_ns.start, time_ns.end, [frames, hits, dropped_frames, dropped_hits]), out);
}

/// Reads and validates a batch's extent (its time range and counts) from the front of `bytes`, and advances
/// `bytes` past it.
pub fn take_extent(bytes: &mut &[u8]) -> Result<Extent> {
    let (start_ns, end_ns, counts): (i64, i64, [u64; 4]) = take(bytes)?;
    checked_extent(start_ns..end_ns, counts)
}

/// Returns an extent that has come from outside, if it is possible. The counts are those of frames and hits,
/// and then those of dropped frames and hits.
pub fn checked_extent(time_ns: std::ops::Range<i64>, counts: [u64; 4]) -> Result<Extent> {
    check(
        [MIN_TIME_NS, time_ns.start, time_ns.end, MAX_TIME_NS].is_sorted(),
        "its stretch of time is impossible",
    )?;
    check(counts.iter().all(|&count| count < 1 << 48), "its counts are impossible")?;
    let [frames, hits, dropped_frames, dropped_hits] = counts;
    Ok(Extent { time_ns, frames, hits, dropped_frames, dropped_hits, ..Extent::default() })
}

/// Serializes a value onto the end of `out`.
pub fn put<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out))
        .expect("a vector has room, and all lengths are known");
}

/// Reads a value from the front of `bytes`, and advances `bytes` past it.
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| "it is cut short or garbled")?;
    *bytes = rest;
    Ok(value)
}

fn check(is_valid: bool, why: &str) -> Result {
    if is_valid { Ok(()) } else { Err(why.into()) }
}

#[cfg(test)]
mod tests;
