//! The list of the lines that the survey has found, which changes only when the lines do.

use readout_kernels::spectrum::survey::{Detection, PowerSpectrum, SEPARATION_STEPS};

const MAX_LINES: usize = 64;
/// A line has ended once this many spectra in a row have not shown it.
const MAX_MISSES: u32 = 24;

pub struct FoundLine {
    /// The frequency under which the line is listed. It changes only if the line drifts, or is measured with
    /// a finer resolution.
    pub hz: f64,
    resolution_hz: f64,
    /// The frequency of the latest detection that was above the limit.
    pub latest_hz: f64,
    pub latest: Detection,
    pub strongest: Detection,
    /// The times of the first and of the latest spectrum that showed the line.
    pub seen_ns: [i64; 2],
    misses: u32,
}

impl FoundLine {
    pub fn has_ended(&self) -> bool {
        self.misses >= MAX_MISSES
    }

    fn see(&mut self, detection: Detection, resolution_hz: f64, time_ns: i64) {
        self.latest = detection;
        self.seen_ns[1] = time_ns;
        self.misses = 0;
        if !detection.is_above_limit {
            return;
        }
        self.latest_hz = detection.hz;
        if resolution_hz < 0.6 * self.resolution_hz || (detection.hz - self.hz).abs() > resolution_hz {
            self.hz = detection.hz;
            self.resolution_hz = resolution_hz;
        }
        if detection.power > self.strongest.power {
            self.strongest = detection;
        }
    }
}

/// The lines, by rising frequency.
#[derive(Default)]
pub struct FoundLines(Vec<FoundLine>);

impl FoundLines {
    pub fn iter(&self) -> impl Iterator<Item = &FoundLine> {
        self.0.iter()
    }

    /// The lines that have not ended.
    pub fn present(&self) -> impl Iterator<Item = &FoundLine> {
        self.iter().filter(|line| !line.has_ended())
    }

    /// Ends every line, as when the data starts again.
    pub fn end_all(&mut self) {
        self.0.iter_mut().for_each(|line| line.misses = MAX_MISSES);
    }

    /// Takes in the spectrum for `time_ns`, and returns its detections of lines that were not in the list.
    pub fn update(&mut self, spectrum: &PowerSpectrum, time_ns: i64) -> Vec<Detection> {
        let resolution_hz = spectrum.resolution_hz;
        let mut new = Vec::new();
        self.0.iter_mut().for_each(|line| line.misses = MAX_MISSES.min(line.misses + 1));
        for &detection in &spectrum.detections {
            let distance = |line: &FoundLine| (line.latest_hz - detection.hz).abs();
            let near =
                self.0.iter_mut().filter(|line| distance(line) < SEPARATION_STEPS as f64 * resolution_hz);
            if let Some(line) = near.min_by(|a, b| distance(a).total_cmp(&distance(b))) {
                line.see(detection, resolution_hz, time_ns);
            } else if detection.is_above_limit && self.make_room_for(&detection) {
                new.push(detection);
                self.0.push(FoundLine {
                    hz: detection.hz,
                    resolution_hz,
                    latest_hz: detection.hz,
                    latest: detection,
                    strongest: detection,
                    seen_ns: [time_ns; 2],
                    misses: 0,
                });
            }
        }
        self.0.sort_by(|a, b| a.hz.total_cmp(&b.hz));
        new
    }

    /// If the list is full, removes the weakest line that has ended, or else one with under half the power of
    /// `detection`. Returns whether there is room.
    fn make_room_for(&mut self, detection: &Detection) -> bool {
        if self.0.len() < MAX_LINES {
            return true;
        }
        let replaceable = self
            .iter()
            .enumerate()
            .filter(|(_, line)| line.has_ended() || 2.0 * line.strongest.power < detection.power);
        let first = replaceable.min_by(|(_, a), (_, b)| {
            b.has_ended().cmp(&a.has_ended()).then(a.strongest.power.total_cmp(&b.strongest.power))
        });
        first.map(|(index, _)| index).map(|index| self.0.remove(index)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use readout_kernels::spectrum::survey::Limit;

    use super::*;

    fn spectrum(lines: impl IntoIterator<Item = (f64, f64)>) -> PowerSpectrum {
        let limit = Limit { floor: 1.0, power: 40.0, depth: 0.01 };
        let detection =
            |(hz, power)| Detection { hz, power, depth: 0.01, limit, is_above_limit: power > 40.0 };
        let detections = lines.into_iter().map(detection).collect();
        PowerSpectrum { resolution_hz: 0.5, detections, ..PowerSpectrum::default() }
    }

    #[test]
    fn a_line_keeps_its_row_and_its_frequency_until_it_drifts_or_ends() {
        let mut lines = FoundLines::default();
        let listed = |lines: &FoundLines| Vec::from_iter(lines.present().map(|line| line.hz));
        assert_eq!(lines.update(&spectrum([(1234.0, 50.0)]), 0).len(), 1);
        for seen in [None, Some((1234.2, 90.0)), None, Some((1233.4, 10.0))] {
            assert!(lines.update(&spectrum(seen), 0).is_empty());
            assert_eq!(listed(&lines), [1234.0]);
        }
        lines.update(&spectrum([(1235.0, 50.0)]), 0);
        for _ in 0..MAX_MISSES {
            assert_eq!(listed(&lines), [1235.0]);
            lines.update(&spectrum([]), 0);
        }
        assert!(listed(&lines).is_empty());
        assert_eq!(Vec::from_iter(lines.iter().map(|line| line.strongest.hz)), [1234.2]);
    }

    #[test]
    fn a_full_list_takes_a_much_stronger_line() {
        let mut lines = FoundLines::default();
        lines.update(&spectrum((1..100).map(|line| (f64::from(line) * 10.0, 50.0))), 0);
        assert_eq!(lines.update(&spectrum([(5000.0, 500.0), (6000.0, 60.0)]), 0).len(), 1);
        assert_eq!((lines.iter().count(), lines.iter().last().unwrap().hz), (MAX_LINES, 5000.0));
    }
}
