//! `imager`: keeps the dirty image of a stream of visibilities, and at each refresh gives what it has gained.

use std::f64::consts::TAU;

use readout_api::counters;
use readout_api::settings::value;
use readout_api::{Context, Plan, SettingError, Settings, SplitPoints};
use readout_console::log::Level;
use readout_kernels::Isa;
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cell::{Angle, Framing};
use super::{DAY_NS, Field, IMAGES, Image, VISIBILITIES, Visibilities};
use crate::transform;
use crate::transform::{Complex32, Point, Span, Window};

/// The most visibilities in a window, which keeps 40 bytes of each.
const MAX_WINDOW: u32 = 1 << 23;

/// The phase that the w term may reach in the corners before it is warned of.
const MAX_W_PHASE_RAD: f64 = 0.1;

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Method {
    #[default]
    Auto,
    Incremental,
    Fft,
}

/// Makes the dirty image of visibilities, with no w term, and gives it as partial images that add.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ImagerSettings {
    #[serde(flatten)]
    framing: Framing,
    /// `incremental` adds each visibility to every pixel, `fft` grids them and transforms the grid, and `auto`
    /// takes the cheaper at each refresh.
    #[serde(default)]
    method: Method,
    /// Whether to make the dirty beam too, which doubles the work.
    #[serde(default)]
    beam: bool,
    /// Refresh after a batch once so many visibilities have come. 0 means only at the end of the run.
    #[serde(default = "value::<1>")]
    refresh_visibilities: u32,
    /// Image only the latest so many visibilities.
    #[schemars(range(min = 1, max = MAX_WINDOW))]
    window_visibilities: Option<u32>,
    /// Image only those less than so many seconds older than the latest.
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
        self.framing.check()
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let size = self.framing.size as usize;
        let span = self.span()?;
        let method = match self.method {
            Method::Auto => transform::Method::Auto,
            Method::Incremental => transform::Method::Incremental,
            Method::Fft => transform::Method::Fft,
        };
        let layer = || Layer {
            window: Window::new(transform::Imager::new(size, method, Isa::best()), span),
            given: vec![0.0; size * size],
        };
        Ok(AnyEngine::engine(Imager {
            framing: self.framing.clone(),
            period: Some(self.refresh_visibilities.into()).filter(|&period| period > 0),
            has_window: span != Span::All,
            image: layer(),
            beam: self.beam.then(layer),
            points: Vec::new(),
            progress: Progress::default(),
            refreshes: ["incremental", "fft"]
                .map(|method| context.counter(counters::REFRESHES.member(method))),
            context: context.clone(),
        }))
    }
}

/// The image or the beam.
struct Layer {
    window: Window,
    /// The sum of the partial images that have gone out.
    given: Vec<f64>,
}

impl Layer {
    fn refresh(&mut self, gain: &mut Vec<f64>) -> transform::Method {
        let method = self.window.refresh();
        gain.reserve(self.given.len());
        let pairs = self.window.pixels().zip(&mut self.given);
        gain.extend(pairs.map(|(pixel, given)| pixel - std::mem::replace(given, pixel)));
        method
    }
}

/// How far the run has got.
#[derive(Default)]
struct Progress {
    field: Option<Field>,
    mjd: f64,
    /// The visibilities since the last refresh.
    fresh: u64,
    /// The count and the weight of the window at the last refresh.
    given: (u64, f64),
    /// The end of the input. Its last ns is held back, as the stretch of time for the last refresh to stand for.
    end_ns: Option<i64>,
}

struct Imager {
    framing: Framing,
    period: Option<u64>,
    has_window: bool,
    image: Layer,
    beam: Option<Layer>,
    points: Vec<Point>,
    progress: Progress,
    refreshes: [Counter; 2],
    context: Context,
}

impl Imager {
    fn take(&mut self, input: &Visibilities) -> Result {
        let (Some(observation), Some(last)) = (input.observation()?, input.items.last()) else {
            return Ok(());
        };
        let field = self.progress.field.get_or_insert_with(|| {
            let field = self.framing.field(observation);
            advise(&field, self.framing.cell.is_none(), &self.context);
            field
        });
        if !field.observation.matches(observation) {
            return Err("its inputs differ in their phase centre, Stokes parameter or unit".into());
        }
        let start_mjd = field.observation.start_mjd;
        let times_ns = input.items.iter().map(|visibility| ((visibility.mjd - start_mjd) * DAY_NS) as i64);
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
        self.progress.fresh += input.items.len() as u64;
        self.progress.mjd = last.mjd;
        Ok(())
    }

    fn refresh(&mut self, output: &mut Image) {
        if self.progress.fresh == 0 {
            return;
        }
        let method = self.image.refresh(&mut output.pixels);
        self.refreshes[usize::from(method == transform::Method::Fft)].add(1);
        if let Some(beam) = &mut self.beam {
            beam.refresh(&mut output.beam);
        }
        let count = self.image.window.count();
        let weight = self.image.window.weight();
        let (count_before, weight_before) = std::mem::replace(&mut self.progress.given, (count, weight));
        output.added = std::mem::take(&mut self.progress.fresh);
        output.expired = count_before + output.added - count;
        (output.field, output.weight) = (self.progress.field.clone(), weight - weight_before);
        output.mjd = self.progress.mjd;
    }
}

impl Engine for Imager {
    type Input = Visibilities;
    type Output = Image;

    fn process(&mut self, input: &Shared<Visibilities>, output: &mut Draft<Image>) -> Result {
        let time_ns = &mut output.extent_mut().time_ns;
        if !time_ns.is_empty() {
            let before = self.progress.end_ns.replace(time_ns.end);
            *time_ns = before.map_or(time_ns.start, |end_ns| end_ns - 1)..time_ns.end - 1;
        }
        self.take(input)?;
        if self.period.is_some_and(|period| self.progress.fresh >= period) {
            self.refresh(output);
        }
        Ok(())
    }

    fn control(&mut self, control: Control, output: &mut Draft<Image>) -> Result {
        if let Some(end_ns) = self.progress.end_ns.take() {
            output.extent_mut().time_ns = end_ns - 1..end_ns;
            self.refresh(output);
        }
        if let Control::RunStart(_) = control
            && std::mem::take(&mut self.progress).field.is_some()
        {
            for layer in [&mut self.image].into_iter().chain(&mut self.beam) {
                layer.window.clear();
                layer.given.fill(0.0);
            }
        }
        Ok(())
    }
}

/// Says which cell was chosen, if it `is_suggested`, and warns of what the image will get wrong.
fn advise(field: &Field, is_suggested: bool, context: &Context) {
    let cell = Angle(field.cell_rad);
    let fringe = Angle(field.observation.max_uv.recip());
    let reach = field.cell_rad * (field.size / 2) as f64;
    if is_suggested {
        let text = format!(
            "the finest fringe is {fringe}, so the cell is {cell}, for a field of {}; \
             choose another with --cell (cell in a graph)",
            Angle(2.0 * reach)
        );
        context.log(Level::Info, text);
    }
    if cell.0 > fringe.0 / 2.0 {
        let text = format!(
            "a cell of {cell} is over half the finest fringe, {fringe}, so sources may fall between pixels"
        );
        context.log(Level::Warning, text);
    }
    let n = (1.0 - 2.0 * reach * reach).max(0.0).sqrt();
    let phase = TAU * field.observation.max_w * (1.0 - n);
    if phase > MAX_W_PHASE_RAD {
        let text = format!(
            "the w term is left out, and over this field it reaches {phase:.1} rad, so sources far from the \
             centre are smeared and shifted; use fewer or smaller pixels"
        );
        context.log(Level::Warning, text);
    }
}
