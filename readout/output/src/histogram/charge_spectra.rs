//! Histograms of charge: one for each channel, and one of the events' summed charge.

use readout_api::histogram_csv::{self, BinRow};
use readout_data::channel_map::{ChannelMap, MemberCharge};
use readout_data::{Address, AddressMap, PackedAddress, SortedHit};
use readout_kernels::fit::Bins;
use readout_runtime::Extent;
use readout_wire::hit_word::MAX_CHARGE;

use super::axis::Axis;

/// The most bins in all the spectra of one actor. Channels that first appear after this limit is reached
/// share one spectrum.
const MAX_BINS: usize = 1 << 24;
const MAX_PENDING: usize = 2048;

#[derive(Clone, Debug)]
pub struct Spectrum {
    pub axis: Axis,
    /// The underflow, then the count of each bin, then the overflow.
    pub counts: Vec<u64>,
    /// How many of a channel's hits were at the ADC's full scale.
    pub saturated: u64,
}

impl Spectrum {
    pub fn new(axis: Axis) -> Self {
        Self { axis, counts: vec![0; axis.bins as usize + 2], saturated: 0 }
    }

    /// Returns the bins in the form that the peak fit takes. An integer charge stands for the values within
    /// 0.5 of it, so the bin edges are moved down by 0.5.
    pub fn bins(&self) -> Bins<'_> {
        let Axis { bins, min, .. } = self.axis;
        Bins { low: min - 0.5, width: self.axis.edge(1) - min, counts: &self.counts[1..=bins as usize] }
    }
}

/// All the spectra of one actor.
///
/// The channels' spectra are rows of one table, so finding a hit's index in the table takes only two
/// look-ups. The indexes of many hits are collected before any count is incremented, so that the look-ups do
/// not wait for the writes to the table.
#[derive(Clone)]
pub struct Spectra {
    pub axis: Axis,
    /// The channels that get a spectrum, sorted. Empty means all.
    wanted: Vec<Address>,
    sum: Option<Spectrum>,
    /// The channel of each row of `table` after the first, in order of appearance. `None` marks the row that
    /// is shared by all channels that appeared after the limit [`MAX_BINS`] was reached.
    channels: Vec<Option<Address>>,
    /// The channels' spectra, one row after another. Each row holds a spectrum's counts, and then its number
    /// of saturated hits. The first row collects the hits of the channels that are not in `wanted`.
    table: Vec<u64>,
    /// For each channel, the index in `table` at which its row starts, and its gain.
    rows: AddressMap<(u32, f64)>,
    /// For each charge, the index within a row at which it is counted.
    columns: Box<[u32; MAX_CHARGE as usize + 1]>,
    /// The indexes in `table` of the hits that have been added but not yet counted, and how many those are.
    pending_indexes: Box<[u32; MAX_PENDING]>,
    pending: usize,
    /// The time that the input has spanned, less that of the frames that were shed. It includes lost frames.
    spanned_ns: u64,
    /// The time of the frames that the input was made from. After a merge, it counts them for each input.
    frames_ns: u64,
}

impl Spectra {
    pub fn new(axis: Axis, mut wanted: Vec<Address>) -> Self {
        wanted.sort_unstable();
        let mut columns = Box::new(std::array::from_fn(|charge| axis.index_of(charge as f64)));
        columns[MAX_CHARGE as usize] = axis.bins + 2;
        let table = vec![0; axis.bins as usize + 3];
        Self {
            axis,
            wanted,
            sum: None,
            channels: Vec::new(),
            table,
            rows: AddressMap::default(),
            columns,
            pending_indexes: Box::new([0; _]),
            pending: 0,
            spanned_ns: 0,
            frames_ns: 0,
        }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.axis, std::mem::take(&mut self.wanted));
    }

    /// Returns the counts that have been added since the copy `earlier` was taken.
    pub fn since(&self, earlier: &Self) -> Self {
        let subtract = |counts: &mut [u64], earlier: &[u64]| {
            counts.iter_mut().zip(earlier).for_each(|(count, before)| *count -= before);
        };
        let mut new = self.clone();
        if let (Some(sum), Some(before)) = (&mut new.sum, &earlier.sum) {
            subtract(&mut sum.counts, &before.counts);
        }
        subtract(&mut new.table, &earlier.table);
        new
    }

    /// Adds the time of a batch that has been counted.
    pub fn add_live_time(&mut self, extent: &Extent, frame_ns: u64) {
        let span_ns = extent.time_ns.end.abs_diff(extent.time_ns.start);
        self.spanned_ns += span_ns.saturating_sub(extent.dropped_frames * frame_ns);
        self.frames_ns += extent.frames * frame_ns;
    }

    /// The duration of the data that filled the spectra, without the frames that were lost or shed.
    pub fn live_ns(&self) -> u64 {
        self.spanned_ns.min(self.frames_ns)
    }

    /// The number of bins in all the spectra together.
    pub fn total_bins(&self) -> usize {
        (self.channels.len() + usize::from(self.sum.is_some())) * self.axis.bins as usize
    }

    fn row_length(&self) -> usize {
        self.axis.bins as usize + 3
    }

    /// Adds hits to their channels' spectra, and returns their charge. Its nominal part is summed only if
    /// `CALIBRATES`. Some hits stay uncounted until [`Self::count_pending`] is called.
    #[inline(always)]
    pub fn add_hits<H: Copy, const CALIBRATES: bool>(
        &mut self,
        mut hits: &[H],
        unpack: impl Fn(H) -> SortedHit + Copy,
        channel_map: &ChannelMap,
    ) -> MemberCharge {
        let mut charge = MemberCharge::default();
        loop {
            hits = &hits[self.look_up::<H, CALIBRATES>(hits, unpack, &mut charge)..];
            match hits.first() {
                None => return charge,
                Some(_) if self.pending == MAX_PENDING => self.count_pending(),
                Some(&hit) => self.add_channel(unpack(hit).packed_address(), channel_map),
            }
        }
    }

    /// Adds hits until one is of a new channel or there is no room, and returns how many it has added. It
    /// calls nothing and is not inlined, so that its sums stay in registers.
    #[inline(never)]
    fn look_up<H: Copy, const CALIBRATES: bool>(
        &mut self,
        hits: &[H],
        unpack: impl Fn(H) -> SortedHit,
        charge: &mut MemberCharge,
    ) -> usize {
        let MemberCharge { mut raw, mut nominal } = *charge;
        let Self { rows, columns, pending_indexes, pending, .. } = self;
        let mut added = 0;
        for (index, hit) in pending_indexes[*pending..].iter_mut().zip(hits.iter().copied().map(unpack)) {
            let Some(&(start, gain)) = rows.get(hit.packed_address()) else { break };
            *index = start + columns[usize::from(hit.charge())];
            raw += u64::from(hit.charge());
            if CALIBRATES {
                nominal += f64::from(hit.charge()) / gain;
            }
            added += 1;
        }
        *charge = MemberCharge { raw, nominal };
        *pending += added;
        added
    }

    /// Counts the hits that [`Self::add_hits`] has left pending.
    pub fn count_pending(&mut self) {
        let table = &mut self.table[..];
        let indexes = &self.pending_indexes[..std::mem::take(&mut self.pending)];
        indexes.iter().for_each(|&index| table[index as usize] += 1);
    }

    /// Assigns a row of `table` to a channel that has not been seen before.
    #[cold]
    fn add_channel(&mut self, input: PackedAddress, channel_map: &ChannelMap) {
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
        let gain = channel_map.channel(address).map_or(1.0, |channel| channel.gain);
        self.rows.insert(input, (row as u32, gain));
    }

    /// Adds an event's hits to their channels' spectra. Also adds the event's total charge, corrected to
    /// nominal gain, to the `sum` spectrum.
    #[inline]
    pub fn add_event(&mut self, charge: u64, pulses: &[SortedHit], channel_map: &ChannelMap) {
        let members = self.add_hits::<_, true>(pulses, |pulse| pulse, channel_map);
        let index = self.axis.index_of(members.scale(charge).round());
        self.sum.get_or_insert_with(|| Spectrum::new(self.axis)).counts[index as usize] += 1;
    }

    /// Returns every spectrum with its name. The `sum` spectrum, of the events' total charge, comes first.
    pub fn all(&self) -> impl Iterator<Item = (String, Spectrum)> {
        let mut channels =
            Vec::from_iter(self.channels.iter().zip(self.table.chunks(self.row_length()).skip(1)));
        channels.sort_by_key(|(address, _)| *address);
        let channels = channels.into_iter().map(|(address, row)| {
            let mut counts = row[..row.len() - 1].to_vec();
            let saturated = row[row.len() - 1];
            counts[self.axis.index_of(MAX_CHARGE.into()) as usize] += saturated;
            let name = address.map_or("others".to_owned(), |address| address.to_string());
            (name, Spectrum { axis: self.axis, counts, saturated })
        });
        self.sum.iter().map(|sum| ("sum".to_owned(), sum.clone())).chain(channels)
    }

    /// Returns the spectra as CSV, with a row for each bin that is not empty.
    pub fn to_csv(&self) -> String {
        let all = Vec::from_iter(self.all());
        let rows = all.iter().flat_map(|(spectrum, Spectrum { axis, counts, .. })| {
            let filled = (0..).zip(counts).filter(|(_, count)| **count > 0);
            filled.map(|(index, &count)| BinRow {
                spectrum,
                x: axis.edges_at(index),
                y: None,
                count: count as f64,
            })
        });
        histogram_csv::write(false, rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_with_no_members_is_summed_at_its_own_charge() {
        let mut spectra = Spectra::new(Axis { bins: 10, min: 0.0, max: 1000.0 }, Vec::new());
        spectra.add_event(750, &[], &ChannelMap::default());
        assert_eq!(spectra.to_csv(), "spectrum,low,high,count\nsum,700,800,1\n");
    }
}
