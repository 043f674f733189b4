//! The `imager` engine, which maintains the dirty image of a stream of visibilities. At each refresh it
//! outputs the change since the previous refresh, as a partial image.

use std::collections::BTreeSet;
use std::sync::Arc;

use readout_api::settings_validation::value;
use readout_api::{Context, Plan, SettingError, Settings, SplitPoints, counters};
use readout_console::log::Level;
use readout_kernels::Isa;
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::image_geometry::{Angle, ImageGeometry};
use super::partition_sets::PartitionSet;
use super::{DAY_NS, Field, IMAGES, Image, Observation, VISIBILITIES, Visibilities, Visibility};
use crate::fourier_transform;
use crate::fourier_transform::{Complex32, Point, SlidingWindow, Span};

/// The most visibilities in the imager's sliding window. The window stores 48 bytes for each.
const MAX_WINDOW: u32 = 1 << 23;

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Method {
    #[default]
    Auto,
    Incremental,
    Fft,
}

/// Makes the dirty image of visibilities. It outputs partial images, which add up to the whole image.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ImagerSettings {
    #[serde(flatten)]
    geometry: ImageGeometry,
    /// `incremental` adds each visibility to every pixel, `fft` grids the visibilities and transforms the
    /// grid, and `auto` uses the cheaper of the two at each refresh.
    #[serde(default)]
    method: Method,
    /// Whether to make the dirty beam too, which doubles the work.
    #[serde(default)]
    beam: bool,
    /// Refresh the image after a batch, once this many new visibilities have arrived. 0 means refresh only at
    /// the end of the run.
    #[serde(default = "value::<1>")]
    refresh_visibilities: u32,
    /// Image only this many of the latest visibilities.
    #[schemars(range(min = 1, max = MAX_WINDOW))]
    window_visibilities: Option<u32>,
    /// Image only the visibilities that are less than this many seconds older than the latest.
    window_seconds: Option<f64>,
}

impl ImagerSettings {
    fn span(&self) -> std::result::Result<Span, SettingError> {
        match (self.window_visibilities, self.window_seconds) {
            (None, None) => Ok(Span::All),
            (Some(count), None) => Ok(Span::Count(count as usize)),
            (None, Some(seconds)) if seconds >= 1e-3 => Ok(Span::Time((seconds * 1e9) as i64)),
            (None, Some(_)) => Err(SettingError::new("window_seconds", "must be at least 0.001")),
            (Some(_), Some(_)) => {
                Err(SettingError::new("window_seconds", "cannot go with `window_visibilities`"))
            }
        }
    }
}

impl Settings for ImagerSettings {
    const ENGINE: &str = "imager";
    const TAKES: &[DataType] = &[VISIBILITIES];
    const GIVES: Option<DataType> = Some(IMAGES);
    const IS_DIVISIBLE: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.split = match self.span()? {
            Span::All => SplitPoints::Anywhere,
            _ => SplitPoints::Never("a window needs the whole stream"),
        };
        plan.is_own_branch = true;
        let limits = &mut plan.change_limits;
        limits.output_form.extend(self.geometry.as_output_form());
        limits.output_form.push(("beam", self.beam.into()));
        limits.output_needs_whole_run = (self.span()? != Span::All)
            .then_some("an image of a window can be followed only from the start of the run");
        self.geometry.check()
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let size = self.geometry.size as usize;
        let span = self.span()?;
        let method = match self.method {
            Method::Auto => fourier_transform::Method::Auto,
            Method::Incremental => fourier_transform::Method::Incremental,
            Method::Fft => fourier_transform::Method::Fft,
        };
        let plane = || PlaneState {
            window: SlidingWindow::new(fourier_transform::Imager::new(size, method, Isa::best()), span),
            sent: vec![0.0; size * size],
        };
        Ok(AnyEngine::engine(Imager {
            geometry: self.geometry.clone(),
            period: Some(self.refresh_visibilities.into()).filter(|&period| period > 0),
            has_window: span != Span::All,
            image: plane(),
            beam: self.beam.then(plane),
            points: Vec::new(),
            run: RunState::default(),
            refreshes: ["incremental", "fft"]
                .map(|method| context.counter(counters::REFRESHES.member(method))),
            context: context.clone(),
        }))
    }
}

/// The state of one plane of the output: the image or the beam.
struct PlaneState {
    window: SlidingWindow,
    /// The sum of the partial images that have been output.
    sent: Vec<f64>,
}

impl PlaneState {
    /// Refreshes the plane, and appends to `change` how each pixel has changed since the previous refresh.
    fn refresh(&mut self, change: &mut Vec<f64>) -> fourier_transform::Method {
        let method = self.window.refresh();
        change.reserve(self.sent.len());
        let pairs = self.window.pixels().zip(&mut self.sent);
        change.extend(pairs.map(|(pixel, sent)| pixel - std::mem::replace(sent, pixel)));
        method
    }
}

/// The imager's state within the current run.
#[derive(Default)]
struct RunState {
    field: Option<Field>,
    /// The date from which the window's times are counted.
    zero_mjd: f64,
    /// The date of the latest visibility.
    mjd: f64,
    partition_sets: BTreeSet<PartitionSet>,
    has_warned_of_order: bool,
    has_warned_of_cell: bool,
    /// The number of visibilities that have arrived since the last refresh.
    new_visibilities: u64,
    /// The number of visibilities in the window and their total weight, at the last refresh.
    at_last_refresh: (u64, f64),
    /// The end time of the input so far. Output batches end 1 ns earlier, which leaves a non-empty time range
    /// for the batch of the run's final refresh.
    end_ns: Option<i64>,
}

struct Imager {
    geometry: ImageGeometry,
    period: Option<u64>,
    has_window: bool,
    image: PlaneState,
    beam: Option<PlaneState>,
    points: Vec<Point>,
    run: RunState,
    refreshes: [Counter; 2],
    context: Context,
}

impl Imager {
    fn begin(&mut self, observation: &Arc<Observation>) -> Result {
        let field = self.geometry.field(observation)?;
        log_field_advice(&field, self.geometry.cell.is_none(), &self.context);
        for plane in [&mut self.image].into_iter().chain(&mut self.beam) {
            plane.window.set_cell(field.cell_rad);
        }
        self.run.field = Some(field);
        self.run.zero_mjd = observation.start_mjd;
        self.check_cell();
        Ok(())
    }

    /// Warns once if the pixels are too coarse for the longest baseline so far.
    fn check_cell(&mut self) {
        let Some(field) = &self.run.field else { return };
        let cell = Angle(field.cell_rad);
        let fringe = Angle(field.observation.max_uv.recip());
        if cell.0 > fringe.0 / 2.0 && !std::mem::replace(&mut self.run.has_warned_of_cell, true) {
            let text = format!(
                "a cell of {cell} is over half the finest fringe, {fringe}, \
                 so sources may fall between pixels"
            );
            self.context.log(Level::Warning, text);
        }
    }

    /// Finds what a source that has not scanned its files could not tell in advance.
    fn note_dates_and_baselines(&mut self, visibilities: &[Visibility]) {
        let Some(Field { observation, .. }) = &mut self.run.field else { return };
        let mut start_mjd = observation.start_mjd;
        let mut max_uv_squared = 0.0;
        let mut is_in_order = true;
        for &Visibility { mjd, u, v, .. } in visibilities {
            if mjd < self.run.mjd {
                is_in_order = false;
            } else {
                self.run.mjd = mjd;
            }
            start_mjd = mjd.min(start_mjd);
            max_uv_squared = f64::max(max_uv_squared, u * u + v * v);
        }
        let max_uv = observation.max_uv.max(max_uv_squared.sqrt());
        if (start_mjd, max_uv) != (observation.start_mjd, observation.max_uv) {
            *observation = Arc::new(Observation { start_mjd, max_uv, ..(**observation).clone() });
        }
        if self.has_window && !is_in_order && !std::mem::replace(&mut self.run.has_warned_of_order, true) {
            let text = "some visibilities come out of the order of time, which a window needs".to_owned();
            self.context.log(Level::Warning, text);
        }
    }

    fn add_visibilities(&mut self, input: &Visibilities) -> Result {
        self.run.partition_sets.extend(input.partition_sets.iter().cloned());
        let Some(observation) = input.observation()?.filter(|_| !input.items.is_empty()) else {
            return Ok(());
        };
        if self.run.field.is_none() {
            self.begin(observation)?;
        }
        self.note_dates_and_baselines(&input.items);
        let Some(field) = self.run.field.as_ref().filter(|field| field.observation.matches(observation))
        else {
            return Err("its inputs differ in their phase centre, Stokes parameter or unit".into());
        };
        let zero_mjd = self.run.zero_mjd;
        let times_ns = input.items.iter().map(|visibility| ((visibility.mjd - zero_mjd) * DAY_NS) as i64);
        self.points.clear();
        self.points.extend(input.items.iter().map(|visibility| visibility.point(field.cell_rad)));
        self.image.window.add(&self.points, times_ns.clone());
        if let Some(beam) = &mut self.beam {
            self.points.iter_mut().for_each(|point| point.value = Complex32::ONE);
            beam.window.add(&self.points, times_ns);
        }
        if self.has_window && self.image.window.count() > MAX_WINDOW.into() {
            return Err(format!("its window has outgrown {MAX_WINDOW} visibilities; shorten it").into());
        }
        self.run.new_visibilities += input.items.len() as u64;
        Ok(())
    }

    fn refresh(&mut self, output: &mut Image) {
        output.partition_sets.clone_from(&self.run.partition_sets);
        if self.run.new_visibilities == 0 {
            return;
        }
        self.check_cell();
        let method = self.image.refresh(&mut output.pixels);
        self.refreshes[usize::from(method == fourier_transform::Method::Fft)].add(1);
        if let Some(beam) = &mut self.beam {
            beam.refresh(&mut output.beam);
        }
        let count = self.image.window.count();
        let weight = self.image.window.weight();
        let (count_before, weight_before) = std::mem::replace(&mut self.run.at_last_refresh, (count, weight));
        output.added = std::mem::take(&mut self.run.new_visibilities);
        output.expired = count_before + output.added - count;
        output.field = self.run.field.clone();
        output.weight = weight - weight_before;
        output.mjd = self.run.mjd;
    }
}

impl Engine for Imager {
    type Input = Visibilities;
    type Output = Image;

    fn process(&mut self, input: &Shared<Visibilities>, output: &mut Draft<Image>) -> Result {
        let time_ns = &mut output.extent_mut().time_ns;
        if !time_ns.is_empty() {
            let before = self.run.end_ns.replace(time_ns.end);
            *time_ns = before.map_or(time_ns.start, |end_ns| end_ns - 1)..time_ns.end - 1;
        }
        self.add_visibilities(input)?;
        if self.period.is_some_and(|period| self.run.new_visibilities >= period) {
            self.refresh(output);
        }
        Ok(())
    }

    fn control(&mut self, control: Control, output: &mut Draft<Image>) -> Result {
        if let Some(end_ns) = self.run.end_ns.take() {
            output.extent_mut().time_ns = end_ns - 1..end_ns;
            self.refresh(output);
        }
        if let Control::RunStart(_) = control
            && std::mem::take(&mut self.run).field.is_some()
        {
            for plane in [&mut self.image].into_iter().chain(&mut self.beam) {
                plane.window.clear();
                plane.sent.fill(0.0);
            }
        }
        Ok(())
    }
}

/// Logs the pixel size (cell) if it was chosen by default. Warns if the visibilities lack their w.
fn log_field_advice(field: &Field, is_default: bool, context: &Context) {
    let cell = Angle(field.cell_rad);
    let fringe = Angle(field.observation.max_uv.recip());
    let half_width_rad = field.cell_rad * (field.size / 2) as f64;
    if is_default {
        let text = format!(
            "the finest fringe is {fringe}, so the cell is {cell}, for a field of {}; \
             choose another with --cell (cell in a graph)",
            Angle(2.0 * half_width_rad)
        );
        context.log(Level::Info, text);
    }
    if field.observation.not_applied.iter().any(|name| name == Observation::NO_W) {
        let text = "an earlier release stored these visibilities without their w, so sources far from the \
                    centre may be smeared; store them again from their file"
            .to_owned();
        context.log(Level::Warning, text);
    }
}
