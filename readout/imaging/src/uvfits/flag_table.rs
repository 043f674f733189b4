//! The `AIPS FG` table, whose rows flag samples by source, baseline, time, IF, channel and correlation.

use std::io;
use std::ops::Range;

use intervaltree::IntervalTree;

use super::group_layout::GroupLayout;
use crate::fits::{Row, Table, invalid};

/// Times are compared in these units, of about a millisecond.
const TICKS_PER_DAY: f64 = 1e8;

/// What one row flags, apart from its times. A number of 0 or less matches everything.
struct Flag {
    subarray: f64,
    setup: f64,
    antennas: [f64; 2],
    ifs: Range<usize>,
    channels: Range<usize>,
    /// The indices along the STOKES axis.
    correlations: Vec<usize>,
}

/// The rows that apply to one source, by the times that they cover.
pub struct FlagTable {
    flags: IntervalTree<i64, Flag>,
    reference_mjd: f64,
}

impl FlagTable {
    /// The table's times are days from `reference_mjd`. A `source` of `None` is a file's only one.
    pub fn new(
        table: &Table,
        layout: &GroupLayout,
        source: Option<f64>,
        reference_mjd: Option<f64>,
    ) -> io::Result<Self> {
        let mut flags = Vec::new();
        for row in table.rows() {
            let flagged_source = row.number("SOURCE")?;
            if flagged_source > 0.0 && source.is_some_and(|source| source.round() != flagged_source) {
                continue;
            }
            let ticks = match row.pair("TIME RANGE")? {
                [0.0, 0.0] => i64::MIN..i64::MAX,
                _ if reference_mjd.is_none() => {
                    return Err(invalid("it has no DATE-OBS, from which its AIPS FG table counts its times"));
                }
                [first, last] => {
                    ticks(first - rounding(first))..ticks(last + rounding(last)).saturating_add(1)
                }
            };
            let flag = Flag::new(&row, layout)?;
            if !layout.has_antennas() && flag.antennas.iter().any(|&antenna| antenna > 0.0) {
                return Err(invalid("its AIPS FG table flags antennas, and its groups do not name theirs"));
            }
            flags.extend((!ticks.is_empty()).then_some((ticks, flag)));
        }
        Ok(Self { flags: flags.into_iter().collect(), reference_mjd: reference_mjd.unwrap_or(0.0) })
    }

    /// If the table flags any of `group`, fills `flagged` with a copy in which those samples are not numbers,
    /// and returns true.
    pub fn apply(&self, layout: &GroupLayout, group: &[f64], flagged: &mut Vec<f64>) -> bool {
        flagged.clear();
        let baseline = layout.baseline(group).unwrap_or_default();
        let matches = |wanted: f64, number: f64| wanted <= 0.0 || wanted == number.round();
        for entry in self.flags.query_point(ticks(layout.mjd(group) - self.reference_mjd)) {
            let Flag { subarray, setup, antennas: [a, b], ifs, channels, correlations } = &entry.value;
            let [first, second] = baseline.antennas;
            let applies = ((matches(*a, first) && matches(*b, second))
                || (matches(*a, second) && matches(*b, first)))
                && matches(*subarray, baseline.subarray)
                && layout.setup.value(group).is_none_or(|number| matches(*setup, number));
            if !applies {
                continue;
            }
            if flagged.is_empty() {
                flagged.extend_from_slice(group);
            }
            for (band, channel) in ifs.clone().flat_map(|band| channels.clone().map(move |it| (band, it))) {
                for &correlation in correlations {
                    flagged[layout.index_of(band, channel, correlation)] = f64::NAN;
                }
            }
        }
        !flagged.is_empty()
    }
}

impl Flag {
    fn new(row: &Row<'_>, layout: &GroupLayout) -> io::Result<Self> {
        // The first and the last are counted from 1, and a last of 0 is the axis's own.
        let indices = |name: &str, len: usize| {
            let [first, last] = row.pair(name)?.map(|number| number as usize);
            io::Result::Ok(first.max(1) - 1..if last == 0 { len } else { last.min(len) })
        };
        // The four flags are for I, Q, U and V; or RR, LL, RL and LR; or XX, YY, XY and YX.
        let by_code = row.booleans("PFLAGS")?;
        let is_flagged = |index: &usize| {
            let code = layout.correlations.at(*index).round().abs() as usize;
            by_code.get(code.wrapping_sub(1) % 4) == Some(&true)
        };
        Ok(Self {
            subarray: row.number("SUBARRAY")?,
            setup: if row.has("FREQ ID") { row.number("FREQ ID")? } else { 0.0 },
            antennas: row.pair("ANTS")?,
            ifs: indices("IFS", layout.ifs.len)?,
            channels: indices("CHANS", layout.channels.len)?,
            correlations: (0..layout.correlations.len).filter(is_flagged).collect(),
        })
    }
}

fn ticks(days: f64) -> i64 {
    (days * TICKS_PER_DAY).floor() as i64
}

/// How far a time of the table may be from the time of the group that it means. Both are stored as `f32`.
fn rounding(days: f64) -> f64 {
    days.abs().clamp(1.0, 1e6) * f64::from(f32::EPSILON)
}
