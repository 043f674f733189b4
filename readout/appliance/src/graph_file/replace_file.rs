//! Replaces a file that others may edit, in one step that outlasts a power cut.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Replaces the file at `path`, or the target of the link there, with `text`. The file keeps its permissions,
/// and a new one can be read only by its owner. `before_rename` is called once the text is on disk, at the
/// last moment, and its error leaves the file as it was.
pub fn replace_file(path: &Path, text: &str, before_rename: impl FnOnce() -> Result<()>) -> Result<()> {
    let (path, earlier) = match path.canonicalize() {
        // Opening the file fails if it is read-only, which a rename would ignore.
        Ok(path) => (path.clone(), Some(File::options().append(true).open(&path)?.metadata()?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (std::path::absolute(path)?, None),
        Err(error) => return Err(error.into()),
    };
    let directory = path.parent().context("it is no file")?;
    let mut new = tempfile::Builder::new().prefix(".readout-").tempfile_in(directory)?;
    if let Some(earlier) = earlier {
        ensure!(!earlier.permissions().readonly(), "it is read-only");
        // Only root can give a file away, but any member of the file's group can keep that.
        let _ = fchown(&new, Some(earlier.uid()), None);
        let _ = fchown(&new, None, Some(earlier.gid()));
        new.as_file().set_permissions(earlier.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    before_rename()?;
    new.persist(&path)?;
    Ok(File::open(directory)?.sync_all()?)
}
