//! The results of a `spectrum` engine, as JSON for the page and as CSV for the run's table.

use std::collections::BTreeMap;
use std::fmt::Write;

use readout_api::Monitor;
use readout_kernels::spectrum::fourier_sums::{Line, Sums};
use readout_kernels::spectrum::significance::Verdict;
use readout_kernels::spectrum::survey::{Detection, Limit, Trace};
use serde_json::{Value, json};

use super::Groups;
use super::find_lines::{LineAnalysis, verdict_of_search};
use super::found_lines::FoundLine;
use super::line_measurements::{Judgement, Measurements};
use super::waterfall::{band_edges, band_maxima};

/// The most lines that are labelled in the page's plot of the spectrum.
const MAX_LABELS: usize = 8;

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

    /// Returns, for each of `count` lines, its measurement in each group of channels that has hits.
    fn groups_as_json(&self, count: usize, measurements: &Measurements) -> Vec<Value> {
        let groups = self.grouped(&measurements.sums);
        let all_hits = measurements.sums.hits();
        let line = |index: usize| {
            let group = |(name, rows): &(String, Vec<usize>)| {
                let Judgement { net, limit, verdict } = measurements.judge(index, rows, all_hits)?;
                let [power, depth, phase] = [net.power, net.depth, net.phase].map(|value| value as f32);
                let limit_depth = limit.map(|limit| limit.depth as f32);
                Some((name.clone(), json!([power, depth, phase, limit_depth, verdict.name()])))
            };
            Value::from_iter(groups.iter().filter_map(group))
        };
        (0..count).map(line).collect()
    }

    fn tracked_as_json(&self) -> Vec<Value> {
        let recent = self.recent();
        let groups = self.groups_as_json(self.setup.lines_hz.len(), &recent);
        let line = |(&hz, groups): (&f64, Value)| {
            let found = self.found.present().find(|line| self.is_same_line(line.hz, hz));
            json!({
                "hz": hz,
                "is_found": false,
                "seconds": recent.sums.span_ns() as f64 * 1e-9,
                "survey": found.map(|line| detection_as_json(line.latest)),
                "groups": groups,
            })
        };
        self.setup.lines_hz.iter().zip(groups).map(line).collect()
    }

    fn found_as_json(&self) -> Vec<Value> {
        let followed_hz = &self.followed.lines_hz;
        let groups = self.groups_as_json(followed_hz.len(), &self.followed.measurements);
        let line = |line: &FoundLine| {
            let followed = followed_hz.iter().position(|&hz| self.is_same_line(hz, line.latest_hz));
            json!({
                "hz": (line.hz * 100.0).round() / 100.0,
                "is_found": true,
                "has_ended": line.has_ended(),
                "seconds": (line.seen_ns[1] - line.seen_ns[0]).max(0) as f64 * 1e-9,
                "survey": detection_as_json(if line.has_ended() { line.strongest } else { line.latest }),
                "groups": followed.map_or(json!({}), |index| groups[index].clone()),
            })
        };
        self.found.iter().filter(|line| !self.is_tracked(line.hz)).map(line).collect()
    }

    fn search_as_json(&self) -> Value {
        let limit = self.spectrum.limit;
        let address = |(roc, slot, channel): &(u16, u8, u8)| format!("{roc}-{slot}-{channel}");
        json!({
            "verdict": verdict_of_search(self.found.present().next().is_some(), limit).name(),
            "limit_depth": limit.map(|limit| limit.depth),
            "hot_channels": Value::from_iter(self.hot_channels.iter().map(address)),
        })
    }
}

/// A detection in the form of a group's measurement, with no phase.
fn detection_as_json(Detection { power, depth, limit, .. }: Detection) -> Value {
    json!([power as f32, depth as f32, null, limit.depth as f32, Verdict::Line.name()])
}

/// The cells `floor`, `limit`, `limit_depth` and `verdict` of the table.
fn verdict_cells(limit: Option<Limit>, verdict: Verdict) -> String {
    let limit = limit.filter(|limit| (limit.power as f32).is_finite());
    let cells = |Limit { floor, power, depth }| format!("{},{},{}", floor as f32, power as f32, depth as f32);
    format!("{},{}", limit.map_or(",,".to_owned(), cells), verdict.name())
}

impl Monitor for LineAnalysis {
    fn to_json(&self, _: Option<&str>) -> Value {
        let ordinary = &self.spectrum.ordinary;
        let edges_hz =
            band_edges(ordinary).into_iter().map(|edge| (edge as f64 - 0.5) * self.spectrum.step_hz);
        let powers = |trace: &Trace| band_maxima(trace, |index| trace.powers[index]);
        let mut present = Vec::from_iter(self.found.present());
        present.sort_by(|a, b| b.strongest.power.total_cmp(&a.strongest.power));
        json!({
            "lines": Value::from_iter(self.tracked_as_json().into_iter().chain(self.found_as_json())),
            "search": self.setup.is_searching.then(|| self.search_as_json()),
            "edges_hz": Value::from_iter(edges_hz),
            "powers": powers(ordinary),
            "hot_powers": self.spectrum.hot.as_ref().map(powers),
            "limits": band_maxima(ordinary, |index| ordinary.floors[index] * ordinary.limit_over_floor),
            "sightings": Value::from_iter(present.iter().take(MAX_LABELS).map(|line| line.hz)),
            "waterfall": self.waterfall.rows,
        })
    }

    /// Returns CSV rows for the tracked spectral lines, measured over all the data. The lines that the FFT
    /// search has found follow, under the group name `survey`, and then its verdict, under `search`.
    fn table(&self) -> Option<String> {
        let total = self.total();
        let all_hits = total.sums.hits();
        let mut text = String::from(
            "group,frequency_hz,power,depth,phase,net_power,hits,floor,limit,limit_depth,verdict\n",
        );
        for (name, rows) in self.grouped(&total.sums) {
            for (index, hz) in self.setup.lines_hz.iter().enumerate() {
                match total.sums.line(index, &rows, false).zip(total.judge(index, &rows, all_hits)) {
                    Some((Line { hits, power, depth, phase }, Judgement { net, limit, verdict })) => {
                        let [power, depth, phase, net] =
                            [power, depth, phase, net.power].map(|value| value as f32);
                        let verdict = verdict_cells(limit, verdict);
                        writeln!(text, "{name},{hz},{power},{depth},{phase},{net},{hits},{verdict}")
                    }
                    None => writeln!(text, "{name},{hz},,,,,0,{}", verdict_cells(None, Verdict::TooFewHits)),
                }
                .ok()?;
            }
        }
        for Detection { hz, power, depth, limit, .. } in self.found.iter().map(|line| line.strongest) {
            let verdict = verdict_cells(Some(limit), Verdict::Line);
            writeln!(text, "survey,{hz:.3},{power:.1},{depth:.6},,{power:.1},,{verdict}").ok()?;
        }
        if self.setup.is_searching {
            let verdict = verdict_of_search(self.found.iter().next().is_some(), self.best_limit);
            writeln!(text, "search,,,,,,,{}", verdict_cells(self.best_limit, verdict)).ok()?;
        }
        Some(text)
    }
}
