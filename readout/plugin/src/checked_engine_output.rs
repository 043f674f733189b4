//! The output types of users' engines, in any language, and the checks on each batch that an engine gives.

use std::ops::Range;

use readout_api::{Context, Hosting, Plan, SettingError};
use readout_data::{EVENTS, Events, HITS, Hits, ParentHits, State};
use readout_runtime::{Batch, Data, DataType, Pool, Result, Shared};

use crate::join_window_outputs::Assemble;

/// The types that can be an engine's output.
pub trait Output: OutputBatch {}

impl Output for () {}
impl Output for Hits {}
impl Output for Events {}

/// The methods of [`Output`] that users do not see.
pub trait OutputBatch: Batch + Default + Assemble {
    /// The output's data type, or `None` if the engine gives nothing.
    const TYPE: Option<DataType>;

    /// Prepares the output batch before the engine fills it. `hits` is the engine's input.
    fn begin(&mut self, _hits: &Shared<Hits>, _output_builder: &mut OutputBuilder) {}

    /// Completes and validates the output batch after the engine has filled it.
    fn end(
        &mut self,
        _hits: Option<&Shared<Hits>>,
        _time_ns: &Range<i64>,
        _output_builder: &OutputBuilder,
    ) -> Result {
        Ok(())
    }
}

impl OutputBatch for () {
    const TYPE: Option<DataType> = None;
}

impl OutputBatch for Hits {
    const TYPE: Option<DataType> = Some(HITS);

    #[inline]
    fn begin(&mut self, hits: &Shared<Hits>, _: &mut OutputBuilder) {
        self.copy_frames_from(hits);
    }

    #[inline]
    fn end(&mut self, hits: Option<&Shared<Hits>>, _: &Range<i64>, _: &OutputBuilder) -> Result {
        self.finish()?;
        if let Some(input) = hits {
            self.count_removed_as_masked(input);
        }
        Ok(())
    }
}

impl OutputBatch for Events {
    const TYPE: Option<DataType> = Some(EVENTS);

    fn begin(&mut self, hits: &Shared<Hits>, output_builder: &mut OutputBuilder) {
        let mut parent = output_builder.parents.draft();
        parent.batches.push(hits.clone());
        self.parents.push(parent.share());
    }

    #[inline]
    fn end(
        &mut self,
        _: Option<&Shared<Hits>>,
        time_ns: &Range<i64>,
        output_builder: &OutputBuilder,
    ) -> Result {
        self.finish(time_ns, &output_builder.states)
    }
}

/// Prepares each output batch of a user's engine, and validates the batch once the engine has filled it.
pub struct OutputBuilder {
    parents: Pool<ParentHits>,
    states: Vec<State>,
}

impl OutputBuilder {
    /// Checks the ports and `states` of a user's engine, and sets its `hosting` and `states` in `plan`.
    pub fn plan(
        plan: &mut Plan,
        hosting: Hosting,
        states: Vec<State>,
    ) -> std::result::Result<(), SettingError> {
        let gives = plan.gives.map(|data| data.name);
        SettingError::unless(
            states.is_empty() || gives == Some(Events::NAME),
            "states",
            "only events have states",
        )?;
        plan.hosting = hosting;
        plan.states = (gives == Some(Events::NAME)).then_some(states);
        let is_valid = gives != Some(Hits::NAME) || plan.takes[0].name == Hits::NAME;
        SettingError::unless(
            is_valid,
            "gives",
            "an engine can give hits only if they are what it takes first",
        )
    }

    /// A builder that accepts the event states of the actor in `context`.
    pub fn new(context: &Context) -> Self {
        Self { parents: Pool::new(0), states: context.states.clone() }
    }

    /// Prepares `output`, calls `fill` on it, and validates the result. `hits` and `time_ns` describe the
    /// input batch.
    #[inline]
    pub fn build<P: OutputBatch>(
        &mut self,
        hits: Option<&Shared<Hits>>,
        time_ns: &Range<i64>,
        output: &mut P,
        fill: impl FnOnce(&mut P) -> Result,
    ) -> Result {
        if let Some(hits) = hits {
            output.begin(hits, self);
        }
        fill(output)?;
        output.end(hits, time_ns, self)
    }
}
