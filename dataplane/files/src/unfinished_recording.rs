//! Reads a recording that has no trailer, without letting a hole in it pass as hits.
//!
//! The recorder writes a file's trailer only when everything before it is on the disk. So a file that ends in
//! a trailer has no hole, and is read as it is.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use readout_wire::block_headers::{self, V6_HEADER_BYTES};

use crate::record_walk::{RecordWalk, SECTOR_BYTES, StretchKind, is_zero};

/// The bytes of an unfinished recording, without its preallocated end. A record that a hole touches reads as
/// zeros from its header on, so the scanner reports it as damage and resumes at the next record.
pub struct UnfinishedRecording {
    file: File,
    walk: RecordWalk,
    /// What remains of the stretch that is being read.
    stretch: (StretchKind, Range<u64>),
}

impl UnfinishedRecording {
    /// Returns a reader of `file` if it is an unfinished recording. `head` is the start of the file.
    pub fn open(path: &Path, file: &File, head: &[u8]) -> io::Result<Option<Self>> {
        // If the hole is at the start of the file, only the name shows that it is a recording.
        let is_recording = is_header(head, block_headers::write_file_header)
            || (head.get(..SECTOR_BYTES).is_some_and(is_zero) && has_numbered_name(path));
        if !is_recording || !file.metadata()?.is_file() || ends_in_trailer(file)? {
            return Ok(None);
        }
        let walk = RecordWalk::new(file.try_clone()?)?;
        Ok(Some(Self { file: file.try_clone()?, walk, stretch: (StretchKind::Whole, 0..0) }))
    }
}

impl Read for UnfinishedRecording {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.stretch.1.is_empty() {
            let Some(next) = self.walk.next() else { return Ok(0) };
            self.stretch = next?;
        }
        let (kind, range) = &mut self.stretch;
        let mut bytes = buffer.len().min((range.end - range.start) as usize);
        if *kind == StretchKind::Hole {
            buffer[..bytes].fill(0);
        } else {
            bytes = self.file.read_at(&mut buffer[..bytes], range.start)?;
        }
        range.start += bytes as u64;
        Ok(bytes)
    }
}

/// Whether `bytes` start with the header that `write` writes, with any file or record number.
fn is_header(bytes: &[u8], write: fn(&mut Vec<u8>, u32)) -> bool {
    let Some(&number) = bytes.get(4..).and_then(<[u8]>::first_chunk) else { return false };
    let mut header = Vec::new();
    write(&mut header, u32::from_be_bytes(number));
    bytes.starts_with(&header)
}

fn ends_in_trailer(file: &File) -> io::Result<bool> {
    let mut last = [0; V6_HEADER_BYTES];
    let bytes = file.read_at(&mut last, file.metadata()?.len().saturating_sub(V6_HEADER_BYTES as u64))?;
    Ok(is_header(&last[..bytes], block_headers::write_trailer))
}

/// Whether a file is named as the recorder's are, such as `raw-000000.evio`.
fn has_numbered_name(path: &Path) -> bool {
    let parts = path.to_str().and_then(|path| path.strip_suffix(".evio")?.rsplit_once('-'));
    parts.is_some_and(|(_, number)| number.len() >= 6 && number.bytes().all(|digit| digit.is_ascii_digit()))
}
