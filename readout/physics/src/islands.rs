//! The `islands` engine, which divides each event into clusters in space.

mod neighbours;
mod split_at_maxima;

use std::sync::Arc;

use readout_api::{
    ColumnUse, Context, EventOutput, Plan, SettingError, Settings, SplitPoints, Upstream, counters,
};
use readout_console::log::Level;
use readout_data::{Cell, Column, ColumnKind, EVENTS, Event, Events, Hit, Members, SortedHit};
use readout_runtime::{AnyEngine, Counter, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::neighbours::Neighbours;
use self::split_at_maxima::IslandFinder;
use crate::event_energy_and_position::EventMeasurer;

/// The column that has the time of the largest hit in an island's maximum.
pub const SEED_NS: &str = "seed_ns";

/// Gives an event for each cluster of neighbouring channels. Two showers that touch are divided between their
/// maxima.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct IslandsSettings {
    /// The detector whose channels are clustered. By default, each detector is clustered by itself.
    #[schemars(extend("plain" = true))]
    detector: Option<String>,
    /// Channels are neighbours if their places are at most this far apart, in the map's unit. By default 1.5.
    neighbour_distance: Option<f64>,
    /// A maximum with less than this share of the charge of its group's highest is no cluster.
    #[serde(default = "default_seed_share")]
    seed_share: f64,
}

fn default_seed_share() -> f64 {
    0.1
}

fn columns() -> [Column; 2] {
    [Column::PARENT, SEED_NS].map(|name| Column::new(name, ColumnKind::Integer))
}

impl IslandsSettings {
    fn neighbours(&self, upstream: &Upstream) -> std::result::Result<Neighbours, SettingError> {
        let map = upstream.channel_map.clone();
        let map =
            map.ok_or_else(|| SettingError::new("inputs", "`islands` needs a `channel-map` before it"))?;
        Neighbours::new(map, self.detector.as_deref(), self.neighbour_distance)
    }
}

impl Settings for IslandsSettings {
    const ENGINE: &str = "islands";
    const TAKES: &[DataType] = &[EVENTS];
    const GIVES: Option<DataType> = Some(EVENTS);
    const IS_DIVISIBLE: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        SettingError::unless((0.0..=1.0).contains(&self.seed_share), "seed_share", "must be from 0 to 1")?;
        let is_distance = self.neighbour_distance.is_none_or(|distance| distance > 0.0);
        SettingError::unless(is_distance, "neighbour_distance", "must be above 0")?;
        plan.split = SplitPoints::Anywhere;
        plan.uses_channel_map = true;
        plan.event_output = EventOutput::Derived;
        plan.states = Some(Vec::new());
        let settings = self.clone();
        plan.check_input = Some(Arc::new(move |upstream| {
            settings.neighbours(upstream).map(|_| ColumnUse { reads: Vec::new(), adds: columns().into() })
        }));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let neighbours = self.neighbours(&context.upstream)?;
        if neighbours.is_implausible {
            let text = "no two channels are within `neighbour_distance`, so each is an island by itself; \
                        is it in the map's unit?";
            context.log(Level::Warning, text.to_owned());
        }
        Ok(AnyEngine::engine(Islands {
            measurer: EventMeasurer::new(&neighbours.map),
            finder: IslandFinder::new(neighbours, self.seed_share),
            columns: columns(),
            hits: Vec::new(),
            packed: Vec::new(),
            cells: Vec::new(),
            found: context.counter(counters::ISLANDS),
        }))
    }
}

struct Islands {
    finder: IslandFinder,
    measurer: EventMeasurer,
    columns: [Column; 2],
    /// The hits of the current event, and those of the current island.
    hits: Vec<Hit>,
    packed: Vec<SortedHit>,
    /// The row of each island's parent, and its own values in `columns`.
    cells: Vec<(usize, [Cell; 2])>,
    found: Counter,
}

impl Engine for Islands {
    type Input = Events;
    type Output = Events;

    fn process(&mut self, input: &Shared<Events>, output: &mut Draft<Events>) -> Result {
        self.cells.clear();
        for (row, parent) in input.iter().enumerate() {
            self.hits.clear();
            Members::append(input, row, &mut self.hits);
            self.finder.find(&self.hits, |hits, seed_ns| {
                self.packed.clear();
                self.packed.extend(hits.iter().map(SortedHit::untimed));
                let charge = hits.iter().map(|hit| u64::from(hit.charge)).sum();
                let mut island = Event::new(parent.start_ns, parent.end_ns, hits.len() as u32, charge);
                island.flags = parent.flags;
                self.measurer.measure(&mut island, &self.packed);
                output.push_with_sorted_hits(island, hits);
                self.cells.push((row, [Cell(parent.id as i64), Cell(seed_ns)]));
            });
        }
        output.copy_columns_from(input, self.cells.iter().map(|(row, _)| *row));
        for (index, column) in self.columns.iter().enumerate() {
            output
                .cells_mut(column)
                .iter_mut()
                .zip(&self.cells)
                .for_each(|(cell, (_, cells))| *cell = cells[index]);
        }
        output.count_new_events();
        self.found.add(output.len() as u64);
        Ok(())
    }
}
