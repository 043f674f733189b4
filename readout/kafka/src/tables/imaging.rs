//! Visibilities as a table with a row for each, and an image as a table with a row for each row of pixels.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int32Array, ListArray, RecordBatch};
use arrow_buffer::OffsetBuffer;
use arrow_schema::DataType;
use readout_imaging::engines::{Field, Image, Observation, Visibilities, Visibility};
use readout_runtime::Result;
use serde::{Deserialize, Serialize};

use super::{Description, column, values};

const MIXED: &str = "its inputs differ in their phase centre, Stokes parameter, unit or pixels";

/// An image's fields, other than its pixels and its observation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ImageTotals {
    size: usize,
    cell_rad: f64,
    weight: f64,
    added: u64,
    expired: u64,
    mjd: f64,
}

impl Description {
    fn of(observation: Option<&Arc<Observation>>) -> Self {
        let not_applied = observation.map(|observation| observation.not_applied.clone()).unwrap_or_default();
        Self { observation: observation.cloned(), not_applied, ..Self::default() }
    }

    fn whole_observation(&self) -> Option<Arc<Observation>> {
        let observation = self.observation.as_deref()?.clone();
        Some(Arc::new(Observation { not_applied: self.not_applied.clone(), ..observation }))
    }
}

pub fn visibilities_to_table(batch: &Visibilities) -> Result<(RecordBatch, Description)> {
    if batch.is_mixed {
        return Err(MIXED.into());
    }
    let all = Vec::from_iter(batch.preview.iter().chain(&batch.items));
    let is_preview = Vec::from_iter((0..all.len()).map(|row| row < batch.preview.len()));
    let table = RecordBatch::try_from_iter([
        ("mjd", column::<Float64Type, _>(&all, |visibility| visibility.mjd)),
        ("u", column::<Float64Type, _>(&all, |visibility| visibility.u)),
        ("v", column::<Float64Type, _>(&all, |visibility| visibility.v)),
        ("w", column::<Float64Type, _>(&all, |visibility| visibility.w)),
        ("real", column::<Float32Type, _>(&all, |visibility| visibility.value[0])),
        ("imaginary", column::<Float32Type, _>(&all, |visibility| visibility.value[1])),
        ("weight", column::<Float32Type, _>(&all, |visibility| visibility.weight)),
        ("is_preview", Arc::new(BooleanArray::from(is_preview))),
    ])?;
    Ok((table, Description::of(batch.observation.as_ref())))
}

pub fn visibilities_from_tables(
    batch: &mut Visibilities,
    description: &Description,
    tables: &[RecordBatch],
) -> Result {
    batch.observation = description.whole_observation();
    batch.partition_sets.clone_from(&description.partition_sets);
    for table in tables {
        let wide = ["mjd", "u", "v", "w"].iter().map(|name| values::<Float64Type>(table, name));
        let narrow = ["real", "imaginary", "weight"].iter().map(|name| values::<Float32Type>(table, name));
        let (wide, narrow) = (wide.collect::<Result<Vec<_>>>()?, narrow.collect::<Result<Vec<_>>>()?);
        let is_preview = table.column_by_name("is_preview").and_then(|column| column.as_boolean_opt());
        for (row, is_preview) in
            is_preview.ok_or("it has no column `is_preview`")?.values().iter().enumerate()
        {
            let [mjd, u, v, w] = std::array::from_fn(|at| wide[at][row]);
            let [real, imaginary, weight] = std::array::from_fn(|at| narrow[at][row]);
            let visibility = Visibility { mjd, u, v, w, value: [real, imaginary], weight };
            if !visibility.is_valid() || batch.observation.is_none() {
                return Err("a visibility is not a number, or is of no observation".into());
            }
            if is_preview { &mut batch.preview } else { &mut batch.items }.push(visibility);
        }
    }
    Ok(())
}

pub fn image_to_table(image: &Image) -> Result<(RecordBatch, Description)> {
    let Image { weight, added, expired, mjd, .. } = *image;
    if image.is_mixed {
        return Err(MIXED.into());
    }
    let size = image.field.as_ref().map_or(0, |field| field.size);
    let rows = |plane: &[f64]| -> Result<ArrayRef> {
        let field = Arc::new(arrow_schema::Field::new_list_field(DataType::Float64, false));
        let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(plane.len() / size.max(1), size));
        Ok(Arc::new(ListArray::try_new(field, offsets, Arc::new(Float64Array::from(plane.to_vec())), None)?))
    };
    let table = RecordBatch::try_from_iter([
        ("y", Arc::new(Int32Array::from_iter_values(0..size as i32)) as ArrayRef),
        ("pixels", rows(&image.pixels)?),
        ("beam", rows(&image.beam)?),
    ])?;
    let totals =
        |&Field { size, cell_rad, .. }: &Field| ImageTotals { size, cell_rad, weight, added, expired, mjd };
    let description = Description::of(image.field.as_ref().map(|field| &field.observation));
    let partition_sets = image.partition_sets.clone();
    Ok((table, Description { image: image.field.as_ref().map(totals), partition_sets, ..description }))
}

pub fn image_from_tables(image: &mut Image, description: &Description, tables: &[RecordBatch]) -> Result {
    if let Some((totals, observation)) = description.image.zip(description.whole_observation()) {
        let ImageTotals { size, cell_rad, weight, added, expired, mjd } = totals;
        let field = Some(Field { observation, size, cell_rad });
        *image = Image { field, weight, added, expired, mjd, ..std::mem::take(image) };
    }
    image.partition_sets.clone_from(&description.partition_sets);
    for table in tables {
        for (name, plane) in [("pixels", &mut image.pixels), ("beam", &mut image.beam)] {
            let why = || format!("it has no column `{name}` of lists of Float64");
            let rows =
                table.column_by_name(name).and_then(|column| column.as_list_opt::<i32>()).ok_or_else(why)?;
            for row in rows.iter().flatten() {
                plane.extend_from_slice(row.as_primitive_opt::<Float64Type>().ok_or_else(why)?.values());
            }
        }
    }
    image.check()
}
