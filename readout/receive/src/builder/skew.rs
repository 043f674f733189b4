//! Notices links whose frame counters are apart. It is never put right here: only the user knows the offset.
//!
//! A link that starts late, loses frames or is read late differs from the others at one end, or for a moment.
//! One whose counter is apart differs by as much at its first frame as at its newest, and goes on doing so.

use readout_api::link_alarm::{MIN_SKEW_FRAMES, Skew};

use super::link::Link;

/// Like [`MIN_SKEW_FRAMES`], for links that have sent a whole run.
const LEAST_FRAMES_OF_WHOLE_RUN: u64 = 3;
/// While data flows, the difference must stay as it is over so many looks.
const STEADY_LOOKS: u32 = 2;

/// What earlier looks saw of one link.
#[derive(Clone, Copy, Default)]
pub struct Watch {
    newest: u64,
    ahead: i64,
    steady_looks: u32,
    is_told: bool,
}

/// When a look is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Look {
    Flowing,
    /// With whether the links have sent End.
    AtEnd(bool),
}

/// Compares each link with the first, and gives `tell` those that are newly found to be apart. At the end, a
/// link that has much less of the run than another is no measure for the rest.
pub fn find<S>(links: &mut [Link<S>], look: Look, mut tell: impl FnMut(Skew)) {
    let frames = |link: &Link<S>| link.span().filter(|_| link.member).map(|span| span.end() - span.start());
    let most = links.iter().filter_map(frames).max().unwrap_or(0);
    let least = if look == Look::Flowing { 0 } else { most - most / 8 };
    let Some(index) = links.iter().position(|link| frames(link) >= Some(least)) else { return };
    let has_others = links.iter().filter(|link| link.member).count() > 2;
    let (earlier, rest) = links.split_at_mut(index);
    let Some((reference, later)) = rest.split_first_mut() else { return };
    let Some(theirs) = reference.span() else { return };
    let others = earlier.iter_mut().chain(later).filter(|link| link.member);
    let counting = others.filter_map(|link| Some((link.span()?, link)));
    let has_advanced = std::mem::replace(&mut reference.watch.newest, *theirs.end()) < *theirs.end();
    for (own, link) in counting {
        let at_first = own.start().wrapping_sub(*theirs.start()) as i64;
        let ahead = own.end().wrapping_sub(*theirs.end()) as i64;
        let is_near =
            |other: i64| ahead.abs_diff(other) <= (MIN_SKEW_FRAMES / 2).max(ahead.unsigned_abs() / 8);
        let before = link.watch;
        let is_steady = has_advanced && before.newest < *own.end() && is_near(before.ahead);
        let steady_looks = if is_steady { before.steady_looks + 1 } else { 0 };
        let least = at_first.unsigned_abs().min(ahead.unsigned_abs());
        let is_wide = at_first.signum() == ahead.signum() && least >= MIN_SKEW_FRAMES;
        let is_apart = match look {
            Look::Flowing => is_wide && steady_looks >= STEADY_LOOKS,
            Look::AtEnd(true) if at_first == ahead => least >= LEAST_FRAMES_OF_WHOLE_RUN,
            Look::AtEnd(_) => is_wide && is_near(at_first),
        };
        link.watch = Watch { newest: *own.end(), ahead, steady_looks, is_told: before.is_told || is_apart };
        if is_apart && !before.is_told {
            let reference = (reference.key.id, *theirs.start());
            tell(Skew { link: (link.key.id, *own.start()), reference, now_ahead: ahead, has_others });
        }
    }
}
