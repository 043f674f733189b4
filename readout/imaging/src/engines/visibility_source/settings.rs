//! The settings of `uvfits-source` and `ms-source`, and the opening of their files.

use std::path::{Path, PathBuf};

use readout_api::data_lineage::Origin;
use readout_api::settings_validation::yes;
use readout_api::{Context, Plan, SettingError, Settings, Strings};
use readout_runtime::{AnyEngine, DataType, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::measurement_set::MeasurementSet;
use super::uvfits_reader::UvfitsReader;
use super::{Passes, Reader, VisibilitySource, cannot_read};
use crate::engines::{Observation, VISIBILITIES};
use crate::uvfits::{Selection, parse_channels, parse_time};

/// Reads the visibilities of UVFITS files, each in time order.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UvfitsSettings {
    #[serde(flatten)]
    source: SourceSettings,
}

/// Reads the visibilities of Measurement Sets, through `python3` and casacore.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MeasurementSetSettings {
    #[serde(flatten)]
    source: SourceSettings,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct SourceSettings {
    /// The file, or a list of files with one phase centre, which are read one after another.
    file: Strings,
    /// `I`, `Q`, `U` or `V`, which are formed from the correlations if necessary; or a single correlation,
    /// such as `RR` or `XY`.
    #[serde(default = "default_stokes")]
    stokes: String,
    /// The name or the number of the source to read, in a file that has several.
    field: Option<String>,
    /// Read only these channels, such as `"0-63"`. They are counted from 0, through all the IFs or spectral
    /// windows.
    channels: Option<String>,
    /// Read only from this time in UTC, such as `"2024-03-01T01:30:00"`.
    from: Option<String>,
    /// Read only before this time.
    to: Option<String>,
    /// Spread the data over this many seconds, so that the image can be watched as it forms. By default it is
    /// read as fast as possible.
    play_seconds: Option<f64>,
    /// Whether to send all the data once in advance, as a preview. A `weighting` actor needs that.
    #[serde(default)]
    preview: bool,
    /// Whether to look through the files first, for the longest baseline and the order of time. If not, they
    /// are read in their own order, and an imager needs its `cell`.
    #[serde(default = "yes")]
    scan: bool,
}

fn default_stokes() -> String {
    "I".to_owned()
}

impl SourceSettings {
    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.file.as_slice().iter().map(Path::new)
    }

    fn selection(&self) -> std::result::Result<Selection, SettingError> {
        let time = |key: &str, text: &Option<String>, default: f64| {
            text.as_deref().map_or(Ok(default), parse_time).map_err(|why| SettingError::new(key, why))
        };
        let mjd = time("from", &self.from, f64::MIN)?..time("to", &self.to, f64::MAX)?;
        SettingError::unless(!mjd.is_empty(), "to", "must be after the time that `from` gives")?;
        let channels = self.channels.as_deref().map(parse_channels).transpose();
        Ok(Selection {
            stokes: self.stokes.parse().map_err(|why| SettingError::new("stokes", why))?,
            field: self.field.clone(),
            channels: channels.map_err(|why| SettingError::new("channels", why))?,
            mjd,
        })
    }

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.origins.clear();
        for path in self.paths() {
            let origin = Origin::file(path, &self.stokes);
            let why = format!("names {} twice", path.display());
            SettingError::unless(!plan.origins.contains(&origin), "file", &why)?;
            plan.origins.push(origin);
        }
        SettingError::unless(!plan.origins.is_empty(), "file", "names no file")?;
        self.selection()?;
        let is_positive = self.play_seconds.is_none_or(|seconds| seconds > 0.0);
        SettingError::unless(is_positive, "play_seconds", "must be above 0")
    }

    fn open<R: Reader>(&self, context: &Context) -> Result<AnyEngine> {
        let selection = self.selection()?;
        let mut files = Vec::<(R, PathBuf)>::new();
        let mut observation = None;
        for path in self.paths() {
            let (file, own) =
                R::open(path, &selection, context).map_err(|error| cannot_read(path, &error))?;
            let all = observation.get_or_insert_with(|| own.clone());
            if !all.matches(&own) {
                let [path, first] = [path, &files[0].1].map(Path::display);
                return Err(format!("{path} differs from {first} in its phase centre or unit").into());
            }
            all.not_applied.extend(own.not_applied);
            all.not_applied.sort();
            all.not_applied.dedup();
            files.push((file, path.to_owned()));
        }
        let observation =
            Observation { stokes: selection.stokes.to_string(), ..observation.unwrap_or_default() };
        let passes = Passes {
            scans_all: self.scan || files.iter().any(|(file, _)| file.needs_scan()),
            has_preview: self.preview,
            play_seconds: self.play_seconds,
        };
        Ok(AnyEngine::source(VisibilitySource::new(files, observation, passes, context)))
    }
}

impl Settings for UvfitsSettings {
    const ENGINE: &str = "uvfits-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(VISIBILITIES);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        self.source.plan(plan)
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        self.source.open::<UvfitsReader>(context)
    }
}

impl Settings for MeasurementSetSettings {
    const ENGINE: &str = "ms-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(VISIBILITIES);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        self.source.plan(plan)
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        self.source.open::<MeasurementSet>(context)
    }
}
