//! The `uvfits-source` engine, which outputs the visibilities of a UVFITS file in time order.
//!
//! It first scans the whole file, because the default pixel size depends on the longest baseline, and the
//! time order depends on every date. The scan stores nothing for each UVFITS group (one baseline at one
//! time), so memory does not grow with the file.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use readout_api::data_lineage::Origin;
use readout_api::{Context, Plan, SettingError, Settings, counters};
use readout_console::log::Level;
use readout_runtime::{AnyEngine, Counter, DataType, Draft, Error, Outlet, Poll, Result, Run, RunId, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DAY_NS, Observation, VISIBILITIES, Visibilities, Visibility};
use crate::uvfits::{Group, Stokes, TimeOrder, Uvfits};

/// The approximate number of samples that one poll reads.
const SAMPLES_PER_POLL: usize = 4096;

/// How many times a second the source sends more data, when the `play_seconds` setting paces it.
const TICKS_PER_SECOND: f64 = 10.0;

/// The frame length that this source declares for its runs. Visibilities have no frames, so it is one second:
/// a position in the run that is reported in frames then reads as seconds.
const FRAME_NS: u32 = 1_000_000_000;

/// Reads the visibilities of a UVFITS file in time order, over all its channels and IFs.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UvfitsSettings {
    /// The UVFITS file.
    file: PathBuf,
    /// `I`, `Q`, `U` or `V`, which are formed from the correlations if necessary; or a single correlation,
    /// such as `RR` or `XY`.
    #[serde(default = "default_stokes")]
    stokes: String,
    /// Spread the file's data over this many seconds, so that the image can be watched as it forms. By
    /// default the file is read as fast as possible.
    play_seconds: Option<f64>,
    /// Whether to send the whole file once in advance, as a preview. A `weighting` actor needs that.
    #[serde(default)]
    preview: bool,
}

fn default_stokes() -> String {
    "I".to_owned()
}

impl UvfitsSettings {
    fn stokes(&self) -> std::result::Result<Stokes, SettingError> {
        self.stokes.parse().map_err(|why| SettingError::new("stokes", why))
    }
}

impl Settings for UvfitsSettings {
    const ENGINE: &str = "uvfits-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(VISIBILITIES);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.origins = vec![Origin::file(&self.file, &self.stokes)];
        self.stokes()?;
        SettingError::unless(
            self.play_seconds.is_none_or(|seconds| seconds > 0.0),
            "play_seconds",
            "must be above 0",
        )
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let stokes = self.stokes()?;
        let file = Uvfits::open(&self.file, stokes).map_err(|error| cannot_read(&self.file, &error))?;
        if let Some(truncation) = &file.truncation {
            context.counter(counters::DAMAGE_CUT_SHORT).add(1);
            context.log(Level::Warning, format!("{}: {truncation}", self.file.display()));
        }
        for table in &file.calibrations {
            context.counter(counters::NOT_APPLIED.member(table.trim_start_matches("AIPS "))).add(1);
        }
        if !file.calibrations.is_empty() {
            let tables = file.calibrations.join(", ");
            let text =
                format!("its calibration tables ({tables}) are not applied; SPLIT in AIPS applies them");
            context.log(Level::Warning, format!("{}: {text}", self.file.display()));
        }
        let passes = 2 + u64::from(self.preview);
        context.counter(counters::FILES_BYTES).add(passes * file.groups * file.group_bytes());
        let target = file.target.clone();
        Ok(AnyEngine::source(UvfitsSource {
            observation: Arc::new(Observation {
                object: target.object,
                centre_deg: target.centre_deg,
                equinox: target.equinox,
                frame: target.frame,
                stokes: stokes.to_string(),
                unit: file.unit.clone(),
                start_mjd: f64::MAX,
                not_applied: file.calibrations.clone(),
                ..Observation::default()
            }),
            file,
            path: self.file.clone(),
            play_seconds: self.play_seconds,
            has_preview: self.preview,
            pass: Pass::Scan { is_any_usable: false },
            groups_read: 0,
            order: TimeOrder::default(),
            reached_ns: 0,
            bytes: context.counter(counters::BYTES_FILE),
            counts: [
                counters::VISIBILITIES_READ,
                counters::VISIBILITIES_USED,
                counters::VISIBILITIES_FLAGGED,
                counters::VISIBILITIES_FLAGGED_BY_TABLE,
                counters::VISIBILITIES_AUTOCORRELATIONS,
            ]
            .map(|name| context.counter(name)),
            context: context.clone(),
        }))
    }
}

fn cannot_read(path: &std::path::Path, why: &io::Error) -> Error {
    format!("cannot read {}: {why}", path.display()).into()
}

/// The passes over the file, in their order. `Preview` runs only if the `preview` setting is on.
#[derive(Clone, Copy)]
enum Pass {
    Scan { is_any_usable: bool },
    Preview,
    Play { since: Instant },
}

struct UvfitsSource {
    file: Uvfits,
    path: PathBuf,
    play_seconds: Option<f64>,
    has_preview: bool,
    pass: Pass,
    /// The number of UVFITS groups that have been read in the current pass over the file.
    groups_read: u64,
    order: TimeOrder,
    observation: Arc<Observation>,
    reached_ns: i64,
    bytes: Counter,
    counts: [Counter; 5],
    context: Context,
}

impl UvfitsSource {
    /// Returns how many UVFITS groups the current poll should read.
    fn groups_due(&self) -> u64 {
        let fraction = match (self.pass, self.play_seconds) {
            (Pass::Play { since }, Some(seconds)) => {
                (since.elapsed().as_secs_f64() * TICKS_PER_SECOND).floor() / TICKS_PER_SECOND / seconds
            }
            _ => 1.0,
        };
        let groups_due =
            ((fraction * self.file.groups as f64) as u64).min(self.file.groups) - self.groups_read;
        groups_due.min(SAMPLES_PER_POLL.div_ceil(self.file.channels()) as u64)
    }

    /// Scans the next `groups` UVFITS groups for their dates and longest baseline. Returns whether any of
    /// them has a usable sample.
    fn scan(&mut self, groups: u64) -> io::Result<bool> {
        let observation = Arc::make_mut(&mut self.observation);
        let mut is_any_usable = false;
        for index in self.groups_read..self.groups_read + groups {
            let group = self.file.group(index)?;
            self.order.push_date(group.mjd);
            let highest_hz = group.samples().map(|sample| sample.hz).reduce(f64::max);
            if let Some(hz) = highest_hz.filter(|_| !group.is_autocorrelation) {
                let [u, v, w] = group.uvw.map(|seconds| seconds * hz);
                if [u, v, w].iter().any(|part| part.abs() > Visibility::MAX_WAVELENGTHS) {
                    let limit = Visibility::MAX_WAVELENGTHS;
                    let why = format!("group {} has a baseline of over {limit:e} wavelengths", index + 1);
                    return Err(io::Error::other(why + "; UU, VV and WW must be in seconds"));
                }
                observation.max_uv = observation.max_uv.max((u * u + v * v).sqrt());
                observation.max_w = observation.max_w.max(w.abs());
                observation.start_mjd = observation.start_mjd.min(group.mjd);
                is_any_usable = true;
            }
        }
        Ok(is_any_usable)
    }

    fn preview(&mut self, groups: u64, batch: &mut Visibilities) -> io::Result<()> {
        for index in self.groups_read..self.groups_read + groups {
            append(&self.file.group(index)?, &mut batch.preview);
        }
        Ok(())
    }

    fn play(&mut self, groups: u64, batch: &mut Visibilities) -> io::Result<()> {
        let channels = self.file.channels() as u64;
        let mut flagged = 0;
        let mut by_table = 0;
        let mut autocorrelations = 0;
        for _ in 0..groups {
            let Some(index) = self.order.peek() else { break };
            let group = self.file.group(index)?;
            match append(&group, &mut batch.items) {
                _ if group.is_autocorrelation => autocorrelations += channels,
                used => {
                    flagged += channels - used as u64;
                    by_table += group.flagged_by_table() as u64;
                }
            }
            self.order.advance(&mut self.file)?;
        }
        let counts = [groups * channels, batch.items.len() as u64, flagged, by_table, autocorrelations];
        self.counts.iter().zip(counts).for_each(|(counter, count)| counter.add(count));
        Ok(())
    }

    /// Sets the batch's time range and sends it. Many batches may have the same date, but each must advance
    /// the stream's time, so each range is at least 1 ns long.
    fn send(&mut self, mut batch: Draft<Visibilities>, out: &mut Outlet<'_, Visibilities>) {
        let days = batch.items.last().map_or(0.0, |last| last.mjd - self.observation.start_mjd);
        let end_ns = ((days * DAY_NS) as i64).min(i64::MAX / 2).max(self.reached_ns) + 1;
        batch.extent_mut().time_ns = std::mem::replace(&mut self.reached_ns, end_ns)..end_ns;
        batch.observation = Some(Arc::clone(&self.observation));
        out.send(batch);
    }

    fn start_run(&self, out: &mut Outlet<'_, Visibilities>) {
        if self.order.is_partial() {
            let text = "time goes back too often in this file, so some of it comes out of order";
            self.context.log(Level::Warning, text.to_owned());
        }
        self.context.counter(counters::RUNS).add(1);
        out.start_run(Run { id: RunId::unique(), number: None, frame_ns: FRAME_NS, under_way: false });
    }

    /// Starts the next pass over the file, or returns `Done` after the last.
    fn next_pass(&mut self, out: &mut Outlet<'_, Visibilities>) -> io::Result<Poll> {
        match self.pass {
            Pass::Scan { is_any_usable: false } => {
                let why =
                    format!("every cross-correlation in it is flagged in Stokes {}", self.observation.stokes);
                return Err(io::Error::other(why + ", so there is nothing to image"));
            }
            Pass::Scan { .. } => self.start_run(out),
            Pass::Preview => {}
            Pass::Play { .. } => return Ok(Poll::Done),
        }
        let wants_preview = std::mem::take(&mut self.has_preview);
        self.pass = if wants_preview { Pass::Preview } else { Pass::Play { since: Instant::now() } };
        self.groups_read = 0;
        Ok(Poll::Busy)
    }

    fn step(&mut self, out: &mut Outlet<'_, Visibilities>) -> io::Result<Poll> {
        let groups = match self.groups_due() {
            _ if self.groups_read == self.file.groups => return self.next_pass(out),
            0 => return Ok(Poll::Idle),
            groups => groups,
        };
        if let Pass::Scan { is_any_usable } = self.pass {
            self.pass = Pass::Scan { is_any_usable: self.scan(groups)? || is_any_usable };
        } else {
            let mut batch = out.draft();
            match self.pass {
                Pass::Preview => self.preview(groups, &mut batch)?,
                _ => self.play(groups, &mut batch)?,
            }
            self.send(batch, out);
        }
        self.groups_read += groups;
        self.bytes.add(groups * self.file.group_bytes());
        Ok(Poll::Busy)
    }
}

impl Source for UvfitsSource {
    type Output = Visibilities;

    fn poll(&mut self, out: &mut Outlet<'_, Visibilities>, stopping: bool) -> Result<Poll> {
        if stopping {
            Ok(Poll::Done)
        } else {
            self.step(out).map_err(|error| cannot_read(&self.path, &error))
        }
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
