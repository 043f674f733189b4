//! `linearity`: the summed peak against the beam's energy.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::Args;
use readout_appliance::components::Components;
use readout_appliance::exit::Exit;
use readout_appliance::runs::Manifest;
use readout_console::log;
use readout_data::detector::Detector;
use readout_data::{Event, Hit};
use readout_kernels::fit::response::{self, LINE_TOLERANCE, Resolution, Term};
use readout_kernels::fit::{IntegerHistogram, LinearFit, Measured, Peak, Shape};
use readout_physics::EventCollector;
use readout_plot::{Figure, Panel, Series};
use readout_wire::hit::MAX_CHARGE;

use crate::analysis::{Analysis, Options};

#[derive(Args)]
pub struct Linearity {
    /// Each energy with its file or run directory, as in 2.5=run.evio. A run that was started with its energy
    /// needs only its directory. Those of one energy are taken together
    #[arg(required = true, value_name = "GEV=DATA")]
    settings: Vec<Setting>,
    /// The events to sum [default: those in the state `beam`]
    #[arg(long, value_name = "ACTOR[:STATE]")]
    events: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone)]
struct Setting(f64, PathBuf);

fn recorded_gev(run: &Path) -> Option<f64> {
    Manifest::read(run).ok()?.conditions.beam_gev
}

impl FromStr for Setting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let given =
            text.split_once('=').and_then(|(gev, path)| Some(Self(gev.trim().parse().ok()?, path.into())));
        let recorded = || Some(Self(recorded_gev(text.as_ref())?, text.into()));
        let setting = given.or_else(recorded).filter(|Self(gev, _)| *gev > 0.0 && gev.is_finite());
        setting.ok_or_else(|| "expected an energy in GeV and its data, as in 2.5=run.evio, or a run that was started with --beam-gev".to_owned())
    }
}

#[derive(Default)]
struct Sums {
    detector: Arc<Detector>,
    /// Of events, at nominal gain.
    charges: IntegerHistogram,
    /// The events that have a hit at full scale.
    saturated: u64,
}

impl EventCollector for Sums {
    fn add(&mut self, event: &Event<'_>, hits: &[Hit]) {
        self.charges.add(self.detector.nominal_charge(event, hits));
        self.saturated += u64::from(hits.iter().any(|hit| u32::from(hit.charge) == MAX_CHARGE));
    }
}

struct Point {
    gev: f64,
    events: u64,
    peak: Peak,
    /// The bins that were fitted.
    core: Vec<(f64, u64)>,
}

impl Point {
    /// σ over the peak, in percent.
    fn resolution(&self) -> Measured {
        let Peak { centre, width, .. } = self.peak;
        Measured { value: 100.0 * width.value / centre.value, error: 100.0 * width.error / centre.value }
    }

    /// Its distance from the line, in percent.
    fn residual(&self, line: &LinearFit<2>) -> Measured {
        let expected = line.at([1.0, self.gev]);
        let Measured { value, error } = self.peak.centre;
        Measured { value: 100.0 * (value - expected) / expected, error: 100.0 * error / expected.abs() }
    }
}

impl Linearity {
    pub fn run(mut self, components: &Components) -> Result<Exit> {
        let mut analysis = Analysis::new(self.options, components)?;
        let input = analysis.events(self.events, "beam")?;
        let mut points = Vec::new();
        self.settings.sort_by(|a, b| a.0.total_cmp(&b.0));
        for settings in self.settings.chunk_by(|a, b| a.0 == b.0) {
            for Setting(gev, path) in settings {
                if let Some(other) = recorded_gev(path).filter(|other| other != gev) {
                    log::warn!("{} is taken as {gev} GeV, but was started as {other}", path.display());
                }
            }
            let paths = Vec::from_iter(settings.iter().map(|Setting(_, path)| path.clone()));
            let detector = analysis.actor(&input)?.detector.clone().unwrap_or_default();
            let actors = analysis.upstream(std::slice::from_ref(&input), &paths)?;
            let sums = analysis.collect(actors, &input, Sums { detector, ..Sums::default() })?;
            let Setting(gev, path) = &settings[0];
            let events = sums.charges.entries();
            let no_peak =
                || anyhow!("{}: the {events} events of `{input}` have no peak to fit", path.display());
            let (peak, core) = sums.charges.fit(Shape::Gauss).ok_or_else(no_peak)?;
            if sums.saturated > events / 100 {
                log::warn!("{gev} GeV: {} of {events} events have a saturated hit", sums.saturated);
            }
            if peak.is_poor() {
                log::warn!("{gev} GeV: the peak is no Gaussian; does a cut or a threshold go through it?");
            }
            points.push(Point { gev: *gev, events, peak, core });
        }
        let peaks = Vec::from_iter(points.iter().map(|point| (point.gev, point.peak.centre)));
        let line = response::line(&peaks);
        let terms =
            Resolution::fit(&Vec::from_iter(points.iter().map(|point| (point.gev, point.resolution()))));

        let mut out = readout_console::stdout::Stdout;
        writeln!(
            out,
            "energy_gev,peak,sigma,residual_percent,peak_error,sigma_error,residual_error_percent,resolution_percent,events,chi2,ndf"
        )?;
        for point @ Point { gev, events, peak: peak @ Peak { centre, width, chi2, .. }, .. } in &points {
            let residual = line.as_ref().map(|line| point.residual(line));
            let [residual, error] = residual.map_or_else(Default::default, |Measured { value, error }| {
                [value, error].map(|part| format!("{part:.4}"))
            });
            let [centre, width, resolution] = [*centre, *width, point.resolution()];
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
        line.iter().for_each(|line| log::info!("line: {}", describe_line(line, points.len())));
        if let Some(terms) = &terms {
            let quality = format!("χ²/ndf {:.1}/{}", terms.chi2, points.len() - 3);
            log::info!("resolution: {}, {quality}", describe_terms(terms));
            log::info!("at 68% confidence: {}", describe_intervals(terms));
        }
        if let Some(line) = line.filter(|line| response::is_nonlinear(&peaks, line)) {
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

fn figure(points: &[Point], line: Option<&LinearFit<2>>, terms: Option<Resolution>) -> Figure {
    const ENERGY: &str = "beam energy (GeV)";
    let first = points[0].gev;
    let last = points[points.len() - 1].gev;
    let curve = |y: &dyn Fn(f64) -> f64| {
        (0..=50)
            .map(|step| first + (last - first) * f64::from(step) / 50.0)
            .map(|gev| (gev, y(gev)))
            .collect()
    };
    let ends = |y: &dyn Fn(f64) -> f64| vec![(first, y(first)), (last, y(last))];
    let marks = |y: &dyn Fn(&Point) -> Measured| {
        points.iter().map(|point| [point.gev, y(point).value, y(point).error]).collect()
    };
    let spectrum = |Point { peak, core, .. }: &Point| Series {
        points: core.iter().map(|&(x, count)| [x, count as f64, (count as f64).sqrt()]).collect(),
        line: core.iter().zip(&peak.expected).map(|(&(x, _), &expected)| (x, expected)).collect(),
        ..Series::default()
    };
    let mut peaks = Series { points: marks(&|point| point.peak.centre), ..Series::default() };
    let mut residuals = Series::default();
    let mut resolutions = Series { points: marks(&Point::resolution), ..Series::default() };
    if let Some(line) = line {
        (peaks.label, peaks.line) = (describe_line(line, points.len()), ends(&|gev| line.at([1.0, gev])));
        (residuals.points, residuals.line) = (marks(&|point| point.residual(line)), ends(&|_| 0.0));
    }
    if let Some(terms) = terms {
        resolutions.label = describe_terms(&terms);
        resolutions.line = curve(&|gev| terms.at(gev));
    }
    let panel =
        |title: &str, x, y, series| Panel { title: title.to_owned(), x, y, series, ..Panel::default() };
    Figure(vec![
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
