//! The `weighting` engine, which lowers the weights of visibilities where they are dense. That gives a
//! sharper beam at the cost of sensitivity.

use readout_api::{Context, Plan, SettingError, Settings};
use readout_runtime::{AnyEngine, Control, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::image_geometry::ImageGeometry;
use super::{VISIBILITIES, Visibilities, Visibility};
use crate::fourier_transform;
use crate::fourier_transform::Density;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Scheme {
    Natural,
    Uniform,
    Briggs,
}

/// Weights visibilities by their density over the whole run, which it measures from the source's `preview`.
/// Give it the same `size` and `cell` as the imager.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WeightingSettings {
    /// `natural` leaves the weights unchanged, `uniform` gives every occupied cell of the uv grid the same
    /// total weight, and `briggs` lies between the two.
    scheme: Scheme,
    /// For `briggs`: from -2, which is nearly uniform, to 2, which is nearly natural. By default 0.
    robust: Option<f64>,
    #[serde(flatten)]
    geometry: ImageGeometry,
}

impl Settings for WeightingSettings {
    const ENGINE: &str = "weighting";
    const TAKES: &[DataType] = &[VISIBILITIES];
    const GIVES: Option<DataType> = Some(VISIBILITIES);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.change_limits.needs_whole_run =
            (self.scheme != Scheme::Natural).then_some("it needs the preview at the start of the run");
        if let Some(robust) = self.robust {
            SettingError::unless(
                self.scheme == Scheme::Briggs,
                "robust",
                "applies only to `briggs` weighting",
            )?;
            SettingError::unless((-2.0..=2.0).contains(&robust), "robust", "must be from -2 to 2")?;
        }
        self.geometry.check()
    }

    fn open(&self, _: &Context) -> Result<AnyEngine> {
        let weighting = match self.scheme {
            Scheme::Natural => None,
            Scheme::Uniform => Some(fourier_transform::Weighting::Uniform),
            Scheme::Briggs => Some(fourier_transform::Weighting::Briggs(self.robust.unwrap_or(0.0))),
        };
        let density = Density::new(self.geometry.size as usize);
        Ok(AnyEngine::engine(Weighting {
            weighting,
            density,
            geometry: self.geometry.clone(),
            cell_rad: None,
            has_begun: false,
        }))
    }
}

struct Weighting {
    weighting: Option<fourier_transform::Weighting>,
    density: Density,
    geometry: ImageGeometry,
    cell_rad: Option<f64>,
    /// Whether any visibility of this run has been reweighted. From then on, `density` must not change.
    has_begun: bool,
}

impl Engine for Weighting {
    type Input = Visibilities;
    type Output = Visibilities;

    fn process(&mut self, input: &Shared<Visibilities>, output: &mut Draft<Visibilities>) -> Result {
        output.partition_sets.clone_from(&input.partition_sets);
        let Some(observation) = input.observation()? else { return Ok(()) };
        output.observation.clone_from(&input.observation);
        let Some(weighting) = self.weighting else {
            output.items.extend(&input.items);
            return Ok(());
        };
        if self.has_begun && !input.preview.is_empty() {
            return Err("a preview has come too late; give each source a `weighting` of its own".into());
        }
        self.has_begun |= !input.items.is_empty();
        let cell_rad = match self.cell_rad {
            Some(cell_rad) => cell_rad,
            None => *self.cell_rad.insert(self.geometry.field(observation)?.cell_rad),
        };
        for visibility in &input.preview {
            self.density.add(&visibility.point(cell_rad));
        }
        let weigh = self.density.weight_function(weighting);
        for visibility in &input.items {
            let weight = weigh(&visibility.point(cell_rad))
                .ok_or("it has had no preview of these visibilities; set `preview = true` in their source")?;
            output.items.push(Visibility { weight, ..*visibility });
        }
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<Visibilities>) -> Result {
        if let Control::RunEnd = control {
            self.density.clear();
            self.cell_rad = None;
            self.has_begun = false;
        }
        Ok(())
    }
}
