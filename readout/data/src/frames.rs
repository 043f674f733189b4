//! Frames, built from every link.

use std::ops::Range;
use std::time::Instant;

use readout_runtime::{Batch, Bytes, Data, Extent, SpliceInput};
use readout_wire::slice::{SliceMetadata, TimeSlice};
use readout_wire::{ByteOrder, Words};

use crate::{FileId, Location, StrayReason};

/// A time slice that has been checked and kept, big-endian.
#[derive(Clone)]
pub struct Slice {
    pub bytes: Bytes,
    /// The order that its hit words were taken to be in.
    pub hit_order: ByteOrder,
    /// Whether that order seems wrong, with too few words to be sure.
    pub is_order_doubtful: bool,
    pub metadata: SliceMetadata,
    /// The file and the byte offset, if it came from one.
    pub file_position: Option<(FileId, u64)>,
    /// When the source began the turn in which it received it, if it came live.
    pub arrived: Option<Instant>,
    /// How long after that the source had it. It may have reached the host only meanwhile.
    pub taken_after_ns: u32,
}

impl Slice {
    #[inline]
    pub fn view(&self) -> TimeSlice<'_> {
        self.metadata.view(Words::new(&self.bytes, ByteOrder::Big))
    }

    /// Where its word `index` is, for a message.
    pub fn location(&self, index: usize) -> Location {
        match self.file_position {
            Some((file, offset)) => Location::File(file, offset + 4 * index as u64),
            None => Location::Frame(self.view().link(), self.view().frame()),
        }
    }
}

/// One frame. Frames that were lost altogether are simply absent.
#[derive(Clone, Debug)]
pub struct Frame {
    /// On the crate's counter.
    pub number: u64,
    /// The time that it covers, on the crate's clock.
    pub time_ns: Range<i64>,
    /// Whether every link's slice is here.
    pub complete: bool,
    pub slices: Range<usize>,
}

/// A run of frames, in order.
pub struct Frames {
    pub frames: Vec<Frame>,
    pub slices: Vec<Slice>,
    /// Slices that are in no frame, for the recorder.
    pub strays: Vec<(StrayReason, Slice)>,
    /// In a run's last batch, the frames that End says were sent.
    pub frames_sent: Option<u32>,
}

impl Frames {
    /// The most frames in a batch.
    pub const MAX_FRAMES: usize = 128;

    /// The frames.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub fn push(
        &mut self,
        number: u64,
        time_ns: Range<i64>,
        complete: bool,
        slices: impl Iterator<Item = Slice>,
    ) {
        let first = self.slices.len();
        self.slices.extend(slices);
        self.frames.push(Frame { number, time_ns, complete, slices: first..self.slices.len() });
    }

    pub fn slices_of(&self, frame: &Frame) -> &[Slice] {
        &self.slices[frame.slices.clone()]
    }
}

impl Default for Frames {
    fn default() -> Self {
        let frames = Vec::with_capacity(Self::MAX_FRAMES);
        let slices = Vec::with_capacity(4 * Self::MAX_FRAMES);
        Self { frames, slices, strays: Vec::with_capacity(Self::MAX_FRAMES), frames_sent: None }
    }
}

impl Batch for Frames {
    fn clear(&mut self) {
        self.frames.clear();
        self.slices.clear();
        self.strays.clear();
        self.frames_sent = None;
    }

    fn count(&self, _state: Option<&str>) -> u64 {
        self.frames.len() as u64
    }

    fn seal(&self, extent: &mut Extent) {
        extent.frames = self.frames.len() as u64;
        extent.hits = self.slices.iter().map(|slice| slice.view().payload_words() as u64).sum();
    }
}

impl Data for Frames {
    const NAME: &str = "frames";
    const WHOLE_FRAMES: bool = true;

    fn splice(&mut self, inputs: &[SpliceInput]) {
        let mut from_ns = i64::MIN;
        while let Some((all, parts)) =
            by_frame(inputs, &mut from_ns, |frames: &Self| &frames.frames, |frame| frame.time_ns.start)
        {
            let Some((_, first)) = parts.clone().next() else { break };
            let complete = all && parts.clone().all(|(_, frame)| frame.complete);
            let slices = parts.flat_map(|(frames, frame)| frames.slices_of(frame)).cloned();
            self.push(first.number, first.time_ns.clone(), complete, slices);
        }
        let pieces = inputs.iter().flat_map(SpliceInput::pieces::<Self>);
        for (frames, _) in pieces.filter(|(_, wanted)| wanted.end == i64::MAX) {
            self.strays.extend_from_slice(&frames.strays);
            self.frames_sent = self.frames_sent.max(frames.frames_sent);
        }
    }
}

/// Finds the first frame of any lane that starts at or after `from_ns`, and moves that past it. Returns
/// whether every lane has this frame, and its part in each one that does.
pub(super) fn by_frame<'a, B: Batch, F: 'a>(
    inputs: &'a [SpliceInput],
    from_ns: &mut i64,
    frames: fn(&B) -> &Vec<F>,
    start_ns: fn(&F) -> i64,
) -> Option<(bool, impl Iterator<Item = (&'a B, &'a F)> + Clone + use<'a, B, F>)> {
    let from = *from_ns;
    let firsts = inputs.iter().filter_map(move |input| {
        input.pieces_after::<B>(from).find_map(|(batch, wanted)| {
            let own = frames(batch);
            let frame = own.get(own.partition_point(|frame| start_ns(frame) < from.max(wanted.start)))?;
            (start_ns(frame) < wanted.end).then_some((&**batch, frame))
        })
    });
    let first_ns = firsts.clone().map(|(_, frame)| start_ns(frame)).min()?;
    *from_ns = first_ns + 1;
    let parts = firsts.filter(move |(_, frame)| start_ns(frame) == first_ns);
    Some((parts.clone().count() == inputs.len(), parts))
}
