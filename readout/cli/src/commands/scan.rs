//! `scan`: how many events each `min_hits` and `window_ns` finds, and how many of them are accidents.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use readout_api::counters;
use readout_appliance::components::Components;
use readout_appliance::config::table;
use readout_appliance::exit::{Exit, UsageError};
use readout_data::Hits;
use readout_plot::{Figure, Panel, Series};
use readout_plugin::rust_engine;
use readout_plugin::rust_engine::Engine;
use readout_wire::FRAME_NS;
use readout_wire::hit::TICK_NS;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::analysis::{Analysis, Options};

const MAX_POINTS: usize = 100;

#[derive(Args)]
pub struct Scan {
    /// A run's directory, or its files
    #[arg(required = true, value_name = "DATA")]
    files: Vec<PathBuf>,
    /// The `acwec` actor whose input and mode to use [default: the first]
    #[arg(long, value_name = "ACTOR")]
    actor: Option<String>,
    /// The values of N to try
    #[arg(long, value_delimiter = ',', default_value = "2,3,4,5,6", value_name = "N,...", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    min_hits: Vec<u32>,
    /// The values of T to try
    #[arg(long, value_delimiter = ',', default_value = "4,8,12,16,24,32,48,64", value_name = "T,...", value_parser = clap::value_parser!(u32).range(..=4096))]
    window_ns: Vec<u32>,
    #[command(flatten)]
    options: Options,
}

/// Turns each channel's hits round within each frame, by an amount of their own. Rates and dead times stay as
/// they were, and any coincidence that is left is an accident.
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
            let stir = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let turn_ns = (stir(stir(stir(hit.frame) ^ channel)) >> 40) as i64 * i64::from(TICK_NS);
            hit.time_ns += (hit.time_ns + turn_ns) % self.frame_ns - hit.time_ns % self.frame_ns;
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
        let mut analysis = Analysis::new(self.options, components)?;
        let finder = analysis.actor(&analysis.events(self.actor, "")?)?.clone();
        if finder.plan.cluster_window_ns.is_none() {
            return Err(UsageError(format!("--actor: `{}` is not an `acwec`", finder.name)).into());
        }
        let framing = analysis.actor(&finder.sources[0])?.plan.framing.as_ref();
        let frame_ns = framing.and_then(|framing| framing.frame_ns).unwrap_or(FRAME_NS);
        let inputs: Vec<_> = finder.inputs.iter().map(ToString::to_string).collect();
        let mut actors = analysis.upstream(&inputs, &self.files)?;
        analysis.components.engines.push(rust_engine::kind::<Scramble>());
        actors.insert("--scrambled".to_owned(), json!({ "engine": Scramble::NAME, "inputs": inputs, "frame_ns": frame_ns, "deadline_ms": 3_600_000 }));
        let name = |kind: usize, (min_hits, window_ns)| format!("--{kind}-{min_hits}-{window_ns}");
        for point @ (min_hits, window_ns) in grid.clone() {
            for (kind, inputs) in [json!(inputs), json!("--scrambled")].into_iter().enumerate() {
                let mut settings = finder.plan.values.clone();
                settings.extend(table(json!({ "engine": finder.kind.name, "inputs": inputs, "min_hits": min_hits, "window_ns": window_ns })));
                actors.insert(name(kind, point), settings.into());
            }
        }
        let totals = analysis.run(actors, |_| {})?;
        let seconds = (totals.sum(counters::FRAMES_COMPLETE) + totals.sum(counters::FRAMES_PARTIAL)) as f64
            * f64::from(frame_ns)
            * 1e-9;
        ensure!(seconds > 0.0, "there are no frames");
        let count = |kind, point| totals.of(&name(kind, point), counters::EVENTS_FOUND) as f64;

        let mut out = readout_console::stdout::Stdout;
        writeln!(out, "min_hits,window_ns,events,accidentals,rate_hz,accidental_hz")?;
        for point @ (min_hits, window_ns) in grid {
            let [events, accidentals] = [0, 1].map(|kind| count(kind, point));
            writeln!(
                out,
                "{min_hits},{window_ns},{events},{accidentals},{:.3},{:.3}",
                events / seconds,
                accidentals / seconds
            )?;
        }
        let panel = |kind, title: &str| {
            let curve = |&min_hits: &u32| {
                let counts = self
                    .window_ns
                    .iter()
                    .map(|&window_ns| (f64::from(window_ns), count(kind, (min_hits, window_ns))));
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
                x: "window_ns (ns)",
                y: "rate (Hz)",
                is_log: kind == 1,
                series,
                x_tick: None,
            }
        };
        analysis.draw(&Figure(vec![panel(0, "Events found"), panel(1, "Accidentals")]))?;
        Ok(analysis.exit)
    }
}
