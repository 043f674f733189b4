//! Reads the file of an automaton or of a WebAssembly module, with a limit on its size.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Reads a file, and fails if it is longer than `limit` bytes.
pub fn read_limited(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let result = File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    let too_long = || io::Error::other(format!("it is longer than {} KiB", limit >> 10));
    result
        .and_then(|length| if length > limit { Err(too_long()) } else { Ok(bytes) })
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
}
