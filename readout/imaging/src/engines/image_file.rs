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

    fn numbered_path(&self, number: u64) -> PathBuf {
        let extension = self.path.extension().unwrap_or_default();
        self.path.with_extension(number.to_string()).with_added_extension(extension)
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
        // This only checks the path. No file is left there until the first image.
        let file = Replacement::open(&self.path).map_err(|error| self.cannot_write(&error))?;
        let format = self.format()?;
        let earlier = file.earlier().filter(|_| context.is_service);
        let earlier = earlier.map(|path| EncodedImage::read(path, format)).transpose();
        Ok(AnyEngine::engine(ImageFile {
            settings: self.clone(),
            needs_replacement: file.earlier().is_some() && !context.is_service,
            replacement: None,
            has_gap: false,
            latest_number: 0,
            earlier: earlier.map_err(|error| self.cannot_write(&error))?,
            sum: ImageSum::default(),
            next_write: None,
            context: context.clone(),
        }))
    }
}

struct ImageFile {
    settings: FileSettings,
    /// Whether this is a job, and the output path holds an earlier result.
    needs_replacement: bool,
    /// The temporary file that then receives the image until the job has ended.
    replacement: Option<Replacement>,
    /// Whether some of the current run has been lost.
    has_gap: bool,
    /// The number under which a whole image was last kept.
    latest_number: u64,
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

    /// Keeps the image of the run before under another name. A run that is taken again after a restart gets
    /// the number that it had.
    fn keep_earlier(&mut self) -> io::Result<()> {
        let Some(earlier) = &self.earlier else { return Ok(()) };
        let kept = match earlier.is_partial {
            true => output::free_path(&self.settings.path, output::PARTIAL),
            false => loop {
                self.latest_number += 1;
                let path = self.settings.numbered_path(self.latest_number);
                if path.symlink_metadata().is_err() || earlier.is_content_of(&path) {
                    break path;
                }
            },
        };
        write_atomically(&kept, &earlier.content)?;
        self.context.log(Level::Info, format!("the image of the run before is now {}", kept.display()));
        self.earlier = None;
        Ok(())
    }

    fn store(&mut self, image: &EncodedImage) -> io::Result<()> {
        if self.needs_replacement && self.replacement.is_none() {
            self.replacement = Some(Replacement::open(&self.settings.path)?);
        }
        self.keep_earlier()?;
        write_atomically(self.path(), &image.content)
    }

    /// Writes the sum so far. Returns its peak and the file's content.
    fn write(&mut self, is_partial: bool) -> Result<Option<(f32, EncodedImage)>> {
        let plane = self.settings.plane;
        self.next_write = None;
        let Some(image) = self.sum.normalise(plane)? else { return Ok(None) };
        let encoded = EncodedImage::new(&image, self.settings.format()?, plane, is_partial)?;
        self.store(&encoded).map_err(|error| self.settings.cannot_write(&error))?;
        Ok(Some((image.peak(), encoded)))
    }

    fn end_run(&mut self) -> Result {
        let missing = self.sum.missing_partitions()?;
        let is_partial = self.has_gap || missing.is_some() || self.context.stop.is_requested();
        if let Some(text) = missing {
            self.context.counter(counters::KAFKA_PARTIAL_IMAGES).add(1);
            self.context.log(Level::Warning, text);
        }
        if let Some((peak, encoded)) = self.write(is_partial)? {
            let (level, path, remark) = match is_partial {
                true => (Level::Warning, self.path(), "part of the run and "),
                false => (Level::Info, self.settings.path.as_path(), ""),
            };
            self.context.log(level, format!("wrote {}, with {remark}a peak of {peak:.6}", path.display()));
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
        if let Some(replacement) = self.replacement.take() {
            // `earlier` is what the file holds, unless a run that has not ended has written over it.
            let is_whole = self.earlier.as_ref().is_some_and(|image| !image.is_partial);
            self.context.outputs.add(replacement, is_whole);
        }
        Ok(())
    }
}
