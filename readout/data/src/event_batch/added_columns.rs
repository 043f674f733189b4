//! The values of the columns that engines have added to one batch of events.

use std::sync::Arc;

use crate::{Cell, Column};

/// A list of columns, each with one cell for every event of the batch.
#[derive(Default)]
pub(super) struct AddedColumns {
    pub columns: Vec<Column>,
    /// The cells of each column. Lists beyond the last column are empty, and are kept for their memory.
    pub cells: Vec<Vec<Cell>>,
    scratch: Vec<Cell>,
}

impl AddedColumns {
    #[inline]
    pub fn clear(&mut self) {
        self.cells[..self.columns.len()].iter_mut().for_each(Vec::clear);
        self.columns.clear();
    }

    #[inline]
    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| *column.name == *name)
    }

    /// Returns the index of the column with this name. If there is none, adds it with `rows` missing values.
    /// `guess` is tried first.
    #[inline]
    pub fn find_or_add(&mut self, column: &Column, guess: usize, rows: usize) -> usize {
        if self.columns.get(guess).is_some_and(|known| Arc::ptr_eq(&known.name, &column.name)) {
            return guess;
        }
        self.find(&column.name).unwrap_or_else(|| {
            let index = self.columns.len();
            self.columns.push(column.clone());
            self.cells.resize_with(self.cells.len().max(index + 1), Vec::new);
            self.cells[index].resize(rows, column.kind.missing());
            index
        })
    }

    /// Appends some of the rows of `other` to the `rows` that are here. Columns are matched by name.
    #[inline]
    pub fn extend(&mut self, rows: usize, other: &Self, wanted: impl Iterator<Item = usize> + Clone) {
        for (guess, (column, cells)) in other.columns.iter().zip(&other.cells).enumerate() {
            let index = self.find_or_add(column, guess, rows);
            let kind = self.columns[index].kind;
            let ours = &mut self.cells[index];
            ours.extend(wanted.clone().map(|row| cells[row]));
            if kind != column.kind {
                ours[rows..].iter_mut().for_each(|cell| *cell = cell.convert(column.kind, kind));
            }
        }
    }

    /// Adds missing values until every column has `rows` cells.
    #[inline]
    pub fn pad(&mut self, rows: usize) {
        for (column, cells) in self.columns.iter().zip(&mut self.cells) {
            cells.resize(rows, column.kind.missing());
        }
    }

    /// Puts the rows in a new order, which is given as the old index of each.
    pub fn reorder(&mut self, order: impl Iterator<Item = usize> + Clone) {
        for cells in &mut self.cells[..self.columns.len()] {
            self.scratch.clear();
            self.scratch.extend(order.clone().map(|row| cells[row]));
            std::mem::swap(cells, &mut self.scratch);
        }
    }
}
