//! Where things are in a group, as the header has it.

use std::io;

use super::stokes::Term;
use super::{Sample, Stokes};
use crate::fits::{Header, Number, invalid};

const MAX_GROUP_BYTES: usize = 64 << 20;

/// The Julian date at which modified ones start.
const MJD_ZERO: f64 = 2_400_000.5;

/// One axis of a group's array.
#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    /// The numbers from one entry to the next.
    pub stride: usize,
    /// The value at `reference`, an index from 0.
    pub value: f64,
    pub reference: f64,
    pub step: f64,
}

impl Axis {
    pub fn at(&self, index: usize) -> f64 {
        self.value + (index as f64 - self.reference) * self.step
    }
}

/// A parameter. If its name is repeated, for the sake of precision, it is the sum of the parts.
pub struct Parameter {
    /// The index and the scale of each part.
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

    /// Its value in a group, if the file has it.
    #[inline]
    pub fn value(&self, group: &[f64]) -> Option<f64> {
        (!self.parts.is_empty()).then(|| self.sum(group))
    }
}

pub struct Layout {
    pub number: Number,
    /// The numbers in a group.
    pub len: usize,
    pub source: Parameter,
    pub setup: Parameter,
    pub channels: Axis,
    pub ifs: Axis,
    pub centre_deg: [f64; 2],
    uvw: [Parameter; 3],
    mjd: Parameter,
    baseline: Parameter,
    antennas: [Parameter; 2],
    /// The real part, the imaginary part and perhaps the weight.
    parts: Axis,
    /// Each correlation that is wanted, with its distance from the start of the group.
    terms: Vec<(usize, Term)>,
    scale: f64,
    zero: f64,
    blank: Option<f64>,
}

impl Layout {
    pub fn new(header: &Header, stokes: Stokes) -> io::Result<Self> {
        if header.text("GROUPS") != Some("T") || header.optional("NAXIS1")? != Some(0.0) {
            return Err(invalid(
                "it is FITS, but has no random groups; if it is FITS-IDI or a table, export it as UVFITS",
            ));
        }
        let number = header.bitpix()?;
        let parameters = header.indices("PCOUNT")?.len();
        let (axes, numbers) = read_axes(header, MAX_GROUP_BYTES / number.bytes())?;
        let find = |name: &str| axes.iter().find(|(own, _)| *own == name).map(|&(_, axis)| axis);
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
        let place = |(index, term): (usize, Term)| (parameters + index * correlations.stride, term);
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
            parts,
            terms: terms.into_iter().map(place).collect(),
            number,
            scale: header.number_or("BSCALE", 1.0)?,
            zero: header.number_or("BZERO", 0.0)?,
            blank: header.optional("BLANK")?.filter(|_| !matches!(number, Number::F32 | Number::F64)),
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

    #[inline]
    pub fn is_autocorrelation(&self, group: &[f64]) -> bool {
        if let (Some(a), Some(b)) = (self.antennas[0].value(group), self.antennas[1].value(group)) {
            return a == b;
        }
        // The fraction is the subarray, in hundredths, and scaling may have left the whole a little short.
        match self.baseline.value(group).map(|code| (code + 0.005) as u32) {
            Some(code @ ..65_536) => code / 256 == code % 256,
            Some(code) => (code - 65_536) / 2048 == code % 2048,
            None => self.uvw(group) == [0.0; 3],
        }
    }

    /// What a number of the array stands for.
    #[inline(always)]
    fn value(&self, stored: f64) -> f64 {
        if Some(stored) == self.blank { f64::NAN } else { self.zero + self.scale * stored }
    }

    /// The sample whose channel is `index` numbers into the array, unless a correlation that it needs is flagged.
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
            (re, im) = (re + a * x - b * y, im + a * y + b * x);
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

/// The axes by name, and the numbers in the whole array, which may be at most `max`.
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
        let is_measure = ["STOKES", "FREQ", "RA", "DEC"].contains(&name);
        let axis = Axis {
            len,
            stride: numbers,
            value: if is_measure { header.number(&key("CRVAL"))? } else { 1.0 },
            reference: header.number_or(&key("CRPIX"), 1.0)? - 1.0,
            step: match is_measure && len > 1 {
                true => header.number(&key("CDELT"))?,
                false => header.number_or(&key("CDELT"), 1.0)?,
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
