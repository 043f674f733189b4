//! The path from scanned bytes to batches of frames, which is the same for links and for files.
//!
//! 1. [`scanner_to_builder`] takes each token from the scanner. It keeps a slice in the [`SlicePool`],
//!    lets [`hit_byte_order`] examine the slice's hit words, and gets its frame from [`frame_numbering`].
//! 2. The [`Builder`] aligns the links' slices into frames.
//! 3. The [`frame_batcher`] collects the frames into batches, and sends them into the graph.
//! 4. [`fault_reports`] counts and reports the slices that are in no frame, and the builder's alarms.
//!
//! A stream may be divided among appliances, each of which gets a [`Share`] of the frames. The builder
//! numbers frames by *rank*: a frame's position within this appliance's share. With no share, the rank is the
//! frame number.

mod fault_reports;
mod frame_batcher;
mod frame_numbering;
mod hit_byte_order;
mod scanner_to_builder;
mod slice_fingerprint;
mod slice_pool;

use std::io;
use std::ops::Range;
use std::time::Instant;

use readout_api::{Context, EndCause, Share};
use readout_data::Slice;
use readout_runtime::{Buffer, BytePool};
use readout_wire::ByteOrder;
use readout_wire::demux_by_sender::Sender;
use readout_wire::slice_scanner::Token;
use readout_wire::time_slice::{LinkId, Status};

use self::fault_reports::FaultCounters;
pub use self::frame_batcher::{Batcher, FrameOutlet};
pub use self::frame_numbering::{FrameNumbering, MIN_FRAME_NS};
pub use self::hit_byte_order::HitOrderDetector;
pub use self::scanner_to_builder::BuilderInput;
use self::scanner_to_builder::RankedSlice;
pub use self::slice_fingerprint::fingerprint;
pub use self::slice_pool::{DataOrigin, PooledRecord, SlicePool, pool_bytes};
use crate::frame_builder::{Builder, ExpectedLinks, Limits, NumberedSlice, Step};

/// The index of the word that holds the frame number in a slice. A message about a wrong frame number or
/// timestamp points to this word.
const FRAME_NUMBER_WORD: usize = 5;

/// The frames that a source wants if it has neither `from_ns` nor `to_ns`.
pub const ALL_FRAMES: Range<u64> = 0..u64::MAX;

/// Turns the scanner's tokens, such as slices and control events, into batches of frames.
pub struct Pipeline {
    pub builder: Builder<Slice>,
    pub batcher: Batcher,
    /// Holds the slices that cannot stay where they were read or received, such as those with swapped words.
    pub pool: SlicePool,
    pub numbering: FrameNumbering,
    /// The numbers of the frames to build. The slices of other frames are skipped, and are not counted.
    pub wanted_frames: Range<u64>,
    /// The byte order of hit words, if the user has given it in the `hit_order` setting.
    hit_order: Option<ByteOrder>,
    hit_order_detector: HitOrderDetector,
    /// Whether a frame that an upstream frame builder marked as incomplete counts as partial here too.
    pub trusts_error_bits: bool,
    /// Whether a run that closes with no End is reported as cut short. False when the appliance itself stops.
    pub expects_end: bool,
    /// Whether the data is from a run that this program recorded.
    pub is_recorded_run: bool,
    /// The number of slices with wrong timestamps since the last slice with a right one. `None` once the
    /// warning about them has been queued.
    mistimed_slices: Option<u32>,
    /// When the source began its current poll of the network. `None` when reading files.
    pub now: Option<Instant>,
    /// The number of slices and control events received so far, not counting slices from unexpected links.
    pub items_received: u64,
    /// The sum of the [`slice_cost`] of the slices received since the source last reset this field.
    pub received_cost: usize,
    /// Whether the aggregated frame that is being read has its error bit set. `None` outside such a frame.
    aggregate_error: Option<bool>,
    /// The link and the frame number of each slice so far in the aggregated frame that is being read.
    aggregate_slices: Vec<(LinkId, u32)>,
    counters: FaultCounters,
    pub context: Context,
}

impl Pipeline {
    pub fn new(
        expected_links: ExpectedLinks,
        limits: Limits,
        numbering: FrameNumbering,
        share: Share,
        hit_order: Option<ByteOrder>,
        context: &Context,
    ) -> io::Result<Self> {
        Ok(Self {
            builder: Builder::new(expected_links, limits),
            batcher: Batcher::new(numbering.frame_ns, share, context),
            pool: SlicePool::new(
                BytePool::without_reserved_hugepages(pool_bytes(limits.buffer_bytes))?,
                context,
            ),
            hit_order_detector: HitOrderDetector::new(
                numbering.frame_ns,
                hit_order.is_some(),
                limits.lead_frames.min(1 << 16),
            ),
            numbering,
            wanted_frames: ALL_FRAMES,
            hit_order,
            trusts_error_bits: true,
            expects_end: true,
            is_recorded_run: false,
            mistimed_slices: Some(0),
            now: None,
            items_received: 0,
            received_cost: 0,
            aggregate_error: None,
            aggregate_slices: Vec::with_capacity(128),
            counters: FaultCounters::new(share, context),
            context: context.clone(),
        })
    }

    /// Forgets all links, before data that is unrelated to the earlier data. No run may be open.
    pub fn reset(&mut self, expected_links: ExpectedLinks, limits: Limits) {
        self.builder = Builder::new(expected_links, limits);
        self.hit_order_detector.forget();
        self.numbering.restart();
        self.leave_aggregate();
    }

    /// Marks the end of the aggregated frame that was being read, if there is one.
    pub fn leave_aggregate(&mut self) {
        self.aggregate_error = None;
        self.aggregate_slices.clear();
    }

    /// Handles a token from the scanner, and feeds any resulting slice, link or control event to the builder.
    #[inline]
    pub fn push_token(
        &mut self,
        out: FrameOutlet<'_, '_>,
        sender: Sender,
        origin: DataOrigin,
        offset: u64,
        token: Token<'_>,
        buffer: Option<&Buffer>,
    ) {
        if let Some(input) = self.read_token(sender, origin, offset, token, buffer) {
            self.feed_builder(out, sender.id, input);
        }
    }

    /// Gives the builder an input from `sender`.
    #[inline(always)]
    pub fn feed_builder(&mut self, out: FrameOutlet<'_, '_>, sender: u64, input: BuilderInput) {
        match input {
            BuilderInput::Slice(RankedSlice { key, rank, fingerprint, is_faulty, slice }) => {
                if !self.builder.has_link(key) {
                    self.prepare_for_new_link(out, key.id.roc, slice.view().status());
                }
                let bytes = slice.bytes.len();
                let slice = NumberedSlice::new(rank, fingerprint, bytes, is_faulty, slice);
                if self.builder.push(sender, key, slice) {
                    self.items_received += 1;
                    self.received_cost += slice_cost(bytes);
                }
            }
            BuilderInput::Link(key) => self.builder.on_listed_link(key),
            BuilderInput::Control(control, roc) => {
                // The builder can handle only one change of run at a time, so an earlier one is finished
                // first.
                if self.builder.has_restart() {
                    self.build_frames(out, usize::MAX);
                }
                self.builder.on_control(sender, control, roc);
                self.items_received += 1;
            }
        }
    }

    /// Closes any run that is over, before a new link's first slice is added. The slice is then not compared
    /// with that run's frame numbers.
    #[cold]
    fn prepare_for_new_link(&mut self, out: FrameOutlet<'_, '_>, roc: u16, status: Status) {
        if self.builder.has_restart() {
            self.build_frames(out, usize::MAX);
        } else if self.builder.new_link_starts_run() {
            self.builder.end_run();
            self.build_frames(out, usize::MAX);
            self.builder.forget_links();
        }
        if self.now.is_some() {
            self.builder.set_declared_links(roc, status.links());
        }
    }

    /// Carries out the builder's steps, until the [`slice_cost`] of the frames has used up `budget`. Returns
    /// true if there is nothing more to build for now, and false if the budget ran out first.
    pub fn build_frames(&mut self, out: FrameOutlet<'_, '_>, mut budget: usize) -> bool {
        if self.hit_order_detector.is_waiting_for_words() && budget < usize::MAX && self.builder.can_wait() {
            return true;
        }
        loop {
            let step = self.builder.step(self.now);
            if let Some(Step::RunStart(number)) = step {
                self.batcher.start_run(out, number);
            }
            if !self.builder.account.strays.is_empty() || !self.builder.alarms.is_empty() {
                self.report_faults(out);
            }
            match step {
                Some(Step::Frame { number, complete }) => {
                    let cost = self.builder.built.iter().map(|slice| slice_cost(slice.bytes.len())).sum();
                    budget = budget.saturating_sub(cost);
                    self.hit_order_detector.correct(&mut self.builder.built, &mut self.pool);
                    self.batcher.push_frame(out, number, complete, &mut self.builder.built);
                }
                Some(Step::RunEnd(sent)) => {
                    if sent.is_some() || self.builder.has_end() {
                        self.context.run_requests.report_end(self.batcher.run, EndCause::EndEvent);
                    } else if self.expects_end {
                        self.batcher.report_missing_end();
                    }
                    self.batcher.end_run_of_links(out, sent);
                }
                Some(Step::RunStart(_) | Step::TakeStrays) => {}
                None => return true,
            }
            if budget == 0 {
                return false;
            }
        }
    }
}

/// Estimates the work of passing on a slice of `bytes`, as its size plus a fixed overhead.
fn slice_cost(bytes: usize) -> usize {
    512 + bytes
}
