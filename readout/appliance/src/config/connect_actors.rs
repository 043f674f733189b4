//! Connects the actors of a graph: validates the arcs, sorts the actors, and lets each actor inherit the
//! sources, event states, columns and channel map of its inputs.

use std::sync::Arc;

use readout_api::{Upstream, merge_columns, nearest};
use readout_data::channel_map::ChannelMap;
use readout_data::{FRAMES, HITS, State};
use readout_runtime::{DataType, Input};
use readout_store::Role;

use super::{Actor, ConfigError};

const MAX_INPUTS: usize = 64;

/// Validates the arcs, and returns the actors sorted so that each comes after its inputs.
pub fn connect(mut unsorted: Vec<Actor>) -> Result<Vec<Actor>, ConfigError> {
    choose_plans(&mut unsorted);
    unsorted.iter().try_for_each(|actor| check_inputs(actor, &unsorted))?;
    let mut sorted: Vec<Actor> = Vec::new();
    let has_sorted_inputs = |actor: &Actor, sorted: &[Actor]| {
        actor.inputs.iter().all(|input| find_upstream(sorted, input).is_some())
    };
    while let Some(next) = unsorted.iter().position(|actor| has_sorted_inputs(actor, &sorted)) {
        let mut actor = unsorted.remove(next);
        inherit_sources(&mut actor, &sorted)?;
        actor.upstream = describe_input(&actor, &sorted)?;
        describe_output(&mut actor)?;
        add_source_frames(&mut actor, &sorted)?;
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

/// Gives each actor whose engine takes any of several types the plan for the type of its first input.
fn choose_plans(actors: &mut [Actor]) {
    for index in 0..actors.len() {
        let from = actors[index].inputs.first().and_then(|input| find_upstream(actors, input));
        let gives = from.and_then(|from| from.plan.gives);
        let plan = &mut actors[index].plan;
        if let Some(found) = plan.alternatives.iter().position(|other| other.takes.first() == gives.as_ref())
        {
            *plan = plan.alternatives.swap_remove(found);
        }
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
        (_, 2..) if actor.plan.takes_source_frames => {
            return invalid(format!("`{engine}` takes one input; merge several with a `define` before it"));
        }
        ([takes], count @ ..=MAX_INPUTS) => vec![*takes; count],
        ([_], _) => return invalid(format!("at most {MAX_INPUTS} inputs can merge")),
        (_, count) if count > MAX_INPUTS => return invalid(format!("at most {MAX_INPUTS} inputs can join")),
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
            return invalid(match from.contains([',', ' ']) {
                true => format!("`{from}` is not one name; write several inputs as a list, [\"a\", \"b\"]"),
                false => format!("no actor is named `{from}`{}", nearest(from, others)),
            });
        };
        if gives != Some(takes.name) {
            let others = actor.plan.alternatives.iter().flat_map(|other| [" or ", other.takes[0].name]);
            let ports = match actor.plan.repeats_last_port {
                true => "hits first and then events".to_owned(),
                false => std::iter::once(takes.name).chain(others).collect(),
            };
            return invalid(format!(
                "`{name}` takes {ports}, but `{from}` gives {}",
                gives.unwrap_or("nothing")
            ));
        }
    }
    Ok(())
}

/// Returns the actors that an actor's inputs name, in order.
fn input_actors<'a>(actor: &Actor, sorted: &'a [Actor]) -> Vec<&'a Actor> {
    actor.inputs.iter().filter_map(|input| find_upstream(sorted, input)).collect()
}

/// Fills in the sources that feed an actor, and checks what each input selects.
fn inherit_sources(actor: &mut Actor, sorted: &[Actor]) -> Result<(), ConfigError> {
    let mut sources = Vec::from_iter(actor.is_source().then(|| actor.name.clone()));
    for (input, from) in actor.inputs.iter().zip(input_actors(actor, sorted)) {
        if let Some(route) = &input.state {
            from.check_route(route).map_err(|why| actor.config_error("inputs", why))?;
        }
        extend_unique(&mut sources, &from.sources);
        actor.is_live |= from.is_live;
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
    Ok(())
}

/// Merges what the actor's inputs say about their data.
fn describe_input(actor: &Actor, sorted: &[Actor]) -> Result<Upstream, ConfigError> {
    let invalid = |why: String| actor.config_error("inputs", why);
    let mut upstream =
        Upstream { inputs: actor.inputs.iter().map(Input::to_string).collect(), ..Upstream::default() };
    for (port, from) in input_actors(actor, sorted).into_iter().enumerate() {
        if let Some(more) = &from.upstream.channel_map {
            let merge = |known: Arc<ChannelMap>| known.merged_with(more).map(Arc::new);
            let merged = upstream.channel_map.take().filter(|known| known != more).map(merge).transpose();
            let merged = merged.map_err(|why| invalid(format!("their channel maps do not agree: {why}")))?;
            upstream.channel_map = merged.or(Some(Arc::clone(more)));
        }
        extend_unique(&mut upstream.states, &from.states);
        let share = from.plan.framing.as_ref().and_then(|framing| framing.share).unwrap_or_default();
        upstream.is_share |= from.upstream.is_share || !share.is_whole();
        for kinds in [&from.upstream.module_kinds, &from.plan.module_kinds] {
            extend_unique(&mut upstream.module_kinds.dcrb_rocs, &kinds.dcrb_rocs);
            extend_unique(&mut upstream.module_kinds.fadc_rocs, &kinds.fadc_rocs);
        }
        if actor.passes_on(port) || (actor.is_user_engine() && from.plan.gives == Some(HITS)) {
            upstream.are_hits_mapped |= from.upstream.are_hits_mapped;
            merge_columns(&mut upstream.columns, &from.columns).map_err(invalid)?;
        }
    }
    if let Some(own) = &actor.plan.channel_map {
        if upstream.channel_map.replace(Arc::clone(own)).is_some() {
            return Err(invalid("these hits have been through a `channel-map` already".to_owned()));
        }
        upstream.are_hits_mapped = true;
    }
    Ok(upstream)
}

/// Lets the engine check its input, and fills in the states and the columns of the actor's events.
fn describe_output(actor: &mut Actor) -> Result<(), ConfigError> {
    (actor.column_use, actor.columns) =
        actor.plan.connect(&actor.upstream).map_err(|error| actor.config_error(&error.key, error.why))?;
    if !actor.plan.gives_only_new_events() {
        actor.states.clone_from(&actor.upstream.states);
    }
    if let Some(declared) = &actor.plan.states {
        extend_unique(&mut actor.states, &[declared, &[State::NONE][..]].concat());
    }
    Ok(())
}

/// Gives an actor that needs the frames of its source that source as a last input.
fn add_source_frames(actor: &mut Actor, sorted: &[Actor]) -> Result<(), ConfigError> {
    if !actor.plan.takes_source_frames {
        return Ok(());
    }
    let input = Input { from: actor.sources[0].as_str().into(), state: None };
    if actor.sources.len() > 1
        || find_upstream(sorted, &input).is_none_or(|from| from.plan.gives != Some(FRAMES))
    {
        return Err(actor.config_error("inputs", "its events must all come from one source of frames"));
    }
    if actor.plan.recorder.is_some() && Role::RECORDED.iter().any(|(_, prefix)| *prefix == actor.name) {
        return Err(actor.config_error("", "its files would have the names of the raw recorder's; rename it"));
    }
    actor.inputs.push(input);
    actor.plan.takes.push(FRAMES);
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
        if actor.is_raw_recorder() && other.is_raw_recorder() && actor.sources[0] == other.sources[0] {
            return Err(actor.config_error("inputs", format!("`{}` records these runs already", other.name)));
        }
    }
    Ok(())
}
