//! Frames, built from every link.

use std::ops::Range;

use readout_runtime::{Batch, Bytes};
use readout_wire::slice::TimeSlice;
use readout_wire::{ByteOrder, Words};

use crate::builder::Stray;
use crate::notice::{FileId, Place};

/// A time slice that has been checked and kept, big-endian.
#[derive(Clone)]
pub(crate) struct Slice {
    pub bytes: Bytes,
    /// The order that its hit words were taken to be in.
    pub hit_order: ByteOrder,
    pub payload_words: u32,
    /// The file and the byte offset, if it came from one.
    pub origin: Option<(FileId, u64)>,
}

impl Slice {
    #[inline]
    pub fn view(&self) -> TimeSlice<'_> {
        TimeSlice::parse(Words::new(&self.bytes, ByteOrder::Big)).expect("it was checked on arrival")
    }

    /// Where its word `index` is, for a message.
    pub fn place(&self, index: usize) -> Place {
        match self.origin {
            Some((file, offset)) => Place::File(file, offset + 4 * index as u64),
            None => Place::Frame(self.view().link(), self.view().frame()),
        }
    }
}

/// One frame. Frames that were lost altogether are simply absent.
#[derive(Clone, Debug)]
pub struct Frame {
    /// Counted from the start of the run.
    pub number: u64,
    /// The time that it covers, since the start of the run.
    pub time_ns: Range<i64>,
    /// Whether every link's slice is here.
    pub complete: bool,
    pub(crate) slices: Range<usize>,
}

/// A run of frames, in order.
pub struct Frames {
    pub(crate) frames: Vec<Frame>,
    pub(crate) slices: Vec<Slice>,
    /// Slices that are in no frame, for the recorder.
    pub(crate) strays: Vec<(Stray, Slice)>,
    /// In a run's last batch, the frames that End says were sent.
    pub(crate) sent: Option<u32>,
}

impl Frames {
    /// The name of this kind of data.
    pub const NAME: &str = "frames";

    /// The most frames in a batch.
    pub(crate) const MAX_FRAMES: usize = 128;

    /// The frames.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub(crate) fn push(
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

    pub(crate) fn slices_of(&self, frame: &Frame) -> &[Slice] {
        &self.slices[frame.slices.clone()]
    }
}

impl Default for Frames {
    fn default() -> Self {
        let (frames, slices) =
            (Vec::with_capacity(Self::MAX_FRAMES), Vec::with_capacity(4 * Self::MAX_FRAMES));
        Self { frames, slices, strays: Vec::with_capacity(Self::MAX_FRAMES), sent: None }
    }
}

impl Batch for Frames {
    fn clear(&mut self) {
        self.frames.clear();
        self.slices.clear();
        self.strays.clear();
        self.sent = None;
    }

    fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.strays.is_empty()
    }
}
