//! The sum of a run's partial images, and the picture that it makes.

use readout_runtime::{Batch, Result, Run};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Field, Image};

/// One of the two things that an [`Image`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Plane {
    /// The dirty image.
    #[default]
    Image,
    /// The dirty beam.
    Beam,
}

/// An image as people see it.
#[derive(Clone, Debug, Serialize)]
pub struct Picture {
    /// Its size, cell and centre, and the order of its pixels.
    pub field: Field,
    /// Scaled so that a point source's peak is its flux.
    pub pixels: Vec<f32>,
    /// The visibilities that are in it.
    pub visibilities: u64,
    /// The modified Julian date of the latest.
    pub mjd: f64,
}

impl Picture {
    /// The highest pixel.
    pub fn peak(&self) -> f32 {
        self.pixels.iter().copied().fold(f32::MIN, f32::max)
    }
}

/// What an engine that takes images has had of the run.
#[derive(Default)]
pub(super) struct Exposure {
    sum: Image,
    is_late: bool,
}

impl Exposure {
    pub fn start(&mut self, run: Run) {
        self.sum.clear();
        self.is_late = run.under_way;
    }

    pub fn add(&mut self, image: &Image) -> Result {
        if self.is_late && image.expired > 0 {
            return Err(
                "it cannot follow a window whose beginning it has missed; start the graph again".into()
            );
        }
        self.sum.add(image)
    }

    /// The picture so far, if anything has come.
    pub fn develop(&self, plane: Plane) -> Result<Option<Picture>> {
        let Image { field: Some(field), pixels, beam, weight, added, expired, mjd, .. } = &self.sum else {
            return Ok(None);
        };
        let sums = if plane == Plane::Image { pixels } else { beam };
        if sums.is_empty() {
            return Err("no beam comes with these images; set `beam = true` in the imager".into());
        }
        let pixels: Vec<_> = sums.iter().map(|sum| (sum / weight) as f32).collect();
        if !pixels.iter().all(|pixel| pixel.is_finite()) {
            return Err("the image has overflowed; some visibility or weight is absurdly large".into());
        }
        Ok(Some(Picture { field: field.clone(), pixels, visibilities: added - expired, mjd: *mjd }))
    }
}
