//! Radio imaging: the engines that take visibilities from a file to a picture, and the data between them.

mod cell;
mod file;
mod image;
mod imager;
mod picture;
mod source;
mod view;
mod visibilities;
mod weighting;

use readout_api::EngineKind;

pub use self::cell::MAX_SIZE;
use self::file::FileSettings;
pub use self::image::{Field, IMAGES, Image};
use self::imager::ImagerSettings;
pub use self::picture::{Picture, Plane};
use self::source::UvfitsSettings;
use self::view::ViewSettings;
pub use self::visibilities::{Observation, VISIBILITIES, Visibilities, Visibility};
use self::weighting::WeightingSettings;

const DAY_NS: f64 = 86_400e9;

/// The imaging engines.
pub fn all() -> Vec<EngineKind> {
    vec![
        EngineKind::of::<UvfitsSettings>(),
        EngineKind::of::<WeightingSettings>(),
        EngineKind::of::<ImagerSettings>(),
        EngineKind::of::<FileSettings>(),
        EngineKind::of::<ViewSettings>(),
    ]
}

/// The batches that start within the stretch of time that `lanes` stand for. Neither visibilities nor images
/// are cut: each batch goes whole with its first piece.
fn whole_batches<T: readout_runtime::Batch>(
    inputs: &[readout_runtime::SpliceInput],
) -> impl Iterator<Item = &T> {
    let pieces = inputs.iter().flat_map(|input| input.pieces::<T>());
    pieces.filter(|(_, wanted)| wanted.start == i64::MIN).map(|(batch, _)| &**batch)
}
