//! The parts of the FITS format that are needed to read visibilities and to write images.
//!
//! A FITS file is a series of units. Each unit is a header of 80-character cards followed by big-endian data,
//! and both are padded to whole blocks of 2,880 bytes.

mod binary_table;
mod header;
mod image_writer;

use std::io;

pub(crate) use self::binary_table::{Row, Table};
pub(crate) use self::header::Header;
pub use self::image_writer::{Value, image};

const BLOCK_BYTES: usize = 2880;
const CARD_BYTES: usize = 80;

/// An error for a file whose content is wrong.
pub(crate) fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// The type in which a FITS array or table column stores its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NumberType {
    U8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl NumberType {
    fn from_bitpix(bitpix: i64) -> Option<Self> {
        Some(match bitpix {
            8 => Self::U8,
            16 => Self::I16,
            32 => Self::I32,
            64 => Self::I64,
            -32 => Self::F32,
            -64 => Self::F64,
            _ => return None,
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::I16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// Converts the big-endian numbers in `array` to `f64`, and appends them to `values`.
    pub fn decode(self, array: &[u8], values: &mut Vec<f64>) {
        fn each<const N: usize>(array: &[u8], values: &mut Vec<f64>, value: impl Fn([u8; N]) -> f64) {
            values.extend(array.as_chunks().0.iter().map(|&bytes| value(bytes)));
        }
        match self {
            Self::U8 => each(array, values, |bytes| u8::from_be_bytes(bytes).into()),
            Self::I16 => each(array, values, |bytes| i16::from_be_bytes(bytes).into()),
            Self::I32 => each(array, values, |bytes| i32::from_be_bytes(bytes).into()),
            Self::I64 => each(array, values, |bytes| i64::from_be_bytes(bytes) as f64),
            Self::F32 => each(array, values, |bytes| f32::from_be_bytes(bytes).into()),
            Self::F64 => each(array, values, f64::from_be_bytes),
        }
    }
}
