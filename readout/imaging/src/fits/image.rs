//! Writing an image.

use super::{BLOCK, CARD};

/// What a card holds.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// `T`.
    True,
    /// A whole number.
    Integer(i64),
    /// A finite number.
    Real(f64),
    /// A string. It is cut to fit the card, and whatever is not printable ASCII becomes `?`.
    Text(&'a str),
}

/// A keyword of up to eight characters, its value and a comment.
pub type Card<'a> = (&'a str, Value<'a>, &'a str);

/// A file of one square image, whose first row is the lowest. `cards` follow those that give its shape.
pub fn image(size: usize, pixels: &[f32], cards: &[Card<'_>]) -> Vec<u8> {
    assert_eq!(pixels.len(), size * size);
    let shape = [
        ("SIMPLE", Value::True, ""),
        ("BITPIX", Value::Integer(-32), ""),
        ("NAXIS", Value::Integer(2), ""),
        ("NAXIS1", Value::Integer(size as i64), ""),
        ("NAXIS2", Value::Integer(size as i64), ""),
    ];
    let lines = shape.iter().chain(cards).map(line).chain(["END".to_owned()]);
    let mut file: Vec<_> = lines.flat_map(|line| format!("{line:CARD$.CARD$}").into_bytes()).collect();
    file.resize(file.len().next_multiple_of(BLOCK), b' ');
    file.extend(pixels.iter().flat_map(|pixel| pixel.to_be_bytes()));
    file.resize(file.len().next_multiple_of(BLOCK), 0);
    file
}

fn line(&(key, value, comment): &Card<'_>) -> String {
    let value = match value {
        Value::True => format!("{:>20}", 'T'),
        Value::Integer(number) => format!("{number:>20}"),
        Value::Real(number) => format!("{number:>20.16E}"),
        Value::Text(text) => format!("{:20}", format!("'{:8}'", escape(text))),
    };
    format!("{key:8}= {value}{}{comment}", if comment.is_empty() { "" } else { " / " })
}

fn escape(text: &str) -> String {
    const ROOM: usize = CARD - "KEYWORD = ''".len();
    let mut escaped = String::new();
    for letter in text.chars().map(|letter| if (' '..='~').contains(&letter) { letter } else { '?' }) {
        let times = if letter == '\'' { 2 } else { 1 };
        if escaped.len() + times > ROOM {
            break;
        }
        escaped.extend(std::iter::repeat_n(letter, times));
    }
    escaped
}
