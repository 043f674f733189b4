//! The `define` engine, which adds columns to events and filters them, by expressions.

use std::sync::Arc;

use readout_api::{
    ColumnUse, Context, EventOutput, Plan, SettingError, Settings, SplitPoints, Upstream, counters,
};
use readout_data::{Column, EVENTS, Events};
use readout_expression::{Compiler, Evaluator, Expression, Output, Program};
use readout_runtime::{AnyEngine, Counter, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Adds columns to events, and keeps the events that pass a condition.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct DefineSettings {
    /// Each new column's name and expression, as in `{ mean = "charge / hits" }`. A column may use the
    /// others.
    #[serde(default)]
    #[schemars(with = "std::collections::BTreeMap<String, String>", extend("plain" = true))]
    columns: Map<String, Value>,
    /// The condition that an event must pass, as in `mean > 100 and hits >= 3`. By default all are kept.
    #[schemars(extend("plain" = true))]
    keep: Option<String>,
}

struct Compiled {
    program: Program,
    /// The new columns, in the order of the settings.
    columns: Vec<(Column, Output)>,
    keep: Option<Output>,
}

fn key_of(column: &str) -> String {
    format!("columns.{column}")
}

impl DefineSettings {
    fn parse_columns(
        &self,
        upstream: &Upstream,
    ) -> std::result::Result<Vec<(&str, Expression)>, SettingError> {
        let why = format!("events can have at most {} added columns", Column::MAX);
        SettingError::unless(self.columns.len() <= Column::MAX, "columns", &why)?;
        let mut parsed = Vec::new();
        for (name, value) in &self.columns {
            let key = key_of(name);
            // In TOML, a key that is written below `[actors.NAME.columns]` belongs to that table.
            SettingError::unless(name != "keep", &key, "is among the columns; move it above their table")?;
            upstream.check_new_column(&key, name)?;
            let text = match value {
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            parsed
                .push((name.as_str(), Expression::parse(&text).map_err(|why| SettingError::new(&key, why))?));
        }
        Ok(parsed)
    }

    fn compile(&self, upstream: &Upstream) -> std::result::Result<Compiled, SettingError> {
        let mut compiler = Compiler::for_events(upstream);
        let mut waiting = self.parse_columns(upstream)?;
        let mut columns = Vec::new();
        while !waiting.is_empty() {
            // If no column is ready, they use each other, or one is named like a hit's field. The compiler
            // then tells which.
            let is_waiting = |name: &str| waiting.iter().any(|(other, _)| *other == name);
            let ready =
                waiting.iter().position(|(_, expression)| !expression.names().into_iter().any(is_waiting));
            let (name, expression) = waiting.remove(ready.unwrap_or(0));
            let output = compiler.number(&expression).map_err(|why| {
                let is_circle = |other: &str| why.contains(&format!("no column is named `{other}`"));
                match [name]
                    .into_iter()
                    .chain(waiting.iter().map(|(other, _)| *other))
                    .find(|name| is_circle(name))
                {
                    Some(other) => {
                        SettingError::new(&key_of(name), format!("`{other}` is defined in a circle"))
                    }
                    None => SettingError::new(&key_of(name), why),
                }
            })?;
            compiler.name(name, output);
            columns.push((Column::new(name, output.kind), output));
        }
        columns.sort_by_key(|(column, _)| self.columns.keys().position(|name| **name == *column.name));
        let keep = self.keep.as_ref().map(|text| compiler.condition(&Expression::parse(text)?));
        let keep = keep.transpose().map_err(|why| SettingError::new("keep", why))?;
        Ok(Compiled { program: compiler.finish(), columns, keep })
    }
}

impl Settings for DefineSettings {
    const ENGINE: &str = "define";
    const TAKES: &[DataType] = &[EVENTS];
    const GIVES: Option<DataType> = Some(EVENTS);
    const IS_DIVISIBLE: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.split = SplitPoints::Anywhere;
        plan.uses_channel_map = true;
        plan.event_output = if self.keep.is_some() { EventOutput::Selected } else { EventOutput::Same };
        let settings = self.clone();
        plan.check_input = Some(Arc::new(move |upstream| {
            let Compiled { program, columns, .. } = settings.compile(upstream)?;
            Ok(ColumnUse {
                reads: program.reads(),
                adds: columns.into_iter().map(|(column, _)| column).collect(),
            })
        }));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let Compiled { program, columns, keep } = self.compile(&context.upstream)?;
        let counts =
            || [counters::SELECTED_PASSED, counters::SELECTED_FAILED].map(|name| context.counter(name));
        let keep = keep.map(|condition| (condition, counts()));
        Ok(AnyEngine::engine(Define { evaluator: Evaluator::new(program), columns, keep, kept: Vec::new() }))
    }
}

struct Define {
    evaluator: Evaluator,
    columns: Vec<(Column, Output)>,
    /// The condition, and the counts of the events that pass it and that fail it.
    keep: Option<(Output, [Counter; 2])>,
    /// The indices, within a chunk, of the events that are kept.
    kept: Vec<usize>,
}

impl Engine for Define {
    type Input = Events;
    type Output = Events;

    fn process(&mut self, input: &Shared<Events>, output: &mut Draft<Events>) -> Result {
        let kept = &mut self.kept;
        let mut next = 0;
        while let Some(results) = self.evaluator.on_events(input, next, &[]) {
            kept.clear();
            kept.extend(0..results.rows.len());
            if let Some((condition, _)) = self.keep {
                // Every index is stored, and an unwanted one is overwritten by the next. That needs no
                // branch.
                let count = results.holds(condition).enumerate().fold(0, |count, (index, holds)| {
                    kept[count] = index;
                    count + usize::from(holds)
                });
                kept.truncate(count);
            }
            let first = output.len();
            output.extend_from(input, kept.iter().map(|index| next + index));
            for (column, value) in &self.columns {
                let values = results.cells(*value);
                let cells = &mut output.cells_mut(column)[first..];
                if kept.len() == values.len() {
                    cells.copy_from_slice(values);
                } else {
                    cells.iter_mut().zip(&*kept).for_each(|(cell, &index)| *cell = values[index]);
                }
            }
            next = results.rows.end;
        }
        if let Some((_, [passed, failed])) = &self.keep {
            passed.add(output.len() as u64);
            failed.add((input.len() - output.len()) as u64);
        }
        Ok(())
    }
}
