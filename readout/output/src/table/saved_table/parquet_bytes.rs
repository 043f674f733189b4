//! Gives the Parquet reader its bytes, and refuses sizes that would make it allocate without bound.

use std::fs::File;
use std::io::Cursor;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

/// The most bytes of one page, before and after decompression. The table engines write pages of up to 1 MiB.
const MAX_PAGE_BYTES: usize = 8 << 20;
const MAX_PAGE_HEADER_BYTES: usize = 4096;
/// How a page's header starts in Thrift's compact encoding, if the page is a data page: the field for its
/// type, the type, and the field for its size after decompression.
const DATA_PAGE_START: [u8; 3] = [0x15, 0x00, 0x15];

/// The part of a file, from `start` on, that a row group's offsets refer to.
pub struct ParquetBytes {
    pub file: Arc<File>,
    pub start: u64,
}

/// Whether `header` is that of a data page that is small enough once it is decompressed.
fn is_small_data_page(header: &[u8]) -> bool {
    let Some(size) = header.strip_prefix(&DATA_PAGE_START) else { return false };
    // The size is stored doubled, seven bits to a byte, and its last byte has the top bit clear.
    let Some(last) = size.iter().take(5).position(|byte| byte & 0x80 == 0) else { return false };
    let doubled = size[..=last].iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
    doubled / 2 <= MAX_PAGE_BYTES as u64
}

impl Length for ParquetBytes {
    fn len(&self) -> u64 {
        self.file.len().saturating_sub(self.start)
    }
}

impl ChunkReader for ParquetBytes {
    type T = Cursor<Vec<u8>>;

    /// The Parquet reader reads only pages' headers in this way. A header that is refused reads as empty.
    fn get_read(&self, offset: u64) -> Result<Self::T> {
        let mut header = vec![0; MAX_PAGE_HEADER_BYTES];
        let length = self.file.read_at(&mut header, self.start.saturating_add(offset))?;
        header.truncate(if is_small_data_page(&header) { length } else { 0 });
        Ok(Cursor::new(header))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<Bytes> {
        if length > MAX_PAGE_BYTES {
            return Err(ParquetError::General(format!("a page has {length} bytes")));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, self.start.saturating_add(offset))?;
        Ok(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_claims_gigabytes_is_refused() {
        assert!(is_small_data_page(&[0x15, 0, 0x15, 0x80, 0x80, 0x80, 0x08]));
        assert!(!is_small_data_page(&[0x15, 0, 0x15, 0x82, 0x80, 0x80, 0x08]));
        assert!(!is_small_data_page(&[0x15, 0, 0x15, 0xfe, 0xff, 0xff, 0xff, 0x0f]));
        assert!(!is_small_data_page(&[0x15, 4, 0x15, 0x02]));
    }
}
