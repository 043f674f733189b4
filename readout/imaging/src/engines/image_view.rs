//! The `image-view` engine, which sums partial images and shows the latest result on the web page.

use std::time::{Duration, Instant};

use readout_api::{Context, Hosting, Monitor, Plan, SettingError, Settings, SharedMonitor};
use readout_console::log::Level;
use readout_runtime::{AnyEngine, Control, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::sum_and_normalise::ImageSum;
use super::{IMAGES, Image, NormalisedImage, Plane};

/// The greatest width in pixels of the image on the page. A larger image is downsampled.
const MAX_SHOWN_SIZE: usize = 512;

/// The least time between two progress messages in the log.
const LOG_PERIOD: Duration = Duration::from_secs(2);

/// Adds up images, shows their sum on the page, and logs its progress.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ViewSettings {}

impl Settings for ViewSettings {
    const ENGINE: &str = "image-view";
    const TAKES: &[DataType] = &[IMAGES];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.hosting = Hosting::Shedding;
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let monitor = context.monitors.register(&context.name, ImageMonitor(None));
        let context = context.clone();
        Ok(AnyEngine::engine(View { sum: ImageSum::default(), monitor, next_log: Instant::now(), context }))
    }
}

/// The monitor that the page reads: the latest image, or `None` before the first.
struct ImageMonitor(Option<NormalisedImage>);

impl Monitor for ImageMonitor {
    fn to_json(&self, _: Option<&str>) -> Value {
        let Some(image @ NormalisedImage { field, pixels, visibilities, .. }) = &self.0 else {
            return Value::Null;
        };
        // Downsample by taking the brightest pixel of each block, so that no point source disappears.
        let block = field.size.div_ceil(MAX_SHOWN_SIZE);
        let peak = image.peak();
        let row = |band: &[f32]| {
            let mut highest = vec![f32::NAN; field.size.div_ceil(block)];
            for (index, pixel) in band.iter().enumerate() {
                let brightest = &mut highest[index % field.size / block];
                *brightest = brightest.max(*pixel);
            }
            let level = |pixel: &f32| (!pixel.is_nan()).then(|| (1e3 * pixel / peak.abs()).round() as i16);
            Value::from_iter(highest.iter().map(level))
        };
        json!({
            "observation": field.observation,
            "visibilities": visibilities,
            "hours": hours(image),
            "peak": peak,
            "step_rad": block as f64 * field.cell_rad,
            "first_rad": ((block - 1) as f64 - field.size as f64) / 2.0 * field.cell_rad,
            "rows": Value::from_iter(pixels.chunks(block * field.size).map(row)),
        })
    }
}

/// The hours from the start of the observation to the image's latest visibility.
fn hours(image: &NormalisedImage) -> f64 {
    24.0 * (image.mjd - image.field.observation.start_mjd)
}

struct View {
    sum: ImageSum,
    monitor: SharedMonitor<ImageMonitor>,
    next_log: Instant,
    context: Context,
}

impl View {
    fn publish(&mut self, image: Option<NormalisedImage>) {
        if let Some(image) = image.as_ref().filter(|_| self.next_log <= Instant::now()) {
            let count = image.visibilities;
            let hours = hours(image);
            let text = format!("{count} visibilities at {hours:.2} h, with a peak of {:.6}", image.peak());
            self.context.log(Level::Info, text);
            self.next_log = Instant::now() + LOG_PERIOD;
        }
        self.monitor.lock().0 = image;
    }
}

impl Engine for View {
    type Input = Image;
    type Output = ();

    fn process(&mut self, input: &Shared<Image>, _: &mut Draft<()>) -> Result {
        if input.field.is_some() {
            self.sum.add(input)?;
            self.publish(self.sum.normalise(Plane::Image)?);
        }
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        if let Control::RunStart(run) = control {
            self.sum.start(run);
            self.publish(None);
        }
        Ok(())
    }
}
