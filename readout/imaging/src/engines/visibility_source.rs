//! The engines `uvfits-source` and `ms-source`, which output the visibilities of files.
//!
//! A source first scans all its files, because the default pixel size depends on the longest baseline, and
//! the time order depends on every date. The scan stores nothing for each *row*, which is one baseline at one
//! time, so memory does not grow with a file.

mod measurement_set;
mod settings;
mod uvfits_reader;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use readout_api::{Context, counters};
use readout_console::log::Level;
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

/// An open file of one format. Each pass calls one of `scan`, `preview` and `play` for consecutive rows.
trait Reader: Send + Sized + 'static {
    /// Also returns what is known of the observation before the scan.
    fn open(path: &Path, selection: &Selection, context: &Context) -> io::Result<(Self, Observation)>;
    fn rows(&self) -> u64;
    fn row_bytes(&self) -> u64;
    fn rows_per_poll(&self) -> u64;
    fn scan(&mut self, rows: Range<u64>, scan: &mut Scan) -> io::Result<()>;
    /// Whether the scan has shown that `play` cannot keep to the order of time.
    fn is_out_of_order(&self) -> bool;
    /// Appends the usable samples of these rows.
    fn preview(&mut self, rows: Range<u64>, visibilities: &mut Vec<Visibility>) -> io::Result<()>;
    /// Does the same, but may count the rows in the order of time.
    fn play(&mut self, rows: Range<u64>, visibilities: &mut Vec<Visibility>) -> io::Result<LeftOut>;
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
    max_uv: f64,
    max_w: f64,
}

impl Scan {
    /// Takes note of a usable sample, whose baseline is in wavelengths.
    #[inline]
    fn add(&mut self, mjd: f64, [u, v, w]: [f64; 3]) -> std::result::Result<(), String> {
        let limit = Visibility::MAX_WAVELENGTHS;
        if ![u, v, w].iter().all(|part| part.abs() <= limit) {
            return Err(format!("a baseline is over {limit:e} wavelengths"));
        }
        self.max_uv = self.max_uv.max((u * u + v * v).sqrt());
        self.max_w = self.max_w.max(w.abs());
        self.start_mjd = Some(self.start_mjd.map_or(mjd, |start| start.min(mjd)));
        Ok(())
    }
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
    play_seconds: Option<f64>,
    has_preview: bool,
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
    fn new(
        files: Vec<(R, PathBuf)>,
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
            all_rows: files.iter().map(|(file, _)| file.rows()).sum(),
            files,
            play_seconds,
            has_preview,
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
        let fraction = match (self.pass, self.play_seconds) {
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
        batch.observation = Some(Arc::clone(&self.observation));
        out.send(batch);
    }

    fn start_run(&mut self, out: &mut Outlet<'_, Visibilities>) -> Result {
        let Scan { start_mjd: Some(start_mjd), max_uv, max_w, .. } = self.scan else {
            let why = match self.scan.is_any_chosen {
                true => format!("every cross-correlation is flagged in Stokes {}", self.observation.stokes),
                false => "no row is of that field and time".to_owned(),
            };
            let paths = Vec::from_iter(self.files.iter().map(|(_, path)| path.display().to_string()));
            return Err(format!("there is nothing to image in {}: {why}", paths.join(", ")).into());
        };
        self.observation = Arc::new(Observation { start_mjd, max_uv, max_w, ..(*self.observation).clone() });
        for (_, path) in self.files.iter().filter(|(file, _)| file.is_out_of_order()) {
            let text =
                format!("some of {} comes out of the order of time, which a window needs", path.display());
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

    /// Reads the next `count` rows of the current file.
    fn read(&mut self, count: u64, out: &mut Outlet<'_, Visibilities>) -> io::Result<()> {
        let (file, _) = &mut self.files[self.progress.file];
        let rows = self.progress.rows..self.progress.rows + count;
        if let Pass::Scan = self.pass {
            return file.scan(rows, &mut self.scan);
        }
        let mut batch = out.draft();
        if let Pass::Preview = self.pass {
            file.preview(rows, &mut batch.preview)?;
        } else {
            let LeftOut { flagged, flagged_by_table, autocorrelations } =
                file.play(rows, &mut batch.items)?;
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
        if self.progress.file == self.files.len() {
            return self.next_pass(out);
        }
        let rows @ 1.. = self.rows_due() else { return Ok(Poll::Idle) };
        let result = self.read(rows, out);
        let (file, path) = &self.files[self.progress.file];
        result.map_err(|error| cannot_read(path, &error))?;
        self.bytes.add(rows * file.row_bytes());
        self.progress.rows += rows;
        self.progress.all_rows += rows;
        if self.progress.rows == file.rows() {
            self.progress.file += 1;
            self.progress.rows = 0;
        }
        Ok(Poll::Busy)
    }
}
