//! What an event's hits and a channel map say of it.

use crate::data::{Event, Hit};
use crate::detector::Detector;

/// A channel counts towards the position if it has more than e to the minus this of the charge.
const LOG_WEIGHT: f64 = 4.2;

/// Measures events. Keep one from batch to batch, and it will not allocate.
#[derive(Default)]
pub struct Gauge {
    /// For each channel that was hit, its index and its charge at nominal gain.
    channels: Vec<(usize, f64)>,
    places: Vec<f64>,
}

impl Gauge {
    /// Fills in the event's multiplicity, energy and position, unless it has them. Returns how many columns and
    /// rows were hit.
    pub fn measure(&mut self, detector: &Detector, event: &mut Event<'_>, hits: &[Hit]) -> [usize; 2] {
        let (Self { channels, places }, map) = (self, detector.channels());
        let mapped = |hit: &Hit| {
            detector.index(hit.into()).map(|index| (index, f64::from(hit.charge) / map[index].gain))
        };
        channels.clear();
        channels.extend(hits.iter().filter_map(mapped));
        channels.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        channels.dedup_by(|other, first| {
            first.1 += if other.0 == first.0 { other.1 } else { 0.0 };
            other.0 == first.0
        });
        if event.multiplicity == 0 {
            // Weights by the log of the charge undo the pull towards the middle of the struck channel.
            let total: f64 = channels.iter().map(|(_, charge)| charge).sum();
            let [x, y, weights] = channels.iter().fold([0.0; 3], |[x, y, weights], &(index, charge)| {
                let weight = (LOG_WEIGHT + (charge / total).ln()).max(1e-9);
                [x + weight * map[index].x, y + weight * map[index].y, weights + weight]
            });
            event.energy_gev = (total / detector.counts_per_gev.unwrap_or(f64::NAN)) as f32;
            (event.x, event.y, event.multiplicity) =
                ((x / weights) as f32, (y / weights) as f32, channels.len() as u32);
        }
        [true, false].map(|across| {
            places.clear();
            places
                .extend(channels.iter().map(|&(index, _)| if across { map[index].x } else { map[index].y }));
            places.sort_unstable_by(f64::total_cmp);
            places.dedup();
            places.len()
        })
    }
}
