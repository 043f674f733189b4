//! Unpacks and validates radio visibilities and images. Both are packed field by field, in the order in which
//! their structs declare the fields.

use readout_imaging::engines::{Image, MAX_SIZE, Visibilities, Visibility};
use readout_runtime::{Draft, Result};

use super::{check, take};

pub fn unpack_visibilities(batch: &mut Draft<Visibilities>, bytes: &mut &[u8]) -> Result {
    **batch = take(bytes)?;
    let is_valid = |&Visibility { mjd, u, v, value: [real, imaginary], weight }: &Visibility| {
        weight > 0.0
            && [mjd, u, v, real.into(), imaginary.into(), weight.into()].into_iter().all(f64::is_finite)
    };
    check(batch.items.iter().chain(&batch.preview).all(is_valid), "a visibility is not a number")
}

pub fn unpack_image(image: &mut Draft<Image>, bytes: &mut &[u8]) -> Result {
    **image = take(bytes)?;
    let size = image.field.as_ref().map_or(0, |field| field.size);
    let is_square = size <= MAX_SIZE && image.pixels.len() == size * size;
    check(
        is_square && [0, size * size].contains(&image.beam.len()),
        "an image is not of the size that it says",
    )?;
    check(image.added.max(image.expired) < 1 << 48, "its counts are impossible")
}
