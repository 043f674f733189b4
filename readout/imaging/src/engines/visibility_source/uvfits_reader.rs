//! Reads a UVFITS file for the source. Its rows are the file's groups.

use std::io;
use std::ops::Range;
use std::path::Path;

use readout_api::{Context, counters};
use readout_console::log::Level;

use super::{LeftOut, Order, Reader, Scan, check_baseline};
use crate::engines::{Observation, Visibility};
use crate::uvfits::{Group, Parameters, Selection, TimeOrder, Uvfits};

/// The approximate number of samples that one poll reads.
const SAMPLES_PER_POLL: usize = 4096;

pub struct UvfitsReader {
    file: Uvfits,
    order: TimeOrder,
}

impl Reader for UvfitsReader {
    fn open(path: &Path, selection: &Selection, context: &Context) -> io::Result<(Self, Observation)> {
        let file = Uvfits::open(path, selection)?;
        report(&file, path, context);
        let target = file.target.clone();
        let observation = Observation {
            object: target.object,
            centre_deg: target.centre_deg,
            equinox: target.equinox,
            frame: target.frame,
            unit: file.unit.clone(),
            not_applied: file.calibrations.clone(),
            ..Observation::default()
        };
        Ok((Self { file, order: TimeOrder::default() }, observation))
    }

    fn rows(&self) -> u64 {
        self.file.groups
    }

    fn row_bytes(&self) -> u64 {
        self.file.group_bytes()
    }

    fn rows_per_poll(&self) -> u64 {
        SAMPLES_PER_POLL.div_ceil(self.file.channels()) as u64
    }

    fn needs_scan(&self) -> bool {
        self.file.may_need_field
    }

    fn is_cut_short(&self) -> bool {
        self.file.truncation.is_some()
    }

    fn scan(&mut self, rows: Range<u64>, scan: &mut Scan) -> io::Result<()> {
        for index in rows {
            let Parameters { mjd, uvw, is_chosen, is_autocorrelation, highest_hz, .. } =
                self.file.parameters(index)?;
            self.order.push_date(mjd);
            scan.is_any_chosen |= is_chosen;
            if is_chosen
                && !is_autocorrelation
                && scan.is_beyond(mjd, [uvw[0], uvw[1]].map(|s| s * highest_hz))
            {
                append(&self.file.group(index)?, index, &mut scan.found)?;
                scan.note_found();
            }
        }
        Ok(())
    }

    fn read(
        &mut self,
        rows: Range<u64>,
        order: Order,
        visibilities: &mut Vec<Visibility>,
    ) -> io::Result<LeftOut> {
        let channels = self.file.channels() as u64;
        let mut left_out = LeftOut::default();
        for row in rows {
            let index = if order == Order::Time { self.order.peek().unwrap_or(row) } else { row };
            let group = self.file.group(index)?;
            match group.parameters {
                Parameters { is_chosen: false, .. } => {}
                Parameters { is_autocorrelation: true, .. } => left_out.autocorrelations += channels,
                _ => {
                    left_out.flagged += channels - append(&group, index, visibilities)? as u64;
                    left_out.flagged_by_table += group.flagged_by_table() as u64;
                }
            }
            if order == Order::Time {
                self.order.advance(&mut self.file)?;
            }
        }
        Ok(left_out)
    }
}

/// Counts and logs what the file's image will lack.
fn report(file: &Uvfits, path: &Path, context: &Context) {
    let warn = |text: &str| context.log(Level::Warning, format!("{}: {text}", path.display()));
    if let Some(truncation) = &file.truncation {
        context.counter(counters::DAMAGE_CUT_SHORT).add(1);
        warn(truncation);
    }
    for table in &file.calibrations {
        context.counter(counters::NOT_APPLIED.member(table.trim_start_matches("AIPS "))).add(1);
    }
    if !file.calibrations.is_empty() {
        let tables = file.calibrations.join(", ");
        warn(&format!("its calibration tables ({tables}) are not applied; SPLIT in AIPS applies them"));
    }
}

/// Appends the unflagged samples of the group with this index to `visibilities`, and returns their number.
#[inline]
fn append(group: &Group<'_>, index: u64, visibilities: &mut Vec<Visibility>) -> io::Result<usize> {
    let before = visibilities.len();
    let Parameters { mjd, uvw: uvw @ [u, v, w], highest_hz, .. } = group.parameters;
    visibilities.extend(group.samples().map(|sample| Visibility {
        mjd,
        u: u * sample.hz,
        v: v * sample.hz,
        w: w * sample.hz,
        value: sample.value,
        weight: sample.weight,
    }));
    if visibilities.len() > before {
        check_baseline(uvw, highest_hz).map_err(|why| {
            io::Error::other(format!("in group {}, {why}; UU, VV and WW must be in seconds", index + 1))
        })?;
    }
    Ok(visibilities.len() - before)
}
