//! The flags that several commands share, with their parsers and error messages.

mod data_selection;
mod input_source;
mod table_output;

use std::time::Duration;

use readout_appliance::config::ConfigError;
use readout_appliance::exit_codes::UsageError;

pub use self::data_selection::SelectionFlags;
pub use self::input_source::SourceFlags;
pub use self::table_output::TableFlags;

/// Rewords a configuration error to name the flag that caused it, for a graph that was built from flags.
pub fn fault_as_flag_error(fault: ConfigError) -> UsageError {
    let flag = match fault.path.last().map_or("", String::as_str) {
        "listen" | "files" => "the source".to_owned(),
        "path" => "the output file".to_owned(),
        "directory" => "--record".to_owned(),
        key => format!("--{}", key.replace('_', "-")),
    };
    UsageError(format!("{flag}: {}", fault.why))
}

/// Parses a flag that gives a time of 0.1 to 600 seconds.
pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected from 0.1 to 600 seconds")
}
