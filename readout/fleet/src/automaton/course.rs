//! An automaton held against the engines, before any packet sets out.

use std::collections::BTreeMap;
use std::sync::Arc;

use readout_api::lineage::FleetRoute;
use readout_api::{EngineKind, SettingError, SplitPoints};
use readout_codec::BatchType;
use readout_data::State;
use readout_data::detector::Detector;
use readout_runtime::{AnyBatch, CanSplit};

use super::{Automaton, Function, Paths, Step};
use crate::Servers;

/// What is in a packet that has reached some state.
#[derive(Clone)]
pub struct Content {
    pub freight: BatchType,
    /// As for [`Plan::states`](readout_api::Plan::states), over all the functions on the way.
    pub labels: Option<Vec<State>>,
}

pub struct Course {
    pub automaton: Automaton,
    /// The WebAssembly that goes in its packets.
    pub modules: Vec<Vec<u8>>,
    pub detector: Option<Arc<Detector>>,
    /// Each function's [`need`](Function::need).
    pub needs: BTreeMap<String, String>,
    /// For each state.
    pub contents: BTreeMap<String, Content>,
    /// Where one packet may end and the next begin, unless that is anywhere.
    pub cuts: Option<CanSplit>,
    pub paths: Paths,
    /// The widest `window_ns` of its finders, if it has any that flag events near a gap.
    pub window_ns: Option<i64>,
}

impl Course {
    pub fn new(
        mut automaton: Automaton,
        modules: Vec<Vec<u8>>,
        engines: &[EngineKind],
    ) -> Result<Self, SettingError> {
        let within =
            |table: &str, SettingError { key, why }| SettingError::new(&format!("{table}.{key}"), why);
        let mut detector = None;
        if let Some(table) = &mut automaton.detector {
            (detector, *table) =
                super::detector(table, engines).map_err(|refusal| within("detector", refusal))?;
        }
        let mut needs = BTreeMap::new();
        let mut steps = BTreeMap::new();
        for (name, table) in &automaton.functions {
            let function = Function::new(table, engines);
            let checked =
                function.and_then(|function| Ok((function.plan(detector.as_deref())?, function.need())));
            let (step, need) = checked.map_err(|refusal| within(&format!("functions.{name}"), refusal))?;
            needs.insert(name.clone(), need);
            steps.insert(name.as_str(), step);
        }
        let contents = contents(&automaton, &steps)?;
        let cuts = cuts(&steps);
        let paths = Paths::new(&automaton, &steps);
        paths.check(&automaton)?;
        let window_ns = steps.values().filter_map(|step| step.plan.cluster_window_ns).max().map(i64::from);
        Ok(Self { automaton, modules, detector, needs, contents, cuts, paths, window_ns })
    }

    pub fn takes_events(&self) -> bool {
        self.contents[&self.automaton.start].freight == BatchType::Events
    }

    /// The way to `state`, for the checks of a graph.
    pub fn routes(self: &Arc<Self>, servers: &Servers, state: &str) -> FleetRoute {
        let application = format!("{} on {servers}", self.automaton.application);
        let course = Arc::clone(self);
        let state = state.to_owned();
        FleetRoute {
            application: application.clone(),
            finders: self.paths.finders(),
            follow: Arc::new(move |sent| course.paths.follow(&application, sent, &state)),
        }
    }
}

fn contents(
    automaton: &Automaton,
    steps: &BTreeMap<&str, Step>,
) -> Result<BTreeMap<String, Content>, SettingError> {
    let first = automaton.leaving(&automaton.start).next().map(|transition| steps[&*transition.by].takes);
    let missing = || {
        SettingError::new("takes", "is missing; with no function, nothing else says what the packets hold")
    };
    let start = Content { freight: automaton.takes.or(first).ok_or_else(missing)?, labels: None };
    let mut contents = BTreeMap::from([(automaton.start.clone(), start)]);
    let refuse = |function: &str, verb: &str, own: BatchType, state: &str, held: BatchType| {
        let [own, held] = [own, held].map(|freight| freight.data().name);
        Err(SettingError::new(
            "transitions",
            format!("`{function}` {verb} {own}, but the state `{state}` holds {held}"),
        ))
    };
    for transition in automaton.paths().into_iter().flat_map(|(state, _)| automaton.leaving(state)) {
        let step = &steps[&*transition.by];
        let before = contents[&transition.from].clone();
        if step.takes != before.freight {
            return refuse(&transition.by, "takes", step.takes, &transition.from, before.freight);
        }
        for state in transition.targets() {
            let after =
                contents.entry(state.clone()).or_insert(Content { freight: step.gives, labels: None });
            if step.gives != after.freight {
                return refuse(&transition.by, "gives", step.gives, state, after.freight);
            }
            for more in [&before.labels, &step.plan.states].into_iter().flatten() {
                let labels = after.labels.get_or_insert_default();
                labels.extend(Vec::from_iter(more.iter().filter(|label| !labels.contains(label))));
            }
        }
    }
    Ok(contents)
}

/// The places that suit every function. Only those that take hits are particular, and hits come only from
/// hits, so each can be asked about the batches as they set out.
fn cuts(steps: &BTreeMap<&str, Step>) -> Option<CanSplit> {
    let particular = |step: &Step| {
        if let SplitPoints::Where(cuts) = &step.plan.split { Some(Arc::clone(cuts)) } else { None }
    };
    let all: Vec<_> = steps.values().filter_map(particular).collect();
    (!all.is_empty()).then(|| {
        Arc::new(move |before: &AnyBatch, after: &AnyBatch| all.iter().all(|cuts| cuts(before, after)))
            as CanSplit
    })
}
