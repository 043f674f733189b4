//! The counters of the slices and the payload words that each link has put into frames, and of the slices
//! that it has sent between runs.

use readout_api::{Context, counters};
use readout_data::Slice;
use readout_runtime::Counter;
use readout_wire::time_slice::LinkId;

use crate::frame_builder::MAX_LINKS;

/// One link's counters, and the amounts that have yet to be added to them.
struct LinkTotals {
    link: LinkId,
    slices: Counter,
    words: Counter,
    between_runs: Counter,
    pending_slices: u64,
    pending_words: u64,
}

/// The counters of the first `2 * MAX_LINKS` links that have been seen.
#[derive(Default)]
pub struct LinkCounters(Vec<LinkTotals>);

impl LinkCounters {
    /// Counts a slice in its link's pending totals, which [`Self::publish`] adds to the counters.
    #[inline]
    pub fn count(&mut self, slice: &Slice, context: &Context) {
        if let Some(totals) = self.of(slice.view().link(), context) {
            totals.pending_slices += 1;
            totals.pending_words += slice.view().payload_words() as u64;
        }
    }

    /// Counts a slice that is discarded because an operator has stopped the run.
    pub fn count_between_runs(&mut self, slice: &Slice, context: &Context) {
        if let Some(totals) = self.of(slice.view().link(), context) {
            totals.between_runs.add(1);
        }
    }

    /// Returns a link's totals, and registers its counters on the first call.
    #[inline]
    fn of(&mut self, link: LinkId, context: &Context) -> Option<&mut LinkTotals> {
        let index =
            self.0.iter().position(|totals| totals.link == link).or_else(|| self.add(link, context))?;
        Some(&mut self.0[index])
    }

    #[cold]
    fn add(&mut self, link: LinkId, context: &Context) -> Option<usize> {
        (self.0.len() < 2 * MAX_LINKS).then(|| {
            let label = format!("{}-{}", link.roc, link.mask);
            self.0.push(LinkTotals {
                link,
                slices: context.counter(counters::LINKS_SLICES.member(&label)),
                words: context.counter(counters::LINKS_WORDS.member(&label)),
                between_runs: context.counter(counters::LINKS_BETWEEN_RUNS.member(&label)),
                pending_slices: 0,
                pending_words: 0,
            });
            self.0.len() - 1
        })
    }

    /// Adds the pending amounts to the counters.
    pub fn publish(&mut self) {
        for totals in &mut self.0 {
            totals.slices.add(std::mem::take(&mut totals.pending_slices));
            totals.words.add(std::mem::take(&mut totals.pending_words));
        }
    }
}
