//! EVIO 4 and 6 files and saved link streams, with compressed records unpacked on the way.

use std::io::{self, Read};

use readout_wire::block::{CompressedBody, Compression};
use readout_wire::scan::{Scanner, StreamScanner, Token};
use readout_wire::{Damage, MAX_BLOCK_BYTES};

use crate::reader::Input;

/// Small enough to stay in the cache from the read to the last engine.
const PIECE_BYTES: usize = 128 << 10;

/// An LZ4 block cannot grow by more than this, whatever its record's header claims.
const MAX_LZ4_RATIO: usize = 255;

/// A scan of the events that a compressed record held.
struct Inside {
    scanner: Scanner,
    /// Of the record, in the file.
    offset: u64,
    scanned: usize,
    offered: usize,
}

pub struct Evio {
    input: Input,
    pub position: u64,
    stream: StreamScanner,
    /// The last scan stopped at a compressed record, and not for want of bytes.
    paused: bool,
    at_end: bool,
    unpacked: Vec<u8>,
    inside: Option<Inside>,
}

impl Evio {
    pub fn new(head: &[u8], input: Input) -> Self {
        let mut stream = StreamScanner::new(MAX_BLOCK_BYTES);
        stream.append(head);
        let position = head.len() as u64;
        Self { input, position, stream, paused: false, at_end: false, unpacked: Vec::new(), inside: None }
    }

    pub fn read(&mut self, mut visit: impl FnMut(u64, Token<'_>)) -> io::Result<bool> {
        if let Some(Inside { scanner, offset, scanned, offered }) = &mut self.inside {
            *offered = self.unpacked.len().min(*offered + PIECE_BYTES);
            let last = *offered == self.unpacked.len();
            *scanned +=
                scanner.scan(&self.unpacked[*scanned..*offered], last, |_, token| visit(*offset, token));
            self.inside.take_if(|_| last);
            return Ok(true);
        }
        if !std::mem::take(&mut self.paused) {
            let read = self.stream.read_from(&mut self.input, PIECE_BYTES)?;
            self.position += read as u64;
            self.at_end = read == 0;
        }
        self.stream.scan(self.at_end, |offset, token| {
            visit(offset, token);
            let Token::Compressed(block, body) = token else { return };
            self.paused = true;
            match block
                .compressed
                .filter(|&compressed| unpack(compressed, body, &mut self.unpacked).is_some())
            {
                Some(CompressedBody { preamble, .. }) => {
                    let scanner = Scanner::inside(self.unpacked.len() - preamble, block.order);
                    self.inside = Some(Inside { scanner, offset, scanned: preamble, offered: preamble });
                }
                None => visit(offset, Token::Damage(Damage::Compression)),
            }
        });
        Ok(self.paused || !self.at_end)
    }
}

/// Unpacks no more than the record's header announces, which the scanner has held to the limit.
fn unpack(compressed: CompressedBody, body: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let body = &body[..body.len().checked_sub(compressed.pad)?];
    let announced = compressed.preamble + compressed.events;
    match compressed.compression {
        Compression::Lz4 => {
            out.resize(announced.min(MAX_LZ4_RATIO * body.len()), 0);
            let length = lz4_flex::block::decompress_into(body, out).ok()?;
            out.truncate(length);
        }
        Compression::Gzip => {
            out.clear();
            flate2::bufread::GzDecoder::new(body).take(announced as u64 + 1).read_to_end(out).ok()?;
        }
    }
    // Some writers count the index among the events.
    (out.len() >= compressed.preamble && [announced, compressed.events].contains(&out.len())).then_some(())
}
