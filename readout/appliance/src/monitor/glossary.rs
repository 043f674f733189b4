//! What each counter means. The tables of docs/counters.md are the only list, and this reads them.

use std::sync::LazyLock;

static ENTRIES: LazyLock<Vec<Entry>> =
    LazyLock::new(|| include_str!("../../../../docs/counters.md").lines().flat_map(Entry::read).collect());

pub struct Entry {
    /// A dotted name. A part in capitals stands for any, as in `links.LINK.slices`.
    pub pattern: &'static str,
    pub meaning: String,
    /// What to do if it rises. A counter of ordinary work has none.
    pub advice: Option<String>,
}

impl Entry {
    /// One for each name in the first cell of a table's row.
    fn read(line: &'static str) -> Vec<Self> {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let ["", names, meaning, advice, ..] = cells[..] else { return Vec::new() };
        let advice = (!advice.is_empty()).then(|| plain(advice));
        let entry = |pattern| Self { pattern, meaning: plain(meaning), advice: advice.clone() };
        names.split('`').skip(1).step_by(2).map(entry).collect()
    }

    fn fits(&self, name: &str) -> bool {
        let parts = name.split('.');
        let own = self.pattern.split('.');
        parts.clone().count() == own.clone().count()
            && own.zip(parts).all(|(own, part)| own == part || is_variable(own))
    }
}

pub fn is_variable(part: &str) -> bool {
    part.starts_with(|first: char| first.is_ascii_uppercase())
}

/// The entry for a counter.
pub fn find(name: &str) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| entry.fits(name))
}

/// Markdown with each link cut down to its words.
fn plain(markdown: &str) -> String {
    let mut pieces = markdown.split("](");
    let first = pieces.next().into_iter();
    let rest = pieces.map(|piece| piece.split_once(')').map_or(piece, |(_, after)| after));
    first.chain(rest).collect::<String>().replace('[', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_defines_each_name_in_it() {
        let [a, b] = &Entry::read("| `a.X.b`, `c` | see [this](x.md#y) (or [that](z.md)) | wait |")[..]
        else {
            panic!("there should be two");
        };
        assert_eq!((&*a.meaning, b.pattern, b.advice.as_deref()), ("see this (or that)", "c", Some("wait")));
        assert_eq!(
            ["a.1-2.b", "a.b", "a.1.c", "a.1.b.c"].map(|name| a.fits(name)),
            [true, false, false, false]
        );
        assert!(Entry::read("| `c` | work |")[0].advice.is_none() && Entry::read("`c` is text").is_empty());
    }

    #[test]
    fn no_counter_is_defined_twice_or_by_half_its_name() {
        for entry in ENTRIES.iter() {
            assert!(
                entry.pattern.split('.').all(|part| !part.is_empty() && part != "*"),
                "{}",
                entry.pattern
            );
            assert_eq!(
                ENTRIES.iter().filter(|other| other.fits(entry.pattern)).count(),
                1,
                "{}",
                entry.pattern
            );
        }
    }
}
