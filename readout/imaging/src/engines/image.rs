//! Partial images. Each is what an imager's picture has gained since the one before, and nothing in it has been
//! divided by the weights. So they add in any order, whether they come from one imager or from many.

use std::sync::Arc;

use readout_runtime::{Batch, Data, DataType, Result, SpliceInput};
use serde::{Deserialize, Serialize};

use super::Observation;

/// The type of [`Image`].
pub const IMAGES: DataType = DataType::of::<Image>();

/// The part of the sky that an image shows. The phase centre is at pixel `(size / 2, size / 2)`. Rows run from
/// east to west, and the first is the southernmost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// What it is an image of.
    pub observation: Arc<Observation>,
    /// The pixels along each side.
    pub size: usize,
    /// The angle from one to the next.
    pub cell_rad: f64,
}

impl Field {
    /// Whether their images can be added.
    pub fn matches(&self, other: &Self) -> bool {
        (self.size, self.cell_rad) == (other.size, other.cell_rad)
            && self.observation.matches(&other.observation)
    }
}

/// A partial image, or a sum of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    /// What it shows. Between refreshes a batch is blank, and has none.
    pub field: Option<Field>,
    /// The weighted sum of the visibilities' fringes.
    pub pixels: Vec<f64>,
    /// The same with every value taken as 1. It is empty unless it was asked for.
    pub beam: Vec<f64>,
    /// The sum of the weights.
    pub weight: f64,
    /// The visibilities that have come in.
    pub added: u64,
    /// Those that have been taken out again, on leaving a window.
    pub expired: u64,
    /// The modified Julian date of the latest.
    pub mjd: f64,
    /// Whether it is a sum of images that do not match, and so means nothing.
    pub is_mixed: bool,
}

impl Image {
    /// Adds another to this one.
    pub fn add(&mut self, other: &Self) -> Result {
        let Some(theirs) = &other.field else { return Ok(()) };
        let ours = self.field.get_or_insert_with(|| {
            self.pixels.resize(other.pixels.len(), 0.0);
            self.beam.resize(other.beam.len(), 0.0);
            self.mjd = other.mjd;
            theirs.clone()
        });
        let is_alike = (self.pixels.len(), self.beam.len()) == (other.pixels.len(), other.beam.len());
        self.is_mixed |= other.is_mixed || !is_alike || !ours.matches(theirs);
        if self.is_mixed {
            return Err("images cannot be added if they differ in `size`, `cell`, `beam`, phase centre, \
                        Stokes parameter or unit"
                .into());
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

    fn splice(&mut self, inputs: &[SpliceInput]) {
        // A failure marks the sum as mixed, so whoever takes it fails in turn.
        let _ = super::whole_batches(inputs).try_for_each(|image| self.add(image));
    }
}
