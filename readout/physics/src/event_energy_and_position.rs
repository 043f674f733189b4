//! Computes an event's multiplicity, energy and position from its hits and a channel map.
//!
//! The fast path holds the sets of channels, columns and rows that were hit as 64-bit masks. An event takes
//! the slower general path only if the masks cannot count those sets exactly.

use std::collections::HashMap;

use readout_data::channel_map::{ChannelMap, MemberCharge};
use readout_data::{AddressMap, Event, PackedAddress, SortedHit};
use readout_wire::hit_word::MAX_CHARGE;

/// A channel contributes to an event's position if it has more than the fraction `exp(-LOG_WEIGHT)` of the
/// event's charge.
const LOG_WEIGHT: f64 = 4.2;

/// The values that are computed once for each channel of the map.
struct MappedChannel {
    gain: f64,
    log_gain: f64,
    /// The energy that a count gives in the channel's detector, relative to the first detector that has an
    /// energy scale. It is 0 if the channel's detector has none.
    energy_weight: f64,
    /// 1 if the channel has a place, and otherwise 0.
    place_weight: f64,
    position: [f64; 2],
    /// The channel's index in the map, then the indexes of its column and of its row in the detector.
    indexes: [u16; 3],
    /// The bit that each of `indexes` sets in [`Totals::masks`]. A channel with no place has no column or
    /// row.
    bits: [u64; 3],
}

/// A channel, and its charge in an event.
type Deposit<'a> = (&'a MappedChannel, i64);

/// The sums over the channels that one event has hit.
#[derive(Default)]
struct Totals {
    deposits: u32,
    /// The summed charge at nominal gain.
    charge: f64,
    /// The same sum, weighted by [`MappedChannel::energy_weight`].
    scaled_charge: f64,
    /// The same sum, over the channels that have a place.
    placed_charge: f64,
    /// Three bit masks: of the channels, the columns and the rows that were hit. Index `i` sets bit `i % 64`.
    masks: [u64; 3],
}

impl Totals {
    #[inline(always)]
    fn of<'a>(deposits: impl Iterator<Item = Deposit<'a>>) -> Self {
        let mut totals = Self::default();
        for (mapped, charge) in deposits {
            totals.deposits += 1;
            let charge = charge as f64 / mapped.gain;
            totals.charge += charge;
            totals.scaled_charge += charge * mapped.energy_weight;
            totals.placed_charge += charge * mapped.place_weight;
            for (mask, bit) in totals.masks.iter_mut().zip(mapped.bits) {
                *mask |= bit;
            }
        }
        totals
    }
}

/// Computes events' multiplicity, energy and position. The logarithms of single hits' charges come from a
/// table, so a typical event needs only one logarithm to be computed.
pub struct EventMeasurer {
    mapped_channels: AddressMap<MappedChannel>,
    /// The energy scale of the first detector that has one, or NaN.
    counts_per_gev: f64,
    /// Whether the map has at most 64 columns and 64 rows, so that each has its own bit in a mask.
    fits_masks: bool,
    /// The logarithm of every charge that one hit can have.
    charge_logs: Box<[f64; MAX_CHARGE as usize + 1]>,
    /// Each channel that the current event has hit, with its summed charge. The channels are in the order in
    /// which they were first hit.
    hit_channels: Vec<(PackedAddress, i64)>,
    /// Entry `i` holds the numbers of the last events that hit channel `i`, column `i` and row `i`, and then
    /// the position of channel `i` in `hit_channels`.
    last_seen: Vec<([u64; 3], usize)>,
    /// The number of events that `measure_general` has handled. It identifies the current event in
    /// `last_seen`.
    events: u64,
}

impl EventMeasurer {
    pub fn new(channel_map: &ChannelMap) -> Self {
        let map = channel_map.channels();
        let mut mapped_channels = AddressMap::default();
        let mut lines = [HashMap::new(), HashMap::new()];
        let mut scales =
            channel_map.detectors().iter().filter_map(|detector| detector.calibration.counts_per_gev);
        let counts_per_gev = scales.next().unwrap_or(f64::NAN);
        for (index, channel) in map.iter().enumerate() {
            let [column, row] = [(0, channel.x), (1, channel.y)].map(|(axis, place)| {
                let next = lines[axis].len() as u16;
                place.map(|place| *lines[axis].entry(place.to_bits()).or_insert(next))
            });
            let indexes = [Some(index as u16), column, row];
            let own_scale = channel_map.detector_of(index).calibration.counts_per_gev;
            let mapped = MappedChannel {
                gain: channel.gain,
                log_gain: channel.gain.ln(),
                energy_weight: own_scale.map_or(0.0, |own| counts_per_gev / own),
                place_weight: channel.place().is_some().into(),
                position: channel.place().unwrap_or_default(),
                indexes: indexes.map(Option::unwrap_or_default),
                bits: indexes.map(|index| index.map_or(0, |index| 1 << (index % 64))),
            };
            if let Some(input) = channel.address().packed_address() {
                mapped_channels.insert(input, mapped);
            }
        }
        Self {
            mapped_channels,
            counts_per_gev,
            fits_masks: lines.iter().all(|indexes| indexes.len() <= 64),
            charge_logs: Box::new(std::array::from_fn(|charge| (charge as f64).ln())),
            hit_channels: Vec::with_capacity(map.len()),
            last_seen: vec![Default::default(); map.len()],
            events: 0,
        }
    }

    /// Sets the event's multiplicity, energy and position, but keeps any of these values that it already has.
    /// Returns the numbers of columns and of rows that were hit.
    #[inline(always)]
    pub fn measure(&mut self, event: &mut Event<'_>, pulses: &[SortedHit]) -> [u32; 2] {
        let (totals, raw) = self.add_up(pulses);
        let [channels, columns, rows] = totals.masks.map(u64::count_ones);
        if channels != totals.deposits || !self.fits_masks {
            return self.measure_general(event, pulses, raw);
        }
        self.fill_in(event, raw, &totals, |log_threshold| self.weigh(pulses, log_threshold));
        [columns, rows]
    }

    /// Returns the totals of hits that are each in a channel of their own, and the hits' raw charge.
    ///
    /// This and [`Self::weigh`] call nothing and are not inlined, so that their sums stay in registers.
    #[inline(never)]
    fn add_up(&self, pulses: &[SortedHit]) -> (Totals, u64) {
        let mut raw = 0;
        let charges = pulses.iter().map(|pulse| (pulse.packed_address(), pulse.charge().into()));
        let totals = Totals::of(self.deposits(charges.inspect(|&(_, charge)| raw += charge as u64)));
        (totals, raw)
    }

    #[inline(never)]
    fn weigh(&self, pulses: &[SortedHit], log_threshold: f64) -> [f64; 3] {
        let deposits =
            self.deposits(pulses.iter().map(|pulse| (pulse.packed_address(), pulse.charge().into())));
        weighted_sums(
            deposits.map(|(mapped, charge)| (mapped, self.charge_logs[charge as usize])),
            log_threshold,
        )
    }

    /// The slower, general version of [`Self::measure`]. It handles a channel that is hit twice, and a
    /// detector of any size.
    #[inline(never)]
    fn measure_general(&mut self, event: &mut Event<'_>, pulses: &[SortedHit], raw: u64) -> [u32; 2] {
        let Self { mapped_channels, hit_channels, last_seen, events, .. } = &mut *self;
        let mut counts = [0; 3];
        *events += 1;
        hit_channels.clear();
        for (pulse, mapped) in
            pulses.iter().filter_map(|pulse| Some((pulse, mapped_channels.get(pulse.packed_address())?)))
        {
            for (kind, number) in
                mapped.indexes.into_iter().enumerate().filter(|(kind, _)| mapped.bits[*kind] != 0)
            {
                counts[kind] += u32::from(
                    std::mem::replace(&mut last_seen[usize::from(number)].0[kind], *events) != *events,
                );
            }
            let (_, place) = &mut last_seen[usize::from(mapped.indexes[0])];
            if counts[0] as usize > hit_channels.len() {
                *place = hit_channels.len();
                hit_channels.push((pulse.packed_address(), 0));
            }
            hit_channels[*place].1 += i64::from(pulse.charge());
        }
        let deposits = || self.deposits(self.hit_channels.iter().copied());
        let log = |charge: i64| {
            self.charge_logs.get(charge as usize).copied().unwrap_or_else(|| (charge as f64).ln())
        };
        self.fill_in(event, raw, &Totals::of(deposits()), |log_threshold| {
            weighted_sums(deposits().map(|(mapped, charge)| (mapped, log(charge))), log_threshold)
        });
        [counts[1], counts[2]]
    }

    #[inline(always)]
    fn deposits(
        &self,
        charges: impl Iterator<Item = (PackedAddress, i64)>,
    ) -> impl Iterator<Item = Deposit<'_>> {
        charges.filter_map(|(input, charge)| Some((self.mapped_channels.get(input)?, charge)))
    }

    /// Sets whichever of multiplicity, energy and position the event lacks. `raw` is the charge of its hits,
    /// and `weigh` gives their [`weighted_sums`].
    #[inline(always)]
    fn fill_in(&self, event: &mut Event<'_>, raw: u64, totals: &Totals, weigh: impl FnOnce(f64) -> [f64; 3]) {
        if event.multiplicity == 0 {
            event.multiplicity = totals.deposits;
        }
        if event.energy_gev.is_nan() {
            let charge = MemberCharge { raw, nominal: totals.scaled_charge }.scale(event.charge);
            let has_scale = totals.scaled_charge > 0.0 || totals.charge == 0.0;
            event.energy_gev = if has_scale { (charge / self.counts_per_gev) as f32 } else { f32::NAN };
        }
        if !event.x.is_nan() && !event.y.is_nan() {
            return;
        }
        let [x, y, weights] = weigh(totals.placed_charge.ln() - LOG_WEIGHT);
        for (coordinate, sum) in [(&mut event.x, x), (&mut event.y, y)] {
            if coordinate.is_nan() {
                *coordinate = (sum / weights) as f32;
            }
        }
    }
}

/// Returns the weighted sums of x and of y, and the sum of the weights, given each channel's logarithm of its
/// charge. Weighting by the logarithm removes the bias towards the centre of the channel with the most
/// charge.
#[inline(always)]
fn weighted_sums<'a>(logs: impl Iterator<Item = (&'a MappedChannel, f64)>, log_threshold: f64) -> [f64; 3] {
    const LEAST_WEIGHT: f64 = 1e-9;
    logs.fold([0.0; 3], |[x, y, weights], (MappedChannel { log_gain, position, place_weight, .. }, log)| {
        let excess = log - log_gain - log_threshold;
        let weight = if excess > LEAST_WEIGHT { excess } else { LEAST_WEIGHT } * place_weight;
        [x + weight * position[0], y + weight * position[1], weights + weight]
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use readout_data::channel_map::{Calibration, Channel};
    use readout_wire::hit_word::{HitWord, Port};

    use super::*;

    fn map_with_scale(channels: Vec<Channel>, counts_per_gev: f64) -> ChannelMap {
        let mut map = ChannelMap::new(channels).unwrap();
        map.set_calibrations(|_| {
            Some(Calibration { counts_per_gev: Some(counts_per_gev), muon_counts: None })
        });
        map
    }

    #[test]
    fn each_detector_has_its_own_energy_scale_and_a_channel_with_no_place_moves_nothing() {
        let input = |channel| PackedAddress::new(1, Port::from_index(0), channel);
        let row = |channel, detector: &str, x: Option<f64>| Channel {
            detector: detector.to_owned(),
            x,
            y: x,
            ..Channel::at(input(channel).address())
        };
        let rows = vec![row(0, "veto", None), row(1, "ecal", Some(5.0)), row(2, "hcal", None)];
        let mut map = ChannelMap::new(rows).unwrap();
        map.set_calibrations(|name| {
            let counts_per_gev =
                [("ecal", 100.0), ("hcal", 400.0)].into_iter().find(|known| known.0 == name)?.1;
            Some(Calibration { counts_per_gev: Some(counts_per_gev), muon_counts: None })
        });
        let measure = |channels: &[u8]| {
            let pulse = |&channel: &u8| SortedHit::new(input(channel), HitWord::new(0, 0, 200));
            let mut event = Event::new(0, 0, 0, 200 * channels.len() as u64);
            let lines =
                EventMeasurer::new(&map).measure(&mut event, &Vec::from_iter(channels.iter().map(pulse)));
            format!("{} {} {} {lines:?}", event.energy_gev, event.x, event.multiplicity)
        };
        assert_eq!(measure(&[0, 1, 2]), "2.5 5 3 [1, 1]");
        assert_eq!(measure(&[0, 1, 2, 2]), "3 5 3 [1, 1]");
        assert_eq!(measure(&[0]), "NaN NaN 1 [0, 0]");
    }

    #[test]
    fn values_that_an_engine_has_set_are_kept_and_the_event_charge_gives_the_energy() {
        let input = PackedAddress::new(1, Port::from_index(0), 0);
        let row = Channel { x: Some(3.0), y: Some(4.0), gain: 2.0, ..Channel::at(input.address()) };
        let channel_map = map_with_scale(vec![row], 100.0);
        let mut measurer = EventMeasurer::new(&channel_map);
        let pulses = [SortedHit::new(input, HitWord::new(0, 0, 400))];
        let mut measure = |charge, pulses: &[SortedHit], set: fn(&mut Event<'_>)| {
            let mut event = Event::new(0, 0, 1, charge);
            set(&mut event);
            measurer.measure(&mut event, pulses);
            (event.energy_gev, event.x, event.y, event.multiplicity)
        };
        assert_eq!(measure(400, &pulses, |_| {}), (2.0, 3.0, 4.0, 1));
        assert_eq!(measure(300, &pulses, |_| {}), (1.5, 3.0, 4.0, 1));
        assert_eq!(measure(300, &[], |_| {}).0, 3.0);
        assert_eq!(measure(400, &pulses, |event| event.energy_gev = 7.0), (7.0, 3.0, 4.0, 1));
        assert_eq!(measure(400, &pulses, |event| event.x = 7.0), (2.0, 7.0, 4.0, 1));
        assert_eq!(measure(400, &pulses, |event| event.multiplicity = 7), (2.0, 3.0, 4.0, 7));
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(9),
            failure_persistence: None,
            cases: 64,
            ..Config::default()
        })]

        #[test]
        fn the_fast_path_agrees_with_the_general_path_and_with_sets(
            width in 1..100_u16,
            events in prop::collection::vec(prop::collection::vec((0..220_u16, 0..8192_u16), 0..20), 20),
        ) {
            let input = |number: u16| {
                let port = Port::from_index((number / 16 % 3) as u8);
                PackedAddress::new(number / 48, port, (number % 16) as u8)
            };
            let channel = |number| {
                let x = Some(f64::from(number % width));
                let y = Some(f64::from(number / width));
                let gain = 0.5 + f64::from(number) / 100.0;
                Channel { x, y, gain, ..Channel::at(input(number).address()) }
            };
            let channel_map = map_with_scale((0..200).map(channel).collect(), 1000.0);
            let mut measurer = EventMeasurer::new(&channel_map);
            for hits in events {
                let pulse = |&(number, charge): &(u16, u16)| {
                    SortedHit::new(input(number), HitWord::new(0, 0, charge))
                };
                let pulses: Vec<_> = hits.iter().map(pulse).collect();
                let raw = hits.iter().map(|hit| u64::from(hit.1)).sum();
                let mut fast = Event::new(0, 0, 0, raw);
                let mut general = fast;
                let lines = measurer.measure(&mut fast, &pulses);
                assert_eq!(measurer.measure_general(&mut general, &pulses, raw), lines);
                let reals = |event: Event<'_>| [event.energy_gev, event.x, event.y].map(f32::to_bits);
                assert_eq!((fast.multiplicity, reals(fast)), (general.multiplicity, reals(general)));

                let mapped = hits.iter().filter(|(number, _)| *number < 200);
                let count = |by: &dyn Fn(u16) -> u16| {
                    BTreeSet::from_iter(mapped.clone().map(|hit| by(hit.0))).len() as u32
                };
                assert_eq!(fast.multiplicity, count(&|n| n));
                assert_eq!(lines, [count(&|n| n % width), count(&|n| n / width)]);
                let charge: f64 =
                    mapped.map(|&(number, charge)| f64::from(charge) / channel(number).gain).sum();
                assert!((f64::from(fast.energy_gev) - charge / 1000.0).abs() < 1e-4);
            }
        }
    }
}
