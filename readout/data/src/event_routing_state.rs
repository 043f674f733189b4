//! The state of an event: a short name by which a graph routes the event.

use std::fmt;

/// The name of an event's state, stored inline and padded with zero bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State(pub [u8; Self::BYTES]);

impl State {
    const BYTES: usize = 16;

    /// The state of an event until an engine sets one.
    pub const NONE: Self = Self(*b"none\0\0\0\0\0\0\0\0\0\0\0\0");

    /// Creates a state without checking the name. A name that is too long is truncated to 16 bytes, which is
    /// still too long to match any [declared](Self::declare) state.
    #[inline]
    pub fn new(name: &str) -> Self {
        let mut bytes = [0; Self::BYTES];
        let length = name.len().min(Self::BYTES);
        bytes[..length].copy_from_slice(&name.as_bytes()[..length]);
        Self(bytes)
    }

    /// Creates a state from a name that a user declares. The name is checked, because it is written unescaped
    /// into tables and into the names of the graph's arcs.
    pub fn declare(name: &str) -> Result<Self, String> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if is_plain && name.len() < Self::BYTES && name.starts_with(|first: char| first.is_alphabetic()) {
            return Ok(Self::new(name));
        }
        Err(format!("{name:?} is not a letter and up to 14 letters, digits, `-` and `_`"))
    }

    /// The state's name, without its padding.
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
