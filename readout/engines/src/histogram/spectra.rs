//! Spectra of charge: one for each channel, and one of events' sums.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::data::{Address, Hit};

/// The bins of all of one actor's spectra. Channels that turn up beyond this share one spectrum.
const MAX_BINS: usize = 1 << 24;

/// Bins of equal width.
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
}

impl Spectrum {
    pub fn new(axis: Axis) -> Self {
        Self { axis, counts: vec![0; axis.bins as usize + 2] }
    }

    #[inline]
    pub fn add(&mut self, value: f64) {
        let Axis { bins, min, max } = self.axis;
        let place = (value - min) * f64::from(bins) / (max - min) + 1.0;
        self.counts[(place as usize).min(bins as usize + 1)] += 1;
    }
}

pub struct Spectra {
    axis: Axis,
    /// Empty for all.
    wanted: Vec<Address>,
    sum: Option<Spectrum>,
    /// Under `None`, the channels that there was no room for.
    channels: BTreeMap<Option<Address>, Spectrum>,
}

impl Spectra {
    pub fn new(axis: Axis, mut wanted: Vec<Address>) -> Self {
        wanted.sort_unstable();
        Self { axis, wanted, sum: None, channels: BTreeMap::new() }
    }

    pub fn reset(&mut self) {
        self.sum = None;
        self.channels.clear();
    }

    fn is_wanted(&self, hit: &Hit) -> bool {
        self.wanted.is_empty() || self.wanted.binary_search(&hit.into()).is_ok()
    }

    #[inline]
    pub fn add_hit(&mut self, hit: &Hit) {
        if let Some(spectrum) = self.channels.get_mut(&Some(hit.into())) {
            spectrum.add(hit.charge.into());
        } else if self.is_wanted(hit) {
            let key = (self.channels.len() * (self.axis.bins as usize + 2) < MAX_BINS).then(|| hit.into());
            self.channels.entry(key).or_insert_with(|| Spectrum::new(self.axis)).add(hit.charge.into());
        }
    }

    pub fn add_event(&mut self, hits: &[Hit]) {
        hits.iter().for_each(|hit| self.add_hit(hit));
        let sum = hits.iter().filter(|hit| self.is_wanted(hit)).map(|hit| f64::from(hit.charge)).sum();
        self.sum.get_or_insert_with(|| Spectrum::new(self.axis)).add(sum);
    }

    /// A row for each bin that is not empty.
    pub fn to_csv(&self) -> String {
        let name =
            |address: &Option<Address>| address.map_or("others".to_owned(), |address| address.to_string());
        let channels = self.channels.iter().map(|(address, spectrum)| (name(address), spectrum));
        let mut text = String::from("spectrum,low,high,count\n");
        for (name, Spectrum { axis, counts }) in
            self.sum.iter().map(|sum| ("sum".to_owned(), sum)).chain(channels)
        {
            for (place, count) in (0..).zip(counts).filter(|(_, count)| **count > 0) {
                let low = if place == 0 { f64::NEG_INFINITY } else { axis.edge(place - 1) };
                let high = if place > axis.bins { f64::INFINITY } else { axis.edge(place) };
                let _ = writeln!(text, "{name},{low},{high},{count}");
            }
        }
        text
    }
}
