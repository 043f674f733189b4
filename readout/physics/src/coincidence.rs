//! The `coincidence` engine, which selects the events of one input by whether a second input has an event at
//! about the same time.

use readout_api::settings_validation::value;
use readout_api::{Context, JoinTest, Plan, SettingError, Settings};
use readout_data::{EVENTS, Event, Events};
use readout_kernels::acwec::MAX_WINDOW_NS;
use readout_runtime::{AnyEngine, Batch, Control, DataType, Draft, Engine, Joined, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::start_times::StartTimes;

/// Passes each event of its first input that starts near the start of an event of its second input.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct CoincidenceSettings {
    /// The greatest difference between the start times of the two events, in either direction.
    #[serde(default = "value::<16>")]
    #[schemars(range(max = MAX_WINDOW_NS))]
    window_ns: u32,
    /// Whether to invert the selection, and pass only the events that are not in coincidence.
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
            pending: Pending::default(),
            spare: Events::default(),
        }))
    }
}

/// The events that must be kept, because they could still be in coincidence with events that have not arrived
/// yet.
#[derive(Default)]
struct Pending {
    /// The time range that has arrived but has not been sent on. `None` before a run's first input.
    time_ns: Option<std::ops::Range<i64>>,
    /// The first input's events that have been neither passed nor dropped yet.
    undecided: Events,
    second: StartTimes,
    /// Whether the engine started in the middle of a run.
    joins_late: bool,
}

struct Coincidence {
    settings: CoincidenceSettings,
    pending: Pending,
    /// An empty buffer that `decide` swaps with `pending.undecided`, to avoid allocating.
    spare: Events,
}

impl Coincidence {
    /// Passes or drops each event that starts more than `margin_ns` before the end of the input.
    fn decide(&mut self, margin_ns: i64, output: &mut Draft<Events>) {
        let Pending { time_ns: Some(time_ns), undecided, second, .. } = &mut self.pending else {
            return;
        };
        let window_ns = i64::from(self.settings.window_ns);
        let until_ns = time_ns.start.max(time_ns.end - margin_ns);
        output.extent_mut().time_ns = time_ns.start..until_ns;
        time_ns.start = until_ns;
        for mut event in undecided.iter() {
            if event.start_ns >= until_ns {
                self.spare.push(event);
            } else if second.has_event_near(event.start_ns, window_ns) != self.settings.veto {
                if self.settings.veto && second.has_gap_near(event.start_ns, window_ns) {
                    event.flags |= Event::NEAR_GAP;
                }
                output.push(event);
            }
        }
        second.forget_before(until_ns - window_ns);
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
        if std::mem::take(&mut self.pending.joins_late) {
            self.pending.second.begin_late(span.start);
        }
        self.pending.time_ns.get_or_insert(span.clone()).end = span.end;
        self.pending.undecided.extend_from(first, 0..first.len());
        self.pending.second.add(second);
        output.extent_mut().gaps.add_widened(&second.extent().gaps, self.settings.window_ns.into());
        self.decide(self.settings.window_ns.into(), output);
        Ok(())
    }

    fn control(&mut self, control: Control, output: &mut Draft<Events>) -> Result {
        self.decide(0, output);
        self.pending.time_ns = None;
        self.pending.second = StartTimes::default();
        self.pending.joins_late = matches!(control, Control::RunStart(run) if run.under_way);
        Ok(())
    }

    fn take_over(&mut self, old: &mut Self) -> bool {
        std::mem::swap(&mut self.pending, &mut old.pending);
        true
    }
}
