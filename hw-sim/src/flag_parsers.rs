//! Parsers of range-checked numbers, for the calorimeter's flags.

/// The highest rate that a flag may set.
pub const MAX_HZ: f64 = 1e7;

/// Returns a parser of one number from `low` to `high`.
pub fn within(low: f64, high: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| (low..=high).contains(number));
        number.ok_or_else(|| format!("expected a number from {low} to {high}"))
    }
}

/// Parses exactly `N` comma-separated numbers, each from `low` to `high`.
pub fn list<const N: usize>(text: &str, low: f64, high: f64) -> Option<[f64; N]> {
    text.split(',').map(within(low, high)).collect::<Result<Vec<_>, _>>().ok()?.try_into().ok()
}
