//! Parses the values in one row of a channel map.

use std::collections::BTreeMap;

use readout_wire::hit_word::Port;

use super::column_headings::{Heading, NUMERIC_COLUMNS};
use super::split_line::Separator;
use crate::channel_map::Channel;

/// Fails if the numbers mix decimal commas and points, or if a comma or a point could be a thousands
/// separator.
pub fn check_decimal_marks(rows: &[Row], separator: Separator) -> Result<(), String> {
    let numbers = rows.iter().flat_map(|row| NUMERIC_COLUMNS.map(|name| (row.line, name, row.text(name))));
    let numbers_with = |mark: char| numbers.clone().filter(move |(.., text)| text.contains(mark));
    if let Some(((line, _, comma), (other, _, point))) =
        numbers_with(',').next().zip(numbers_with('.').next())
    {
        return Err(format!(
            "line {line} has {comma} and line {other} has {point}; use one decimal mark, and none for \
             thousands"
        ));
    }
    let mark = if numbers_with(',').next().is_some() { ',' } else { '.' };
    let is_ambiguous = |(_, name, text): (usize, &str, &str)| {
        let (whole, fraction) = text.trim_start_matches(['-', '+', '−']).split_once(mark).unwrap_or_default();
        name != "gain" && fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0')
    };
    // If commas or spaces separate the columns, a point must be a decimal point: spreadsheets that write
    // thousands with a point use other separators.
    let is_decimal = mark == '.' && matches!(separator, Separator::Character(b',') | Separator::Spaces);
    match numbers_with(mark).next() {
        Some((line, _, text)) if !is_decimal && numbers_with(mark).all(is_ambiguous) => Err(format!(
            "line {line}: {text} could be thousands or a fraction; leave out the `{mark}`, or add a 0 at \
             the end"
        )),
        _ => Ok(()),
    }
}

/// One row of a channel map, with its cells by column name.
pub struct Row {
    pub line: usize,
    cells: BTreeMap<&'static str, String>,
}

impl Row {
    pub fn new(line: usize, heading: &Heading, cells: Vec<String>) -> Self {
        let known_columns = heading.columns().zip(cells).filter_map(|(column, cell)| Some((column?, cell)));
        Self { line, cells: known_columns.collect() }
    }

    fn text(&self, name: &str) -> &str {
        self.cells.get(name).map_or("", String::as_str)
    }

    /// Returns a cell of text, without the `'` that keeps a spreadsheet from reading it as a formula.
    fn label(&self, column: &str) -> Result<String, String> {
        let text = self.text(column);
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!("the {column} is not UTF-8; save the file as CSV UTF-8"));
        }
        Ok(text.strip_prefix('\'').unwrap_or(text).to_owned())
    }

    /// Parses the cell of the column `name`. Returns `None` if the cell is empty or the column is absent.
    fn number(&self, name: &str) -> Result<Option<f64>, String> {
        let text = self.text(name);
        let number =
            text.replace(',', ".").replace('−', "-").parse().ok().filter(|number: &f64| number.is_finite());
        if number.is_some() || text.is_empty() {
            Ok(number)
        } else {
            Err(format!("`{name}` is {text:?}, which is not a number"))
        }
    }

    fn required(&self, name: &str) -> Result<f64, String> {
        self.number(name)?.ok_or_else(|| format!("`{name}` is empty"))
    }

    fn integer<T: TryFrom<i64>>(&self, name: &str) -> Result<T, String> {
        let number = self.required(name)?;
        let whole = T::try_from(number as i64).ok().filter(|_| number.fract() == 0.0);
        whole.ok_or_else(|| format!("there is no {name} {number}"))
    }

    /// Returns the slot, from the `slot` or the `port` column. If the row has both, they must agree.
    fn slot(&self) -> Result<u8, String> {
        if self.text("port").is_empty() {
            return self.integer("slot");
        }
        let port = self.integer("port")?;
        let slot = Port::new(port).ok_or_else(|| format!("port {port} is not from 1 to 16"))?.slot().0;
        match self.number("slot")? {
            Some(other) if other != f64::from(slot) => {
                Err(format!("port {port} is slot {slot}, and not {other}"))
            }
            _ => Ok(slot),
        }
    }

    pub fn channel(&self) -> Result<Channel, String> {
        let mask = self.text("mask");
        Ok(Channel {
            roc: self.integer("roc")?,
            slot: self.slot()?,
            channel: self.integer("channel")?,
            name: self.label("name")?,
            detector: self.label("detector")?,
            x: self.number("x")?,
            y: self.number("y")?,
            gain: self.number("gain")?.unwrap_or(1.0),
            offset_ns: self.number("offset_ns")?.unwrap_or(0.0),
            mask: match &*mask.to_lowercase() {
                "yes" | "y" | "true" | "x" | "1" => true,
                "no" | "n" | "false" | "" | "0" => false,
                _ => return Err(format!("`mask` is {mask:?}; use yes or no")),
            },
        })
    }
}
