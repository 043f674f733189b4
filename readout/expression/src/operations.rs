//! The arithmetic of expressions, as loops over cells.
//!
//! An operation on a missing value gives a missing value, and so does an integer that would overflow. A
//! comparison with a missing value is false.

use readout_data::{Cell, ColumnKind};

/// A function of one real, with its name.
pub(crate) type RealFunction = (&'static str, fn(f64) -> f64);

pub(crate) const REAL_FUNCTIONS: [RealFunction; 10] = [
    ("exp", f64::exp),
    ("log", f64::ln),
    ("log10", f64::log10),
    ("log2", f64::log2),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("tan", f64::tan),
    ("asin", f64::asin),
    ("acos", f64::acos),
    ("atan", f64::atan),
];

/// The functions that turn a real into an integer.
pub(crate) const ROUNDINGS: [RealFunction; 3] =
    [("floor", f64::floor), ("ceil", f64::ceil), ("round", f64::round)];

/// An operation on one value. A [`ColumnKind`] is that of the operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unary {
    ToReal,
    Not,
    Sqrt,
    Negative(ColumnKind),
    Abs(ColumnKind),
    IsMissing(ColumnKind),
    /// An index in [`REAL_FUNCTIONS`].
    Function(usize),
    /// An index in [`ROUNDINGS`].
    Round(usize),
}

/// An operation on two values of the same kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    And,
    Or,
    BitAnd,
    Add(ColumnKind),
    Subtract(ColumnKind),
    Multiply(ColumnKind),
    Remainder(ColumnKind),
    Min(ColumnKind),
    Max(ColumnKind),
    Divide,
    Power,
    Atan2,
    Hypot,
    /// Whether the first is less than, equal to or greater than the second, for each outcome that is `true`.
    Compare(ColumnKind, [bool; 3]),
}

/// Whether a condition holds. It does unless its integer is 0 or missing.
#[inline(always)]
pub(crate) fn is_true(cell: Cell) -> bool {
    cell.0 != 0 && cell != Cell::MISSING_INTEGER
}

#[inline(always)]
fn integer(value: Option<i64>) -> Cell {
    value.map_or(Cell::MISSING_INTEGER, Cell)
}

#[inline(always)]
fn boolean(value: bool) -> Cell {
    Cell(value.into())
}

#[inline(always)]
pub(crate) fn fill(out: &mut [Cell], values: impl IntoIterator<Item = Cell>) {
    for (out, value) in out.iter_mut().zip(values) {
        *out = value;
    }
}

impl Unary {
    #[inline(always)]
    pub fn run(self, a: &[Cell], out: &mut [Cell]) {
        use ColumnKind::{Integer, Real};
        let cells = a.iter().copied();
        let reals = cells.clone().map(Cell::as_real);
        match self {
            Self::ToReal => fill(out, cells.map(|a| a.convert(Integer, Real))),
            Self::Not => fill(out, cells.map(|a| boolean(!is_true(a)))),
            Self::Sqrt => fill(out, reals.map(|a| Cell::real(a.sqrt()))),
            // A missing integer is the one value that these two leave as it is.
            Self::Negative(Integer) => fill(out, cells.map(|a| Cell(a.0.wrapping_neg()))),
            Self::Abs(Integer) => fill(out, cells.map(|a| Cell(a.0.wrapping_abs()))),
            Self::Negative(Real) => fill(out, reals.map(|a| Cell::real(-a))),
            Self::Abs(Real) => fill(out, reals.map(|a| Cell::real(a.abs()))),
            Self::IsMissing(kind) => fill(out, cells.map(|a| boolean(a.to_real(kind).is_nan()))),
            Self::Function(index) => fill(out, reals.map(REAL_FUNCTIONS[index].1).map(Cell::real)),
            Self::Round(index) => {
                fill(out, reals.map(ROUNDINGS[index].1).map(|a| Cell::real(a).convert(Real, Integer)));
            }
        }
    }
}

/// The operands and the result of a [`Binary`] operation.
struct Operands<'a> {
    a: &'a [Cell],
    b: &'a [Cell],
    out: &'a mut [Cell],
}

impl Operands<'_> {
    #[inline(always)]
    fn cells(self, operation: impl Fn(Cell, Cell) -> Cell) {
        fill(self.out, self.a.iter().zip(self.b).map(|(&a, &b)| operation(a, b)));
    }

    #[inline(always)]
    fn integers(self, operation: impl Fn(i64, i64) -> Option<i64>) {
        self.cells(|a, b| integer(a.as_integer().zip(b.as_integer()).and_then(|(a, b)| operation(a, b))));
    }

    #[inline(always)]
    fn reals(self, operation: impl Fn(f64, f64) -> f64) {
        self.cells(|a, b| Cell::real(operation(a.as_real(), b.as_real())));
    }

    /// Like [`Self::reals`], for an operation that would give a number for some NaN.
    #[inline(always)]
    fn present_reals(self, operation: impl Fn(f64, f64) -> f64) {
        self.reals(|a, b| if a.is_nan() || b.is_nan() { f64::NAN } else { operation(a, b) });
    }
}

impl Binary {
    #[inline(always)]
    pub fn run(self, a: &[Cell], b: &[Cell], out: &mut [Cell]) {
        use ColumnKind::{Integer, Real};
        let operands = Operands { a, b, out };
        match self {
            Self::And => operands.cells(|a, b| boolean(is_true(a) & is_true(b))),
            Self::Or => operands.cells(|a, b| boolean(is_true(a) | is_true(b))),
            Self::BitAnd => operands.integers(|a, b| Some(a & b)),
            // Unlike `checked_add` and `checked_sub`, these tests of the signs can be vectorised.
            Self::Add(Integer) => operands.integers(|a, b| {
                let sum = a.wrapping_add(b);
                ((a ^ sum) & (b ^ sum) >= 0).then_some(sum)
            }),
            Self::Subtract(Integer) => operands.integers(|a, b| {
                let difference = a.wrapping_sub(b);
                ((a ^ b) & (a ^ difference) >= 0).then_some(difference)
            }),
            Self::Multiply(Integer) => operands.integers(i64::checked_mul),
            Self::Remainder(Integer) => operands.integers(i64::checked_rem_euclid),
            Self::Min(Integer) => operands.integers(|a, b| Some(a.min(b))),
            Self::Max(Integer) => operands.integers(|a, b| Some(a.max(b))),
            Self::Add(Real) => operands.reals(|a, b| a + b),
            Self::Subtract(Real) => operands.reals(|a, b| a - b),
            Self::Multiply(Real) => operands.reals(|a, b| a * b),
            Self::Remainder(Real) => operands.reals(f64::rem_euclid),
            Self::Min(Real) => operands.present_reals(f64::min),
            Self::Max(Real) => operands.present_reals(f64::max),
            Self::Divide => operands.reals(|a, b| a / b),
            Self::Power => operands.present_reals(f64::powf),
            Self::Atan2 => operands.reals(f64::atan2),
            Self::Hypot => operands.present_reals(f64::hypot),
            Self::Compare(Integer, [less, equal, greater]) => operands.cells(|a, b| {
                let are_present = (a != Cell::MISSING_INTEGER) & (b != Cell::MISSING_INTEGER);
                boolean(are_present & (less & (a.0 < b.0) | equal & (a.0 == b.0) | greater & (a.0 > b.0)))
            }),
            Self::Compare(Real, [less, equal, greater]) => operands.cells(|a, b| {
                let [a, b] = [a, b].map(Cell::as_real);
                boolean(less & (a < b) | equal & (a == b) | greater & (a > b))
            }),
        }
    }
}
