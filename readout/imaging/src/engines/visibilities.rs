//! Batches of visibilities. Each batch carries its observation's metadata, so any imager on any machine can
//! image it alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use readout_runtime::{Batch, Data, DataType, Result, SpliceInput};
use serde::{Deserialize, Serialize};

use super::partition_sets::PartitionSet;
use crate::fourier_transform::{Complex32, Point};

/// The data type of arcs that carry [`Visibilities`] batches.
pub const VISIBILITIES: DataType = DataType::of::<Visibilities>();

/// The metadata that all the visibilities of a run have in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// The target's name, which may be empty.
    pub object: String,
    /// The right ascension and declination of the phase centre.
    pub centre_deg: [f64; 2],
    /// The year of the equinox of `centre_deg`, if it is known.
    pub equinox: Option<f64>,
    /// The reference frame of `centre_deg`, such as `ICRS`, if it is known.
    pub frame: Option<String>,
    /// The Stokes parameter or correlation, such as `I`.
    pub stokes: String,
    /// The unit of the values, which may be empty.
    pub unit: String,
    /// The modified Julian date of the first visibility.
    pub start_mjd: f64,
    /// The greatest distance of a visibility from the origin of u and v, in wavelengths. It is 0 if the
    /// source has not scanned its files.
    pub max_uv: f64,
    /// In packets before version 4, the greatest absolute value of the w that they lack. Otherwise 0.
    pub max_w: f64,
    /// The corrections that the visibilities lack: calibration tables such as `AIPS SN`, or [`Self::NO_W`].
    /// Packets have it after the batch's other fields.
    #[serde(skip)]
    pub not_applied: Vec<String>,
}

impl Observation {
    /// Marks visibilities that were stored without their w.
    pub const NO_W: &str = "w term";

    /// Whether visibilities of this observation and of `other` can be added into one image.
    pub fn matches(&self, other: &Self) -> bool {
        (self.centre_deg, self.equinox, &self.stokes, &self.unit)
            == (other.centre_deg, other.equinox, &other.stokes, &other.unit)
    }
}

/// The measurement of one baseline at one time and frequency. A point source at (l, m), east and north of the
/// phase centre, gives the value exp(2πi (ul + vm + w (n − 1))). Every number is finite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visibility {
    /// The modified Julian date.
    pub mjd: f64,
    /// The baseline's eastward part, in wavelengths.
    pub u: f64,
    /// The baseline's northward part, in wavelengths.
    pub v: f64,
    /// The baseline's part towards the phase centre, in wavelengths. Packets have it after the batch's other
    /// fields.
    #[serde(skip)]
    pub w: f64,
    /// The real and imaginary parts.
    pub value: [f32; 2],
    /// The visibility's weight in the image, which is positive.
    pub weight: f32,
}

impl Visibility {
    /// The longest baseline that is accepted, in wavelengths. At a wavelength of 1 mm it is several times the
    /// distance to the Moon, so a longer baseline must be damaged or in the wrong unit.
    pub const MAX_WAVELENGTHS: f64 = 1e12;

    /// Whether the numbers are such as a source could give.
    pub fn is_valid(&self) -> bool {
        let Self { mjd, u, v, w, value: [real, imaginary], weight } = *self;
        weight > 0.0
            && w.abs() <= Self::MAX_WAVELENGTHS
            && [mjd, u, v, real.into(), imaginary.into(), weight.into()].into_iter().all(f64::is_finite)
    }

    /// Converts the visibility to an input point of the Fourier transform, for an image with pixels
    /// `cell_rad` wide and with east to the left.
    #[inline]
    pub(super) fn point(&self, cell_rad: f64) -> Point {
        let value = Complex32::new(self.value[0], self.value[1]);
        Point { u: -self.u * cell_rad, v: self.v * cell_rad, w: self.w, value, weight: self.weight }
    }
}

/// A batch of visibilities, in time order if their source has scanned its files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Visibilities {
    /// The observation that the visibilities belong to. `None` only in a batch that holds no data.
    pub observation: Option<Arc<Observation>>,
    /// The visibilities.
    pub items: Vec<Visibility>,
    /// Visibilities that are sent in advance so that `weighting` can measure their density. They are sent
    /// again later, in `items`.
    pub preview: Vec<Visibility>,
    /// Whether this batch was merged from batches of incompatible observations, which makes it invalid.
    pub is_mixed: bool,
    /// The partitions that the visibilities came from, if they came through Kafka. Packets do not have it.
    #[serde(skip)]
    pub partition_sets: BTreeSet<PartitionSet>,
}

impl Visibilities {
    /// Returns the observation, or `None` for a batch that holds no data. Returns an error if the batch was
    /// merged from incompatible observations.
    pub(super) fn observation(&self) -> Result<Option<&Arc<Observation>>> {
        if self.is_mixed {
            return Err("its inputs differ in their phase centre, Stokes parameter or unit".into());
        }
        Ok(self.observation.as_ref())
    }
}

impl Batch for Visibilities {
    fn clear(&mut self) {
        self.observation = None;
        self.is_mixed = false;
        self.items.clear();
        self.preview.clear();
        self.partition_sets.clear();
    }

    fn count(&self, _: Option<&str>) -> u64 {
        self.items.len() as u64
    }
}

impl Data for Visibilities {
    const NAME: &str = "visibilities";
    const IS_SUMMED: bool = true;

    fn splice(&mut self, inputs: &[SpliceInput]) {
        for batch in super::whole_batches::<Self>(inputs) {
            self.partition_sets.extend(batch.partition_sets.iter().cloned());
            let Some(incoming) = &batch.observation else { continue };
            let observation = self.observation.get_or_insert_with(|| Arc::clone(incoming));
            self.is_mixed |= batch.is_mixed || !observation.matches(incoming);
            self.items.extend(&batch.items);
            self.preview.extend(&batch.preview);
        }
        self.items.sort_unstable_by(|a, b| a.mjd.total_cmp(&b.mjd));
    }
}
