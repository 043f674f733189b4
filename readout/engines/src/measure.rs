//! What an event's hits and a channel map say of it.

use std::sync::Arc;

use readout_wire::hit::MAX_CHARGE;

use crate::data::{Event, Hit};
use crate::detector::{Channel, Detector};

/// A channel counts towards the position if it has more than e to the minus this of the charge.
const LOG_WEIGHT: f64 = 4.2;

/// A set of small numbers, which is emptied by moving on to the next event.
struct Seen(Vec<u64>);

impl Seen {
    /// Says whether it is new.
    #[inline]
    fn insert(&mut self, index: usize, event: u64) -> bool {
        std::mem::replace(&mut self.0[index], event) != event
    }
}

/// What is worked out once for each channel.
struct Cell {
    log_gain: f64,
    /// Its column and its row, each as the index of the first channel there.
    lines: [usize; 2],
}

/// Measures events, with no sort, no allocation, and one logarithm for each.
pub struct Gauge {
    detector: Arc<Detector>,
    cells: Vec<Cell>,
    /// Of each charge that one hit can have.
    logs: Vec<f64>,
    events: u64,
    /// The channels that the event has hit, and each channel's charge in it.
    struck: Vec<usize>,
    charges: Vec<u64>,
    seen_channels: Seen,
    seen_lines: [Seen; 2],
}

impl Gauge {
    pub fn new(detector: &Arc<Detector>) -> Self {
        let (map, mut firsts) = (detector.channels(), std::collections::HashMap::new());
        let cell = |(index, Channel { x, y, gain, .. }): (usize, &Channel)| Cell {
            log_gain: gain.ln(),
            lines: [(0, x), (1, y)]
                .map(|(axis, place)| *firsts.entry((axis, place.to_bits())).or_insert(index)),
        };
        let seen = || Seen(vec![0; map.len()]);
        Self {
            detector: Arc::clone(detector),
            cells: map.iter().enumerate().map(cell).collect(),
            logs: (0..=MAX_CHARGE).map(|charge| f64::from(charge).ln()).collect(),
            events: 0,
            struck: Vec::with_capacity(map.len()),
            charges: vec![0; map.len()],
            seen_channels: seen(),
            seen_lines: [seen(), seen()],
        }
    }

    /// Fills in the event's multiplicity, energy and position, unless it has them. Returns how many columns and
    /// rows were hit.
    pub fn measure(&mut self, event: &mut Event<'_>, hits: &[Hit]) -> [usize; 2] {
        let Self { detector, cells, logs, events, struck, charges, seen_channels, seen_lines } = self;
        let (map, mut lines) = (detector.channels(), [0; 2]);
        *events += 1;
        struck.clear();
        for (index, charge) in hits.iter().filter_map(|hit| Some((detector.index(hit.into())?, hit.charge))) {
            if seen_channels.insert(index, *events) {
                struck.push(index);
                charges[index] = 0;
            }
            charges[index] += u64::from(charge);
        }
        for (axis, (count, seen)) in lines.iter_mut().zip(seen_lines).enumerate() {
            *count =
                struck.iter().map(|&index| usize::from(seen.insert(cells[index].lines[axis], *events))).sum();
        }
        if event.multiplicity == 0 {
            let total: f64 = struck.iter().map(|&index| charges[index] as f64 / map[index].gain).sum();
            // Weights by the log of the charge undo the pull towards the middle of the struck channel.
            let least = total.ln() - LOG_WEIGHT;
            let [x, y, weights] = struck.iter().fold([0.0; 3], |[x, y, weights], &index| {
                let log = logs
                    .get(charges[index] as usize)
                    .copied()
                    .unwrap_or_else(|| (charges[index] as f64).ln());
                let weight = (log - cells[index].log_gain - least).max(1e-9);
                [x + weight * map[index].x, y + weight * map[index].y, weights + weight]
            });
            event.energy_gev = (total / detector.counts_per_gev.unwrap_or(f64::NAN)) as f32;
            (event.x, event.y, event.multiplicity) =
                ((x / weights) as f32, (y / weights) as f32, struck.len() as u32);
        }
        lines
    }
}
