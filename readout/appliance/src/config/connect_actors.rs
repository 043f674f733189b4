//! Connects the actors of a graph: validates the arcs, sorts the actors, and lets each actor inherit the
//! sources, event states and channel map of its inputs.

use std::sync::Arc;

use readout_api::nearest;
use readout_data::channel_map::ChannelMap;
use readout_data::{EVENTS, State};
use readout_runtime::{DataType, Input};

use super::{Actor, ConfigError};

const MAX_INPUTS: usize = 64;

/// Validates the arcs, and returns the actors sorted so that each comes after its inputs.
pub fn connect(mut unsorted: Vec<Actor>) -> Result<Vec<Actor>, ConfigError> {
    unsorted.iter().try_for_each(|actor| check_inputs(actor, &unsorted))?;
    let mut sorted: Vec<Actor> = Vec::new();
    let has_sorted_inputs = |actor: &Actor, sorted: &[Actor]| {
        actor.inputs.iter().all(|input| find_upstream(sorted, input).is_some())
    };
    while let Some(next) = unsorted.iter().position(|actor| has_sorted_inputs(actor, &sorted)) {
        let mut actor = unsorted.remove(next);
        inherit_sources_and_states(&mut actor, &sorted)?;
        inherit_channel_map(&mut actor, &sorted)?;
        check_sole_writer(&actor, &sorted)?;
        sorted.push(actor);
    }
    // Any actor that is still unsorted is in a cycle or downstream of one. Those downstream are removed, so
    // that the error names only the cycles.
    let feeds = |actor: &Actor, other: &Actor| other.inputs.iter().any(|input| *input.from == actor.name);
    while let Some(leaf) = unsorted.iter().position(|actor| unsorted.iter().all(|other| !feeds(actor, other)))
    {
        unsorted.remove(leaf);
    }
    let names: Vec<_> = unsorted.iter().map(|actor| format!("`{}`", actor.name)).collect();
    match unsorted.first() {
        Some(first) => {
            Err(first.config_error("inputs", format!("a cycle runs through {}", names.join(", "))))
        }
        None => Ok(sorted),
    }
}

fn find_upstream<'a>(actors: &'a [Actor], input: &Input) -> Option<&'a Actor> {
    actors.iter().find(|actor| actor.name == *input.from)
}

/// Checks that an actor has the right number of inputs, and that each exists and gives the right type of
/// data.
fn check_inputs(actor: &Actor, actors: &[Actor]) -> Result<(), ConfigError> {
    let name = &actor.name;
    let engine = actor.kind.name;
    let inputs = &actor.inputs;
    let invalid = |why: String| Err(actor.config_error("inputs", why));
    let ports: Vec<DataType> = match (&actor.plan.takes[..], inputs.len()) {
        ([], 0) => return Ok(()),
        ([], _) => return invalid(format!("`{engine}` is a source, and takes no input")),
        ([takes], 0) => return invalid(format!("`{engine}` needs an input that gives {}", takes.name)),
        ([takes], count @ ..=MAX_INPUTS) => vec![*takes; count],
        ([_], _) => return invalid(format!("at most {MAX_INPUTS} inputs can merge")),
        (ports, count) if ports.len() == count => ports.to_vec(),
        (ports, _) => {
            let names: Vec<_> = ports.iter().map(|data| data.name).collect();
            return invalid(format!("`{engine}` joins exactly {} inputs: {}", names.len(), names.join(", ")));
        }
    };
    for (input, takes) in inputs.iter().zip(ports) {
        let from = &input.from;
        let Some(gives) = find_upstream(actors, input).map(|other| other.plan.gives.map(|data| data.name))
        else {
            let others = actors.iter().map(|other| other.name.as_str()).filter(|other| other != name);
            return invalid(format!("no actor is named `{from}`{}", nearest(from, others)));
        };
        if gives != Some(takes.name) {
            return invalid(format!(
                "`{name}` takes {}, but `{from}` gives {}",
                takes.name,
                gives.unwrap_or("nothing")
            ));
        }
    }
    Ok(())
}

/// Fills in the sources that feed an actor, and the states that its events may be in, from those of its
/// inputs.
fn inherit_sources_and_states(actor: &mut Actor, sorted: &[Actor]) -> Result<(), ConfigError> {
    let mut sources = Vec::from_iter(actor.is_source().then(|| actor.name.clone()));
    let mut states = Vec::new();
    for (input, from) in actor.inputs.iter().filter_map(|input| Some((input, find_upstream(sorted, input)?)))
    {
        if let Some(state) =
            input.state.as_deref().filter(|&state| from.states.iter().all(|given| given.as_str() != state))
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
        extend_unique(&mut sources, &from.sources);
        extend_unique(&mut states, &from.states);
        actor.is_live |= from.is_live;
    }
    if let Some(declared) = &actor.plan.states {
        extend_unique(&mut states, &[declared, &[State::NONE][..]].concat());
    }
    let frames_ns: Vec<_> = sorted
        .iter()
        .filter(|other| sources.contains(&other.name))
        .filter_map(|source| source.plan.framing.as_ref()?.frame_ns)
        .collect();
    if frames_ns.windows(2).any(|pair| pair[0] != pair[1]) {
        return Err(actor
            .config_error("inputs", format!("the sources {} differ in `frame_ns`", sources.join(" and "))));
    }
    actor.sources = sources;
    actor.states = states;
    Ok(())
}

/// Fills in the channel map that an actor's data has passed through, merging the maps of its inputs, and lets
/// the actor's engine check that map.
fn inherit_channel_map(actor: &mut Actor, sorted: &[Actor]) -> Result<(), ConfigError> {
    let mut channel_map: Option<Arc<ChannelMap>> = None;
    for more in actor.inputs.iter().filter_map(|input| find_upstream(sorted, input)?.channel_map.as_ref()) {
        channel_map = Some(match channel_map {
            Some(known) if known != *more => Arc::new(known.merged_with(more).map_err(|why| {
                actor.config_error("inputs", format!("their channel maps do not agree: {why}"))
            })?),
            _ => Arc::clone(more),
        });
    }
    if channel_map.is_some() && actor.plan.channel_map.is_some() {
        return Err(actor.config_error("inputs", "these hits have been through a `channel-map` already"));
    }
    actor.channel_map = channel_map.or(actor.plan.channel_map.clone());
    if let Some(check) = &actor.plan.check_channel_map {
        check(actor.channel_map.as_deref()).map_err(|error| actor.config_error(&error.key, error.why))?;
    }
    Ok(())
}

fn extend_unique<T: Clone + PartialEq>(all: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !all.contains(item) {
            all.push(item.clone());
        }
    }
}

/// Refuses an actor that would write the same file, or record the same runs, as an earlier actor.
fn check_sole_writer(actor: &Actor, sorted: &[Actor]) -> Result<(), ConfigError> {
    for other in sorted {
        if actor.path().is_some() && actor.path() == other.path() {
            return Err(actor.config_error("path", format!("`{}` writes there too", other.name)));
        }
        if actor.is_recorder() && other.is_recorder() && actor.sources[0] == other.sources[0] {
            return Err(actor.config_error("inputs", format!("`{}` records these runs already", other.name)));
        }
    }
    Ok(())
}
