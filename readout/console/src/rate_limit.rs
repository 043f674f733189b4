//! The rate limiter for everything that could flood the log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::log_severity::Level;

/// How much may be logged. The unit is the caller's choice: lines or bytes.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// How many units (lines or bytes) may be logged in one burst.
    pub burst: usize,
    /// How many units (lines or bytes) of the allowance are restored, gradually, in each `period`.
    pub refill: usize,
    /// The time in which `refill` units are regained.
    pub period: Duration,
}

impl Limit {
    /// Allows one line, and then none for 60 s.
    pub const ONCE_A_MINUTE: Self = Self { burst: 1, refill: 1, period: Duration::from_secs(60) };

    /// A limit of `burst` lines or bytes in total. The allowance is not restored as time passes.
    pub const fn without_refill(burst: usize) -> Self {
        Self { burst, refill: 0, period: Duration::MAX }
    }
}

/// A token bucket. It starts full, and never allocates.
#[derive(Clone, Debug)]
pub struct RateLimiter {
    limit: Limit,
    /// When units were last taken from the bucket, and how many were left afterwards.
    last_charge: Option<(Instant, f64)>,
}

impl RateLimiter {
    /// [`Self::admits_count`] lets this many first occurrences of a fault be logged. After those, the fault
    /// is logged only when its count doubles.
    pub const FIRST_OCCURRENCES: u64 = 3;

    /// A limiter with its whole burst available.
    pub const fn new(limit: Limit) -> Self {
        Self { limit, last_charge: None }
    }

    /// Returns whether `units` lines or bytes may be logged now, and if so takes them from the bucket.
    pub fn admit(&mut self, units: usize, now: Instant) -> bool {
        let is_admitted = self.available(now) >= units as f64;
        if is_admitted {
            self.charge(units, now);
        }
        is_admitted
    }

    /// Takes `units` from the bucket for text that is logged regardless of the limit. The bucket's content
    /// never falls below zero.
    pub fn charge(&mut self, units: usize, now: Instant) {
        let left = (self.available(now) - units as f64).max(0.0);
        // Never move the time backwards: threads may read the clock in one order and lock in another.
        let time = self.last_charge.map_or(now, |(last, _)| last.max(now));
        self.last_charge = Some((time, left));
    }

    /// Returns whether to log a fault whose counter has risen from `before` to `after`. The first three
    /// occurrences are logged, and after that one each time the count doubles.
    ///
    /// This rule is for hot threads. It reads no clock, and the fault's counter is its only state.
    #[inline]
    pub fn admits_count(before: u64, after: u64) -> bool {
        after > before
            && (before < Self::FIRST_OCCURRENCES
                || (after.ilog2() > before.ilog2() && after > 2 * Self::FIRST_OCCURRENCES))
    }

    fn available(&self, now: Instant) -> f64 {
        let Limit { burst, refill, period } = self.limit;
        let Some((time, left)) = self.last_charge else { return burst as f64 };
        let regained = now.saturating_duration_since(time).div_duration_f64(period) * refill as f64;
        (left + regained).min(burst as f64)
    }

    fn is_full(&self, now: Instant) -> bool {
        self.available(now) >= self.limit.burst as f64
    }
}

/// A [`RateLimiter`] for each kind of line, so that a flood of one kind suppresses no other.
pub struct LimitersByKind {
    limit: Limit,
    max_kinds: usize,
    kinds: BTreeMap<(Level, String), (RateLimiter, Suppressed)>,
}

/// The lines of one kind that were over the limit.
#[derive(Default)]
pub(crate) struct Suppressed {
    pub count: u64,
    pub last_line: String,
}

impl LimitersByKind {
    /// Applies `limit` to each kind of line. Once `max_kinds` kinds have limiters, any further kinds share
    /// one limiter per level, so a flood of warnings still cannot suppress the first error.
    pub fn new(limit: Limit, max_kinds: usize) -> Self {
        Self { limit, max_kinds, kinds: BTreeMap::new() }
    }

    /// Returns whether `line` may be logged now. Lines with the same `level` and `kind` share a limiter.
    pub fn admit(&mut self, level: Level, kind: &str, line: &str, now: Instant) -> bool {
        self.kinds.retain(|_, (limiter, _)| !limiter.is_full(now));
        let mut key = (level, kind.to_owned());
        if self.kinds.len() >= self.max_kinds && !self.kinds.contains_key(&key) {
            key.1.clear();
        }
        let (limiter, suppressed) =
            self.kinds.entry(key).or_insert_with(|| (RateLimiter::new(self.limit), Suppressed::default()));
        let is_admitted = limiter.admit(1, now);
        if !is_admitted {
            suppressed.count += 1;
            line.clone_into(&mut suppressed.last_line);
        }
        is_admitted
    }

    /// Refills every limiter. Returns, for each kind, the lines suppressed since its limiter was last full.
    pub(crate) fn reset(&mut self) -> impl Iterator<Item = (Level, Suppressed)> {
        std::mem::take(&mut self.kinds)
            .into_iter()
            .map(|((level, _), (_, suppressed))| (level, suppressed))
            .filter(|(_, suppressed)| suppressed.count > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_burst_is_followed_by_the_refill_rate_and_idle_time_earns_at_most_one_burst() {
        let start = Instant::now();
        let mut limiter = RateLimiter::new(Limit { burst: 100, refill: 10, period: SECOND });
        let mut admitted = |seconds| (0..1000).filter(|_| limiter.admit(5, start + seconds * SECOND)).count();
        assert_eq!([0, 1, 3, 2, 4, 1000].map(&mut admitted), [20, 2, 4, 0, 2, 20]);
    }

    #[test]
    fn a_charge_beyond_the_balance_leaves_no_debt() {
        let start = Instant::now();
        let mut limiter = RateLimiter::new(Limit { burst: 100, refill: 10, period: SECOND });
        limiter.charge(5000, start);
        assert!(!limiter.admit(1, start));
        assert!(limiter.admit(10, start + SECOND));
    }

    #[test]
    fn refused_lines_do_not_delay_the_next_that_is_admitted() {
        let start = Instant::now();
        let mut limiter = RateLimiter::new(Limit::ONCE_A_MINUTE);
        let admitted: Vec<_> = (0..150).filter(|&second| limiter.admit(1, start + second * SECOND)).collect();
        assert_eq!(admitted, [0, 60, 120]);
    }

    #[test]
    fn the_first_three_faults_are_admitted_and_then_each_doubling() {
        let admitted: Vec<_> =
            (1..100).filter(|&count| RateLimiter::admits_count(count - 1, count)).collect();
        assert_eq!(admitted, [1, 2, 3, 8, 16, 32, 64]);
        assert!(RateLimiter::admits_count(100, 300));
        assert!(!RateLimiter::admits_count(0, 0));
    }

    #[test]
    fn too_many_kinds_suppress_no_error_and_are_forgotten_once_their_limiters_are_full() {
        let start = Instant::now();
        let mut limiters = LimitersByKind::new(Limit::ONCE_A_MINUTE, 10);
        for now in [start, start + 60 * SECOND] {
            let lines = (0..50).map(|number| format!("{now:?} {}", number / 2));
            assert_eq!(lines.filter(|line| limiters.admit(Level::Warning, line, line, now)).count(), 11);
            assert!(limiters.admit(Level::Error, "failed", "failed", now));
        }
    }
}
