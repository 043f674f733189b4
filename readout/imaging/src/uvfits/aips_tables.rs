//! The AIPS tables that follow the groups of a UVFITS file: `AIPS FQ` gives the frequencies of the IFs, and
//! `AIPS SU` gives the sources.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::Target;
use super::group_layout::GroupLayout;
use crate::fits::{Header, Table, invalid};

/// The most channels that all of a file's frequency set-ups may have together.
const MAX_CHANNELS: usize = 1 << 23;

/// One frequency set-up, which is one row of the `AIPS FQ` table.
pub struct FrequencySetup {
    /// The value of the `FREQSEL` parameter that selects this set-up.
    pub number: f64,
    /// For each channel of each IF (frequency band): its offset in a group's array, and its frequency in Hz.
    pub channels: Vec<(usize, f64)>,
}

#[derive(Default)]
pub struct AipsTables {
    frequencies: Option<Table>,
    sources: Option<Table>,
    /// Whether the file ends within a table.
    pub is_truncated: bool,
}

impl AipsTables {
    /// Reads the tables from the FITS extensions that start at `offset`. Reading stops at anything that is
    /// not an extension, since the standard allows other data after the last extension.
    pub fn read(file: &File, mut offset: u64, length: u64) -> io::Result<Self> {
        let mut tables = Self::default();
        let mut magic = [0; 8];
        while offset < length && file.read_exact_at(&mut magic, offset).is_ok() && magic == *b"XTENSION" {
            let header = match Header::read(file, offset)? {
                Some(header) if header.data()?.end <= length => header,
                _ => return Ok(Self { is_truncated: true, ..tables }),
            };
            match header.text("EXTNAME") {
                Some("AIPS FQ") => tables.frequencies = Some(Table::read(file, &header)?),
                Some("AIPS SU") => tables.sources = Some(Table::read(file, &header)?),
                _ => {}
            }
            offset = header.next_unit_offset()?;
        }
        Ok(tables)
    }

    /// Returns the file's frequency set-ups, of which there is at least one. A file with a single IF needs no
    /// `AIPS FQ` table.
    pub fn setups(&self, layout: &GroupLayout) -> io::Result<Vec<FrequencySetup>> {
        let ifs = layout.ifs.len;
        let mut setups = Vec::new();
        for row in self.frequencies.iter().flat_map(Table::rows) {
            if (setups.len() + 1) * ifs * layout.channels.len > MAX_CHANNELS {
                return Err(invalid(format!(
                    "its AIPS FQ table describes more than {MAX_CHANNELS} channels"
                )));
            }
            let offsets = row.numbers("IF FREQ", ifs)?;
            let widths = row.numbers("CH WIDTH", ifs)?;
            setups.push(FrequencySetup::new(layout, row.number("FRQSEL")?, &offsets, &widths)?);
        }
        match (setups.is_empty(), ifs) {
            (false, _) => Ok(setups),
            (true, 1) => Ok(vec![FrequencySetup::new(layout, 1.0, &[0.0], &[layout.channels.step])?]),
            (true, _) => {
                Err(invalid(format!("it has no AIPS FQ table to give the frequencies of its {ifs} IFs")))
            }
        }
    }

    /// Returns the observed object. If the groups have a `source` number, that source's row of the `AIPS SU`
    /// table overrides the header.
    pub fn target(&self, header: &Header, layout: &GroupLayout, source: Option<f64>) -> io::Result<Target> {
        let mut target = Target {
            object: header.text("OBJECT").unwrap_or_default().to_owned(),
            centre_deg: layout.centre_deg,
            equinox: header.optional_number("EQUINOX")?.or(header.optional_number("EPOCH")?),
            frame: header.text("RADESYS").map(str::to_uppercase),
        };
        let mut rows = self.sources.iter().flat_map(Table::rows);
        if let Some(row) = rows.find(|row| source.is_some() && row.number("ID. NO.").ok() == source) {
            target.object = row.text("SOURCE").unwrap_or(target.object);
            target.centre_deg = [row.number("RAEPO")?, row.number("DECEPO")?];
            target.equinox = row.number("EPOCH").ok().or(target.equinox);
        } else if source.is_some() && target.centre_deg == [0.0; 2] {
            return Err(invalid("it has no AIPS SU table that gives the position of its source"));
        }
        target.equinox = target.equinox.filter(|year| year.is_finite() && *year > 0.0);
        match target.centre_deg {
            [ra, dec] if ra.is_finite() && dec.abs() <= 90.0 => Ok(target),
            [ra, dec] => Err(invalid(format!("its phase centre, {ra} and {dec} degrees, is not on the sky"))),
        }
    }
}

impl FrequencySetup {
    /// Computes the frequency of every channel of every IF (frequency band). The header describes the
    /// channels of the first IF. Each IF's channels are shifted by that IF's entry in `offsets`, and their
    /// spacing is scaled by the ratio of its channel width to the first IF's.
    fn new(layout: &GroupLayout, number: f64, offsets: &[f64], widths: &[f64]) -> io::Result<Self> {
        let axis = layout.channels;
        let mut channels = Vec::new();
        for (band, (offset, &width)) in offsets.iter().zip(widths).enumerate() {
            let width_ratio = if width == widths[0] { 1.0 } else { width / widths[0] };
            for channel in 0..axis.len {
                let hz = axis.value + offset + width_ratio * (axis.at(channel) - axis.value);
                if !(hz > 0.0 && hz.is_finite()) {
                    return Err(invalid(format!("it puts a channel of IF {} at {hz} Hz", band + 1)));
                }
                channels.push((band * layout.ifs.stride + channel * axis.stride, hz));
            }
        }
        Ok(Self { number, channels })
    }
}
