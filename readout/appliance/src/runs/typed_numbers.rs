//! Reads the numbers that an operator types. A text that could mean two numbers is refused.

/// The highest count that a floating-point number, and so any reader of JSON, holds exactly.
const MAX_COUNT: f64 = (1_u64 << 53) as f64;

/// Reads a finite number, with a point or a comma before its decimals. An error completes "`TEXT` ...".
pub fn parse_decimal(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let number = text.replacen(',', ".", 1).parse().ok().filter(|number: &f64| number.is_finite());
    let number = number.ok_or_else(|| format!("`{text}` is not a number, such as 2.5"))?;
    if let Some((whole, decimals)) = text.split_once(',')
        && decimals.len() == 3
        && !whole.trim_start_matches(['+', '-', '0']).is_empty()
    {
        return Err(format!(
            "`{text}` could mean {whole}{decimals} or {whole}.{decimals}; type one of those"
        ));
    }
    Ok(number)
}

/// Reads a whole number above 0, such as `100000` or `2.5e6`.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let text = text.trim();
    // `1.000` is a thousand to some, so a point is allowed only with an exponent.
    let is_plain = text.contains(['e', 'E']) || !text.contains('.');
    let is_count = |count: &f64| is_plain && count.fract() == 0.0 && (1.0..=MAX_COUNT).contains(count);
    let count = text.parse().ok().filter(is_count).map(|count| count as u64);
    count.ok_or_else(|| {
        format!("`{text}` is not a whole number above 0 in digits alone, such as 100000 or 1e5")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_is_read_rightly_or_refused() {
        for (text, number) in
            [("2.5", 2.5), (" 3,0 ", 3.0), ("0,125", 0.125), ("1.000", 1.0), ("-1e2", -100.0)]
        {
            assert_eq!(parse_decimal(text), Ok(number));
        }
        for text in
            ["2 5", "1,000", "-2,500", "1,000.5", "1,2,3", "2.5 GeV", "inf", "NaN", "1e999", "0x10", ""]
        {
            assert!(parse_decimal(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_count_is_read_rightly_or_refused() {
        for (text, count) in [("4000", 4000), (" 1e5", 100_000), ("2.5E6", 2_500_000)] {
            assert_eq!(parse_count(text), Ok(count));
        }
        for text in ["1,000", "1.000", "1 000", "2 5", "0", "-5", "1.5e0", "1e30", "10k", "inf", ""] {
            assert!(parse_count(text).is_err(), "{text}");
        }
    }
}
