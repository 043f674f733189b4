//! Converts batches to Arrow tables and back. A table may come from anyone, so the way back checks everything
//! that later engines assume of a batch.
//!
//! Integer columns are signed, since Spark and Flink have no other kind.

mod events;
mod hits;
mod imaging;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, RecordBatch};
use readout_codec::BatchType;
use readout_data::{Column, Events, Hits};
use readout_imaging::engines::{Image, Observation, PartitionSet, Visibilities};
use readout_runtime::{AnyBatch, Batch, Draft, Extent, Pool, Result, Shared};
use serde::{Deserialize, Serialize};

pub use self::events::added_columns;

/// What a batch has beside its rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    #[serde(skip_serializing_if = "Option::is_none")]
    observation: Option<Arc<Observation>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    not_applied: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<imaging::ImageTotals>,
    /// For an image, what it was made from. A source of visibilities sets its own.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub partition_sets: BTreeSet<PartitionSet>,
    /// For hits: each frame's number, whether it is intact, and how many of its hits were masked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    frame_list: Vec<(u64, bool, u32)>,
}

/// What goes into the table of some events.
pub struct EventLayout {
    pub added: Vec<Column>,
    pub has_hits: bool,
}

/// Returns consecutive batches as one table. Of visibilities and images, only the last may have any content.
pub fn to_table(
    batch_type: BatchType,
    batches: &[AnyBatch],
    layout: &EventLayout,
) -> Result<(RecordBatch, Description)> {
    fn typed<T: Batch>(batches: &[AnyBatch]) -> Vec<&Shared<T>> {
        batches.iter().filter_map(AnyBatch::downcast).collect()
    }
    match batch_type {
        BatchType::Hits => hits::to_table(&typed(batches)),
        BatchType::Events => Ok((events::to_table(&typed(batches), layout)?, Description::default())),
        BatchType::Visibilities => {
            imaging::visibilities_to_table(typed(batches).pop().map_or(&Visibilities::default(), |last| last))
        }
        BatchType::Images => {
            imaging::image_to_table(typed(batches).pop().map_or(&Image::default(), |last| last))
        }
    }
}

/// Removes the frames and the rows before `start_ns`, which is a time at which a batch has ended.
pub fn remove_before(
    start_ns: i64,
    batch_type: BatchType,
    frame_ns: u32,
    description: &mut Description,
    tables: &mut [RecordBatch],
) -> Result {
    let time_column = match batch_type {
        BatchType::Hits => "time_ns",
        BatchType::Events => "start_ns",
        BatchType::Visibilities | BatchType::Images => {
            return Err("a part of it has come before, in a run that was divided differently".into());
        }
    };
    let first_frame = u64::try_from(start_ns).unwrap_or(0).div_ceil(frame_ns.into());
    description.frame_list.retain(|&(number, ..)| number >= first_frame);
    for table in tables {
        let first = values::<Int64Type>(table, time_column)?.partition_point(|&time_ns| time_ns < start_ns);
        *table = table.slice(first, table.num_rows() - first);
    }
    Ok(())
}

/// Rebuilds batches from the tables of their messages.
pub struct BatchBuilder {
    hits: Pool<Hits>,
    events: Pool<Events>,
    visibilities: Pool<Visibilities>,
    images: Pool<Image>,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self { hits: Pool::new(0), events: Pool::new(0), visibilities: Pool::new(0), images: Pool::new(0) }
    }
}

impl BatchBuilder {
    pub fn empty(&mut self, batch_type: BatchType, extent: Extent, frame_ns: u32) -> Result<AnyBatch> {
        self.build(batch_type, extent, frame_ns, &Description::default(), &[])
    }

    pub fn build(
        &mut self,
        batch_type: BatchType,
        extent: Extent,
        frame_ns: u32,
        description: &Description,
        tables: &[RecordBatch],
    ) -> Result<AnyBatch> {
        fn fill<T: Batch + Default>(
            pool: &mut Pool<T>,
            extent: Extent,
            fill: impl FnOnce(&mut Draft<T>) -> Result,
        ) -> Result<AnyBatch> {
            let mut draft = pool.draft();
            *draft.extent_mut() = extent;
            fill(&mut draft).map(|()| draft.share().into())
        }
        match batch_type {
            BatchType::Hits => {
                fill(&mut self.hits, extent, |hits| hits::from_tables(hits, frame_ns, description, tables))
            }
            BatchType::Events => fill(&mut self.events, extent, |events| events::from_tables(events, tables)),
            BatchType::Visibilities => fill(&mut self.visibilities, extent, |batch| {
                imaging::visibilities_from_tables(batch, description, tables)
            }),
            BatchType::Images => {
                fill(&mut self.images, extent, |image| imaging::image_from_tables(image, description, tables))
            }
        }
    }
}

/// Returns a column with one value for each of `rows`.
fn column<T: ArrowPrimitiveType, R>(rows: &[R], value: impl Fn(&R) -> T::Native) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::from_iter_values(rows.iter().map(value)))
}

/// Returns the values of a column in which none may be missing.
fn values<'a, T: ArrowPrimitiveType>(table: &'a RecordBatch, name: &str) -> Result<&'a [T::Native]> {
    let column = table.column_by_name(name).and_then(|column| column.as_primitive_opt::<T>());
    let column = column.filter(|column| column.null_count() == 0);
    Ok(column.ok_or_else(|| format!("it has no full column `{name}` of {}", T::DATA_TYPE))?.values())
}
