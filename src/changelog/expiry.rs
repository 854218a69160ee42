//! Which segments no kept snapshot needs. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::coverage::position_of;
use super::{
    Coverage, FailedRange, Listing, LogPosition, Overlap, SegmentName, Timeline, TimelineCoverage,
    TimelineId,
};
use crate::lineage::Viewpoint;
use crate::model::{Origin, Owner, Pin, PinState, Record, SnapshotName, Status};

/// What decides which segments stay in one store.
pub struct Policy<'a> {
    pub viewpoint: Viewpoint<'a>,
    /// This node's own log.
    pub local: &'a Listing,
    /// The timeline that is being written. Its first snapshot may be on its way.
    pub current: Option<TimelineId>,
    pub window: Duration,
    pub now: Timestamp,
    /// How much older than they are the clock may make the segments look.
    pub clock_error: Duration,
    pub pins: &'a BTreeMap<SnapshotName, Pin>,
    /// Whether a store has yet to get it from here.
    pub is_pending: &'a (dyn Fn(&SegmentName) -> bool + Sync),
}

/// What can go from one store.
#[derive(Debug, Default)]
pub struct Expired {
    /// Oldest first, so that deleting them one by one leaves the newest whole.
    pub segments: Vec<SegmentName>,
    /// The marks of failed ranges that are then left without a segment.
    pub failed_ranges: Vec<FailedRange>,
    pub timelines: Vec<TimelineId>,
}

impl Policy<'_> {
    /// `coverage` is of `listing` alone.
    pub fn expired(&self, listing: &Listing, coverage: &Coverage) -> Expired {
        let mut segments = self.expired_segments(coverage);
        segments.retain(|name| listing.segments.contains_key(name));
        self.spare_overlaps(listing, &mut segments);
        let going: BTreeSet<_> = segments.iter().collect();
        let staying: BTreeSet<_> = listing
            .names()
            .filter(|name| !going.contains(name))
            .map(|name| name.timeline)
            .collect();
        let is_spent = |timeline: &&Timeline| {
            let is_emptied = going.iter().any(|name| name.timeline == timeline.id);
            // Otherwise its first segment may be on its way.
            let is_ours_alone = timeline.node_name == *self.viewpoint.node
                && (std::ptr::eq(listing, self.local)
                    || !self.local.timelines.contains_key(&timeline.id));
            !staying.contains(&timeline.id)
                && listing.covered.iter().all(|folder| folder.timeline != timeline.id)
                && self.current != Some(timeline.id)
                && (is_emptied || is_ours_alone)
        };
        let is_moot = |failed_range: &&FailedRange| {
            let mut holders = listing.names().filter(|name| failed_range.concerns(name)).peekable();
            holders.peek().is_some() && holders.all(|name| going.contains(name))
        };
        let spent = listing.timelines_of(self.viewpoint.cluster).filter(is_spent);
        Expired {
            timelines: spent.map(|timeline| timeline.id).collect(),
            failed_ranges: listing.failed_ranges.iter().filter(is_moot).copied().collect(),
            segments,
        }
    }

    /// Only the segments that overlap show that a timeline has two records, so they stay as long as
    /// any later one does. The current timeline ends if its two records may differ.
    fn spare_overlaps(&self, listing: &Listing, going: &mut Vec<SegmentName>) {
        let horizon = self.now.checked_sub(self.window).unwrap_or(Timestamp::MIN);
        for id in going.iter().map(|name| name.timeline).collect::<BTreeSet<_>>() {
            if listing.segments_of(id).count()
                == going.iter().filter(|name| name.timeline == id).count()
            {
                continue;
            }
            let known: BTreeSet<_> =
                listing.segments_of(id).chain(self.local.segments_of(id)).collect();
            let matters = |overlap: &Overlap| {
                self.current != Some(id)
                    || overlap.segments.iter().any(|name| name.end.at >= horizon)
            };
            if let Some(first) = Overlap::find(known).into_iter().find(matters) {
                going.retain(|name| name.timeline != id || *name < first.segments[0]);
            }
        }
    }

    fn expired_segments(&self, coverage: &Coverage) -> Vec<SegmentName> {
        // A second instance on this node has the same name, and a log of its own.
        let is_own = |timeline: &&TimelineCoverage| {
            timeline.info.node_name == *self.viewpoint.node
                && (self.local.timelines.contains_key(&timeline.info.id)
                    || coverage.owner(timeline) == Some(Owner::ThisCluster))
        };
        let (own, others): (Vec<_>, Vec<_>) = coverage.timelines.iter().partition(is_own);
        // Counted from the newest record, so that an outage empties nothing.
        let newest =
            own.iter().map(|timeline| timeline.end().at).max().unwrap_or(self.now).min(self.now);
        let reach = self.window.saturating_add(self.clock_error);
        let horizon = |from: Timestamp| from.checked_sub(reach).unwrap_or(Timestamp::MIN);
        let own =
            own.into_iter().map(|timeline| (timeline, self.expired_in(timeline, horizon(newest))));
        // A retired node prunes nothing any more. A log that may be another cluster's stays.
        let is_dead = |timeline: &&TimelineCoverage| {
            timeline.bases.is_empty()
                && timeline.end().at < horizon(self.now)
                && coverage
                    .histories_of(timeline)
                    .all(|covered| covered.owner == Owner::ThisCluster)
        };
        let dead = others
            .into_iter()
            .filter(is_dead)
            .map(|timeline| (timeline, timeline.segments.clone()));
        let unless_held = |(timeline, mut names): (&TimelineCoverage, Vec<SegmentName>)| {
            for (after, until) in held(self.pins, coverage, timeline) {
                names.retain(|name| name.end.revision <= after || name.after.revision >= until);
            }
            names
        };
        own.chain(dead).flat_map(unless_held).collect()
    }

    fn expired_in(&self, timeline: &TimelineCoverage, horizon: Timestamp) -> Vec<SegmentName> {
        let is_current = self.current == Some(timeline.info.id);
        let first = first_base(timeline, horizon, self.window);
        let is_needed = |name: &SegmentName| match first {
            _ if timeline.end().at < horizon => false,
            Some(base) => name.end.revision > base.revision || name.end.at >= base.at,
            None => is_current && name.end.at >= horizon,
        };
        let stays = |name: &&SegmentName| {
            is_needed(name)
                || (name.end.at >= horizon && (self.is_pending)(name))
                || (is_current && name.end == timeline.end())
        };
        timeline.segments.iter().take_while(|name| !stays(name)).copied().collect()
    }
}

/// The revisions that lead from a snapshot with an automatic pin to the break after it.
fn held(
    pins: &BTreeMap<SnapshotName, Pin>,
    coverage: &Coverage,
    timeline: &TimelineCoverage,
) -> Vec<(u64, u64)> {
    let mut held = Vec::new();
    for all_snapshots in coverage.histories_of(timeline).map(|covered| &covered.all_snapshots) {
        for (number, (name, revision)) in all_snapshots.iter().enumerate() {
            let pin = pins.get(name).filter(|pin| pin.holds() && pin.suspected_loss.is_some());
            let Some(pin) = pin else { continue };
            let next =
                all_snapshots[number..].iter().map(|(_, next)| *next).find(|next| next > revision);
            let until = match (pin.at, next) {
                (Some(at), _) if at.keys_gone_by.is_some() => at.keys_gone_by,
                (_, None) => Some(u64::MAX),
                (None, next) if pin.state == PinState::Alarm => next,
                // The history has gone on after all.
                _ => None,
            };
            held.extend(until.map(|until| (*revision, until)));
        }
    }
    held
}

/// What is missing in the middle of a timeline though retention would keep it, as the segments that
/// would fill it. Retention leaves holes of its own behind a pin. `coverage` is of one store.
pub fn holes(
    coverage: &Coverage,
    pins: &BTreeMap<SnapshotName, Pin>,
    window: Duration,
    now: Timestamp,
) -> Vec<SegmentName> {
    let newest =
        coverage.timelines.iter().map(|timeline| timeline.end().at).fold(Timestamp::MIN, Ord::max);
    let horizon = newest.min(now).checked_sub(window).unwrap_or(Timestamp::MIN);
    let mut holes = Vec::new();
    for timeline in &coverage.timelines {
        let base = first_base(timeline, horizon, window).filter(|_| timeline.end().at >= horizon);
        let mut kept = held(pins, coverage, timeline);
        kept.extend(base.map(|base| (base.revision, u64::MAX)));
        let is_kept =
            |revision| kept.iter().any(|(after, until)| (after + 1..*until).contains(&revision));
        for pair in timeline.contiguous.windows(2).filter(|pair| is_kept(pair[1].0.revision)) {
            let (after, end) = (pair[0].1, pair[1].0);
            let before = timeline.segments.iter().find(|name| name.end == after);
            let next = timeline.segments.iter().find(|name| name.after == end);
            // Once encryption is on, what is not encrypted is no longer uploaded.
            let before =
                before.filter(|it| it.is_encrypted || next.is_some_and(|it| !it.is_encrypted));
            holes.extend(before.map(|before| SegmentName { after, end, ..*before }));
        }
    }
    holes
}

/// The window's first moment is restored from the last good snapshot before it. One that is kept
/// from long ago, such as a pinned one, does not hold the log, or that would grow for ever.
fn first_base(
    timeline: &TimelineCoverage,
    horizon: Timestamp,
    window: Duration,
) -> Option<LogPosition> {
    let is_good = |base: &&Record| base.status == Status::Successful;
    let is_routine = |base: &&Record| base.info.origin == Origin::Job && !base.pinned;
    // On a schedule that is slower than the window, these two are all that it has.
    let good = || timeline.bases.iter().rev().filter(is_good);
    let newest: Vec<_> = good().filter(is_routine).take(2).chain(good().take(1)).collect();
    // By the log's own clock, since the snapshot may be from a node whose clock is wrong.
    let time = |base: &Record| timeline.time_of(base);
    let is_near = |base: &Record| {
        time(base).duration_until(horizon).try_into().is_ok_and(|before: Duration| before <= window)
    };
    let counts = |base: &&Record| time(base) > horizon || is_near(base) || newest.contains(base);
    let bases = || timeline.bases.iter().filter(counts);
    let before = bases().filter(is_good).rfind(|base| time(base) <= horizon);
    before
        .or_else(|| bases().next())
        .map(|base| LogPosition { at: time(base), ..position_of(base) })
}
