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

pub(crate) use self::cell::MAX_SIZE;
pub(crate) use self::file::FileSettings;
pub use self::image::{Field, IMAGES, Image};
pub(crate) use self::imager::ImagerSettings;
pub use self::picture::{Picture, Plane};
pub(crate) use self::source::UvfitsSettings;
pub(crate) use self::view::ViewSettings;
pub use self::visibilities::{Observation, VISIBILITIES, Visibilities, Visibility};
pub(crate) use self::weighting::WeightingSettings;

const DAY_NS: f64 = 86_400e9;

/// The batches that start within the stretch of time that `lanes` stand for. Neither visibilities nor images
/// are cut: each batch goes whole with its first piece.
fn whole_batches<T: readout_runtime::Batch>(lanes: &[readout_runtime::Lane]) -> impl Iterator<Item = &T> {
    let pieces = lanes.iter().flat_map(|lane| lane.pieces::<T>());
    pieces.filter(|(_, wanted)| wanted.start == i64::MIN).map(|(batch, _)| &**batch)
}
