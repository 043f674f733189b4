//! Output files at paths that users choose: which paths may be written, and how an earlier file is replaced.

mod atomic_replacement;
mod file_kind;
mod overwrite_check;
mod paths;

pub use self::atomic_replacement::{Replacement, write_atomically};
pub use self::file_kind::{FileKind, has_early_key, starts_with};
pub use self::overwrite_check::{JOURNAL, Refused, check, enclosing_run};
pub use self::paths::{PARTIAL, STDOUT, free_path, is_stream, partial_path, refers_to};
