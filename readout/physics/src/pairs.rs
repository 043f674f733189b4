//! The `pairs` engine, which gives the mass of every two islands of one event, as if they were photons.

use std::sync::Arc;

use readout_api::notice_queue::NoticeKind;
use readout_api::settings_validation::value;
use readout_api::{
    ColumnUse, Context, EventOutput, Plan, SettingError, Settings, SplitPoints, Upstream, counters,
};
use readout_data::ColumnKind::{Integer, Real};
use readout_data::{Cell, Column, ColumnKind, EVENTS, Event, Events, Hit, Members};
use readout_runtime::{AnyEngine, Counter, DataType, Draft, Engine, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::islands::SEED_NS;

const COLUMNS: [(&str, ColumnKind); 8] = [
    (SEED_NS, Integer),
    ("mass_gev", Real),
    ("angle_rad", Real),
    ("delay_ns", Integer),
    ("first", Integer),
    ("second", Integer),
    ("first_energy_gev", Real),
    ("second_energy_gev", Real),
];

/// Gives an event for every two islands that have the same parent, with their mass as two photons.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PairsSettings {
    /// Where the photons come from, as `[x, y, z]` in the map's unit. The detector's face is at z = 0.
    target: [f64; 3],
    /// A parent with more islands than this gives no pairs, and is counted.
    #[serde(default = "value::<64>")]
    #[schemars(range(min = 2, max = 256))]
    max_islands: u32,
}

fn columns() -> [Column; COLUMNS.len()] {
    COLUMNS.map(|(name, kind)| Column::new(name, kind))
}

fn check_input(upstream: &Upstream) -> std::result::Result<ColumnUse, SettingError> {
    let has_islands = upstream.column(Column::PARENT).is_some_and(|column| column.kind == Integer);
    SettingError::unless(has_islands, "inputs", "`pairs` takes the events of `islands`")?;
    let has_scale = upstream.channel_map.as_ref().is_some_and(|map| map.has_energy_scale());
    SettingError::unless(has_scale, "inputs", "a mass needs a `channel-map` with `counts_per_gev`")?;
    COLUMNS[1..].iter().try_for_each(|(name, _)| upstream.check_new_column("inputs", name))?;
    Ok(ColumnUse { reads: Vec::new(), adds: columns().into() })
}

impl Settings for PairsSettings {
    const ENGINE: &str = "pairs";
    const TAKES: &[DataType] = &[EVENTS];
    const GIVES: Option<DataType> = Some(EVENTS);
    const IS_DIVISIBLE: bool = true;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.split = SplitPoints::Anywhere;
        plan.event_output = EventOutput::Derived;
        plan.states = Some(Vec::new());
        plan.check_input = Some(Arc::new(check_input));
        SettingError::unless(
            self.target[2] != 0.0,
            "target",
            "is on the detector's face; its z must not be 0",
        )
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        Ok(AnyEngine::engine(Pairs {
            target: self.target,
            max_islands: self.max_islands as usize,
            columns: columns(),
            by_parent: Vec::new(),
            pairs: Vec::new(),
            hits: Vec::new(),
            made: context.counter(counters::PAIRS),
            unpaired: context.counter(counters::UNPAIRED_PARENTS),
            context: context.clone(),
        }))
    }
}

struct Pairs {
    target: [f64; 3],
    max_islands: usize,
    columns: [Column; COLUMNS.len()],
    /// Each island's start, parent and row. The islands of one parent start together, so no batch ends among
    /// them.
    by_parent: Vec<(i64, i64, usize)>,
    /// The rows of each pair's islands, with the more energetic first, and the pair's values in `columns`.
    pairs: Vec<([usize; 2], [Cell; COLUMNS.len()])>,
    hits: Vec<Hit>,
    made: Counter,
    unpaired: Counter,
    context: Context,
}

/// Returns the values of [`COLUMNS`].
fn cells_of(islands: [Event<'_>; 2], target: [f64; 3]) -> [Cell; COLUMNS.len()] {
    let [a, b] = islands.map(|island| {
        let path = [f64::from(island.x) - target[0], f64::from(island.y) - target[1], -target[2]];
        let length = path.iter().map(|part| part * part).sum::<f64>().sqrt();
        path.map(|part| part / length)
    });
    // The chord between two directions is 2 sin(θ/2), which stays exact at small angles.
    let chord = a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum::<f64>().sqrt();
    let energies = islands.map(|island| f64::from(island.energy_gev));
    let seeds_ns = islands.map(|island| island.integer(SEED_NS));
    let integer = |value: Option<i64>| value.map_or(Cell::MISSING_INTEGER, Cell);
    [
        integer(seeds_ns[0]),
        Cell::real(chord * (energies[0] * energies[1]).sqrt()),
        Cell::real(2.0 * (chord / 2.0).asin()),
        integer(seeds_ns[0].zip(seeds_ns[1]).and_then(|(first, second)| second.checked_sub(first))),
        Cell(islands[0].id as i64),
        Cell(islands[1].id as i64),
        Cell::real(energies[0]),
        Cell::real(energies[1]),
    ]
}

/// Returns the event that two islands make together, without its hits.
fn combine([first, second]: [Event<'_>; 2]) -> Event<'static> {
    let hits = first.hits.saturating_add(second.hits);
    let charge = first.charge.saturating_add(second.charge);
    let mut pair = Event::new(first.start_ns, first.end_ns.max(second.end_ns), hits, charge);
    pair.flags = first.flags | second.flags;
    pair.multiplicity = first.multiplicity.saturating_add(second.multiplicity);
    pair.energy_gev = first.energy_gev + second.energy_gev;
    pair.x = (first.x * first.energy_gev + second.x * second.energy_gev) / pair.energy_gev;
    pair.y = (first.y * first.energy_gev + second.y * second.energy_gev) / pair.energy_gev;
    pair
}

impl Pairs {
    fn list_pairs(&mut self, input: &Events) {
        self.by_parent.clear();
        let of_parent =
            |(row, island): (usize, Event<'_>)| Some((island.start_ns, island.integer(Column::PARENT)?, row));
        self.by_parent.extend(input.iter().enumerate().filter_map(of_parent));
        self.by_parent.sort_unstable();
        self.pairs.clear();
        for islands in self.by_parent.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            if islands.len() > self.max_islands {
                self.context.count_fault(&self.unpaired, 1, NoticeKind::TooManyIslands);
                continue;
            }
            for (position, &(.., earlier)) in islands.iter().enumerate() {
                for &(.., later) in &islands[position + 1..] {
                    let is_reversed = input.get(later).energy_gev > input.get(earlier).energy_gev;
                    let rows = if is_reversed { [later, earlier] } else { [earlier, later] };
                    self.pairs.push((rows, cells_of(rows.map(|row| input.get(row)), self.target)));
                }
            }
        }
    }
}

impl Engine for Pairs {
    type Input = Events;
    type Output = Events;

    fn process(&mut self, input: &Shared<Events>, output: &mut Draft<Events>) -> Result {
        self.list_pairs(input);
        for (rows, _) in &self.pairs {
            self.hits.clear();
            rows.iter().for_each(|&row| Members::append(input, row, &mut self.hits));
            self.hits.sort_unstable_by_key(Hit::sort_key);
            output.push_with_sorted_hits(combine(rows.map(|row| input.get(row))), &self.hits);
        }
        // A pair has the values that its islands share.
        output.copy_columns_from(input, self.pairs.iter().map(|([first, _], _)| *first));
        for column in input.columns() {
            let of_islands = input.cells(&column.name).map_or(&[][..], |(_, cells)| cells);
            for (cell, ([_, second], _)) in output.cells_mut(column).iter_mut().zip(&self.pairs) {
                *cell = if *cell == of_islands[*second] { *cell } else { column.kind.missing() };
            }
        }
        for (index, column) in self.columns.iter().enumerate() {
            output
                .cells_mut(column)
                .iter_mut()
                .zip(&self.pairs)
                .for_each(|(cell, pair)| *cell = pair.1[index]);
        }
        output.count_new_events();
        self.made.add(output.len() as u64);
        Ok(())
    }
}
