//! The AIPS tables that follow the groups of a UVFITS file: `AIPS FQ` gives the frequencies of the IFs,
//! `AIPS AN` those of the subarrays, `AIPS SU` the sources, and `AIPS FG` the flags.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;

use jiff::civil::Date;
use readout_console::strip_control_characters::one_line;

use super::Target;
use super::flag_table::FlagTable;
use super::group_layout::GroupLayout;
use super::selection::mjd_of;
use crate::fits::{Header, Row, Table, invalid};

/// The most channels that all of a file's frequency set-ups may have together.
const MAX_CHANNELS: usize = 1 << 23;

/// The most sources that a message lists.
const MAX_LISTED_SOURCES: usize = 100;

/// The tables with which AIPS would correct the visibilities: gains, solutions, bandpasses, baselines' errors
/// and polarisation leakage.
const CALIBRATION_TABLES: [&str; 5] = ["AIPS CL", "AIPS SN", "AIPS BP", "AIPS BL", "AIPS PD"];

/// One frequency set-up, which is one row of the `AIPS FQ` table.
pub struct FrequencySetup {
    /// The value of the `FREQSEL` parameter that selects this set-up.
    pub number: f64,
    /// For each channel of each IF (frequency band): its offset in a group's array, and its frequency in Hz.
    pub channels: Vec<(usize, f64)>,
    /// The highest of those frequencies.
    pub highest_hz: f64,
}

#[derive(Default)]
pub struct AipsTables {
    frequencies: Option<Table>,
    sources: Option<Table>,
    /// The highest version of the flag table, with its number. That is the one that AIPS applies.
    flags: Option<(f64, Table)>,
    /// Each subarray's number and reference frequency.
    subarrays: Vec<(f64, f64)>,
    /// The names of the file's calibration tables.
    pub calibrations: BTreeSet<String>,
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
                Some("AIPS AN") => {
                    let hz = header.optional_number("FREQ").ok().flatten().filter(|&hz| hz > 0.0);
                    let number = header.number_or("EXTVER", 1.0)?;
                    tables.subarrays.extend(hz.map(|hz| (number, hz)));
                }
                Some("AIPS FG") => {
                    let version = header.number_or("EXTVER", 1.0)?;
                    if tables.flags.as_ref().is_none_or(|(highest, _)| version >= *highest) {
                        tables.flags = Some((version, Table::read(file, &header)?));
                    }
                }
                Some(name) if CALIBRATION_TABLES.contains(&name) => {
                    tables.calibrations.insert(name.to_owned());
                }
                _ => {}
            }
            offset = header.next_unit_offset()?;
        }
        Ok(tables)
    }

    /// Returns the file's frequency set-ups, of which there is at least one. A file with a single IF needs no
    /// `AIPS FQ` table.
    pub fn setups(&self, layout: &GroupLayout, source: Option<f64>) -> io::Result<Vec<FrequencySetup>> {
        let ifs = layout.ifs.len;
        let source_offsets = match self.row_of(source).filter(|row| row.has("FREQOFF")) {
            Some(row) => row.numbers("FREQOFF", ifs)?,
            None => vec![0.0; ifs],
        };
        let mut setups = Vec::new();
        for row in self.frequencies.iter().flat_map(Table::rows) {
            if (setups.len() + 1) * ifs * layout.channels.len > MAX_CHANNELS {
                return Err(invalid(format!(
                    "its AIPS FQ table describes more than {MAX_CHANNELS} channels"
                )));
            }
            let mut offsets = row.numbers("IF FREQ", ifs)?;
            offsets.iter_mut().zip(&source_offsets).for_each(|(offset, more)| *offset += more);
            let widths = row.numbers("CH WIDTH", ifs)?;
            setups.push(FrequencySetup::new(layout, row.number("FRQSEL")?, &offsets, &widths)?);
        }
        match (setups.is_empty(), ifs) {
            (false, _) => Ok(setups),
            (true, 1) => {
                Ok(vec![FrequencySetup::new(layout, 1.0, &source_offsets, &[layout.channels.step])?])
            }
            (true, _) => {
                Err(invalid(format!("it has no AIPS FQ table to give the frequencies of its {ifs} IFs")))
            }
        }
    }

    /// Returns the subarrays whose reference frequency is not that of the first, each with the difference.
    /// The header's frequencies are those of the first.
    pub fn subarray_offsets_hz(&self) -> Vec<(f64, f64)> {
        let Some(&(_, first_hz)) = self.subarrays.iter().find(|(number, _)| *number == 1.0) else {
            return Vec::new();
        };
        let others = self.subarrays.iter().filter(|(number, hz)| *number > 1.0 && *hz != first_hz);
        others.map(|&(number, hz)| (number, hz - first_hz)).collect()
    }

    pub fn has_one_source(&self) -> bool {
        self.named_sources().count() == 1
    }

    /// Returns the flags of `source`, if the file has a flag table.
    pub fn flags(
        &self,
        header: &Header,
        layout: &GroupLayout,
        source: Option<f64>,
    ) -> io::Result<Option<FlagTable>> {
        let reference_mjd = header.text("DATE-OBS").and_then(mjd_of_date);
        self.flags.as_ref().map(|(_, table)| FlagTable::new(table, layout, source, reference_mjd)).transpose()
    }

    /// The number and the name of each source in the `AIPS SU` table.
    fn named_sources(&self) -> impl Iterator<Item = (f64, String)> {
        let rows = self.sources.iter().flat_map(Table::rows);
        rows.filter_map(|row| Some((row.number("ID. NO.").ok()?, row.text("SOURCE").unwrap_or_default())))
    }

    /// Lists the sources for a message.
    pub fn list_sources(&self) -> String {
        let named = self.named_sources().map(|(number, name)| format!("{number} `{}`", one_line(&name)));
        let mut list = Vec::from_iter(named.take(MAX_LISTED_SOURCES + 1));
        if let Some(last) = list.get_mut(MAX_LISTED_SOURCES) {
            "and more".clone_into(last);
        }
        if list.is_empty() { "their numbers".to_owned() } else { list.join(", ") }
    }

    /// Returns the number of the source that `field` names. A name comes before a number, since many names
    /// are digits.
    pub fn number_of(&self, field: &str) -> io::Result<f64> {
        let field = field.trim();
        let named = self.named_sources().filter(|(_, name)| name.eq_ignore_ascii_case(field));
        let is_listed = |&wanted: &f64| {
            self.sources.is_none() || self.named_sources().any(|(number, _)| number == wanted)
        };
        let (number, why) = match Vec::from_iter(named)[..] {
            [(number, _)] => (Some(number), ""),
            [] => (field.parse().ok().filter(is_listed), "no source"),
            _ => (None, "several sources called"),
        };
        number.ok_or_else(|| invalid(format!("it has {why} `{field}`; choose from {}", self.list_sources())))
    }

    fn row_of(&self, source: Option<f64>) -> Option<Row<'_>> {
        let mut rows = self.sources.iter().flat_map(Table::rows);
        rows.find(|row| source.is_some() && row.number("ID. NO.").ok() == source)
    }

    /// Returns the observed object. If the groups have a `source` number, that source's row of the `AIPS SU`
    /// table overrides the header.
    pub fn target(&self, header: &Header, layout: &GroupLayout, source: Option<f64>) -> io::Result<Target> {
        let mut target = Target {
            object: header.text("OBJECT").unwrap_or_default().to_owned(),
            centre_deg: layout.centre_deg,
            equinox: year(header, "EQUINOX")?.or(year(header, "EPOCH")?),
            frame: header.text("RADESYS").map(str::to_uppercase),
        };
        if let Some(row) = self.row_of(source) {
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

/// Reads an equinox, which may be a number or a text such as `J2000` or `B1950`.
fn year(header: &Header, key: &str) -> io::Result<Option<f64>> {
    match header.text(key).and_then(|text| text.strip_prefix(['J', 'j', 'B', 'b'])?.trim().parse().ok()) {
        Some(year) => Ok(Some(year)),
        None => header.optional_number(key),
    }
}

/// Returns the start of the day of a FITS date, as a modified Julian date. Until 1998 the form was DD/MM/YY.
fn mjd_of_date(text: &str) -> Option<f64> {
    let date = match Vec::from_iter(text.split('/'))[..] {
        [day, month, year] => Date::strptime("%Y %m %d", format!("19{year} {month} {day}")),
        _ => text.split('T').next()?.parse(),
    };
    Some(mjd_of(date.ok()?.into()))
}

impl FrequencySetup {
    /// Computes the frequency of every channel of every IF (frequency band). The header describes the
    /// channels of the first IF. Each IF's channels are shifted by that IF's entry in `offsets`, and their
    /// spacing is scaled by the ratio of its channel width to the first IF's. The widths have signs, so the
    /// column `SIDEBAND` adds nothing.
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
        Ok(Self::with_channels(number, channels))
    }

    fn with_channels(number: f64, channels: Vec<(usize, f64)>) -> Self {
        Self { number, highest_hz: channels.iter().fold(0.0, |highest, &(_, hz)| hz.max(highest)), channels }
    }

    /// Removes all but the channels with these indices.
    pub fn keep(&mut self, wanted: RangeInclusive<usize>) -> io::Result<()> {
        let why = || invalid(format!("its channels are 0 to {}", self.channels.len() - 1));
        *self = Self::with_channels(self.number, self.channels.get(wanted).ok_or_else(why)?.to_vec());
        Ok(())
    }
}
