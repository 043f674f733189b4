//! Spectra of charge: one for each channel, and one of events' sums.

use std::fmt::Write;

use readout_kernels::fit::Bins;
use readout_wire::hit::MAX_CHARGE;

use crate::data::{Address, Directory, Hit};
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
    /// As they turned up. Under `None`, the channels that there was no room for.
    channels: Vec<(Option<Address>, Spectrum)>,
    directory: Directory,
    /// The time that they have been filled for.
    pub live_ns: u64,
}

impl Spectra {
    pub fn new(axis: Axis, mut wanted: Vec<Address>) -> Self {
        wanted.sort_unstable();
        Self { axis, wanted, sum: None, channels: Vec::new(), directory: Directory::default(), live_ns: 0 }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.axis, std::mem::take(&mut self.wanted));
    }

    /// What has been added since they were `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut new = Self { live_ns: self.live_ns - earlier.live_ns, ..self.clone() };
        new.sum.iter_mut().zip(&earlier.sum).for_each(|(sum, before)| sum.subtract(before));
        new.channels
            .iter_mut()
            .zip(&earlier.channels)
            .for_each(|((_, own), (_, before))| own.subtract(before));
        new
    }

    fn is_wanted(&self, hit: &Hit) -> bool {
        self.wanted.is_empty() || self.wanted.binary_search(&hit.into()).is_ok()
    }

    /// Says whether its channel is wanted.
    #[inline]
    pub fn add_hit(&mut self, hit: &Hit) -> bool {
        let index =
            self.directory.get(hit.into()).or_else(|| self.is_wanted(hit).then(|| self.admit(hit.into())));
        index.map(|index| self.channels[index].1.add_hit(hit)).is_some()
    }

    /// Gives a new channel its spectrum.
    #[cold]
    fn admit(&mut self, address: Address) -> usize {
        let key = (self.channels.len() * (self.axis.bins as usize + 2) < MAX_BINS).then_some(address);
        if self.channels.last().is_none_or(|(last, _)| *last != key) {
            self.channels.push((key, Spectrum::new(self.axis)));
        }
        self.directory.insert(address, self.channels.len() - 1);
        self.channels.len() - 1
    }

    pub fn add_event(&mut self, hits: &[Hit], detector: &Detector) {
        let sum: f64 = hits.iter().filter(|hit| self.add_hit(hit)).map(|hit| detector.calibrated(hit)).sum();
        self.sum.get_or_insert_with(|| Spectrum::new(self.axis)).add(sum.round());
    }

    /// Each with its name, the sum first.
    pub fn all(&self) -> impl Iterator<Item = (String, &Spectrum)> {
        let name =
            |address: &Option<Address>| address.map_or("others".to_owned(), |address| address.to_string());
        let mut channels = Vec::from_iter(&self.channels);
        channels.sort_by_key(|(address, _)| *address);
        let channels = channels.into_iter().map(move |(address, spectrum)| (name(address), spectrum));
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
