//! Expressions over the columns of events, the fields of hits, or counters. docs/columns.md defines the
//! language. Private to `readout`.
//!
//! 1. [`Expression::parse`] turns text into a tree.
//! 2. A [`Compiler`] looks up the tree's names, checks its types, and appends its steps to a [`Program`].
//! 3. An [`Evaluator`] runs each step over a few hundred rows at a time.
//!
//! An expression has no loop and no effect: it can only compute a number.

mod compile;
mod evaluate;
mod operations;
mod program;
mod syntax;

pub use compile::{Compiler, Quantity};
pub use evaluate::{Evaluator, Results};
pub use program::{Output, Program};
pub use syntax::{Expression, MAX_CHARACTERS, MAX_DEPTH};

#[cfg(test)]
mod tests;
