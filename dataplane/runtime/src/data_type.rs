//! The types of data that pass between actors, and how batches of each type are spliced: cut at given times,
//! and merged in time order.

use std::ops::Range;
use std::sync::Arc;

use crate::batch::{AnyDraft, Slot};
use crate::batch_pool::AnyPool;
use crate::{AnyBatch, Batch, Extent, Shared};

/// A batch of items that each have a time.
pub trait Data: Batch + Default {
    /// The name of the items, such as `hits`.
    const NAME: &'static str;
    /// Whether a batch of this type can be cut only between frames.
    const WHOLE_FRAMES: bool = false;
    /// Whether the items matter only as the sum of a run. Time then only orders the batches, so in a merge
    /// the time that an input does not cover is no gap.
    const IS_SUMMED: bool = false;

    /// Fills an empty batch with the items of `inputs`, in time order.
    fn splice(&mut self, inputs: &[SpliceInput]);
}

/// What one input contributes to a merged batch: its data for the span of time that is being merged.
pub struct SpliceInput {
    pub(crate) state: Option<Arc<str>>,
    pub(crate) pieces: Vec<(AnyBatch, Range<i64>)>,
}

impl SpliceInput {
    /// The routing state that an item must have to be taken from this input. `None` selects every item.
    pub fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// The input's batches in order, each with the range of times to take from it. A range starts at
    /// `i64::MIN` if the batch's beginning is not cut off, and ends at `i64::MAX` if its end is not.
    pub fn pieces<T: Batch>(&self) -> impl Iterator<Item = (&Shared<T>, &Range<i64>)> {
        self.pieces_after(i64::MIN)
    }

    /// Like [`pieces`](Self::pieces), but only the batches that end after `time_ns`.
    pub fn pieces_after<T: Batch>(&self, time_ns: i64) -> impl Iterator<Item = (&Shared<T>, &Range<i64>)> {
        let first = self.pieces.partition_point(|(batch, _)| batch.extent().time_ns.end <= time_ns);
        self.pieces[first..].iter().filter_map(|(batch, wanted)| Some((batch.downcast()?, wanted)))
    }
}

/// Describes a [`Data`] type at run time.
#[derive(Clone, Copy, Debug)]
pub struct DataType {
    /// The name of the items, such as `hits`.
    pub name: &'static str,
    /// See [`Data::IS_SUMMED`].
    pub is_summed: bool,
    pub(crate) whole_frames: bool,
    pub(crate) splice: fn(AnyDraft, &[SpliceInput]) -> AnyBatch,
    new_slot: fn() -> Arc<Slot>,
}

impl PartialEq for DataType {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl DataType {
    /// Describes the type `T`.
    pub const fn of<T: Data>() -> Self {
        let splice = |draft: AnyDraft, inputs: &[SpliceInput]| {
            let mut draft = draft.typed::<T>();
            draft.splice(inputs);
            draft.share().0
        };
        Self {
            name: T::NAME,
            is_summed: T::IS_SUMMED,
            whole_frames: T::WHOLE_FRAMES,
            splice,
            new_slot: Slot::of::<T>,
        }
    }

    pub(crate) fn pool(&self, size: usize) -> AnyPool {
        AnyPool::new(size, self.new_slot)
    }
}

/// Merges batches in time order outside a graph, in the same way that a graph merges an actor's inputs.
pub struct Splicer {
    data: DataType,
    pool: AnyPool,
}

impl Splicer {
    /// Creates a splicer for batches of type `data`.
    pub fn new(data: DataType) -> Self {
        Self { data, pool: data.pool(0) }
    }

    /// Merges all the batches of all the inputs into one. With no inputs, the result is an empty batch.
    pub fn splice(&mut self, extent: Extent, inputs: Vec<Vec<AnyBatch>>) -> AnyBatch {
        let mut whole_inputs = Vec::with_capacity(inputs.len());
        for batches in inputs {
            let pieces = batches.into_iter().map(|batch| (batch, i64::MIN..i64::MAX)).collect();
            whole_inputs.push(SpliceInput { state: None, pieces });
        }
        let mut draft = self.pool.draft();
        *draft.extent_mut() = extent;
        (self.data.splice)(draft, &whole_inputs)
    }
}

/// The input of an engine with several ports: a batch for each port, all covering the same span of time.
#[derive(Default)]
pub struct Joined(pub(crate) Vec<AnyBatch>);

impl Joined {
    /// The batch at port `index`, or `None` if that port does not take a `T`.
    pub fn port<T: Batch>(&self, index: usize) -> Option<&Shared<T>> {
        self.0.get(index)?.downcast()
    }
}

impl Batch for Joined {
    fn clear(&mut self) {
        self.0.clear();
    }

    fn count(&self, state: Option<&str>) -> u64 {
        self.0.first().map_or(0, |first| first.count(state))
    }
}
