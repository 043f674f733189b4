//! As much of FITS as visibilities and images need. A file is a series of units, each a header of 80-character
//! cards and then big-endian data, and both are padded to whole blocks.

mod header;
mod image;
mod table;

use std::io;

pub(crate) use self::header::Header;
pub use self::image::{Card, Value, image};
pub(crate) use self::table::Table;

const BLOCK: usize = 2880;
const CARD: usize = 80;

pub(crate) fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// How a number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Number {
    U8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl Number {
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

    /// Appends the values of an array.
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
