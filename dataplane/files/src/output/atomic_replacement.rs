//! Writes an output file so that it replaces an earlier one only once it is complete.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::paths::{PARTIAL, STDOUT, free_path, is_stream, resolve};

/// An output that is being written. Dropping it without `commit` or `keep` removes the new file.
#[derive(Debug)]
pub struct Replacement {
    file: File,
    /// The path of the new regular file. `None` for a pipe or a device.
    written: Option<PathBuf>,
    /// The path to which `written` is renamed on commit. `None` if the output is written in place.
    earlier: Option<PathBuf>,
}

impl Replacement {
    /// Opens a file, a pipe, a device or [`STDOUT`]. For a named pipe, this blocks until the pipe has a
    /// reader.
    ///
    /// If `path` does not exist yet, the output is written in place, where it can be watched as it grows.
    /// Otherwise it is written to a temporary name in the same directory.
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
            // Fail if the earlier file is read-only, because its owner means to keep it.
            File::options().write(true).open(&target)?;
        }
        let is_temporary = existing.is_some() || !may_grow_in_place;
        let written = if is_temporary { free_path(&target, PARTIAL) } else { target.clone() };
        let file = File::options().read(true).write(true).create_new(true).open(&written)?;
        let replacement = Self { file, written: Some(written), earlier: is_temporary.then_some(target) };
        if let Some(earlier) = existing {
            replacement.file.set_permissions(earlier.permissions())?;
        }
        Ok(replacement)
    }

    /// The open file to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The path of the regular file that is being written, or `None` for a pipe or a device.
    pub fn path(&self) -> Option<&Path> {
        self.written.as_deref()
    }

    /// The path of the earlier file that this output will replace, if any.
    pub fn earlier(&self) -> Option<&Path> {
        self.earlier.as_deref()
    }

    /// Keeps the new file. If it was written under a temporary name, syncs it and renames it over the earlier
    /// file.
    pub fn commit(mut self) -> io::Result<()> {
        let (Some(written), Some(earlier)) = (self.written.take(), &self.earlier) else { return Ok(()) };
        File::open(&written)?.sync_data()?;
        fs::rename(written, earlier)
    }

    /// Keeps the new file under its current name, and leaves any earlier file untouched.
    pub fn keep(mut self) {
        self.written = None;
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if let Some(written) = &self.written {
            // The error is ignored, because someone else may have removed the file already.
            let _ = fs::remove_file(written);
        }
    }
}

/// Writes a small output in one step. A reader never sees half of it, and a failure leaves `path` unchanged.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let replacement = Replacement::create(path, false)?;
    replacement.file().write_all(content)?;
    replacement.commit()
}
