//! Finds the whole records in a recording that a crash cut short, or that is still being written.
//!
//! The recorder has several writes in flight, into preallocated space. A part of the file that has not been
//! written reads as zeros, and a zero word is a valid hit. So a record is whole only if none of the sectors
//! that it touches is all zeros. Real data has no such sector, which would be 128 hits of one channel at one
//! tick.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use readout_wire::ByteOrder;
use readout_wire::block_headers::{Block, V6_HEADER_BYTES};

/// The smallest unit that a disk writes or fails to write.
pub(crate) const SECTOR_BYTES: usize = 512;
/// The most that is examined in one step. It is a multiple of [`SECTOR_BYTES`].
const WINDOW_BYTES: usize = 256 << 10;

/// What a stretch of a recording holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StretchKind {
    /// One record or the file's header, of which every byte was written.
    Whole,
    /// A hole, with the rest of the record that it starts in and of the record that it ends in.
    Hole,
    /// Other bytes that are no whole record, such as a last record that is cut short.
    Malformed,
}

/// An iterator over the stretches of a recording, each with its range in the file. They follow each other
/// with no gap. Zeros at the end of the file are in no stretch, except in the last written sector of a cut
/// record.
pub struct RecordWalk {
    file: File,
    position: u64,
    /// The end of the last sector that was written when the walk began, or the file's end if that is sooner.
    end: u64,
    window: Vec<u8>,
}

impl RecordWalk {
    /// Starts a walk at the start of `file`.
    pub fn new(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        let mut walk = Self { file, position: 0, end: 0, window: Vec::new() };
        for start in (0..length.div_ceil(WINDOW_BYTES as u64)).rev().map(|index| index * WINDOW_BYTES as u64)
        {
            let mut sectors = walk.read(start, WINDOW_BYTES)?.chunks(SECTOR_BYTES);
            if let Some(last) = sectors.rposition(|sector| !is_zero(sector)) {
                walk.end = length.min(start + ((last + 1) * SECTOR_BYTES) as u64);
                break;
            }
        }
        Ok(walk)
    }

    /// Reads `bytes` at `offset`. Bytes beyond the end of the file read as zeros.
    fn read(&mut self, offset: u64, bytes: usize) -> io::Result<&[u8]> {
        self.window.resize(self.window.len().max(bytes), 0);
        let mut done = 0;
        while let count @ 1.. = self.file.read_at(&mut self.window[done..bytes], offset + done as u64)? {
            done += count;
        }
        self.window[done..bytes].fill(0);
        Ok(&self.window[..bytes])
    }

    /// Whether any sector that `range` touches is all zeros.
    fn touches_hole(&mut self, range: Range<u64>) -> io::Result<bool> {
        let first = range.start - range.start % SECTOR_BYTES as u64;
        let end = range.end.next_multiple_of(SECTOR_BYTES as u64);
        for start in (first..end).step_by(WINDOW_BYTES) {
            if self.read(start, WINDOW_BYTES.min((end - start) as usize))?.chunks(SECTOR_BYTES).any(is_zero) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the offset of the first header after the one at `offset`, or the end of the walk.
    fn next_header(&mut self, offset: u64) -> io::Result<u64> {
        let end = self.end;
        for start in (offset + 4..end).step_by(WINDOW_BYTES) {
            let bytes = WINDOW_BYTES.min((end - start) as usize);
            let window = self.read(start, bytes + V6_HEADER_BYTES)?;
            if let Some(index) = (0..bytes).step_by(4).find(|&index| record_bytes(&window[index..]).is_some())
            {
                return Ok(start + index as u64);
            }
        }
        Ok(end)
    }

    fn next_stretch(&mut self) -> io::Result<Option<(StretchKind, Range<u64>)>> {
        let start = self.position;
        let rest = self.end - start;
        let head = self.read(start, rest.min(SECTOR_BYTES as u64) as usize)?;
        if rest < SECTOR_BYTES as u64 && is_zero(head) {
            return Ok(None);
        }
        // A flush writes a partial block, so a hole can also start in mid-sector, at the end of a record.
        let starts_unwritten = head.starts_with(&[0; 4]);
        let kind = match record_bytes(head).filter(|&bytes| bytes <= rest) {
            Some(bytes) if !self.touches_hole(start..start + bytes)? => {
                self.position += bytes;
                StretchKind::Whole
            }
            _ => {
                self.position = self.next_header(start)?;
                let is_hole = starts_unwritten || self.touches_hole(start..self.position)?;
                if is_hole { StretchKind::Hole } else { StretchKind::Malformed }
            }
        };
        Ok(Some((kind, start..self.position)))
    }
}

impl Iterator for RecordWalk {
    type Item = io::Result<(StretchKind, Range<u64>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_stretch().transpose()
    }
}

/// Whether `bytes`, which are at most a sector, are all zero.
pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    *bytes == [0; SECTOR_BYTES][..bytes.len()]
}

/// If `bytes` start with a header of the kind that the recorder writes, returns the length of its record.
fn record_bytes(bytes: &[u8]) -> Option<u64> {
    let block = Block::at_start_of(bytes)?;
    (block.version == 6 && block.order == ByteOrder::Big).then_some(block.length as u64)
}

#[cfg(test)]
mod tests;
