//! A compiled set of expressions: a list of steps, each of which computes one value from earlier ones.

use std::sync::Arc;

use readout_data::channel_map::ChannelMap;
use readout_data::{Cell, Column, ColumnKind, State};

use crate::operations::{Binary, Unary};

/// The index of the step that computes a value.
pub(crate) type Register = usize;

/// A value that a [`Program`] computes for each row.
#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub(crate) register: Register,
    /// The kind of the value. A condition is an integer.
    pub kind: ColumnKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventField {
    StartNs,
    EndNs,
    SpanNs,
    Hits,
    Charge,
    Flags,
    Id,
    Multiplicity,
    EnergyGev,
    X,
    Y,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HitField {
    TimeNs,
    Charge,
    Roc,
    Port,
    Slot,
    Channel,
    Frame,
}

/// How the values of an event's hits are combined into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Sum,
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Constant(Cell),
    Unary(Unary, Register),
    Binary(Binary, Register, Register),
    /// The second value where the first is true, and otherwise the third.
    Choose(Register, Register, Register),

    // These are for events.
    EventField(EventField),
    Added(Column),
    /// One of the lists of values that the caller passes in.
    Supplied(usize),
    InState(State),
    /// Runs `steps` on each of the event's hits, and combines their `value`s that are not missing.
    Reduce {
        reduction: Reduction,
        kind: ColumnKind,
        steps: Vec<Step>,
        value: Register,
    },

    // These are for hits.
    HitField(HitField),
    /// A value for each channel of the map, and then one for a channel that is not in it.
    OfChannel(Vec<Cell>),
    /// A value of the hit's event.
    OfEvent(Register),
}

/// Expressions that are ready to be evaluated.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub(crate) steps: Vec<Step>,
    pub(crate) channel_map: Option<Arc<ChannelMap>>,
}

impl Program {
    /// The added columns of the input that the program reads.
    pub fn reads(&self) -> Vec<Column> {
        let column = |step: &Step| if let Step::Added(column) = step { Some(column.clone()) } else { None };
        self.steps.iter().filter_map(column).collect()
    }
}
