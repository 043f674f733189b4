//! `coincidence`: a join of two streams of events.

use std::collections::VecDeque;

use readout_api::settings::value;
use readout_api::{Context, JoinTest, Plan, SettingError, Settings};
use readout_data::{EVENTS, Events};
use readout_kernels::acwec::MAX_WINDOW_NS;
use readout_runtime::{AnyEngine, Batch, Control, DataType, Draft, Engine, Joined, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Passes the events of its first input that start near the start of one of its second.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct CoincidenceSettings {
    /// How near, either way.
    #[serde(default = "value::<16>")]
    #[schemars(range(max = MAX_WINDOW_NS))]
    window_ns: u32,
    /// Whether to pass the others instead.
    #[serde(default)]
    veto: bool,
}

impl Settings for CoincidenceSettings {
    const ENGINE: &str = "coincidence";
    const TAKES: &[DataType] = &[EVENTS, EVENTS];
    const GIVES: Option<DataType> = Some(EVENTS);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        let relation = format!("within {} of", self.window_ns);
        plan.join_test = Some(JoinTest { relation, is_veto: self.veto });
        Ok(())
    }

    fn open(&self, _: &Context) -> Result<AnyEngine> {
        Ok(AnyEngine::engine(Coincidence {
            settings: *self,
            open: Open::default(),
            spare: Events::default(),
        }))
    }
}

/// What the events that have not come yet could bear on.
#[derive(Default)]
struct Open {
    time_ns: Option<std::ops::Range<i64>>,
    undecided: Events,
    /// The starts of the second input's events.
    others_ns: VecDeque<i64>,
}

struct Coincidence {
    settings: CoincidenceSettings,
    open: Open,
    spare: Events,
}

impl Coincidence {
    /// Decides on the events that start at least `margin_ns` before the end of the input.
    fn decide(&mut self, margin_ns: i64, output: &mut Draft<Events>) {
        let Open { time_ns: Some(time_ns), undecided, others_ns } = &mut self.open else { return };
        let window_ns = i64::from(self.settings.window_ns);
        let until_ns = time_ns.start.max(time_ns.end - margin_ns);
        output.extent_mut().time_ns = std::mem::replace(&mut time_ns.start, until_ns)..until_ns;
        for event in undecided.iter() {
            if event.start_ns >= until_ns {
                self.spare.push(event);
                continue;
            }
            while others_ns.pop_front_if(|other| *other < event.start_ns - window_ns).is_some() {}
            if others_ns.front().is_some_and(|&other| other <= event.start_ns + window_ns)
                != self.settings.veto
            {
                output.push(event);
            }
        }
        while others_ns.pop_front_if(|other| *other < until_ns - window_ns).is_some() {}
        std::mem::swap(undecided, &mut self.spare);
        self.spare.clear();
    }
}

impl Engine for Coincidence {
    type Input = Joined;
    type Output = Events;

    fn process(&mut self, input: &Shared<Joined>, output: &mut Draft<Events>) -> Result {
        let (first, second) =
            input.port::<Events>(0).zip(input.port::<Events>(1)).ok_or("it needs two inputs")?;
        let span = &input.extent().time_ns;
        self.open.time_ns.get_or_insert(span.clone()).end = span.end;
        first.iter().for_each(|event| self.open.undecided.push(event));
        self.open.others_ns.extend(second.iter().map(|event| event.start_ns));
        self.decide(self.settings.window_ns.into(), output);
        Ok(())
    }

    fn control(&mut self, _: Control, output: &mut Draft<Events>) -> Result {
        self.decide(0, output);
        self.open.time_ns = None;
        self.open.others_ns.clear();
        Ok(())
    }

    fn take_over(&mut self, old: &mut Self) -> bool {
        std::mem::swap(&mut self.open, &mut old.open);
        true
    }
}
