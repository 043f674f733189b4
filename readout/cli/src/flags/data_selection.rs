//! The flags that choose a range of time and some channels: `--from`, `--to` and `--channels`.

use clap::Args;
use readout_appliance::config::{ConfigTable, config_table};
use readout_appliance::exit_codes::UsageError;
use readout_data::ChannelPattern;
use serde_json::json;

/// Each unit of time, with its number of digits in nanoseconds.
const UNITS: [(&str, usize); 5] = [("ns", 0), ("us", 3), ("µs", 3), ("ms", 6), ("s", 9)];

#[derive(Args)]
#[command(next_help_heading = "Part of the data")]
pub struct SelectionFlags {
    /// Start at this time on the crate's clock, such as 90s, 1.5ms or 65536ns. Files are not read up to there
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub from: Option<u64>,
    /// Stop before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub to: Option<u64>,
    /// Take only these FADC250 channels, each as ROC, ROC-SLOT or ROC-SLOT-CHANNEL. A part may be a range, as
    /// in 1-3-0..7
    #[arg(long, value_delimiter = ',', value_name = "CHANNEL,...", value_parser = parse_channels)]
    pub channels: Vec<String>,
}

/// Parses a time with its unit as nanoseconds. Decimal digits are taken exactly.
fn parse_time(text: &str) -> Result<u64, &'static str> {
    let parse = || {
        let text = text.trim();
        let (number, digits) =
            UNITS.iter().find_map(|(unit, digits)| Some((text.strip_suffix(unit)?, *digits)))?;
        let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
        let fraction = fraction.trim_end_matches('0');
        let is_valid = fraction.len() <= digits && number.contains(|digit: char| digit.is_ascii_digit());
        format!("{whole}{fraction:0<digits$}").parse().ok().filter(|&ns| is_valid && ns < 1 << 62)
    };
    let zero = (text.trim() == "0").then_some(0);
    parse().or(zero).ok_or("expected a time with its unit (s, ms, us or ns), such as 1.5s or 65536ns")
}

fn parse_channels(text: &str) -> Result<String, String> {
    text.parse().map(|_: ChannelPattern| text.to_owned())
}

impl SelectionFlags {
    pub fn has_range(&self) -> bool {
        self.from.or(self.to).is_some()
    }

    /// The settings with which a source of files reads only the frames in the range.
    pub fn source_settings(&self) -> Result<ConfigTable, UsageError> {
        if self.to.is_some_and(|to| to <= self.from.unwrap_or(0)) {
            return Err(UsageError("--to must be later than --from".to_owned()));
        }
        Ok(config_table(json!({ "from_ns": self.from, "to_ns": self.to })))
    }

    /// The settings with which a decoder keeps only the chosen hits of those frames.
    pub fn decoder_settings(&self) -> ConfigTable {
        let channels = Some(&self.channels).filter(|channels| !channels.is_empty());
        config_table(json!({ "from_ns": self.from, "to_ns": self.to, "channels": channels }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_exact_and_needs_its_unit() {
        let times = ["90s", "1.5 ms", ".25us", "65536ns", "0", "259200.000000001s"].map(parse_time);
        assert_eq!(times, [90_000_000_000, 1_500_000, 250, 65_536, 0, 259_200_000_000_001].map(Ok));
        for wrong in ["5", "1.5", "s", ".s", "-1s", "1.5ns", "1,5s", "1e3s", "5m", "99999999999s"] {
            assert!(parse_time(wrong).is_err(), "{wrong}");
        }
    }
}
