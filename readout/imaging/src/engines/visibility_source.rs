//! The engines `uvfits-source` and `ms-source`, which output the visibilities of files.
//!
//! A *row* is one baseline at one time. By default a source first scans its files, because the default pixel
//! size depends on the longest baseline, and the time order depends on every date. The scan decodes the
//! samples only of a row that may be the longest or the earliest, and stores nothing for each row, so memory
//! does not grow with a file.

mod measurement_set;
mod settings;
mod uvfits_reader;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use readout_api::{Context, counters};
use readout_runtime::{Counter, Draft, Error, Outlet, Poll, Result, Run, RunId, Source};

pub use self::settings::{MeasurementSetSettings, UvfitsSettings};
use super::{DAY_NS, Observation, Visibilities, Visibility};
use crate::uvfits::Selection;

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

/// The order in which a file's rows are counted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    File,
    /// That of time, as far as the format allows. It needs a whole scan, and serves for one pass.
    Time,
}

/// An open file of one format. Each pass calls `scan` or `read` for consecutive rows.
trait Reader: Send + Sized + 'static {
    /// Also returns what is known of the observation before the scan.
    fn open(path: &Path, selection: &Selection, context: &Context) -> io::Result<(Self, Observation)>;
    fn rows(&self) -> u64;
    fn row_bytes(&self) -> u64;
    fn rows_per_poll(&self) -> u64;
    /// Whether only a whole scan can show that the selection is complete.
    fn needs_scan(&self) -> bool;
    fn is_cut_short(&self) -> bool {
        false
    }
    fn scan(&mut self, rows: Range<u64>, scan: &mut Scan) -> io::Result<()>;
    /// Appends the usable samples of these rows.
    fn read(
        &mut self,
        rows: Range<u64>,
        order: Order,
        visibilities: &mut Vec<Visibility>,
    ) -> io::Result<LeftOut>;
}

/// Fails if a baseline, which is in light-seconds, is impossibly long at this frequency.
#[inline]
fn check_baseline(uvw: [f64; 3], hz: f64) -> std::result::Result<(), String> {
    let limit = Visibility::MAX_WAVELENGTHS;
    match uvw.iter().all(|seconds| (seconds * hz).abs() <= limit) {
        true => Ok(()),
        false => Err(format!("a baseline is over {limit:e} wavelengths")),
    }
}

/// The numbers of chosen samples that were not used.
#[derive(Default)]
struct LeftOut {
    flagged: u64,
    flagged_by_table: u64,
    autocorrelations: u64,
}

/// What the scan has found so far.
#[derive(Default)]
struct Scan {
    /// Whether the selection includes any row.
    is_any_chosen: bool,
    /// The date of the first usable sample.
    start_mjd: Option<f64>,
    /// The square of the greatest distance of a usable sample from the origin of u and v.
    max_uv_squared: f64,
    /// Usable samples that a reader has found, until they are noted.
    found: Vec<Visibility>,
}

impl Scan {
    /// Whether a sample would be the earliest or the longest so far.
    #[inline]
    fn is_beyond(&self, mjd: f64, [u, v]: [f64; 2]) -> bool {
        self.start_mjd.is_none_or(|start| mjd < start) || u * u + v * v > self.max_uv_squared
    }

    fn note_found(&mut self) {
        for Visibility { mjd, u, v, .. } in self.found.drain(..) {
            self.max_uv_squared = self.max_uv_squared.max(u * u + v * v);
            self.start_mjd = Some(self.start_mjd.map_or(mjd, |start| start.min(mjd)));
        }
    }
}

/// The passes that a source is to make.
#[derive(Clone, Copy)]
struct Passes {
    /// If false, the scan ends at the first usable sample.
    scans_all: bool,
    has_preview: bool,
    play_seconds: Option<f64>,
}

/// How far the current pass has got.
#[derive(Default)]
struct Progress {
    /// The index of the file that is being read.
    file: usize,
    /// The rows that have been read of that file, and of all files.
    rows: u64,
    all_rows: u64,
}

struct VisibilitySource<R> {
    files: Vec<(R, PathBuf)>,
    all_rows: u64,
    passes: Passes,
    pass: Pass,
    progress: Progress,
    scan: Scan,
    observation: Arc<Observation>,
    reached_ns: i64,
    bytes: Counter,
    counts: [Counter; 5],
    context: Context,
}

impl<R: Reader> VisibilitySource<R> {
    fn new(files: Vec<(R, PathBuf)>, observation: Observation, passes: Passes, context: &Context) -> Self {
        let counts = [
            counters::VISIBILITIES_READ,
            counters::VISIBILITIES_USED,
            counters::VISIBILITIES_FLAGGED,
            counters::VISIBILITIES_FLAGGED_BY_TABLE,
            counters::VISIBILITIES_AUTOCORRELATIONS,
        ];
        let bytes: u64 = files.iter().map(|(file, _)| file.rows() * file.row_bytes()).sum();
        let whole_passes = 1 + u64::from(passes.scans_all) + u64::from(passes.has_preview);
        context.counter(counters::FILES_BYTES).add(whole_passes * bytes);
        Self {
            all_rows: files.iter().map(|(file, _)| file.rows()).sum(),
            files,
            passes,
            pass: Pass::Scan,
            progress: Progress::default(),
            scan: Scan::default(),
            observation: Arc::new(observation),
            reached_ns: 0,
            bytes: context.counter(counters::BYTES_FILE),
            counts: counts.map(|name| context.counter(name)),
            context: context.clone(),
        }
    }

    /// Returns how many rows of the current file this poll should read.
    fn rows_due(&self) -> u64 {
        let fraction = match (self.pass, self.passes.play_seconds) {
            (Pass::Play { since }, Some(seconds)) => {
                (since.elapsed().as_secs_f64() * TICKS_PER_SECOND).floor() / TICKS_PER_SECOND / seconds
            }
            _ => 1.0,
        };
        let (file, _) = &self.files[self.progress.file];
        let due = ((fraction * self.all_rows as f64) as u64).saturating_sub(self.progress.all_rows);
        due.min(file.rows() - self.progress.rows).min(file.rows_per_poll())
    }

    /// Sets the batch's time range and sends it. Many batches may have the same date, but each must advance
    /// the stream's time, so each range is at least 1 ns long.
    fn send(&mut self, mut batch: Draft<Visibilities>, out: &mut Outlet<'_, Visibilities>) {
        let days = batch.items.last().map_or(0.0, |last| last.mjd - self.observation.start_mjd);
        let end_ns = ((days * DAY_NS) as i64).min(i64::MAX / 2).max(self.reached_ns) + 1;
        batch.extent_mut().time_ns = std::mem::replace(&mut self.reached_ns, end_ns)..end_ns;
        // A gap tells later engines that the sum is not that of the whole observation.
        if self.files[self.progress.file].0.is_cut_short() {
            batch.extent_mut().gaps.insert(end_ns - 1..end_ns);
        }
        batch.observation = Some(Arc::clone(&self.observation));
        out.send(batch);
    }

    fn start_run(&mut self, out: &mut Outlet<'_, Visibilities>) -> Result {
        let Scan { start_mjd: Some(start_mjd), max_uv_squared, .. } = self.scan else {
            let why = match self.scan.is_any_chosen {
                true => format!("every cross-correlation is flagged in Stokes {}", self.observation.stokes),
                false => "no row is of that field and time".to_owned(),
            };
            let paths = Vec::from_iter(self.files.iter().map(|(_, path)| path.display().to_string()));
            return Err(format!("there is nothing to image in {}: {why}", paths.join(", ")).into());
        };
        let max_uv = if self.passes.scans_all { max_uv_squared.sqrt() } else { 0.0 };
        self.observation = Arc::new(Observation { start_mjd, max_uv, ..(*self.observation).clone() });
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
        let wants_preview = std::mem::take(&mut self.passes.has_preview);
        self.pass = if wants_preview { Pass::Preview } else { Pass::Play { since: Instant::now() } };
        self.progress = Progress::default();
        Ok(Poll::Busy)
    }

    /// Reads the next `count` rows of the current file.
    fn read(&mut self, count: u64, out: &mut Outlet<'_, Visibilities>) -> io::Result<()> {
        let (file, _) = &mut self.files[self.progress.file];
        let rows = self.progress.rows..self.progress.rows + count;
        if let Pass::Scan = self.pass {
            return file.scan(rows, &mut self.scan);
        }
        let mut batch = out.draft();
        if let Pass::Preview = self.pass {
            file.read(rows, Order::File, &mut batch.preview)?;
        } else {
            let order = if self.passes.scans_all { Order::Time } else { Order::File };
            let LeftOut { flagged, flagged_by_table, autocorrelations } =
                file.read(rows, order, &mut batch.items)?;
            let used = batch.items.len() as u64;
            let counts =
                [used + flagged + autocorrelations, used, flagged, flagged_by_table, autocorrelations];
            self.counts.iter().zip(counts).for_each(|(counter, count)| counter.add(count));
        }
        self.send(batch, out);
        Ok(())
    }
}

impl<R: Reader> Source for VisibilitySource<R> {
    type Output = Visibilities;

    fn poll(&mut self, out: &mut Outlet<'_, Visibilities>, stopping: bool) -> Result<Poll> {
        if stopping {
            return Ok(Poll::Done);
        }
        let is_partial_scan = matches!(self.pass, Pass::Scan) && !self.passes.scans_all;
        if self.progress.file == self.files.len() || (is_partial_scan && self.scan.start_mjd.is_some()) {
            return self.next_pass(out);
        }
        let rows @ 1.. = self.rows_due() else { return Ok(Poll::Idle) };
        let result = self.read(rows, out);
        let (file, path) = &self.files[self.progress.file];
        result.map_err(|error| cannot_read(path, &error))?;
        if !is_partial_scan {
            self.bytes.add(rows * file.row_bytes());
        }
        self.progress.rows += rows;
        self.progress.all_rows += rows;
        if self.progress.rows == file.rows() {
            self.progress.file += 1;
            self.progress.rows = 0;
        }
        Ok(Poll::Busy)
    }
}
