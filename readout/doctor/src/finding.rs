//! What one check came to.

use std::fmt;

use readout_console::sanitize::one_line;

use super::Change;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Good,
    /// It could not be checked.
    Unknown,
    /// The graph will run, but may lose frames or time.
    Warning,
    /// The graph will not run.
    Failure,
}

pub struct Finding {
    pub verdict: Verdict,
    topic: &'static str,
    text: String,
    /// What `--fix` would do.
    pub changes: Vec<Change>,
    /// What only a person can.
    advice: Option<String>,
}

impl Finding {
    pub fn new(verdict: Verdict, topic: &'static str, text: impl ToString) -> Self {
        Self { verdict, topic, text: text.to_string(), changes: Vec::new(), advice: None }
    }

    pub fn good(topic: &'static str, text: impl ToString) -> Self {
        Self::new(Verdict::Good, topic, text)
    }

    pub fn warning(topic: &'static str, text: impl ToString) -> Self {
        Self::new(Verdict::Warning, topic, text)
    }

    pub fn fixed_by(self, changes: impl IntoIterator<Item = Change>) -> Self {
        Self { changes: changes.into_iter().collect(), ..self }
    }

    pub fn advising(self, advice: impl ToString) -> Self {
        Self { advice: Some(advice.to_string()), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Good => "ok",
            Verdict::Unknown => "unknown",
            Verdict::Warning => "warning",
            Verdict::Failure => "FAILED",
        };
        write!(f, "{verdict:9}{:16}{}", self.topic, one_line(&self.text))?;
        for change in &self.changes {
            write!(f, "\n{:25}--fix runs: {change}", "")?;
        }
        self.advice.iter().try_for_each(|advice| write!(f, "\n{:25}by hand: {}", "", one_line(advice)))
    }
}
