//! Which segments to merge. No I/O happens here.
//!
//! Segments that begin in the same period become one, when the log has passed the period's end. The
//! periods are first those of the `merge` setting, and then the hours. Only the log's own times count.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Overlap, SegmentName, parts};

/// The period of the last level, and so the limit of the `merge` setting.
pub const LONGEST_PERIOD: Duration = Duration::from_hours(1);
/// The first release holds 16 segments in memory at a time, and reads none beyond 320 MiB.
const MAX_SIZE: u64 = 128 << 20;

/// A segment to write, and the segments that it replaces.
#[derive(Debug, PartialEq)]
pub struct Merge {
    pub name: SegmentName,
    pub parts: Vec<SegmentName>,
    size: u64,
}

/// How one timeline is merged in one store.
#[derive(Clone, Copy)]
pub struct Levels {
    /// The shorter period.
    pub first: Duration,
    /// Leaves the shorter periods unmerged, for a store that would keep those segments too.
    pub only_hours: bool,
    /// No segment will begin before this.
    pub complete_until: Timestamp,
}

impl Levels {
    pub fn new(first: Duration, complete_until: Timestamp) -> Self {
        Self { first, only_hours: false, complete_until }
    }

    /// Puts each of one timeline's `segments` whose period is over into one merge, oldest first. A
    /// merge with one part has nothing to do. Those that overlap stay apart, as the sign of a rollback.
    pub fn plan(self, segments: &BTreeMap<SegmentName, u64>) -> Vec<Merge> {
        let outer = parts::without_parts(segments.keys());
        let overlaps = Overlap::find(&outer).into_iter();
        let overlapping: BTreeSet<_> = overlaps.flat_map(|overlap| overlap.segments).collect();
        let is_over = |end: &u128| *end <= microseconds(self.complete_until);
        let hour = |name: &SegmentName| Some(period_end(name, LONGEST_PERIOD)).filter(is_over);
        let first =
            |name: &SegmentName| period_end(name, self.first).min(period_end(name, LONGEST_PERIOD));
        let is_due = |name: &SegmentName| {
            hour(name).is_some() || (!self.only_hours && is_over(&first(name)))
        };
        let singles = (outer.into_iter())
            .filter(|name| name.after < name.end && !overlapping.contains(name) && is_due(name))
            .map(|name| Merge { name, parts: vec![name], size: segments[&name] });
        // Always in both steps, so that each store cuts a large hour at the same points.
        join(join(singles, |name| Some(first(name))), hour)
    }
}

fn microseconds(at: Timestamp) -> u128 {
    at.as_microsecond().unsigned_abs().into()
}

/// The end of the period that the segment begins in. Periods are counted from the full hour.
fn period_end(name: &SegmentName, period: Duration) -> u128 {
    let (begin, period) = (microseconds(name.after.at), period.as_micros());
    begin - begin % LONGEST_PERIOD.as_micros() % period + period
}

/// Joins the neighbours that have the same `period`, as far as they fit.
fn join(
    all: impl IntoIterator<Item = Merge>,
    period: impl Fn(&SegmentName) -> Option<u128>,
) -> Vec<Merge> {
    let mut merges = Vec::<Merge>::new();
    for next in all {
        if let Some(merge) = merges.last_mut()
            && period(&next.name).is_some_and(|own| period(&merge.name) == Some(own))
            && merge.size + next.size <= MAX_SIZE
            && let Some(joined) = merge.name.join(&next.name)
        {
            (merge.name, merge.size) = (joined, merge.size + next.size);
            merge.parts.extend(next.parts);
        } else {
            merges.push(next);
        }
    }
    merges
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changelog::tests::{names, position};

    fn merged(segments: &[SegmentName], size: u64, until: u64) -> Vec<SegmentName> {
        let levels = Levels::new(Duration::from_mins(5), position(until).at);
        let merges = levels.plan(&segments.iter().map(|name| (*name, size)).collect());
        merges.iter().filter(|merge| merge.parts.len() > 1).map(|merge| merge.name).collect()
    }

    fn row(from: u64, to: u64) -> Vec<SegmentName> {
        names(&(from..to).step_by(10).map(|after| (after, after + 10)).collect::<Vec<_>>())
    }

    #[test]
    fn past_hours_and_past_periods_of_this_hour_are_merged() {
        assert_eq!(
            merged(&row(5, 7855), 1, 7855),
            names(&[(5, 3605), (3605, 7205), (7205, 7505), (7505, 7805)])
        );
    }

    #[test]
    fn a_merge_stops_at_a_hole_at_a_change_of_encryption_and_at_its_size() {
        let mut segments = [row(0, 100), row(110, 200)].concat();
        segments[16..].iter_mut().for_each(|name| name.is_encrypted = true);
        let mut expected = names(&[(0, 100), (110, 170), (170, 200)]);
        expected[2].is_encrypted = true;
        assert_eq!(merged(&segments, 1, 3600), expected);
        assert_eq!(merged(&row(0, 70), MAX_SIZE / 3, 3600), names(&[(0, 30), (30, 60)]));
    }

    #[test]
    fn a_large_hour_is_cut_between_its_periods() {
        assert_eq!(merged(&row(0, 900), MAX_SIZE / 70, 3600), names(&[(0, 600), (600, 900)]));
    }

    #[test]
    fn two_records_of_a_revision_are_not_merged() {
        let segments = [row(0, 60), names(&[(20, 35)])].concat();
        assert_eq!(merged(&segments, 1, 3600), names(&[(0, 20), (40, 60)]));
    }

    #[test]
    fn three_days_are_never_more_than_150_segments_and_nothing_is_merged_a_third_time() {
        let (mut segments, mut written) = (BTreeMap::new(), 0);
        for minute in 0..3 * 24 * 60 {
            // As a pass does: it deletes the parts of the pass before it, and then merges.
            let outer = parts::without_parts(segments.keys());
            segments.retain(|name, _| outer.contains(name));
            segments.extend(row(minute * 60, minute * 60 + 60).into_iter().map(|name| (name, 1)));
            let complete_until = position(minute * 60 + 60).at;
            for merge in Levels::new(Duration::from_mins(5), complete_until).plan(&segments) {
                written += segments.insert(merge.name, merge.size).map_or(merge.size, |_| 0);
            }
            assert!(segments.len() <= 150);
        }
        assert!(written <= 2 * 3 * 24 * 360);
    }
}
