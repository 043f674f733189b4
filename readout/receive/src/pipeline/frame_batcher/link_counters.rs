//! The counters of the slices and the payload words that each link has put into frames.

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
    pending_slices: u64,
    pending_words: u64,
}

/// The counters of the first `2 * MAX_LINKS` links that have been seen.
#[derive(Default)]
pub struct LinkCounters(Vec<LinkTotals>);

impl LinkCounters {
    /// Counts a slice in its link's pending totals, which [`Self::publish`] adds to the counters. The
    /// counters are registered on the link's first slice.
    #[inline]
    pub fn count(&mut self, slice: &Slice, context: &Context) {
        let link = slice.view().link();
        let words = slice.view().payload_words() as u64;
        if let Some(totals) = self.0.iter_mut().find(|totals| totals.link == link) {
            totals.pending_slices += 1;
            totals.pending_words += words;
        } else if self.0.len() < 2 * MAX_LINKS {
            let label = format!("{}-{}", link.roc, link.mask);
            self.0.push(LinkTotals {
                link,
                slices: context.counter(counters::LINKS_SLICES.member(&label)),
                words: context.counter(counters::LINKS_WORDS.member(&label)),
                pending_slices: 1,
                pending_words: words,
            });
        }
    }

    /// Adds the pending amounts to the counters.
    pub fn publish(&mut self) {
        for totals in &mut self.0 {
            totals.slices.add(std::mem::take(&mut totals.pending_slices));
            totals.words.add(std::mem::take(&mut totals.pending_words));
        }
    }
}
