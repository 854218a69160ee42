//! The time that one snapshot of a job in cluster scope stands for.

use std::time::Duration;

use jiff::Timestamp;

use crate::policy::schedule::Schedule;

/// For the followers, once their jitter has passed.
const HEAD_START: Duration = Duration::from_secs(2);
pub(super) const MAX_POLL: Duration = Duration::from_secs(5);

/// One scheduled time of a job in cluster scope, for which only one node takes a snapshot.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    /// When the next begins. It names this one, on every node alike.
    pub(super) end: Timestamp,
    /// The schedule's pace, which shortens every wait on a tight one.
    pub(super) gap: Duration,
    pub(super) leader_waits_until: Timestamp,
}

impl Slot {
    /// The slot that `now` lies in. By `all_due`, every node has found it due.
    pub fn new(schedule: &Schedule, all_due: Timestamp, now: Timestamp) -> Option<Self> {
        let end = schedule.next_slot(now)?;
        let gap = schedule.gap_after(end);
        let leader_waits_until = all_due.checked_add(HEAD_START.min(gap / 4)).ok()?;
        Some(Self { end, gap, leader_waits_until })
    }

    /// A slot for a snapshot that is wanted outside the schedule, perhaps by every node.
    pub fn at_once() -> Self {
        Self { end: Timestamp::MAX, gap: MAX_POLL * 8, leader_waits_until: Timestamp::UNIX_EPOCH }
    }
}
