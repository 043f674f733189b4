//! Counts and reports what is dropped before it becomes a slice: by the card, the kernel, the receiver and
//! UDP reassembly.

use readout_api::notice_queue::NoticeKind;
use readout_api::{Context, counters};
use readout_net::Drops;
use readout_runtime::Counter;
use readout_wire::udp_reassembly::Losses;

pub struct DropCounters {
    /// The receiver's totals, as they were when last counted.
    counted: Drops,
    kernel: Counter,
    card: Counter,
    fill_ring_empty: Counter,
    bypassed: Counter,
    malformed: Counter,
    refused: Counter,
    evicted: Counter,
    repeated_segments: Counter,
    incomplete_records: Counter,
}

impl DropCounters {
    pub fn new(has_xdp: bool, context: &Context) -> Self {
        let xdp_counter = |name| if has_xdp { context.counter(name) } else { Counter::default() };
        Self {
            counted: Drops::default(),
            kernel: context.counter(counters::KERNEL_DROPS),
            card: xdp_counter(counters::KERNEL_CARD_DROPS),
            fill_ring_empty: xdp_counter(counters::KERNEL_FILL_RING_EMPTY),
            bypassed: context.counter(counters::KERNEL_BYPASSED),
            malformed: context.counter(counters::IGNORED_MALFORMED_PACKETS),
            refused: context.counter(counters::IGNORED_REFUSED),
            evicted: context.counter(counters::IGNORED_EVICTED_CONNECTIONS),
            repeated_segments: context.counter(counters::UDP_REPEATED_SEGMENTS),
            incomplete_records: context.counter(counters::UDP_INCOMPLETE_RECORDS),
        }
    }

    /// Counts the rise in the receiver's totals since the last call, and reassembly's new `losses`.
    pub fn count(&mut self, totals: Drops, losses: Losses, context: &Context) {
        let old = std::mem::replace(&mut self.counted, totals);
        let rise = |count: fn(&Drops) -> u64| count(&totals).saturating_sub(count(&old));
        let card = rise(|drops| drops.card);
        self.card.add(card);
        context.count_fault(&self.kernel, rise(|drops| drops.kernel) + card, NoticeKind::KernelDrops);
        self.fill_ring_empty.add(rise(|drops| drops.fill_ring_empty));
        context.count_fault(&self.bypassed, rise(|drops| drops.bypassed), NoticeKind::Bypassed);
        context.count_fault(&self.malformed, rise(|drops| drops.malformed), NoticeKind::Malformed);
        context.count_fault(
            &self.refused,
            rise(|drops| drops.refused),
            NoticeKind::Refused(totals.last_refused),
        );
        context.count_fault(
            &self.evicted,
            rise(|drops| drops.evicted),
            NoticeKind::Evicted(totals.last_evicted),
        );
        self.repeated_segments.add(losses.repeated_segments);
        self.incomplete_records.add(losses.incomplete_records);
    }
}
