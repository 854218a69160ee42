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
            && before.duration_until(after) >= self.back_to.duration_until(self.from)
    }
}

impl Coverage {
    /// The evidence is a later timeline of the same node that begins too early, or this machine's clock.
    pub fn clock_error(&self, timeline: &TimelineCoverage, now: Timestamp) -> Option<ClockError> {
        let from = timeline.end().at;
        let now = Some(now).filter(|now| now.duration_until(from) > SKEW);
        let set_back = self.set_back_after(timeline).map(|next| next.info.began.at);
        Some(ClockError { from, back_to: set_back.or(now)? })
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
    }
}
