//! What an event's hits and a channel map say of it.
//!
//! Sets of channels, columns and rows are masks in registers, and only an event that those cannot settle takes a slower way.

use std::collections::HashMap;
use std::sync::Arc;

use readout_wire::hit::MAX_CHARGE;

use crate::data::{Event, Pulse};
use crate::detector::{Channel, Detector};

/// A channel counts towards the position if it has more than e to the minus this of the charge.
const LOG_WEIGHT: f64 = 4.2;

/// What is worked out once for each channel.
struct Cell {
    gain: f64,
    log_gain: f64,
    place: [f64; 2],
    /// The numbers of its column and its row.
    lines: [usize; 2],
}

/// A channel's index in the map, and its charge in an event.
type Deposit = (usize, u64);

/// Measures events, with one logarithm for each.
pub struct Gauge {
    detector: Arc<Detector>,
    cells: Vec<Cell>,
    /// Whether there are so few columns and rows that a mask tells them all apart.
    is_narrow: bool,
    /// Of each charge that one hit can have.
    logs: Vec<f64>,
    /// For each channel that the event has hit, in the order of their first hits.
    deposits: Vec<Deposit>,
    /// Where each channel is in that list, if it is.
    places: Vec<usize>,
    lines: Vec<usize>,
}

#[inline]
fn bit(number: usize) -> u64 {
    1 << (number % 64)
}

impl Gauge {
    pub fn new(detector: &Arc<Detector>) -> Self {
        let (map, mut numbers) = (detector.channels(), [HashMap::new(), HashMap::new()]);
        let cell = |&Channel { x, y, gain, .. }: &Channel| Cell {
            gain,
            log_gain: gain.ln(),
            place: [x, y],
            lines: [(0, x), (1, y)].map(|(axis, place): (usize, f64)| {
                let next = numbers[axis].len();
                *numbers[axis].entry(place.to_bits()).or_insert(next)
            }),
        };
        Self {
            detector: Arc::clone(detector),
            cells: map.iter().map(cell).collect(),
            is_narrow: numbers.iter().all(|numbers| numbers.len() <= 64),
            logs: (0..=MAX_CHARGE).map(|charge| f64::from(charge).ln()).collect(),
            deposits: Vec::with_capacity(map.len()),
            places: vec![0; map.len()],
            lines: Vec::with_capacity(map.len()),
        }
    }

    /// Fills in the event's multiplicity, energy and position, unless it has them. Returns how many columns and
    /// rows were hit.
    #[inline]
    pub fn measure(&mut self, event: &mut Event<'_>, pulses: &[Pulse]) -> [usize; 2] {
        let Self { detector, deposits, .. } = self;
        let mut channels = 0;
        deposits.clear();
        for pulse in pulses {
            if let Some(index) = detector.index_of(pulse.input()) {
                deposits.push((index, pulse.charge().into()));
                channels |= bit(index);
            }
        }
        if channels.count_ones() as usize != deposits.len() {
            self.join_repeats();
        }
        let (total, masks) = self.deposits.iter().fold((0.0, [0; 2]), |(total, masks), &(index, charge)| {
            let Cell { gain, lines, .. } = self.cells[index];
            (total + charge as i64 as f64 / gain, [masks[0] | bit(lines[0]), masks[1] | bit(lines[1])])
        });
        if event.multiplicity == 0 {
            event.multiplicity = self.deposits.len() as u32;
            event.energy_gev = (total / self.detector.counts_per_gev.unwrap_or(f64::NAN)) as f32;
            [event.x, event.y] = self.position(total);
        }
        if self.is_narrow { masks.map(|mask| mask.count_ones() as usize) } else { self.count_lines() }
    }

    /// Adds each channel's later deposits to its first.
    fn join_repeats(&mut self) {
        let (Self { deposits, places, .. }, mut kept) = (self, 0);
        for next in 0..deposits.len() {
            let (index, charge) = deposits[next];
            match deposits[..kept].get_mut(places[index]).filter(|(first, _)| *first == index) {
                Some((_, sum)) => *sum += charge,
                None => (deposits[kept], places[index], kept) = ((index, charge), kept, kept + 1),
            }
        }
        deposits.truncate(kept);
    }

    fn count_lines(&mut self) -> [usize; 2] {
        [0, 1].map(|axis| {
            self.lines.clear();
            self.lines.extend(self.deposits.iter().map(|&(index, _)| self.cells[index].lines[axis]));
            self.lines.sort_unstable();
            self.lines.dedup();
            self.lines.len()
        })
    }

    /// Weights by the log of the charge undo the pull towards the middle of the struck channel.
    #[inline]
    fn position(&self, total: f64) -> [f32; 2] {
        let least = total.ln() - LOG_WEIGHT;
        let [x, y, weights] = self.deposits.iter().fold([0.0; 3], |[x, y, weights], &(index, charge)| {
            let Cell { log_gain, place, .. } = self.cells[index];
            let log = self.logs.get(charge as usize).copied().unwrap_or_else(|| (charge as f64).ln());
            let weight = (log - log_gain - least).max(1e-9);
            [x + weight * place[0], y + weight * place[1], weights + weight]
        });
        [x, y].map(|sum| (sum / weights) as f32)
    }
}
