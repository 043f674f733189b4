//! Partial images, the batches that an imager outputs.
//!
//! Each is the change in the imager's sums since its previous output, and has not been divided by the total
//! weight. Partial images can therefore be added in any order, whether they come from one imager or from
//! many.

use std::collections::BTreeSet;
use std::sync::Arc;

use readout_runtime::{Batch, Data, DataType, Result, SpliceInput};
use serde::{Deserialize, Serialize};

use super::Observation;
use super::partition_sets::PartitionSet;

/// The greatest width of an image, in pixels. Memory sets the limit: the FFT's grid takes 32 bytes a pixel,
/// and the pixel sums take about as much again.
pub(super) const MAX_SIZE: usize = 4096;

/// The data type of arcs that carry [`Image`] batches.
pub const IMAGES: DataType = DataType::of::<Image>();

/// The part of the sky that an image shows. The phase centre is at pixel `(size / 2, size / 2)`. Each row
/// runs from east to west, and the first row is the southernmost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// The observation that is imaged.
    pub observation: Arc<Observation>,
    /// The width and height of the image, in pixels.
    pub size: usize,
    /// The angle between adjacent pixels, in radians.
    pub cell_rad: f64,
}

impl Field {
    /// Whether the pixel with this index is a direction on the sky, and not beyond the horizon.
    pub fn is_on_sky(&self, index: usize) -> bool {
        let [l, m] = [index % self.size, index / self.size].map(|at| at.abs_diff(self.size / 2) as f64);
        (l * l + m * m) * self.cell_rad * self.cell_rad <= 1.0
    }

    /// Whether an image of this field can be added to an image of `other`.
    pub fn matches(&self, other: &Self) -> bool {
        (self.size, self.cell_rad) == (other.size, other.cell_rad)
            && self.observation.matches(&other.observation)
    }
}

/// A partial image, or a sum of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    /// The part of the sky that is shown. `None` in the batches without pixels that an imager outputs between
    /// refreshes.
    pub field: Option<Field>,
    /// For each pixel, the weighted sum of the visibilities' fringes.
    pub pixels: Vec<f64>,
    /// The dirty beam: the weighted sum of fringes with every visibility's value set to 1. It is empty unless
    /// the imager's `beam` setting is on.
    pub beam: Vec<f64>,
    /// The sum of the weights.
    pub weight: f64,
    /// The number of visibilities that were added.
    pub added: u64,
    /// The number of visibilities that were removed because they left the imager's sliding window.
    pub expired: u64,
    /// The modified Julian date of the latest visibility.
    pub mjd: f64,
    /// Whether images that differ in size or in their part of the sky were added, which makes the sum
    /// invalid.
    pub is_mixed: bool,
    /// The partitions that have been read, even if they had no visibilities, if the run came through Kafka.
    /// Packets do not have it.
    #[serde(skip)]
    pub partition_sets: BTreeSet<PartitionSet>,
}

impl Image {
    /// Fails if an image from outside this process is not such as an imager could give.
    pub fn check(&self) -> Result {
        let size = self.field.as_ref().map_or(0, |field| field.size);
        let is_square = size <= MAX_SIZE && self.pixels.len() == size * size;
        if !is_square || ![0, size * size].contains(&self.beam.len()) {
            return Err("an image is not of the size that it says".into());
        }
        if self.added.max(self.expired) >= 1 << 48 {
            return Err("its counts are impossible".into());
        }
        Ok(())
    }

    /// Adds `other` to this image. If their fields differ, marks this image as mixed and returns an error.
    pub fn add(&mut self, other: &Self) -> Result {
        self.partition_sets.extend(other.partition_sets.iter().cloned());
        let Some(other_field) = &other.field else { return Ok(()) };
        let field = self.field.get_or_insert_with(|| {
            self.pixels.resize(other.pixels.len(), 0.0);
            self.beam.resize(other.beam.len(), 0.0);
            self.mjd = other.mjd;
            other_field.clone()
        });
        let has_same_planes = (self.pixels.len(), self.beam.len()) == (other.pixels.len(), other.beam.len());
        self.is_mixed |= other.is_mixed || !has_same_planes || !field.matches(other_field);
        if self.is_mixed {
            return Err("images cannot be added if they differ in `size`, `cell`, `beam`, phase centre, \
                        Stokes parameter or unit"
                .into());
        }
        if other_field.observation.start_mjd < field.observation.start_mjd {
            Arc::make_mut(&mut field.observation).start_mjd = other_field.observation.start_mjd;
        }
        for (sums, terms) in [(&mut self.pixels, &other.pixels), (&mut self.beam, &other.beam)] {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        }
        self.weight += other.weight;
        self.added += other.added;
        self.expired += other.expired;
        self.mjd = self.mjd.max(other.mjd);
        Ok(())
    }
}

impl Batch for Image {
    fn clear(&mut self) {
        let mut pixels = std::mem::take(&mut self.pixels);
        let mut beam = std::mem::take(&mut self.beam);
        pixels.clear();
        beam.clear();
        *self = Self { pixels, beam, ..Self::default() };
    }

    fn count(&self, _: Option<&str>) -> u64 {
        self.field.is_some().into()
    }
}

impl Data for Image {
    const NAME: &str = "images";
    const IS_SUMMED: bool = true;

    fn splice(&mut self, inputs: &[SpliceInput]) {
        // The error can be ignored: a failed `add` sets `is_mixed`, so the engine that receives the sum
        // fails.
        let _ = super::whole_batches(inputs).try_for_each(|image| self.add(image));
    }
}
