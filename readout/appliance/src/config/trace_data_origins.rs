//! Traces where each actor's data comes from, and refuses a merge that would take the same data twice.

use readout_api::Contents;
use readout_api::data_lineage::{Lineage, Origin, Overlap};
use readout_data::EVENTS;
use readout_runtime::Input;

use super::{Actor, ConfigError};

/// Fills in each actor's lineage, the record of where its data came from. Data that comes back from the fleet
/// is traced from its sender, if the sender is in this graph.
pub fn trace(actors: &mut [Actor]) {
    let mut untraced = Vec::from_iter(0..actors.len());
    while !untraced.is_empty() {
        let is_traced = |name: &str| untraced.iter().all(|&index| actors[index].name != name);
        let is_ready = |&index: &usize| {
            actors[index].inputs.iter().all(|input| is_traced(&input.from))
                && sender(&actors[index], actors).is_none_or(|sender| is_traced(&sender.name))
        };
        // No actor is ready only if data loops through the fleet: a source receives from the fleet, and also
        // feeds the actor that sends there. That source is the first untraced actor, so start with it.
        let ready = untraced.iter().position(is_ready);
        let index = untraced.remove(ready.unwrap_or(0));
        let actor = &actors[index];
        actors[index].lineage = match (&actor.plan.routes, sender(actor, actors)) {
            _ if !actor.is_source() => engine_lineage(actor, actors),
            (Some(routes), Some(sender)) if ready.is_some() => (routes.follow)(&sender.lineage),
            (Some(routes), _) => (routes.follow)(&Lineage::new([Origin::Source(routes.application.clone())])),
            (None, _) => source_lineage(actor),
        };
    }
}

/// For a `source` that receives data back from the fleet, returns the actor that sent the data out.
pub fn sender<'a>(source: &Actor, actors: &'a [Actor]) -> Option<&'a Actor> {
    let application = &source.plan.routes.as_ref().filter(|_| source.is_source())?.application;
    let sends =
        |actor: &&Actor| actor.plan.routes.as_ref().is_some_and(|routes| routes.application == *application);
    actors.iter().filter(|actor| !actor.is_source()).find(sends)
}

fn source_lineage(actor: &Actor) -> Lineage {
    match &actor.plan.origins[..] {
        [] => Lineage::new([Origin::Source(actor.name.clone())]),
        origins => Lineage::new(origins.iter().cloned()),
    }
}

fn input_lineage(input: &Input, actors: &[Actor]) -> Lineage {
    let from = actors.iter().find(|actor| actor.name == *input.from);
    let all = from.map(|from| from.lineage.clone()).unwrap_or_default();
    let Some((from, route)) = from.zip(input.state.as_deref()) else { return all };
    if let Some(map) = from.own_map() {
        let channels =
            map.channels().iter().filter(|row| !row.mask && row.detector.eq_ignore_ascii_case(route));
        all.in_channels(channels.map(|channel| channel.address()).collect())
    } else if from.columns.iter().any(|column| column.line() == Some(route)) {
        // Unlike a state, a line does not exclude the others.
        all.passing(&format!("the line {route}"), "true")
    } else {
        all.in_state(route)
    }
}

/// Works out where an actor's output data came from. For an actor with no output, the result describes its
/// input.
fn engine_lineage(actor: &Actor, actors: &[Actor]) -> Lineage {
    let Actor { name, plan, inputs, .. } = actor;
    let mut lineage = Lineage::default();
    for (_, input) in inputs.iter().enumerate().filter(|(port, _)| actor.passes_on(*port)) {
        lineage.merge(input_lineage(input, actors));
    }
    // After a channel map, the data can come only from the map's unmasked channels. That does not hold if the
    // map's actor can be bypassed on failure, since a bypass lets every channel through.
    if let Some(map) = plan.channel_map.as_ref().filter(|_| !actor.can_be_bypassed()) {
        let channels = map.channels().iter().filter(|channel| !channel.mask);
        lineage = lineage.in_channels(channels.map(|channel| channel.address()).collect());
    }
    if let Some(join) = &plan.join_test {
        let test = format!("{} {} {}", inputs[0].from, join.relation, inputs[1]);
        lineage = lineage.passing(&test, &join.is_veto.to_string());
    }
    plan.output_lineage(name, lineage)
}

/// Refuses a graph in which an actor would receive the same data through two of its inputs.
pub fn check_merges(actors: &[Actor]) -> Result<(), ConfigError> {
    for actor in actors.iter().filter(|actor| actor.plan.takes.len() == 1) {
        let lineages = Vec::from_iter(actor.inputs.iter().map(|input| input_lineage(input, actors)));
        for (second, later) in lineages.iter().enumerate() {
            for (first, earlier) in lineages[..second].iter().enumerate() {
                let overlap = earlier.overlap(later);
                if let Some(overlap) =
                    overlap.filter(|overlap| overlap.is_certain || !actor.has_disjoint_inputs())
                {
                    return Err(overlap_error(actor, [first, second], &overlap));
                }
            }
        }
        if actor.plan.contents == Some(Contents::DriftChamberHits)
            && let Some(origin) = actor.lineage.rejoined()
        {
            let why = format!(
                "each branch from {origin} has all its drift chamber hits, so they would be here twice; \
                 take them straight from the decoder"
            );
            return Err(actor.config_error("inputs", why));
        }
    }
    Ok(())
}

fn overlap_error(actor: &Actor, ports: [usize; 2], Overlap { origin, is_certain }: &Overlap) -> ConfigError {
    let [first, second] = ports.map(|port| &actor.inputs[port]);
    let data = actor.plan.takes[0];
    let items = data.name;
    let why = if *is_certain {
        let remedy = if data == EVENTS { "take one, or different states" } else { "take one of them" };
        format!("`{first}` and `{second}` would bring the same {items} twice, from {origin}; {remedy}")
    } else {
        format!(
            "`{first}` and `{second}` could bring the same {items} twice, from {origin}. If your engines or \
             cuts let each through only one of them, set `disjoint_inputs = true` on `{}`",
            actor.name
        )
    };
    actor.config_error("inputs", why)
}
