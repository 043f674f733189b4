//! Batches as bytes, to go between machines. docs/formats.md gives the layout, whose version is the packet's.
//!
//! Values are in postcard's encoding. What is unpacked may come from anyone, so it is checked until it is as
//! sound as what an engine of ours would give.

mod events;
mod hits;
mod imaging;

use readout_data::{EVENTS, Event, Events, HITS, Hits, NO_ID, ParentHits, State};
use readout_imaging::engines::{IMAGES, Image, VISIBILITIES, Visibilities};
use readout_runtime::{AnyBatch, Batch, DataType, Draft, Extent, Pool, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// No time is later than this, so that no sum of two overflows.
const MAX_TIME_NS: i64 = i64::MAX / 2;

/// The types that can be packed. Frames cannot: decoding them where they lie costs less than packing them
/// would.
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
    /// The one for a data type, if there is one.
    pub fn of(data: DataType) -> Option<Self> {
        [Self::Hits, Self::Events, Self::Visibilities, Self::Images]
            .into_iter()
            .find(|own| own.data() == data)
    }

    /// The data type.
    pub fn data(self) -> DataType {
        match self {
            Self::Hits => HITS,
            Self::Events => EVENTS,
            Self::Visibilities => VISIBILITIES,
            Self::Images => IMAGES,
        }
    }
}

/// The layouts that can be unpacked. [`pack`] writes the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Events have no ids.
    Version1,
    /// Each event ends on its id, as the difference from that of the one before.
    Version2,
}

/// Which hits go along with events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Escort {
    /// None, for a receiver that wants only the events' own columns.
    None,
    /// Their members.
    #[default]
    Members,
    /// The noise between them too.
    All,
}

/// Appends a batch. Of events it takes only those in `state`, if there is one.
///
/// # Panics
/// If the batch is no [`BatchType`].
pub fn pack(batch: &AnyBatch, state: Option<State>, escort: Escort, out: &mut Vec<u8>) {
    put_extent(batch.extent(), out);
    if let Some(hits) = batch.downcast() {
        hits::pack(hits, out);
    } else if let Some(events) = batch.downcast() {
        events::pack(events, state, escort, out);
    } else if let Some(visibilities) = batch.downcast::<Visibilities>() {
        put(&**visibilities, out);
    } else {
        put(&**batch.downcast::<Image>().expect("the plan saw that it is freight"), out);
    }
}

/// Makes batches of what [`pack`] wrote.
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
    /// Takes one batch off the front of `bytes`.
    pub fn unpack(&mut self, freight: BatchType, layout: Layout, bytes: &mut &[u8]) -> Result<AnyBatch> {
        let Self { hits, parents, events, visibilities, images } = self;
        Ok(match freight {
            BatchType::Hits => fill(hits, bytes, hits::unpack)?.into(),
            BatchType::Events => {
                fill(events, bytes, |draft, bytes| events::unpack(draft, layout, bytes, parents, hits))?
                    .into()
            }
            BatchType::Visibilities => fill(visibilities, bytes, imaging::unpack_visibilities)?.into(),
            BatchType::Images => fill(images, bytes, imaging::unpack_image)?.into(),
        })
    }

    /// A copy of a batch in which each event has the id that `new_id` gives for its own, if it has one. A
    /// batch of anything else is returned as it is.
    pub fn renumber(
        &mut self,
        batch: AnyBatch,
        mut new_id: impl FnMut(Option<u64>) -> Result<u64>,
    ) -> Result<AnyBatch> {
        let Some(events) = batch.downcast::<Events>() else { return Ok(batch) };
        let mut copy = self.blank_copy(events);
        for (mut event, parent) in events.rows() {
            event.id = new_id(Some(event.id).filter(|&id| id != NO_ID))?;
            copy.push_row(event, parent);
        }
        Ok(copy.share().into())
    }

    /// Likewise a copy in which the events that reach into `time_ns` are flagged as near a gap.
    pub fn flag_near_gap(&mut self, batch: AnyBatch, time_ns: &std::ops::Range<i64>) -> AnyBatch {
        let Some(events) = batch.downcast::<Events>() else { return batch };
        let mut copy = self.blank_copy(events);
        for (mut event, parent) in events.rows() {
            if time_ns.start <= event.end_ns && event.start_ns < time_ns.end {
                event.flags |= Event::NEAR_GAP;
            }
            copy.push_row(event, parent);
        }
        copy.share().into()
    }

    fn blank_copy(&mut self, events: &Shared<Events>) -> Draft<Events> {
        let mut copy = self.events.draft();
        copy.extent_mut().clone_from(events.extent());
        copy.parents.extend_from_slice(&events.parents);
        copy.is_unfiltered = events.is_unfiltered;
        copy
    }
}

fn fill<T: Batch + Default>(
    pool: &mut Pool<T>,
    bytes: &mut &[u8],
    unpack: impl FnOnce(&mut Draft<T>, &mut &[u8]) -> Result,
) -> Result<Shared<T>> {
    let mut draft = pool.draft();
    *draft.extent_mut() = take_extent(bytes)?;
    unpack(&mut draft, bytes).map(|()| draft.share())
}

/// Appends an extent.
pub fn put_extent(extent: &Extent, out: &mut Vec<u8>) {
    // The time of arrival would mean nothing on another host's clock.
    let Extent { time_ns, frames, hits, dropped_frames, dropped_hits, arrived: _ } = extent;
    put(&(time_ns.start, time_ns.end, [frames, hits, dropped_frames, dropped_hits]), out);
}

/// Takes one off the front of `bytes`.
pub fn take_extent(bytes: &mut &[u8]) -> Result<Extent> {
    let (start_ns, end_ns, counts): (i64, i64, [u64; 4]) = take(bytes)?;
    check([0, start_ns, end_ns, MAX_TIME_NS].is_sorted(), "its stretch of time is impossible")?;
    check(counts.iter().all(|&count| count < 1 << 48), "its counts are impossible")?;
    let [frames, hits, dropped_frames, dropped_hits] = counts;
    Ok(Extent { time_ns: start_ns..end_ns, frames, hits, dropped_frames, dropped_hits, arrived: None })
}

/// Appends a value.
pub fn put<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out))
        .expect("a vector has room, and all lengths are known");
}

/// Takes one off the front of `bytes`.
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| "it is cut short or garbled")?;
    *bytes = rest;
    Ok(value)
}

fn check(is_sound: bool, why: &str) -> Result {
    if is_sound { Ok(()) } else { Err(why.into()) }
}

#[cfg(test)]
mod tests;
