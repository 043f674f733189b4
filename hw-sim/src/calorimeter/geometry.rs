//! The layout of the 5×5 array of crystals, and the slots that read it out.

use std::str::FromStr;

use readout_wire::hit_word::Slot;
use serde::Serialize;

use crate::flag_parsers::list;

/// The number of crystals along each edge of the array.
pub const SIDE: usize = 5;
/// The number of crystals in the array. They are numbered row by row.
pub const CRYSTALS: usize = SIDE * SIDE;

/// The slots of the two FADCs. The first reads crystals 0-15, and the second the rest.
pub const SLOTS: [Slot; 2] = [Slot(3), Slot(4)];

/// A position on the face of the array, in crystal widths. The centre of the first crystal is at column 0,
/// row 0.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Position {
    pub column: f64,
    pub row: f64,
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [column, row] =
            list(text, -0.5, 4.5).ok_or("expected a column and a row from -0.5 to 4.5, as in 2,2")?;
        Ok(Self { column, row })
    }
}
