//! Every way through an automaton, and what each does to the data.

use std::collections::BTreeMap;

use readout_api::SettingError;
use readout_api::lineage::{Lineage, Origin};

use super::{Automaton, Step};

/// One transition of a path.
#[derive(Clone)]
struct Leg {
    /// The functions so far, with the states that they have picked events by. Paths that differ in nothing
    /// else have the same data.
    chain: String,
    step: Step,
    /// The state of the events that go on, unless all do.
    label: Option<String>,
}

#[derive(Clone, Default)]
struct Path {
    /// As [`Header::path`](crate::packet::Header::path) gives it.
    hops: String,
    legs: Vec<Leg>,
}

#[derive(Clone)]
pub struct Paths {
    /// Those that end in each state.
    to: BTreeMap<String, Vec<Path>>,
    /// The series of ids, from 0, of each function that makes events, by the hops before it and its name.
    pub series: BTreeMap<String, u64>,
}

impl Paths {
    pub fn new(automaton: &Automaton, steps: &BTreeMap<&str, Step>) -> Self {
        let mut to = BTreeMap::from([(automaton.start.clone(), vec![Path::default()])]);
        let mut finders = BTreeMap::new();
        let mut series = BTreeMap::new();
        for transition in automaton.paths().into_iter().flat_map(|(state, _)| automaton.leaving(state)) {
            let function = &transition.by;
            let step = &steps[&**function];
            for path in to[&transition.from].clone() {
                let chain = match path.legs.last() {
                    None => function.clone(),
                    Some(Leg { chain, label: None, .. }) => format!("{chain}, {function}"),
                    Some(Leg { chain, label: Some(label), .. }) => format!("{chain}:{label}, {function}"),
                };
                if step.makes_events() {
                    let next = finders.len() as u64;
                    series
                        .insert(path.hops.clone() + function, *finders.entry(chain.clone()).or_insert(next));
                }
                for state in transition.targets() {
                    let mut longer = path.clone();
                    let label = step.label(state).map(|_| state.clone());
                    longer.hops += &format!("{function} {state} ");
                    longer.legs.push(Leg { chain: chain.clone(), step: step.clone(), label });
                    to.entry(state.clone()).or_default().push(longer);
                }
            }
        }
        Self { to, series }
    }

    /// How many series there are.
    pub fn finders(&self) -> u64 {
        self.series.values().max().map_or(0, |last| last + 1)
    }

    /// What each path brings to `state`. Functions are named `PREFIX/FUNCTIONS`.
    fn arrivals(&self, prefix: &str, sent: &Lineage, state: &str) -> Vec<Lineage> {
        let advance = |lineage: Lineage, Leg { chain, step, label }: &Leg| {
            let all = lineage.through(&format!("{prefix}/{chain}"), &step.plan);
            match label {
                Some(label) => all.in_state(label),
                None => all,
            }
        };
        self.to[state].iter().map(|path| path.legs.iter().fold(sent.clone(), advance)).collect()
    }

    /// What they all bring.
    pub fn follow(&self, prefix: &str, sent: &Lineage, state: &str) -> Lineage {
        let mut all = Lineage::default();
        self.arrivals(prefix, sent, state).into_iter().for_each(|lineage| all.merge(lineage));
        all
    }

    /// Refuses two paths that would bring the same items to a final state, where they are merged.
    pub fn check(&self, automaton: &Automaton) -> Result<(), SettingError> {
        let sent = Lineage::new([Origin::Source(automaton.start.clone())]);
        for state in automaton.finals() {
            let arrivals = Vec::from_iter(self.to[state].iter().zip(self.arrivals("", &sent, state)));
            for (index, (second, later)) in arrivals.iter().enumerate() {
                for (first, earlier) in &arrivals[..index] {
                    let (verb, remedy) = match earlier.overlap(later).map(|overlap| overlap.is_certain) {
                        Some(true) => ("would", "leave one out"),
                        Some(false) if !automaton.disjoint_inputs => {
                            ("could", "if each takes only one of them, set `disjoint_inputs = true`")
                        }
                        _ => continue,
                    };
                    let items = second.legs.last().map_or("data", |leg| leg.step.gives.data().name);
                    let [first, second] =
                        [first, second].map(|path| path.hops.trim_end().replace(' ', " > "));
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
