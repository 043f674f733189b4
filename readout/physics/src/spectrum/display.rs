//! A spectrum as the page and the run's table have it.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;

use readout_api::Monitor;
use readout_kernels::spectrum::line_tracker::{Line, Sums};
use readout_kernels::spectrum::survey::{Detection, PowerSpectrum};
use serde_json::{Value, json};

use super::Groups;
use super::analyser::Analyser;

/// The survey is shown in at most this many bands, evenly spread in the log of frequency.
const BANDS: f64 = 400.0;
const WATERFALL_ROWS: usize = 120;

/// The first of a view's powers in each band, and the end of the last.
fn band_edges(view: &PowerSpectrum) -> Vec<usize> {
    let count = view.powers.len() as f64;
    let mut edges: Vec<_> = (0..=BANDS as u32)
        .map(|band| (3.0 * (count / 3.0).powf(f64::from(band) / BANDS)).round() as usize)
        .collect();
    edges.dedup();
    if view.powers.is_empty() { Vec::new() } else { edges }
}

/// The highest power in each band.
fn bands(view: &PowerSpectrum) -> Vec<f32> {
    band_edges(view)
        .windows(2)
        .map(|edges| view.powers[edges[0]..edges[1]].iter().copied().fold(0.0, f32::max))
        .collect()
}

/// The newest views: each with its time in seconds, and its bands in decibels.
#[derive(Default)]
pub struct Waterfall(VecDeque<(f64, Vec<u8>)>);

impl Waterfall {
    pub fn push(&mut self, time_ns: i64, view: &PowerSpectrum) {
        self.0.push_front((
            time_ns as f64 * 1e-9,
            bands(view).iter().map(|power| (10.0 * power.log10()).round() as u8).collect(),
        ));
        self.0.truncate(WATERFALL_ROWS);
    }
}

impl Analyser {
    /// `all`, and then each group, with its rows.
    fn grouped(&self, sums: &Sums) -> Vec<(String, Vec<usize>)> {
        let modules: BTreeMap<_, _> =
            self.modules.iter().filter_map(|(module, index)| Some((*index, (*module)?))).collect();
        let depth = match self.groups {
            Groups::Channel => 3,
            Groups::Slot => 2,
            Groups::Crate => 1,
            Groups::All => 0,
        };
        let mut groups = BTreeMap::<_, Vec<_>>::from([(Vec::new(), sums.rows().collect())]);
        for (row, &(roc, slot)) in
            sums.rows().filter(|_| depth > 0).filter_map(|row| Some((row, modules.get(&(row / 16))?)))
        {
            groups.entry([roc, slot.into(), (row % 16) as u16][..depth].to_vec()).or_default().push(row);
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

    fn shown_lines(&self, lines_hz: &[f64], sums: &Sums, is_found: bool) -> Vec<Value> {
        let groups = self.grouped(sums);
        let line = |(index, hz): (usize, &f64)| {
            let own = |(name, rows): &(String, Vec<usize>)| {
                sums.line(index, rows, true).map(|Line { power, depth, phase, .. }| {
                    (name.clone(), json!([power, depth, phase].map(|value| value as f32)))
                })
            };
            json!({ "hz": hz, "is_found": is_found, "seconds": sums.span_ns() as f64 * 1e-9, "groups": Value::from_iter(groups.iter().filter_map(own)) })
        };
        lines_hz.iter().enumerate().map(line).collect()
    }
}

impl Monitor for Analyser {
    fn to_json(&self, _: Option<&str>) -> Value {
        let mut lines = self.shown_lines(&self.lines_hz, &self.recent(), false);
        lines.extend(
            self.followed
                .iter()
                .flat_map(|followed| self.shown_lines(&followed.lines_hz, &followed.sums, true)),
        );
        let view = &self.view;
        json!({
            "lines": lines,
            "edges_hz": Value::from_iter(band_edges(view).into_iter().map(|edge| (edge as f64 - 0.5) * view.step_hz)),
            "powers": bands(view),
            "sightings": Value::from_iter(view.detections.iter().take(8).map(|sighting| sighting.hz)),
            "waterfall": self.waterfall.0,
        })
    }

    /// The tracked lines over all the data, and then what the survey has found, in the group `survey`.
    fn table(&self) -> Option<String> {
        let sums = self.total();
        let mut text = String::from("group,frequency_hz,power,depth,phase,net_power,hits\n");
        for (name, rows) in self.grouped(&sums) {
            for (index, hz) in self.lines_hz.iter().enumerate() {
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
        let mut found: Vec<_> = self.found.iter().map(|(sighting, _)| sighting).collect();
        found.sort_by(|a, b| a.hz.total_cmp(&b.hz));
        for Detection { hz, power, depth } in found {
            writeln!(text, "survey,{hz:.3},{power:.1},{depth:.6},,{power:.1},").ok()?;
        }
        Some(text)
    }
}
