//! `run-source`: a recorded run. Its frames were built once, and are taken exactly as they were.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use readout_api::framing::{Framing, LinkList, TimeFrom};
use readout_api::lineage;
use readout_api::{Context, Plan, SettingError, Settings};
use readout_data::{FRAMES, Frames, Slice};
use readout_files::{ReadItem, Reader};
use readout_runtime::{AnyEngine, DataType, Outlet, Poll, Result, Source};
use readout_wire::Damage;
use readout_wire::control::Control;
use readout_wire::scan::Token;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::batcher::{Batcher, Out};
use super::files::Files;
use super::hit_order::HitOrders;
use super::keeper::{Keeper, Origin};
use super::link_list;
use super::numbering::Numbering;
use super::parts::Pieces;

/// The most slices that frames wait for, while the byte order of a link's hit words is found.
const HOLD_SLICES: usize = 2048;

/// How many frames a slice of these files can be behind one before it. They must be read that far ahead.
fn disorder(paths: &[PathBuf], mut numbering: Numbering) -> std::io::Result<u64> {
    let mut newest = 0;
    let mut most = 0;
    let mut visit = |found: ReadItem<'_>| {
        if let ReadItem::Token { token: Token::Slice(slice), .. } = found
            && let Some(number) = numbering.moved(&slice)
        {
            newest = number.max(newest);
            most = (newest - number).max(most);
        }
    };
    for path in paths {
        let mut reader = Reader::open(path)?;
        while reader.read(&mut visit)? {}
    }
    Ok(most)
}

/// Reads the raw files of a recorded run. `readout replay` puts it in place of the run's source.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunSettings {
    /// The raw files, in order.
    raw: Vec<PathBuf>,
    /// Side files whose late slices are to be put into their frames.
    #[serde(default)]
    late: Vec<PathBuf>,
    /// The run's number, for the `run` column of tables.
    run: Option<u64>,
    /// The links that make a frame complete once late slices have been added, with the offsets that they had.
    links: Option<LinkList>,
    /// As for `vtp-source`.
    #[serde(default)]
    time_from: TimeFrom,
    /// The length of a frame.
    #[serde(default = "super::frame_ns")]
    #[schemars(range(min = super::MIN_FRAME_NS, max = readout_wire::FRAME_NS))]
    frame_ns: u32,
    /// The times at which it waits for the graph to be changed.
    #[serde(default)]
    changes_ns: Vec<u64>,
    /// As for `vtp-source`.
    share: Option<readout_api::Share>,
}

impl Settings for RunSettings {
    const ENGINE: &str = "run-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = Some(FRAMES);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.origins = self.raw.iter().map(|path| lineage::Origin::file(path, "")).collect();
        plan.framing = Some(Framing {
            frame_ns: Some(self.frame_ns),
            time_from: self.time_from,
            links: self.links.clone(),
            hit_order: None,
            share: self.share,
        });
        SettingError::unless(self.changes_ns.is_sorted(), "changes_ns", "must be in order")?;
        link_list::roster(self.links.as_ref())?;
        readout_api::Share::check(self.share).and(super::check_frame_ns(self.frame_ns))
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let files =
            |paths: &[PathBuf]| Files::new(paths.iter().map(|path| Pieces::whole(path)).collect(), context);
        let numbering = Numbering::new(self.frame_ns, self.time_from, self.links.as_ref());
        let mut batcher = Batcher::new(self.frame_ns, self.share.unwrap_or_default(), context);
        batcher.recorded = self.run;
        Ok(AnyEngine::source(RunSource {
            raw: files(&self.raw)?,
            late: files(&self.late)?,
            late_disorder: disorder(&self.late, numbering.clone())?,
            frames: Assembly {
                keeper: Keeper::new(128 << 20, context)?,
                batcher,
                numbering,
                hit_orders: HitOrders::new(self.frame_ns, true, HOLD_SLICES),
                links: self.links.is_some().then_some(link_list::roster(self.links.as_ref())?.max_members()),
                waiting: BTreeMap::new(),
                next: 0,
                error: false,
                number: None,
                sent: None,
            },
            changes: self.changes_ns.iter().map(|time_ns| time_ns / u64::from(self.frame_ns)).collect(),
            reached: [None; 2],
        }))
    }
}

#[derive(Default)]
struct Waiting {
    slices: Vec<Slice>,
    was_complete: bool,
    has_late: bool,
}

struct Assembly {
    keeper: Keeper,
    batcher: Batcher,
    numbering: Numbering,
    hit_orders: HitOrders,
    links: Option<usize>,
    waiting: BTreeMap<u64, Waiting>,
    next: u64,
    /// Of the aggregated frame that is being read.
    error: bool,
    number: Option<u32>,
    sent: Option<u32>,
}

impl Assembly {
    /// Returns the frame number, if this was a slice.
    fn take(&mut self, origin: Origin, found: ReadItem<'_>, is_late: bool) -> Option<u64> {
        let ReadItem::Token { offset, token, .. } = found else { return None };
        match token {
            Token::Frame(header) => self.error = header.error,
            Token::Control(Control::Prestart { run }, _) => self.number = Some(run),
            Token::Control(Control::End { frames, .. }, _) => self.sent = Some(frames),
            Token::Damage(damage) => {
                self.keeper.damaged(damage, origin.at(offset), None);
                self.waiting
                    .last_entry()
                    .into_iter()
                    .for_each(|mut last| last.get_mut().was_complete = false);
            }
            Token::Slice(slice) => {
                let number = self.numbering.moved(&slice).filter(|&number| number >= self.next);
                let Some(number) = number.filter(|&number| self.batcher.share.rank(number).is_some()) else {
                    self.keeper.damaged(Damage::Wild, origin.at(offset), None);
                    return None;
                };
                let frame = self.waiting.entry(number).or_default();
                // A late slice may also be a second one from a link that was in time.
                if frame.has_late || is_late {
                    frame.slices.retain(|other| is_late || other.view().link() != slice.link());
                    if frame.slices.iter().any(|other| other.view().link() == slice.link()) {
                        return Some(number);
                    }
                }
                let kept = self.keeper.keep(&slice, None, origin, offset);
                self.hit_orders.observe(&kept, &self.keeper);
                frame.slices.push(kept);
                frame.was_complete |= !is_late && !self.error;
                frame.has_late |= is_late;
                return Some(number);
            }
            _ => {}
        }
        None
    }

    /// Sends the frames before `end`.
    fn release(&mut self, out: Out<'_, '_>, end: u64) {
        if !self.batcher.has_stream() && (end > 0 || !self.waiting.is_empty()) {
            self.batcher.start_run(out, self.number);
        }
        while let Some(first) = self.waiting.first_entry().filter(|first| *first.key() < end) {
            let (number, mut frame) = first.remove_entry();
            let filled = frame.has_late && self.links.is_some_and(|links| frame.slices.len() >= links);
            frame.slices.sort_by_key(|slice| frame.has_late.then(|| slice.view().link()));
            self.hit_orders.correct(&mut frame.slices, &mut self.keeper);
            self.batcher.frame(
                out,
                self.batcher.share.count_before(number),
                frame.was_complete || filled,
                &mut frame.slices,
            );
            self.next = number + 1;
        }
    }
}

struct RunSource {
    raw: Files,
    late: Files,
    frames: Assembly,
    /// The frames before which it is still to wait.
    changes: VecDeque<u64>,
    /// The last frame read from the raw and the late files.
    reached: [Option<u64>; 2],
    late_disorder: u64,
}

impl Source for RunSource {
    type Output = Frames;

    fn poll(&mut self, out: &mut Outlet<'_, Frames>, stopping: bool) -> Result<Poll> {
        // The frames before these have been read whole.
        let raw = if self.raw.is_done() { u64::MAX } else { self.reached[0].unwrap_or(0) };
        let late = if self.late.is_done() {
            u64::MAX
        } else {
            self.reached[1].unwrap_or(0).saturating_sub(self.late_disorder)
        };
        let end = match raw.min(late) {
            _ if stopping => u64::MAX,
            end if end < u64::MAX && self.frames.hit_orders.is_holding() => 0,
            end => end,
        };
        if let Some(change) = self.changes.pop_front_if(|change| *change < end && !stopping) {
            self.frames.release(out, change);
            self.frames.batcher.send(out);
            return Ok(Poll::AwaitingChange);
        }
        self.frames.release(out, end);
        if end == u64::MAX {
            self.frames.batcher.end_run(out, self.frames.sent);
            return Ok(Poll::Done);
        }
        let is_late = late < raw;
        let files = if is_late { &mut self.late } else { &mut self.raw };
        let reached = &mut self.reached[usize::from(is_late)];
        files.read(|origin, found| *reached = self.frames.take(origin, found, is_late).or(*reached))?;
        Ok(Poll::Busy)
    }
}
