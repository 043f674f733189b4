//! `image-view`: keeps the newest picture, for someone to watch it sharpen.

use std::time::{Duration, Instant};

use readout_runtime::{Control, DataType, Draft, Engine, Logic, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::picture::Exposure;
use super::{IMAGES, Image, Picture, Plane};
use crate::{Context, Hosting, Level, Plan, Refusal, Settings};

/// The log is told of the picture no more often than this.
const REST: Duration = Duration::from_secs(2);

/// Adds up images, keeps the picture that they make, and tells the log how it is coming on.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ViewSettings {}

impl Settings for ViewSettings {
    const ENGINE: &str = "image-view";
    const TAKES: &[DataType] = &[IMAGES];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), Refusal> {
        plan.hosting = Hosting::Display;
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<Logic> {
        let context = context.clone();
        Ok(Logic::engine(View { exposure: Exposure::default(), newest: None, due: Instant::now(), context }))
    }
}

struct View {
    exposure: Exposure,
    newest: Option<Picture>,
    due: Instant,
    context: Context,
}

impl View {
    fn publish(&mut self, picture: Option<Picture>) {
        self.newest = picture;
        if let Some(picture) = self.newest.as_ref().filter(|_| self.due <= Instant::now()) {
            let (count, hours) =
                (picture.visibilities, 24.0 * (picture.mjd - picture.field.observation.start_mjd));
            let text = format!("{count} visibilities at {hours:.2} h, with a peak of {:.6}", picture.peak());
            self.context.say(Level::Info, text);
            self.due = Instant::now() + REST;
        }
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
