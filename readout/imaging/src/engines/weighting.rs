//! `weighting`: trades sensitivity for a sharper beam, by giving less weight where visibilities are dense.

use readout_api::{Context, Plan, SettingError, Settings};
use readout_runtime::{AnyEngine, Control, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cell::Framing;
use super::{VISIBILITIES, Visibilities, Visibility};
use crate::transform;
use crate::transform::Density;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Scheme {
    Natural,
    Uniform,
    Briggs,
}

/// Weighs visibilities by their density over the whole run, which it learns from the source's `preview`. Give
/// it the imager's `size` and `cell`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WeightingSettings {
    /// `natural` leaves the weights alone, `uniform` gives every occupied cell the same, and `briggs` is between.
    scheme: Scheme,
    /// For `briggs`: from -2, which is nearly uniform, to 2, which is nearly natural. By default 0.
    robust: Option<f64>,
    #[serde(flatten)]
    framing: Framing,
}

impl Settings for WeightingSettings {
    const ENGINE: &str = "weighting";
    const TAKES: &[DataType] = &[VISIBILITIES];
    const GIVES: Option<DataType> = Some(VISIBILITIES);

    fn plan(&self, _: &mut Plan) -> std::result::Result<(), SettingError> {
        if let Some(robust) = self.robust {
            SettingError::unless(
                self.scheme == Scheme::Briggs,
                "robust",
                "applies only to `briggs` weighting",
            )?;
            SettingError::unless((-2.0..=2.0).contains(&robust), "robust", "must be from -2 to 2")?;
        }
        self.framing.check()
    }

    fn open(&self, _: &Context) -> Result<AnyEngine> {
        let weighting = match self.scheme {
            Scheme::Natural => None,
            Scheme::Uniform => Some(transform::Weighting::Uniform),
            Scheme::Briggs => Some(transform::Weighting::Briggs(self.robust.unwrap_or(0.0))),
        };
        let density = Density::new(self.framing.size as usize);
        Ok(AnyEngine::engine(Weighting {
            weighting,
            density,
            framing: self.framing.clone(),
            cell_rad: None,
            has_begun: false,
        }))
    }
}

struct Weighting {
    weighting: Option<transform::Weighting>,
    density: Density,
    framing: Framing,
    cell_rad: Option<f64>,
    /// Whether a visibility has been weighed, after which the density must not change.
    has_begun: bool,
}

impl Engine for Weighting {
    type Input = Visibilities;
    type Output = Visibilities;

    fn process(&mut self, input: &Shared<Visibilities>, output: &mut Draft<Visibilities>) -> Result {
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
        let cell_rad = *self.cell_rad.get_or_insert_with(|| self.framing.field(observation).cell_rad);
        input.preview.iter().for_each(|visibility| self.density.add(&visibility.point(cell_rad)));
        let weigh = self.density.weigher(weighting);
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
            (self.cell_rad, self.has_begun) = (None, false);
        }
        Ok(())
    }
}
