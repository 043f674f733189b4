//! Recognises each kind of output file from its content, so that an output overwrites only a file of the same
//! kind.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::Reader;

/// How many bytes of a file are read to identify its kind.
const HEAD_BYTES: u64 = 4096;

/// The magic bytes with which a Parquet file starts and ends.
const PARQUET: &str = "PAR1";

/// Every built-in column of a table of hits or events.
const COLUMNS: &str = "frame,roc,port,slot,channel,charge,time_ns,start_ns,end_ns,hits,flags,event,run,\
                       multiplicity,energy_gev,x,y,class";

/// A kind of output file. An output may replace only an existing file of the same kind.
#[derive(Clone, Copy, Debug)]
pub struct FileKind {
    /// The kind's name with its article, to complete the message "FILE exists and is not ...".
    pub name: &'static str,
    /// Returns whether a file is of this kind, given its first bytes. For a Parquet file, the argument holds
    /// the first bytes and then the last bytes.
    pub recognises: fn(&[u8]) -> bool,
}

impl FileKind {
    /// A CSV or Parquet table of hits or events. A table that another program wrote, or added columns to,
    /// does not match.
    pub const TABLE: Self = Self {
        name: "a table of hits or events",
        recognises: |head| if starts_with(head, PARQUET) { is_our_parquet(head) } else { is_our_csv(head) },
    };
    /// A histogram, as CSV.
    pub const HISTOGRAM: Self =
        Self { name: "a histogram", recognises: |head| starts_with(head, "spectrum,low,high,") };
    /// A run's summary, as JSON.
    pub const SUMMARY: Self = Self { name: "a summary", recognises: |head| has_early_key(head, "backend") };
    /// A FITS file with two axes. Radio visibilities are also stored as FITS, but have more axes and do not
    /// match.
    pub const FITS_IMAGE: Self = Self {
        name: "a FITS image",
        recognises: |head| starts_with(head, "SIMPLE  =") && contains(head, &format!("NAXIS   = {:>20}", 2)),
    };
    /// A PNG or SVG picture.
    pub const PICTURE: Self = Self {
        name: "a picture",
        recognises: |head| head.starts_with(b"\x89PNG") || starts_with(head, "<svg"),
    };
    /// An EVIO file or a saved link stream. Packet captures do not match.
    pub const DATA: Self = Self {
        name: "an EVIO file or a saved stream",
        recognises: |head| {
            let mut reader = Reader::new(head.to_vec(), io::empty());
            while reader.read(|_| {}).is_ok_and(|more| more) {}
            reader.unusable_reason().is_none() && !reader.is_capture()
        },
    };
}

/// Whether this program wrote a Parquet file, given its first and last bytes. A file with no footer also
/// counts as ours, because a crash leaves such a file.
fn is_our_parquet(ends: &[u8]) -> bool {
    let footer = ["readout_table_version", "parquet-rs"];
    ends == PARQUET.as_bytes()
        || !ends.ends_with(PARQUET.as_bytes())
        || footer.iter().all(|text| contains(ends, text))
}

fn is_our_csv(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    let mut columns = head.lines().take(1).flat_map(|heading| heading.split(','));
    // The columns that engines add to events come before `run`, and those that a user adds later come after.
    let is_of_events = head.starts_with("start_ns,end_ns,");
    (is_of_events && columns.clone().last() == Some("run"))
        || ((is_of_events || head.starts_with("frame,roc,port,"))
            && columns.all(|column| COLUMNS.split(',').any(|known| known == column)))
}

/// Whether `head` starts with `text`.
pub fn starts_with(head: &[u8], text: &str) -> bool {
    head.starts_with(text.as_bytes())
}

/// Whether `head` starts a JSON object whose first or second key is `key`.
pub fn has_early_key(head: &[u8], key: &str) -> bool {
    starts_with(head, "{") && head.split(|&byte| byte == b'"').take(4).any(|word| word == key.as_bytes())
}

fn contains(head: &[u8], text: &str) -> bool {
    head.windows(text.len()).any(|window| window == text.as_bytes())
}

/// Reads the bytes from which a file's kind is recognised: its start and, for a Parquet file, also its end.
pub(super) fn read_head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let mut file = File::open(path)?;
    (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
    if starts_with(&head, PARQUET) {
        let tail = file.metadata()?.len().saturating_sub(HEAD_BYTES).max(head.len() as u64);
        file.seek(SeekFrom::Start(tail))?;
        file.take(HEAD_BYTES).read_to_end(&mut head)?;
    }
    Ok(head)
}
