//! Makes sources that stop at the end, and whose data is merged, agree on their last run. Otherwise the part
//! of a run that one topic has already would be used without the part that another has yet to get.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use readout_api::Context;
use readout_runtime::{Run, lock};

/// Those of this process's sources that stop at the end, by name.
static SOURCES: Mutex<BTreeMap<String, Progress>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The number of the latest run or, if runs have none, their count. A merge pairs runs by that.
    run: u64,
    has_ended: bool,
}

pub struct LastRun {
    name: Arc<str>,
    merged_sources: Vec<String>,
}

impl LastRun {
    pub fn new(context: &Context) -> Self {
        lock(&SOURCES).insert(context.name.to_string(), Progress::default());
        Self { name: Arc::clone(&context.name), merged_sources: context.merged_sources.clone() }
    }

    /// Starts a run, unless another source has ended before it. If one has, this one ends too.
    pub fn try_start(&self, run: &Run) -> bool {
        let own = self.update(|own, others| {
            let run = run.number.map_or(own.run + 1, u64::from);
            match others.iter().any(|other| other.has_ended && other.run < run) {
                true => Progress { has_ended: true, ..own },
                false => Progress { run, ..own },
            }
        });
        !own.has_ended
    }

    /// Ends the source, unless another has started a later run.
    pub fn try_end(&self) -> bool {
        let end = |own: Progress, others: &[Progress]| Progress {
            has_ended: others.iter().all(|other| other.run <= own.run),
            ..own
        };
        self.update(end).has_ended
    }

    fn update(&self, change: impl FnOnce(Progress, &[Progress]) -> Progress) -> Progress {
        let mut sources = lock(&SOURCES);
        let others = Vec::from_iter(self.merged_sources.iter().filter_map(|name| sources.get(name).copied()));
        let own = sources.entry(self.name.to_string()).or_default();
        *own = change(*own, &others);
        *own
    }
}

#[cfg(test)]
mod tests {
    use readout_runtime::RunId;

    use super::*;

    fn pair(a: &str, b: &str) -> [LastRun; 2] {
        [(a, b), (b, a)].map(|(name, other)| {
            LastRun::new(&Context { merged_sources: vec![other.to_owned()], ..Context::detached(name) })
        })
    }

    fn run(number: Option<u32>) -> Run {
        Run { id: RunId::unique(), number, frame_ns: 1, under_way: false }
    }

    #[test]
    fn a_source_waits_for_a_run_that_the_other_has_started_and_starts_none_after_its_end() {
        let [a, b] = pair("a", "b");
        assert!(a.try_start(&run(None)) && b.try_start(&run(None)) && b.try_start(&run(None)));
        assert!(!a.try_end());
        assert!(a.try_start(&run(None)) && a.try_end());
        assert!(!b.try_start(&run(None)));
    }

    #[test]
    fn a_numbered_run_that_one_source_lacks_holds_up_neither() {
        let [a, b] = pair("c", "d");
        assert!(a.try_start(&run(Some(7))) && a.try_end());
        assert!(b.try_start(&run(Some(6))) && b.try_start(&run(Some(7))));
        assert!(!b.try_start(&run(Some(8))));
    }
}
