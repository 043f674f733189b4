//! The end of a graph that a command has built for its own use: a function that sees each event.

use std::sync::{Arc, Mutex, PoisonError};

use readout_api::{Context, Plan, Settings};
use readout_data::{EVENTS, Event, Events, Hit, Members};
use readout_runtime::{AnyEngine, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What collects events' hits.
pub trait EventCollector: Default + Send + 'static {
    /// Takes one event, and its members in time order.
    fn add(&mut self, event: &Event<'_>, hits: &[Hit]);
}

/// An engine that no graph's file can name. It does nothing until it is [attached](Self::attach).
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EventCallback {}

impl EventCallback {
    /// Makes a probe's plan give its events to `collector`.
    pub fn attach<C: EventCollector>(plan: &mut Plan, collector: &Arc<Mutex<C>>) {
        let collector = Arc::clone(collector);
        plan.open =
            Arc::new(move |_| Ok(AnyEngine::engine(Attached(Arc::clone(&collector), Members::default()))));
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

struct Attached<C>(Arc<Mutex<C>>, Members);

impl<C: EventCollector> Engine for Attached<C> {
    type Input = Events;
    type Output = ();

    fn process(&mut self, input: &Shared<Events>, _: &mut Draft<()>) -> Result {
        let mut collector = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        self.1.of(input).for_each(|(event, hits)| collector.add(&event, hits));
        Ok(())
    }
}
