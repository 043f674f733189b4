//! Lists every path through an automaton. The list is used to give each event-finding function its own series
//! of event ids, and to refuse paths that deliver the same data twice.

use std::collections::BTreeMap;

use readout_api::SettingError;
use readout_api::data_lineage::{Lineage, Origin};

use super::{Automaton, PlannedFunction};

/// One transition on a path through the automaton.
#[derive(Clone)]
struct PathStep {
    /// The names of the functions up to this step, with the event states that were selected between them. Two
    /// paths with the same `chain` carry the same data.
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
    /// For each function that makes events, the index of the series (block of ids) that its events are
    /// numbered in. The key is the text of the hops before the function, followed by the function's name.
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

    /// Returns how many separate series of event ids the automaton's event-finding functions use.
    pub fn finders(&self) -> u64 {
        self.series.values().max().map_or(0, |last| last + 1)
    }

    /// Returns, for each path to `state`, the lineage of the data that it delivers: where that data came from
    /// and what selected it. In a lineage, a function is named `PREFIX/CHAIN`.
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

    /// Returns the lineage (origins and selections) of all the data that reaches `state` by any path. `sent`
    /// is the lineage of the data that entered the automaton.
    pub fn follow(&self, prefix: &str, sent: &Lineage, state: &str) -> Lineage {
        let mut all = Lineage::default();
        self.arrivals(prefix, sent, state).into_iter().for_each(|lineage| all.merge(lineage));
        all
    }

    /// Fails if two paths would bring the same hits or events to one final state, where the paths' data is
    /// merged.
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
