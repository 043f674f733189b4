//! The `image-file` engine, which sums partial images and keeps a FITS or PNG file up to date with the
//! result.

mod encoded_image;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use readout_api::{Context, Hosting, Plan, SettingError, Settings, counters};
use readout_console::log::Level;
use readout_files::output::{self, FileKind, Replacement, write_atomically};
use readout_runtime::{AnyEngine, Control, DataType, Draft, Engine, Error, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::encoded_image::{EncodedImage, Format};
use super::sum_and_normalise::ImageSum;
use super::{IMAGES, Image, Plane};

/// The least time between two writes of the file during a run.
const WRITE_PERIOD: Duration = Duration::from_secs(1);

/// Adds up images, and writes their sum about once a second and at the end of the run.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileSettings {
    /// A `.fits` or `.png` file. It is replaced atomically, so a reader never sees half of one. An existing
    /// file is kept until the job has succeeded, and until then the new image is in `NAME.partial.fits`.
    path: PathBuf,
    /// What to write: the dirty `image` or the dirty `beam`.
    #[serde(default)]
    plane: Plane,
}

impl FileSettings {
    fn format(&self) -> std::result::Result<Format, SettingError> {
        match self.path.extension().unwrap_or_default().to_ascii_lowercase().as_encoded_bytes() {
            b"fits" => Ok(Format::Fits),
            b"png" => Ok(Format::Png),
            _ => Err(SettingError::new("path", "must end in .fits or .png")),
        }
    }

    /// Returns the first of `NAME.1.EXT`, `NAME.2.EXT` and so on that does not exist.
    fn free_numbered_path(&self) -> PathBuf {
        let extension = self.path.extension().unwrap_or_default();
        let numbered = (1_u64..).map(|number| self.path.with_extension(number.to_string()));
        let mut paths = numbered.map(|path| path.with_added_extension(extension));
        paths.find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
    }

    fn cannot_write(&self, error: &io::Error) -> Error {
        format!("cannot write {}: {error}", self.path.display()).into()
    }
}

impl Settings for FileSettings {
    const ENGINE: &str = "image-file";
    const TAKES: &[DataType] = &[IMAGES];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.hosting = Hosting::Writer;
        let kind = match self.format()? {
            Format::Fits => FileKind::FITS_IMAGE,
            Format::Png => FileKind::PICTURE,
        };
        plan.change_limits.needs_of_input = (self.plane == Plane::Beam).then_some("beam");
        plan.output = Some((self.path.clone(), kind));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let file = Replacement::open(&self.path).map_err(|error| self.cannot_write(&error))?;
        let format = self.format()?;
        let earlier = file.earlier().filter(|_| context.is_service);
        let earlier = earlier.map(|path| EncodedImage::read(path, format)).transpose();
        // If there is no earlier result to protect, write to the path itself. No file appears there until the
        // first complete image.
        let replacement = Some(file).filter(|file| file.earlier().is_some() && !context.is_service);
        Ok(AnyEngine::engine(ImageFile {
            settings: self.clone(),
            replacement,
            is_written: false,
            has_gap: false,
            lacks_partitions: false,
            earlier: earlier.map_err(|error| self.cannot_write(&error))?,
            sum: ImageSum::default(),
            next_write: None,
            context: context.clone(),
        }))
    }
}

struct ImageFile {
    settings: FileSettings,
    /// The temporary file that receives the image until the job has ended. It is used only if the output path
    /// holds an earlier result.
    replacement: Option<Replacement>,
    is_written: bool,
    /// Whether some of the current run has been lost.
    has_gap: bool,
    /// Whether the latest run ended without some of its topic's partitions.
    lacks_partitions: bool,
    /// The image of the run before, until the current run's is about to replace it.
    earlier: Option<EncodedImage>,
    sum: ImageSum,
    /// When the file is next written. `None` while it is up to date.
    next_write: Option<Instant>,
    context: Context,
}

impl ImageFile {
    /// Where the image is until the job has ended.
    fn path(&self) -> &Path {
        self.replacement.as_ref().and_then(Replacement::path).unwrap_or(&self.settings.path)
    }

    /// Writes the sum so far. Returns its peak and the file's content.
    fn write(&mut self, is_partial: bool) -> Result<Option<(f32, EncodedImage)>> {
        let settings = &self.settings;
        self.next_write = None;
        let Some(image) = self.sum.normalise(settings.plane)? else { return Ok(None) };
        let encoded = EncodedImage::new(&image, settings.format()?, settings.plane, is_partial)?;
        if let Some(earlier) = &self.earlier {
            let kept = match earlier.is_partial {
                true => output::free_path(&settings.path, output::PARTIAL),
                false => settings.free_numbered_path(),
            };
            write_atomically(&kept, &earlier.content).map_err(|error| settings.cannot_write(&error))?;
            self.context.log(Level::Info, format!("the image of the run before is now {}", kept.display()));
            self.earlier = None;
        }
        write_atomically(self.path(), &encoded.content).map_err(|error| settings.cannot_write(&error))?;
        self.is_written = true;
        Ok(Some((image.peak(), encoded)))
    }

    fn end_run(&mut self) -> Result {
        let missing = self.sum.missing_partitions()?;
        self.lacks_partitions = missing.is_some();
        if let Some(text) = missing {
            self.context.counter(counters::KAFKA_PARTIAL_IMAGES).add(1);
            self.context.log(Level::Warning, text);
        }
        let is_partial = self.has_gap || self.lacks_partitions || self.context.stop.is_requested();
        if let Some((peak, encoded)) = self.write(is_partial)? {
            let text = match is_partial {
                true => {
                    format!("wrote {}, with part of the run and a peak of {peak:.6}", self.path().display())
                }
                false => format!("wrote {}, with a peak of {peak:.6}", self.settings.path.display()),
            };
            self.context.log(Level::Info, text);
            self.earlier = Some(encoded);
        }
        Ok(())
    }
}

impl Engine for ImageFile {
    type Input = Image;
    type Output = ();

    fn process(&mut self, input: &Shared<Image>, _: &mut Draft<()>) -> Result {
        self.sum.add(input)?;
        self.has_gap |= !input.extent().gaps.ranges().is_empty();
        if input.field.is_some() {
            self.next_write.get_or_insert_with(|| Instant::now() + WRITE_PERIOD);
        }
        self.idle()
    }

    fn idle(&mut self) -> Result {
        if self.next_write.is_some_and(|next_write| next_write <= Instant::now()) {
            self.write(true).map(drop)
        } else {
            Ok(())
        }
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        let Control::RunStart(run) = control else { return self.end_run() };
        self.sum.start(run);
        self.has_gap = run.under_way;
        Ok(())
    }

    fn finish(&mut self) -> Result {
        if let Some(replacement) = self.replacement.take_if(|_| self.is_written) {
            self.context.outputs.add(replacement, !self.lacks_partitions);
        }
        Ok(())
    }
}
