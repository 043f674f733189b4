//! The `uvfits-source` engine, which outputs the visibilities of UVFITS files, each in time order.
//!
//! It first scans all the files, because the default pixel size depends on the longest baseline, and the time
//! order depends on every date. The scan stores nothing for each UVFITS group (one baseline at one time), so
//! memory does not grow with a file.

mod settings;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use readout_api::{Context, counters};
use readout_console::log::Level;
use readout_runtime::{Counter, Draft, Error, Outlet, Poll, Result, Run, RunId, Source};

pub use self::settings::UvfitsSettings;
use super::{DAY_NS, Observation, Visibilities, Visibility};
use crate::uvfits::{Group, TimeOrder, Uvfits};

/// The approximate number of samples that one poll reads.
const SAMPLES_PER_POLL: usize = 4096;

/// How many times a second the source sends more data, when the `play_seconds` setting paces it.
const TICKS_PER_SECOND: f64 = 10.0;

/// The frame length that this source declares for its runs. Visibilities have no frames, so it is one second:
/// a position in the run that is reported in frames then reads as seconds.
const FRAME_NS: u32 = 1_000_000_000;

fn cannot_read(path: &Path, why: &io::Error) -> Error {
    format!("cannot read {}: {why}", path.display()).into()
}

/// The passes over the files, in their order. `Preview` runs only if the `preview` setting is on.
#[derive(Clone, Copy)]
enum Pass {
    Scan,
    Preview,
    Play { since: Instant },
}

struct InputFile {
    file: Uvfits,
    path: PathBuf,
    order: TimeOrder,
}

/// How far the current pass has got.
#[derive(Default)]
struct Progress {
    /// The index of the file that is being read.
    file: usize,
    /// The groups that have been read of that file, and of all files.
    groups: u64,
    all_groups: u64,
}

struct UvfitsSource {
    files: Vec<InputFile>,
    all_groups: u64,
    play_seconds: Option<f64>,
    has_preview: bool,
    pass: Pass,
    progress: Progress,
    /// Whether the scan has found a group that the selection includes, and one with a usable sample.
    is_any_chosen: bool,
    is_any_usable: bool,
    observation: Arc<Observation>,
    reached_ns: i64,
    bytes: Counter,
    counts: [Counter; 5],
    context: Context,
}

impl UvfitsSource {
    fn new(
        files: Vec<InputFile>,
        observation: Observation,
        play_seconds: Option<f64>,
        has_preview: bool,
        context: &Context,
    ) -> Self {
        let counts = [
            counters::VISIBILITIES_READ,
            counters::VISIBILITIES_USED,
            counters::VISIBILITIES_FLAGGED,
            counters::VISIBILITIES_FLAGGED_BY_TABLE,
            counters::VISIBILITIES_AUTOCORRELATIONS,
        ];
        Self {
            all_groups: files.iter().map(|input| input.file.groups).sum(),
            files,
            play_seconds,
            has_preview,
            pass: Pass::Scan,
            progress: Progress::default(),
            is_any_chosen: false,
            is_any_usable: false,
            observation: Arc::new(observation),
            reached_ns: 0,
            bytes: context.counter(counters::BYTES_FILE),
            counts: counts.map(|name| context.counter(name)),
            context: context.clone(),
        }
    }

    /// Returns how many groups of the current file this poll should read.
    fn groups_due(&self) -> u64 {
        let fraction = match (self.pass, self.play_seconds) {
            (Pass::Play { since }, Some(seconds)) => {
                (since.elapsed().as_secs_f64() * TICKS_PER_SECOND).floor() / TICKS_PER_SECOND / seconds
            }
            _ => 1.0,
        };
        let file = &self.files[self.progress.file].file;
        let due = ((fraction * self.all_groups as f64) as u64).saturating_sub(self.progress.all_groups);
        due.min(file.groups - self.progress.groups).min(SAMPLES_PER_POLL.div_ceil(file.channels()) as u64)
    }

    /// Scans the next `groups` UVFITS groups for their dates and longest baseline.
    fn scan(&mut self, groups: u64) -> io::Result<()> {
        let observation = Arc::make_mut(&mut self.observation);
        let InputFile { file, order, .. } = &mut self.files[self.progress.file];
        for index in self.progress.groups..self.progress.groups + groups {
            let group = file.group(index)?;
            order.push_date(group.mjd);
            self.is_any_chosen |= group.is_chosen;
            let highest_hz = group.samples().map(|sample| sample.hz).reduce(f64::max);
            if let Some(hz) = highest_hz.filter(|_| !group.is_autocorrelation) {
                let [u, v, w] = group.uvw.map(|seconds| seconds * hz);
                let limit = Visibility::MAX_WAVELENGTHS;
                if [u, v, w].iter().any(|part| part.abs() > limit) {
                    let why = format!("group {} has a baseline of over {limit:e} wavelengths", index + 1);
                    return Err(io::Error::other(why + "; UU, VV and WW must be in seconds"));
                }
                observation.max_uv = observation.max_uv.max((u * u + v * v).sqrt());
                observation.max_w = observation.max_w.max(w.abs());
                observation.start_mjd = observation.start_mjd.min(group.mjd);
                self.is_any_usable = true;
            }
        }
        Ok(())
    }

    fn preview(&mut self, groups: u64, batch: &mut Visibilities) -> io::Result<()> {
        let file = &mut self.files[self.progress.file].file;
        for index in self.progress.groups..self.progress.groups + groups {
            append(&file.group(index)?, &mut batch.preview);
        }
        Ok(())
    }

    fn play(&mut self, groups: u64, batch: &mut Visibilities) -> io::Result<()> {
        let InputFile { file, order, .. } = &mut self.files[self.progress.file];
        let channels = file.channels() as u64;
        let [mut flagged, mut by_table, mut autocorrelations] = [0; 3];
        for _ in 0..groups {
            let Some(index) = order.peek() else { break };
            let group = file.group(index)?;
            match append(&group, &mut batch.items) {
                _ if !group.is_chosen => {}
                _ if group.is_autocorrelation => autocorrelations += channels,
                used => {
                    flagged += channels - used as u64;
                    by_table += group.flagged_by_table() as u64;
                }
            }
            order.advance(file)?;
        }
        let used = batch.items.len() as u64;
        let counts = [used + flagged + autocorrelations, used, flagged, by_table, autocorrelations];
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

    fn start_run(&self, out: &mut Outlet<'_, Visibilities>) -> Result {
        if !self.is_any_usable {
            let why = match self.is_any_chosen {
                true => format!("every cross-correlation is flagged in Stokes {}", self.observation.stokes),
                false => "no group is of that field and time".to_owned(),
            };
            let paths = Vec::from_iter(self.files.iter().map(|input| input.path.display().to_string()));
            return Err(format!("there is nothing to image in {}: {why}", paths.join(", ")).into());
        }
        for InputFile { path, .. } in self.files.iter().filter(|input| input.order.is_partial()) {
            let text =
                format!("time goes back too often in {}, so some of it comes out of order", path.display());
            self.context.log(Level::Warning, text);
        }
        self.context.counter(counters::RUNS).add(1);
        out.start_run(Run { id: RunId::unique(), number: None, frame_ns: FRAME_NS, under_way: false });
        Ok(())
    }

    /// Starts the next pass over the files, or returns `Done` after the last.
    fn next_pass(&mut self, out: &mut Outlet<'_, Visibilities>) -> Result<Poll> {
        match self.pass {
            Pass::Scan => self.start_run(out)?,
            Pass::Preview => {}
            Pass::Play { .. } => return Ok(Poll::Done),
        }
        let wants_preview = std::mem::take(&mut self.has_preview);
        self.pass = if wants_preview { Pass::Preview } else { Pass::Play { since: Instant::now() } };
        self.progress = Progress::default();
        Ok(Poll::Busy)
    }

    /// Reads the next `groups` groups of the current file.
    fn read(&mut self, groups: u64, out: &mut Outlet<'_, Visibilities>) -> io::Result<()> {
        if let Pass::Scan = self.pass {
            return self.scan(groups);
        }
        let mut batch = out.draft();
        match self.pass {
            Pass::Preview => self.preview(groups, &mut batch)?,
            _ => self.play(groups, &mut batch)?,
        }
        self.send(batch, out);
        Ok(())
    }
}

impl Source for UvfitsSource {
    type Output = Visibilities;

    fn poll(&mut self, out: &mut Outlet<'_, Visibilities>, stopping: bool) -> Result<Poll> {
        if stopping {
            return Ok(Poll::Done);
        }
        if self.progress.file == self.files.len() {
            return self.next_pass(out);
        }
        let groups @ 1.. = self.groups_due() else { return Ok(Poll::Idle) };
        let result = self.read(groups, out);
        let InputFile { file, path, .. } = &self.files[self.progress.file];
        result.map_err(|error| cannot_read(path, &error))?;
        self.bytes.add(groups * file.group_bytes());
        self.progress.groups += groups;
        self.progress.all_groups += groups;
        if self.progress.groups == file.groups {
            self.progress.file += 1;
            self.progress.groups = 0;
        }
        Ok(Poll::Busy)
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
