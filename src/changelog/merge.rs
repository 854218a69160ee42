//! Which segments to merge. No I/O happens here.
//!
//! Segments that begin in the same period become one, when the log has passed the period's end. The
//! periods are first those of the `merge` setting, and then the hours. Only the log's own times count.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Overlap, SegmentName, parts};

/// The longest period.
pub const HOUR: Duration = Duration::from_hours(1);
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
    /// No segment will begin before this.
    pub complete_until: Timestamp,
}

impl Levels {
    /// Puts each of one timeline's `segments` whose period is over into one merge, oldest first. A
    /// merge with one part has nothing to do. Those that overlap stay apart, as the sign of a rollback.
    pub fn plan(self, segments: &BTreeMap<SegmentName, u64>) -> Vec<Merge> {
        let outer = parts::without_parts(segments.keys());
        let overlaps = Overlap::find(&outer).into_iter();
        let overlapping: BTreeSet<_> = overlaps.flat_map(|overlap| overlap.segments).collect();
        let mut merges = Vec::<Merge>::new();
        for name in outer.iter().filter(|name| name.after < name.end && !overlapping.contains(name))
        {
            let (Some(period), size) = (self.period_of(name), segments[name]) else { continue };
            if let Some(merge) = merges.last_mut()
                && self.period_of(&merge.name) == Some(period)
                && merge.size + size <= MAX_SIZE
                && let Some(joined) = merge.name.join(name)
            {
                (merge.name, merge.size) = (joined, merge.size + size);
                merge.parts.push(*name);
            } else {
                merges.push(Merge { name: *name, parts: vec![*name], size });
            }
        }
        merges
    }

    /// The end of the longest period that the segment begins in and that is over, in microseconds.
    fn period_of(self, name: &SegmentName) -> Option<u128> {
        let microseconds = |at: Timestamp| u128::from(at.as_microsecond().unsigned_abs());
        let (begin, hour, first) =
            (microseconds(name.after.at), HOUR.as_micros(), self.first.as_micros());
        let start = begin - begin % hour;
        let ends = [start + hour, begin - (begin - start) % first + first];
        ends.into_iter().find(|end| *end <= microseconds(self.complete_until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changelog::tests::{names, position};

    fn merged(segments: &[SegmentName], size: u64, until: u64) -> Vec<SegmentName> {
        let levels = Levels { first: Duration::from_mins(5), complete_until: position(until).at };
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
            for merge in (Levels { first: Duration::from_mins(5), complete_until }).plan(&segments)
            {
                written += segments.insert(merge.name, merge.size).map_or(merge.size, |_| 0);
            }
            assert!(segments.len() <= 150);
        }
        assert!(written <= 2 * 3 * 24 * 360);
    }
}
