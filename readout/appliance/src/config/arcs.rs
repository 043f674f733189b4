//! The checks that take more than one actor, and what each actor learns from its inputs.

use std::sync::Arc;

use readout_api::nearest;
use readout_data::detector::Detector;
use readout_data::{EVENTS, State};
use readout_runtime::{DataType, Input};

use super::{Actor, ConfigError};

const MAX_INPUTS: usize = 64;

/// Checks the arcs, and puts each actor after its inputs.
pub fn connect(mut waiting: Vec<Actor>) -> Result<Vec<Actor>, ConfigError> {
    waiting.iter().try_for_each(|actor| check_inputs(actor, &waiting))?;
    let mut placed: Vec<Actor> = Vec::new();
    let is_fed =
        |actor: &Actor, placed: &[Actor]| actor.inputs.iter().all(|input| find(placed, input).is_some());
    while let Some(next) = waiting.iter().position(|actor| is_fed(actor, &placed)) {
        let mut actor = waiting.remove(next);
        learn(&mut actor, &placed)?;
        learn_detector(&mut actor, &placed)?;
        check_rivals(&actor, &placed)?;
        placed.push(actor);
    }
    // What is left is the cycles, and what hangs off them.
    let feeds = |actor: &Actor, other: &Actor| other.inputs.iter().any(|input| *input.from == actor.name);
    while let Some(leaf) = waiting.iter().position(|actor| waiting.iter().all(|other| !feeds(actor, other))) {
        waiting.remove(leaf);
    }
    let names: Vec<_> = waiting.iter().map(|actor| format!("`{}`", actor.name)).collect();
    match waiting.first() {
        Some(first) => {
            Err(first.config_error("inputs", format!("a cycle runs through {}", names.join(", "))))
        }
        None => Ok(placed),
    }
}

fn find<'a>(actors: &'a [Actor], input: &Input) -> Option<&'a Actor> {
    actors.iter().find(|actor| actor.name == *input.from)
}

fn check_inputs(actor: &Actor, actors: &[Actor]) -> Result<(), ConfigError> {
    let name = &actor.name;
    let engine = actor.kind.name;
    let inputs = &actor.inputs;
    let fault = |why: String| Err(actor.config_error("inputs", why));
    let ports: Vec<DataType> = match (&actor.plan.takes[..], inputs.len()) {
        ([], 0) => return Ok(()),
        ([], _) => return fault(format!("`{engine}` is a source, and takes no input")),
        ([takes], 0) => return fault(format!("`{engine}` needs an input that gives {}", takes.name)),
        ([takes], count @ ..=MAX_INPUTS) => vec![*takes; count],
        ([_], _) => return fault(format!("at most {MAX_INPUTS} inputs can merge")),
        (ports, count) if ports.len() == count => ports.to_vec(),
        (ports, _) => {
            let names: Vec<_> = ports.iter().map(|data| data.name).collect();
            return fault(format!("`{engine}` joins exactly {} inputs: {}", names.len(), names.join(", ")));
        }
    };
    for (input, takes) in inputs.iter().zip(ports) {
        let from = &input.from;
        let Some(gives) = find(actors, input).map(|other| other.plan.gives.map(|data| data.name)) else {
            let others = actors.iter().map(|other| other.name.as_str()).filter(|other| other != name);
            return fault(format!("no actor is named `{from}`{}", nearest(from, others)));
        };
        if gives != Some(takes.name) {
            return fault(format!(
                "`{name}` takes {}, but `{from}` gives {}",
                takes.name,
                gives.unwrap_or("nothing")
            ));
        }
    }
    Ok(())
}

/// Finds the actor's sources and states.
fn learn(actor: &mut Actor, placed: &[Actor]) -> Result<(), ConfigError> {
    let mut sources = Vec::from_iter(actor.is_source().then(|| actor.name.clone()));
    let mut states = Vec::new();
    for (input, from) in actor.inputs.iter().filter_map(|input| Some((input, find(placed, input)?))) {
        if let Some(state) =
            input.state.as_deref().filter(|&state| from.states.iter().all(|own| own.as_str() != state))
        {
            let why = match from.plan.gives.filter(|gives| gives.name == EVENTS.name) {
                None => "only events have states".to_owned(),
                Some(_) if from.states.is_empty() => {
                    "put a `classify`, or an engine of your own, between".to_owned()
                }
                Some(_) => format!("it gives {:?}", from.states),
            };
            return Err(actor.config_error(
                "inputs",
                format!("`{}` gives nothing in the state `{state}`: {why}", from.name),
            ));
        }
        unite(&mut sources, &from.sources);
        unite(&mut states, &from.states);
        actor.is_live |= from.is_live;
    }
    if let Some(own) = &actor.plan.states {
        unite(&mut states, &[own, &[State::NONE][..]].concat());
    }
    let frames_ns: Vec<_> = placed
        .iter()
        .filter(|other| sources.contains(&other.name))
        .filter_map(|source| source.plan.framing.as_ref()?.frame_ns)
        .collect();
    if frames_ns.windows(2).any(|pair| pair[0] != pair[1]) {
        return Err(actor
            .config_error("inputs", format!("the sources {} differ in `frame_ns`", sources.join(" and "))));
    }
    (actor.sources, actor.states) = (sources, states);
    Ok(())
}

/// Finds the channel maps that the actor's data has been through.
fn learn_detector(actor: &mut Actor, placed: &[Actor]) -> Result<(), ConfigError> {
    let mut detector: Option<Arc<Detector>> = None;
    for more in actor.inputs.iter().filter_map(|input| find(placed, input)?.detector.as_ref()) {
        let both = detector.filter(|known| known != more).map(|known| known.merged_with(more)).transpose();
        let both = both
            .map_err(|why| actor.config_error("inputs", format!("their channel maps do not agree: {why}")))?;
        detector = Some(both.map_or_else(|| Arc::clone(more), Arc::new));
    }
    if detector.is_some() && actor.plan.detector.is_some() {
        return Err(actor.config_error("inputs", "these hits have been through a `channel-map` already"));
    }
    actor.detector = detector.or(actor.plan.detector.clone());
    let check = actor.plan.check_detector.as_ref().map_or(Ok(()), |check| check(actor.detector.as_deref()));
    check.map_err(|refusal| actor.config_error(&refusal.key, refusal.why))
}

fn unite<T: Clone + PartialEq>(all: &mut Vec<T>, more: &[T]) {
    for item in more {
        all.extend((!all.contains(item)).then(|| item.clone()));
    }
}

/// Refuses a second writer of the same files.
fn check_rivals(actor: &Actor, placed: &[Actor]) -> Result<(), ConfigError> {
    for other in placed {
        if actor.path().is_some() && actor.path() == other.path() {
            return Err(actor.config_error("path", format!("`{}` writes there too", other.name)));
        }
        if actor.is_recorder() && other.is_recorder() && actor.sources[0] == other.sources[0] {
            return Err(actor.config_error("inputs", format!("`{}` records these runs already", other.name)));
        }
    }
    Ok(())
}
