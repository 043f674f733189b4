//! Encodes an image as a false-colour PNG file.

use std::io;

/// The RGB colours at even steps from the lowest pixel value to the highest. Each is lighter than the one
/// before it.
const COLOUR_RAMP: [[f32; 3]; 5] =
    [[0.0, 0.0, 8.0], [72.0, 20.0, 104.0], [192.0, 56.0, 72.0], [248.0, 152.0, 24.0], [255.0, 255.0, 224.0]];

/// Encodes a square image as PNG, on a linear colour scale. The first row of `pixels` is the bottom row. A
/// pixel that is NaN gets the lowest colour. `texts` are keywords with their values.
pub fn image(size: usize, pixels: &[f32], texts: &[(&str, &str)]) -> io::Result<Vec<u8>> {
    let (low, high) = pixels.iter().fold((f32::MAX, f32::MIN), |(low, high), &x| (low.min(x), high.max(x)));
    let level = |pixel: &f32| (255.0 * (pixel - low) / (high - low)).round() as u8;
    let levels: Vec<_> = pixels.chunks(size).rev().flatten().map(level).collect();

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, size as u32, size as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(Vec::from_iter((0..=u8::MAX).flat_map(colour)));
    for &(keyword, text) in texts {
        encoder.add_text_chunk(keyword.to_owned(), text.to_owned())?;
    }
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&levels)?;
    writer.finish()?;
    Ok(file)
}

/// Returns the RGB colour for a brightness `level`, interpolated between the two nearest entries of
/// `COLOUR_RAMP`.
fn colour(level: u8) -> [u8; 3] {
    let position = f32::from(level) / 256.0 * (COLOUR_RAMP.len() - 1) as f32;
    let below = COLOUR_RAMP[position as usize];
    let above = COLOUR_RAMP[position as usize + 1];
    std::array::from_fn(|channel| {
        (below[channel] + position.fract() * (above[channel] - below[channel])) as u8
    })
}
