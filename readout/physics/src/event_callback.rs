//! An engine that passes each event to a callback. Commands such as `calibrate` put it at the end of the
//! graphs that they build.

use std::sync::{Arc, Mutex, PoisonError};

use readout_api::{Context, Plan, Settings};
use readout_data::{EVENTS, Event, Events, Hit, Members};
use readout_runtime::{AnyEngine, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Receives each event of a graph, with its hits.
pub trait EventCollector: Default + Send + 'static {
    /// Receives one event, with its member hits in time order.
    fn add(&mut self, event: &Event<'_>, hits: &[Hit]);
}

/// An engine that only commands use, and that a graph's file cannot name. It cannot be opened until a
/// collector is [attached](Self::attach).
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EventCallback {}

impl EventCallback {
    /// Changes the plan of an `EventCallback` so that its engine passes every event to `collector`.
    pub fn attach<C: EventCollector>(plan: &mut Plan, collector: &Arc<Mutex<C>>) {
        let collector = Arc::clone(collector);
        plan.open = Arc::new(move |_| {
            Ok(AnyEngine::engine(CallbackEngine {
                collector: Arc::clone(&collector),
                members: Members::default(),
            }))
        });
    }
}

impl Settings for EventCallback {
    const ENGINE: &str = "probe";
    const TAKES: &[DataType] = &[EVENTS];
    const GIVES: Option<DataType> = None;

    fn open(&self, _: &Context) -> Result<AnyEngine> {
        Err("nothing is attached to it".into())
    }
}

struct CallbackEngine<C> {
    collector: Arc<Mutex<C>>,
    members: Members,
}

impl<C: EventCollector> Engine for CallbackEngine<C> {
    type Input = Events;
    type Output = ();

    fn process(&mut self, input: &Shared<Events>, _: &mut Draft<()>) -> Result {
        let mut collector = self.collector.lock().unwrap_or_else(PoisonError::into_inner);
        self.members.of(input).for_each(|(event, hits)| collector.add(&event, hits));
        Ok(())
    }
}
