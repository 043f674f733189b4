//! Reads the files of one run side by side, and gives the builder their slices as one stream in frame order.
//! The files come in *series*: lists of files that continue one another.

use std::collections::{BTreeMap, VecDeque};

use readout_api::{Context, Share};
use readout_files::ReadItem;
use readout_runtime::Result;
use readout_wire::control_event::Control;
use readout_wire::demux_by_sender::{SENDER_ID_BITS, Sender};
use readout_wire::slice_scanner::Token;

use super::group_into_runs::{RunFiles, Series};
use super::input_file::InputFile;
use super::sequential_reader::{FinishedFile, SequentialReader};
use crate::frame_builder::{REORDER_FRAMES, has_valid_end_count};
use crate::pipeline::{BuilderInput, FrameNumbering, FrameOutlet, Pipeline};

/// A cursor's position is the lowest frame number among this many of its next slices, so that one corrupt
/// number does not stall the cursor.
const LOOKAHEAD: usize = 8;

/// The most slices that one call of [`SeriesMerge::advance`] passes on.
const SLICES_PER_POLL: usize = 1024;

/// The sender id under which the builder receives the whole merged stream.
const SENDER: u64 = 0;

/// How far a cursor has read in its files. Positions are ordered by run, and then by frame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    /// How many runs the cursor has finished.
    run: u32,
    /// How far the cursor has read in its current run. This is the frame number, unless a load balancer
    /// divides the frames among several appliances. Then only this appliance's frames are counted.
    rank: u64,
}

/// Which slices a cursor takes from its files. Links with different `frame_offset`s have their slices of one
/// frame far apart in a file, so such files are read once for each offset.
enum Selection {
    /// Every token except the slices of the links with these offsets.
    AllBut(Vec<i64>),
    /// Only the slices of the links with this offset, and the headers and control events around them.
    Only(i64),
}

impl Selection {
    fn takes(&self, token: &Token<'_>, numbering: &FrameNumbering) -> bool {
        match (self, token) {
            (Self::AllBut(others), Token::Slice(slice)) => !others.contains(&numbering.offset(slice.link())),
            (Self::AllBut(_), _) => true,
            (Self::Only(offset), Token::Slice(slice)) => numbering.offset(slice.link()) == *offset,
            (Self::Only(_), token) => matches!(token, Token::Frame(_) | Token::Block(_) | Token::Control(..)),
        }
    }
}

/// One reading pass over a series of files that continue one another.
struct Cursor {
    files: SequentialReader,
    selection: Selection,
    /// The cursor's number. It is put in the high bits of sender ids, so that they differ between cursors.
    index: u64,
    /// What has been read, and has yet to go to the builder.
    queue: VecDeque<BuilderInput>,
    position: Position,
    /// The highest frame rank that the cursor has reached in this run, and the link mask of its last slice.
    reached: Option<(u64, u8)>,
}

/// The run number and the count of frames that the cursors have read in one run's Prestart and End events.
#[derive(Default)]
struct RunControls {
    number: Option<u32>,
    sent: Option<u32>,
}

/// Merges the files of one run, always taking the next slice from the cursor that is furthest behind.
pub struct SeriesMerge {
    /// The cursors that have not started, with the earliest position last.
    waiting: Vec<Cursor>,
    active: Vec<Cursor>,
    /// The control events of each run, by [`Position::run`]. A file may hold more runs after its first.
    runs: BTreeMap<u32, RunControls>,
    open_run: Option<u32>,
}

impl SeriesMerge {
    pub fn new(run: RunFiles, numbering: &FrameNumbering, share: Share, context: &Context) -> Result<Self> {
        let mut waiting = Vec::new();
        for series in run.series {
            let first_frame = if numbering.offsets.is_empty() { series.first_frame } else { 0 };
            for (files, selection) in passes_over(series, numbering) {
                waiting.push(Cursor {
                    files: SequentialReader::new(files, context)?,
                    selection,
                    index: waiting.len() as u64,
                    queue: VecDeque::new(),
                    position: Position {
                        run: 0,
                        rank: share.count_before(first_frame).saturating_sub(REORDER_FRAMES),
                    },
                    reached: None,
                });
            }
        }
        // A merge may have many files open, and reading ahead would need threads and memory for each.
        if let [only] = &mut waiting[..] {
            only.files.read_ahead_threads = context.input_threads.len();
        }
        waiting.sort_by_key(|cursor| std::cmp::Reverse(cursor.position));
        let runs = [(0, RunControls { number: run.number, sent: None })].into();
        Ok(Self { waiting, active: Vec::new(), runs, open_run: None })
    }

    pub fn is_done(&self) -> bool {
        self.waiting.is_empty() && self.active.is_empty()
    }

    /// Does a bounded amount of reading. Each file that it reads to the end is appended to `finished`.
    pub fn advance(
        &mut self,
        pipeline: &mut Pipeline,
        out: FrameOutlet<'_, '_>,
        finished: &mut Vec<FinishedFile>,
    ) -> Result {
        // A single series of files needs no merging, so what is read goes straight to the pipeline.
        if let ([], [only]) = (&self.active[..], &mut self.waiting[..])
            && self.open_run.is_none()
        {
            finished.extend(only.files.read(|origin, item, buffer| match item {
                ReadItem::Token { sender, offset, token } => {
                    pipeline.push_token(out, sender, origin, offset, token, buffer)
                }
                ReadItem::Losses(losses) => pipeline.add_losses(losses),
            })?);
            self.waiting.retain(|cursor| !cursor.files.is_done());
            return Ok(());
        }
        for _ in 0..SLICES_PER_POLL {
            let lowest = (0..self.active.len()).min_by_key(|&index| self.active[index].position);
            let is_due = |cursor: &mut Cursor| {
                lowest.is_none_or(|index| cursor.position <= self.active[index].position)
            };
            if let Some(cursor) = self.waiting.pop_if(is_due) {
                self.active.push(cursor);
                continue;
            }
            let Some(index) = lowest else { break };
            let cursor = &mut self.active[index];
            if cursor.queue.len() < LOOKAHEAD && !cursor.files.is_done() {
                return cursor.read(pipeline, finished);
            }
            if !cursor.is_front_ready(&mut self.runs) {
                continue;
            }
            let run = cursor.position.run;
            match cursor.queue.pop_front() {
                Some(input) => {
                    self.switch_run(Some(run), pipeline, out);
                    pipeline.feed_builder(out, SENDER, input);
                }
                None => drop(self.active.remove(index)),
            }
        }
        if self.is_done() {
            self.switch_run(None, pipeline, out);
        }
        Ok(())
    }

    /// Moves the builder on to `run`. The builder gets one End and one Prestart, however many cursors read
    /// such events.
    fn switch_run(&mut self, run: Option<u32>, pipeline: &mut Pipeline, out: FrameOutlet<'_, '_>) {
        if run == self.open_run {
            return;
        }
        let closed = std::mem::replace(&mut self.open_run, run).and_then(|run| self.runs.remove(&run));
        let end =
            closed.and_then(|run| Some(Control::End { run: run.number.unwrap_or(0), frames: run.sent? }));
        let prestart = run.and_then(|run| self.runs.get(&run)?.number).map(|run| Control::Prestart { run });
        for control in end.into_iter().chain(prestart) {
            pipeline.feed_builder(out, SENDER, BuilderInput::Control(control, None));
        }
    }
}

/// Returns the passes in which a series of files is read: one for each `frame_offset` among its links.
fn passes_over(series: Series, numbering: &FrameNumbering) -> Vec<(Vec<InputFile>, Selection)> {
    let mut offsets: Vec<_> = series.links.iter().map(|&link| numbering.offset(link)).collect();
    if series.directory.is_some() {
        // A link that is far ahead may appear at neither end of a recording, so every offset gets a pass.
        offsets.extend(numbering.offsets.iter().map(|(_, offset)| *offset).chain([0]));
    }
    offsets.sort_unstable();
    offsets.dedup();
    let mut passes = Vec::new();
    let mut other_offsets = Vec::new();
    for &offset in offsets.iter().skip(1) {
        // A pipe can be read only once, so the first pass takes all of its links.
        if let Some(files) = series.files.iter().map(InputFile::duplicate).collect::<Option<Vec<_>>>() {
            passes.push((files, Selection::Only(offset)));
            other_offsets.push(offset);
        }
    }
    passes.insert(0, (series.files, Selection::AllBut(other_offsets)));
    passes
}

impl Cursor {
    fn read(&mut self, pipeline: &mut Pipeline, finished: &mut Vec<FinishedFile>) -> Result {
        let Self { files, selection, index, queue, .. } = self;
        let is_first_pass = matches!(selection, Selection::AllBut(_));
        // A pass that skips some links copies its slices, so that they do not keep the skipped bytes in
        // memory.
        let takes_all = matches!(selection, Selection::AllBut(others) if others.is_empty());
        pipeline.leave_aggregate();
        let end = files.read(|origin, item, buffer| match item {
            ReadItem::Token { sender, offset, token } if selection.takes(&token, &pipeline.numbering) => {
                let sender = Sender { id: *index << SENDER_ID_BITS | sender.id, ..sender };
                queue.extend(pipeline.read_token(
                    sender,
                    origin,
                    offset,
                    token,
                    buffer.filter(|_| takes_all),
                ));
            }
            ReadItem::Losses(losses) if is_first_pass => pipeline.add_losses(losses),
            ReadItem::Token { .. } | ReadItem::Losses(_) => {}
        })?;
        finished.extend(end.filter(|_| is_first_pass));
        Ok(())
    }

    /// Returns whether the front of the queue may go to the builder now. If not, this call has consumed a
    /// control event or advanced the position, and another cursor may now be further behind.
    fn is_front_ready(&mut self, runs: &mut BTreeMap<u32, RunControls>) -> bool {
        let Position { run, rank: previous_rank } = self.position;
        let slice = match self.queue.front() {
            Some(BuilderInput::Slice(slice)) => slice,
            Some(&BuilderInput::Control(control, _)) => {
                self.queue.pop_front();
                self.apply_control(control, runs);
                return false;
            }
            Some(BuilderInput::Link(_)) | None => return true,
        };
        let of_this_run = self.queue.iter().take_while(|input| !matches!(input, BuilderInput::Control(..)));
        let ranks = of_this_run.take(LOOKAHEAD).filter_map(BuilderInput::rank);
        let (lowest, highest) =
            ranks.fold((u64::MAX, 0), |(low, high), rank| (low.min(rank), high.max(rank)));
        let reached = self.reached.map_or(0, |(reached, _)| reached);
        if highest + REORDER_FRAMES < reached {
            self.reached = None;
            self.position = Position { run: run + 1, rank: lowest };
            return false;
        }
        self.reached = Some((reached.max(lowest), slice.key.id.mask));
        self.position = Position { run, rank: lowest };
        lowest <= previous_rank
    }

    /// Stores a control event under its run. A Prestart that follows slices moves the cursor to the next run.
    fn apply_control(&mut self, control: Control, runs: &mut BTreeMap<u32, RunControls>) {
        match control {
            Control::Prestart { run: number } => {
                if self.reached.take().is_some() {
                    self.position = Position { run: self.position.run + 1, rank: 0 };
                }
                let known = &mut runs.entry(self.position.run).or_default().number;
                // The first run's number was chosen with all its files in view.
                *known = known.filter(|_| self.position.run == 0).or(Some(number));
            }
            Control::End { frames, .. } => {
                let is_count_valid = self.reached.is_none_or(|(_, mask)| has_valid_end_count(mask));
                let sent = &mut runs.entry(self.position.run).or_default().sent;
                *sent = Some(if is_count_valid { frames } else { 0 }).max(*sent);
            }
            Control::Go | Control::Sync | Control::Pause => {}
        }
    }
}
