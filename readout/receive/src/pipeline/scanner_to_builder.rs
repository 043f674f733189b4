//! Turns the scanner's tokens into input for the builder: keeps each slice in the pool, and finds its frame.

use readout_api::notice_queue::{DamageHint, NoticeKind};
use readout_data::{Slice, StrayReason};
use readout_runtime::Buffer;
use readout_wire::Damage;
use readout_wire::control_event::Control;
use readout_wire::demux_by_sender::Sender;
use readout_wire::slice_scanner::Token;

use super::{ALL_FRAMES, DataOrigin, FRAME_NUMBER_WORD, MIN_FRAME_NS, Pipeline, fingerprint, slice_cost};
use crate::frame_builder::LinkKey;

/// After this many wrong timestamps in a row, the sender is assumed to use the timestamp field for something
/// else, and a message suggests the `time_from` setting.
const MISTIMED_SLICES_FOR_HINT: u32 = 8;

/// An input for the frame builder. Inputs must reach the builder in the order in which they were sent.
pub enum BuilderInput {
    Slice(RankedSlice),
    /// A link that an upstream builder listed in an aggregated frame, although it had no slice from the link.
    Link(LinkKey),
    /// A control event, and the ROC id of the record that held it.
    Control(Control, Option<u16>),
}

/// A slice that is in the pool, with its link and its frame.
pub struct RankedSlice {
    pub key: LinkKey,
    /// The index of the slice's frame among the frames that this appliance receives.
    pub(super) rank: u64,
    pub(super) fingerprint: u64,
    /// Whether an upstream frame builder marked the slice's frame as incomplete.
    pub(super) is_faulty: bool,
    pub(super) slice: Slice,
}

impl BuilderInput {
    /// If the input is a slice, returns the index of its frame among the frames that this appliance receives.
    pub fn rank(&self) -> Option<u64> {
        if let Self::Slice(slice) = self { Some(slice.rank) } else { None }
    }
}

impl Pipeline {
    /// Handles a token from the scanner. If the token gives an input for the builder, returns that input,
    /// which the caller must pass to [`Self::feed_builder`] in order. `buffer` is where the token was read,
    /// if a slice can stay there.
    #[inline(always)]
    pub fn read_token(
        &mut self,
        sender: Sender,
        origin: DataOrigin,
        offset: u64,
        token: Token<'_>,
        buffer: Option<&Buffer>,
    ) -> Option<BuilderInput> {
        match token {
            Token::Slice(ref slice) => {
                let stored = self.pool.store(slice, buffer, self.hit_order, origin, offset);
                return self.read_slice(stored);
            }
            Token::Legacy(frame) => {
                let stored = self.pool.store_legacy(frame, self.numbering.frame_ns, origin, offset)?;
                return self.read_legacy_slice(sender, stored);
            }
            // An End event counts the frames of the whole run. A count of 0 means that it is unknown.
            Token::Control(Control::End { run, .. }, roc) if self.wanted_frames != ALL_FRAMES => {
                return Some(BuilderInput::Control(Control::End { run, frames: 0 }, roc));
            }
            Token::Control(control, roc) => {
                if let Control::Prestart { .. } = control {
                    self.numbering.restart();
                }
                return Some(BuilderInput::Control(control, roc));
            }
            Token::Frame(header) => {
                self.builder.on_aggregated_frame();
                self.aggregate_error = Some(header.error);
                self.aggregate_slices.clear();
            }
            Token::Handshake(_) if self.now.is_some() => {
                self.builder.on_handshake(sender.id);
                self.leave_aggregate();
            }
            Token::Block(_) | Token::Compressed(..) | Token::Handshake(_) | Token::Preamble => {
                self.leave_aggregate()
            }
            Token::Other => self.counters.other_events.add(1),
            Token::Damage(_) if sender.is_stranger => {
                self.context.count_fault(
                    &self.counters.strangers,
                    1,
                    NoticeKind::Stranger(origin.at(offset)),
                );
            }
            Token::Damage(damage) => {
                self.aggregate_slices.clear();
                self.pool.count_damage(damage, origin.at(offset), None);
            }
        }
        None
    }

    /// Like [`Self::read_token`], for a slice that is already in a pool.
    #[inline(always)]
    pub fn read_slice(&mut self, stored: Slice) -> Option<BuilderInput> {
        let slice = stored.view();
        let is_unnamed = slice.link().roc == 0 && slice.payloads().next().is_none();
        let id = if is_unnamed { LinkKey::UNNAMED } else { slice.link() };
        // Two links in one aggregated frame may have the same id. Their order distinguishes them.
        let twins = self.aggregate_slices.iter().filter(|&&other| other == (id, slice.frame()));
        let twin = twins.count() as u64;
        if self.aggregate_error.is_some() && self.aggregate_slices.len() < self.aggregate_slices.capacity() {
            self.aggregate_slices.push((id, slice.frame()));
        }
        self.rank_slice(LinkKey { id, twin }, stored)
    }

    /// Like [`Self::read_slice`], for a slice that was converted from the legacy VTP format.
    pub fn read_legacy_slice(&mut self, sender: Sender, stored: Slice) -> Option<BuilderInput> {
        // An empty frame in the legacy format names no ROC, so the link is identified by its connection.
        self.rank_slice(LinkKey { twin: sender.id + 1, ..LinkKey::default() }, stored)
    }

    /// Finds a slice's frame. A slice that can be in no frame is set aside at once.
    #[inline(always)]
    fn rank_slice(&mut self, key: LinkKey, stored: Slice) -> Option<BuilderInput> {
        let slice = &stored.view();
        if slice.is_filler() {
            return Some(BuilderInput::Link(key));
        }
        self.counters.flagged.add(slice.status().error().into());
        self.hit_order_detector.observe(&stored, &self.pool);
        let Some(sent) = self.numbering.as_sent(slice) else {
            self.report_mistimed(&stored);
            return self.push_stray(StrayReason::Mistimed, stored);
        };
        self.mistimed_slices = self.mistimed_slices.map(|_| 0);
        let Some(number) = sent.checked_add_signed(self.numbering.offset(slice.link())) else {
            return self.push_stray(StrayReason::Unbuilt, stored);
        };
        if !self.wanted_frames.contains(&number) {
            return None;
        }
        let Some(rank) = self.batcher.share.rank(number) else {
            return self.push_stray(StrayReason::Foreign, stored);
        };
        let is_faulty = self.aggregate_error == Some(true) && self.trusts_error_bits;
        let fingerprint = fingerprint(number, slice.words());
        Some(BuilderInput::Slice(RankedSlice { key, rank, fingerprint, is_faulty, slice: stored }))
    }

    #[cold]
    fn push_stray(&mut self, reason: StrayReason, slice: Slice) -> Option<BuilderInput> {
        self.items_received += 1;
        self.received_cost += slice_cost(slice.bytes.len());
        self.builder.push_stray(reason, slice);
        None
    }

    /// Counts a wrong timestamp as damage. If it would be right for another frame length, the notice gives
    /// that length.
    #[cold]
    fn report_mistimed(&mut self, slice: &Slice) {
        let view = slice.view();
        let implied_ns = view.timestamp_ns().checked_div(view.frame().into());
        let is_frame_length =
            |ns: &u64| ns * u64::from(view.frame()) == view.timestamp_ns() && ns.is_multiple_of(32);
        let frame_ns = implied_ns.filter(|&ns| ns >= MIN_FRAME_NS.into()).filter(is_frame_length);
        self.pool.count_damage(
            Damage::Timestamp,
            slice.location(FRAME_NUMBER_WORD),
            frame_ns.map(DamageHint::FrameLength),
        );
        self.mistimed_slices = self.mistimed_slices.map(|count| count + u32::from(frame_ns.is_none()));
        if self.mistimed_slices.take_if(|count| *count == MISTIMED_SLICES_FOR_HINT).is_some() {
            self.context.queue_notice(NoticeKind::Untimed(view.link()), 1);
        }
    }
}
