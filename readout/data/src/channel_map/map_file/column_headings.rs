//! Interprets a channel map's heading: the line that names its columns.

use super::split_line::{Separator, remark_text};

const COLUMNS: [&str; 12] =
    ["roc", "slot", "port", "channel", "name", "detector", "x", "y", "gain", "offset_ns", "mask", "comment"];
pub const NUMERIC_COLUMNS: [&str; 8] = ["roc", "slot", "port", "channel", "x", "y", "gain", "offset_ns"];

/// The other names that each column may have, after any words in [`QUALIFIERS`] and [`UNITS`] are removed.
const SYNONYMS: [(&str, &[&str]); 9] = [
    ("roc", &["roc", "crate", "rocid", "crateid"]),
    ("slot", &["slot"]),
    ("port", &["port"]),
    ("channel", &["channel", "chan", "chn", "ch"]),
    ("x", &["x", "column", "col", "ix", "xpos", "posx"]),
    ("y", &["y", "row", "iy", "ypos", "posy"]),
    ("name", &["label"]),
    ("detector", &["detector", "det", "subdetector", "detector_name"]),
    ("comment", &["comments", "note", "notes", "remark", "remarks", "description"]),
];
const QUALIFIERS: [&str; 13] =
    ["id", "no", "nr", "num", "number", "vme", "vtp", "payload", "fadc", "fadc250", "adc", "pos", "position"];
const UNITS: [&str; 3] = ["mm", "cm", "m"];

/// The optional columns that affect results, each with words that hint that a heading means that column. The
/// words are not accepted as synonyms, because the unit, sign or meaning of such a column is unknown.
const OPTIONAL_COLUMNS: [(&str, &[&str]); 3] = [
    ("gain", &["g", "gn", "cal", "calib", "calibration", "scale", "factor", "coeff", "coefficient", "corr"]),
    ("offset_ns", &["ns", "t0", "dt", "toff", "tshift", "time", "timing", "delay", "shift", "skew"]),
    (
        "mask",
        &[
            "on", "off", "ok", "good", "bad", "dead", "hot", "use", "used", "active", "status", "enable",
            "enabled", "disable", "disabled", "exclude", "excluded", "ignore", "skip",
        ],
    ),
];

/// Splits a column's name into lower-case words: `Offset (ns)` gives `offset` and `ns`.
fn words(heading: &str) -> impl Iterator<Item = String> {
    let words = heading.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// Returns the standard column that `heading` can stand for, with a rank that is 0 for an exact match. If
/// several headings stand for the same column, the one with the lowest rank is used.
fn column_for(heading: &str) -> Option<(u8, &'static str)> {
    let mut words: Vec<_> = words(heading).collect();
    let exact = words.join("_");
    words.retain(|word| !QUALIFIERS.contains(&&**word) && !UNITS.contains(&&**word));
    let bare = words.join("_");
    let synonym = || SYNONYMS.iter().find(|(_, others)| others.contains(&&*bare)).map(|(column, _)| *column);
    match &*exact {
        "column" => Some((1, "x")),
        "row" => Some((1, "y")),
        _ => match COLUMNS.into_iter().find(|column| *column == exact) {
            Some(column) => Some((0, column)),
            None => Some((2, synonym()?)),
        },
    }
}

/// Whether a name is a misspelling of `column`, or contains one of the `hints` that suggest that column.
fn resembles(heading: &str, column: &str, hints: &[&str]) -> bool {
    let stem = column.trim_end_matches("_ns");
    let joined: String = words(heading).collect();
    let is_near = |word: &str, right: &str| strsim::damerau_levenshtein(word, right) <= right.len() / 3;
    joined.contains(stem)
        || is_near(&joined, &column.replace('_', ""))
        || words(heading).any(|word| is_near(&word, stem) || hints.contains(&&*word))
}

/// The column names in one line, and what each stands for.
#[derive(Clone)]
pub struct Heading {
    /// The names as the file spells them.
    names: Vec<String>,
    /// For each name, the standard column that it stands for. `None` for an extra column of the user's.
    columns: Vec<Option<&'static str>>,
}

impl Heading {
    /// Returns each way to read `line` as a heading with at least three known columns.
    pub fn candidates(line: &str) -> impl Iterator<Item = (Separator, Self)> {
        let unmarked = remark_text(line).filter(|_| !line.trim_start().starts_with('"')).unwrap_or(line);
        let unlabelled = remark_text(line).and_then(|text| text.split_once(':')).map(|(_, rest)| rest);
        Separator::ALL.into_iter().flat_map(move |separator| {
            // Keep a leading `#` unless spaces separate the cells: it may be the heading of a column of row
            // numbers.
            let full_text = if separator == Separator::Spaces { unmarked } else { line };
            let headings =
                [full_text].into_iter().chain(unlabelled).map(move |text| Self::new(text, separator));
            headings.filter(|heading| heading.known_columns() >= 3).map(move |heading| (separator, heading))
        })
    }

    fn new(text: &str, separator: Separator) -> Self {
        let mut names: Vec<String> = Vec::new();
        for name in separator.split(text) {
            let is_unit = separator == Separator::Spaces && name.starts_with(['(', '[']);
            match names.last_mut().filter(|_| is_unit) {
                Some(last) => *last += &name,
                None => names.push(name),
            }
        }
        let ranked_columns: Vec<_> = names.iter().map(|name| column_for(name)).collect();
        let mut best_ranks = [u8::MAX; COLUMNS.len()];
        let index_of = |column| COLUMNS.iter().position(|other| *other == column).unwrap_or(0);
        for &(rank, column) in ranked_columns.iter().flatten() {
            best_ranks[index_of(column)] = best_ranks[index_of(column)].min(rank);
        }
        let given = |(rank, column)| (rank == best_ranks[index_of(column)]).then_some(column);
        Self {
            names,
            columns: ranked_columns.into_iter().map(|column_for| column_for.and_then(given)).collect(),
        }
    }

    pub fn columns(&self) -> impl Iterator<Item = Option<&'static str>> {
        self.columns.iter().copied()
    }

    fn has(&self, column: &str) -> bool {
        self.columns.contains(&Some(column))
    }

    /// How many of the standard [`COLUMNS`] the heading names.
    pub fn known_columns(&self) -> usize {
        COLUMNS.iter().filter(|column| self.has(column)).count()
    }

    /// Returns the first required column that the heading lacks.
    pub fn missing_column(&self) -> Option<&'static str> {
        let is_given = |column| self.has(column) || column == "slot" && self.has("port");
        ["roc", "slot", "channel", "x", "y"].into_iter().find(|&column| !is_given(column))
    }

    /// The index of the first column that has a name.
    pub fn first_column(&self) -> usize {
        self.names.iter().position(|name| !name.is_empty()).unwrap_or(0)
    }

    /// The number of columns, up to the last that has a name.
    pub fn width(&self) -> usize {
        self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn ends_with_comment(&self) -> bool {
        self.columns.last() == Some(&Some("comment"))
    }

    /// Whether a row has exactly one cell for each column. Even an extra empty cell is refused, because a
    /// decimal comma may have shifted the cells by one.
    pub fn fits(&self, cells: &[String]) -> bool {
        let width = self.width();
        (width..=self.names.len()).contains(&cells.len()) && cells[width..].iter().all(String::is_empty)
    }

    /// Whether the line made of `cells` is a repeat of this heading.
    pub fn is_repeated_by(&self, cells: &[String]) -> bool {
        self.names == cells
    }

    /// Whether `other` is a complete heading of the same width that gives the columns different meanings.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let width = self.width();
        other.missing_column().is_none()
            && other.width() == width
            && other.columns[..width] != self.columns[..width]
    }

    /// Fails if the heading is incomplete or ambiguous. Returns the names of the extra, ignored columns.
    pub fn check<'a>(&self, rows: impl Iterator<Item = &'a [String]> + Clone) -> Result<Vec<String>, String> {
        if let Some(column) = self.missing_column() {
            return Err(format!("the column `{column}` is missing"));
        }
        let names_of = |column| {
            self.names
                .iter()
                .zip(self.columns())
                .filter(move |(_, given)| *given == Some(column))
                .map(|both| both.0)
        };
        for column in COLUMNS.into_iter().filter(|column| *column != "comment") {
            if let [first, second, ..] = Vec::from_iter(names_of(column))[..] {
                return Err(format!("`{first}` and `{second}` could both be `{column}`; rename one"));
            }
        }
        let unit = |column| {
            let name = names_of(column).next()?;
            Some((name, words(name).find(|word| UNITS.contains(&&**word))?))
        };
        if let Some(((x, _), (y, _))) = unit("x").zip(unit("y")).filter(|(x, y)| x.1 != y.1) {
            return Err(format!("`{x}` and `{y}` have different units"));
        }

        let is_relative = |name: &&String| name.contains('%') || words(name).any(|word| word == "percent");
        if let Some(name) = names_of("gain").find(is_relative) {
            return Err(format!(
                "`{name}` is in percent; give `gain` as a factor, with 1 for the nominal gain"
            ));
        }

        // An unknown heading may be a misnamed optional column, such as `gian` for `gain`. That is an error,
        // because the real column would silently take its default.
        let absent = OPTIONAL_COLUMNS.into_iter().filter(|(column, _)| !self.has(column));
        let mut ignored = Vec::new();
        for index in (0..self.width()).filter(|&index| self.columns[index].is_none()) {
            let name = &self.names[index];
            let cells = rows.clone().filter_map(|cells| cells.get(index)).filter(|cell| !cell.is_empty());
            if !name.is_empty() {
                if let Some((column, _)) =
                    absent.clone().find(|(column, hints)| resembles(name, column, hints))
                {
                    return Err(format!(
                        "unknown column `{name}`; did you mean `{column}`? If not, add that column too"
                    ));
                }
                ignored.push(name.clone());
            } else if absent.clone().next().is_some() && !is_empty_or_index(index, cells) {
                return Err(format!("column {} has no heading; give it one", index + 1));
            }
        }
        Ok(ignored)
    }
}

/// Whether a column is empty, or is a first column of rising row numbers, such as pandas and R write.
fn is_empty_or_index<'a>(index: usize, cells: impl Iterator<Item = &'a String>) -> bool {
    let numbers: Option<Vec<u32>> = cells.map(|cell| cell.parse().ok()).collect();
    numbers.is_some_and(|numbers| numbers.is_empty() || index == 0 && numbers.is_sorted_by(|a, b| a < b))
}
