//! Encodes a square image as a FITS file.

use super::{BLOCK_BYTES, CARD_BYTES};

/// The value of a header card.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// The logical value true, written as `T`.
    True,
    /// A whole number.
    Integer(i64),
    /// A finite number.
    Real(f64),
    /// A string. It is truncated to fit the card, and characters other than printable ASCII become `?`.
    Text(&'a str),
}

/// A header card: a keyword of up to eight characters, its value and a comment.
pub type Card<'a> = (&'a str, Value<'a>, &'a str);

/// Encodes a square image as a FITS file. The first row of `pixels` is the bottom row. `cards` are written
/// after the mandatory cards that give the image's shape.
pub fn image(size: usize, pixels: &[f32], cards: &[Card<'_>]) -> Vec<u8> {
    assert_eq!(pixels.len(), size * size);
    let shape = [
        ("SIMPLE", Value::True, ""),
        ("BITPIX", Value::Integer(-32), ""),
        ("NAXIS", Value::Integer(2), ""),
        ("NAXIS1", Value::Integer(size as i64), ""),
        ("NAXIS2", Value::Integer(size as i64), ""),
    ];
    let lines = shape.iter().chain(cards).map(format_card).chain(["END".to_owned()]);
    let mut file: Vec<_> =
        lines.flat_map(|line| format!("{line:CARD_BYTES$.CARD_BYTES$}").into_bytes()).collect();
    file.resize(file.len().next_multiple_of(BLOCK_BYTES), b' ');
    file.extend(pixels.iter().flat_map(|pixel| pixel.to_be_bytes()));
    file.resize(file.len().next_multiple_of(BLOCK_BYTES), 0);
    file
}

fn format_card(&(key, value, comment): &Card<'_>) -> String {
    let value = match value {
        Value::True => format!("{:>20}", 'T'),
        Value::Integer(number) => format!("{number:>20}"),
        Value::Real(number) => format!("{number:>20.16E}"),
        Value::Text(text) => format!("{:20}", format!("'{:8}'", escape(text))),
    };
    format!("{key:8}= {value}{}{comment}", if comment.is_empty() { "" } else { " / " })
}

/// Doubles each quote, replaces characters other than printable ASCII, and truncates to fit in a card.
fn escape(text: &str) -> String {
    const MAX_LENGTH: usize = CARD_BYTES - "KEYWORD = ''".len();
    let mut escaped = String::new();
    for letter in text.chars().map(|letter| if (' '..='~').contains(&letter) { letter } else { '?' }) {
        let times = if letter == '\'' { 2 } else { 1 };
        if escaped.len() + times > MAX_LENGTH {
            break;
        }
        escaped.extend(std::iter::repeat_n(letter, times));
    }
    escaped
}
