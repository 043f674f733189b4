//! `image-view`: keeps the newest picture, for someone to watch it sharpen.

use std::time::{Duration, Instant};

use readout_api::{Context, Hosting, Monitor, Plan, SettingError, Settings, SharedMonitor};
use readout_console::log::Level;
use readout_runtime::{AnyEngine, Control, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::picture::Exposure;
use super::{IMAGES, Image, Picture, Plane};

/// The page gets no more pixels than this along each side.
const MAX_SHOWN: usize = 512;

/// The log is told of the picture no more often than this.
const REST: Duration = Duration::from_secs(2);

/// Adds up images, shows the page the picture that they make, and tells the log how it is coming on.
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
        let newest = context.monitors.register(&context.name, Latest(None));
        let context = context.clone();
        Ok(AnyEngine::engine(View { exposure: Exposure::default(), newest, due: Instant::now(), context }))
    }
}

/// The latest picture, if there has been one.
struct Latest(Option<Picture>);

impl Monitor for Latest {
    fn to_json(&self, _: Option<&str>) -> Value {
        let Some(picture @ Picture { field, pixels, visibilities, .. }) = &self.0 else { return Value::Null };
        // The highest pixel of each block stands for it, so that no source is lost.
        let block = field.size.div_ceil(MAX_SHOWN);
        let peak = picture.peak();
        let row = |band: &[f32]| {
            let mut highest = vec![f32::MIN; field.size.div_ceil(block)];
            for (index, pixel) in band.iter().enumerate() {
                let own = &mut highest[index % field.size / block];
                *own = own.max(*pixel);
            }
            Value::from_iter(highest.iter().map(|pixel| (1e3 * pixel / peak.abs()).round() as i16))
        };
        json!({
            "observation": field.observation, "visibilities": visibilities, "hours": hours(picture), "peak": peak,
            "step_rad": block as f64 * field.cell_rad,
            "first_rad": ((block - 1) as f64 - field.size as f64) / 2.0 * field.cell_rad,
            "rows": Value::from_iter(pixels.chunks(block * field.size).map(row)),
        })
    }
}

fn hours(picture: &Picture) -> f64 {
    24.0 * (picture.mjd - picture.field.observation.start_mjd)
}

struct View {
    exposure: Exposure,
    newest: SharedMonitor<Latest>,
    due: Instant,
    context: Context,
}

impl View {
    fn publish(&mut self, picture: Option<Picture>) {
        if let Some(picture) = picture.as_ref().filter(|_| self.due <= Instant::now()) {
            let count = picture.visibilities;
            let hours = hours(picture);
            let text = format!("{count} visibilities at {hours:.2} h, with a peak of {:.6}", picture.peak());
            self.context.log(Level::Info, text);
            self.due = Instant::now() + REST;
        }
        self.newest.lock().0 = picture;
    }
}

impl Engine for View {
    type Input = Image;
    type Output = ();

    fn process(&mut self, input: &Shared<Image>, _: &mut Draft<()>) -> Result {
        if input.field.is_some() {
            self.exposure.add(input)?;
            self.publish(self.exposure.develop(Plane::Image)?);
        }
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        if let Control::RunStart(run) = control {
            self.exposure.start(run);
            self.publish(None);
        }
        Ok(())
    }
}
