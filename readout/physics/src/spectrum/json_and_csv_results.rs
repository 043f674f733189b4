//! The results of a `spectrum` engine, as JSON for the page and as CSV for the run's table.

use std::collections::BTreeMap;
use std::fmt::Write;

use readout_api::Monitor;
use readout_kernels::spectrum::fft_peak_search::Detection;
use readout_kernels::spectrum::fourier_sums::{Line, Sums};
use serde_json::{Value, json};

use super::Groups;
use super::find_lines::LineAnalysis;
use super::waterfall::{band_edges, band_powers};

impl LineAnalysis {
    /// Returns the name of each group of channels, with the rows of `sums` that belong to its channels. The
    /// group `all` comes first.
    fn grouped(&self, sums: &Sums) -> Vec<(String, Vec<usize>)> {
        let rows_per_module = self.setup.row_per().rows_per_module();
        let depth = match self.setup.groups {
            Groups::Channel => 3,
            Groups::Slot => 2,
            Groups::Crate => 1,
            Groups::All => 0,
        };
        let mut groups = BTreeMap::<_, Vec<_>>::from([(Vec::new(), sums.rows().collect())]);
        if depth > 0 {
            for row in sums.rows() {
                let Some((roc, slot)) = self.modules[row / rows_per_module] else { continue };
                let address = [roc, slot.into(), (row % rows_per_module) as u16];
                groups.entry(address[..depth].to_vec()).or_default().push(row);
            }
        }
        let name = |key: Vec<u16>| {
            if key.is_empty() {
                "all".to_owned()
            } else {
                Vec::from_iter(key.iter().map(u16::to_string)).join("-")
            }
        };
        groups.into_iter().map(|(key, rows)| (name(key), rows)).collect()
    }

    /// Returns each spectral line as JSON, with its power, modulation depth and phase in each group of
    /// channels.
    fn lines_as_json(&self, lines_hz: &[f64], sums: &Sums, is_found: bool) -> Vec<Value> {
        let groups = self.grouped(sums);
        let line = |(index, hz): (usize, &f64)| {
            let group_values = |(name, rows): &(String, Vec<usize>)| {
                sums.line(index, rows, true).map(|Line { power, depth, phase, .. }| {
                    (name.clone(), json!([power, depth, phase].map(|value| value as f32)))
                })
            };
            json!({
                "hz": hz,
                "is_found": is_found,
                "seconds": sums.span_ns() as f64 * 1e-9,
                "groups": Value::from_iter(groups.iter().filter_map(group_values)),
            })
        };
        lines_hz.iter().enumerate().map(line).collect()
    }
}

impl Monitor for LineAnalysis {
    fn to_json(&self, _: Option<&str>) -> Value {
        let mut lines = self.lines_as_json(&self.setup.lines_hz, &self.recent(), false);
        lines.extend(self.lines_as_json(&self.followed.lines_hz, &self.followed.sums, true));
        let spectrum = &self.spectrum;
        let edges_hz = band_edges(spectrum).into_iter().map(|edge| (edge as f64 - 0.5) * spectrum.step_hz);
        json!({
            "lines": lines,
            "edges_hz": Value::from_iter(edges_hz),
            "powers": band_powers(spectrum),
            "sightings": Value::from_iter(spectrum.detections.iter().take(8).map(|detection| detection.hz)),
            "waterfall": self.waterfall.rows,
        })
    }

    /// Returns CSV rows for the tracked spectral lines, measured over all the data. The lines that the FFT
    /// search has found follow, under the group name `survey`.
    fn table(&self) -> Option<String> {
        let sums = self.total();
        let mut text = String::from("group,frequency_hz,power,depth,phase,net_power,hits\n");
        for (name, rows) in self.grouped(&sums) {
            for (index, hz) in self.setup.lines_hz.iter().enumerate() {
                match sums.line(index, &rows, false).zip(sums.line(index, &rows, true)) {
                    Some((Line { hits, power, depth, phase }, net)) => {
                        let [power, depth, phase, net] =
                            [power, depth, phase, net.power].map(|value| value as f32);
                        writeln!(text, "{name},{hz},{power},{depth},{phase},{net},{hits}")
                    }
                    None => writeln!(text, "{name},{hz},,,,,0"),
                }
                .ok()?;
            }
        }
        let mut found: Vec<_> = self.found.iter().map(|(detection, _)| detection).collect();
        found.sort_by(|a, b| a.hz.total_cmp(&b.hz));
        for Detection { hz, power, depth } in found {
            writeln!(text, "survey,{hz:.3},{power:.1},{depth:.6},,{power:.1},").ok()?;
        }
        Some(text)
    }
}
