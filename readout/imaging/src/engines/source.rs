//! `uvfits-source`: the visibilities of a file, in time order.
//!
//! It first goes through the file to survey it, since the choice of a cell needs the longest baseline, and the
//! order needs every date. Nothing of a group is kept, so memory does not grow with the file.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use readout_api::counters;
use readout_api::lineage::Origin;
use readout_api::{Context, Plan, SettingError, Settings};
use readout_console::log::Level;
use readout_runtime::{AnyEngine, Counter, DataType, Draft, Error, Outlet, Poll, Result, Run, RunId, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DAY_NS, Observation, VISIBILITIES, Visibilities, Visibility};
use crate::uvfits::{Group, Order, Stokes, Uvfits};

/// About the most samples that one turn reads.
const TURN_SAMPLES: usize = 4096;

/// Several times the Moon's distance at a millimetre. A longer baseline is damage, or is in the wrong unit.
const MAX_WAVELENGTHS: f64 = 1e12;

/// A paced file moves on this often a second.
const TICKS_PER_SECOND: f64 = 10.0;

/// Visibilities have no frames. Where a place in the run is given in frames, it is thus in seconds.
const FRAME_NS: u32 = 1_000_000_000;

/// Reads the visibilities of a UVFITS file in time order, over all its channels and IFs.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UvfitsSettings {
    /// The file.
    file: PathBuf,
    /// `I`, `Q`, `U` or `V`, which are formed from the correlations if need be; or one such as `RR` or `XY`.
    #[serde(default = "total_intensity")]
    stokes: String,
    /// The seconds over which to spread the file, for someone to watch. By default it goes flat out.
    play_seconds: Option<f64>,
    /// Whether to send the whole file ahead as a preview, which a `weighting` needs.
    #[serde(default)]
    preview: bool,
}

fn total_intensity() -> String {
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
        if let Some(cut) = &file.cut {
            context.counter(counters::DAMAGE_CUT_SHORT).add(1);
            context.log(Level::Warning, format!("{}: {cut}", self.file.display()));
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
                ..Observation::default()
            }),
            file,
            path: self.file.clone(),
            play_seconds: self.play_seconds,
            has_preview: self.preview,
            pass: Pass::Survey { is_any_usable: false },
            done: 0,
            order: Order::default(),
            reached_ns: 0,
            bytes: context.counter(counters::BYTES_FILE),
            counts: [
                counters::VISIBILITIES_READ,
                counters::VISIBILITIES_USED,
                counters::VISIBILITIES_FLAGGED,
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

#[derive(Clone, Copy)]
enum Pass {
    Survey { is_any_usable: bool },
    Preview,
    Play { since: Instant },
}

struct UvfitsSource {
    file: Uvfits,
    path: PathBuf,
    play_seconds: Option<f64>,
    has_preview: bool,
    pass: Pass,
    /// The groups that this pass has been through.
    done: u64,
    order: Order,
    observation: Arc<Observation>,
    reached_ns: i64,
    bytes: Counter,
    counts: [Counter; 4],
    context: Context,
}

impl UvfitsSource {
    /// How many groups this turn is to read.
    fn due(&self) -> u64 {
        let share = match (self.pass, self.play_seconds) {
            (Pass::Play { since }, Some(seconds)) => {
                (since.elapsed().as_secs_f64() * TICKS_PER_SECOND).floor() / TICKS_PER_SECOND / seconds
            }
            _ => 1.0,
        };
        let due = ((share * self.file.groups as f64) as u64).min(self.file.groups) - self.done;
        due.min(TURN_SAMPLES.div_ceil(self.file.channels()) as u64)
    }

    /// Says whether any sample of these groups is usable.
    fn survey(&mut self, groups: u64) -> io::Result<bool> {
        let observation = Arc::make_mut(&mut self.observation);
        let mut is_any_usable = false;
        for index in self.done..self.done + groups {
            let group = self.file.group(index)?;
            self.order.note(group.mjd);
            let highest_hz = group.samples().map(|sample| sample.hz).reduce(f64::max);
            if let Some(hz) = highest_hz.filter(|_| !group.is_autocorrelation) {
                let [u, v, w] = group.uvw.map(|seconds| seconds * hz);
                if [u, v, w].iter().any(|part| part.abs() > MAX_WAVELENGTHS) {
                    let why =
                        format!("group {} has a baseline of over {MAX_WAVELENGTHS:e} wavelengths", index + 1);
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
        for index in self.done..self.done + groups {
            append(&self.file.group(index)?, &mut batch.preview);
        }
        Ok(())
    }

    fn play(&mut self, groups: u64, batch: &mut Visibilities) -> io::Result<()> {
        let channels = self.file.channels() as u64;
        let mut flagged = 0;
        let mut autocorrelations = 0;
        for _ in 0..groups {
            let Some(index) = self.order.peek() else { break };
            let group = self.file.group(index)?;
            match append(&group, &mut batch.items) {
                _ if group.is_autocorrelation => autocorrelations += channels,
                used => flagged += channels - used as u64,
            }
            self.order.advance(&mut self.file)?;
        }
        let counts = [groups * channels, batch.items.len() as u64, flagged, autocorrelations];
        self.counts.iter().zip(counts).for_each(|(counter, count)| counter.add(count));
        Ok(())
    }

    /// Many batches may share one date, yet each must move the watermark.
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

    /// Goes on to the next pass, if there is one.
    fn turn_over(&mut self, out: &mut Outlet<'_, Visibilities>) -> io::Result<Poll> {
        match self.pass {
            Pass::Survey { is_any_usable: false } => {
                let why =
                    format!("every cross-correlation in it is flagged in Stokes {}", self.observation.stokes);
                return Err(io::Error::other(why + ", so there is nothing to image"));
            }
            Pass::Survey { .. } => self.start_run(out),
            Pass::Preview => {}
            Pass::Play { .. } => return Ok(Poll::Done),
        }
        let wants_preview = std::mem::take(&mut self.has_preview);
        self.pass = if wants_preview { Pass::Preview } else { Pass::Play { since: Instant::now() } };
        self.done = 0;
        Ok(Poll::Busy)
    }

    fn step(&mut self, out: &mut Outlet<'_, Visibilities>) -> io::Result<Poll> {
        let groups = match self.due() {
            _ if self.done == self.file.groups => return self.turn_over(out),
            0 => return Ok(Poll::Idle),
            groups => groups,
        };
        if let Pass::Survey { is_any_usable } = self.pass {
            self.pass = Pass::Survey { is_any_usable: self.survey(groups)? || is_any_usable };
        } else {
            let mut batch = out.draft();
            match self.pass {
                Pass::Preview => self.preview(groups, &mut batch)?,
                _ => self.play(groups, &mut batch)?,
            }
            self.send(batch, out);
        }
        self.done += groups;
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

/// Appends what is usable of a group, and says how much that is.
fn append(group: &Group<'_>, visibilities: &mut Vec<Visibility>) -> usize {
    let before = visibilities.len();
    let [u, v, _] = group.uvw;
    if !group.is_autocorrelation {
        visibilities.extend(group.samples().map(|sample| Visibility {
            mjd: group.mjd,
            u: u * sample.hz,
            v: v * sample.hz,
            value: sample.value,
            weight: sample.weight,
        }));
    }
    visibilities.len() - before
}
