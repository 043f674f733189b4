//! Packs, unpacks and validates radio visibilities and images. Both are packed field by field, in the order
//! in which their structs declare the fields. What version 4 has added comes last.

use std::sync::Arc;

use readout_imaging::engines::{Image, MAX_SIZE, Observation, Visibilities, Visibility};
use readout_runtime::{Draft, Result};

use super::{Layout, check, put, take};

pub fn pack_visibilities(batch: &Visibilities, out: &mut Vec<u8>) {
    put(batch, out);
    batch.observation.iter().for_each(|observation| put(&observation.not_applied, out));
    batch.items.iter().chain(&batch.preview).for_each(|visibility| put(&visibility.w, out));
}

pub fn pack_image(image: &Image, out: &mut Vec<u8>) {
    put(image, out);
    image.field.iter().for_each(|field| put(&field.observation.not_applied, out));
}

/// Reads the corrections that an observation lacks. Before version 4, no visibility had its w.
fn take_not_applied(observation: &mut Arc<Observation>, layout: Layout, bytes: &mut &[u8]) -> Result {
    let observation = Arc::make_mut(observation);
    if layout >= Layout::Version4 {
        observation.not_applied = take(bytes)?;
    } else if observation.max_w > 0.0 {
        observation.not_applied = vec![Observation::NO_W.to_owned()];
    }
    Ok(())
}

pub fn unpack_visibilities(batch: &mut Draft<Visibilities>, layout: Layout, bytes: &mut &[u8]) -> Result {
    **batch = take(bytes)?;
    let Visibilities { observation, items, preview, .. } = &mut **batch;
    observation.iter_mut().try_for_each(|observation| take_not_applied(observation, layout, bytes))?;
    for visibility in items.iter_mut().chain(preview).filter(|_| layout >= Layout::Version4) {
        visibility.w = take(bytes)?;
    }
    let is_valid = |&Visibility { mjd, u, v, w, value: [real, imaginary], weight }: &Visibility| {
        weight > 0.0
            && w.abs() <= Visibility::MAX_WAVELENGTHS
            && [mjd, u, v, real.into(), imaginary.into(), weight.into()].into_iter().all(f64::is_finite)
    };
    check(batch.items.iter().chain(&batch.preview).all(is_valid), "a visibility is not a number")
}

pub fn unpack_image(image: &mut Draft<Image>, layout: Layout, bytes: &mut &[u8]) -> Result {
    **image = take(bytes)?;
    image.field.iter_mut().try_for_each(|field| take_not_applied(&mut field.observation, layout, bytes))?;
    let size = image.field.as_ref().map_or(0, |field| field.size);
    let is_square = size <= MAX_SIZE && image.pixels.len() == size * size;
    check(
        is_square && [0, size * size].contains(&image.beam.len()),
        "an image is not of the size that it says",
    )?;
    check(image.added.max(image.expired) < 1 << 48, "its counts are impossible")
}
