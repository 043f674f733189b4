//! Reads the series of one run side by side, so that the builder gets them as one stream in order of frames.

use std::collections::{BTreeMap, VecDeque};

use readout_api::{Context, Share};
use readout_files::ReadItem;
use readout_runtime::Result;
use readout_wire::control::Control;
use readout_wire::demux::Sender;
use readout_wire::scan::Token;

use super::batcher::Out;
use super::files::{Ended, Files};
use super::intake::{Entry, Intake};
use super::numbering::Numbering;
use super::parts::{Pieces, Run, Series};
use crate::builder::{REORDER_FRAMES, has_valid_end_count};

/// An input has reached the lowest frame of its next so many slices, so a wild number holds up no other.
const LOOKAHEAD: usize = 8;

/// The most slices that one turn passes on.
const TURN_SLICES: usize = 1024;

/// The builder hears the whole stream from one sender.
const SENDER: u64 = 0;

/// How far an input has come: the runs that it has finished, and a frame of the next.
type Position = (u32, u64);

/// Which of a series' slices an input takes. Links with different offsets lie far apart in the same files, so
/// those are read once for each offset.
enum Selection {
    /// Everything but the links with these offsets.
    AllBut(Vec<i64>),
    /// Only the slices of the links with this one.
    Only(i64),
}

impl Selection {
    fn takes(&self, token: &Token<'_>, numbering: &Numbering) -> bool {
        match (self, token) {
            (Self::AllBut(others), Token::Slice(slice)) => !others.contains(&numbering.offset(slice.link())),
            (Self::AllBut(_), _) => true,
            (Self::Only(offset), Token::Slice(slice)) => numbering.offset(slice.link()) == *offset,
            (Self::Only(_), token) => matches!(token, Token::Frame(_) | Token::Block(_) | Token::Control(..)),
        }
    }
}

struct Input {
    files: Files,
    selection: Selection,
    /// Keeps its senders' ids apart from those of other inputs.
    index: u64,
    queue: VecDeque<Entry>,
    position: Position,
    /// The highest frame that it has reached in this run, and the link mask of its last slice.
    reached: Option<(u64, u8)>,
}

/// What the inputs have announced of one run.
#[derive(Default)]
struct Announced {
    number: Option<u32>,
    sent: Option<u32>,
}

pub struct Merge {
    /// Those that have not begun, the latest first.
    waiting: Vec<Input>,
    active: Vec<Input>,
    /// A file may hold more runs after its first.
    runs: BTreeMap<u32, Announced>,
    open_run: Option<u32>,
}

impl Merge {
    pub fn new(run: Run, numbering: &Numbering, share: Share, context: &Context) -> Result<Self> {
        let mut waiting = Vec::new();
        for series in run.series {
            let first_frame = if numbering.offsets.is_empty() { series.first_frame } else { 0 };
            for (files, selection) in select(series, numbering) {
                waiting.push(Input {
                    files: Files::new(files, context)?,
                    selection,
                    index: waiting.len() as u64,
                    queue: VecDeque::new(),
                    position: (0, share.count_before(first_frame).saturating_sub(REORDER_FRAMES)),
                    reached: None,
                });
            }
        }
        waiting.sort_by_key(|input| std::cmp::Reverse(input.position));
        let runs = [(0, Announced { number: run.number, sent: None })].into();
        Ok(Self { waiting, active: Vec::new(), runs, open_run: None })
    }

    pub fn is_done(&self) -> bool {
        self.waiting.is_empty() && self.active.is_empty()
    }

    /// Does a bounded amount of reading. `ended` is told of each file that has been read through.
    pub fn advance(&mut self, intake: &mut Intake, out: Out<'_, '_>, ended: &mut Vec<Ended>) -> Result {
        if let ([], [only]) = (&self.active[..], &mut self.waiting[..])
            && self.open_run.is_none()
        {
            ended.extend(only.files.read(|origin, found| match found {
                ReadItem::Token { sender, offset, token } => intake.token(out, sender, origin, offset, token),
                ReadItem::Losses(losses) => intake.add_losses(losses),
            })?);
            self.waiting.retain(|input| !input.files.is_done());
            return Ok(());
        }
        for _ in 0..TURN_SLICES {
            let lowest = (0..self.active.len()).min_by_key(|&index| self.active[index].position);
            let is_due =
                |input: &mut Input| lowest.is_none_or(|index| input.position <= self.active[index].position);
            if let Some(input) = self.waiting.pop_if(is_due) {
                self.active.push(input);
                continue;
            }
            let Some(index) = lowest else { break };
            let input = &mut self.active[index];
            if input.queue.len() < LOOKAHEAD && !input.files.is_done() {
                return input.read(intake, ended);
            }
            if !input.is_at_its_position(&mut self.runs) {
                continue;
            }
            let run = input.position.0;
            match input.queue.pop_front() {
                Some(entry) => {
                    self.enter_run(Some(run), intake, out);
                    intake.enter(out, SENDER, entry);
                }
                None => drop(self.active.remove(index)),
            }
        }
        if self.is_done() {
            self.enter_run(None, intake, out);
        }
        Ok(())
    }

    /// Gives the builder one End and one Prestart, however many inputs had them.
    fn enter_run(&mut self, run: Option<u32>, intake: &mut Intake, out: Out<'_, '_>) {
        if run == self.open_run {
            return;
        }
        let closed = std::mem::replace(&mut self.open_run, run).and_then(|run| self.runs.remove(&run));
        let end =
            closed.and_then(|run| Some(Control::End { run: run.number.unwrap_or(0), frames: run.sent? }));
        let prestart = run.and_then(|run| self.runs.get(&run)?.number).map(|run| Control::Prestart { run });
        end.into_iter()
            .chain(prestart)
            .for_each(|control| intake.enter(out, SENDER, Entry::Control(control, None)));
    }
}

/// The ways in which a series is to be read.
fn select(series: Series, numbering: &Numbering) -> Vec<(Vec<Pieces>, Selection)> {
    let mut offsets: Vec<_> = series.links.iter().map(|&link| numbering.offset(link)).collect();
    if series.directory.is_some() {
        // A link that is far ahead may be at neither end of a recording.
        offsets.extend(numbering.offsets.iter().map(|(_, offset)| *offset).chain([0]));
    }
    offsets.sort_unstable();
    offsets.dedup();
    let again =
        |&offset: &i64| Some((series.files.iter().map(Pieces::duplicate).collect::<Option<_>>()?, offset));
    let others: Vec<(Vec<_>, i64)> = offsets.iter().skip(1).filter_map(again).collect();
    let first = (series.files, Selection::AllBut(others.iter().map(|(_, offset)| *offset).collect()));
    let others = others.into_iter().map(|(files, offset)| (files, Selection::Only(offset)));
    [first].into_iter().chain(others).collect()
}

impl Input {
    fn read(&mut self, intake: &mut Intake, ended: &mut Vec<Ended>) -> Result {
        let Self { files, selection, index, queue, .. } = self;
        let is_first_reading = matches!(selection, Selection::AllBut(_));
        intake.leave_aggregate();
        let end = files.read(|origin, found| match found {
            ReadItem::Token { sender, offset, token } if selection.takes(&token, &intake.numbering) => {
                let sender = Sender { id: *index << 48 | sender.id, ..sender };
                queue.extend(intake.read(sender, origin, offset, token));
            }
            ReadItem::Losses(losses) if is_first_reading => intake.add_losses(losses),
            ReadItem::Token { .. } | ReadItem::Losses(_) => {}
        })?;
        ended.extend(end.filter(|_| is_first_reading));
        Ok(())
    }

    /// Says whether the front of its queue may go to the builder. If not, it has taken a control event off,
    /// or has moved on, and another input may be next.
    fn is_at_its_position(&mut self, runs: &mut BTreeMap<u32, Announced>) -> bool {
        let (run, frame) = self.position;
        let slice = match self.queue.front() {
            Some(Entry::Slice(slice)) => slice,
            Some(&Entry::Control(control, _)) => {
                self.queue.pop_front();
                self.follow(control, runs);
                return false;
            }
            Some(Entry::Link(_)) | None => return true,
        };
        let of_this_run = self.queue.iter().take_while(|entry| !matches!(entry, Entry::Control(..)));
        let ranks = of_this_run.take(LOOKAHEAD).filter_map(Entry::rank);
        let (lowest, highest) =
            ranks.fold((u64::MAX, 0), |(low, high), rank| (low.min(rank), high.max(rank)));
        let reached = self.reached.map_or(0, |(reached, _)| reached);
        if highest + REORDER_FRAMES < reached {
            self.reached = None;
            self.position = (run + 1, lowest);
            return false;
        }
        self.reached = Some((reached.max(lowest), slice.key.id.mask));
        self.position = (run, lowest);
        lowest <= frame
    }

    fn follow(&mut self, control: Control, runs: &mut BTreeMap<u32, Announced>) {
        match control {
            Control::Prestart { run: number } => {
                if self.reached.take().is_some() {
                    self.position = (self.position.0 + 1, 0);
                }
                runs.entry(self.position.0).or_default().number = Some(number);
            }
            Control::End { frames, .. } => {
                let is_true = self.reached.is_none_or(|(_, mask)| has_valid_end_count(mask));
                let sent = &mut runs.entry(self.position.0).or_default().sent;
                *sent = Some(if is_true { frames } else { 0 }).max(*sent);
            }
            Control::Go | Control::Sync | Control::Pause => {}
        }
    }
}
