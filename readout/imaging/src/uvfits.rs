//! Reading UVFITS, a group at a time. A *group* is one baseline at one time: a few parameters, and then an array
//! over correlations, channels and IFs. Tables that explain the groups come after the last of them.

mod layout;
mod order;
mod stokes;
mod tables;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use self::layout::Layout;
pub use self::order::Order;
pub use self::stokes::Stokes;
use self::tables::{Setup, Tables};
use crate::fits::{Header, invalid};

/// How much is read at once, while groups are asked for in the file's order.
const CHUNK_BYTES: u64 = 64 << 10;

/// What the telescope looked at.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// Its name, which may be empty.
    pub object: String,
    /// The right ascension and declination of the phase centre.
    pub centre_deg: [f64; 2],
    /// The year of those coordinates' equinox, if the file gives one.
    pub equinox: Option<f64>,
    /// Their frame, such as `ICRS`, if the file names one.
    pub frame: Option<String>,
}

/// An open file.
pub struct Uvfits {
    /// See [`Target`].
    pub target: Target,
    /// The unit of the visibilities, which may be empty.
    pub unit: String,
    /// The whole groups that the file has.
    pub groups: u64,
    /// If it is cut short, where, and what is lost.
    pub cut: Option<String>,
    file: File,
    layout: Layout,
    setups: Vec<Setup>,
    /// The number of the one source that may appear.
    source: Option<f64>,
    start: u64,
    bytes: Vec<u8>,
    numbers: Vec<f64>,
    /// The groups in `numbers`.
    loaded: Range<u64>,
}

/// One baseline at one time.
pub struct Group<'a> {
    /// The modified Julian date.
    pub mjd: f64,
    /// The baseline, in seconds. Times a frequency, it is in wavelengths.
    pub uvw: [f64; 3],
    /// Whether it is of an antenna with itself.
    pub is_autocorrelation: bool,
    layout: &'a Layout,
    setup: &'a Setup,
    numbers: &'a [f64],
}

/// A group's measurement at one frequency. Its numbers are finite, and its weight is positive.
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
    /// Reads the header and the tables, and sees that `stokes` can be had of the file.
    pub fn open(path: &Path, stokes: Stokes) -> io::Result<Self> {
        let (file, length) = open_fits(path)?;
        let header = Header::read(&file, 0)?
            .ok_or_else(|| invalid(format!("it is cut short at byte offset {length}, within its header")))?;
        let layout = Layout::new(&header, stokes)?;
        let data = header.data()?;
        let [groups, promised] =
            [data.end.min(length), data.end].map(|end| (end - data.start) / layout.group_bytes());
        let tables = Tables::read(&file, header.next()?, length)?;
        let cut = match groups < promised {
            true => Some(format!("after {groups} of its {promised} groups")),
            false => tables.is_cut.then(|| "within the tables that follow its groups".to_owned()),
        };
        let cut = cut.map(|place| format!("it is cut short at byte offset {length}, {place}"));
        let blame_cut = |error: io::Error| match &cut {
            Some(cut) => invalid(format!("{cut}, and so {error}")),
            None => error,
        };
        if groups == 0 {
            return Err(blame_cut(invalid("it has no visibilities")));
        }
        let mut bytes = vec![0; layout.group_bytes() as usize];
        let mut numbers = Vec::new();
        file.read_exact_at(&mut bytes, data.start)?;
        layout.number.decode(&bytes, &mut numbers);
        let source = layout.source.value(&numbers);
        Ok(Self {
            target: tables.target(&header, &layout, source).map_err(blame_cut)?,
            setups: tables.setups(&layout).map_err(blame_cut)?,
            unit: header.text("BUNIT").unwrap_or_default().to_owned(),
            groups,
            cut,
            file,
            layout,
            source,
            start: data.start,
            bytes,
            numbers,
            loaded: 0..1,
        })
    }

    /// The length of a group.
    pub fn group_bytes(&self) -> u64 {
        self.layout.group_bytes()
    }

    /// The samples of a group, flagged or not.
    pub fn channels(&self) -> usize {
        self.setups[0].channels.len()
    }

    /// Reads a group, counting from 0.
    #[inline]
    pub fn group(&mut self, index: u64) -> io::Result<Group<'_>> {
        if !self.loaded.contains(&index) {
            self.load(index)?;
        }
        let layout = &self.layout;
        let offset = self.start + index * self.group_bytes();
        let numbers = &self.numbers[(index - self.loaded.start) as usize * layout.len..][..layout.len];
        let fault = |why: &str| invalid(format!("the group at byte offset {offset} {why}"));
        if layout.source.value(numbers) != self.source {
            return Err(fault("is of a second source; split the file, so that each part has one"));
        }
        let wanted = layout.setup.value(numbers).unwrap_or(self.setups[0].number);
        let setup = self.setups.iter().find(|setup| setup.number == wanted);
        let mjd = layout.mjd(numbers);
        Ok(Group {
            mjd: mjd.is_finite().then_some(mjd).ok_or_else(|| fault("has a date that is not a number"))?,
            uvw: layout.uvw(numbers),
            is_autocorrelation: layout.is_autocorrelation(numbers),
            setup: setup.ok_or_else(|| fault("has a FREQSEL that no AIPS FQ table explains"))?,
            layout,
            numbers,
        })
    }

    /// Reads from group `index` on. Reading further ahead the longer that has paid serves both a sweep and a
    /// merge of many stretches.
    fn load(&mut self, index: u64) -> io::Result<()> {
        assert!(index < self.groups);
        let wanted = if index == self.loaded.end { 2 * (index - self.loaded.start) } else { 2 };
        let length = self.group_bytes();
        let count = wanted.min(CHUNK_BYTES / length).clamp(1, self.groups - index);
        self.bytes.resize((count * length) as usize, 0);
        self.file.read_exact_at(&mut self.bytes, self.start + index * length)?;
        self.numbers.clear();
        self.layout.number.decode(&self.bytes, &mut self.numbers);
        self.loaded = index..index + count;
        Ok(())
    }
}

impl Group<'_> {
    /// The samples that are not flagged.
    #[inline]
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let is_placed = self.uvw.iter().all(|seconds| seconds.is_finite());
        let channels = if is_placed { &self.setup.channels[..] } else { &[] };
        channels.iter().filter_map(|&(index, hz)| self.layout.sample(self.numbers, index, hz))
    }
}

/// Opens a file that starts as FITS does, and gives its length. Of anything else, it says what to do.
fn open_fits(path: &Path) -> io::Result<(File, u64)> {
    let metadata = path.metadata()?;
    if path.join("table.dat").exists() {
        return Err(invalid(
            "it is a Measurement Set; export it as UVFITS, in CASA with \
             exportuvfits(vis='NAME.ms', fitsfile='NAME.uvfits', multisource=False)",
        ));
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
