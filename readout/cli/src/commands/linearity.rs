//! `readout linearity`: fits the peak of the summed charge at each beam energy. It then fits a straight line
//! to the peaks' positions, and the energy resolution to their widths.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::Args;
use readout_appliance::exit_codes::Exit;
use readout_appliance::runs::Manifest;
use readout_appliance::supplied_components::Components;
use readout_console::log;
use readout_data::channel_map::ChannelMap;
use readout_data::{Event, Hit};
use readout_kernels::fit::linearity_and_resolution::{self, LINE_TOLERANCE, Resolution, Term};
use readout_kernels::fit::{IntegerHistogram, LinearFit, Measured, Peak, Shape};
use readout_physics::EventCollector;
use readout_plot::{Figure, Panel, Series};
use readout_wire::hit_word::MAX_CHARGE;

use crate::analysis_runner::{Analysis, AnalysisFlags};

#[derive(Args)]
pub struct Linearity {
    /// Each energy with its file or run directory, as in 2.5=run.evio. A run that was started with --beam-gev
    /// needs only its directory. Data of the same energy is combined
    #[arg(required = true, value_name = "GEV=DATA")]
    inputs: Vec<EnergyData>,
    /// The actor whose events are analysed [default: the events in the state `beam`]
    #[arg(long, value_name = "ACTOR[:STATE]")]
    events: Option<String>,
    #[command(flatten)]
    flags: AnalysisFlags,
}

/// One `GEV=DATA` argument.
#[derive(Clone)]
struct EnergyData {
    gev: f64,
    path: PathBuf,
}

/// The beam energy in a run's manifest, if it has one.
fn recorded_gev(run: &Path) -> Option<f64> {
    Manifest::read(run).ok()?.conditions.beam_gev
}

impl FromStr for EnergyData {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let given = text
            .split_once('=')
            .and_then(|(gev, path)| Some(Self { gev: gev.trim().parse().ok()?, path: path.into() }));
        let recorded = || Some(Self { gev: recorded_gev(text.as_ref())?, path: text.into() });
        let parsed = given.or_else(recorded).filter(|Self { gev, .. }| *gev > 0.0 && gev.is_finite());
        let why = "expected an energy in GeV and its data, as in 2.5=run.evio, or a run that was started \
                   with --beam-gev";
        parsed.ok_or_else(|| why.to_owned())
    }
}

/// Collects the summed charge of each event at one beam energy.
#[derive(Default)]
struct ChargeSums {
    channel_map: Arc<ChannelMap>,
    /// A histogram of the events' summed charge, corrected to nominal gain.
    charges: IntegerHistogram,
    /// The number of events that have a hit at full scale.
    saturated: u64,
}

impl EventCollector for ChargeSums {
    fn add(&mut self, event: &Event<'_>, hits: &[Hit]) {
        self.charges.add(self.channel_map.nominal_charge(event.charge, hits));
        self.saturated += u64::from(hits.iter().any(|hit| u32::from(hit.charge) == MAX_CHARGE));
    }
}

/// The fitted peak at one beam energy.
struct EnergyPoint {
    gev: f64,
    events: u64,
    peak: Peak,
    /// The centre and count of each bin that was fitted.
    fitted_bins: Vec<(f64, u64)>,
}

impl EnergyPoint {
    /// The energy resolution: the peak's σ as a percentage of its position.
    fn resolution(&self) -> Measured {
        let Peak { centre, width, .. } = self.peak;
        Measured { value: 100.0 * width.value / centre.value, error: 100.0 * width.error / centre.value }
    }

    /// How far the peak lies from the fitted straight line of charge against energy, as a percentage of that
    /// line's value.
    fn residual(&self, line: &LinearFit<2>) -> Measured {
        let expected = line.at([1.0, self.gev]);
        let Measured { value, error } = self.peak.centre;
        Measured { value: 100.0 * (value - expected) / expected, error: 100.0 * error / expected.abs() }
    }
}

impl Linearity {
    pub fn run(mut self, components: &Components) -> Result<Exit> {
        let mut analysis = Analysis::new(self.flags, components)?;
        let input = analysis.events(self.events, "beam")?;
        let mut points = Vec::new();
        self.inputs.sort_by(|a, b| a.gev.total_cmp(&b.gev));
        for same_energy in self.inputs.chunk_by(|a, b| a.gev == b.gev) {
            for EnergyData { gev, path } in same_energy {
                if let Some(other) = recorded_gev(path).filter(|other| other != gev) {
                    log::warn!("{} is taken as {gev} GeV, but was started as {other}", path.display());
                }
            }
            let paths = Vec::from_iter(same_energy.iter().map(|data| data.path.clone()));
            let channel_map = analysis.actor(&input)?.upstream.channel_map.clone().unwrap_or_default();
            let actors = analysis.upstream(std::slice::from_ref(&input), &paths)?;
            let sums =
                analysis.collect(actors, &input, ChargeSums { channel_map, ..ChargeSums::default() })?;
            let EnergyData { gev, path } = &same_energy[0];
            let events = sums.charges.entries();
            let no_peak =
                || anyhow!("{}: the {events} events of `{input}` have no peak to fit", path.display());
            let (peak, fitted_bins) = sums.charges.fit(Shape::Gauss).ok_or_else(no_peak)?;
            if sums.saturated > events / 100 {
                log::warn!("{gev} GeV: {} of {events} events have a saturated hit", sums.saturated);
            }
            if peak.is_poor() {
                log::warn!("{gev} GeV: the peak is no Gaussian; does a cut or a threshold go through it?");
            }
            points.push(EnergyPoint { gev: *gev, events, peak, fitted_bins });
        }
        let peaks = Vec::from_iter(points.iter().map(|point| (point.gev, point.peak.centre)));
        let line = linearity_and_resolution::line(&peaks);
        let terms =
            Resolution::fit(&Vec::from_iter(points.iter().map(|point| (point.gev, point.resolution()))));

        let mut out = readout_console::stdout::Stdout;
        writeln!(
            out,
            "energy_gev,peak,sigma,residual_percent,peak_error,sigma_error,\
             residual_error_percent,resolution_percent,events,chi2,ndf"
        )?;
        for point @ EnergyPoint { gev, events, peak: peak @ Peak { centre, width, chi2, .. }, .. } in &points
        {
            let residual = line.as_ref().map(|line| point.residual(line));
            let [residual, error] = residual.map_or_else(Default::default, |Measured { value, error }| {
                [value, error].map(|part| format!("{part:.4}"))
            });
            let resolution = point.resolution();
            writeln!(
                out,
                "{gev},{:.2},{:.2},{residual},{:.2},{:.2},{error},{:.3},{events},{chi2:.1},{}",
                centre.value,
                width.value,
                centre.error,
                width.error,
                resolution.value,
                peak.ndf()
            )?;
        }
        if let Some(line) = &line {
            log::info!("line: {}", describe_line(line, points.len()));
        }
        if let Some(terms) = &terms {
            let quality = format!("χ²/ndf {:.1}/{}", terms.chi2, points.len() - 3);
            log::info!("resolution: {}, {quality}", describe_terms(terms));
            log::info!("at 68% confidence: {}", describe_intervals(terms));
        }
        if let Some(line) = line.filter(|line| linearity_and_resolution::is_nonlinear(&peaks, line)) {
            let residuals = points.iter().map(|point| point.residual(&line).value.abs());
            let text = format!(
                "the peaks are not on a straight line, within their errors and {}%: they miss it by up to \
                 {:.2}%",
                100.0 * LINE_TOLERANCE,
                residuals.fold(0.0, f64::max)
            );
            log::warn!("{text}");
        }
        analysis.draw(&figure(&points, line.as_ref(), terms))?;
        Ok(analysis.exit)
    }
}

fn describe_line(LinearFit { terms: [offset, slope], chi2 }: &LinearFit<2>, points: usize) -> String {
    format!(
        "({:.1} ± {:.1}) E + ({:.1} ± {:.1}), χ²/ndf {chi2:.1}/{}",
        slope.value,
        slope.error,
        offset.value,
        offset.error,
        points - 2
    )
}

fn describe_terms(resolution: &Resolution) -> String {
    let [stochastic, noise, constant] = resolution.terms.map(|term| term.value);
    format!("{stochastic:.2}%/√E ⊕ {noise:.2}%/E ⊕ {constant:.2}%")
}

fn describe_intervals(resolution: &Resolution) -> String {
    let [stochastic, noise, constant] =
        resolution.terms.map(|Term { low, high, .. }| format!("{low:.2}% to {high:.2}%"));
    format!("stochastic {stochastic}, noise {noise}, constant {constant}")
}

fn figure(points: &[EnergyPoint], line: Option<&LinearFit<2>>, terms: Option<Resolution>) -> Figure {
    const ENERGY: &str = "beam energy (GeV)";
    let first = points[0].gev;
    let last = points[points.len() - 1].gev;
    let curve = |y: &dyn Fn(f64) -> f64| {
        (0..=50)
            .map(|step| first + (last - first) * f64::from(step) / 50.0)
            .map(|gev| (gev, y(gev)))
            .collect()
    };
    let straight_line = |y: &dyn Fn(f64) -> f64| vec![(first, y(first)), (last, y(last))];
    let marks = |y: &dyn Fn(&EnergyPoint) -> Measured| {
        points.iter().map(|point| [point.gev, y(point).value, y(point).error]).collect()
    };
    let spectrum = |EnergyPoint { peak, fitted_bins, .. }: &EnergyPoint| Series {
        points: fitted_bins.iter().map(|&(x, count)| [x, count as f64, (count as f64).sqrt()]).collect(),
        line: fitted_bins.iter().zip(&peak.expected).map(|(&(x, _), &expected)| (x, expected)).collect(),
        ..Series::default()
    };
    let mut peaks = Series { points: marks(&|point| point.peak.centre), ..Series::default() };
    let mut residuals = Series::default();
    let mut resolutions = Series { points: marks(&EnergyPoint::resolution), ..Series::default() };
    if let Some(line) = line {
        peaks.label = describe_line(line, points.len());
        peaks.line = straight_line(&|gev| line.at([1.0, gev]));
        residuals.points = marks(&|point| point.residual(line));
        residuals.line = straight_line(&|_| 0.0);
    }
    if let Some(terms) = terms {
        resolutions.label = describe_terms(&terms);
        resolutions.line = curve(&|gev| terms.at(gev));
    }
    let panel = |title: &str, x_label, y_label, series| Panel {
        title: title.to_owned(),
        x_label,
        y_label,
        series,
        ..Panel::default()
    };
    Figure::new(vec![
        panel("Response", ENERGY, "peak (counts)", vec![peaks]),
        panel(
            "Fitted peaks",
            "summed charge (counts)",
            "events in a bin",
            points.iter().map(spectrum).collect(),
        ),
        panel("Residual from the line", ENERGY, "(peak − line) / line (%)", vec![residuals]),
        panel("Resolution", ENERGY, "σ / peak (%)", vec![resolutions]),
    ])
}
