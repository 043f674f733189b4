//! An image as a picture to look at.

use std::io;

/// The colours of the lowest pixel, of the highest, and of even steps between them. Each is lighter than the last.
const RAMP: [[f32; 3]; 5] =
    [[0.0, 0.0, 8.0], [72.0, 20.0, 104.0], [192.0, 56.0, 72.0], [248.0, 152.0, 24.0], [255.0, 255.0, 224.0]];

/// A PNG file of one square image, whose first row is the lowest, on a linear scale.
pub fn image(size: usize, pixels: &[f32]) -> io::Result<Vec<u8>> {
    let (low, high) = pixels.iter().fold((f32::MAX, f32::MIN), |(low, high), &x| (low.min(x), high.max(x)));
    let level = |pixel: &f32| (255.0 * (pixel - low) / (high - low)).round() as u8;
    let levels: Vec<_> = pixels.chunks(size).rev().flatten().map(level).collect();

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, size as u32, size as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(Vec::from_iter((0..=u8::MAX).flat_map(colour)));
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&levels)?;
    writer.finish()?;
    Ok(file)
}

fn colour(level: u8) -> [u8; 3] {
    let place = f32::from(level) / 256.0 * (RAMP.len() - 1) as f32;
    let below = RAMP[place as usize];
    let above = RAMP[place as usize + 1];
    std::array::from_fn(|hue| (below[hue] + place.fract() * (above[hue] - below[hue])) as u8)
}
