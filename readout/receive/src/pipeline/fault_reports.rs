//! Counts and reports the frame builder's alarms, and the slices that it sets aside.

use readout_api::link_alarm::Alarm;
use readout_api::notice_queue::NoticeKind;
use readout_api::{Context, Share, counters};
use readout_data::StrayReason;
use readout_runtime::Counter;
use readout_wire::Damage;
use readout_wire::udp_reassembly::Losses;

use super::{FRAME_NUMBER_WORD, FrameOutlet, Pipeline};

/// The counters of what the pipeline ignores, sets aside or raises an alarm about.
pub struct FaultCounters {
    pub strangers: Counter,
    pub flagged: Counter,
    pub other_events: Counter,
    repeated_segments: Counter,
    incomplete_records: Counter,
    repeated: Counter,
    late: Counter,
    conflicting: Counter,
    surplus: Counter,
    unbuilt: Counter,
    foreign: Counter,
    alarms: Counter,
    links_apart: Counter,
    absences: Counter,
}

impl FaultCounters {
    pub fn new(share: Share, context: &Context) -> Self {
        Self {
            strangers: context.counter(counters::IGNORED_STRANGER_NOISE),
            flagged: context.counter(counters::SLICES_FLAGGED),
            other_events: context.counter(counters::IGNORED_OTHER_EVENTS),
            repeated_segments: context.counter(counters::UDP_REPEATED_SEGMENTS),
            incomplete_records: context.counter(counters::UDP_INCOMPLETE_RECORDS),
            repeated: context.counter(counters::SLICES_REPEATED),
            late: context.counter(counters::SLICES_LATE),
            conflicting: context.counter(counters::SLICES_CONFLICTING),
            surplus: context.counter(counters::SLICES_SURPLUS),
            unbuilt: context.counter(counters::SLICES_UNBUILT),
            foreign: if share.longest_gap() > 0 {
                context.counter(counters::SLICES_FOREIGN)
            } else {
                Counter::default()
            },
            alarms: context.counter(counters::LINK_CHANGES),
            links_apart: context.counter(counters::LINKS_APART),
            absences: context.counter(counters::LINK_ABSENCES),
        }
    }
}

impl Pipeline {
    /// Counts the repeated segments and the incomplete records that were found in a packet capture.
    pub fn add_losses(&self, losses: Losses) {
        self.counters.repeated_segments.add(losses.repeated_segments);
        self.counters.incomplete_records.add(losses.incomplete_records);
    }

    /// Takes the alarms and the set-aside slices out of the builder, and reports them.
    #[cold]
    pub(super) fn report_faults(&mut self, out: FrameOutlet<'_, '_>) {
        self.report_alarms();
        self.report_strays(out);
    }

    /// Counts and reports each alarm. The builder numbers only this appliance's frames, so its numbers
    /// (ranks) are first converted to real frame numbers.
    fn report_alarms(&mut self) {
        let context = &self.context;
        let counters = &self.counters;
        for mut alarm in self.builder.alarms.drain(..) {
            let share = self.batcher.share;
            match &mut alarm {
                Alarm::GivenUp(_, rank) | Alarm::Restarted(_, rank) | Alarm::Returned(_, rank) => {
                    *rank = share.frame(*rank);
                }
                Alarm::Joined(_, rank) => {
                    *rank = share.frame(*rank);
                    counters.absences.add(1);
                    self.batcher.stop_repeating(|repeated| matches!(repeated, Alarm::Fewer { .. }));
                }
                Alarm::Apart(skew) => {
                    // When an operator stops a run, every link is cut at the same frame number as sent,
                    // before `frame_offset` is added. In a recording, the links' last frames therefore differ
                    // by their offsets, which is no fault.
                    let offset_difference =
                        self.numbering.offset(skew.link.0) - self.numbering.offset(skew.reference.0);
                    if self.is_recorded_run && skew.now_ahead == offset_difference {
                        continue;
                    }
                    skew.link.1 = share.frame(skew.link.1);
                    skew.reference.1 = share.frame(skew.reference.1);
                    counters.links_apart.add(1);
                    self.batcher.repeat_in_later_runs(alarm, &counters.links_apart);
                }
                Alarm::Fewer { .. } => {
                    counters.absences.add(1);
                    self.batcher.repeat_in_later_runs(alarm, &counters.absences);
                }
                Alarm::Absent { .. } => {}
            }
            counters.alarms.add(1);
            context.queue_notice(NoticeKind::Alarm(alarm, self.batcher.run), 1);
        }
    }

    /// Counts and reports each set-aside slice, and passes it on for the recorder unless it is a repeat.
    fn report_strays(&mut self, out: FrameOutlet<'_, '_>) {
        let strays = self.builder.account.strays.iter_mut().map(|(_, slice)| slice);
        self.hit_order_detector.correct(strays, &mut self.pool);
        let context = &self.context;
        let counters = &self.counters;
        for (reason, slice) in self.builder.account.strays.drain(..) {
            let count_fault =
                |counter| context.count_fault(counter, 1, NoticeKind::Stray(reason, slice.location(0)));
            match reason {
                StrayReason::Repeated => counters.repeated.add(1),
                StrayReason::Late => count_fault(&counters.late),
                StrayReason::Conflicting => count_fault(&counters.conflicting),
                StrayReason::Surplus => count_fault(&counters.surplus),
                StrayReason::Unbuilt => count_fault(&counters.unbuilt),
                StrayReason::Foreign => count_fault(&counters.foreign),
                StrayReason::Wild => {
                    self.pool.count_damage(Damage::Wild, slice.location(FRAME_NUMBER_WORD), None)
                }
                StrayReason::Mistimed => {}
            }
            if reason != StrayReason::Repeated && self.batcher.is_wanted() {
                self.batcher.push_stray(out, reason, slice);
            }
        }
    }
}
