//! The part of an observation that is to be imaged.

use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;
use jiff::civil::DateTime;

use super::Stokes;

/// Modified Julian date 0.
const MJD_ZERO: DateTime = DateTime::constant(1858, 11, 17, 0, 0, 0, 0);

/// Which samples of a file are wanted.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The Stokes parameter or correlation.
    pub stokes: Stokes,
    /// A source's name or number. Without one, the file must have only one source.
    pub field: Option<String>,
    /// The channels, counted from 0 through all the IFs.
    pub channels: Option<RangeInclusive<usize>>,
    /// The modified Julian dates.
    pub mjd: Range<f64>,
}

/// Parses `FIRST-LAST`, or one channel's number.
pub fn parse_channels(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once(['-', '~']).unwrap_or((text, text));
    match [first, last].map(|number| number.trim().parse()) {
        [Ok(first), Ok(last)] if first <= last => Ok(first..=last),
        _ => Err(format!("`{text}` is not a channel's number or a rising range, such as 0-63")),
    }
}

/// Parses a time as a modified Julian date. One with no offset is in UTC.
pub fn parse_time(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let with_offset = text.parse::<Timestamp>().map(|time| jiff::tz::Offset::UTC.to_datetime(time));
    let time = with_offset.or_else(|_| text.parse());
    time.map(mjd_of).map_err(|_| format!("`{text}` is not a time, such as 2024-03-01T01:30:00"))
}

pub(super) fn mjd_of(time: DateTime) -> f64 {
    time.duration_since(MJD_ZERO).as_secs_f64() / 86_400.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_channels_are_read_as_they_are_typed() {
        for text in
            ["2023-02-25T06:00:00", " 2023-02-25 06:00", "2023-02-25T06:00Z", "2023-02-25T14:00+08:00"]
        {
            assert_eq!(parse_time(text), Ok(60_000.25), "{text}");
        }
        assert_eq!(parse_time("2023-02-25"), Ok(60_000.0));
        assert!(["06:00", "60000.25", "25/02/2023"].iter().all(|text| parse_time(text).is_err()));
        assert_eq!(["3", "0 - 63", "4~9"].map(parse_channels), [Ok(3..=3), Ok(0..=63), Ok(4..=9)]);
        assert!(["", "9-4", "-4", "1,2"].iter().all(|text| parse_channels(text).is_err()));
    }
}
