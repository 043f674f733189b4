//! `readout calibrate`: finds each channel's gain from its muon peak, and its time offset from the muons that
//! also cross other channels.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::output_files::ResultFile;
use readout_appliance::supplied_components::Components;
use readout_console::log;
use readout_data::channel_map::{Channel, ChannelMap, MAX_OFFSET_NS};
use readout_data::{Address, Event, Hit};
use readout_files::output;
use readout_kernels::fit::{IntegerHistogram, Measured, Peak, Shape};
use readout_physics::EventCollector;
use readout_plot::{Figure, Panel, Series};
use readout_wire::hit_word::TICK_NS;
use serde_json::json;

use crate::analysis_runner::{Analysis, AnalysisFlags};

/// The maximum number of passes over the data. Time offsets are measured within events, but a large offset
/// pushes a hit out of its event. So each pass finds the events again, with the offsets found so far.
const MAX_PASSES: usize = 5;
/// Events with more hits than this are ignored: they are not single muons, and have too many pairs of hits.
const MAX_HITS: usize = 64;
/// The largest relative error of a usable muon peak. A channel with a larger error keeps its gain and offset.
const MAX_PEAK_ERROR: f64 = 0.05;

/// The file kind of the new channel map. No existing file counts as this kind, so none is ever replaced: an
/// existing map may be in use.
const NEW_MAP: output::FileKind = output::FileKind { name: "an empty file", recognises: |_| false };

#[derive(Args)]
pub struct Calibrate {
    /// A run's directory, or its files
    #[arg(required = true, value_name = "DATA")]
    files: Vec<PathBuf>,
    /// Write the new channel map here. It must not exist
    #[arg(short, long, value_name = "MAP.csv")]
    output: Option<PathBuf>,
    /// The actor whose events are the muons [default: the events in the state `cosmic`]
    #[arg(long, value_name = "ACTOR[:STATE]")]
    events: Option<String>,
    /// The channel whose time offset stays unchanged [default: the mean of all offsets stays unchanged]
    #[arg(long, value_name = "ROC-SLOT-CHANNEL")]
    reference: Option<Address>,
    #[command(flatten)]
    flags: AnalysisFlags,
}

/// The charges and time differences of the muons' hits. A channel is identified by its index in the map.
#[derive(Default)]
struct Muons {
    channel_map: Arc<ChannelMap>,
    charges: BTreeMap<usize, IntegerHistogram>,
    /// For each pair of channels: how many muons hit both, and the sum over those muons of the first
    /// channel's time minus the second's.
    pairs: BTreeMap<(usize, usize), (f64, f64)>,
}

impl EventCollector for Muons {
    fn add(&mut self, _: &Event<'_>, hits: &[Hit]) {
        let mapped = hits
            .iter()
            .filter(|_| hits.len() <= MAX_HITS)
            .filter_map(|hit| Some((self.channel_map.index(hit.into())?, hit)));
        for (index, hit) in mapped.clone() {
            self.charges.entry(index).or_default().add(hit.charge.into());
            for (other, other_hit) in mapped.clone().filter(|(other, _)| *other != index) {
                let (count, sum) = self.pairs.entry((index, other)).or_default();
                *count += 1.0;
                *sum += (hit.time_ns - other_hit.time_ns) as f64;
            }
        }
    }
}

impl Muons {
    /// Returns the delay in ns that each channel still has after the current map's offsets, up to a constant
    /// common to all channels. This is a least-squares fit over all pairs of channels, solved by Gauss-Seidel
    /// iteration.
    fn delays_ns(&self) -> Vec<f64> {
        let mut delays = vec![0.0; self.channel_map.channels().len()];
        for _ in 0..10_000 {
            let mut largest_step = 0.0;
            for &index in self.charges.keys() {
                let pairs = self.pairs.range((index, 0)..(index + 1, 0));
                let (count, sum) = pairs.fold((0.0, 0.0), |(all, total), (&(_, other), (count, sum))| {
                    (all + count, total + sum + count * delays[other])
                });
                let new = if count > 0.0 { sum / count } else { 0.0 };
                largest_step = (new - std::mem::replace(&mut delays[index], new)).abs().max(largest_step);
            }
            if largest_step < 1e-4 {
                break;
            }
        }
        delays
    }
}

/// The fitted muon peak of one channel.
struct ChannelPeak {
    /// The channel's index in the map.
    index: usize,
    peak: Peak,
    /// The centre and count of each bin that was fitted.
    fitted_bins: Vec<(f64, u64)>,
}

/// Returns a channel map with new gains and offsets, and the peaks of the channels that have new values. The
/// `reference` channel keeps its offset; without one, the mean offset is kept.
fn fit(muons: &Muons, reference: Option<usize>) -> Result<(ChannelMap, Vec<ChannelPeak>)> {
    let old = &muons.channel_map;
    let delays = muons.delays_ns();
    let peaks = muons.charges.iter().filter_map(|(&index, histogram)| {
        histogram.fit(Shape::Moyal).map(|(peak, fitted_bins)| ChannelPeak { index, peak, fitted_bins })
    });
    let found: Vec<_> =
        peaks.filter(|found| found.peak.centre.error < MAX_PEAK_ERROR * found.peak.centre.value).collect();
    ensure!(
        !found.is_empty(),
        "no channel has a muon peak; are there muons in this data, and enough of them?"
    );
    let mean =
        |value: &dyn Fn(&ChannelPeak) -> f64| found.iter().map(value).sum::<f64>() / found.len() as f64;
    let channels = old.channels();
    // A muon's charge at nominal gain, in the detector of the channel at `index`.
    let nominal = |index: usize| {
        let detector = old.detector_of(index);
        let own = || found.iter().filter(|found| old.detector_of(found.index).name == detector.name);
        detector.calibration.muon_counts.unwrap_or_else(|| {
            own().map(|found| found.peak.centre.value).sum::<f64>()
                / own().map(|found| channels[found.index].gain).sum::<f64>()
        })
    };
    let offset = |index: usize| delays[index] - f64::from(channels[index].shift_ticks() * TICK_NS as i32);
    let drift = |index: usize| offset(index) - channels[index].offset_ns;
    ensure!(
        reference.is_none_or(|index| found.iter().any(|found| found.index == index)),
        "the reference channel has no muon peak"
    );
    let common = reference.map_or(mean(&|found| drift(found.index)), drift);

    let mut new = channels.to_vec();
    for ChannelPeak { index, peak, .. } in &found {
        new[*index].gain = (1e4 * peak.centre.value / nominal(*index)).round() / 1e4;
        new[*index].offset_ns =
            ((1e2 * (offset(*index) - common)).round() / 1e2).clamp(-MAX_OFFSET_NS, MAX_OFFSET_NS) + 0.0;
    }
    let mut channel_map = ChannelMap::new(new)
        .map_err(|(index, why)| anyhow::anyhow!("channel {}: {why}", channels[index].address()))?;
    channel_map.set_calibrations(|name| Some(old.detector(name)?.calibration));
    Ok((channel_map, found))
}

impl Calibrate {
    pub fn run(self, components: &Components) -> Result<Exit> {
        if let Some(path) = self.output.as_ref().filter(|path| path.exists()) {
            return Err(UsageError(format!("{} exists; give the new map a new name", path.display())).into());
        }
        let [output] = ResultFile::prepare([(self.output.as_deref(), NEW_MAP)], None)?;
        let mut analysis = Analysis::new(self.flags, components)?;
        let input = analysis.events(self.events, "cosmic")?;
        let mut actors = analysis.upstream(std::slice::from_ref(&input), &self.files)?;
        let is_map =
            |name: &&String| analysis.config.actor(name).is_some_and(|actor| actor.kind.is_channel_map);
        let maps: Vec<_> = actors.keys().filter(is_map).cloned().collect();
        let (Some(mut channel_map), [map]) =
            (analysis.actor(&input)?.upstream.channel_map.clone(), &maps[..])
        else {
            return Err(UsageError(format!(
                "`{input}` must come after one `channel-map`, and comes after {}",
                maps.len()
            ))
            .into());
        };
        let index_of = |address| {
            channel_map
                .index(address)
                .ok_or_else(|| UsageError(format!("--reference: {address} is not in the map")))
        };
        let reference = self.reference.map(index_of).transpose()?;
        let mut passes = 1..;

        let (new, found, muons) = loop {
            actors[map]["channels"] = json!(channel_map.channels());
            let muons = analysis.collect(
                actors.clone(),
                &input,
                Muons { channel_map: Arc::clone(&channel_map), ..Muons::default() },
            )?;
            let (new, found) = fit(&muons, reference)?;
            let has_converged =
                |(new, old): (&Channel, &Channel)| (new.offset_ns - old.offset_ns).abs() < 1.0;
            if new.channels().iter().zip(channel_map.channels()).all(has_converged) {
                break (new, found, muons);
            } else if passes.next() == Some(MAX_PASSES) {
                log::warn!("the offsets have not settled; try a wider window_ns, with --set");
                break (new, found, muons);
            }
            channel_map = Arc::new(new);
        };

        if let Some(file) = output {
            file.write(new.to_csv()?)?;
        }
        print(&new, &found, &muons)?;
        for ChannelPeak { index, .. } in found.iter().filter(|found| found.peak.is_poor()) {
            let address = new.channels()[*index].address();
            log::warn!("{address}: the peak fits badly, so doubt its gain; does a threshold go through it?");
        }
        analysis.draw(&figure(&new, &found))?;
        Ok(analysis.exit)
    }
}

fn gain(channel: &Channel, peak: &Peak) -> Measured {
    Measured { value: channel.gain, error: channel.gain * peak.centre.error / peak.centre.value }
}

/// Prints a row of CSV for each channel, and warns of unmasked channels that have no peak.
fn print(channel_map: &ChannelMap, found: &[ChannelPeak], muons: &Muons) -> Result<()> {
    let mut out = readout_console::stdout::Stdout;
    let mut found = found.iter().peekable();
    let mut kept = Vec::new();
    writeln!(out, "roc,slot,channel,hits,gain,offset_ns,gain_error,peak,chi2,ndf")?;
    for (index, row @ Channel { roc, slot, channel, offset_ns, mask, .. }) in
        channel_map.channels().iter().enumerate()
    {
        write!(
            out,
            "{roc},{slot},{channel},{},{},{offset_ns},",
            muons.charges.get(&index).map_or(0, IntegerHistogram::entries),
            row.gain
        )?;
        if let Some(ChannelPeak { peak, .. }) = found.next_if(|found| found.index == index) {
            writeln!(
                out,
                "{:.4},{:.2},{:.1},{}",
                gain(row, peak).error,
                peak.centre.value,
                peak.chi2,
                peak.ndf()
            )?;
        } else {
            writeln!(out, ",,,")?;
            kept.extend((!mask).then(|| row.address().to_string()));
        }
    }
    if !kept.is_empty() {
        log::warn!("these have no clear muon peak, and keep their old values: {}", kept.join(", "));
    }
    Ok(())
}

fn figure(channel_map: &ChannelMap, found: &[ChannelPeak]) -> Figure {
    const CHANNEL: &str = "channel (row of the map, from 1)";
    let by_channel = |y: &dyn Fn(&Channel, &Peak) -> Measured| {
        let mark = |ChannelPeak { index, peak, .. }: &ChannelPeak| {
            let Measured { value, error } = y(&channel_map.channels()[*index], peak);
            [*index as f64 + 1.0, value, error]
        };
        vec![Series { points: found.iter().map(mark).collect(), ..Series::default() }]
    };
    let spectrum = |ChannelPeak { index, peak, fitted_bins }: &ChannelPeak| Series {
        label: channel_map.channels()[*index].address().to_string(),
        points: fitted_bins.iter().map(|&(x, count)| [x, count as f64, (count as f64).sqrt()]).collect(),
        line: fitted_bins.iter().zip(&peak.expected).map(|(&(x, _), &expected)| (x, expected)).collect(),
    };
    let by_peak = |a: &&ChannelPeak, b: &&ChannelPeak| a.peak.centre.value.total_cmp(&b.peak.centre.value);
    let extremes =
        [found.iter().min_by(by_peak), found.iter().max_by(by_peak)].into_iter().flatten().map(spectrum);
    let quality = |_: &Channel, peak: &Peak| Measured { value: peak.chi2 / peak.ndf() as f64, error: 0.0 };
    let panel = |title: &str, x_label, y_label, series| Panel {
        title: title.to_owned(),
        x_label,
        y_label,
        series,
        ..Panel::default()
    };
    Figure::new(vec![
        panel("Gains", CHANNEL, "gain", by_channel(&gain)),
        panel(
            "Time offsets",
            CHANNEL,
            "offset (ns)",
            by_channel(&|channel, _| Measured { value: channel.offset_ns, error: 0.0 }),
        ),
        panel("The lowest and highest muon peaks", "charge (counts)", "hits in a bin", extremes.collect()),
        panel("Fit quality", CHANNEL, "χ² / ndf", by_channel(&quality)),
    ])
}
