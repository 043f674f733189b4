//! Runs a [`Program`] over events or hits. Each step is a loop over a chunk of rows, so the cost of choosing
//! what to do is shared by the whole chunk, and the chunk's values stay in the cache.

use std::ops::Range;

use readout_data::channel_map::ChannelMap;
use readout_data::{Cell, ColumnKind, Event, Events, Hit, Members};
use readout_kernels::{Isa, VectorLoop};

use crate::operations::{fill, is_true};
use crate::program::{EventField, HitField, Output, Program, Reduction, Register, Step};

/// The most rows in a chunk.
const CHUNK: usize = 256;
/// A chunk of events ends once they have this many hits.
const CHUNK_HITS: usize = 4096;

/// One value for each row of a chunk.
type Values = [Cell; CHUNK];

/// The values that a program has computed for one chunk of rows.
pub struct Results<'a> {
    /// The indices of the chunk's events or hits.
    pub rows: Range<usize>,
    registers: &'a [Values],
}

impl Results<'_> {
    /// The value of each row.
    #[inline]
    pub fn cells(&self, output: Output) -> &[Cell] {
        &self.registers[output.register][..self.rows.len()]
    }

    /// Whether a condition holds for each row.
    #[inline]
    pub fn holds(&self, condition: Output) -> impl Iterator<Item = bool> {
        self.cells(condition).iter().copied().map(is_true)
    }
}

/// Some hits, with what the steps for hits need to know about each.
#[derive(Clone, Copy)]
struct HitChunk<'a> {
    hits: &'a [Hit],
    /// Each hit's index in the channel map, or the number of channels if it is not there.
    channels: &'a [u16],
    /// The row of each hit's event in `event_values`.
    events: &'a [u8],
    event_values: &'a [Values],
}

/// The hits of a chunk of events. Its lists are those of [`HitChunk`].
#[derive(Default)]
struct GatheredHits {
    hits: Vec<Hit>,
    channels: Vec<u16>,
    events: Vec<u8>,
}

/// A program, and the memory that it runs in.
pub struct Evaluator {
    program: Program,
    registers: Vec<Values>,
    /// The registers of the steps that run on each hit of an event. Empty if there are no such steps.
    hit_registers: Vec<Values>,
    gathered: GatheredHits,
    isa: Isa,
}

impl Evaluator {
    /// Prepares to run `program`.
    pub fn new(program: Program) -> Self {
        let hit_steps = |step: &Step| if let Step::Reduce { steps, .. } = step { steps.len() } else { 0 };
        Self {
            registers: vec![[Cell(0); CHUNK]; program.steps.len()],
            hit_registers: vec![[Cell(0); CHUNK]; program.steps.iter().map(hit_steps).max().unwrap_or(0)],
            gathered: GatheredHits::default(),
            isa: Isa::best(),
            program,
        }
    }

    /// Runs a program for events on the chunk that starts at the index `first`. Returns `None` after the last
    /// event. `supplied` has a value for each event, for each [supplied](crate::Compiler::supply) name.
    pub fn on_events(
        &mut self,
        events: &Events,
        first: usize,
        supplied: &[Vec<Cell>],
    ) -> Option<Results<'_>> {
        let Self { program, registers, hit_registers, gathered, isa } = self;
        let mut rows = Some(first..events.len().min(first + CHUNK)).filter(|rows| !rows.is_empty())?;
        if !hit_registers.is_empty() {
            rows.end = gathered.gather(events, rows.clone());
            find_channels(program.channel_map.as_deref(), &gathered.hits, &mut gathered.channels);
        }
        run(*isa, &program.steps, registers, rows.len(), |step, earlier, out| match step {
            Step::EventField(field) => load_event_field(*field, events.range(rows.clone()), out),
            Step::Added(column) => match events.cells(&column.name) {
                Some((kind, cells)) if kind == column.kind => out.copy_from_slice(&cells[rows.clone()]),
                Some((kind, cells)) => {
                    fill(out, cells[rows.clone()].iter().map(|cell| cell.convert(kind, column.kind)));
                }
                None => out.fill(column.kind.missing()),
            },
            Step::Supplied(index) => out.copy_from_slice(&supplied[*index][rows.clone()]),
            Step::InState(state) => {
                fill(out, events.range(rows.clone()).map(|event| Cell((event.state == *state).into())));
            }
            Step::Reduce { reduction, kind, steps, value } => {
                out.fill(if *reduction == Reduction::Sum { Cell(0) } else { kind.missing() });
                for chunk in gathered.chunks(earlier) {
                    chunk.run(*isa, steps, hit_registers);
                    reduce(*reduction, *kind, chunk.events, &hit_registers[*value], out);
                }
            }
            _ => unreachable!("the compiler puts the steps for hits inside a `Reduce`"),
        });
        Some(Results { rows, registers })
    }

    /// Runs a program for hits on the chunk that starts at the index `first`. Returns `None` after the last
    /// hit.
    pub fn on_hits(&mut self, hits: &[Hit], first: usize) -> Option<Results<'_>> {
        let Self { program, registers, gathered: GatheredHits { channels, .. }, isa, .. } = self;
        let rows = Some(first..hits.len().min(first + CHUNK)).filter(|rows| !rows.is_empty())?;
        let hits = &hits[rows.clone()];
        find_channels(program.channel_map.as_deref(), hits, channels);
        HitChunk { hits, channels, events: &[], event_values: &[] }.run(*isa, &program.steps, registers);
        Some(Results { rows, registers })
    }

    /// Runs a program [over quantities](crate::Compiler::of_quantities), which has one row. `None` is a
    /// missing value.
    pub fn on_quantities(&mut self, values: &[Option<f64>]) -> Results<'_> {
        run(self.isa, &self.program.steps, &mut self.registers, 1, |step, _, out| match step {
            Step::Supplied(index) => out.fill(Cell::real(values[*index].unwrap_or(f64::NAN))),
            _ => unreachable!("such a program reads no event or hit"),
        });
        Results { rows: 0..1, registers: &self.registers }
    }
}

/// Runs `steps` on a chunk of `rows` rows. `load` runs those that read events or hits.
#[inline]
fn run(
    isa: Isa,
    steps: &[Step],
    registers: &mut [Values],
    rows: usize,
    mut load: impl FnMut(&Step, &[Values], &mut [Cell]),
) {
    for (index, step) in steps.iter().enumerate() {
        let (earlier, later) = registers.split_at_mut(index);
        let out = &mut later[0][..rows];
        match step {
            Step::Constant(_) | Step::Unary(..) | Step::Binary(..) | Step::Choose(..) => {
                isa.vectorise(Arithmetic { step, earlier, out });
            }
            _ => load(step, earlier, out),
        }
    }
}

/// A step that uses only the results of earlier steps.
struct Arithmetic<'a> {
    step: &'a Step,
    earlier: &'a [Values],
    out: &'a mut [Cell],
}

impl VectorLoop for Arithmetic<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let Self { step, earlier, out } = self;
        let rows = out.len();
        let values = |register: &Register| &earlier[*register][..rows];
        match step {
            Step::Constant(cell) => out.fill(*cell),
            Step::Unary(operation, a) => operation.run(values(a), out),
            Step::Binary(operation, a, b) => operation.run(values(a), values(b), out),
            Step::Choose(condition, a, b) => {
                let choices = values(condition).iter().zip(values(a).iter().zip(values(b)));
                fill(out, choices.map(|(&condition, (&a, &b))| if is_true(condition) { a } else { b }));
            }
            _ => unreachable!("the step reads events or hits"),
        }
    }
}

fn load_event_field<'a>(field: EventField, events: impl Iterator<Item = Event<'a>>, out: &mut [Cell]) {
    let real = |value: f32| Cell::real(value.into());
    match field {
        EventField::StartNs => fill(out, events.map(|event| Cell(event.start_ns))),
        EventField::EndNs => fill(out, events.map(|event| Cell(event.end_ns))),
        EventField::SpanNs => {
            fill(out, events.map(|event| Cell(event.end_ns.saturating_sub(event.start_ns))))
        }
        EventField::Hits => fill(out, events.map(|event| Cell(event.hits.into()))),
        EventField::Charge => fill(out, events.map(|event| Cell(event.charge as i64))),
        EventField::Flags => fill(out, events.map(|event| Cell(event.flags.into()))),
        EventField::Id => fill(out, events.map(|event| Cell(event.id as i64))),
        EventField::Multiplicity => fill(out, events.map(|event| Cell(event.multiplicity.into()))),
        EventField::EnergyGev => fill(out, events.map(|event| real(event.energy_gev))),
        EventField::X => fill(out, events.map(|event| real(event.x))),
        EventField::Y => fill(out, events.map(|event| real(event.y))),
    }
}

fn find_channels(map: Option<&ChannelMap>, hits: &[Hit], channels: &mut Vec<u16>) {
    let index = |hit: &Hit| Some(map?.index_of(hit.packed_address()).unwrap_or(map?.channels().len()));
    channels.clear();
    channels.extend(hits.iter().map(|hit| index(hit).unwrap_or(0) as u16));
}

impl GatheredHits {
    /// Collects the hits of some or all of the events at the indices `rows`, and returns where it stopped.
    fn gather(&mut self, events: &Events, rows: Range<usize>) -> usize {
        self.hits.clear();
        self.events.clear();
        for row in rows.clone() {
            Members::append(events, row, &mut self.hits);
            self.events.resize(self.hits.len(), (row - rows.start) as u8);
            if self.hits.len() >= CHUNK_HITS {
                return row + 1;
            }
        }
        rows.end
    }

    fn chunks<'a>(&'a self, event_values: &'a [Values]) -> impl Iterator<Item = HitChunk<'a>> {
        let lists = self.hits.chunks(CHUNK).zip(self.channels.chunks(CHUNK)).zip(self.events.chunks(CHUNK));
        lists.map(move |((hits, channels), events)| HitChunk { hits, channels, events, event_values })
    }
}

impl HitChunk<'_> {
    fn run(self, isa: Isa, steps: &[Step], registers: &mut [Values]) {
        let hits = self.hits.iter();
        run(isa, steps, registers, hits.len(), |step, _, out| match step {
            Step::HitField(HitField::TimeNs) => fill(out, hits.clone().map(|hit| Cell(hit.time_ns))),
            Step::HitField(HitField::Charge) => fill(out, hits.clone().map(|hit| Cell(hit.charge.into()))),
            Step::HitField(HitField::Roc) => fill(out, hits.clone().map(|hit| Cell(hit.roc.into()))),
            Step::HitField(HitField::Port) => fill(out, hits.clone().map(|hit| Cell(hit.port.into()))),
            Step::HitField(HitField::Slot) => fill(out, hits.clone().map(|hit| Cell(hit.slot.into()))),
            Step::HitField(HitField::Channel) => fill(out, hits.clone().map(|hit| Cell(hit.channel.into()))),
            Step::HitField(HitField::Frame) => fill(out, hits.clone().map(|hit| Cell(hit.frame as i64))),
            Step::OfChannel(table) => fill(out, self.channels.iter().map(|&index| table[usize::from(index)])),
            Step::OfEvent(register) => {
                fill(out, self.events.iter().map(|&row| self.event_values[*register][usize::from(row)]));
            }
            _ => unreachable!("the compiler reaches an event's values from a hit through `OfEvent`"),
        });
    }
}

/// Combines each hit's value into the total of its event. Missing values are left out.
fn reduce(reduction: Reduction, kind: ColumnKind, events: &[u8], values: &Values, totals: &mut [Cell]) {
    let mut values = &values[..];
    for same_event in events.chunk_by(|a, b| a == b) {
        let own = values.split_off(..same_event.len()).unwrap_or_default().iter();
        let total = &mut totals[usize::from(same_event[0])];
        *total = match kind {
            ColumnKind::Integer => {
                let own = own.filter_map(|cell| cell.as_integer());
                let so_far = total.as_integer();
                let result = match reduction {
                    Reduction::Sum => own.fold(so_far, |sum, value| sum?.checked_add(value)),
                    Reduction::Min => own.chain(so_far).min(),
                    Reduction::Max => own.chain(so_far).max(),
                };
                result.map_or(Cell::MISSING_INTEGER, Cell)
            }
            ColumnKind::Real => {
                let own = own.map(|cell| cell.as_real()).filter(|value| !value.is_nan());
                Cell::real(match reduction {
                    Reduction::Sum => own.fold(total.as_real(), |sum, value| sum + value),
                    Reduction::Min => own.fold(total.as_real(), f64::min),
                    Reduction::Max => own.fold(total.as_real(), f64::max),
                })
            }
        };
    }
}
