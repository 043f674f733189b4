//! Events as a table, with the columns of `event-table` and a list of each event's hits.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray, StructArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use readout_data::{Cell, Column, ColumnKind, Event, Events, Members, State};
use readout_runtime::{Draft, Result, Shared};

use super::{EventLayout, column, hits, values};

const INTEGERS: [&str; 7] = ["start_ns", "end_ns", "hits", "charge", "flags", "event", "multiplicity"];
const REALS: [&str; 3] = ["energy_gev", "x", "y"];
const CLASS: &str = "class";
/// No added column can have this name.
const MEMBERS: &str = "_hits";

pub fn to_table(batches: &[&Shared<Events>], layout: &EventLayout) -> Result<RecordBatch> {
    let events = Vec::from_iter(batches.iter().flat_map(|events| events.iter()));
    let integers = |&Event { start_ns, end_ns, hits, charge, flags, id, multiplicity, .. }: &Event<'_>| {
        [start_ns, end_ns, hits.into(), charge as i64, flags.into(), id as i64, multiplicity.into()]
    };
    let mut columns = Vec::<(&str, ArrayRef, bool)>::new();
    for (index, name) in INTEGERS.into_iter().enumerate() {
        columns.push((name, column::<Int64Type, _>(&events, |event| integers(event)[index]), false));
    }
    for (index, name) in REALS.into_iter().enumerate() {
        let real = |event: &Event<'_>| [event.energy_gev, event.x, event.y][index];
        columns.push((name, column::<Float32Type, _>(&events, real), false));
    }
    let classes = events.iter().map(|event| (event.state != State::NONE).then(|| event.state.as_str()));
    columns.push((CLASS, Arc::new(StringArray::from_iter(classes)), true));
    for added in &layout.added {
        columns.push((&added.name, added_column(batches, added), true));
    }
    if layout.has_hits {
        columns.push((MEMBERS, member_lists(batches)?, false));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

fn added_column(batches: &[&Shared<Events>], &Column { ref name, kind }: &Column) -> ArrayRef {
    let cells = batches.iter().flat_map(|events| {
        let found = events.cells(name);
        (0..events.len())
            .map(move |row| found.map_or(kind.missing(), |(own, cells)| cells[row].convert(own, kind)))
    });
    let real = |cell: Cell| Some(cell.as_real()).filter(|value| !value.is_nan());
    match kind {
        ColumnKind::Integer => Arc::new(Int64Array::from_iter(cells.map(Cell::as_integer))),
        ColumnKind::Real => Arc::new(Float64Array::from_iter(cells.map(real))),
    }
}

fn member_lists(batches: &[&Shared<Events>]) -> Result<ArrayRef> {
    let mut members = Members::default();
    let mut all = Vec::new();
    let mut lengths = Vec::new();
    for events in batches {
        for (_, hits) in members.of(events) {
            all.extend_from_slice(hits);
            lengths.push(hits.len());
        }
    }
    let hits = StructArray::from(hits::table_of(&all)?);
    let field = Arc::new(Field::new_list_field(hits.data_type().clone(), false));
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), Arc::new(hits), None)?))
}

/// Returns the columns that engines have added to a table of events.
pub fn added_columns(table: &RecordBatch) -> impl Iterator<Item = Column> {
    table.schema_ref().fields().iter().filter_map(|field| {
        let kind = match field.data_type() {
            DataType::Int64 => ColumnKind::Integer,
            DataType::Float64 => ColumnKind::Real,
            _ => return None,
        };
        Column::check_name(field.name()).is_ok().then(|| Column::new(field.name(), kind))
    })
}

pub fn from_tables(events: &mut Draft<Events>, tables: &[RecordBatch]) -> Result {
    for table in tables {
        let first = events.len();
        push_rows(events, table)?;
        set_members(events, first, table)?;
        for added in added_columns(table) {
            if events.cells(&added.name).is_none() && events.columns().len() == Column::MAX {
                return Err("its events have too many columns".into());
            }
            let Some(column) = table.column_by_name(&added.name) else { continue };
            let cells = events.cells_mut(&added)[first..].iter_mut();
            if let Some(integers) = column.as_primitive_opt::<Int64Type>() {
                cells.zip(integers).for_each(|(cell, value)| *cell = value.map_or(*cell, Cell));
            } else if let Some(reals) = column.as_primitive_opt::<Float64Type>() {
                cells.zip(reals).for_each(|(cell, value)| *cell = value.map_or(*cell, Cell::real));
            }
        }
    }
    Ok(())
}

fn push_rows(events: &mut Draft<Events>, table: &RecordBatch) -> Result {
    let integers =
        INTEGERS.iter().map(|name| values::<Int64Type>(table, name)).collect::<Result<Vec<_>>>()?;
    let reals = REALS.iter().map(|name| values::<Float32Type>(table, name)).collect::<Result<Vec<_>>>()?;
    let classes = table.column_by_name(CLASS).and_then(|column| column.as_string_opt::<i32>());
    let mut remaining_ns = events.extent_mut().time_ns.clone();
    remaining_ns.start = events.iter().next_back().map_or(remaining_ns.start, |last| last.start_ns);
    let mut state = State::NONE;
    for (row, class) in classes.ok_or("it has no column `class` of text")?.iter().enumerate() {
        let [start_ns, end_ns, hits, charge, flags, id, multiplicity] =
            std::array::from_fn(|at| integers[at][row]);
        if !remaining_ns.contains(&start_ns) || !(start_ns..=readout_codec::MAX_TIME_NS).contains(&end_ns) {
            return Err("an event is out of place".into());
        }
        remaining_ns.start = start_ns;
        if let Some(name) = class.filter(|&name| name != state.as_str()) {
            state = readout_api::declare_states("class", [name])?[0];
        }
        let mut event = Event::new(start_ns, end_ns, hits.try_into()?, charge.try_into()?);
        event.flags = flags.try_into()?;
        event.id = id as u64;
        event.multiplicity = multiplicity.try_into()?;
        [event.energy_gev, event.x, event.y] = std::array::from_fn(|at| reals[at][row]);
        event.state = if class.is_some() { state } else { State::NONE };
        events.push(event);
    }
    Ok(())
}

/// Gives the events from the index `first` on the hits that the table lists for them, if it lists any.
fn set_members(events: &mut Draft<Events>, first: usize, table: &RecordBatch) -> Result {
    let Some(column) = table.column_by_name(MEMBERS) else { return Ok(()) };
    let why = || format!("its column `{MEMBERS}` is not lists of hits");
    let lists = column.as_list_opt::<i32>().ok_or_else(why)?;
    let members =
        lists.values().as_struct_opt().filter(|members| members.null_count() == 0).ok_or_else(why)?;
    let members = hits::hits_in(&members.into())?;
    for (row, ends) in (first..).zip(lists.offsets().windows(2)) {
        events.set_owned_hits(row, members[ends[0] as usize..ends[1] as usize].iter().copied());
    }
    Ok(())
}
