//! Parses the header of a FITS unit into its keywords and values.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{BLOCK_BYTES, CARD_BYTES, NumberType, invalid};

/// The longest header that is accepted, in FITS blocks. Real headers with long processing histories reach a
/// tenth of this.
const MAX_BLOCKS: usize = 10_000;

/// The FITS standard's limit on the number of axes, parameters or columns.
const MAX_INDEX: usize = 999;

pub struct Header {
    values: HashMap<String, String>,
    /// The file offset of the end of the header, which is where the data that it describes starts.
    end: u64,
}

impl Header {
    /// Reads the header that starts at `offset`. Returns `None` if the file ends within it.
    pub fn read(file: &File, offset: u64) -> io::Result<Option<Self>> {
        let mut header = Self { values: HashMap::new(), end: offset };
        let mut block = [0; BLOCK_BYTES];
        for _ in 0..MAX_BLOCKS {
            match file.read_exact_at(&mut block, header.end) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                result => result?,
            }
            header.end += BLOCK_BYTES as u64;
            for card in block.chunks(CARD_BYTES) {
                let key = card[..8].trim_ascii();
                let rest = &card[8..];
                if key == b"END" {
                    return Ok(Some(header));
                }
                if let Some(field) = rest.strip_prefix(b"=") {
                    let [key, field] = [key, field].map(String::from_utf8_lossy);
                    header.values.entry(key.into_owned()).or_insert_with(|| value(&field));
                }
            }
        }
        Err(invalid(format!("the header at byte offset {offset} has no END in {MAX_BLOCKS} blocks")))
    }

    /// The text of a keyword's value, without quotes. Returns `None` if the value is missing or blank.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|text| !text.is_empty())
    }

    /// A keyword's numeric value, or `None` if the header lacks the keyword.
    pub fn optional_number(&self, key: &str) -> io::Result<Option<f64>> {
        let parse = |text: &str| {
            let number = text.replace(['D', 'd'], "E").parse().ok().filter(|number: &f64| number.is_finite());
            number.ok_or_else(|| invalid(format!("its {key} is {text:?}, which is not a number")))
        };
        self.text(key).map(parse).transpose()
    }

    pub fn number_or(&self, key: &str, default: f64) -> io::Result<f64> {
        Ok(self.optional_number(key)?.unwrap_or(default))
    }

    pub fn number(&self, key: &str) -> io::Result<f64> {
        self.optional_number(key)?.ok_or_else(|| invalid(format!("its header lacks {key}")))
    }

    /// A keyword's value, which must be a whole number from 0 to `max`.
    pub fn count(&self, key: &str, max: usize) -> io::Result<usize> {
        let number = self.number(key)?;
        let is_count = number.fract() == 0.0 && (0.0..=max as f64).contains(&number);
        let why = || invalid(format!("its {key} is {number}, and not a whole number from 0 to {max}"));
        is_count.then_some(number as usize).ok_or_else(why)
    }

    /// Reads a count `n` of axes, parameters or columns from the keyword `key`, and returns the indices 1 to
    /// `n`.
    pub fn indices(&self, key: &str) -> io::Result<Range<usize>> {
        Ok(1..self.count(key, MAX_INDEX)? + 1)
    }

    pub fn bitpix(&self) -> io::Result<NumberType> {
        let bitpix = self.number("BITPIX")?;
        NumberType::from_bitpix(bitpix as i64)
            .ok_or_else(|| invalid(format!("its BITPIX of {bitpix} is unknown")))
    }

    /// Returns the range of file offsets of the data that follows this header, without its padding.
    pub fn data(&self) -> io::Result<Range<u64>> {
        let axes = self.indices("NAXIS")?;
        let has_groups = self.text("GROUPS") == Some("T");
        let mut numbers = u64::from(!axes.is_empty());
        for axis in axes.skip(has_groups.into()) {
            numbers = numbers.saturating_mul(self.count(&format!("NAXIS{axis}"), usize::MAX)? as u64);
        }
        let bytes = (numbers.saturating_add(self.number_or("PCOUNT", 0.0)? as u64))
            .saturating_mul(self.number_or("GCOUNT", 1.0)? as u64)
            .saturating_mul(self.bitpix()?.bytes() as u64);
        Ok(self.end..self.end.saturating_add(bytes).min(i64::MAX as u64))
    }

    /// Returns the file offset of the next FITS header, which follows this header's data and padding.
    pub fn next_unit_offset(&self) -> io::Result<u64> {
        Ok(self.data()?.end.next_multiple_of(BLOCK_BYTES as u64))
    }
}

/// Extracts the value from the text after a card's `=`, and discards the card's comment. Within a quoted
/// string, two quotes stand for one.
fn value(field: &str) -> String {
    let Some(string) = field.trim_start().strip_prefix('\'') else {
        return field.split('/').next().unwrap_or_default().trim().to_owned();
    };
    let mut text = String::new();
    let mut rest = string.chars().peekable();
    while let Some(next) = rest.next().filter(|&next| next != '\'' || rest.next_if_eq(&'\'').is_some()) {
        text.push(next);
    }
    text.trim().to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_ends_at_its_comment_or_its_closing_quote() {
        let fields = ["  -1.5D3 / why", " '29/01/84' / it's old", " 'O''Hara  '", " ''", " 'open"];
        assert_eq!(fields.map(super::value), ["-1.5D3", "29/01/84", "O'Hara", "", "open"]);
    }
}
