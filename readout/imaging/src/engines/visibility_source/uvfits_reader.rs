//! Reads a UVFITS file for the source, in time order. Its rows are the file's groups.

use std::io;
use std::ops::Range;
use std::path::Path;

use readout_api::{Context, counters};
use readout_console::log::Level;

use super::{LeftOut, Reader, Scan};
use crate::engines::{Observation, Visibility};
use crate::uvfits::{Group, Selection, TimeOrder, Uvfits};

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

    fn scan(&mut self, rows: Range<u64>, scan: &mut Scan) -> io::Result<()> {
        for index in rows {
            let group = self.file.group(index)?;
            self.order.push_date(group.mjd);
            scan.is_any_chosen |= group.is_chosen;
            let highest_hz = group.samples().map(|sample| sample.hz).reduce(f64::max);
            if let Some(hz) = highest_hz.filter(|_| !group.is_autocorrelation) {
                scan.add(group.mjd, group.uvw.map(|seconds| seconds * hz)).map_err(|why| {
                    io::Error::other(format!(
                        "in group {}, {why}; UU, VV and WW must be in seconds",
                        index + 1
                    ))
                })?;
            }
        }
        Ok(())
    }

    fn is_out_of_order(&self) -> bool {
        self.order.is_partial()
    }

    fn preview(&mut self, rows: Range<u64>, visibilities: &mut Vec<Visibility>) -> io::Result<()> {
        for index in rows {
            append(&self.file.group(index)?, visibilities);
        }
        Ok(())
    }

    fn play(&mut self, rows: Range<u64>, visibilities: &mut Vec<Visibility>) -> io::Result<LeftOut> {
        let channels = self.file.channels() as u64;
        let mut left_out = LeftOut::default();
        for _ in rows {
            let Some(index) = self.order.peek() else { break };
            let group = self.file.group(index)?;
            match append(&group, visibilities) {
                _ if !group.is_chosen => {}
                _ if group.is_autocorrelation => left_out.autocorrelations += channels,
                used => {
                    left_out.flagged += channels - used as u64;
                    left_out.flagged_by_table += group.flagged_by_table() as u64;
                }
            }
            self.order.advance(&mut self.file)?;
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

/// Appends the unflagged samples of a UVFITS group to `visibilities`, unless the group is an autocorrelation.
/// Returns how many were appended.
fn append(group: &Group<'_>, visibilities: &mut Vec<Visibility>) -> usize {
    let before = visibilities.len();
    let [u, v, w] = group.uvw;
    if !group.is_autocorrelation {
        visibilities.extend(group.samples().map(|sample| Visibility {
            mjd: group.mjd,
            u: u * sample.hz,
            v: v * sample.hz,
            w: w * sample.hz,
            value: sample.value,
            weight: sample.weight,
        }));
    }
    visibilities.len() - before
}
