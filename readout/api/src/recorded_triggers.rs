//! The file in which an `event-recorder` keeps each trigger's time and lines, and from which a replay takes
//! them. docs/formats.md describes it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};

/// The first line of version 1 of the file. Another version will have another heading.
pub const HEADING: &str = "trigger_ns,lines,flags,hits,event";

/// The name, without its extension, of an actor's file of triggers.
pub fn file_stem(actor: &str) -> String {
    format!("{actor}.triggers")
}

/// Lists an actor's files of triggers in a run's directory, in the order in which they were written.
pub fn files_of(run: &Path, actor: &str) -> Vec<PathBuf> {
    let stem = file_stem(actor);
    let later = (2_u32..).map(|part| format!("{stem}.{part}.csv"));
    let paths = std::iter::once(format!("{stem}.csv")).chain(later).map(|name| run.join(name));
    paths.take_while(|path| path.exists()).collect()
}

/// One row of the file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordedTrigger {
    /// When the trigger fired.
    pub trigger_ns: i64,
    /// The names of the lines that kept it, with spaces between.
    pub lines: String,
    /// The event's flags.
    pub flags: u32,
    /// The event's number of hits and its id. `None` if the recorder saw only events that were made from it.
    pub hits_and_id: Option<(u32, u64)>,
}

impl std::fmt::Display for RecordedTrigger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{},{},{},", self.trigger_ns, self.lines, self.flags)?;
        match self.hits_and_id {
            Some((hits, id)) => write!(f, "{hits},{id}"),
            None => write!(f, ","),
        }
    }
}

impl RecordedTrigger {
    fn parse(row: &str) -> Option<Self> {
        let [trigger_ns, lines, flags, hits, id] = Vec::from_iter(row.split(',')).try_into().ok()?;
        Some(Self {
            trigger_ns: trigger_ns.parse::<i64>().ok().filter(|time_ns| (0..1 << 62).contains(time_ns))?,
            lines: lines.to_owned(),
            flags: flags.parse().ok()?,
            hits_and_id: if id.is_empty() { None } else { Some((hits.parse().ok()?, id.parse().ok()?)) },
        })
    }
}

/// Reads files of triggers one after another, a row at a time.
pub struct TriggerReader {
    waiting: VecDeque<PathBuf>,
    current: Option<(PathBuf, Lines<BufReader<File>>)>,
    next: Option<RecordedTrigger>,
}

impl TriggerReader {
    /// Creates a reader. No file is opened yet.
    pub fn new(paths: &[PathBuf]) -> Self {
        Self { waiting: paths.iter().cloned().collect(), current: None, next: None }
    }

    /// Returns the next trigger, if it is before `until_ns`.
    pub fn next_before(&mut self, until_ns: i64) -> Result<Option<RecordedTrigger>, String> {
        while self.next.is_none() {
            let Some((path, lines)) = &mut self.current else {
                let Some(path) = self.waiting.pop_front() else { return Ok(None) };
                let lines =
                    open(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                self.current = Some((path, lines));
                continue;
            };
            let cannot_read = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", path.display());
            match lines.next().transpose().map_err(|error| cannot_read(&error))? {
                None => self.current = None,
                Some(row) => {
                    let trigger = RecordedTrigger::parse(&row);
                    self.next =
                        Some(trigger.ok_or_else(|| cannot_read(&format!("{row:.80?} is no trigger")))?);
                }
            }
        }
        Ok(self.next.take_if(|trigger| trigger.trigger_ns < until_ns))
    }
}

fn open(path: &Path) -> io::Result<Lines<BufReader<File>>> {
    let mut lines = BufReader::new(File::open(path)?).lines();
    match lines.next().transpose()? {
        Some(heading) if heading != HEADING => {
            Err(io::Error::other(format!("its heading is not `{HEADING}`")))
        }
        _ => Ok(lines),
    }
}
