//! A new result, which takes the place of an earlier one only once it is whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::{PARTIAL, STDOUT, free_path, is_stream, resolve};

/// An output that is being written. If it is dropped, what was written is removed.
#[derive(Debug)]
pub struct Replacement {
    file: File,
    /// The regular file that was made for it.
    written: Option<PathBuf>,
    /// The earlier result, if there is one. It is then `written` beside that.
    earlier: Option<PathBuf>,
}

impl Replacement {
    /// Opens a file, a pipe, a device or [`STDOUT`]. It waits for a named pipe to have a reader.
    ///
    /// If there is no earlier result it is written in place, where it can be watched as it grows.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::create(path, true)
    }

    fn create(path: &Path, may_grow_in_place: bool) -> io::Result<Self> {
        let stream = |file| Self { file, written: None, earlier: None };
        if path == Path::new(STDOUT) {
            return Ok(stream(io::stdout().as_fd().try_clone_to_owned()?.into()));
        }
        if is_stream(path) {
            return File::options().append(true).open(path).map(stream);
        }
        let existing = path.metadata().ok();
        let target = resolve(path);
        if existing.is_some() {
            // A result that has been made read-only is meant to stay.
            File::options().write(true).open(&target)?;
        }
        let is_beside = existing.is_some() || !may_grow_in_place;
        let written = if is_beside { free_path(&target, PARTIAL) } else { target.clone() };
        let file = File::options().read(true).write(true).create_new(true).open(&written)?;
        let replacement = Self { file, written: Some(written), earlier: is_beside.then_some(target) };
        existing.iter().try_for_each(|earlier| replacement.file.set_permissions(earlier.permissions()))?;
        Ok(replacement)
    }

    /// Where to write.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The regular file that is being written, unless it is a stream.
    pub fn path(&self) -> Option<&Path> {
        self.written.as_deref()
    }

    /// The earlier result that it is to replace.
    pub fn earlier(&self) -> Option<&Path> {
        self.earlier.as_deref()
    }

    /// Puts it in the earlier result's place.
    pub fn commit(mut self) -> io::Result<()> {
        let (Some(written), Some(earlier)) = (self.written.take(), &self.earlier) else { return Ok(()) };
        File::open(&written)?.sync_data()?;
        fs::rename(written, earlier)
    }

    /// Leaves it where it is, and any earlier result too.
    pub fn keep(mut self) {
        self.written = None;
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if let Some(written) = &self.written {
            // Someone else may have removed it.
            let _ = fs::remove_file(written);
        }
    }
}

/// Writes a small output. A reader never sees half of it, and after a failure the path is as it was.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let replacement = Replacement::create(path, false)?;
    replacement.file().write_all(content)?;
    replacement.commit()
}
