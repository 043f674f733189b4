//! Lists every path through an automaton, to number its event finders and to refuse paths that deliver the
//! same data twice.

use std::collections::BTreeMap;

use readout_api::SettingError;
use readout_api::lineage::{Lineage, Origin};

use super::{Automaton, PlannedFunction};

/// One transition of a path.
#[derive(Clone)]
struct PathStep {
    /// The functions up to this step, with the event states that were selected between them. Paths with equal
    /// chains carry the same data.
    chain: String,
    planned: PlannedFunction,
    /// The state of the events that this step passes on. `None` if it passes on all of them.
    event_state: Option<String>,
}

#[derive(Clone, Default)]
struct Path {
    /// The path's functions and states, in the format of [`Header::path`](crate::packet::Header::path).
    hops: String,
    steps: Vec<PathStep>,
}

#[derive(Clone)]
pub struct Paths {
    /// The paths that end in each state.
    by_last_state: BTreeMap<String, Vec<Path>>,
    /// The series of event ids, counted from 0, of each function that makes events. The key is the hops
    /// before the function, followed by the function's name.
    pub series: BTreeMap<String, u64>,
}

impl Paths {
    pub fn new(automaton: &Automaton, planned_functions: &BTreeMap<&str, PlannedFunction>) -> Self {
        let mut by_last_state = BTreeMap::from([(automaton.start.clone(), vec![Path::default()])]);
        let mut finders = BTreeMap::new();
        let mut series = BTreeMap::new();
        for transition in automaton.paths().into_iter().flat_map(|(state, _)| automaton.leaving(state)) {
            let function = &transition.by;
            let planned = &planned_functions[&**function];
            for path in by_last_state[&transition.from].clone() {
                let chain = match path.steps.last() {
                    None => function.clone(),
                    Some(PathStep { chain, event_state: None, .. }) => format!("{chain}, {function}"),
                    Some(PathStep { chain, event_state: Some(event_state), .. }) => {
                        format!("{chain}:{event_state}, {function}")
                    }
                };
                if planned.makes_events() {
                    let next = finders.len() as u64;
                    series
                        .insert(path.hops.clone() + function, *finders.entry(chain.clone()).or_insert(next));
                }
                for state in transition.targets() {
                    let mut longer = path.clone();
                    let event_state = planned.event_state(state).map(|_| state.clone());
                    longer.hops += &format!("{function} {state} ");
                    longer.steps.push(PathStep {
                        chain: chain.clone(),
                        planned: planned.clone(),
                        event_state,
                    });
                    by_last_state.entry(state.clone()).or_default().push(longer);
                }
            }
        }
        Self { by_last_state, series }
    }

    /// The number of series of event ids that the automaton uses.
    pub fn finders(&self) -> u64 {
        self.series.values().max().map_or(0, |last| last + 1)
    }

    /// The lineage of the data that each path delivers to `state`. In a lineage, a function is named
    /// `PREFIX/CHAIN`.
    fn arrivals(&self, prefix: &str, sent: &Lineage, state: &str) -> Vec<Lineage> {
        let advance = |lineage: Lineage, PathStep { chain, planned, event_state }: &PathStep| {
            let all = planned.plan.output_lineage(&format!("{prefix}/{chain}"), lineage);
            match event_state {
                Some(event_state) => all.in_state(event_state),
                None => all,
            }
        };
        self.by_last_state[state].iter().map(|path| path.steps.iter().fold(sent.clone(), advance)).collect()
    }

    /// The merged lineage of the data that all paths deliver to `state`, given the lineage that was `sent`.
    pub fn follow(&self, prefix: &str, sent: &Lineage, state: &str) -> Lineage {
        let mut all = Lineage::default();
        self.arrivals(prefix, sent, state).into_iter().for_each(|lineage| all.merge(lineage));
        all
    }

    /// Refuses two paths that would bring the same items to a final state, where they are merged.
    pub fn check(&self, automaton: &Automaton) -> Result<(), SettingError> {
        let sent = Lineage::new([Origin::Source(automaton.start.clone())]);
        for state in automaton.finals() {
            let arrivals =
                Vec::from_iter(self.by_last_state[state].iter().zip(self.arrivals("", &sent, state)));
            for (index, (second, later)) in arrivals.iter().enumerate() {
                for (first, earlier) in &arrivals[..index] {
                    let (verb, remedy) = match earlier.overlap(later).map(|overlap| overlap.is_certain) {
                        Some(true) => ("would", "leave one out"),
                        Some(false) if !automaton.disjoint_inputs => {
                            ("could", "if each takes only one of them, set `disjoint_inputs = true`")
                        }
                        _ => continue,
                    };
                    let items = second.steps.last().map_or("data", |step| step.planned.gives.data().name);
                    let describe = |path: &Path| path.hops.trim_end().replace(' ', " > ");
                    let first = describe(first);
                    let second = describe(second);
                    let why = format!(
                        "the paths `{first}` and `{second}` {verb} bring the same {items} twice; {remedy}"
                    );
                    return Err(SettingError::new("transitions", why));
                }
            }
        }
        Ok(())
    }
}
