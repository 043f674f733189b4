//! What a file holds at its start, at its end, or at some frames.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::RangeInclusive;

use readout_files::{ReadItem, Reader};
use readout_wire::control::Control;
use readout_wire::scan::Token;
use readout_wire::slice::{LinkId, TimeSlice};
use readout_wire::{ByteOrder, Words};

use super::super::intake::fingerprint;
use super::super::numbering::Numbering;
use super::Pieces;

/// Enough for each of 64 links to be seen a few times.
const SLICES: usize = 256;
/// Fewer will do for the start of a file, if they take this much.
const HEAD_BYTES: u64 = 8 << 20;
/// The end is looked for in the first of these that holds a slice. The last is more than the largest block.
const TAIL_BYTES: [u64; 3] = [1 << 20, 10 << 20, 130 << 20];
/// A frame number is believed if another is this near. Only a few in a row can be wild.
const NEAR_FRAMES: u64 = 4096;

/// What tells a slice from another of the same link and frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Content {
    fingerprint: u64,
    pub has_hits: bool,
}

#[derive(Default)]
pub struct Sample {
    slices: VecDeque<(LinkId, u64, Content)>,
    /// From the lowest that is believed to the highest.
    pub frames: Option<RangeInclusive<u64>>,
    /// Those that were seen more than once, or all if none was.
    pub links: BTreeSet<LinkId>,
    /// The number of a Prestart before the first slice.
    pub prestart: Option<u32>,
    /// Whether an End follows the last.
    pub has_end: bool,
    pub is_capture: bool,
    pub is_legacy: bool,
}

/// What a sample is made of.
enum Item {
    Slice(LinkId, u64, Content),
    Control(Control),
}

/// Gives `visit` the items of `reader`, until it says that it has had enough.
fn scan(
    mut reader: Reader,
    numbering: &Numbering,
    sample: &mut Sample,
    mut visit: impl FnMut(&mut Sample, Item, u64) -> bool,
) -> io::Result<()> {
    sample.is_capture = reader.is_capture();
    let mut numbering = numbering.clone();
    let frame_ns = numbering.frame_ns;
    let mut item = |slice: &TimeSlice<'_>| {
        let number = numbering.sent(slice).unwrap_or(slice.frame().into());
        let content =
            Content { fingerprint: fingerprint(number, slice.words()), has_hits: slice.payload_words() > 0 };
        // An empty frame of a legacy link names no crate.
        let is_named = slice.link().roc != 0 || slice.payloads().next().is_some();
        (is_named && !slice.is_filler()).then_some(Item::Slice(slice.link(), number, content))
    };
    let mut legacy = Vec::new();
    let mut wants_more = true;
    let mut has_more = true;
    while wants_more && has_more {
        has_more = reader.read(|found| {
            let ReadItem::Token { token, offset, .. } = found else { return };
            let item = match token {
                Token::Slice(slice) => item(&slice),
                Token::Legacy(frame) => {
                    sample.is_legacy = true;
                    legacy.clear();
                    frame.write_slice(&mut legacy, frame_ns);
                    TimeSlice::parse(Words::new(&legacy, ByteOrder::Big)).ok().and_then(|slice| item(&slice))
                }
                Token::Control(control, _) => Some(Item::Control(control)),
                _ => None,
            };
            if let Some(item) = item.filter(|_| wants_more) {
                wants_more = visit(sample, item, offset);
            }
        })?;
    }
    sample.sum_up();
    Ok(())
}

impl Sample {
    /// The first slices of a file's first run.
    pub fn head(pieces: &mut Pieces, numbering: &Numbering) -> io::Result<Self> {
        let mut head = Self::default();
        scan(pieces.preview(0)?, numbering, &mut head, |head, item, offset| {
            match item {
                Item::Slice(link, number, content) => head.slices.push_back((link, number, content)),
                Item::Control(Control::Prestart { run }) if head.slices.is_empty() => {
                    head.prestart = Some(run)
                }
                Item::Control(Control::End { .. }) if !head.slices.is_empty() => return false,
                Item::Control(_) => {}
            }
            head.slices.len() < SLICES && (offset < HEAD_BYTES || head.slices.len() < 4)
        })?;
        Ok(head)
    }

    /// The last slices of its last run, unless it is a pipe.
    pub fn tail(pieces: &mut Pieces, numbering: &Numbering) -> io::Result<Option<Self>> {
        let Some(length) = pieces.length()? else { return Ok(None) };
        // A capture has no marks by which to find a packet.
        let is_capture = pieces.preview(0)?.is_capture();
        let mut tail = Self::default();
        for bytes in TAIL_BYTES {
            let start = if is_capture { 0 } else { length.saturating_sub(bytes) };
            tail = Self::default();
            scan(pieces.preview(start)?, numbering, &mut tail, Self::keep_last)?;
            if start == 0 || tail.slices.len() >= 4 {
                break;
            }
        }
        Ok(Some(tail))
    }

    fn keep_last(&mut self, item: Item, _offset: u64) -> bool {
        match item {
            Item::Slice(link, number, content) => {
                if self.slices.len() == SLICES {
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

    /// What a file has of the frames in `other`. It is read only as far as those.
    pub fn beside(other: &Self, pieces: &mut Pieces, numbering: &Numbering) -> io::Result<Self> {
        let mut beside = Self::default();
        let Some(frames) = &other.frames else { return Ok(beside) };
        let wanted: BTreeSet<_> = other.slices.iter().map(|&(link, number, _)| (link, number)).collect();
        let mut passed = 0;
        scan(pieces.preview(0)?, numbering, &mut beside, |beside, item, _| {
            if let Item::Slice(link, number, content) = item {
                if wanted.contains(&(link, number)) {
                    beside.slices.push_back((link, number, content));
                }
                passed += usize::from(other.links.contains(&link) && number > *frames.end());
            }
            passed < SLICES && beside.slices.len() < SLICES
        })?;
        Ok(beside)
    }

    /// The content in each sample of the slices whose link and frame are in both.
    pub fn common(&self, other: &Self) -> Vec<(Content, Content)> {
        let theirs: BTreeMap<_, _> =
            other.slices.iter().map(|&(link, number, content)| ((link, number), content)).collect();
        self.slices
            .iter()
            .filter_map(|&(link, number, own)| Some((own, *theirs.get(&(link, number))?)))
            .collect()
    }

    fn sum_up(&mut self) {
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
