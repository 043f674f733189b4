//! Opens the files of a run for reading. Only regular files that lie directly in the run's directory are
//! opened: never a symbolic link, a pipe or a device.

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use readout_appliance::runs::Manifest;
use readout_store::{JOURNAL, MANIFEST, read_entries};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, fstat, open, openat, statat};
use rustix::io::Errno;

/// The subdirectory of a run that holds its replays.
const REPLAYS: &str = "replays";
const MAX_FILES: usize = 100_000;
const MAX_MANIFEST_BYTES: u64 = 32 << 20;
/// Only this much of a journal is read.
pub const MAX_JOURNAL_BYTES: u64 = 256 << 20;

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);
const SUBDIRECTORY: OFlags = READ.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW);

/// A run's directory, held open.
pub struct RunFiles {
    pub path: PathBuf,
    directory: OwnedFd,
}

/// Returns the names in a directory, sorted. Names that are not UTF-8 are left out.
fn names_in(directory: impl AsFd) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(directory)? {
        ensure!(names.len() < MAX_FILES, "the directory has more than {MAX_FILES} files");
        names.extend(entry?.file_name().to_str().map(str::to_owned));
    }
    names.retain(|name| name != "." && name != "..");
    names.sort();
    Ok(names)
}

fn ensure_regular(status: &Stat) -> Result<()> {
    match FileType::from_raw_mode(status.st_mode) {
        FileType::RegularFile => Ok(()),
        FileType::Symlink => bail!("it is a symbolic link, which is not followed"),
        _ => bail!("it is not a regular file"),
    }
}

impl RunFiles {
    pub fn open(path: PathBuf) -> Result<Self> {
        match open(&path, READ | OFlags::DIRECTORY, Mode::empty()) {
            Ok(directory) => Ok(Self { path, directory }),
            Err(Errno::NOENT) => bail!("{} is not on disk; it may have been removed", path.display()),
            Err(error) => Err(error).with_context(|| format!("cannot open {}", path.display())),
        }
    }

    /// Returns the names of everything in the directory but the replays.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = names_in(&self.directory)?;
        names.retain(|name| name != REPLAYS);
        Ok(names)
    }

    /// Returns the size and the times of a regular file.
    pub fn status(&self, name: &str) -> Result<Stat> {
        ensure!(!name.contains('/'), "it is not a file of this run");
        let status = match statat(&self.directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => bail!("it is missing"),
            status => status?,
        };
        ensure_regular(&status).map(|()| status)
    }

    pub fn file(&self, name: &str) -> Result<File> {
        let open = || -> Result<File> {
            self.status(name)?;
            // The file may have been replaced since it was looked at, so it is checked again once it is open.
            let flags = READ | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
            let file = openat(&self.directory, name, flags, Mode::empty())?;
            ensure_regular(&fstat(&file)?)?;
            Ok(file.into())
        };
        open().with_context(|| format!("cannot read {name}"))
    }

    /// Opens a table, and its tail file if it has one.
    pub fn table(&self, name: &str) -> Result<(File, Option<File>)> {
        ensure!(name.ends_with(".csv") || name.ends_with(".parquet"), "that is not the name of a table");
        Ok((self.file(name)?, self.file(&format!("{name}.tail")).ok()))
    }

    pub fn manifest(&self) -> Result<Manifest> {
        let file = self.file(MANIFEST)?;
        let journal = || {
            let entries = self.file(JOURNAL).map(|file| read_entries(file.take(MAX_JOURNAL_BYTES)));
            entries.into_iter().flatten().flatten().collect()
        };
        let read = || {
            ensure!(file.metadata()?.len() <= MAX_MANIFEST_BYTES, "it is larger than any manifest");
            Manifest::from_json(serde_json::from_reader(BufReader::new(&file))?, journal)
        };
        read().with_context(|| format!("cannot read {MANIFEST}"))
    }

    /// Returns the number and the directory's name of each of the run's replays.
    pub fn replays(&self) -> Vec<(u64, String)> {
        let directory = openat(&self.directory, REPLAYS, SUBDIRECTORY, Mode::empty());
        let names = directory.into_iter().flat_map(names_in).flatten();
        names.filter_map(|name| Some((name.strip_prefix("run-")?.parse().ok()?, name))).collect()
    }

    /// Opens the directory of one of the run's replays.
    pub fn replay(&self, number: u64) -> Result<Self> {
        let found = self.replays().into_iter().find(|(other, _)| *other == number);
        let (_, name) = found.with_context(|| format!("the run has no replay {number}"))?;
        let directory = openat(&self.directory, REPLAYS, SUBDIRECTORY, Mode::empty())
            .and_then(|replays| openat(replays, &name, SUBDIRECTORY, Mode::empty()))
            .with_context(|| format!("cannot open replay {number}"))?;
        Ok(Self { path: self.path.join(REPLAYS).join(name), directory })
    }
}
