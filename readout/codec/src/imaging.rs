//! Packs, unpacks and validates radio visibilities and images. Both are packed field by field, in the order
//! in which their structs declare the fields. What version 4 has added comes last.

use std::sync::Arc;

use readout_imaging::engines::{Image, Observation, Visibilities, Visibility};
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
    check(batch.items.iter().chain(&batch.preview).all(Visibility::is_valid), "a visibility is not a number")
}

pub fn unpack_image(image: &mut Draft<Image>, layout: Layout, bytes: &mut &[u8]) -> Result {
    **image = take(bytes)?;
    image.field.iter_mut().try_for_each(|field| take_not_applied(&mut field.observation, layout, bytes))?;
    image.check()
}
