//! The `classify` engine, which measures each event and gives it a state by which the graph can route it. A
//! class's cuts are turned into an expression.

use std::collections::BTreeMap;
use std::sync::Arc;

use readout_api::{
    ColumnUse, Context, Plan, SettingError, Settings, SplitPoints, Upstream, counters, nearest,
};
use readout_data::channel_map::ChannelMap;
use readout_data::{Cell, EVENTS, Events, Members, State};
use readout_expression::{Compiler, Evaluator, Expression, Output, Program};
use readout_runtime::{AnyEngine, Counter, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event_energy_and_position::EventMeasurer;

const MAX_CLASSES: usize = 64;

/// The quantities that every event has.
const PLAIN_QUANTITIES: [&str; 3] = ["hits", "charge", "span_ns"];
/// The quantities that this engine measures with a channel map.
const MEASURED_QUANTITIES: [&str; 6] = ["multiplicity", "columns", "rows", "x", "y", "energy_gev"];

/// Puts each event in the state of the first class whose cuts it passes. Any other event keeps its state.
/// After a `channel-map`, it also gives events their multiplicity, energy and position.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClassifySettings {
    /// A list such as `[{ state = "beam", min_charge = 1000 }, { state = "soft" }]`. A cut's key is `min_` or
    /// `max_` followed by a quantity, and its limit is inclusive. The quantities are `hits`, `charge`,
    /// `span_ns` and any added column. After a `channel-map` there are also `multiplicity`, `columns`,
    /// `rows`, `x`, `y` and `energy_gev`.
    #[schemars(extend("plain" = true))]
    classes: Vec<Class>,
}

/// Returns the keys of the cuts on the built-in quantities and on `added`, such as `min_charge`.
fn keys<'a>(added: impl Iterator<Item = &'a str>) -> Vec<String> {
    let names = PLAIN_QUANTITIES.into_iter().chain(MEASURED_QUANTITIES).chain(added);
    names.flat_map(|name| [format!("min_{name}"), format!("max_{name}")]).collect()
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("suggestions" = keys(std::iter::empty())))]
struct Class {
    state: String,
    /// An expression that the event must pass too.
    #[serde(skip_serializing_if = "Option::is_none")]
    when: Option<String>,
    #[serde(flatten)]
    cuts: BTreeMap<String, f64>,
}

impl Class {
    /// Returns the conditions that an event of the class passes.
    fn conditions(&self, upstream: &Upstream) -> std::result::Result<Vec<Expression>, String> {
        let keys = keys(upstream.columns.iter().map(|column| &*column.name));
        let mut texts = Vec::new();
        for (key, limit) in &self.cuts {
            if !keys.contains(key) {
                return Err(format!(
                    "has the unknown key `{key}`{}",
                    nearest(key, keys.iter().map(String::as_str))
                ));
            }
            let (side, name) = key.split_at("min_".len());
            if self.cuts.get(&format!("max_{name}")).is_some_and(|max| max < limit) {
                return Err("has a minimum above its maximum".to_owned());
            }
            texts.push(format!("{name} {} {limit:e}", if side == "min_" { ">=" } else { "<=" }));
        }
        let parse = |text: &String| Expression::parse(text).map_err(|why| format!("has a wrong cut: {why}"));
        texts.iter().chain(&self.when).map(parse).collect()
    }
}

/// Fails if a condition uses a quantity that the channel map is not enough to measure.
fn check_measurable(condition: &Expression, map: Option<&ChannelMap>) -> std::result::Result<(), String> {
    for name in condition.names().into_iter().filter(|name| MEASURED_QUANTITIES.contains(name)) {
        let needs_scale = name == "energy_gev";
        if map.is_none_or(|map| needs_scale && !map.has_energy_scale()) {
            let requirement = if needs_scale { " with `counts_per_gev`" } else { "" };
            return Err(format!("a cut on `{name}` needs a `channel-map`{requirement} before it"));
        }
    }
    Ok(())
}

/// Compiles the classes' conditions, and returns those of each class.
fn compile(
    classes: &[Class],
    upstream: &Upstream,
) -> std::result::Result<(Program, Vec<Vec<Output>>), SettingError> {
    let mut measured = upstream.clone();
    measured.states.push(State::NONE);
    let mut compiler = Compiler::for_events(&measured);
    compiler.supply("columns");
    compiler.supply("rows");
    let compile_class = |class: &Class| {
        let in_class = |why: String| format!("`{}` {why}", class.state);
        let mut outputs = Vec::new();
        for condition in class.conditions(upstream).map_err(in_class)? {
            check_measurable(&condition, upstream.channel_map.as_deref())?;
            outputs.push(
                compiler.condition(&condition).map_err(|why| in_class(format!("has a wrong cut: {why}")))?,
            );
        }
        Ok(outputs)
    };
    let conditions = classes.iter().map(compile_class).collect::<std::result::Result<_, String>>();
    Ok((compiler.finish(), conditions.map_err(|why| SettingError::new("classes", why))?))
}

impl Settings for ClassifySettings {
    const ENGINE: &str = "classify";
    const TAKES: &[DataType] = &[EVENTS];
    const GIVES: Option<DataType> = Some(EVENTS);
    const IS_DIVISIBLE: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        SettingError::unless(
            (1..=MAX_CLASSES).contains(&self.classes.len()),
            "classes",
            "must list from 1 to 64",
        )?;
        plan.states =
            Some(readout_api::declare_states("classes", self.classes.iter().map(|class| &class.state))?);
        plan.split = SplitPoints::Anywhere;
        plan.replicates_by_default = true;
        plan.uses_channel_map = true;
        let classes = self.classes.clone();
        plan.check_input = Some(Arc::new(move |upstream| {
            Ok(ColumnUse { reads: compile(&classes, upstream)?.0.reads(), adds: Vec::new() })
        }));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let (program, conditions) = compile(&self.classes, &context.upstream)?;
        let open = |(class, conditions): (&Class, _)| CompiledClass {
            conditions,
            state: State::new(&class.state),
            count: context.counter(counters::STATES.member(&class.state)),
        };
        Ok(AnyEngine::engine(Classify {
            classes: self.classes.iter().zip(conditions).map(open).collect(),
            evaluator: Evaluator::new(program),
            members: Members::default(),
            measurer: context.upstream.channel_map.as_deref().map(EventMeasurer::new),
            columns_and_rows: Default::default(),
            is_unclassified: Vec::new(),
            passes: Vec::new(),
        }))
    }
}

struct CompiledClass {
    conditions: Vec<Output>,
    state: State,
    count: Counter,
}

struct Classify {
    classes: Vec<CompiledClass>,
    evaluator: Evaluator,
    members: Members,
    /// `None` if no channel map comes before the engine.
    measurer: Option<EventMeasurer>,
    /// For each event of the batch, the numbers of columns and of rows that it hit.
    columns_and_rows: [Vec<Cell>; 2],
    /// For each event of a chunk, whether no class has taken it yet, and whether the current class does.
    is_unclassified: Vec<bool>,
    passes: Vec<bool>,
}

impl Classify {
    fn measure(&mut self, input: &Events, output: &mut Events) {
        let lists = &mut self.columns_and_rows;
        lists.iter_mut().for_each(Vec::clear);
        output.extend_from(input, 0..input.len());
        let Some(measurer) = &mut self.measurer else {
            return lists.iter_mut().for_each(|list| list.resize(input.len(), Cell(0)));
        };
        self.members.for_each_packed(input, |mut event, pulses| {
            let counts = measurer.measure(&mut event, pulses);
            output.set_measurements(lists[0].len(), &event);
            lists.iter_mut().zip(counts).for_each(|(list, count)| list.push(Cell(count.into())));
        });
    }
}

impl Engine for Classify {
    type Input = Events;
    type Output = Events;

    fn process(&mut self, input: &Shared<Events>, output: &mut Draft<Events>) -> Result {
        self.measure(input, output);
        let Self { classes, evaluator, columns_and_rows, is_unclassified, passes, .. } = self;
        let mut next = 0;
        while let Some(results) = evaluator.on_events(output, next, columns_and_rows) {
            is_unclassified.clear();
            is_unclassified.resize(results.rows.len(), true);
            for CompiledClass { conditions, state, count } in &*classes {
                passes.clone_from(is_unclassified);
                for &condition in conditions {
                    passes
                        .iter_mut()
                        .zip(results.holds(condition))
                        .for_each(|(passes, holds)| *passes &= holds);
                }
                let mut taken = 0;
                for index in (0..passes.len()).filter(|&index| passes[index]) {
                    output.set_state(next + index, *state);
                    is_unclassified[index] = false;
                    taken += 1;
                }
                count.add(taken);
            }
            next = results.rows.end;
        }
        Ok(())
    }
}
