//! `readout scan`: counts the events that ACWEC finds with each combination of `min_hits` and `window_ns`,
//! and estimates how many of them are accidental coincidences.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use readout_api::counters;
use readout_appliance::config::config_table;
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::supplied_components::Components;
use readout_data::Hits;
use readout_plot::{Figure, Panel, Series};
use readout_plugin::in_process_rust_engine;
use readout_plugin::in_process_rust_engine::Engine;
use readout_wire::hit_word::TICK_NS;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::analysis_runner::{Analysis, AnalysisFlags};
use crate::live_graph_to_offline::replacement_frame_ns;

/// The most combinations of `min_hits` and `window_ns` in one scan.
const MAX_POINTS: usize = 100;

/// Identifies the event finders whose input is the hits with their measured times.
const MEASURED: usize = 0;
/// Identifies the event finders whose input is hits with scrambled times. They find only accidental
/// coincidences.
const SCRAMBLED: usize = 1;

#[derive(Args)]
pub struct Scan {
    /// A run's directory, or its files
    #[arg(required = true, value_name = "DATA")]
    files: Vec<PathBuf>,
    /// The `acwec` actor whose input and mode to use [default: the first]
    #[arg(long, value_name = "ACTOR")]
    actor: Option<String>,
    /// The values of min_hits to try
    #[arg(long, value_delimiter = ',', default_value = "2,3,4,5,6", value_name = "N,...")]
    #[arg( value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    min_hits: Vec<u32>,
    /// The values of window_ns to try
    #[arg(long, value_delimiter = ',', default_value = "4,8,12,16,24,32,48,64", value_name = "T,...")]
    #[arg( value_parser = clap::value_parser!(u32).range(..=4096))]
    window_ns: Vec<u32>,
    #[command(flatten)]
    flags: AnalysisFlags,
}

/// An engine that shifts each channel's hits cyclically within each frame, by a pseudo-random time for that
/// channel and frame. Rates and dead times are unchanged, so any coincidence that remains is accidental.
#[derive(Deserialize, JsonSchema)]
struct Scramble {
    frame_ns: i64,
}

impl Engine for Scramble {
    const NAME: &str = "scramble";
    type Input = Hits;
    type Output = Hits;

    fn process(&mut self, input: &Hits, output: &mut Hits) -> readout_runtime::Result {
        for mut hit in input.iter() {
            let channel = u64::from(hit.roc) << 16 | u64::from(hit.port) << 8 | u64::from(hit.channel);
            let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let shift_ns = (mix(mix(mix(hit.frame) ^ channel)) >> 40) as i64 * i64::from(TICK_NS);
            hit.time_ns += (hit.time_ns + shift_ns) % self.frame_ns - hit.time_ns % self.frame_ns;
            output.push(hit);
        }
        Ok(())
    }
}

impl Scan {
    pub fn run(mut self, components: &Components) -> Result<Exit> {
        for values in [&mut self.min_hits, &mut self.window_ns] {
            values.sort_unstable();
            values.dedup();
        }
        let grid = self
            .min_hits
            .iter()
            .flat_map(|&min_hits| self.window_ns.iter().map(move |&window_ns| (min_hits, window_ns)));
        if self.min_hits.len() * self.window_ns.len() > MAX_POINTS {
            return Err(UsageError(format!("a scan has at most {MAX_POINTS} points")).into());
        }
        let mut analysis = Analysis::new(self.flags, components)?;
        let finder = analysis.actor(&analysis.events(self.actor, "")?)?.clone();
        if finder.plan.cluster_window_ns.is_none() {
            return Err(UsageError(format!("--actor: `{}` is not an `acwec`", finder.name)).into());
        }
        let frame_ns = replacement_frame_ns(analysis.actor(&finder.sources[0])?, &self.files);
        let inputs: Vec<_> = finder.inputs.iter().map(ToString::to_string).collect();
        let mut actors = analysis.upstream(&inputs, &self.files)?;
        analysis.components.engines.push(in_process_rust_engine::kind::<Scramble>());
        let scrambler = json!({
            "engine": Scramble::NAME, "inputs": inputs, "frame_ns": frame_ns, "deadline_ms": 3_600_000,
        });
        actors.insert("--scrambled".to_owned(), scrambler);
        let name = |hits: usize, (min_hits, window_ns)| format!("--{hits}-{min_hits}-{window_ns}");
        for point @ (min_hits, window_ns) in grid.clone() {
            for (hits, inputs) in [(MEASURED, json!(inputs)), (SCRAMBLED, json!("--scrambled"))] {
                let mut settings = finder.plan.values.clone();
                settings.extend(config_table(json!({
                    "engine": finder.kind.name, "inputs": inputs,
                    "min_hits": min_hits, "window_ns": window_ns,
                })));
                actors.insert(name(hits, point), settings.into());
            }
        }
        let totals = analysis.run(actors, |_| {})?;
        let seconds = (totals.sum(counters::FRAMES_COMPLETE) + totals.sum(counters::FRAMES_PARTIAL)) as f64
            * f64::from(frame_ns)
            * 1e-9;
        ensure!(seconds > 0.0, "there are no frames");
        let count = |hits, point| totals.of(&name(hits, point), counters::EVENTS_FOUND) as f64;

        let mut out = readout_console::stdout::Stdout;
        writeln!(out, "min_hits,window_ns,events,accidentals,rate_hz,accidental_hz")?;
        for point @ (min_hits, window_ns) in grid {
            let events = count(MEASURED, point);
            let accidentals = count(SCRAMBLED, point);
            writeln!(
                out,
                "{min_hits},{window_ns},{events},{accidentals},{:.3},{:.3}",
                events / seconds,
                accidentals / seconds
            )?;
        }
        let panel = |hits, title: &str| {
            let curve = |&min_hits: &u32| {
                let counts = self
                    .window_ns
                    .iter()
                    .map(|&window_ns| (f64::from(window_ns), count(hits, (min_hits, window_ns))));
                Series {
                    label: format!("min_hits = {min_hits}"),
                    points: counts
                        .clone()
                        .map(|(x, count)| [x, count / seconds, count.sqrt() / seconds])
                        .collect(),
                    line: counts.map(|(x, count)| (x, count / seconds)).collect(),
                }
            };
            let series = self.min_hits.iter().map(curve).collect();
            Panel {
                title: title.to_owned(),
                x_label: "window_ns (ns)",
                y_label: "rate (Hz)",
                is_log_x: false,
                is_log_y: hits == SCRAMBLED,
                series,
                x_tick: None,
            }
        };
        analysis
            .draw(&Figure::new(vec![panel(MEASURED, "Events found"), panel(SCRAMBLED, "Accidentals")]))?;
        Ok(analysis.exit)
    }
}
