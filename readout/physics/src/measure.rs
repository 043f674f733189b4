//! What an event's hits and a channel map say of it.
//!
//! Sets of channels, columns and rows are masks in registers. Only an event that those cannot settle takes a
//! slower way.

use std::collections::HashMap;

use readout_data::detector::{Channel, Detector, MemberCharge};
use readout_data::{AddressMap, Event, PackedAddress, SortedHit};
use readout_wire::hit::MAX_CHARGE;

/// A channel counts towards the position if it has more than e to the minus this of the charge.
const LOG_WEIGHT: f64 = 4.2;

/// What is worked out once for each channel.
struct Cell {
    gain: f64,
    log_gain: f64,
    place: [f64; 2],
    /// The numbers of the channel, its column and its row.
    numbers: [u16; 3],
}

/// A channel, and its charge in an event.
type Deposit<'a> = (&'a Cell, i64);

/// What one pass over an event's deposits finds.
#[derive(Default)]
struct Totals {
    deposits: u32,
    /// At nominal gain.
    charge: f64,
    /// A bit for each of the cells' numbers, modulo 64.
    masks: [u64; 3],
}

impl Totals {
    #[inline(always)]
    fn of<'a>(deposits: impl Iterator<Item = Deposit<'a>>) -> Self {
        let mut totals = Self::default();
        for (cell, charge) in deposits {
            totals.deposits += 1;
            totals.charge += charge as f64 / cell.gain;
            for (mask, number) in totals.masks.iter_mut().zip(cell.numbers) {
                *mask |= 1 << (number % 64);
            }
        }
        totals
    }
}

/// Measures events, with one logarithm for each.
pub struct Gauge {
    cells: AddressMap<Cell>,
    counts_per_gev: f64,
    /// Whether there are so few columns and rows that masks tell them all apart.
    is_narrow: bool,
    /// Of each charge that one hit can have.
    logs: Vec<f64>,
    /// Each channel that the event has hit, in the order of their first hits, and its charge.
    struck: Vec<(PackedAddress, i64)>,
    /// For each of a cell's numbers, the last event that had it; and for a channel, its place in `struck`.
    seen: Vec<([u64; 3], usize)>,
    events: u64,
}

impl Gauge {
    pub fn new(detector: &Detector) -> Self {
        let map = detector.channels();
        let mut cells = AddressMap::default();
        let mut lines = [HashMap::new(), HashMap::new()];
        for (index, channel @ &Channel { x, y, gain, .. }) in (0..).zip(map) {
            let [column, row] = [(0, x), (1, y)].map(|(axis, place): (usize, f64)| {
                let next = lines[axis].len() as u16;
                *lines[axis].entry(place.to_bits()).or_insert(next)
            });
            if let Some(input) = channel.address().packed_address() {
                cells.insert(
                    input,
                    Cell { gain, log_gain: gain.ln(), place: [x, y], numbers: [index, column, row] },
                );
            }
        }
        Self {
            cells,
            counts_per_gev: detector.counts_per_gev.unwrap_or(f64::NAN),
            is_narrow: lines.iter().all(|numbers| numbers.len() <= 64),
            logs: (0..=MAX_CHARGE).map(|charge| f64::from(charge).ln()).collect(),
            struck: Vec::with_capacity(map.len()),
            seen: vec![Default::default(); map.len()],
            events: 0,
        }
    }

    /// Fills in whichever of its multiplicity, energy and position the event lacks. Returns how many columns
    /// and rows were hit.
    #[inline(always)]
    pub fn measure(&mut self, event: &mut Event<'_>, pulses: &[SortedHit]) -> [u32; 2] {
        let deposits =
            self.deposits(pulses.iter().map(|pulse| (pulse.packed_address(), pulse.charge().into())));
        let totals = Totals::of(deposits.clone());
        let [channels, columns, rows] = totals.masks.map(u64::count_ones);
        if channels == totals.deposits && self.is_narrow {
            self.fill_in(event, pulses, &totals, deposits);
            return [columns, rows];
        }
        drop(deposits);
        self.measure_any(event, pulses)
    }

    /// The plain form, which allows for a channel's being hit twice, and for a detector of any size.
    #[inline(never)]
    fn measure_any(&mut self, event: &mut Event<'_>, pulses: &[SortedHit]) -> [u32; 2] {
        let Self { cells, struck, seen, events, .. } = &mut *self;
        let mut counts = [0; 3];
        *events += 1;
        struck.clear();
        for (pulse, cell) in
            pulses.iter().filter_map(|pulse| Some((pulse, cells.get(pulse.packed_address())?)))
        {
            for (kind, number) in cell.numbers.into_iter().enumerate() {
                counts[kind] +=
                    u32::from(std::mem::replace(&mut seen[usize::from(number)].0[kind], *events) != *events);
            }
            let (_, place) = &mut seen[usize::from(cell.numbers[0])];
            if counts[0] as usize > struck.len() {
                *place = struck.len();
                struck.push((pulse.packed_address(), 0));
            }
            struck[*place].1 += i64::from(pulse.charge());
        }
        let deposits = self.deposits(self.struck.iter().copied());
        self.fill_in(event, pulses, &Totals::of(deposits.clone()), deposits);
        [counts[1], counts[2]]
    }

    #[inline(always)]
    fn deposits(
        &self,
        charges: impl Iterator<Item = (PackedAddress, i64)> + Clone,
    ) -> impl Iterator<Item = Deposit<'_>> + Clone {
        charges.filter_map(|(input, charge)| Some((self.cells.get(input)?, charge)))
    }

    /// Each of `deposits` is in a different channel.
    #[inline(always)]
    fn fill_in<'a>(
        &self,
        event: &mut Event<'_>,
        pulses: &[SortedHit],
        totals: &Totals,
        deposits: impl Iterator<Item = Deposit<'a>>,
    ) {
        if event.multiplicity == 0 {
            event.multiplicity = totals.deposits;
        }
        if event.energy_gev.is_nan() {
            let raw = pulses.iter().map(|pulse| u64::from(pulse.charge())).sum();
            let charge = MemberCharge { raw, nominal: totals.charge }.scale(event.charge);
            event.energy_gev = (charge / self.counts_per_gev) as f32;
        }
        if !event.x.is_nan() && !event.y.is_nan() {
            return;
        }
        // Weights by the log of the charge undo the pull towards the middle of the struck channel.
        let least = totals.charge.ln() - LOG_WEIGHT;
        let [mut x, mut y, mut weights] = [0.0; 3];
        for (Cell { log_gain, place, .. }, charge) in deposits {
            let log = self.logs.get(charge as usize).copied().unwrap_or_else(|| (charge as f64).ln());
            let weight = (log - log_gain - least).max(1e-9);
            (x, y, weights) = (x + weight * place[0], y + weight * place[1], weights + weight);
        }
        for (own, sum) in [(&mut event.x, x), (&mut event.y, y)] {
            if own.is_nan() {
                *own = (sum / weights) as f32;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use readout_wire::hit::{HitWord, Port};

    use super::*;

    #[test]
    fn what_an_engine_has_set_is_kept_and_its_charge_gives_the_energy() {
        let input = PackedAddress::new(1, Port::from_index(0), 0);
        let readout_data::Address { roc, slot, channel } = input.address();
        let name = String::new();
        let row =
            Channel { roc, slot, channel, name, x: 3.0, y: 4.0, gain: 2.0, offset_ns: 0.0, mask: false };
        let mut detector = Detector::new(vec![row]).unwrap();
        detector.counts_per_gev = Some(100.0);
        let mut gauge = Gauge::new(&detector);
        let pulses = [SortedHit::new(input, HitWord::new(0, 0, 400))];
        let mut measure = |charge, pulses: &[SortedHit], set: fn(&mut Event<'_>)| {
            let mut event = Event::new(0, 0, 1, charge);
            set(&mut event);
            gauge.measure(&mut event, pulses);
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
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(9), failure_persistence: None, cases: 64, ..Config::default() })]

        #[test]
        fn masks_agree_with_the_plain_form_and_with_sets(
            width in 1..100_u16,
            events in prop::collection::vec(prop::collection::vec((0..220_u16, 0..8192_u16), 0..20), 20),
        ) {
            let input = |number: u16| PackedAddress::new(number / 48, Port::from_index((number / 16 % 3) as u8), (number % 16) as u8);
            let channel = |number| {
                let readout_data::Address { roc, slot, channel } = input(number).address();
                let x = f64::from(number % width);
                let y = f64::from(number / width);
                let gain = 0.5 + f64::from(number) / 100.0;
                Channel { roc, slot, channel, name: String::new(), x, y, gain, offset_ns: 0.0, mask: false }
            };
            let mut detector = Detector::new((0..200).map(channel).collect()).unwrap();
            detector.counts_per_gev = Some(1000.0);
            let mut gauge = Gauge::new(&detector);
            for hits in events {
                let pulses = Vec::from_iter(hits.iter().map(|&(number, charge)| SortedHit::new(input(number), HitWord::new(0, 0, charge))));
                let raw = hits.iter().map(|hit| u64::from(hit.1)).sum();
                let [mut fast, mut plain] = [Event::new(0, 0, 0, raw); 2];
                let lines = gauge.measure(&mut fast, &pulses);
                assert_eq!(gauge.measure_any(&mut plain, &pulses), lines);
                let reals = |event: Event<'_>| [event.energy_gev, event.x, event.y].map(f32::to_bits);
                assert_eq!((fast.multiplicity, reals(fast)), (plain.multiplicity, reals(plain)));

                let mapped = hits.iter().filter(|(number, _)| *number < 200);
                let count = |by: &dyn Fn(u16) -> u16| BTreeSet::from_iter(mapped.clone().map(|hit| by(hit.0))).len() as u32;
                assert_eq!((fast.multiplicity, lines), (count(&|n| n), [count(&|n| n % width), count(&|n| n / width)]));
                let charge: f64 = mapped.map(|&(number, charge)| f64::from(charge) / channel(number).gain).sum();
                assert!((f64::from(fast.energy_gev) - charge / 1000.0).abs() < 1e-4);
            }
        }
    }
}
