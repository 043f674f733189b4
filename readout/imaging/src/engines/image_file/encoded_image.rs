//! An image as the content of a FITS or PNG file.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use crate::engines::{Field, NormalisedImage, Plane};
use crate::fits::Value::{Integer, Real, Text, True};
use crate::{fits, png_writer};

/// The version of the set of keywords in the FITS header, which is written as `HDRVER`.
const HEADER_VERSION: i64 = 1;

/// The keyword that marks an image as having only part of its run.
const PARTIAL_KEY: &str = "PARTIAL";

#[derive(Clone, Copy)]
pub enum Format {
    Fits,
    Png,
}

pub struct EncodedImage {
    pub content: Vec<u8>,
    /// Whether it has only part of its run.
    pub is_partial: bool,
}

impl EncodedImage {
    pub fn new(image: &NormalisedImage, format: Format, plane: Plane, is_partial: bool) -> io::Result<Self> {
        let content = match format {
            Format::Fits => to_fits(image, plane, is_partial),
            Format::Png => {
                let mark = is_partial.then_some((PARTIAL_KEY, "T"));
                png_writer::image(image.field.size, &image.pixels, mark.as_slice())?
            }
        };
        Ok(Self { content, is_partial })
    }

    pub fn read(path: &Path, format: Format) -> io::Result<Self> {
        let content = std::fs::read(path)?;
        let is_partial = match format {
            Format::Fits => fits::Header::read(&File::open(path)?, 0)
                .is_ok_and(|header| header.is_some_and(|header| header.text(PARTIAL_KEY).is_some())),
            Format::Png => png::Decoder::new(Cursor::new(&content)).read_info().is_ok_and(|reader| {
                reader.info().uncompressed_latin1_text.iter().any(|text| text.keyword == PARTIAL_KEY)
            }),
        };
        Ok(Self { content, is_partial })
    }

    /// Whether the file at `path` has exactly these bytes. It is read only up to the first difference.
    pub fn is_content_of(&self, path: &Path) -> bool {
        let bytes = |file| BufReader::new(file).bytes().map_while(Result::ok);
        path.is_file() && File::open(path).is_ok_and(|file| bytes(file).eq(self.content.iter().copied()))
    }
}

fn to_fits(image: &NormalisedImage, plane: Plane, is_partial: bool) -> Vec<u8> {
    let Field { observation, size, cell_rad } = &image.field;
    let [ra, dec] = observation.centre_deg;
    let centre = (size / 2 + 1) as f64;
    let cell = cell_rad.to_degrees();
    let unit = match plane {
        Plane::Image if observation.unit.eq_ignore_ascii_case("Jy") => "Jy/beam",
        Plane::Image => &observation.unit,
        Plane::Beam => "",
    };
    let not_applied = observation.not_applied.join(", ");
    let mut cards = vec![
        ("BUNIT", Text(unit), ""),
        ("OBJECT", Text(&observation.object), ""),
        ("CTYPE1", Text("RA---SIN"), ""),
        ("CRVAL1", Real(ra.rem_euclid(360.0)), "the phase centre"),
        ("CRPIX1", Real(centre), ""),
        ("CDELT1", Real(-cell), "east is to the left"),
        ("CUNIT1", Text("deg"), ""),
        ("CTYPE2", Text("DEC--SIN"), ""),
        ("CRVAL2", Real(dec), ""),
        ("CRPIX2", Real(centre), ""),
        ("CDELT2", Real(cell), ""),
        ("CUNIT2", Text("deg"), ""),
        // Without this header card, an image that is centred on the north pole would be shown upside down.
        ("LONPOLE", Real(180.0), ""),
    ];
    cards.extend(observation.frame.as_deref().map(|frame| ("RADESYS", Text(frame), "")));
    cards.extend(observation.equinox.map(|year| ("EQUINOX", Real(year), "")));
    cards.extend((!not_applied.is_empty()).then_some(("NOTAPPL", Text(&not_applied), "not applied")));
    cards.extend(is_partial.then_some((PARTIAL_KEY, True, "only part of the run is in the image")));
    cards.extend([
        ("MJD-OBS", Real(observation.start_mjd), "the start of the observation"),
        ("MJD-END", Real(image.mjd), "the latest visibility"),
        ("STOKES", Text(&observation.stokes), ""),
        ("NVIS", Integer(image.visibilities as i64), "the visibilities in the image"),
        ("ORIGIN", Text(concat!("readout ", env!("CARGO_PKG_VERSION"))), ""),
        ("HDRVER", Integer(HEADER_VERSION), "the version of this set of keywords"),
    ]);
    fits::image(*size, &image.pixels, &cards)
}
