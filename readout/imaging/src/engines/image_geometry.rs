//! The `size` and `cell` settings, which give an image's width in pixels and the angle of one pixel (a cell).
//! Parses and prints angles, and chooses a default cell from the data.

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

use readout_api::SettingError;
use readout_api::settings_validation::value;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::partial_image::MAX_SIZE;
use super::{Field, Observation};
use crate::fourier_transform::MIN_SIZE;

/// The default pixel size (cell) is small enough that at least this many pixels span the finest interference
/// fringe.
const CELLS_PER_FRINGE: f64 = 4.0;

const DEGREE: f64 = PI / 180.0;

/// The units of angle, each with its size in radians, from the smallest to the largest.
const UNITS: [(&str, f64); 5] = [
    ("uas", DEGREE / 3600e6),
    ("mas", DEGREE / 3600e3),
    ("arcsec", DEGREE / 3600.0),
    ("arcmin", DEGREE / 60.0),
    ("deg", DEGREE),
];

/// An angle in radians. It is displayed in the form that the `cell` setting accepts, such as `0.2mas`.
#[derive(Clone, Copy)]
pub struct Angle(pub f64);

impl Angle {
    fn parse(text: &str) -> Option<Self> {
        let (number, unit) = UNITS.iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
        Some(Self(number.trim().parse::<f64>().ok()? * unit))
    }

    /// Expresses the angle in the largest unit that gives a number of at least 0.1. Returns the number and
    /// the unit.
    fn in_unit(self) -> (f64, (&'static str, f64)) {
        let unit = *UNITS.iter().rfind(|(_, unit)| self.0 / unit > 0.0999).unwrap_or(&UNITS[0]);
        (self.0 / unit.1, unit)
    }

    /// Rounds the angle down to one significant digit. The result is bit for bit the angle that parsing the
    /// rounded number from text would give.
    fn rounded_down(self) -> Self {
        let (number, (_, unit)) = self.in_unit();
        let power = number.log10().floor() as i32;
        let digit = (number / 10_f64.powi(power)).floor();
        Self(if power < 0 { digit / 10_f64.powi(-power) } else { digit * 10_f64.powi(power) } * unit)
    }
}

impl fmt::Display for Angle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, (name, _)) = self.in_unit();
        write!(f, "{}{name}", (number * 1e3).round() / 1e3)
    }
}

/// The settings that determine the [`Field`] of an image.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ImageGeometry {
    /// The pixels along each side of the image. It must be even.
    #[serde(default = "value::<512>")]
    #[schemars(range(min = MIN_SIZE, max = MAX_SIZE))]
    pub size: u32,
    /// The size of a pixel, such as `"0.2mas"`, in `uas`, `mas`, `arcsec`, `arcmin` or `deg`. By default, a
    /// quarter of the finest fringe, rounded down to one digit.
    #[schemars(extend("plain" = true))]
    pub cell: Option<String>,
}

impl ImageGeometry {
    pub fn check(&self) -> Result<(), SettingError> {
        SettingError::unless(self.size.is_multiple_of(2), "size", "must be even")?;
        let Some(text) = &self.cell else { return Ok(()) };
        let cell = Angle::parse(text).ok_or_else(|| {
            let units = UNITS.map(|(name, _)| name).join(", ");
            SettingError::new(
                "cell",
                format!("`{text}` is not a number and a unit, like 0.2mas; the units are {units}"),
            )
        })?;
        SettingError::unless(
            (UNITS[0].1 / 1e3..=10.0 * DEGREE).contains(&cell.0),
            "cell",
            "must be from 0.001uas to 10deg",
        )
    }

    /// Returns the settings in a form in which equal geometries are equal.
    pub fn as_output_form(&self) -> [(&'static str, Value); 2] {
        let cell_rad = self.cell.as_deref().and_then(Angle::parse).map(|cell| cell.0);
        [("size", self.size.into()), ("cell", cell_rad.into())]
    }

    /// Returns the part of the sky to image for an observation. If `cell` is not set, the pixel size is
    /// chosen from the observation's longest baseline.
    pub fn field(&self, observation: &Arc<Observation>) -> Result<Field, &'static str> {
        // Direction cosines run from -1 to 1, so an image with larger pixels than this would extend beyond
        // the sky.
        let widest = 2.0 / f64::from(self.size);
        let cell = match self.cell.as_deref().and_then(Angle::parse) {
            Some(cell) => cell,
            None if observation.max_uv > 0.0 => {
                Angle((CELLS_PER_FRINGE * observation.max_uv).recip().min(widest)).rounded_down()
            }
            None => return Err("it needs `cell`, since its source has not found a longest baseline"),
        };
        Ok(Field { observation: Arc::clone(observation), size: self.size as usize, cell_rad: cell.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_cell_equals_its_printed_form_when_parsed() {
        for (max_uv, text) in [(2.3e8, "0.2mas"), (8.2e9, "6uas"), (3.6e4, "1arcsec"), (20.0, "0.2deg")] {
            let observation = Arc::new(Observation { max_uv, ..Observation::default() });
            let cell = |cell: Option<&str>| {
                ImageGeometry { size: 512, cell: cell.map(Into::into) }.field(&observation).unwrap().cell_rad
            };
            assert_eq!((Angle(cell(None)).to_string(), cell(None)), (text.to_owned(), cell(Some(text))));
        }
    }
}
