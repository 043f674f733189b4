//! Finds the name that a misspelt one was meant to be.

/// The valid name that is closest to a misspelt one. It displays as "; did you mean `NAME`?", or as nothing.
pub struct Nearest<'a>(pub Option<&'a str>);

/// Returns the one of `names` that `name` is a likely slip for. If none is, or if several are equally likely,
/// there is no suggestion.
pub fn nearest<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Nearest<'a> {
    let mut ranked: Vec<_> = names.filter_map(|other| Some((distance(name, other)?, other))).collect();
    ranked.sort_unstable();
    ranked.dedup();
    Nearest(match ranked[..] {
        [(first, _), (second, _), ..] if first == second => None,
        _ => ranked.first().map(|(_, other)| *other),
    })
}

/// The distance of a name that has words added or left out, as `window` has from `window_ns`. It ranks after
/// any slip in single letters.
const WHOLE_WORDS: usize = 3;

/// Returns how far `typed` is from `valid`, or `None` if it is too far to be a slip. Case and separators are
/// ignored.
fn distance(typed: &str, valid: &str) -> Option<usize> {
    let typed_words = words(typed);
    let valid_words = words(valid);
    let has = |words: &[String], word: &str| words.iter().any(|other| other == word);
    let is_opposite = |a, b| has(&typed_words, a) && has(&valid_words, b);
    if is_opposite("min", "max") || is_opposite("max", "min") {
        return None;
    }
    let letters = [typed_words.concat(), valid_words.concat()];
    let lengths = letters.each_ref().map(|letters| letters.chars().count());
    let allowed_slips = match lengths[0].max(lengths[1]) {
        0..3 => 0,
        3..8 => 1,
        _ => 2,
    };
    if lengths[0].abs_diff(lengths[1]) <= allowed_slips {
        let slips = strsim::osa_distance(&letters[0], &letters[1]);
        if slips <= allowed_slips {
            return Some(slips);
        }
    }
    let is_part = |part: &[String], whole: &[String]| {
        part.concat().len() >= 4 && whole.len() == part.len() + 1 && part.iter().all(|word| has(whole, word))
    };
    let is_abbreviation = lengths[0] >= 4 && letters[1].starts_with(&letters[0]);
    let has_added_word = typed_words.starts_with(&valid_words) && is_part(&valid_words, &typed_words);
    (is_abbreviation || has_added_word || is_part(&typed_words, &valid_words)).then_some(WHOLE_WORDS)
}

fn words(name: &str) -> Vec<String> {
    name.split(['_', '-', ' ']).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

impl std::fmt::Display for Nearest<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.map_or(Ok(()), |name| write!(f, "; did you mean `{name}`?"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: &str = "min_hits window_ns max_span_ns mode inputs engine core replicas fadc-decoder raw \
                         x y hit-table event-table energy_gev charge ecal hcal";

    #[test]
    fn a_slip_is_corrected() {
        for (typed, meant) in [
            ("MinHits", "min_hits"),
            ("min-hits", "min_hits"),
            ("min_hist", "min_hits"),
            ("window", "window_ns"),
            ("window_us", "window_ns"),
            ("windwo_sn", "window_ns"),
            ("decoder", "fadc-decoder"),
            ("energy", "energy_gev"),
            ("charge_sum", "charge"),
            ("repl", "replicas"),
            ("cores", "core"),
            ("X", "x"),
        ] {
            assert_eq!(nearest(typed, NAMES.split(' ')).0, Some(meant), "{typed}");
        }
    }

    #[test]
    fn another_word_an_opposite_or_a_tie_gets_no_suggestion() {
        for typed in
            ["threshold", "colour", "runs", "name", "z", "", "4", "max_hits", "min_span_ns", "table", "fcal"]
        {
            assert_eq!(nearest(typed, NAMES.split(' ')).0, None, "{typed}");
        }
    }
}
