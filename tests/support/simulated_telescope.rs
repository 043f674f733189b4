//! A simulated radio interferometer that writes UVFITS files, and functions to compare images. Shared by the
//! tests and the benchmarks.

use std::f64::consts::TAU;
use std::io::{BufWriter, Write};
use std::path::Path;

const ANTENNAS: usize = 10;
const BLOCK: usize = 2880;

/// The number of baselines, which is also the number of UVFITS groups for each time.
pub const BASELINES: usize = ANTENNAS * (ANTENNAS - 1) / 2;

/// One arcsecond. Pixels of this size sample the finest fringe about three times.
pub const CELL_RAD: f64 = TAU / 360.0 / 3600.0;

/// The point sources in the sky: each one's flux, and its position in pixels east and north of the centre.
pub const SOURCES: [(f64, f64, f64); 2] = [(2.0, 11.0, -7.0), (0.5, -20.3, 4.6)];

/// An eight-hour observation of one field, with the correlations RR and LL.
#[derive(Clone, Copy)]
pub struct Telescope {
    pub times: usize,
    pub channels: usize,
    /// Whether the file is sorted by baseline, and not by time.
    pub by_baseline: bool,
}

/// One sample, with `u` and `v` in wavelengths and the weight of Stokes I.
#[allow(dead_code, reason = "the benchmarks work out u and v from the groups")]
pub struct Visibility {
    pub u: f64,
    pub v: f64,
    pub value: [f32; 2],
    pub weight: f32,
}

impl Telescope {
    pub fn hz(channel: usize) -> f64 {
        1.4e9 + 1e6 * channel as f64
    }

    /// The parameters of each UVFITS group, in the file's order: u, v and w in seconds, the baseline and the
    /// day.
    pub fn groups(self) -> impl Iterator<Item = [f32; 5]> {
        let pairs: Vec<_> = (0..ANTENNAS).flat_map(|b| (0..b).map(move |a| (a, b))).collect();
        (0..self.times * BASELINES).map(move |index| {
            let (time, (a, b)) = match self.by_baseline {
                true => (index % self.times, pairs[index / self.times]),
                false => (index / BASELINES, pairs[index % BASELINES]),
            };
            let day = time as f64 / self.times as f64 / 3.0;
            // The antennas lie on a spiral, which rotates with the Earth.
            let [[xa, ya], [xb, yb]] = [a, b].map(|antenna| {
                let (sin, cos) = (2.4 * antenna as f64 + TAU * day).sin_cos();
                [cos, 0.8 * sin].map(|part| part * 3.2e-7 * (antenna * antenna + 1) as f64)
            });
            [xa - xb, ya - yb, 0.0, (256 * (a + 1) + b + 1) as f64, day].map(|number| number as f32)
        })
    }

    /// The visibilities of one UVFITS group (one baseline at one time), one for each frequency channel.
    pub fn observe(self, [u, v, _, baseline, _]: [f32; 5]) -> impl Iterator<Item = Visibility> {
        (0..self.channels).map(move |channel| {
            let [u, v] = [u, v].map(|seconds| f64::from(seconds) * Self::hz(channel));
            let sum = |part: fn(f64) -> f64| {
                SOURCES.iter().map(|(flux, l, m)| flux * part(TAU * CELL_RAD * (u * l + v * m))).sum::<f64>()
                    as f32
            };
            Visibility { u, v, value: [sum(f64::cos), sum(f64::sin)], weight: 1.0 + baseline % 3.0 }
        })
    }

    pub fn visibilities(self) -> impl Iterator<Item = Visibility> {
        self.groups().flat_map(move |group| self.observe(group))
    }

    pub fn write(self, path: &Path) {
        let cards = format!(
            "SIMPLE=T BITPIX=-32 NAXIS=6 NAXIS1=0 NAXIS2=3 NAXIS3=2 NAXIS4={} NAXIS5=1 NAXIS6=1 GROUPS=T
             PCOUNT=5 GCOUNT={} BUNIT='JY' EPOCH=2000.0 CTYPE2='COMPLEX' CTYPE3='STOKES' CRVAL3=-1 CDELT3=-1
             CTYPE4='FREQ' CRVAL4=1.4E9 CDELT4=1.0E6 CTYPE5='RA' CRVAL5=150.0 CTYPE6='DEC' CRVAL6=53.0
             PTYPE1='UU' PTYPE2='VV' PTYPE3='WW' PTYPE4='BASELINE' PTYPE5='DATE' PZERO5=2460000.5",
            self.channels,
            self.times * BASELINES,
        );
        let cards = cards.split_whitespace().map(|card| card.split_once('=').unwrap());
        let header: String = cards.map(|(key, value)| format!("{key:8}= {value:70}")).collect();
        let mut file = BufWriter::new(std::fs::File::create(path).unwrap());
        write!(file, "{:BLOCK$}", header + "END").unwrap();
        let mut bytes = 0;
        for group in self.groups() {
            let hands = self.observe(group).flat_map(|Visibility { value: [re, im], weight, .. }| {
                [re, im, weight / 2.0, re, im, weight / 2.0]
            });
            for number in group.into_iter().chain(hands) {
                file.write_all(&number.to_be_bytes()).unwrap();
                bytes += 4;
            }
        }
        file.write_all(&vec![0; usize::next_multiple_of(bytes, BLOCK) - bytes]).unwrap();
        file.flush().unwrap();
    }
}

/// The pixels of a FITS image that `readout` has written.
pub fn pixels(file: &[u8], size: usize) -> Vec<f64> {
    let end = file.chunks(80).position(|card| card.starts_with(b"END ")).unwrap();
    let data = &file[(80 * end + 80).next_multiple_of(BLOCK)..][..4 * size * size];
    data.as_chunks().0.iter().map(|&bytes| f32::from_be_bytes(bytes).into()).collect()
}

/// The largest error of any pixel, as a fraction of the peak. It is NaN if any pixel is NaN.
pub fn error(pixels: &[f64], exact: &[f64]) -> f64 {
    assert_eq!(pixels.len(), exact.len());
    let worst = pixels.iter().zip(exact).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap();
    worst / exact.iter().fold(0.0, |peak, pixel| pixel.abs().max(peak))
}
