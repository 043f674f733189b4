//! Parses and writes a channel map as text. It accepts many separators and styles: see docs/detector.md.

use std::cmp::Reverse;

use super::MapFile;
use super::column_headings::{Heading, NUMERIC_COLUMNS};
use super::row::{Row, check_decimal_marks};
use super::split_line::{Separator, remark_text};
use crate::channel_map::{Channel, ChannelMap, MAX_CHANNELS};

const TITLE: &str = "readout channel map version ";
const VERSION: u32 = 1;

/// The heading must be within this many lines of the start, not counting blank lines.
const MAX_LINES_TO_HEADING: usize = 200;
pub const NO_HEADING: &str = "no line names the columns; put a heading such as `roc,slot,channel,x,y` above \
                              the rows, with the names in the order of your columns";

/// A spreadsheet reads a cell that starts with one of these as a formula, unless it has `'` in front.
const FORMULA_PREFIXES: [char; 5] = ['=', '+', '-', '@', '\''];

/// A line's number, counted from 1, and its text.
type Line<'a> = (usize, &'a str);

/// A line's number and its cells.
type SplitLine = (usize, Vec<String>);

impl MapFile {
    /// Parses the text of a channel map. Returns `None` if no line names the columns.
    pub(super) fn parse(text: &str) -> Option<Result<Self, String>> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = (1..).zip(text.lines()).filter(|(_, line)| line.contains(char::is_alphanumeric));
        let lines: Vec<Line<'_>> = lines.collect();
        Some(Layout::find(&lines[..lines.len().min(MAX_LINES_TO_HEADING)])?.read(&lines))
    }
}

impl ChannelMap {
    /// Formats the channel map as CSV.
    pub fn to_csv(&self) -> Result<Vec<u8>, csv::Error> {
        let has_detectors = self.channels.iter().any(|channel| !channel.detector.is_empty());
        let last = if has_detectors { ",detector" } else { "" };
        let title = format!("# {TITLE}{VERSION}\nroc,slot,channel,name,x,y,gain,offset_ns,mask{last}\n");
        let mut writer = csv::Writer::from_writer(title.into_bytes());
        let label =
            |text: &str| format!("{}{text}", if text.starts_with(FORMULA_PREFIXES) { "'" } else { "" });
        for Channel { roc, slot, channel, name, detector, x, y, gain, offset_ns, mask } in &self.channels {
            let mask = if *mask { "yes" } else { "no" };
            let detector = Vec::from_iter(has_detectors.then(|| label(detector)));
            writer.serialize((roc, slot, channel, label(name), x, y, gain, offset_ns, mask, detector))?;
        }
        writer.into_inner().map_err(|error| error.into_error().into())
    }
}

/// Which line of a file is the heading, and what separates the cells of its rows.
struct Layout {
    line: usize,
    heading: Heading,
    /// Whether the heading is written as a comment, such as `# roc slot channel x y`.
    is_remark: bool,
    separator: Separator,
}

impl Layout {
    /// Finds the heading line and the separator. A title or a comment may also mention column names, so the
    /// candidate that fits the most rows is chosen.
    fn find(lines: &[Line<'_>]) -> Option<Self> {
        let mut layouts = Vec::new();
        for &(line, text) in lines {
            let is_remark = remark_text(text).is_some();
            for (heading_separator, heading) in Heading::candidates(text) {
                // A heading that is written as a comment may use a different separator from the rows.
                let others =
                    Separator::ALL.into_iter().filter(|&other| is_remark && other != heading_separator);
                let layout = |separator| Self { line, heading: heading.clone(), is_remark, separator };
                layouts.extend([heading_separator].into_iter().chain(others).map(layout));
            }
        }
        layouts.into_iter().min_by_key(|layout| {
            let below =
                lines.iter().filter(|&&(line, text)| line > layout.line && remark_text(text).is_none());
            let fitting = below.filter(|(_, text)| layout.looks_like_row(&layout.split(text))).count();
            Reverse((
                layout.heading.missing_column().is_none(),
                fitting,
                !layout.is_remark,
                layout.heading.known_columns(),
            ))
        })
    }

    /// Splits a line into cells. If spaces separate the cells, a comment at the end of the line is dropped.
    fn split(&self, text: &str) -> Vec<String> {
        let mut cells = self.separator.split(text);
        if self.separator == Separator::Spaces {
            let width = self.heading.width();
            let begins_remark = |(index, cell): (usize, &String)| {
                index > 0 && (cell == "#" || index >= width && remark_text(cell).is_some())
            };
            cells.truncate(cells.iter().enumerate().position(begins_remark).unwrap_or(cells.len()));
            // If the last column is `comment`, its text may be any number of words, so they count as one
            // cell.
            if self.heading.ends_with_comment() && cells.len() + 1 >= width {
                cells.resize(width, String::new());
            }
        }
        cells
    }

    fn looks_like_row(&self, cells: &[String]) -> bool {
        self.heading.fits(cells) && cells.iter().any(|cell| is_number(cell))
    }

    /// Reads the rows below the heading.
    fn read(&self, lines: &[Line<'_>]) -> Result<MapFile, String> {
        self.check_other_lines(lines)?;
        let below = lines.iter().filter(|(line, _)| *line > self.line);
        let (remarks, data_lines): (Vec<SplitLine>, Vec<SplitLine>) = below
            .map(|&(line, text)| (line, self.split(text)))
            .filter(|(_, cells)| !self.heading.is_repeated_by(cells))
            .partition(|(_, cells)| self.remark_cell(cells).is_some());
        let ignored = self.heading.check(data_lines.iter().map(|(_, cells)| &cells[..]));
        let ignored = ignored.map_err(|why| format!("line {}: {why}", self.line))?;
        self.check_remarks(&remarks, &data_lines)?;

        let rows = data_lines.into_iter().take(MAX_CHANNELS + 1).map(|split_line| self.row(split_line));
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        check_decimal_marks(&rows, self.separator)?;
        let channels =
            rows.iter().map(|row| row.channel().map_err(|why| format!("line {}: {why}", row.line)));
        let channel_map = ChannelMap::new(channels.collect::<Result<_, _>>()?).map_err(|(index, why)| {
            rows.get(index).map_or(why.clone(), |row| format!("line {}: {why}", row.line))
        })?;
        Ok(MapFile { channel_map, ignored })
    }

    fn row(&self, (line, cells): SplitLine) -> Result<Row, String> {
        if self.heading.fits(&cells) {
            return Ok(Row::new(line, &self.heading, cells));
        }
        let width = self.heading.width();
        let hint = match self.separator {
            Separator::Spaces => {
                "; between spaces, text with a space needs quotes, and an empty cell is \"\""
            }
            Separator::Character(_) if cells.len() > width => "; every column needs a heading",
            Separator::Character(_) => "",
        };
        Err(format!("line {line} has {} cells, and the heading has {width}{hint}", cells.len()))
    }

    /// Fails if the title gives an unsupported format version, if a data row lies above the heading (where it
    /// would be skipped), or if a second heading names the columns in another order.
    fn check_other_lines(&self, lines: &[Line<'_>]) -> Result<(), String> {
        let heading = self.line;
        for &(line, text) in lines {
            if line < heading {
                check_title(text)?;
                let cells = self.split(text);
                let is_in_use = self.remark_cell(&cells).is_none();
                if is_in_use && self.row((line, cells)).is_ok_and(|row| row.channel().is_ok()) {
                    return Err(format!(
                        "line {line} is a row, but the heading is below it, in line {heading}"
                    ));
                }
            }
            let is_conflicting_heading =
                || Heading::candidates(text).any(|(_, other)| self.heading.conflicts_with(&other));
            if self.is_remark && line != heading && remark_text(text).is_some() && is_conflicting_heading() {
                return Err(format!(
                    "lines {heading} and {line} name the columns in different orders; delete the wrong one"
                ));
            }
        }
        Ok(())
    }

    /// If the line is a comment, returns the cell that starts with the comment marker. That need not be the
    /// first cell, because columns with no heading may come before the table.
    fn remark_cell<'a>(&self, cells: &'a [String]) -> Option<&'a str> {
        let first = cells.iter().take(self.heading.first_column() + 1).find(|cell| !cell.is_empty())?;
        remark_text(first).map(|_| first.as_str())
    }

    /// Fails on a line that looks like a comment but could also be a data row that is meant to be read.
    fn check_remarks(&self, remarks: &[SplitLine], data_lines: &[SplitLine]) -> Result<(), String> {
        let first = self.heading.first_column();
        let column = self.heading.columns().nth(first).flatten();
        let is_numeric = column.is_some_and(|column| NUMERIC_COLUMNS.contains(&column));
        let are_names_numbers = !data_lines.is_empty()
            && data_lines.iter().all(|(_, cells)| cells.get(first).is_some_and(|cell| is_number(cell)));
        for (line, cells) in remarks.iter().filter(|(_, cells)| self.looks_like_row(cells)) {
            let Some(cell) = self.remark_cell(cells).filter(|cell| *cell == cells[first]) else { continue };
            if is_spreadsheet_error(cell, is_numeric) {
                let column = column.unwrap_or("the first column");
                return Err(format!("line {line}: `{column}` is {cell:?}, which is a spreadsheet's error"));
            }
            let could_be_text = match cell.strip_prefix('#') {
                Some(rest) => data_lines.is_empty() || is_number(rest) && !are_names_numbers,
                None => !cell.starts_with("//"),
            };
            if could_be_text && !is_numeric {
                return Err(format!(
                    "line {line} begins with `{cell}`, which could be a name or a row that is commented \
                     out; write `'{cell}` for a name, or put `# ` before the row"
                ));
            }
        }
        Ok(())
    }
}

fn is_number(cell: &str) -> bool {
    cell.parse::<f64>().is_ok()
}

/// Whether the cell is a spreadsheet's error value, such as `#N/A` or `#BEZUG!`. In a column of text, `#`
/// followed only by capitals is taken for a channel's name instead.
fn is_spreadsheet_error(cell: &str, is_numeric: bool) -> bool {
    cell.starts_with('#')
        && cell.contains(char::is_uppercase)
        && cell.chars().all(|letter| letter.is_uppercase() || "#/0!?¡¿".contains(letter))
        && (is_numeric || cell.contains(['/', '!', '?']) || cell == "#NV")
}

/// Fails if the line is a title that gives a version of the format other than this program's.
fn check_title(title: &str) -> Result<(), String> {
    let lower = title.to_lowercase();
    let version =
        lower.split_once(TITLE).and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
    match version {
        Some(version) if version.parse() != Ok(VERSION) => {
            Err(format!("it has version {version}, and this program reads {VERSION}"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests;
