//! Detects links whose frame counters are offset from one another. The offset is reported but not corrected,
//! because only the user knows its true value.
//!
//! A link that starts late, loses frames or is read late differs from the others only at one end of the run,
//! or only for a moment. A link with an offset counter differs by the same amount at its first frame and at
//! its newest, and the difference persists.

use readout_api::link_alarm::{MIN_SKEW_FRAMES, Skew};

use super::link::{Link, SkewHistory};

/// The smallest offset between frame counters that is reported once the links have sent a whole run and its
/// End event.
const MIN_FRAMES_AFTER_END: u64 = 3;

/// While data flows, an offset between frame counters is reported once it has been steady for this many
/// comparisons in a row.
const STEADY_COMPARISONS: u32 = 2;

/// When the counters are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    WhileFlowing,
    AtRunEnd {
        /// Whether an End has given the number of frames that were sent.
        has_end_count: bool,
    },
}

/// Compares the frame counter of each member link (one that frames wait for) with that of a reference link,
/// and calls `report` for each link that is newly found to be offset.
///
/// While data flows, the reference is the first member link. At the end of a run, it is the first member link
/// that has nearly as many frames as the one with the most.
pub fn find<S>(links: &mut [Link<S>], comparison: Comparison, mut report: impl FnMut(Skew)) {
    let frames = |link: &Link<S>| {
        link.counter.span().filter(|_| link.is_member()).map(|span| span.end() - span.start())
    };
    let most_frames = links.iter().filter_map(frames).max().unwrap_or(0);
    let min_frames = if comparison == Comparison::WhileFlowing { 0 } else { most_frames - most_frames / 8 };
    let Some(index) = links.iter().position(|link| frames(link) >= Some(min_frames)) else { return };
    let has_others = links.iter().filter(|link| link.is_member()).count() > 2;
    let (earlier, rest) = links.split_at_mut(index);
    let Some((reference, later)) = rest.split_first_mut() else { return };
    let Some((reference_first, reference_newest)) = reference.counter.span().map(|span| span.into_inner())
    else {
        return;
    };
    let has_reference_advanced = reference.counter.skew.newest < reference_newest;
    reference.counter.skew.newest = reference_newest;

    for link in earlier.iter_mut().chain(later).filter(|link| link.is_member()) {
        let Some((first, newest)) = link.counter.span().map(|span| span.into_inner()) else { continue };
        let ahead_at_first = first.wrapping_sub(reference_first) as i64;
        let ahead = newest.wrapping_sub(reference_newest) as i64;
        let is_near =
            |other: i64| ahead.abs_diff(other) <= (MIN_SKEW_FRAMES / 2).max(ahead.unsigned_abs() / 8);
        let before = link.counter.skew;
        let is_steady = has_reference_advanced && before.newest < newest && is_near(before.ahead);
        let steady_comparisons = if is_steady { before.steady_comparisons + 1 } else { 0 };
        let difference = ahead_at_first.unsigned_abs().min(ahead.unsigned_abs());
        let is_wide = ahead_at_first.signum() == ahead.signum() && difference >= MIN_SKEW_FRAMES;
        let is_apart = match comparison {
            Comparison::WhileFlowing => is_wide && steady_comparisons >= STEADY_COMPARISONS,
            Comparison::AtRunEnd { has_end_count: true } if ahead_at_first == ahead => {
                difference >= MIN_FRAMES_AFTER_END
            }
            Comparison::AtRunEnd { .. } => is_wide && is_near(ahead_at_first),
        };
        let is_reported = before.is_reported || is_apart;
        link.counter.skew = SkewHistory { newest, ahead, steady_comparisons, is_reported };
        if is_apart && !before.is_reported {
            let reference = (reference.key.id, reference_first);
            report(Skew { link: (link.key.id, first), reference, now_ahead: ahead, has_others });
        }
    }
}
