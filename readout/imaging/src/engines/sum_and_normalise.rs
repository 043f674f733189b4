//! Sums a run's partial images, and normalises the sum by its total weight. `image-file` and `image-view`
//! share this.

use readout_runtime::{Batch, Result, Run};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Field, Image, partition_sets};

/// One of the two planes of an [`Image`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Plane {
    /// The dirty image.
    #[default]
    Image,
    /// The dirty beam.
    Beam,
}

/// The finished dirty image or dirty beam: a sum of partial images, divided by the total weight.
#[derive(Clone, Debug, Serialize)]
pub struct NormalisedImage {
    /// The image's width, pixel size and centre on the sky. [`Field`] also defines the order of the pixels.
    pub field: Field,
    /// The pixels, scaled so that the peak of a point source equals its flux. Those beyond the horizon are
    /// NaN.
    pub pixels: Vec<f32>,
    /// The number of visibilities in the image.
    pub visibilities: u64,
    /// The modified Julian date of the latest visibility.
    pub mjd: f64,
}

impl NormalisedImage {
    /// The value of the brightest pixel.
    pub fn peak(&self) -> f32 {
        self.pixels.iter().copied().fold(f32::MIN, f32::max)
    }
}

/// The sum of the partial images that an engine has received in the current run.
#[derive(Default)]
pub(super) struct ImageSum {
    sum: Image,
    /// Whether the engine started after the run had begun, and so has missed the earlier partial images.
    joined_late: bool,
}

impl ImageSum {
    pub fn start(&mut self, run: Run) {
        self.sum.clear();
        self.joined_late = run.under_way;
    }

    pub fn add(&mut self, image: &Image) -> Result {
        if self.joined_late && image.expired > 0 {
            return Err(
                "it cannot follow a window whose beginning it has missed; start the graph again".into()
            );
        }
        if let Err(mismatch) = self.sum.add(image) {
            // Parts of different runs often differ in their sky too. The runs are then the cause to name.
            return self.missing_partitions().and(Err(mismatch));
        }
        Ok(partition_sets::check_disjoint(&self.sum.partition_sets)?)
    }

    /// At the end of a run, says which of its partitions the sum lacks, if any.
    pub fn missing_partitions(&self) -> Result<Option<String>> {
        Ok(partition_sets::missing(&self.sum.partition_sets)?)
    }

    /// Divides one plane of the sum by the total weight. Returns `None` if no image has arrived yet.
    pub fn normalise(&self, plane: Plane) -> Result<Option<NormalisedImage>> {
        let Image { field: Some(field), pixels, beam, weight, added, expired, mjd, .. } = &self.sum else {
            return Ok(None);
        };
        let sums = if plane == Plane::Image { pixels } else { beam };
        if sums.is_empty() {
            return Err("no beam comes with these images; set `beam = true` in the imager".into());
        }
        let mut pixels: Vec<_> = sums.iter().map(|sum| (sum / weight) as f32).collect();
        if !pixels.iter().all(|pixel| pixel.is_finite()) {
            return Err("the image has overflowed; some visibility or weight is absurdly large".into());
        }
        // The first pixel is the furthest from the centre.
        if !field.is_on_sky(0) {
            let beyond = pixels.iter_mut().enumerate().filter(|(index, _)| !field.is_on_sky(*index));
            beyond.for_each(|(_, pixel)| *pixel = f32::NAN);
        }
        Ok(Some(NormalisedImage { field: field.clone(), pixels, visibilities: added - expired, mjd: *mjd }))
    }
}
