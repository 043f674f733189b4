//! Resolves and compares output paths, and chooses the names of temporary files.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The path that stands for standard output.
pub const STDOUT: &str = "-";

/// The word that marks an output's temporary name until it replaces the earlier file, as in
/// `hits.partial.csv`.
pub const PARTIAL: &str = "partial";

/// Whether `path` names a pipe, a device or an open descriptor, and not a regular file that could be
/// replaced.
pub fn is_stream(path: &Path) -> bool {
    let descriptors = [STDOUT, "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|name| path.starts_with(name)) || path.metadata().is_ok_and(|file| !file.is_file())
}

/// Whether two paths refer to the same file, or would once that file was created.
pub(super) fn is_same_path(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => is_same_file(&one, &other),
        (Err(_), Err(_)) => resolve(one) == resolve(other),
        _ => false,
    }
}

/// Whether `path` still refers to the open `file`, which someone may have removed or replaced.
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

/// The absolute form of `path` with every symbolic link followed, even one to a file that does not exist yet.
pub(super) fn resolve(path: &Path) -> PathBuf {
    /// The most symbolic links that Linux follows in one path.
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

/// Inserts `label` before the extension of `path`, giving `STEM.LABEL.EXTENSION`.
fn labelled(path: &Path, label: &str) -> PathBuf {
    path.with_extension(label).with_added_extension(path.extension().unwrap_or_default())
}

/// The first choice of temporary path for a file that will replace `path`. Another name is used if this one
/// is taken.
pub fn partial_path(path: &Path) -> PathBuf {
    labelled(&resolve(path), PARTIAL)
}

/// The first of `STEM.LABEL.EXTENSION`, `STEM.LABEL-2.EXTENSION` and so on that does not exist in the
/// directory of `path`.
pub fn free_path(path: &Path, label: &str) -> PathBuf {
    let later = (2_u32..).map(|count| format!("{label}-{count}"));
    let mut paths = std::iter::once(label.to_owned()).chain(later).map(|label| labelled(path, &label));
    paths.find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}
