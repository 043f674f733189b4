//! The columns that engines add to events: their names, kinds and values.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The kind of number that a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ColumnKind {
    /// Whole numbers, as `i64`.
    Integer,
    /// Floating-point numbers, as `f64`.
    Real,
}

impl ColumnKind {
    /// The kind's name in a graph.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Integer => "integer",
            Self::Real => "real",
        }
    }

    /// The cell that stands for a missing value.
    #[inline]
    #[doc(hidden)]
    pub fn missing(self) -> Cell {
        match self {
            Self::Integer => Cell::MISSING_INTEGER,
            Self::Real => Cell::real(f64::NAN),
        }
    }
}

/// One value of a column, as 64 bits. The column's kind says how to read them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cell(pub i64);

impl Cell {
    /// A missing integer. A missing real is NaN.
    pub const MISSING_INTEGER: Self = Self(i64::MIN);

    /// Stores a real.
    #[inline]
    pub fn real(value: f64) -> Self {
        Self(value.to_bits().cast_signed())
    }

    /// Reads a cell of a real column.
    #[inline]
    pub fn as_real(self) -> f64 {
        f64::from_bits(self.0.cast_unsigned())
    }

    /// Reads a cell of an integer column.
    #[inline]
    pub fn as_integer(self) -> Option<i64> {
        (self != Self::MISSING_INTEGER).then_some(self.0)
    }

    /// Reads a cell of either kind as a real, which is NaN if the value is missing.
    #[inline]
    pub fn to_real(self, kind: ColumnKind) -> f64 {
        match kind {
            ColumnKind::Integer => self.as_integer().map_or(f64::NAN, |value| value as f64),
            ColumnKind::Real => self.as_real(),
        }
    }

    /// Converts the cell for a column of another kind. A real that is no `i64` becomes a missing integer.
    #[inline]
    pub fn convert(self, from: ColumnKind, to: ColumnKind) -> Self {
        match (from, to) {
            (ColumnKind::Integer, ColumnKind::Real) => Self::real(self.to_real(from)),
            (ColumnKind::Real, ColumnKind::Integer) => match self.as_real() {
                whole if whole.fract() == 0.0 && whole.abs() < i64::MAX as f64 => Self(whole as i64),
                _ => Self::MISSING_INTEGER,
            },
            _ => self,
        }
    }
}

/// A number for a column. It can be made from any of Rust's usual number types, and from `bool`.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub(crate) Cell, pub(crate) ColumnKind);

macro_rules! number_from {
    ($convert:expr, $($source:ty),*) => {$(
        impl From<$source> for Number {
            #[inline]
            fn from(value: $source) -> Self {
                $convert(value)
            }
        }
    )*};
}

number_from!(|value| Self(Cell(value), ColumnKind::Integer), i64);
number_from!(|value| Self(Cell::real(value), ColumnKind::Real), f64);
number_from!(|value| i64::from(value).into(), bool, u8, u16, u32, i16, i32);
number_from!(|value| i64::try_from(value).unwrap_or(i64::MIN).into(), u64, usize);
number_from!(|value| f64::from(value).into(), f32);

/// The name and kind of a column that an engine has added to events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// The name in tables and expressions.
    pub name: Arc<str>,
    /// The kind of the column's values.
    pub kind: ColumnKind,
}

impl Column {
    /// The most added columns that events can have.
    pub const MAX: usize = 128;
    /// The start of the name of a trigger line's column.
    pub const LINE_PREFIX: &str = "line_";
    /// The time of a trigger.
    pub const TRIGGER_NS: &str = "trigger_ns";
    /// The id of the event that an island or a pair came from.
    pub const PARENT: &str = "parent";

    /// The names that every table or expression already gives a meaning.
    const RESERVED: &str = "start_ns end_ns span_ns hits charge flags event multiplicity energy_gev x y \
                            class run and or not true false pi";

    /// Creates a column without checking its name.
    pub fn new(name: &str, kind: ColumnKind) -> Self {
        Self { name: name.into(), kind }
    }

    /// Creates the column that says whether the trigger line `name` kept an event.
    pub fn of_line(name: &str) -> Self {
        Self::new(&format!("{}{name}", Self::LINE_PREFIX), ColumnKind::Integer)
    }

    /// The name of the trigger line that this column belongs to, if it belongs to one.
    pub fn line(&self) -> Option<&str> {
        self.name.strip_prefix(Self::LINE_PREFIX).filter(|_| self.kind == ColumnKind::Integer)
    }

    /// Checks a name that a user has chosen. It is written unescaped into tables.
    pub fn check_name(name: &str) -> Result<(), String> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_plain || name.len() > 64 || !name.starts_with(char::is_alphabetic) {
            return Err(format!("{name:?} is not a letter and up to 63 letters, digits and `_`"));
        }
        if Self::RESERVED.split(' ').any(|reserved| reserved == name) {
            return Err(format!("`{name}` already has a meaning for every event; choose another name"));
        }
        Ok(())
    }
}
