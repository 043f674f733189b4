//! A batch of frames, each made of one time slice from each link.

use std::ops::Range;
use std::time::Instant;

use readout_runtime::{Batch, Bytes, Data, Extent, SpliceInput};
use readout_wire::time_slice::{SliceMetadata, TimeSlice};
use readout_wire::{ByteOrder, Words};

use crate::merge_inputs_by_frame::next_frame;
use crate::{FileId, Location, StrayReason};

/// A time slice that has been validated and copied into the source's pool.
#[derive(Clone)]
pub struct Slice {
    /// The whole slice, with every word big-endian.
    pub bytes: Bytes,
    /// The byte order that the hit words were assumed to have on arrival.
    pub hit_order: ByteOrder,
    /// Whether `hit_order` seems wrong, although there were too few hit words to be sure.
    pub is_order_doubtful: bool,
    /// The result of parsing the slice, so that a view need not parse it again.
    pub metadata: SliceMetadata,
    /// The file and the byte offset that the slice was read from. `None` for live data.
    pub file_position: Option<(FileId, u64)>,
    /// When the source began the poll of the network that received the slice. `None` for data from files.
    pub arrived: Option<Instant>,
    /// How long after `arrived` the source actually read the slice. The slice may have reached the host at
    /// any time up to then.
    pub taken_after_ns: u32,
}

impl Slice {
    /// Returns a view of the slice's header and payloads.
    #[inline]
    pub fn view(&self) -> TimeSlice<'_> {
        self.metadata.view(Words::new(&self.bytes, ByteOrder::Big))
    }

    /// Returns the location of the slice's word `index`, for a message.
    pub fn location(&self, index: usize) -> Location {
        match self.file_position {
            Some((file, offset)) => Location::File(file, offset + 4 * index as u64),
            None => Location::Frame(self.view().link(), self.view().frame()),
        }
    }
}

/// One frame of a batch. A frame for which no link sent a slice is left out of the batch.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The frame's number on the crate's counter.
    pub number: u64,
    /// The time that the frame covers, on the crate's clock.
    pub time_ns: Range<i64>,
    /// Whether the frame has a slice from every link.
    pub complete: bool,
    /// The indices of the frame's slices in [`Frames::slices`].
    pub slices: Range<usize>,
}

/// A batch of frames.
pub struct Frames {
    /// The frames, by rising number.
    pub frames: Vec<Frame>,
    /// The slices of all the frames, frame by frame.
    pub slices: Vec<Slice>,
    /// The slices that the frame builder put in no frame, each with the reason. The recorder writes them to
    /// separate files.
    pub strays: Vec<(StrayReason, Slice)>,
    /// The number of frames that were sent, according to the End control event. Set only in a run's last
    /// batch.
    pub frames_sent: Option<u32>,
}

impl Frames {
    /// The most frames in a batch.
    pub const MAX_FRAMES: usize = 128;

    /// The frames, by rising number.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Appends a frame and its slices.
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

    /// Returns the slices of one of this batch's frames.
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
        while let Some((is_in_all_inputs, parts)) =
            next_frame(inputs, &mut from_ns, |frames: &Self| &frames.frames, |frame| frame.time_ns.start)
        {
            let Some((_, first, _)) = parts.clone().next() else { break };
            let complete = is_in_all_inputs && parts.clone().all(|(_, frame, _)| frame.complete);
            let slices = parts.flat_map(|(frames, frame, _)| frames.slices_of(frame)).cloned();
            self.push(first.number, first.time_ns.clone(), complete, slices);
        }
        let pieces = inputs.iter().flat_map(SpliceInput::pieces::<Self>);
        for (frames, _) in pieces.filter(|(_, wanted)| wanted.end == i64::MAX) {
            self.strays.extend_from_slice(&frames.strays);
            self.frames_sent = self.frames_sent.max(frames.frames_sent);
        }
    }
}
