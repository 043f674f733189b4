//! Refuses a change of the graph that some engine could not follow, as its [`ChangeLimits`] declare.

use readout_api::ChangeLimits;
use serde_json::Value;

use crate::config::{Actor, Config, ConfigError};

const RESTART: &str = "edit the graph's file, and start the graph again";

/// Returns the actors that feed `actor` and whose output has a form.
fn inputs_with_form<'a>(config: &'a Config, actor: &'a Actor) -> impl Iterator<Item = &'a Actor> {
    let inputs = actor.inputs.iter().filter_map(|input| config.actor(&input.from));
    inputs.filter(|from| !from.plan.change_limits.output_form.is_empty())
}

/// Returns the first setting in which the outputs of two actors differ in form.
fn differing_key(a: &Actor, b: &Actor) -> Option<&'static str> {
    let other = &b.plan.change_limits.output_form;
    a.plan.change_limits.output_form.iter().find(|entry| !other.contains(entry)).map(|(key, _)| *key)
}

/// Whether `actor` must start afresh, because it is to receive data that it cannot add to what it has. That
/// is an error for an actor that stores or exports its sum, which would be lost.
pub fn must_start_afresh(old: &Config, new: &Config, actor: &Actor) -> Result<bool, ConfigError> {
    let name = &actor.name;
    let before: Vec<_> = old.actor(name).into_iter().flat_map(|actor| inputs_with_form(old, actor)).collect();
    let new_form = inputs_with_form(new, actor)
        .filter(|from| before.iter().all(|earlier| differing_key(from, earlier).is_some()))
        .find_map(|from| Some((from, differing_key(from, before.first()?)?)));
    match new_form {
        Some((from, key)) if actor.path().is_some() || actor.plan.exports => {
            let why = format!(
                "`{name}` cannot add data with another `{key}` to what it has written. Add new actors beside \
                 these, or {RESTART}"
            );
            Err(from.config_error(key, why))
        }
        _ => Ok(new_form.is_some()),
    }
}

/// Checks one actor of the graph `new`, which is to replace `old`. `is_kept` says whether the actor keeps its
/// engine.
pub fn check(old: &Config, new: &Config, actor: &Actor, is_kept: bool) -> Result<(), ConfigError> {
    let name = &actor.name;
    let limits = &actor.plan.change_limits;
    if is_kept && old.actor(name).is_some_and(|before| before.inputs == actor.inputs) {
        return Ok(());
    }
    if let Some(why) = limits.needs_whole_run.filter(|_| !is_kept) {
        return Err(actor.config_error("", format!("{why}, so it cannot start or change now; {RESTART}")));
    }
    let inputs: Vec<_> = inputs_with_form(new, actor).collect();
    for from in &inputs {
        let ChangeLimits { output_form, output_needs_whole_run, .. } = &from.plan.change_limits;
        let is_new_reader = !is_kept
            || old
                .actor(name)
                .is_none_or(|before| before.inputs.iter().all(|input| *input.from != from.name));
        let is_wrong = |why: String| Err(actor.config_error("inputs", why));
        if let Some(key) = differing_key(from, inputs[0]) {
            return is_wrong(format!("`{}` and `{}` differ in `{key}`", inputs[0].name, from.name));
        }
        if let Some(key) =
            limits.needs_of_input.filter(|key| !output_form.contains(&(key, Value::Bool(true))))
        {
            return is_wrong(format!("`{}` needs `{key} = true` for this", from.name));
        }
        if let Some(why) = output_needs_whole_run.filter(|_| is_new_reader) {
            return is_wrong(format!(
                "`{name}` cannot begin to follow `{}` now: {why}; {RESTART}",
                from.name
            ));
        }
    }
    Ok(())
}
