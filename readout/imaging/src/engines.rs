//! The imaging engines, which turn a file of visibilities into an image, and the batch types that pass
//! between them.

mod image_file;
mod image_geometry;
mod image_view;
mod imager;
mod partial_image;
mod partition_sets;
mod sum_and_normalise;
mod visibilities;
mod visibility_source;
mod weighting;

use readout_api::EngineKind;

use self::image_file::FileSettings;
use self::image_view::ViewSettings;
use self::imager::ImagerSettings;
pub use self::partial_image::{Field, IMAGES, Image};
pub use self::partition_sets::PartitionSet;
use self::sum_and_normalise::{NormalisedImage, Plane};
pub use self::visibilities::{Observation, VISIBILITIES, Visibilities, Visibility};
use self::visibility_source::{MeasurementSetSettings, UvfitsSettings};
use self::weighting::WeightingSettings;

const DAY_NS: f64 = 86_400e9;

/// The imaging engines.
pub fn all() -> Vec<EngineKind> {
    vec![
        EngineKind::of::<UvfitsSettings>(),
        EngineKind::of::<MeasurementSetSettings>(),
        EngineKind::of::<WeightingSettings>(),
        EngineKind::of::<ImagerSettings>(),
        EngineKind::of::<FileSettings>(),
        EngineKind::of::<ViewSettings>(),
    ]
}

/// Returns the input batches that start within the time range being merged (spliced). Batches of visibilities
/// and of images are never divided, so each is returned whole when the range includes its start.
fn whole_batches<T: readout_runtime::Batch>(
    inputs: &[readout_runtime::SpliceInput],
) -> impl Iterator<Item = &T> {
    let pieces = inputs.iter().flat_map(|input| input.pieces::<T>());
    pieces.filter(|(_, wanted)| wanted.start == i64::MIN).map(|(batch, _)| &**batch)
}
