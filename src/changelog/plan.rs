//! Restore plans: how to get from a snapshot to a target. No I/O happens here.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::coverage::{HistoryCoverage, position_of};
use super::{
    Coverage, FailedRange, LogPosition, Overlap, Refusal, SegmentName, TimelineCoverage, TimelineId,
};
use crate::lineage::{HistoryRef, Placement};
use crate::model::{NodeName, Record, Target};

/// A snapshot, and the timeline that leads from it to a revision.
pub struct RestorePlan<'a> {
    pub base: &'a Record,
    /// `None` if the snapshot is the target.
    pub timeline: Option<&'a TimelineCoverage>,
    pub to: u64,
}

impl Coverage {
    /// The plans that reach `revision`, best first. Each node that recorded it gives one.
    pub fn plans_to(&self, revision: u64) -> Result<Vec<RestorePlan<'_>>, Refusal> {
        let target = Target::Revision(revision);
        let history = self.history_with(revision)?;
        let timelines: Vec<_> =
            self.timelines_of(history).filter(|timeline| timeline.spans(target)).collect();
        let snapshots = history.into_iter().flat_map(|history| &self.histories[&history].snapshots);
        let exact = snapshots.rev().find(|copy| copy.info.revision == Some(revision));
        let found = exact
            .map_or_else(|| plans(&timelines, revision), |base| vec![RestorePlan::alone(base)]);
        self.unless_empty(found, target, &timelines)
    }

    /// The plans that reach the history's highest revision in any snapshot or any node's log.
    pub fn plans_to_the_end(&self) -> Result<Vec<RestorePlan<'_>>, Refusal> {
        self.check_undescribed()?;
        let (Some(subject), Some(newest)) = (self.subject, self.newest_snapshot()) else {
            return Err(self.unreachable(Target::End, &[]));
        };
        let covered = &self.histories[&subject];
        let is_unplaced = |timeline: &&TimelineCoverage| timeline.placement.history().is_none();
        // The first release wrote down too little for raft to tell, so then the clocks must.
        let is_of_the_first_release = |timeline: &TimelineCoverage| {
            newest.info.history.is_none() || timeline.info.position.is_none()
        };
        let is_left_over = |timeline: &TimelineCoverage| {
            is_of_the_first_release(timeline) && timeline.end().at < covered.dates.0
        };
        let is_relevant =
            |timeline: &&TimelineCoverage| !is_unplaced(timeline) || !is_left_over(timeline);
        let mut timelines: Vec<_> = self.timelines_of(Some(subject)).filter(is_relevant).collect();
        let is_later_history = |timeline: &&TimelineCoverage| {
            !timeline.placement.allows(subject)
                && self.after(timeline).is_none()
                && ((is_of_the_first_release(timeline) && timeline.end().at > covered.dates.1)
                    || self.goes_back_to(timeline, subject))
        };
        let later: Vec<_> =
            self.timelines.iter().filter(is_unplaced).filter(is_later_history).collect();
        if !self.is_narrowed && !later.is_empty() {
            return Err(self.unreachable(Target::End, &later));
        }
        let end = timelines.iter().map(|timeline| timeline.end().revision).max();
        let known = end.max(newest.info.revision).unwrap_or(0);
        if let Some((revision, snapshot)) = covered.furthest_alias.clone()
            && revision > known
        {
            return Err(Refusal::UncertainEnd { known, revision, snapshot });
        }
        if end <= newest.info.revision {
            return Ok(vec![RestorePlan::alone(newest)]);
        }
        timelines.retain(|timeline| Some(timeline.end().revision) == end);
        self.unless_empty(plans(&timelines, end.unwrap_or(0)), Target::End, &timelines)
    }

    /// The segments that say which revision was current at `time`, one for each node that knows.
    /// The clocks of the timelines that `skipped` that time jumped over it.
    pub fn segments_at(
        &self,
        time: Timestamp,
        skipped: &[TimelineId],
    ) -> Result<Vec<(&TimelineCoverage, SegmentName)>, Refusal> {
        let target = Target::Time(time);
        let is_meant = |timeline: &&TimelineCoverage| {
            !self.is_narrowed
                || self.subject.is_some_and(|subject| timeline.placement.allows(subject))
        };
        let timelines: Vec<_> = self
            .timelines
            .iter()
            .filter(is_meant)
            .filter(|timeline| timeline.spans(target) && !skipped.contains(&timeline.info.id))
            .collect();
        // A clock that was set back reaches this time again, and either reading may be the right one.
        let repeated = timelines.iter().find_map(|timeline| {
            let next = self.set_back_after(timeline).filter(|next| next.info.began.at <= time)?;
            Some([*timeline, next])
        });
        if let Some(both) = repeated.filter(|_| !self.is_narrowed) {
            let timelines = both.map(|timeline| timeline.describe(target)).into();
            return Err(Refusal::Ambiguous { target, timelines });
        }
        let usable =
            |timeline: &&&TimelineCoverage| !self.is_narrowed || !timeline.bases.is_empty();
        let agrees = |a: &TimelineCoverage, b: &TimelineCoverage| {
            a.info.id == b.info.id
                || (a.info.node_name != b.info.node_name
                    && a.placement.history().is_none_or(|history| b.placement.allows(history)))
        };
        if !timelines
            .iter()
            .filter(usable)
            .all(|a| timelines.iter().filter(usable).all(|b| agrees(a, b)))
        {
            let timelines = timelines.iter().map(|timeline| timeline.describe(target)).collect();
            return Err(Refusal::Ambiguous { target, timelines });
        }
        let placed = timelines.iter().filter(|timeline| timeline.placement.history().is_some());
        let found =
            placed.filter_map(|timeline| Some((*timeline, timeline.segment_at(time)?))).collect();
        self.unless_empty(found, target, &timelines)
    }

    /// The plans that reach `revision`, which the segments that cover `time` gave for that time.
    pub fn plans_along<'a>(
        &'a self,
        segments_at: &[(&'a TimelineCoverage, SegmentName)],
        time: Timestamp,
        revision: u64,
    ) -> Result<Vec<RestorePlan<'a>>, Refusal> {
        let timelines: Vec<_> = segments_at.iter().map(|(timeline, _)| *timeline).collect();
        self.unless_empty(plans(&timelines, revision), Target::Time(time), &timelines)
    }

    /// The revision that `plan` reaches, and the last time at which etcd was seen at it.
    pub fn end_of(&self, plan: &RestorePlan<'_>, now: Timestamp) -> LogPosition {
        let timelines = self.timelines.iter().filter(|timeline| timeline.bases.contains(plan.base));
        let ends = timelines.map(TimelineCoverage::end).filter(|end| end.revision == plan.to);
        // Not simply the latest, which a clock that was ahead may have written.
        ends.min_by_key(|end| end.at.duration_until(now).abs()).unwrap_or(position_of(plan.base))
    }

    /// The snapshot most likely to hold `revision` among its own old versions.
    pub fn first_after(&self, revision: u64) -> Option<&Record> {
        let history = self.history_with(revision).ok()?.or(self.subject)?;
        self.histories[&history].snapshots.iter().find(|copy| copy.info.revision >= Some(revision))
    }

    pub(super) fn snapshots(&self) -> impl Iterator<Item = &Record> {
        self.histories.values().flat_map(|covered| &covered.snapshots)
    }

    /// Those that are on the history, or may be.
    fn timelines_of(&self, history: Option<HistoryRef>) -> impl Iterator<Item = &TimelineCoverage> {
        self.timelines.iter().filter(move |timeline| match history {
            Some(history) => timeline.placement.allows(history),
            None => timeline.placement.history().is_none(),
        })
    }

    /// Whether its node came to `timeline` from `history`, by way of timelines without a snapshot.
    fn goes_back_to(&self, timeline: &TimelineCoverage, history: HistoryRef) -> bool {
        let before = |timeline: &&TimelineCoverage| {
            self.timelines.iter().find(|other| timeline.info.comes_after(&other.info))
        };
        let mut chain = std::iter::successors(Some(timeline), before).take(self.timelines.len());
        chain.find_map(|timeline| timeline.placement.history()) == Some(history)
    }

    /// The one history that has had this revision, whether or not it can be restored.
    fn history_with(&self, revision: u64) -> Result<Option<HistoryRef>, Refusal> {
        if self.is_narrowed {
            return Ok(self.subject);
        }
        let target = Target::Revision(revision);
        // A timeline without a snapshot may show that a history got further than its snapshots do.
        let has_it = |(history, covered): &(&HistoryRef, &HistoryCoverage)| {
            let ends = self.timelines_of(Some(**history)).map(|timeline| timeline.end().revision);
            (covered.revisions.0..=ends.fold(covered.revisions.1, u64::max)).contains(&revision)
        };
        let holders: Vec<_> = self.histories.iter().filter(has_it).collect();
        let is_another = |timeline: &&TimelineCoverage| {
            matches!(&timeline.placement, Placement::Perhaps(any) if holders.iter().all(|(history, _)| !any.contains(history)))
                && (timeline.info.began.revision..=timeline.end().revision).contains(&revision)
        };
        let unplaced: Vec<_> = self.timelines.iter().filter(is_another).collect();
        if holders.is_empty() || (holders.len() == 1 && unplaced.is_empty()) {
            return Ok(holders.first().map(|(history, _)| **history));
        }
        let describe = |(_, covered): &(_, &HistoryCoverage)| {
            let base = covered.snapshots.iter().rfind(|base| base.info.revision <= Some(revision));
            let base = base
                .or(covered.snapshots.first())
                .map_or("no snapshot".to_owned(), |base| base.name.to_string());
            format!(
                "revisions {} to {}, with {base}",
                covered.revisions.0.max(1),
                covered.revisions.1
            )
        };
        let timelines = holders
            .iter()
            .map(describe)
            .chain(unplaced.iter().map(|timeline| timeline.describe(target)));
        Err(Refusal::Ambiguous { target, timelines: timelines.collect() })
    }

    fn unless_empty<T>(
        &self,
        found: Vec<T>,
        target: Target,
        timelines: &[&TimelineCoverage],
    ) -> Result<Vec<T>, Refusal> {
        if found.is_empty() { Err(self.unreachable(target, timelines)) } else { Ok(found) }
    }
}

fn plans<'a>(timelines: &[&'a TimelineCoverage], to: u64) -> Vec<RestorePlan<'a>> {
    let plan = |timeline: &&'a TimelineCoverage| {
        let base = timeline.bases.iter().rfind(|base| base.info.revision <= Some(to))?;
        let from = position_of(base).revision;
        let is_whole = |(start, end): &(LogPosition, LogPosition)| {
            start.revision <= from && to <= end.revision
        };
        if from == to {
            return Some(RestorePlan::alone(base));
        }
        timeline.contiguous.iter().any(is_whole).then_some(RestorePlan {
            base,
            timeline: Some(timeline),
            to,
        })
    };
    let mut plans: Vec<_> = timelines.iter().filter_map(plan).collect();
    plans.sort_by_key(RestorePlan::rank);
    plans
}

impl TimelineCoverage {
    /// For a refusal: what it covers, and the snapshot to name in order to get `target` from it.
    fn describe(&self, target: Target) -> String {
        let has_passed = |base: &&Record| match target {
            Target::Revision(revision) => base.info.revision <= Some(revision),
            Target::Time(time) => base.started() <= time,
            Target::End => true,
        };
        let base = self.bases.iter().rfind(has_passed);
        let base = base.map_or("no snapshot".to_owned(), |base| base.name.to_string());
        format!("{} from {} to {}, with {base}", self.info.id, self.start(), self.end())
    }

    /// Cuts the revisions after `from` and up to `to` into ranges of at most `segments` segments.
    pub fn steps(&self, (mut from, to): (u64, u64), segments: usize) -> Vec<(u64, u64)> {
        let names = cover(&self.segments, from, to);
        let ends =
            names.chunks(segments).filter_map(<[_]>::last).map(|name| name.end.revision.min(to));
        ends.map(|end| (std::mem::replace(&mut from, end), end)).collect()
    }

    /// The segment that has the records around `time`.
    pub fn segment_at(&self, time: Timestamp) -> Option<SegmentName> {
        let segments = self.segments.iter().rev();
        // One that was recorded again after a rollback spans a time that it did not see.
        let covering = segments.filter(|name| (name.after.at..=name.end.at).contains(&time));
        covering.min_by_key(|name| (name.end.at == time, name.end.at)).copied()
    }

    pub(super) fn spans(&self, target: Target) -> bool {
        match target {
            Target::Revision(revision) => {
                (self.start().revision + 1..=self.end().revision).contains(&revision)
            }
            Target::Time(time) => (self.start().at..=self.end().at).contains(&time),
            Target::End => true,
        }
    }
}

impl<'a> RestorePlan<'a> {
    fn alone(base: &'a Record) -> Self {
        Self { base, timeline: None, to: position_of(base).revision }
    }

    /// Lower is better.
    fn rank(&self) -> (bool, Reverse<u64>) {
        (self.failed_range().is_some(), Reverse(self.from()))
    }

    /// Among plans that are equally good, puts the node's own log first, which needs no download.
    pub fn prefer_the_log_of(node: &NodeName, plans: &mut [Self]) {
        plans.sort_by_key(|plan| {
            (plan.rank(), plan.timeline.is_some_and(|timeline| timeline.info.node_name != *node))
        });
    }

    pub fn failed_range(&self) -> Option<FailedRange> {
        self.timeline?
            .failed_ranges
            .iter()
            .copied()
            .find(|failed_range| failed_range.touches(self.from(), self.to))
    }

    /// Why the log of this plan may give wrong data, if that is known.
    pub fn flaw(&self) -> Option<String> {
        let twice = |first| {
            format!(
                "the revisions from {first} on were recorded twice, and may differ; the snapshots are still good, and so is the log of a later timeline"
            )
        };
        self.recorded_twice().map(twice).or(self.failed_range().map(|range| range.to_string()))
    }

    /// The first revision up to the target that may have been recorded twice, with other contents.
    /// As in [`Overlap::check_all`], one before the base counts too.
    pub fn recorded_twice(&self) -> Option<u64> {
        let segments = &self.timeline?.segments;
        let found = Overlap::find(segments).into_iter().find(Overlap::may_be_two_records);
        let first = found.map(|at| at.revisions.0 + 1).into_iter();
        first.chain(Overlap::first_out_of_order(segments)).min().filter(|first| *first <= self.to)
    }

    pub fn is_log_encrypted(&self) -> bool {
        let segments =
            self.timeline.map(|timeline| cover(&timeline.segments, self.from(), self.to));
        segments.iter().flatten().any(|name| name.is_encrypted)
    }

    pub fn from(&self) -> u64 {
        position_of(self.base).revision
    }
}

/// Few of `segments`, which are in order, that lead from one revision towards another. They stop at a hole.
pub(super) fn cover(segments: &[SegmentName], mut reached: u64, to: u64) -> Vec<SegmentName> {
    let (mut chosen, mut rest) = (Vec::new(), segments);
    while reached < to {
        let (usable, later) =
            rest.split_at(rest.partition_point(|name| name.after.revision <= reached));
        let furthest = usable.iter().max_by_key(|name| name.end.revision);
        let Some(next) = furthest.filter(|name| name.end.revision > reached) else { break };
        (reached, rest) = (next.end.revision, later);
        chosen.push(*next);
    }
    chosen
}
