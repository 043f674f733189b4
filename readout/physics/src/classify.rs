//! The `classify` engine, which measures each event and gives it a state by which the graph can route it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use readout_api::{Context, Plan, SettingError, Settings, SplitPoints, counters, nearest};
use readout_data::{EVENTS, Event, Events, Members, State};
use readout_runtime::{AnyEngine, Counter, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event_energy_and_position::EventMeasurer;

const MAX_CLASSES: usize = 64;

/// The quantities of an event that a class can cut on. Those from `multiplicity` onward need a channel map.
const QUANTITIES: [&str; 9] =
    ["hits", "charge", "span_ns", "multiplicity", "columns", "rows", "x", "y", "energy_gev"];

/// Returns an event's value of each of [`QUANTITIES`], given the numbers of columns and rows that it hit.
fn quantities(event: &Event<'_>, [columns, rows]: [u32; 2]) -> [f64; QUANTITIES.len()] {
    let Event { hits, charge, start_ns, end_ns, multiplicity, x, y, energy_gev, .. } = *event;
    [
        hits.into(),
        charge as f64,
        (end_ns - start_ns) as f64,
        multiplicity.into(),
        columns.into(),
        rows.into(),
        x.into(),
        y.into(),
        energy_gev.into(),
    ]
}

/// Puts each event in the state of the first class whose cuts it passes. Any other event keeps its state.
/// After a `channel-map`, it also gives events their multiplicity, energy and position.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClassifySettings {
    /// A list such as `[{ state = "beam", min_charge = 1000 }, { state = "soft" }]`. A cut's key is `min_` or
    /// `max_` followed by a quantity, and its limit is inclusive. The quantities are `hits`, `charge` and
    /// `span_ns`. After a `channel-map` there are also `multiplicity`, `columns`, `rows`, `x`, `y` and
    /// `energy_gev`.
    #[schemars(extend("plain" = true))]
    classes: Vec<Class>,
}

/// Returns the setting keys of the lower and the upper cut on each quantity, such as `min_charge` and
/// `max_charge`.
fn keys() -> [[String; 2]; QUANTITIES.len()] {
    QUANTITIES.map(|name| [format!("min_{name}"), format!("max_{name}")])
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(extend("suggestions" = keys().as_flattened()))]
struct Class {
    state: String,
    #[serde(flatten)]
    cuts: BTreeMap<String, f64>,
}

/// The cuts of one class. Each is an index into [`QUANTITIES`], and the range of values that pass.
type Cuts = Vec<(usize, RangeInclusive<f64>)>;

impl Class {
    fn cuts(&self) -> std::result::Result<Cuts, SettingError> {
        let keys = keys();
        let refuse = |why: String| Err(SettingError::new("classes", format!("`{}` {why}", self.state)));
        if let Some(key) = self.cuts.keys().find(|key| !keys.as_flattened().contains(key)) {
            return refuse(format!(
                "has the unknown key `{key}`{}",
                nearest(key, keys.as_flattened().iter().map(String::as_str))
            ));
        }
        let mut cuts = Cuts::new();
        for (index, [min_key, max_key]) in keys.iter().enumerate() {
            let min = self.cuts.get(min_key).copied();
            let max = self.cuts.get(max_key).copied();
            if min.is_some() || max.is_some() {
                cuts.push((index, min.unwrap_or(f64::MIN)..=max.unwrap_or(f64::MAX)));
            }
        }
        if cuts.iter().any(|(_, passes)| passes.is_empty()) {
            refuse("has a minimum above its maximum".to_owned())
        } else {
            Ok(cuts)
        }
    }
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
        let cuts = self.classes.iter().map(Class::cuts).collect::<std::result::Result<Vec<_>, _>>()?;
        let last = cuts.iter().flatten().map(|(index, _)| *index).max().unwrap_or(0);
        plan.check_channel_map = Some(Arc::new(move |channel_map| {
            let (lacks_map, requirement) = match QUANTITIES[last] {
                "hits" | "charge" | "span_ns" => (false, ""),
                "energy_gev" => (
                    channel_map.is_none_or(|channel_map| channel_map.counts_per_gev.is_none()),
                    " with `counts_per_gev`",
                ),
                _ => (channel_map.is_none(), ""),
            };
            SettingError::unless(
                !lacks_map,
                "classes",
                &format!("a cut on `{}` needs a `channel-map`{requirement} before it", QUANTITIES[last]),
            )
        }));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let open = |class: &Class| {
            Ok((
                class.cuts()?,
                State::new(&class.state),
                context.counter(counters::STATES.member(&class.state)),
            ))
        };
        Ok(AnyEngine::engine(Classify {
            classes: self.classes.iter().map(open).collect::<Result<_>>()?,
            members: Members::default(),
            measurer: context.channel_map.as_deref().map(EventMeasurer::new),
        }))
    }
}

struct Classify {
    classes: Vec<(Cuts, State, Counter)>,
    members: Members,
    /// `None` if no channel map comes before the engine.
    measurer: Option<EventMeasurer>,
}

impl Engine for Classify {
    type Input = Events;
    type Output = Events;

    fn process(&mut self, input: &Shared<Events>, output: &mut Draft<Events>) -> Result {
        let mut counts = [0; MAX_CLASSES];
        let mut classify = |mut event: Event<'_>, columns_and_rows| {
            let values = quantities(&event, columns_and_rows);
            let passes_all =
                |cuts: &Cuts| cuts.iter().all(|(index, passes)| passes.contains(&values[*index]));
            if let Some(((_, state, _), count)) =
                self.classes.iter().zip(&mut counts).find(|((cuts, ..), _)| passes_all(cuts))
            {
                event.state = *state;
                *count += 1;
            }
            output.push(event);
        };
        match &mut self.measurer {
            None => input.iter().for_each(|event| classify(event, [0; 2])),
            Some(measurer) => self.members.for_each_packed(input, |mut event, pulses| {
                let columns_and_rows = measurer.measure(&mut event, pulses);
                classify(event, columns_and_rows);
            }),
        }
        self.classes.iter().zip(counts).for_each(|((.., counter), count)| counter.add(count));
        Ok(())
    }
}
