//! The state of an event, by which it is routed.

use std::fmt;

/// A short name, kept in place and padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State(pub [u8; Self::BYTES]);

impl State {
    const BYTES: usize = 16;

    /// The state of an event that has been given none.
    pub const NONE: Self = Self(*b"none\0\0\0\0\0\0\0\0\0\0\0\0");

    /// A name that is too long is cut, to one that is too long to have been [declared](Self::declare).
    #[inline]
    pub fn new(name: &str) -> Self {
        let mut bytes = [0; Self::BYTES];
        let length = name.len().min(Self::BYTES);
        bytes[..length].copy_from_slice(&name.as_bytes()[..length]);
        Self(bytes)
    }

    /// Checks a name that a user gives. It goes into tables and the names of arcs as it is.
    pub fn declare(name: &str) -> Result<Self, String> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if is_plain && name.len() < Self::BYTES && name.starts_with(|first: char| first.is_alphabetic()) {
            return Ok(Self::new(name));
        }
        Err(format!("{name:?} is not a letter and up to 14 letters, digits, `-` and `_`"))
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        let length = self.0.iter().position(|&byte| byte == 0).unwrap_or(Self::BYTES);
        self.0[..length].utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
