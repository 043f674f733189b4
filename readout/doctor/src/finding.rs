//! The result of one check of the host, with the changes or advice that would fix a problem.

use std::fmt;

use readout_console::strip_control_characters::one_line;

use crate::setting_change::Change;

/// How a check came out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing needs to change.
    Good,
    /// The check could not be made.
    Unknown,
    /// The graph will run, but may lose frames or time.
    Warning,
    /// The graph will not run.
    Failure,
}

/// The result of one check. It prints as one entry of the report of `readout doctor`.
pub struct Finding {
    /// How the check came out.
    pub verdict: Verdict,
    topic: &'static str,
    text: String,
    /// The changes that `--fix` would apply.
    pub changes: Vec<Change>,
    /// What the user must do by hand, where `--fix` cannot.
    advice: Option<String>,
}

impl Finding {
    pub(crate) fn new(verdict: Verdict, topic: &'static str, text: impl ToString) -> Self {
        Self { verdict, topic, text: text.to_string(), changes: Vec::new(), advice: None }
    }

    pub(crate) fn good(topic: &'static str, text: impl ToString) -> Self {
        Self::new(Verdict::Good, topic, text)
    }

    pub(crate) fn warning(topic: &'static str, text: impl ToString) -> Self {
        Self::new(Verdict::Warning, topic, text)
    }

    pub(crate) fn with_fix(self, changes: impl IntoIterator<Item = Change>) -> Self {
        Self { changes: changes.into_iter().collect(), ..self }
    }

    pub(crate) fn with_advice(self, advice: impl ToString) -> Self {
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
        if let Some(advice) = &self.advice {
            write!(f, "\n{:25}by hand: {}", "", one_line(advice))?;
        }
        Ok(())
    }
}
