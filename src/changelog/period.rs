//! Which timeline has every revision of a period. No I/O happens here.

use jiff::Timestamp;

use super::coverage::position_of;
use super::{Coverage, LogPosition, RestorePlan, TimelineCoverage};
use crate::lineage::HistoryRef;
use crate::model::Record;

/// The timelines of one history.
pub struct HistoryLog<'a> {
    coverage: &'a Coverage,
    history: HistoryRef,
}

impl Coverage {
    /// The log of the history that `snapshot` is on.
    pub fn log_of(&self, snapshot: &Record) -> Option<HistoryLog<'_>> {
        let (history, _) = self
            .histories
            .iter()
            .find(|(_, covered)| covered.snapshots.iter().any(|copy| copy.is_copy_of(snapshot)))?;
        Some(HistoryLog { coverage: self, history: *history })
    }
}

impl<'a> HistoryLog<'a> {
    pub fn has(&self, timeline: &TimelineCoverage) -> bool {
        timeline.placement.history() == Some(self.history)
    }

    pub fn has_snapshot(&self, snapshot: &Record) -> bool {
        self.coverage.log_of(snapshot).is_some_and(|other| other.history == self.history)
    }

    fn timelines(&self) -> impl Iterator<Item = &'a TimelineCoverage> {
        self.coverage.timelines.iter().filter(|timeline| self.has(timeline))
    }

    pub fn end(&self) -> Option<LogPosition> {
        self.timelines().map(TimelineCoverage::end).max()
    }

    /// The time of `revision`, or up to one segment later.
    pub fn time_of(&self, revision: u64) -> Option<Timestamp> {
        let names = self.timelines().flat_map(|timeline| &timeline.segments);
        names.filter(|name| name.end.revision >= revision).map(|name| name.end.at).min()
    }

    /// The revision at `time`, or up to one segment earlier.
    pub fn revision_before(&self, time: Timestamp) -> Option<u64> {
        let names = self.timelines().flat_map(|timeline| &timeline.segments);
        names.filter(|name| name.end.at <= time).map(|name| name.end.revision).max()
    }

    /// Whether a part of the log that can be restored begins before `revision`.
    pub fn has_a_range_before(&self, revision: u64) -> bool {
        self.timelines()
            .flat_map(TimelineCoverage::ranges)
            .any(|(start, _)| start.revision < revision)
    }

    /// The plans that lead to `until` without a gap, from `since` or as soon after it as any can.
    pub fn plans_across(&self, since: u64, until: u64) -> Vec<RestorePlan<'a>> {
        let plan = |timeline: &'a TimelineCoverage| {
            let (start, _) = (timeline.contiguous.iter())
                .find(|(start, end)| start.revision < until && until <= end.revision)?;
            let is_usable =
                |base: &&Record| (start.revision..until).contains(&position_of(base).revision);
            let bases = || timeline.bases.iter().filter(is_usable);
            let base = bases().rfind(|base| position_of(base).revision <= since);
            Some(RestorePlan {
                base: base.or(bases().next())?,
                timeline: Some(timeline),
                to: until,
            })
        };
        let mut plans: Vec<_> = self.timelines().filter_map(plan).collect();
        let first = plans.iter().map(|plan| plan.from().max(since)).min();
        plans.retain(|plan| Some(plan.from().max(since)) == first);
        plans
    }
}
