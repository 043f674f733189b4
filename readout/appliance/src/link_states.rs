//! Judges each link from its recent counts, for the page and for the alarm about a missing link.

use std::collections::BTreeSet;
use std::time::Duration;

use readout_api::counters::{self, CounterName};
use readout_api::frame_building_settings::LinkList;
use readout_wire::FRAME_NS;
use serde::{Deserialize, Serialize};

use crate::config::Actor;
use crate::recent_counts::{RATE_TIME, RecentCounts};
use crate::totals::Totals;

/// A link or a source is silent once it has sent nothing for this long.
const SILENCE: Duration = Duration::from_secs(2);
/// A link is losing if less than this fraction of the frames have its slice.
pub(crate) const MIN_SHARE: f64 = 0.999;

/// What a link is doing, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    /// It sends nothing.
    Silent,
    /// Some frames lack its slice.
    Losing,
    /// It sends, but an operator has stopped the run.
    NotInRun,
    /// Its slice is in every frame.
    Good,
}

/// One link of a source.
#[derive(Serialize, Deserialize)]
pub struct LinkStatus {
    /// The name of the source that receives the link.
    pub source: String,
    /// The link, as `ROC-MASK`.
    pub link: String,
    /// What the link is doing.
    pub state: LinkState,
    /// The fraction of the recent frames that have the link's slice. `None` if there were no frames.
    pub share: Option<f64>,
    /// The recent rate of hit words.
    pub words_hz: Option<f64>,
    /// The frames that have lacked the link's slice since the session was opened.
    pub missing_frames: u64,
}

impl LinkStatus {
    /// Sorts the worst link first.
    pub(crate) fn rank(&self) -> (LinkState, Option<u32>) {
        let share = self.share.filter(|_| self.state == LinkState::Losing);
        (self.state, share.map(|share| (1e6 * share) as u32))
    }
}

/// Returns how long `source` must have had no data to be silent. That includes the time in which a load
/// balancer sends the frames to other appliances.
pub(crate) fn silence_of(source: &Actor) -> Duration {
    let framing = source.plan.framing.clone().unwrap_or_default();
    let frames = framing.share.unwrap_or_default().longest_gap();
    SILENCE + Duration::from_nanos(frames.saturating_mul(framing.frame_ns.unwrap_or(FRAME_NS).into()))
}

/// Returns each link that has sent to `source`, or that its `links` names.
pub(crate) fn links_of(source: &Actor, totals: &Totals, recent: &RecentCounts) -> Vec<LinkStatus> {
    let name = &source.name;
    let mut links: BTreeSet<_> = totals.labels(name, counters::LINKS_SLICES).map(str::to_owned).collect();
    if let Some(LinkList::Named(named)) = source.plan.framing.as_ref().and_then(|it| it.links.as_ref()) {
        links.extend(named.iter().map(|link| format!("{}-{}", link.id().roc, link.id().mask)));
    }
    let rise = |span, counter: CounterName<'_>| recent.rise(span, |totals| totals.of(name, counter));
    let silence = silence_of(source);
    let expected = rise(RATE_TIME, counters::FRAMES_EXPECTED);
    // The counters are not all read at one instant, so a share can be slightly under 1 with nothing lost.
    let has_losses = rise(RATE_TIME, counters::FRAMES_PARTIAL) + rise(RATE_TIME, counters::FRAMES_LOST) > 0;
    let judge = |link: String| {
        let slices = counters::LINKS_SLICES.member(&link);
        let share = (expected > 0).then(|| (rise(RATE_TIME, slices) as f64 / expected as f64).min(1.0));
        let is_discarded = |span| rise(span, counters::LINKS_BETWEEN_RUNS.member(&link)) > 0;
        let state = if is_discarded(silence) && rise(Duration::ZERO, slices) == 0 {
            LinkState::NotInRun
        } else if rise(silence, slices) == 0 {
            LinkState::Silent
        } else if has_losses && share.is_some_and(|share| share < MIN_SHARE) {
            LinkState::Losing
        } else {
            LinkState::Good
        };
        let incomplete = totals.of(name, counters::FRAMES_PARTIAL) + totals.of(name, counters::FRAMES_LOST);
        let missing = totals.of(name, counters::FRAMES_EXPECTED).saturating_sub(totals.of(name, slices));
        LinkStatus {
            source: name.clone(),
            state,
            share,
            words_hz: recent.rate(|totals| totals.of(name, counters::LINKS_WORDS.member(&link))),
            missing_frames: missing.min(incomplete),
            link,
        }
    };
    links.into_iter().map(judge).collect()
}
