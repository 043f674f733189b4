//! Collects a recorded run's slices into the frames that they were recorded in, and adds any late slices.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use readout_api::Context;
use readout_data::Slice;
use readout_files::ReadItem;
use readout_runtime::{Buffer, BytePool};
use readout_wire::Damage;
use readout_wire::control_event::Control;
use readout_wire::slice_scanner::Token;

use crate::pipeline::{
    ALL_FRAMES, Batcher, DataOrigin, FrameNumbering, FrameOutlet, HitOrderDetector, SlicePool,
};

/// While the byte order of a link's hit words is being detected, frames are held back until at most this many
/// more slices have been read.
const MAX_WAIT_SLICES: usize = 2048;

/// A frame whose slices are still being read.
#[derive(Default)]
struct PendingFrame {
    slices: Vec<Slice>,
    /// Whether the frame was recorded as complete, and no damage has been found in it.
    was_complete: bool,
    /// Whether a slice from the files of late slices has been added.
    has_late: bool,
}

/// Takes the place of the frame builder in a replay. It never decides that a slice is lost or late.
pub struct FrameAssembler {
    pool: SlicePool,
    pub batcher: Batcher,
    numbering: FrameNumbering,
    /// The numbers of the frames to send. The slices of other frames are skipped.
    pub wanted_frames: Range<u64>,
    pub hit_order_detector: HitOrderDetector,
    /// The number of links, if known. A frame that late slices bring up to this many slices becomes complete.
    links_per_frame: Option<usize>,
    /// The frames that have not been sent, by number.
    pending: BTreeMap<u64, PendingFrame>,
    /// The frame after the last that was sent.
    next_frame: u64,
    /// Whether the aggregated frame that is being read has its error bit set.
    has_error_bit: bool,
    /// The run number from Prestart.
    run_number: Option<u32>,
    /// The number of frames that were sent, according to the End event.
    pub frames_sent: Option<u32>,
}

impl FrameAssembler {
    pub fn new(
        batcher: Batcher,
        numbering: FrameNumbering,
        wanted_frames: Range<u64>,
        links_per_frame: Option<usize>,
        context: &Context,
    ) -> io::Result<Self> {
        Ok(Self {
            pool: SlicePool::new(BytePool::without_reserved_hugepages(128 << 20)?, context),
            batcher,
            hit_order_detector: HitOrderDetector::new(numbering.frame_ns, true, MAX_WAIT_SLICES),
            numbering,
            wanted_frames,
            links_per_frame,
            pending: BTreeMap::new(),
            next_frame: 0,
            has_error_bit: false,
            run_number: None,
            frames_sent: None,
        })
    }

    /// Handles an item from a raw file or, if `is_late`, from a file of late slices. Returns the frame number
    /// if the item was a valid slice.
    pub fn push_item(
        &mut self,
        origin: DataOrigin,
        item: ReadItem<'_>,
        buffer: Option<&Buffer>,
        is_late: bool,
    ) -> Option<u64> {
        let ReadItem::Token { offset, token, .. } = item else { return None };
        match token {
            Token::Frame(header) => self.has_error_bit = header.error,
            Token::Control(Control::Prestart { run }, _) => self.run_number = Some(run),
            Token::Control(Control::End { frames, .. }, _) if self.wanted_frames == ALL_FRAMES => {
                self.frames_sent = Some(frames)
            }
            Token::Damage(damage) => {
                self.pool.count_damage(damage, origin.at(offset), None);
                if let Some(mut last) = self.pending.last_entry() {
                    last.get_mut().was_complete = false;
                }
            }
            Token::Slice(slice) => {
                let number = self.numbering.with_offset(&slice);
                if number.is_some_and(|number| !self.wanted_frames.contains(&number)) {
                    return number;
                }
                let number = number.filter(|&number| number >= self.next_frame);
                let Some(number) = number.filter(|&number| self.batcher.share.rank(number).is_some()) else {
                    self.pool.count_damage(Damage::Wild, origin.at(offset), None);
                    return None;
                };
                let frame = self.pending.entry(number).or_default();
                // A late slice may duplicate one that its link sent in time. The slice from the raw file is
                // then kept.
                if frame.has_late || is_late {
                    frame.slices.retain(|other| is_late || other.view().link() != slice.link());
                    if frame.slices.iter().any(|other| other.view().link() == slice.link()) {
                        return Some(number);
                    }
                }
                let stored = self.pool.store(&slice, buffer, None, origin, offset);
                self.hit_order_detector.observe(&stored, &self.pool);
                frame.slices.push(stored);
                frame.was_complete |= !is_late && !self.has_error_bit;
                frame.has_late |= is_late;
                return Some(number);
            }
            _ => {}
        }
        None
    }

    /// Passes the pending frames with numbers below `end` to the batcher.
    pub fn send_before(&mut self, out: FrameOutlet<'_, '_>, end: u64) {
        if !self.batcher.has_upstream_run() && (end > 0 || !self.pending.is_empty()) {
            self.batcher.start_run(out, self.run_number);
        }
        while let Some(first) = self.pending.first_entry().filter(|first| *first.key() < end) {
            let (number, mut frame) = first.remove_entry();
            let is_filled =
                frame.has_late && self.links_per_frame.is_some_and(|links| frame.slices.len() >= links);
            frame.slices.sort_by_key(|slice| frame.has_late.then(|| slice.view().link()));
            self.hit_order_detector.correct(&mut frame.slices, &mut self.pool);
            self.batcher.push_frame(
                out,
                self.batcher.share.count_before(number),
                frame.was_complete || is_filled,
                &mut frame.slices,
            );
            self.next_frame = number + 1;
        }
    }
}
