//! Reads EVIO 4 and 6 files and saved link streams, and decompresses any compressed records.

use std::io::{self, Read};

use readout_runtime::Buffer;
use readout_wire::block_headers::{CompressedBody, Compression};
use readout_wire::slice_scanner::{Scanner, Token};
use readout_wire::{Damage, MAX_BLOCK_BYTES};

use super::input_buffer::{InputBuffer, PIECE_BYTES};

/// LZ4 cannot expand data by more than this factor, whatever size a record's header claims.
const MAX_LZ4_RATIO: usize = 255;

/// The progress of a scan through the events of a decompressed record.
struct RecordScan {
    scanner: Scanner,
    /// The offset of the compressed record in the file.
    offset: u64,
    /// How many of the decompressed bytes the scanner has consumed.
    scanned: usize,
    /// How many of the decompressed bytes the scanner has been given.
    offered: usize,
}

/// A reader of one EVIO file or saved stream.
pub struct Evio {
    input: InputBuffer,
    scanner: Scanner,
    /// Whether the last scan stopped at a compressed record, and so left buffered bytes to scan before the
    /// next read.
    paused: bool,
    at_end: bool,
    decompressed: Vec<u8>,
    record_scan: Option<RecordScan>,
}

impl Evio {
    pub fn new(input: InputBuffer) -> Self {
        let scanner = Scanner::new(MAX_BLOCK_BYTES);
        Self { input, scanner, paused: false, at_end: false, decompressed: Vec::new(), record_scan: None }
    }

    /// The number of bytes that have been read from the file.
    pub fn position(&self) -> u64 {
        self.input.position
    }

    /// Calls `visit` with the file offset and the token for each token in the next piece of the file, and
    /// returns whether there is more. Within a compressed record, the offset is the record's. Otherwise
    /// `visit` also gets the buffer that holds the token.
    #[inline]
    pub fn read(&mut self, mut visit: impl FnMut(u64, Token<'_>, Option<&Buffer>)) -> io::Result<bool> {
        if let Some(RecordScan { scanner, offset, scanned, offered }) = &mut self.record_scan {
            *offered = self.decompressed.len().min(*offered + PIECE_BYTES);
            let last = *offered == self.decompressed.len();
            *scanned += scanner
                .scan(&self.decompressed[*scanned..*offered], last, |_, token| visit(*offset, token, None));
            if last {
                self.record_scan = None;
            }
            return Ok(true);
        }
        if !std::mem::take(&mut self.paused) {
            self.at_end = self.input.read()? == 0;
        }
        let (unscanned, buffer) = self.input.unscanned();
        let consumed = self.scanner.scan(unscanned, self.at_end, |offset, token| {
            visit(offset, token, buffer);
            let Token::Compressed(block, body) = token else { return };
            self.paused = true;
            match block
                .compressed
                .filter(|&compressed| decompress(compressed, body, &mut self.decompressed).is_some())
            {
                Some(CompressedBody { preamble_bytes: preamble, .. }) => {
                    let scanner = Scanner::inside(self.decompressed.len() - preamble, block.order);
                    self.record_scan =
                        Some(RecordScan { scanner, offset, scanned: preamble, offered: preamble });
                }
                None => visit(offset, Token::Damage(Damage::Compression), None),
            }
        });
        self.input.consume(consumed);
        Ok(self.paused || !self.at_end)
    }
}

/// Decompresses a record's body into `out`, or returns `None` if it is invalid. The output is limited to the
/// size that the record's header announces. The scanner has already checked that this size is not excessive.
fn decompress(compressed: CompressedBody, body: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let body = &body[..body.len().checked_sub(compressed.padding_bytes)?];
    let announced = compressed.preamble_bytes + compressed.event_bytes;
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
    // Some EVIO writers include the record's index in `event_bytes`, so accept either size.
    (out.len() >= compressed.preamble_bytes && [announced, compressed.event_bytes].contains(&out.len()))
        .then_some(())
}
