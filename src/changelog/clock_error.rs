//! Timelines whose times are not to be trusted, since the clock was wrong. No I/O happens here.

use jiff::{SignedDuration, Timestamp};

use super::{Coverage, TimelineCoverage};

/// Clocks of different machines may differ by this much without either being wrong.
const SKEW: SignedDuration = SignedDuration::from_mins(1);

/// A timeline ends at a later time than a clock showed afterwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClockError {
    /// The timeline's last time.
    from: Timestamp,
    /// The time that the clock showed afterwards.
    back_to: Timestamp,
}

impl ClockError {
    /// Whether the clock jumped ahead between two records, and so never showed the times between.
    pub fn explains(self, (before, after): (Timestamp, Timestamp)) -> bool {
        after > self.back_to
            && before < self.from
            && before.duration_until(after) >= self.back_to.duration_until(self.from)
    }
}

impl Coverage {
    /// The errors that a jump ahead in `timeline` may have made, or have corrected. The evidence is a
    /// timeline of the same node that begins before an earlier one ends, or this machine's clock.
    pub fn clock_errors(&self, timeline: &TimelineCoverage, now: Timestamp) -> Vec<ClockError> {
        let error_after = |timeline: &TimelineCoverage| {
            let back_to = self.set_back_after(timeline)?.info.began.at;
            Some(ClockError { from: timeline.end().at, back_to })
        };
        let from = timeline.end().at;
        let is_still_ahead = now.duration_until(from) > SKEW;
        let made =
            error_after(timeline).or(is_still_ahead.then_some(ClockError { from, back_to: now }));
        // Such as after a boot with a slow clock, until it is set. Any idle spell would pass for a small one.
        let is_just_before = |earlier: &&TimelineCoverage| {
            self.set_back_after(earlier).is_some_and(|next| next.info.id == timeline.info.id)
        };
        let corrected = self.timelines.iter().filter(is_just_before).filter_map(error_after);
        made.into_iter()
            .chain(corrected.filter(|it| it.back_to.duration_until(it.from) > SKEW))
            .collect()
    }

    /// The same node's later timeline that begins earliest, if that is before this one ends.
    pub(super) fn set_back_after(&self, timeline: &TimelineCoverage) -> Option<&TimelineCoverage> {
        let later = std::iter::successors(self.after(timeline), |next| self.after(next));
        let earliest = later.take(self.timelines.len()).min_by_key(|next| next.info.began.at);
        earliest.filter(|next| next.info.began.at < timeline.end().at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pause_as_long_as_the_error_was_a_jump() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let error = ClockError { from: at(9000), back_to: at(5000) };
        assert!(error.explains((at(4990), at(8995))));
        assert!(!error.explains((at(5500), at(5600))), "the daemon was restarted");
        assert!(!error.explains((at(0), at(4500))), "it was away, long before");
        assert!(!error.explains((at(9500), at(20_000))), "it was away, long after");
    }
}
