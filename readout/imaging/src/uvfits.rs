//! Reads UVFITS files, one group at a time.
//!
//! A *group* is the data of one baseline at one time: a few parameters, and then an array over correlations,
//! channels and IFs (frequency bands). The tables of frequencies, sources and flags come after the last
//! group.

mod aips_tables;
mod flag_table;
mod group_layout;
mod selection;
mod stokes;
mod time_order;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use self::aips_tables::{AipsTables, FrequencySetup};
use self::flag_table::FlagTable;
use self::group_layout::GroupLayout;
pub use self::selection::{Selection, parse_channels, parse_time};
pub use self::stokes::Stokes;
pub use self::time_order::TimeOrder;
use crate::fits::{Header, invalid};

/// The most bytes that are read at once, while groups are requested in the file's order.
const CHUNK_BYTES: u64 = 64 << 10;

/// The object that was observed, and its position.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// The object's name, which may be empty.
    pub object: String,
    /// The right ascension and declination of the phase centre.
    pub centre_deg: [f64; 2],
    /// The year of the equinox of `centre_deg`, if the file gives one.
    pub equinox: Option<f64>,
    /// The reference frame of `centre_deg`, such as `ICRS`, if the file names one.
    pub frame: Option<String>,
}

/// An open UVFITS file.
pub struct Uvfits {
    /// The object that was observed.
    pub target: Target,
    /// The unit of the visibilities, which may be empty.
    pub unit: String,
    /// The number of complete groups in the file. A group is the data of one baseline at one time.
    pub groups: u64,
    /// If the file is truncated, a message that says where, and what is lost.
    pub truncation: Option<String>,
    /// The names of the file's calibration tables, none of which is applied.
    pub calibrations: Vec<String>,
    file: File,
    layout: GroupLayout,
    flags: Option<FlagTable>,
    /// The latest group, after `flags` have been applied to it.
    flagged: Vec<f64>,
    setups: Vec<FrequencySetup>,
    /// The `SOURCE` parameter of the wanted groups.
    source: Option<f64>,
    /// The message for a group of another source, if no field was chosen.
    if_other_source: Option<String>,
    wanted_mjd: Range<f64>,
    /// The file offset of the first group.
    start: u64,
    /// The subarrays whose reference frequency is not the first's, each with the difference.
    subarray_offsets_hz: Vec<(f64, f64)>,
    /// Whether the file may turn out to have several sources, and none was chosen.
    pub may_need_field: bool,
    bytes: Vec<u8>,
    /// The indices of the groups that are in `bytes`.
    loaded: Range<u64>,
    /// As much of the latest group as has been decoded.
    numbers: Vec<f64>,
}

/// What a group's parameters say about it.
#[derive(Clone, Copy)]
pub struct Parameters {
    /// The modified Julian date.
    pub mjd: f64,
    /// The baseline, in light-seconds. Multiplying by a frequency converts it to wavelengths.
    pub uvw: [f64; 3],
    /// Whether the group is of the wanted source and time. If not, it has no samples.
    pub is_chosen: bool,
    /// Whether the group correlates an antenna with itself.
    pub is_autocorrelation: bool,
    /// The highest frequency of the wanted channels, flagged or not.
    pub highest_hz: f64,
    /// An index in [`Uvfits::setups`].
    setup: usize,
    offset_hz: f64,
}

/// The data of one baseline at one time.
pub struct Group<'a> {
    /// The group's date and baseline.
    pub parameters: Parameters,
    layout: &'a GroupLayout,
    setup: &'a FrequencySetup,
    numbers: &'a [f64],
    /// The numbers as the file has them, if the flag table has changed them.
    unflagged: Option<&'a [f64]>,
}

/// One baseline's measurement at one time and frequency. Its numbers are finite, and its weight is positive.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The frequency.
    pub hz: f64,
    /// The real and imaginary parts.
    pub value: [f32; 2],
    /// The inverse of the variance.
    pub weight: f32,
}

impl Uvfits {
    /// Reads the header and the tables, and checks that the file has what `selection` asks for.
    pub fn open(path: &Path, selection: &Selection) -> io::Result<Self> {
        let (file, length) = open_fits(path)?;
        let header = Header::read(&file, 0)?
            .ok_or_else(|| invalid(format!("it is cut short at byte offset {length}, within its header")))?;
        let layout = GroupLayout::new(&header, selection.stokes)?;
        let data = header.data()?;
        let groups = (data.end.min(length) - data.start) / layout.group_bytes();
        let declared = (data.end - data.start) / layout.group_bytes();
        let tables = AipsTables::read(&file, header.next_unit_offset()?, length)?;
        let truncation = if groups < declared {
            Some(format!("after {groups} of its {declared} groups"))
        } else {
            tables.is_truncated.then(|| "within the tables that follow its groups".to_owned())
        };
        let truncation = truncation.map(|place| format!("it is cut short at byte offset {length}, {place}"));
        let explain_truncation = |error: io::Error| match &truncation {
            Some(truncation) => invalid(format!("{truncation}, and so {error}")),
            None => error,
        };
        if groups == 0 {
            return Err(explain_truncation(invalid("it has no visibilities")));
        }
        let mut bytes = vec![0; layout.group_bytes() as usize];
        let mut numbers = Vec::new();
        file.read_exact_at(&mut bytes, data.start)?;
        layout.number.decode(&bytes, &mut numbers);
        let source = match (&selection.field, layout.source.value(&numbers)) {
            (Some(field), Some(_)) => Some(tables.number_of(field).map_err(explain_truncation)?),
            (_, first) => first,
        };
        let target = tables.target(&header, &layout, source).map_err(explain_truncation)?;
        if let Some(field) = selection.field.as_ref().filter(|_| source.is_none())
            && !target.object.eq_ignore_ascii_case(field.trim())
        {
            return Err(invalid(format!("its only source is `{}`, and not `{field}`", target.object)));
        }
        let mut setups = tables.setups(&layout, source).map_err(explain_truncation)?;
        if let Some(wanted) = &selection.channels {
            setups.iter_mut().try_for_each(|setup| setup.keep(wanted.clone()))?;
        }
        let if_other_source = format!(
            "is of a second source; choose one with --field (field in a graph), from {}",
            tables.list_sources()
        );
        Ok(Self {
            target,
            setups,
            if_other_source: selection.field.is_none().then_some(if_other_source),
            wanted_mjd: selection.mjd.clone(),
            flags: tables.flags(&header, &layout, source)?,
            flagged: Vec::new(),
            subarray_offsets_hz: tables.subarray_offsets_hz(),
            may_need_field: selection.field.is_none() && source.is_some() && !tables.has_one_source(),
            calibrations: tables.calibrations.into_iter().collect(),
            unit: header.text("BUNIT").unwrap_or_default().to_owned(),
            groups,
            truncation,
            file,
            layout,
            source,
            start: data.start,
            bytes,
            numbers,
            loaded: 0..1,
        })
    }

    /// The length of one group in the file, in bytes.
    pub fn group_bytes(&self) -> u64 {
        self.layout.group_bytes()
    }

    /// The number of wanted samples in a group, including flagged ones.
    pub fn channels(&self) -> usize {
        self.setups[0].channels.len()
    }

    /// Reads the parameters of the group with this index, counted from 0, and leaves its array undecoded.
    #[inline]
    pub fn parameters(&mut self, index: u64) -> io::Result<Parameters> {
        self.decode(index, self.layout.parameters)
    }

    /// Reads the group with this index, counted from 0.
    #[inline]
    pub fn group(&mut self, index: u64) -> io::Result<Group<'_>> {
        let parameters = self.decode(index, self.layout.len)?;
        let Self { layout, numbers, flagged, .. } = self;
        let is_flagged = parameters.is_chosen
            && self.flags.as_ref().is_some_and(|flags| flags.apply(layout, numbers, flagged));
        Ok(Group {
            parameters,
            setup: &self.setups[parameters.setup],
            layout,
            numbers: if is_flagged { flagged } else { numbers },
            unflagged: is_flagged.then_some(numbers),
        })
    }

    /// Decodes the first `count` numbers of a group, which must include its parameters.
    #[inline]
    fn decode(&mut self, index: u64, count: usize) -> io::Result<Parameters> {
        if !self.loaded.contains(&index) {
            self.load(index)?;
        }
        let Self { layout, numbers, .. } = self;
        let bytes = &self.bytes[((index - self.loaded.start) * layout.group_bytes()) as usize..];
        numbers.clear();
        layout.number.decode(&bytes[..count * layout.number.bytes()], numbers);

        let offset = self.start + index * layout.group_bytes();
        let group_error = |why: &str| invalid(format!("the group at byte offset {offset} {why}"));
        let is_of_source = layout.source.value(numbers) == self.source;
        if let Some(why) = self.if_other_source.as_ref().filter(|_| !is_of_source) {
            return Err(group_error(why));
        }
        let mjd = layout.mjd(numbers);
        if !mjd.is_finite() {
            return Err(group_error("has a date that is not a number"));
        }
        let wanted = layout.setup.value(numbers).unwrap_or(self.setups[0].number);
        let setup = self.setups.iter().position(|setup| setup.number == wanted);
        let setup = setup.ok_or_else(|| group_error("has a FREQSEL that no AIPS FQ table explains"))?;
        let is_its_own = |&&(subarray, _): &&(f64, f64)| {
            layout.baseline(numbers).is_some_and(|baseline| baseline.subarray == subarray)
        };
        let offset_hz = self.subarray_offsets_hz.iter().find(is_its_own).map_or(0.0, |&(_, hz)| hz);
        Ok(Parameters {
            mjd,
            uvw: layout.uvw(numbers),
            is_chosen: is_of_source && self.wanted_mjd.contains(&mjd),
            is_autocorrelation: layout.is_autocorrelation(numbers),
            highest_hz: self.setups[setup].highest_hz + offset_hz,
            setup,
            offset_hz,
        })
    }

    /// Reads groups from `index` on. The read-ahead doubles while access is sequential, and
    /// starts again at two groups after a seek. That suits both reading in file order and reading in time
    /// order, which may jump between many parts of the file.
    fn load(&mut self, index: u64) -> io::Result<()> {
        assert!(index < self.groups);
        let wanted = if index == self.loaded.end { 2 * (index - self.loaded.start) } else { 2 };
        let length = self.group_bytes();
        let count = wanted.min(CHUNK_BYTES / length).clamp(1, self.groups - index);
        self.bytes.resize((count * length) as usize, 0);
        self.file.read_exact_at(&mut self.bytes, self.start + index * length)?;
        self.loaded = index..index + count;
        Ok(())
    }
}

impl Group<'_> {
    /// The samples that are not flagged.
    #[inline]
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let Parameters { uvw, is_chosen, offset_hz, .. } = self.parameters;
        let has_finite_baseline = uvw.iter().all(|seconds| seconds.is_finite());
        let channels = if has_finite_baseline && is_chosen { &self.setup.channels[..] } else { &[] };
        channels
            .iter()
            .filter_map(move |&(index, hz)| self.layout.sample(self.numbers, index, hz + offset_hz))
    }

    /// The number of samples that are flagged only by the flag table.
    pub fn flagged_by_table(&self) -> usize {
        self.unflagged
            .map_or(0, |numbers| Self { numbers, ..*self }.samples().count() - self.samples().count())
    }
}

/// Opens a FITS file, and returns it with its length. For any other kind of file, the error says what is
/// wrong and, where possible, how to convert the file.
fn open_fits(path: &Path) -> io::Result<(File, u64)> {
    let metadata = path.metadata()?;
    if path.join("table.dat").exists() {
        return Err(invalid("it is a Measurement Set, which `ms-source` reads; one source reads one format"));
    }
    if !metadata.is_file() {
        return Err(invalid("it is not a regular file, and UVFITS has to be read from both ends"));
    }
    let file = File::open(path)?;
    let mut magic = Vec::new();
    (&file).take(9).read_to_end(&mut magic)?;
    match &magic[..] {
        b"SIMPLE  =" => Ok((file, metadata.len())),
        [] => Err(invalid("it is empty")),
        [0x1f, 0x8b, ..] => Err(invalid("it is compressed; gunzip it first")),
        _ => Err(invalid("it is not a FITS file")),
    }
}
