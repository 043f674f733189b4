//! The output types of users' engines, in any language, and the checks on each batch that an engine gives.

use std::ops::Range;
use std::sync::Arc;

use readout_api::{ColumnUse, Context, Hosting, Plan, SettingError};
use readout_data::{Column, EVENTS, Events, HITS, Hits, ParentHits, State};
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

    /// Prepares the output batch before the engine fills it. `hits` is the engine's input, if it takes hits.
    fn begin(&mut self, _hits: Option<&Shared<Hits>>, _output_builder: &mut OutputBuilder) {}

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
    fn begin(&mut self, hits: Option<&Shared<Hits>>, _: &mut OutputBuilder) {
        if let Some(hits) = hits {
            self.copy_frames_from(hits);
        }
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

    fn begin(&mut self, hits: Option<&Shared<Hits>>, output_builder: &mut OutputBuilder) {
        for column in &output_builder.columns {
            self.cells_mut(column);
        }
        let Some(hits) = hits else { return };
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
    /// The added columns that the engine's events have: those of its input, and then its own.
    columns: Vec<Column>,
}

impl OutputBuilder {
    /// Checks the ports, `states` and `columns` of a user's engine, and declares them in `plan`.
    pub fn plan(
        plan: &mut Plan,
        hosting: Hosting,
        states: Vec<State>,
        columns: Vec<Column>,
    ) -> std::result::Result<(), SettingError> {
        let gives = plan.gives.map(|data| data.name);
        SettingError::unless(
            states.is_empty() || gives == Some(Events::NAME),
            "states",
            "only events have states",
        )?;
        SettingError::unless(
            columns.is_empty() || gives == Some(Events::NAME),
            "columns",
            "only events have columns",
        )?;
        plan.check_input = Some(Arc::new(move |upstream| {
            columns.iter().try_for_each(|column| upstream.check_new_column("columns", &column.name))?;
            // A program is told its columns when it starts.
            let reads = if hosting == Hosting::Program { upstream.columns.clone() } else { Vec::new() };
            Ok(ColumnUse { reads, adds: columns.clone() })
        }));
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
        Self { parents: Pool::new(0), states: context.states.clone(), columns: Vec::new() }
    }

    /// Makes every batch of events start with the columns of the engine's input, and then with `own`.
    pub fn with_columns(self, context: &Context, own: &[Column]) -> Self {
        Self { columns: [&context.upstream.columns[..], own].concat(), ..self }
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
        output.begin(hits, self);
        fill(output)?;
        output.end(hits, time_ns, self)
    }
}
