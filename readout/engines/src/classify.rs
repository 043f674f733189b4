//! `classify`: gives each event a state, by which the graph can route it.

use readout_runtime::{Counter, DataType, Draft, Engine, Logic, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::data::{EVENTS, Event, Events, State};
use crate::{Context, Plan, Refusal, Settings, Split};

/// Puts each event in the state of the first class whose cuts it passes. Any other event keeps its state.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClassifySettings {
    /// A list such as `[{ state = "beam", min_charge = 1000 }, { state = "soft" }]`. A class may cut on
    /// `hits`, `charge` and `span_ns`, each with `min_` or `max_` before it. Limits are inclusive.
    classes: Vec<Class>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Class {
    state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_hits: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_hits: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_charge: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_charge: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_span_ns: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_span_ns: Option<f64>,
}

impl Class {
    /// In the order of [`quantities`].
    fn limits(&self) -> [(Option<f64>, Option<f64>); 3] {
        [
            (self.min_hits, self.max_hits),
            (self.min_charge, self.max_charge),
            (self.min_span_ns, self.max_span_ns),
        ]
    }

    fn holds(&self, quantities: &[f64]) -> bool {
        let is_within = |(&(min, max), &value): (&(Option<f64>, Option<f64>), &f64)| {
            min.is_none_or(|min| value >= min) && max.is_none_or(|max| value <= max)
        };
        self.limits().iter().zip(quantities).all(is_within)
    }
}

fn quantities(event: &Event<'_>) -> [f64; 3] {
    [event.hits.into(), event.charge as f64, (event.end_ns - event.start_ns) as f64]
}

impl Settings for ClassifySettings {
    const ENGINE: &str = "classify";
    const TAKES: &[DataType] = &[EVENTS];
    const GIVES: Option<DataType> = Some(EVENTS);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), Refusal> {
        plan.states = Some(State::declare("classes", self.classes.iter().map(|class| &class.state))?);
        plan.split = Split::Anywhere;
        let is_sound =
            |(min, max): (Option<f64>, Option<f64>)| min.unwrap_or(f64::MIN) <= max.unwrap_or(f64::MAX);
        match self.classes.iter().find(|class| !class.limits().into_iter().all(is_sound)) {
            Some(class) => {
                Err(Refusal::new("classes", format!("`{}` has a minimum above its maximum", class.state)))
            }
            None => {
                Refusal::unless((1..=64).contains(&self.classes.len()), "classes", "must list from 1 to 64")
            }
        }
    }

    fn open(&self, context: &Context) -> Result<Logic> {
        let open = |class: &Class| {
            (class.clone(), State::new(&class.state), context.counter(&format!("states.{}", class.state)))
        };
        Ok(Logic::engine(Classify(self.classes.iter().map(open).collect())))
    }
}

struct Classify(Vec<(Class, State, Counter)>);

impl Engine for Classify {
    type Input = Events;
    type Output = Events;

    fn process(&mut self, input: &Shared<Events>, output: &mut Draft<Events>) -> Result {
        for mut event in input.iter() {
            let quantities = quantities(&event);
            if let Some((_, state, count)) = self.0.iter().find(|(class, ..)| class.holds(&quantities)) {
                event.state = *state;
                count.add(1);
            }
            output.push(event);
        }
        Ok(())
    }
}
