//! The `file-source` engine: builds frames from files, as fast as the graph takes them.

mod list_files;
mod settings;

use std::collections::{BTreeSet, VecDeque};

use readout_api::{Context, Share};
use readout_console::log::Level;
use readout_data::Frames;
use readout_runtime::{Counter, Outlet, Poll, Result, Source};
use readout_wire::time_slice::LinkId;

pub use self::settings::FileSourceSettings;
use super::common_settings::check_found;
use crate::files::{FinishedFile, RecordedRun, RunFiles, SeriesMerge};
use crate::frame_builder::{ExpectedLinks, Limits};
use crate::pipeline::{ALL_FRAMES, FrameNumbering, Pipeline};

/// When reading files, only memory limits the wait for a link: there is no time-out, and the links' slices of
/// one frame may lie far apart.
const LIMITS: Limits = Limits { lead_frames: 1 << 24, buffer_bytes: 64 << 20 };

/// The most data that one poll builds into frames.
const BYTES_PER_POLL: usize = 256 << 10;

/// Makes sure that no two runs get the same number in the `run` column of tables. A recorded run keeps its
/// number unless an earlier run has it, and other runs are numbered above the recorded ones.
fn reserve_numbers(runs: &mut VecDeque<QueuedRun>, context: &Context) {
    let mut taken = BTreeSet::new();
    for run in runs {
        if let Some(number) = run.recorded_number.take_if(|number| !taken.insert(*number)) {
            let text = format!("two runs have the number {number}, so the later one's rows get a new one");
            context.log(Level::Warning, text);
        }
    }
    context.store.continue_numbering(&context.source, taken.last().copied().unwrap_or(0));
}

/// The files of one run that has yet to be read. They may hold further runs after it.
struct QueuedRun {
    merge: SeriesMerge,
    /// The links that the builder must wait for from the start, because they are in different files.
    links: BTreeSet<LinkId>,
    /// The number of the recorded run that the files are from.
    recorded_number: Option<u64>,
    /// Whether the files are in a recorded run's directory.
    is_recorded: bool,
    /// Whether the run has several series of files, which are read side by side and merged.
    is_merged: bool,
}

impl QueuedRun {
    fn new(run: RunFiles, numbering: &FrameNumbering, share: Share, context: &Context) -> Result<Self> {
        let is_merged = run.series.len() > 1;
        let links =
            run.series.iter().filter(|_| is_merged).flat_map(|series| &series.links).copied().collect();
        let directory = run.series.iter().find_map(|series| series.directory.as_deref());
        Ok(Self {
            links,
            recorded_number: directory.and_then(RecordedRun::read).map(|recorded| recorded.number),
            is_recorded: directory.is_some(),
            is_merged,
            merge: SeriesMerge::new(run, numbering, share, context)?,
        })
    }
}

struct FileSource {
    pipeline: Pipeline,
    expected_links: ExpectedLinks,
    runs: VecDeque<QueuedRun>,
    current: Option<SeriesMerge>,
    finished: Vec<FinishedFile>,
    unreadable: Counter,
    has_read_any_file: bool,
}

impl FileSource {
    fn begin_run(&mut self, run: QueuedRun) {
        let pipeline = &mut self.pipeline;
        pipeline.reset(self.expected_links.clone(), LIMITS);
        pipeline.is_recorded_run = run.is_recorded;
        // Merging a recorded run puts its late and unbuilt slices back into frames that were recorded as
        // incomplete, so those frames' error bits no longer hold.
        let fills_frames = run.is_recorded && run.is_merged;
        pipeline.trusts_error_bits = !fills_frames && !matches!(self.expected_links, ExpectedLinks::Named(_));
        for link in run.links {
            pipeline.builder.expect_link(link);
        }
        // A run that is being recorded again gets a new number, and does not inherit the old one.
        pipeline.batcher.inherited_number =
            run.recorded_number.filter(|_| !pipeline.context.store.is_recording());
        self.current = Some(run.merge);
    }

    /// Reads some more of the current run. An unusable file is a warning, unless no file at all was usable.
    fn read(&mut self, out: &mut Outlet<'_, Frames>) -> Result {
        let Some(merge) = &mut self.current else { return Ok(()) };
        merge.advance(&mut self.pipeline, out, &mut self.finished)?;
        for FinishedFile { file, unusable_reason } in self.finished.drain(..) {
            match unusable_reason {
                None => self.has_read_any_file = true,
                Some(why) if merge.is_done() && self.runs.is_empty() && !self.has_read_any_file => {
                    return Err(file.cannot_read(&why).into());
                }
                Some(why) => {
                    self.unreadable.add(1);
                    self.pipeline.context.log(Level::Warning, file.cannot_read(&why).to_string());
                }
            }
        }
        Ok(())
    }
}

impl Source for FileSource {
    type Output = Frames;

    fn poll(&mut self, out: &mut Outlet<'_, Frames>, stopping: bool) -> Result<Poll> {
        if !self.pipeline.build_frames(out, BYTES_PER_POLL) {
            return Ok(Poll::Busy);
        }
        if self.current.is_none() {
            let Some(run) = self.runs.pop_front().filter(|_| !stopping) else {
                let Pipeline { wanted_frames, context, .. } = &self.pipeline;
                return if stopping { Ok(()) } else { check_found(wanted_frames, context) }
                    .map(|()| Poll::Done);
            };
            self.begin_run(run);
        }
        if self.current.take_if(|merge| stopping || merge.is_done()).is_some() {
            self.pipeline.expects_end = !stopping && self.pipeline.wanted_frames == ALL_FRAMES;
            self.pipeline.builder.end_run();
        } else if let Err(error) = self.read(out) {
            // The data that was read before the failure is valid, so it is built and sent first.
            self.pipeline.builder.end_run();
            self.pipeline.build_frames(out, usize::MAX);
            return Err(error);
        }
        Ok(Poll::Busy)
    }
}
