//! Output files at paths that users choose: which paths may be written, and how an earlier file is replaced.

mod atomic_replacement;
mod overwrite_check;
mod paths;
mod recognise_by_content;

pub use self::atomic_replacement::{Replacement, write_atomically};
pub use self::overwrite_check::{JOURNAL, Refused, check, enclosing_run};
pub use self::paths::{PARTIAL, STDOUT, free_path, is_stream, partial_path, refers_to};
pub use self::recognise_by_content::{FileKind, has_early_key, starts_with};
