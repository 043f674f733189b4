//! The CSV file of a histogram: its rows, and the sum of several such files.

use std::cmp::Ordering;
use std::fmt::{self, Write};

use readout_console::strip_control_characters::short_line;

use crate::is_name;

const HEADING: &str = "spectrum,low,high,count";
const Y_HEADING: &str = ",y_low,y_high";

/// One bin that is not empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BinRow<'a> {
    /// The name of the spectrum that the bin is in.
    pub spectrum: &'a str,
    /// The bin's lower and upper edge.
    pub x: [f64; 2],
    /// The edges on the second axis, if there is one.
    pub y: Option<[f64; 2]>,
    /// The number of entries, or the sum of their weights.
    pub count: f64,
}

impl fmt::Display for BinRow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { spectrum, x: [low, high], y, count } = self;
        write!(f, "{spectrum},{low},{high},{count}")?;
        y.map_or(Ok(()), |[low, high]| write!(f, ",{low},{high}"))
    }
}

/// Returns the text of a file.
pub fn write<'a>(has_y: bool, rows: impl IntoIterator<Item = BinRow<'a>>) -> String {
    let mut text = format!("{HEADING}{}\n", if has_y { Y_HEADING } else { "" });
    for row in rows {
        // Writing to a string cannot fail.
        let _ = writeln!(text, "{row}");
    }
    text
}

/// Parses the text of a file.
pub fn read(text: &str) -> Result<Vec<BinRow<'_>>, String> {
    let has_y = has_y(text)?;
    let parse = |line| {
        let (spectrum, numbers) = str::split_once(line, ',')?;
        let numbers: Vec<f64> =
            numbers.split(',').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let (&[low, high, count], y) = numbers.split_first_chunk()?;
        let is_valid =
            is_name(spectrum) && !spectrum.starts_with('-') && y.len() == if has_y { 2 } else { 0 };
        is_valid.then(|| BinRow { spectrum, x: [low, high], y: y.try_into().ok(), count })
    };
    let row = |line| parse(line).ok_or_else(|| format!("{:?} is no row of a histogram", short_line(line)));
    text.lines().skip(1).map(row).collect()
}

fn has_y(text: &str) -> Result<bool, String> {
    match text.lines().next().and_then(|heading| heading.strip_prefix(HEADING)) {
        Some("") => Ok(false),
        Some(Y_HEADING) => Ok(true),
        _ => Err("it is no histogram".to_owned()),
    }
}

/// Adds up histograms. Their bins must be the same wherever they overlap.
pub fn add(files: &[&str]) -> Result<String, String> {
    const DIFFERENT: &str = "the histograms have different axes";
    let mut axes = files.iter().map(|text| has_y(text)).collect::<Result<Vec<_>, _>>()?;
    axes.dedup();
    let [has_y] = axes[..] else { return Err(DIFFERENT.to_owned()) };
    let mut rows = files.iter().map(|text| read(text)).collect::<Result<Vec<_>, _>>()?.concat();
    // This is the order that each file has: the `sum` spectrum first, and then the channels by address.
    let rank = |row: &BinRow<'_>| {
        (row.spectrum != "sum", Vec::from_iter(row.spectrum.split('-').flat_map(str::parse::<u16>)))
    };
    rows.sort_by(|a, b| by_edges(a.x, b.x).then(by_edges(a.y.unwrap_or_default(), b.y.unwrap_or_default())));
    rows.sort_by_cached_key(|row| (rank(row), row.spectrum));
    for spectrum in rows.chunk_by(|a, b| a.spectrum == b.spectrum) {
        if !are_one_axis(spectrum.iter().map(|row| row.x))
            || !are_one_axis(spectrum.iter().flat_map(|row| row.y))
        {
            return Err(DIFFERENT.to_owned());
        }
    }
    let bins = rows.chunk_by(|a, b| (a.spectrum, a.x, a.y) == (b.spectrum, b.x, b.y));
    Ok(write(has_y, bins.map(|same| BinRow { count: same.iter().map(|row| row.count).sum(), ..same[0] })))
}

fn by_edges(a: [f64; 2], b: [f64; 2]) -> Ordering {
    a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1]))
}

/// Whether any two of the bins are either the same or apart.
fn are_one_axis(bins: impl Iterator<Item = [f64; 2]>) -> bool {
    let mut bins = Vec::from_iter(bins);
    bins.sort_by(|a, b| by_edges(*a, *b));
    bins.dedup();
    bins.is_sorted_by(|a, b| a[1] <= b[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn histograms_add_bin_by_bin_unless_their_bins_differ() {
        let one = "spectrum,low,high,count\nsum,0,32,1\n1-3-2,-inf,0,4\n1-3-10,32,64,2\n";
        let other = "spectrum,low,high,count\nsum,0,32,5\nsum,128,160,1\n1-3-10,0,32,7\n";
        let sum = "spectrum,low,high,count\nsum,0,32,6\nsum,128,160,1\n\
                   1-3-2,-inf,0,4\n1-3-10,0,32,7\n1-3-10,32,64,2\n";
        assert_eq!(add(&[one, other]).unwrap(), sum);
        assert!(add(&[one, "spectrum,low,high,count\nsum,16,32,1\n"]).is_err());
    }

    #[test]
    fn weights_on_two_axes_add_too() {
        let file = |rows: &str| format!("spectrum,low,high,count,y_low,y_high\n{rows}");
        let one = file("m,0,1,0.5,0,2\nm,0,1,1,2,inf\n");
        assert_eq!(add(&[&one, &file("m,0,1,0.25,0,2\n")]).unwrap(), file("m,0,1,0.75,0,2\nm,0,1,1,2,inf\n"));
        assert!(add(&[&one, &file("m,5,6,1,1,2\n")]).is_err());
        assert!(add(&[&one, "spectrum,low,high,count\n"]).is_err());
    }
}
