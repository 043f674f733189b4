//! The layout of a UVFITS group: where the header puts each parameter and each axis of the array, and how a
//! sample is decoded from them.

use std::io;

use super::stokes::Term;
use super::{Sample, Stokes};
use crate::fits::{Header, NumberType, invalid};

const MAX_GROUP_BYTES: usize = 64 << 20;

/// The Julian date of modified Julian date 0.
const MJD_ZERO: f64 = 2_400_000.5;

/// One axis of the data array in a UVFITS group, such as `FREQ` or `STOKES`.
#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    /// The distance between consecutive entries along this axis, counted in numbers.
    pub stride: usize,
    /// The coordinate, such as a frequency, at the index `reference`.
    pub value: f64,
    /// The index, from 0, at which the coordinate is `value`.
    pub reference: f64,
    /// The change in the coordinate from one entry to the next.
    pub step: f64,
}

impl Axis {
    pub fn at(&self, index: usize) -> f64 {
        self.value + (index as f64 - self.reference) * self.step
    }
}

/// One parameter of a group, such as `UU` or `DATE`. A file may store a parameter in several parts with the
/// same name, for precision. Its value is then the sum of the parts.
pub struct Parameter {
    /// For each stored part of the parameter: its index within the group, and its scale factor.
    parts: Vec<(usize, f64)>,
    zero: f64,
}

impl Parameter {
    fn find(header: &Header, names: &[&str]) -> io::Result<Self> {
        let mut found = Self { parts: Vec::new(), zero: 0.0 };
        for index in header.indices("PCOUNT")? {
            let name = header.text(&format!("PTYPE{index}")).unwrap_or_default();
            if names.contains(&name.trim_end_matches('-')) {
                found.parts.push((index - 1, header.number_or(&format!("PSCAL{index}"), 1.0)?));
                found.zero += header.number_or(&format!("PZERO{index}"), 0.0)?;
            }
        }
        Ok(found)
    }

    fn require(header: &Header, names: &[&str]) -> io::Result<Self> {
        let found = Some(Self::find(header, names)?).filter(|found| !found.parts.is_empty());
        found.ok_or_else(|| invalid(format!("its groups have no parameter {}", names.join(" or "))))
    }

    #[inline]
    fn sum(&self, group: &[f64]) -> f64 {
        self.parts.iter().fold(self.zero, |sum, &(index, scale)| sum + scale * group[index])
    }

    /// The parameter's value in `group`, or `None` if the file has no such parameter.
    #[inline]
    pub fn value(&self, group: &[f64]) -> Option<f64> {
        (!self.parts.is_empty()).then(|| self.sum(group))
    }
}

/// The two antennas of a group, and the subarray that they are numbered in. All are counted from 1.
#[derive(Default)]
pub struct Baseline {
    pub antennas: [f64; 2],
    pub subarray: f64,
}

/// The positions and the scaling of the numbers in a UVFITS group. All the groups of a file have the same
/// layout.
pub struct GroupLayout {
    pub number: NumberType,
    /// How many numbers a group has, including its parameters.
    pub len: usize,
    pub source: Parameter,
    pub setup: Parameter,
    pub channels: Axis,
    pub ifs: Axis,
    pub correlations: Axis,
    pub centre_deg: [f64; 2],
    uvw: [Parameter; 3],
    mjd: Parameter,
    baseline: Parameter,
    antennas: [Parameter; 2],
    subarray: Parameter,
    /// How many of a group's numbers are parameters. They come before the array.
    pub parameters: usize,
    /// The `COMPLEX` axis: the real part, the imaginary part and, if it has three entries, the weight.
    parts: Axis,
    /// The correlations that form the requested Stokes parameter: each one's offset from the start of the
    /// group, and its coefficient.
    terms: Vec<(usize, Term)>,
    scale: f64,
    zero: f64,
    blank: Option<f64>,
}

impl GroupLayout {
    pub fn new(header: &Header, stokes: Stokes) -> io::Result<Self> {
        if header.text("GROUPS") != Some("T") || header.optional_number("NAXIS1")? != Some(0.0) {
            return Err(invalid(
                "it is FITS, but has no random groups; if it is FITS-IDI or a table, export it as UVFITS",
            ));
        }
        let number = header.bitpix()?;
        let parameters = header.indices("PCOUNT")?.len();
        let (axes, numbers) = read_axes(header, MAX_GROUP_BYTES / number.bytes())?;
        let find = |name: &str| axes.iter().find(|(axis_name, _)| *axis_name == name).map(|&(_, axis)| axis);
        let require = |name: &str| find(name).ok_or_else(|| invalid(format!("it has no {name} axis")));
        let parts = require("COMPLEX")?;
        let correlations = require("STOKES")?;
        if !(2..=3).contains(&parts.len) {
            return Err(invalid(format!("its COMPLEX axis has {} entries, and not 2 or 3", parts.len)));
        }
        if correlations.len > 4 {
            return Err(invalid(format!(
                "its STOKES axis has {} entries, and not up to 4",
                correlations.len
            )));
        }
        let codes: Vec<_> =
            (0..correlations.len).map(|index| correlations.at(index).round() as i32).collect();
        let terms = stokes.terms(&codes).map_err(invalid)?;
        let with_offset = |(index, term): (usize, Term)| (parameters + index * correlations.stride, term);
        let coordinate = |name: &str| Parameter::require(header, &[name, &format!("{name}---SIN")]);
        let date = Parameter::require(header, &["DATE"])?;
        Ok(Self {
            len: parameters + numbers,
            source: Parameter::find(header, &["SOURCE"])?,
            setup: Parameter::find(header, &["FREQSEL"])?,
            channels: require("FREQ")?,
            ifs: find("IF").unwrap_or(Axis { len: 1, ..parts }),
            centre_deg: [require("RA")?.value, require("DEC")?.value],
            uvw: [coordinate("UU")?, coordinate("VV")?, coordinate("WW")?],
            mjd: Parameter { zero: date.zero - MJD_ZERO, ..date },
            baseline: Parameter::find(header, &["BASELINE"])?,
            antennas: [Parameter::find(header, &["ANTENNA1"])?, Parameter::find(header, &["ANTENNA2"])?],
            subarray: Parameter::find(header, &["SUBARRAY"])?,
            parameters,
            correlations,
            parts,
            terms: terms.into_iter().map(with_offset).collect(),
            number,
            scale: header.number_or("BSCALE", 1.0)?,
            zero: header.number_or("BZERO", 0.0)?,
            blank: header
                .optional_number("BLANK")?
                .filter(|_| !matches!(number, NumberType::F32 | NumberType::F64)),
        })
    }

    pub fn group_bytes(&self) -> u64 {
        (self.len * self.number.bytes()) as u64
    }

    #[inline]
    pub fn mjd(&self, group: &[f64]) -> f64 {
        self.mjd.sum(group)
    }

    #[inline]
    pub fn uvw(&self, group: &[f64]) -> [f64; 3] {
        [self.uvw[0].sum(group), self.uvw[1].sum(group), self.uvw[2].sum(group)]
    }

    pub fn has_antennas(&self) -> bool {
        !self.baseline.parts.is_empty() || self.antennas.iter().all(|antenna| !antenna.parts.is_empty())
    }

    #[inline]
    pub fn baseline(&self, group: &[f64]) -> Option<Baseline> {
        if let (Some(a), Some(b)) = (self.antennas[0].value(group), self.antennas[1].value(group)) {
            return Some(Baseline { antennas: [a, b], subarray: self.subarray.value(group).unwrap_or(1.0) });
        }
        // The fractional part of the `BASELINE` code is the subarray, in hundredths. Add half a hundredth
        // before truncating, because scaling may have left the code just below a whole number.
        let code = self.baseline.value(group)? + 0.005;
        let antennas = match code as u32 {
            code @ ..65_536 => [code / 256, code % 256],
            code => [(code - 65_536) / 2048, code % 2048],
        };
        Some(Baseline { antennas: antennas.map(f64::from), subarray: (100.0 * code.fract()).floor() + 1.0 })
    }

    #[inline]
    pub fn is_autocorrelation(&self, group: &[f64]) -> bool {
        match self.baseline(group) {
            Some(Baseline { antennas: [a, b], .. }) => a == b,
            None => self.uvw(group) == [0.0; 3],
        }
    }

    /// Returns the place in a group of a correlation's real part.
    pub fn index_of(&self, band: usize, channel: usize, correlation: usize) -> usize {
        self.parameters
            + band * self.ifs.stride
            + channel * self.channels.stride
            + correlation * self.correlations.stride
    }

    /// Scales a stored number of the array to its physical value. The `BLANK` value becomes NaN.
    #[inline(always)]
    fn value(&self, stored: f64) -> f64 {
        if Some(stored) == self.blank { f64::NAN } else { self.zero + self.scale * stored }
    }

    /// Computes the requested Stokes parameter for the channel that starts `index` numbers into the group's
    /// array. Returns `None` if one of the correlations that it needs is flagged.
    #[inline(always)]
    pub fn sample(&self, group: &[f64], index: usize, hz: f64) -> Option<Sample> {
        let mut re = 0.0;
        let mut im = 0.0;
        let mut variance = 0.0;
        for &(start, [a, b]) in &self.terms {
            let at = start + index;
            let stride = self.parts.stride;
            let x = self.value(group[at]);
            let y = self.value(group[at + stride]);
            let weight = if self.parts.len == 3 { self.value(group[at + 2 * stride]) } else { 1.0 };
            if !(weight > 0.0 && weight.is_finite()) {
                return None;
            }
            re = re + a * x - b * y;
            im = im + a * y + b * x;
            variance += (a * a + b * b) / weight;
        }
        let value = [re as f32, im as f32];
        let weight = variance.recip() as f32;
        (value[0].is_finite() && value[1].is_finite() && weight.is_normal()).then_some(Sample {
            hz,
            value,
            weight,
        })
    }
}

/// Returns the axes of a group's data array with their names, and how many numbers the array holds. Fails if
/// it holds more than `max` numbers.
fn read_axes(header: &Header, max: usize) -> io::Result<(Vec<(&str, Axis)>, usize)> {
    let mut axes = Vec::<(&str, Axis)>::new();
    let mut numbers = 1;
    for index in header.indices("NAXIS")?.skip(1) {
        let key = |key: &str| format!("{key}{index}");
        let name = header.text(&key("CTYPE")).and_then(|name| name.split('-').next()).unwrap_or_default();
        let len = header.count(&key("NAXIS"), max)?;
        let is_first = axes.iter().all(|(other, _)| *other != name);
        if len == 0 || (len > 1 && !(is_first && ["COMPLEX", "STOKES", "FREQ", "IF"].contains(&name))) {
            return Err(invalid(format!("its axis {index}, {name:?}, cannot have {len} entries")));
        }
        let has_coordinates = ["STOKES", "FREQ", "RA", "DEC"].contains(&name);
        let axis = Axis {
            len,
            stride: numbers,
            value: if has_coordinates { header.number(&key("CRVAL"))? } else { 1.0 },
            reference: header.number_or(&key("CRPIX"), 1.0)? - 1.0,
            step: if has_coordinates && len > 1 {
                header.number(&key("CDELT"))?
            } else {
                header.number_or(&key("CDELT"), 1.0)?
            },
        };
        axes.push((name, axis));
        numbers *= len;
        if numbers > max {
            return Err(invalid(format!("its groups are larger than {} MiB", MAX_GROUP_BYTES >> 20)));
        }
    }
    Ok((axes, numbers))
}
