//! Summarises a few hundred slices of a file: those at its start, at its end, or of given frames.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::RangeInclusive;

use readout_files::{ReadItem, Reader};
use readout_wire::control_event::Control;
use readout_wire::slice_scanner::Token;
use readout_wire::time_slice::{LinkId, TimeSlice};
use readout_wire::{ByteOrder, Words};

use super::input_file::InputFile;
use crate::pipeline::{FrameNumbering, fingerprint};

/// The most slices in a summary. It is enough for each of 64 links to appear a few times.
const MAX_SLICES: usize = 256;
/// When a file's start is summarised, reading stops after this many bytes, provided that four slices have
/// been found.
const HEAD_BYTES: u64 = 8 << 20;
/// How many bytes before a file's end to start reading. Each distance is tried in turn until four slices are
/// found. The last distance exceeds the size of the largest EVIO block.
const TAIL_BYTES: [u64; 3] = [1 << 20, 10 << 20, 130 << 20];
/// A frame number is trusted if another slice's number is within this many frames of it. That excludes
/// isolated corrupt numbers.
const NEAR_FRAMES: u64 = 4096;

/// What distinguishes a slice from another of the same link and frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Content {
    fingerprint: u64,
    pub has_hits: bool,
}

/// The links, frames and control events in one part of a file.
#[derive(Default)]
pub struct SliceSummary {
    /// The link, the frame number and the content of each slice.
    slices: VecDeque<(LinkId, u64, Content)>,
    /// The range from the lowest trusted frame number to the highest.
    pub frames: Option<RangeInclusive<u64>>,
    /// The links that appeared more than once, or all the links if none did.
    pub links: BTreeSet<LinkId>,
    /// The run number of a Prestart that precedes the first slice.
    pub prestart: Option<u32>,
    /// Whether an End follows the last slice.
    pub has_end: bool,
    pub is_capture: bool,
    pub is_legacy: bool,
}

/// The things in a file that a summary uses: slices and control events.
enum Item {
    Slice(LinkId, u64, Content),
    Control(Control),
}

/// Calls `visit` with each item of `reader` and its offset, until `visit` returns false. Then finishes the
/// summary.
fn scan(
    mut reader: Reader,
    numbering: &FrameNumbering,
    summary: &mut SliceSummary,
    mut visit: impl FnMut(&mut SliceSummary, Item, u64) -> bool,
) -> io::Result<()> {
    summary.is_capture = reader.is_capture();
    let mut numbering = numbering.clone();
    let frame_ns = numbering.frame_ns;
    let mut slice_item = |slice: &TimeSlice<'_>| {
        let number = numbering.as_sent(slice).unwrap_or(slice.frame().into());
        let content =
            Content { fingerprint: fingerprint(number, slice.words()), has_hits: slice.payload_words() > 0 };
        // An empty frame in the legacy format names no crate, so it is left out of the summary.
        let is_named = slice.link().roc != 0 || slice.payloads().next().is_some();
        (is_named && !slice.is_filler()).then_some(Item::Slice(slice.link(), number, content))
    };
    let mut legacy = Vec::new();
    let mut wants_more = true;
    let mut has_more = true;
    while wants_more && has_more {
        has_more = reader.read(|item| {
            let ReadItem::Token { token, offset, .. } = item else { return };
            let item = match token {
                Token::Slice(slice) => slice_item(&slice),
                Token::Legacy(frame) => {
                    summary.is_legacy = true;
                    legacy.clear();
                    frame.write_slice(&mut legacy, frame_ns);
                    TimeSlice::parse(Words::new(&legacy, ByteOrder::Big))
                        .ok()
                        .and_then(|slice| slice_item(&slice))
                }
                Token::Control(control, _) => Some(Item::Control(control)),
                _ => None,
            };
            if let Some(item) = item.filter(|_| wants_more) {
                wants_more = visit(summary, item, offset);
            }
        })?;
    }
    summary.finish();
    Ok(())
}

impl SliceSummary {
    /// Summarises the first slices of a file's first run.
    pub fn head(file: &mut InputFile, numbering: &FrameNumbering) -> io::Result<Self> {
        let mut head = Self::default();
        scan(file.preview(0)?, numbering, &mut head, |head, item, offset| {
            match item {
                Item::Slice(link, number, content) => head.slices.push_back((link, number, content)),
                Item::Control(Control::Prestart { run }) if head.slices.is_empty() => {
                    head.prestart = Some(run)
                }
                Item::Control(Control::End { .. }) if !head.slices.is_empty() => return false,
                Item::Control(_) => {}
            }
            head.slices.len() < MAX_SLICES && (offset < HEAD_BYTES || head.slices.len() < 4)
        })?;
        Ok(head)
    }

    /// Summarises the last slices of a file's last run. Returns `None` for a pipe.
    pub fn tail(file: &mut InputFile, numbering: &FrameNumbering) -> io::Result<Option<Self>> {
        let Some(length) = file.length()? else { return Ok(None) };
        // A packet capture cannot be entered in the middle, so it is read from its start.
        let is_capture = file.preview(0)?.is_capture();
        let mut tail = Self::default();
        for bytes in TAIL_BYTES {
            let start = if is_capture { 0 } else { length.saturating_sub(bytes) };
            tail = Self::default();
            scan(file.preview(start)?, numbering, &mut tail, Self::keep_last)?;
            if start == 0 || tail.slices.len() >= 4 {
                break;
            }
        }
        Ok(Some(tail))
    }

    fn keep_last(&mut self, item: Item, _offset: u64) -> bool {
        match item {
            Item::Slice(link, number, content) => {
                if self.slices.len() == MAX_SLICES {
                    self.slices.pop_front();
                }
                self.slices.push_back((link, number, content));
                self.has_end = false;
            }
            Item::Control(Control::Prestart { .. }) if self.has_end => self.slices.clear(),
            Item::Control(Control::End { .. }) => self.has_end = true,
            Item::Control(_) => {}
        }
        true
    }

    /// Summarises the slices of `file` that have the same link and frame as one in `other`. The file is read
    /// only a little past those frames.
    pub fn matching(other: &Self, file: &mut InputFile, numbering: &FrameNumbering) -> io::Result<Self> {
        let mut matching = Self::default();
        let Some(frames) = &other.frames else { return Ok(matching) };
        let wanted: BTreeSet<_> = other.slices.iter().map(|&(link, number, _)| (link, number)).collect();
        let mut slices_past = 0;
        scan(file.preview(0)?, numbering, &mut matching, |matching, item, _| {
            if let Item::Slice(link, number, content) = item {
                if wanted.contains(&(link, number)) {
                    matching.slices.push_back((link, number, content));
                }
                slices_past += usize::from(other.links.contains(&link) && number > *frames.end());
            }
            slices_past < MAX_SLICES && matching.slices.len() < MAX_SLICES
        })?;
        Ok(matching)
    }

    /// For each link and frame that is in both summaries, returns this summary's content and the other's.
    pub fn common(&self, other: &Self) -> Vec<(Content, Content)> {
        let theirs: BTreeMap<_, _> =
            other.slices.iter().map(|&(link, number, content)| ((link, number), content)).collect();
        self.slices
            .iter()
            .filter_map(|&(link, number, content)| Some((content, *theirs.get(&(link, number))?)))
            .collect()
    }

    /// Computes `frames` and `links` from the slices.
    fn finish(&mut self) {
        let mut numbers: Vec<_> = self.slices.iter().map(|&(_, number, _)| number).collect();
        numbers.sort_unstable();
        let mut near = numbers.windows(2).filter(|pair| pair[1] - pair[0] <= NEAR_FRAMES);
        self.frames = match near.next() {
            Some(lowest) => Some(lowest[0]..=near.next_back().unwrap_or(lowest)[1]),
            None => numbers.first().zip(numbers.last()).map(|(&low, &high)| low..=high),
        };
        let mut seen = BTreeSet::new();
        self.links = self.slices.iter().map(|&(link, ..)| link).filter(|&link| !seen.insert(link)).collect();
        if self.links.is_empty() {
            self.links = seen;
        }
    }
}
