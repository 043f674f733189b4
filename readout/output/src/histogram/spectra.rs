//! Spectra of charge: one for each channel, and one of events' sums.

use std::fmt::Write;

use readout_data::detector::{Detector, MemberCharge};
use readout_data::{Address, AddressMap, PackedAddress, SortedHit};
use readout_kernels::fit::Bins;
use readout_wire::hit::MAX_CHARGE;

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

    /// A value's place among a spectrum's counts.
    #[inline]
    fn place(&self, value: f64) -> u32 {
        let Self { bins, min, max } = *self;
        (((value - min) * f64::from(bins) / (max - min) + 1.0) as u32).min(bins + 1)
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

    /// A whole number stands for those within a half of it.
    pub fn bins(&self) -> Bins<'_> {
        let Axis { bins, min, .. } = self.axis;
        Bins { low: min - 0.5, width: self.axis.edge(1) - min, counts: &self.counts[1..=bins as usize] }
    }
}

/// The channels' spectra are rows of one table, so that a hit's place in it is found by loads alone. The
/// places of many hits are found before any is counted, which spares those loads from waiting on the stores.
#[derive(Clone)]
pub struct Spectra {
    pub axis: Axis,
    /// Empty for all.
    wanted: Vec<Address>,
    sum: Option<Spectrum>,
    /// The rows after the first, as they turned up. Under `None`, the channels that there was no room for.
    channels: Vec<Option<Address>>,
    /// A row is a spectrum's counts, and then its hits at full scale. The first takes what is not wanted.
    table: Vec<u64>,
    /// Where each input's row starts.
    rows: AddressMap<u32>,
    /// For each charge, its place in a row.
    columns: Box<[u32; MAX_CHARGE as usize + 1]>,
    /// Those that are yet to be counted.
    places: Vec<u32>,
    /// The time that they have been filled for.
    pub live_ns: u64,
}

impl Spectra {
    pub fn new(axis: Axis, mut wanted: Vec<Address>) -> Self {
        wanted.sort_unstable();
        let mut columns = Box::new(std::array::from_fn(|charge| axis.place(charge as f64)));
        columns[MAX_CHARGE as usize] = axis.bins + 2;
        let table = vec![0; axis.bins as usize + 3];
        let rows = AddressMap::default();
        Self {
            axis,
            wanted,
            sum: None,
            channels: Vec::new(),
            table,
            rows,
            columns,
            places: Vec::new(),
            live_ns: 0,
        }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.axis, std::mem::take(&mut self.wanted));
    }

    /// What has been added since they were `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let subtract = |counts: &mut [u64], earlier: &[u64]| {
            counts.iter_mut().zip(earlier).for_each(|(count, before)| *count -= before);
        };
        let mut new = Self { live_ns: self.live_ns - earlier.live_ns, ..self.clone() };
        new.sum
            .iter_mut()
            .zip(&earlier.sum)
            .for_each(|(sum, before)| subtract(&mut sum.counts, &before.counts));
        subtract(&mut new.table, &earlier.table);
        new
    }

    fn row_length(&self) -> usize {
        self.axis.bins as usize + 3
    }

    /// Gives each to `visit`, wanted or not. Not all are counted until [`Self::settle`].
    #[inline(always)]
    pub fn add_hits(&mut self, pulses: impl Iterator<Item = SortedHit>, mut visit: impl FnMut(SortedHit)) {
        let mut places = std::mem::take(&mut self.places);
        for pulse in pulses {
            let row = self
                .rows
                .get(pulse.packed_address())
                .copied()
                .unwrap_or_else(|| self.admit(pulse.packed_address()));
            places.push(row + self.columns[usize::from(pulse.charge())]);
            visit(pulse);
        }
        self.places = places;
        if self.places.len() > 1024 {
            self.settle();
        }
    }

    pub fn settle(&mut self) {
        let table = &mut self.table[..];
        self.places.drain(..).for_each(|place| table[place as usize] += 1);
    }

    /// Gives a new channel its row.
    #[cold]
    fn admit(&mut self, input: PackedAddress) -> u32 {
        let address = input.address();
        let mut row = 0;
        if self.wanted.is_empty() || self.wanted.binary_search(&address).is_ok() {
            let key = (self.channels.len() * (self.axis.bins as usize + 2) < MAX_BINS).then_some(address);
            if self.channels.last() != Some(&key) {
                self.channels.push(key);
            }
            row = self.channels.len() * self.row_length();
            self.table.resize(row + self.row_length(), 0);
        }
        self.rows.insert(input, row as u32);
        row as u32
    }

    #[inline]
    pub fn add_event(&mut self, charge: u64, pulses: &[SortedHit], detector: &Detector) {
        let mut members = MemberCharge::default();
        self.add_hits(pulses.iter().copied(), |pulse| {
            members.raw += u64::from(pulse.charge());
            members.nominal += detector.calibrate(pulse);
        });
        let place = self.axis.place(members.scale(charge).round());
        self.sum.get_or_insert_with(|| Spectrum::new(self.axis)).counts[place as usize] += 1;
    }

    /// Each with its name, the sum first.
    pub fn all(&self) -> impl Iterator<Item = (String, Spectrum)> {
        let mut channels =
            Vec::from_iter(self.channels.iter().zip(self.table.chunks(self.row_length()).skip(1)));
        channels.sort_by_key(|(address, _)| *address);
        let channels = channels.into_iter().map(|(address, row)| {
            let mut counts = row[..row.len() - 1].to_vec();
            let saturated = row[row.len() - 1];
            counts[self.axis.place(MAX_CHARGE.into()) as usize] += saturated;
            let name = address.map_or("others".to_owned(), |address| address.to_string());
            (name, Spectrum { axis: self.axis, counts, saturated })
        });
        self.sum.iter().map(|sum| ("sum".to_owned(), sum.clone())).chain(channels)
    }

    /// A row for each bin that is not empty.
    pub fn to_csv(&self) -> String {
        let mut text = String::from("spectrum,low,high,count\n");
        for (name, Spectrum { axis, counts, .. }) in self.all() {
            for (place, count) in (0..).zip(counts).filter(|(_, count)| *count > 0) {
                let low = if place == 0 { f64::NEG_INFINITY } else { axis.edge(place - 1) };
                let high = if place > axis.bins { f64::INFINITY } else { axis.edge(place) };
                let _ = writeln!(text, "{name},{low},{high},{count}");
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_with_no_members_is_summed_at_its_own_charge() {
        let mut spectra = Spectra::new(Axis { bins: 10, min: 0.0, max: 1000.0 }, Vec::new());
        spectra.add_event(750, &[], &Detector::default());
        assert_eq!(spectra.to_csv(), "spectrum,low,high,count\nsum,700,800,1\n");
    }
}
