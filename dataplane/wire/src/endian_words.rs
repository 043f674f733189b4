//! Reading bytes as 32-bit words in either byte order, and writing big-endian words.

use std::ops::Range;

/// The order of the bytes within a word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    /// Big-endian, as a VTP sends.
    #[default]
    Big,
    /// Little-endian, as some programs write to files.
    Little,
}

impl ByteOrder {
    /// Decodes one word in this byte order.
    #[inline(always)]
    pub fn read(self, word: [u8; 4]) -> u32 {
        match self {
            Self::Big => u32::from_be_bytes(word),
            Self::Little => u32::from_le_bytes(word),
        }
    }

    /// The opposite byte order.
    pub fn other(self) -> Self {
        match self {
            Self::Big => Self::Little,
            Self::Little => Self::Big,
        }
    }

    /// The order's name for users: `big` or `little`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Big => "big",
            Self::Little => "little",
        }
    }
}

/// A sequence of 32-bit words in a known byte order, at any alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Words<'a> {
    raw: &'a [[u8; 4]],
    order: ByteOrder,
}

impl<'a> Words<'a> {
    /// Views `bytes` as words, ignoring up to three bytes at the end.
    #[inline]
    pub fn new(bytes: &'a [u8], order: ByteOrder) -> Self {
        Self { raw: bytes.as_chunks().0, order }
    }

    /// The number of words.
    #[inline]
    pub fn len(self) -> usize {
        self.raw.len()
    }

    /// Whether there are no words.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.raw.is_empty()
    }

    /// The word at `index`.
    #[inline]
    pub fn get(self, index: usize) -> Option<u32> {
        self.raw.get(index).map(|&word| self.order.read(word))
    }

    /// The first `N` words.
    #[inline]
    pub fn first<const N: usize>(self) -> Option<[u32; N]> {
        let raw: &[[u8; 4]; N] = self.raw.first_chunk()?;
        Some(std::array::from_fn(|index| self.order.read(raw[index])))
    }

    /// The words in `range`.
    #[inline]
    pub fn range(self, range: Range<usize>) -> Option<Self> {
        Some(Self { raw: self.raw.get(range)?, order: self.order })
    }

    /// Iterates over the decoded values of the words.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = u32> + 'a {
        self.raw.iter().map(move |&word| self.order.read(word))
    }

    /// The words as they are stored, with no conversion of byte order.
    #[inline]
    pub fn raw(self) -> &'a [[u8; 4]] {
        self.raw
    }

    /// The bytes of all the words, with no conversion of byte order.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.raw.as_flattened()
    }

    /// The byte order in which the words are read.
    #[inline]
    pub fn order(self) -> ByteOrder {
        self.order
    }

    /// The same bytes, read in `order`.
    #[inline]
    pub fn in_order(self, order: ByteOrder) -> Self {
        Self { order, ..self }
    }
}

/// Appends big-endian words.
pub(crate) fn put(out: &mut Vec<u8>, words: impl IntoIterator<Item = u32>) {
    out.extend(words.into_iter().flat_map(u32::to_be_bytes));
}

/// Appends `words` to `out`, converted to big-endian if necessary.
pub(crate) fn put_words(out: &mut Vec<u8>, words: Words<'_>) {
    match words.order {
        ByteOrder::Big => out.extend_from_slice(words.bytes()),
        ByteOrder::Little => put(out, words.iter()),
    }
}

/// Appends an EVIO bank: its length, `header`, and whatever `content` appends.
pub(crate) fn put_bank(out: &mut Vec<u8>, header: u32, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    put(out, [0, header]);
    content(out);
    let length = ((out.len() - start) / 4 - 1) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// Converts a hex dump such as `"00000001 c0da0100"` to big-endian bytes.
#[cfg(test)]
pub(crate) fn hex(dump: &str) -> Vec<u8> {
    dump.split_whitespace().flat_map(|word| u32::from_str_radix(word, 16).unwrap().to_be_bytes()).collect()
}
