//! Spectra of charge: one for each channel, and one of events' sums.

use std::collections::BTreeMap;
use std::fmt::Write;

use readout_kernels::fit::Bins;
use readout_wire::hit::MAX_CHARGE;

use crate::data::{Address, Hit};
use crate::detector::Detector;

/// The bins of all of one actor's spectra. Channels that turn up beyond this share one spectrum.
const MAX_BINS: usize = 1 << 24;

/// Bins of equal width, for whole numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub bins: u32,
    pub min: f64,
    pub max: f64,
}

impl Axis {
    /// The lower edge of a bin.
    pub fn edge(&self, bin: u32) -> f64 {
        self.min + (self.max - self.min) * f64::from(bin) / f64::from(self.bins)
    }
}

#[derive(Clone, Debug)]
pub struct Spectrum {
    pub axis: Axis,
    /// What fell below the axis, in each bin, and above it.
    pub counts: Vec<u64>,
    /// Of a channel's hits, those at full scale.
    pub saturated: u64,
}

impl Spectrum {
    pub fn new(axis: Axis) -> Self {
        Self { axis, counts: vec![0; axis.bins as usize + 2], saturated: 0 }
    }

    #[inline]
    fn add(&mut self, value: f64) {
        let Axis { bins, min, max } = self.axis;
        let place = (value - min) * f64::from(bins) / (max - min) + 1.0;
        self.counts[(place as usize).min(bins as usize + 1)] += 1;
    }

    #[inline]
    fn add_hit(&mut self, hit: &Hit) {
        self.add(hit.charge.into());
        self.saturated += u64::from(u32::from(hit.charge) == MAX_CHARGE);
    }

    /// A whole number stands for those within a half of it.
    pub fn bins(&self) -> Bins<'_> {
        let Axis { bins, min, .. } = self.axis;
        Bins { low: min - 0.5, width: self.axis.edge(1) - min, counts: &self.counts[1..=bins as usize] }
    }

    fn subtract(&mut self, earlier: &Self) {
        self.counts.iter_mut().zip(&earlier.counts).for_each(|(count, before)| *count -= before);
        self.saturated -= earlier.saturated;
    }
}

#[derive(Clone)]
pub struct Spectra {
    pub axis: Axis,
    /// Empty for all.
    wanted: Vec<Address>,
    pub sum: Option<Spectrum>,
    /// Under `None`, the channels that there was no room for.
    pub channels: BTreeMap<Option<Address>, Spectrum>,
    /// The time that they have been filled for.
    pub live_ns: u64,
}

impl Spectra {
    pub fn new(axis: Axis, mut wanted: Vec<Address>) -> Self {
        wanted.sort_unstable();
        Self { axis, wanted, sum: None, channels: BTreeMap::new(), live_ns: 0 }
    }

    pub fn reset(&mut self) {
        (self.sum, self.live_ns) = (None, 0);
        self.channels.clear();
    }

    /// What has been added since they were `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut new = Self { live_ns: self.live_ns - earlier.live_ns, ..self.clone() };
        new.sum.iter_mut().zip(&earlier.sum).for_each(|(sum, before)| sum.subtract(before));
        for (address, before) in &earlier.channels {
            new.channels.entry(*address).and_modify(|spectrum| spectrum.subtract(before));
        }
        new
    }

    fn is_wanted(&self, hit: &Hit) -> bool {
        self.wanted.is_empty() || self.wanted.binary_search(&hit.into()).is_ok()
    }

    #[inline]
    pub fn add_hit(&mut self, hit: &Hit) {
        if let Some(spectrum) = self.channels.get_mut(&Some(hit.into())) {
            spectrum.add_hit(hit);
        } else if self.is_wanted(hit) {
            let key = (self.channels.len() * (self.axis.bins as usize + 2) < MAX_BINS).then(|| hit.into());
            self.channels.entry(key).or_insert_with(|| Spectrum::new(self.axis)).add_hit(hit);
        }
    }

    pub fn add_event(&mut self, hits: &[Hit], detector: &Detector) {
        hits.iter().for_each(|hit| self.add_hit(hit));
        let sum: f64 =
            hits.iter().filter(|hit| self.is_wanted(hit)).map(|hit| detector.calibrated(hit)).sum();
        self.sum.get_or_insert_with(|| Spectrum::new(self.axis)).add(sum.round());
    }

    /// Each with its name, the sum first.
    pub fn all(&self) -> impl Iterator<Item = (String, &Spectrum)> {
        let name =
            |address: &Option<Address>| address.map_or("others".to_owned(), |address| address.to_string());
        let channels = self.channels.iter().map(move |(address, spectrum)| (name(address), spectrum));
        self.sum.iter().map(|sum| ("sum".to_owned(), sum)).chain(channels)
    }

    /// A row for each bin that is not empty.
    pub fn to_csv(&self) -> String {
        let mut text = String::from("spectrum,low,high,count\n");
        for (name, Spectrum { axis, counts, .. }) in self.all() {
            for (place, count) in (0..).zip(counts).filter(|(_, count)| **count > 0) {
                let low = if place == 0 { f64::NEG_INFINITY } else { axis.edge(place - 1) };
                let high = if place > axis.bins { f64::INFINITY } else { axis.edge(place) };
                let _ = writeln!(text, "{name},{low},{high},{count}");
            }
        }
        text
    }
}
