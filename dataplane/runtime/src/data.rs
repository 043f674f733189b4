//! The types of data on arcs, and what a junction needs in order to cut and merge them.

use std::ops::Range;
use std::sync::Arc;

use crate::batch::{AnyDraft, Slot};
use crate::pool::AnyPool;
use crate::{AnyBatch, Batch, Extent, Shared};

/// A batch of items that each have a time.
pub trait Data: Batch + Default {
    /// What the items are called.
    const NAME: &'static str;
    /// Whether it can be cut only between frames.
    const WHOLE_FRAMES: bool = false;

    /// Fills an empty batch with the items of `lanes`, in time order.
    fn splice(&mut self, lanes: &[SpliceInput]);
}

/// What one input has for one stretch of time.
pub struct SpliceInput {
    pub(crate) state: Option<Arc<str>>,
    pub(crate) pieces: Vec<(AnyBatch, Range<i64>)>,
}

impl SpliceInput {
    /// The state of the items that are wanted, unless all are.
    pub fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// Batches in order, each with the times that are wanted of it. An end that is not cut is unbounded.
    pub fn pieces<T: Batch>(&self) -> impl Iterator<Item = (&Shared<T>, &Range<i64>)> {
        self.pieces_after(i64::MIN)
    }

    /// Those of them that reach beyond `time_ns`.
    pub fn pieces_after<T: Batch>(&self, time_ns: i64) -> impl Iterator<Item = (&Shared<T>, &Range<i64>)> {
        let first = self.pieces.partition_point(|(batch, _)| batch.extent().time_ns.end <= time_ns);
        self.pieces[first..].iter().filter_map(|(batch, wanted)| Some((batch.downcast()?, wanted)))
    }
}

/// A [`Data`] type as a value.
#[derive(Clone, Copy, Debug)]
pub struct DataType {
    /// See [`Data::NAME`].
    pub name: &'static str,
    pub(crate) whole_frames: bool,
    pub(crate) splice: fn(AnyDraft, &[SpliceInput]) -> AnyBatch,
    make: fn() -> Arc<Slot>,
}

impl PartialEq for DataType {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl DataType {
    /// The value for `T`.
    pub const fn of<T: Data>() -> Self {
        let splice = |draft: AnyDraft, lanes: &[SpliceInput]| {
            let mut draft = draft.typed::<T>();
            draft.splice(lanes);
            draft.share().0
        };
        Self { name: T::NAME, whole_frames: T::WHOLE_FRAMES, splice, make: Slot::of::<T> }
    }

    pub(crate) fn pool(&self, size: usize) -> AnyPool {
        AnyPool::new(size, self.make)
    }
}

/// Does a junction's work outside a graph.
pub struct Splicer(DataType, AnyPool);

impl Splicer {
    /// One for batches of this type.
    pub fn new(data: DataType) -> Self {
        Self(data, data.pool(0))
    }

    /// One batch with the items of all the lanes. If there are none, it is blank.
    pub fn splice(&mut self, extent: Extent, lanes: Vec<Vec<AnyBatch>>) -> AnyBatch {
        let whole = |batch| (batch, i64::MIN..i64::MAX);
        let lane =
            |batches: Vec<_>| SpliceInput { state: None, pieces: batches.into_iter().map(whole).collect() };
        let mut draft = self.1.draft();
        *draft.extent_mut() = extent;
        (self.0.splice)(draft, &Vec::from_iter(lanes.into_iter().map(lane)))
    }
}

/// The input of an engine with several ports: a batch for each, and all for the same stretch of time.
#[derive(Default)]
pub struct Joined(pub(crate) Vec<AnyBatch>);

impl Joined {
    /// The batch at a port, if that takes a `T`.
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
