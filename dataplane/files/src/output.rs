//! Files at paths that users choose: which may be written, and how an earlier result is replaced.

mod replacement;

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use self::replacement::{Replacement, write_atomically};
use crate::Reader;

/// The journal's name within a run's directory. It is what marks a directory as a run's.
pub const JOURNAL: &str = "journal.jsonl";

/// The path that stands for standard output.
pub const STDOUT: &str = "-";

/// The label of a result that has not yet replaced the earlier one.
pub const PARTIAL: &str = "partial";

/// How much of a file is read to tell its kind.
const HEAD_BYTES: u64 = 4096;

/// What a Parquet file starts and ends with.
const PARQUET: &str = "PAR1";

/// Every column that a table can have.
const COLUMNS: &str = "frame,roc,port,slot,channel,charge,time_ns,start_ns,end_ns,hits,flags,event,run,\
                       multiplicity,energy_gev,x,y,class";

/// What an output holds. It may replace only a file of the same kind.
#[derive(Clone, Copy, Debug)]
pub struct FileKind {
    /// Completes "it is not".
    pub name: &'static str,
    /// Whether a file that starts with these bytes is one. Those of a Parquet file are followed by its last.
    pub recognises: fn(&[u8]) -> bool,
}

impl FileKind {
    /// Hits or events, as CSV or Parquet. One that another program has written or added columns to is not.
    pub const TABLE: Self = Self {
        name: "a table of hits or events",
        recognises: |head| if starts_with(head, PARQUET) { is_our_parquet(head) } else { is_our_csv(head) },
    };
    /// A histogram's CSV.
    pub const HISTOGRAM: Self =
        Self { name: "a histogram", recognises: |head| starts_with(head, "spectrum,low,high,") };
    /// The totals as JSON.
    pub const SUMMARY: Self = Self { name: "a summary", recognises: |head| has_early_key(head, "backend") };
    /// A FITS image. Visibilities are FITS too, and have more axes.
    pub const FITS_IMAGE: Self = Self {
        name: "a FITS image",
        recognises: |head| starts_with(head, "SIMPLE  =") && contains(head, &format!("NAXIS   = {:>20}", 2)),
    };
    /// A picture.
    pub const PICTURE: Self = Self {
        name: "a picture",
        recognises: |head| head.starts_with(b"\x89PNG") || starts_with(head, "<svg"),
    };
    /// What [`Reader`] reads.
    pub const DATA: Self = Self {
        name: "an EVIO file or a saved stream",
        recognises: |head| {
            let mut reader = Reader::new(head.to_vec(), io::empty());
            while reader.read(|_| {}).is_ok_and(|more| more) {}
            reader.unusable_reason().is_none() && !reader.is_capture()
        },
    };
}

/// A crash leaves one of ours with no footer.
fn is_our_parquet(ends: &[u8]) -> bool {
    let footer = ["readout_table_version", "parquet-rs"];
    ends == PARQUET.as_bytes()
        || !ends.ends_with(PARQUET.as_bytes())
        || footer.iter().all(|text| contains(ends, text))
}

fn is_our_csv(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    let mut columns = head.lines().take(1).flat_map(|heading| heading.split(','));
    ["frame,roc,port,", "start_ns,end_ns,"].iter().any(|start| head.starts_with(start))
        && columns.all(|column| COLUMNS.split(',').any(|own| own == column))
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

/// An output that may not be written.
#[derive(Debug)]
pub struct Refused {
    /// Its place in the list of outputs.
    pub index: usize,
    /// A sentence that names it.
    pub why: String,
}

/// Refuses an output that is one of the `inputs` or another output, lies in a recorded run, or would replace
/// a file of another kind. Pipes and devices hold nothing that could be lost.
pub fn check(outputs: &[(&Path, FileKind)], inputs: &[&Path]) -> Result<(), Refused> {
    for (index, &(path, kind)) in outputs.iter().enumerate() {
        let refuse = |why: &str| Err(Refused { index, why: format!("{} {why}", path.display()) });
        let existing = path.metadata().ok();
        if path != Path::new(STDOUT) && is_stream(path) {
            continue;
        }
        if outputs[..index].iter().any(|(other, _)| is_same(path, other)) {
            return refuse("is named for two outputs");
        }
        if path == Path::new(STDOUT) {
            continue;
        }
        if existing.is_some() && inputs.iter().any(|input| is_same(path, input)) {
            return refuse("is also an input, and would be overwritten");
        }
        if let Some(run) = resolve(path).parent().and_then(enclosing_run) {
            return refuse(&format!(
                "is in the recorded run {}, which is never changed; write it elsewhere",
                run.display()
            ));
        }
        if existing.is_some_and(|file| file.len() > 0)
            && !head(path).is_ok_and(|head| (kind.recognises)(&head))
        {
            return refuse(&format!(
                "exists and is not {}, so it is not replaced; choose another name, or remove it",
                kind.name
            ));
        }
    }
    Ok(())
}

/// Whether a path names a pipe, a device or an open descriptor, and so nothing that could be replaced.
pub fn is_stream(path: &Path) -> bool {
    let descriptors = [STDOUT, "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|name| path.starts_with(name)) || path.metadata().is_ok_and(|file| !file.is_file())
}

fn head(path: &Path) -> io::Result<Vec<u8>> {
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

/// The recorded run that `directory` is, or is within.
pub fn enclosing_run(directory: &Path) -> Option<PathBuf> {
    let is_run = |path: &&Path| {
        let journal = path.join(JOURNAL);
        journal.is_file() && head(&journal).is_ok_and(|head| starts_with(&head, r#"{"entry":"journal""#))
    };
    resolve(directory).ancestors().find(is_run).map(Path::to_owned)
}

/// Whether two paths lead to one file, or would once it was made.
pub fn is_same(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => is_same_file(&one, &other),
        (Err(_), Err(_)) => resolve(one) == resolve(other),
        _ => false,
    }
}

/// Whether `path` still leads to an open file.
pub fn refers_to(path: &Path, file: &File) -> bool {
    match (path.metadata(), file.metadata()) {
        (Ok(named), Ok(open)) => is_same_file(&named, &open),
        (Err(error), _) => error.kind() != io::ErrorKind::NotFound,
        (Ok(_), Err(_)) => false,
    }
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    one.dev() == other.dev() && one.ino() == other.ino()
}

/// The absolute path with every link followed, even to a file that is not there yet.
fn resolve(path: &Path) -> PathBuf {
    /// As many as Linux follows.
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    let existing = path.ancestors().find_map(|ancestor| {
        let rest = path.strip_prefix(ancestor).ok()?;
        Some(ancestor.canonicalize().ok()?.iter().chain(rest).collect())
    });
    existing.unwrap_or(path)
}

/// `STEM.LABEL.ENDING`, beside `path`.
fn labelled(path: &Path, label: &str) -> PathBuf {
    path.with_extension(label).with_added_extension(path.extension().unwrap_or_default())
}

/// Where a [`Replacement`] for `path` is written, unless another is there already.
pub fn partial_path(path: &Path) -> PathBuf {
    labelled(&resolve(path), PARTIAL)
}

/// The first of `STEM.LABEL.ENDING`, `STEM.LABEL-2.ENDING` and so on, beside `path`, that does not exist.
pub fn free_path(path: &Path, label: &str) -> PathBuf {
    let later = (2_u32..).map(|count| format!("{label}-{count}"));
    let mut paths = std::iter::once(label.to_owned()).chain(later).map(|label| labelled(path, &label));
    paths.find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}
