//! Restore plans and expiry, on logs with holes and overlaps that no test could wait for.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::expiry::Policy;
use super::plan::cover;
use super::{Cause, Coverage, Listing, LogPosition, SegmentName, Timeline, TimelineId};
use crate::lineage::Viewpoint;
use crate::model::{
    Compression, Fingerprint, JobName, NodeName, Origin, Pin, Position, Record, SnapshotInfo,
    SnapshotName, Status, StoreName,
};

/// One revision a second.
pub(super) fn position(revision: u64) -> LogPosition {
    LogPosition { revision, at: Timestamp::from_second(revision.cast_signed()).unwrap() }
}

/// The segments between each pair of revisions.
pub(super) fn names(spans: &[(u64, u64)]) -> Vec<SegmentName> {
    let name = |(after, end): &(u64, u64)| SegmentName {
        timeline: TimelineId([1; 8]),
        after: position(*after),
        end: position(*end),
        is_encrypted: false,
    };
    spans.iter().map(name).collect()
}

fn node() -> NodeName {
    "cp-1".parse().unwrap()
}

/// Of segments with a first revision and a length.
fn listing(spans: &[(u64, u64)]) -> Listing {
    listing_of(&spans.iter().map(|(after, length)| (*after, after + length)).collect::<Vec<_>>())
}

pub(super) fn listing_of(spans: &[(u64, u64)]) -> Listing {
    let etcd = ("ab".to_owned(), Position::at(1));
    let timeline = Timeline::new(
        TimelineId([1; 8]),
        (node(), None),
        etcd,
        (None, Cause::First),
        position(1).at,
    );
    let mut listing = Listing::default();
    listing.segments.extend(names(spans).into_iter().map(|name| (name, 1)));
    listing.timelines.insert(timeline.id, Ok(timeline));
    listing
}

fn snapshots(revisions: &[u64]) -> Vec<Record> {
    let snapshot = |revision: &u64| {
        let name = SnapshotName::new(
            &JobName::default_job(),
            &node(),
            position(*revision).at,
            Compression::Zip,
        );
        let (origin, cluster_id) = (Origin::Job, Some("ab".to_owned()));
        let info = SnapshotInfo {
            origin,
            cluster_id,
            revision: Some(*revision),
            ..SnapshotInfo::default()
        };
        Record::new(name, StoreName::local(), Status::Successful, info)
    };
    revisions.iter().map(snapshot).collect()
}

fn viewpoint(node: &NodeName) -> Viewpoint<'_> {
    Viewpoint { node, cluster: None, instance: Fingerprint([0; 8]) }
}

fn coverage(listing: &Listing, snapshots: &[Record]) -> Coverage {
    Coverage::new(&[listing], &snapshots.iter().collect::<Vec<_>>(), viewpoint(&node()), |_| true)
}

fn expired(
    listing: &Listing,
    snapshots: &[Record],
    window: Duration,
    now: Timestamp,
) -> Vec<SegmentName> {
    let node = node();
    let policy = Policy {
        viewpoint: viewpoint(&node),
        local: listing,
        current: None,
        window,
        now,
        clock_error: Duration::ZERO,
        pins: &BTreeMap::new(),
        is_pending: &|_| false,
    };
    policy.expired(listing, &coverage(listing, snapshots)).segments
}

#[test]
fn a_plan_reports_revisions_that_were_recorded_twice_before_its_base() {
    let twice = |spans: &[(u64, u64)]| {
        let coverage = coverage(&listing(spans), &snapshots(&[20]));
        coverage.plans_to_the_end().unwrap()[0].recorded_twice()
    };
    assert_eq!(twice(&[(1, 9), (5, 6), (10, 20)]), Some(2));
    assert_eq!(twice(&[(1, 9), (5, 5), (10, 20)]), None);
    assert_eq!(twice(&[(1, 5), (1, 9), (10, 20)]), None);
}

#[test]
fn a_merged_segment_does_not_hide_the_record_that_a_rollback_undid() {
    let mut listing = listing_of(&[(1, 30), (1, 5), (5, 20), (20, 30)]);
    let mut undone = names(&[(5, 25)])[0];
    undone.end.at = position(6).at;
    listing.segments.insert(undone, 1);
    let coverage = coverage(&listing, &snapshots(&[1]));
    assert_eq!(coverage.plans_to_the_end().unwrap()[0].recorded_twice(), Some(20));
}

fn spans() -> impl Strategy<Value = Vec<(u64, u64)>> {
    prop::collection::vec((1..60u64, 0..12u64), 1..20)
}

proptest! {
    #[test]
    fn a_plan_exists_just_when_no_revision_is_missing(
        spans in spans(), bases in prop::collection::vec(1..70u64, 0..4), to in 1..75u64,
    ) {
        let coverage = coverage(&listing(&spans), &snapshots(&bases));
        let has = |revision| spans.iter().any(|(after, length)| *after < revision && revision <= after + length);
        let base = bases.iter().filter(|base| **base <= to).max();
        let plan = coverage.plans_to(to).ok().and_then(|plans| plans.into_iter().next());
        prop_assert_eq!(plan.as_ref().map(super::RestorePlan::from), base.copied().filter(|base| (base + 1..=to).all(has)));
        if let Some((plan, timeline)) = plan.and_then(|plan| Some((plan.from(), plan.timeline?))) {
            let chosen = cover(&timeline.segments, plan, to);
            let follow = |reached: u64, name: &SegmentName| (name.after.revision <= reached).then_some(name.end.revision);
            prop_assert!(chosen.iter().try_fold(plan, follow) >= Some(to));
        }
    }

    #[test]
    fn expiry_keeps_every_point_in_the_window(
        spans in spans(), bases in prop::collection::vec(1..70u64, 0..4), window in 1..80u64,
    ) {
        let (mut listing, snapshots) = (listing(&spans), snapshots(&bases));
        let before = coverage(&listing, &snapshots);
        let (window, now) = (Duration::from_secs(window), position(1000).at);
        let expired = expired(&listing, &snapshots, window, now);
        listing.segments.retain(|name, _| !expired.contains(name));

        let (after, end) = (coverage(&listing, &snapshots), before.timelines[0].end().revision);
        for to in end.saturating_sub(window.as_secs())..=end {
            let base = before.plans_to(to).ok().map(|plans| plans[0].from());
            if base.is_none_or(|base| base + 2 * window.as_secs() >= end) {
                prop_assert_eq!(after.plans_to(to).is_ok(), base.is_some(), "{}", to);
            }
        }
        prop_assert!(!bases.is_empty() || listing.segments.is_empty());
    }
}

#[test]
fn only_a_good_snapshot_near_the_window_holds_the_log() {
    let listing = listing(&(1..100).map(|after| (after, 1)).collect::<Vec<_>>());
    let oldest_kept = |snapshots: &[Record]| {
        let (window, now) = (Duration::from_secs(20), position(100).at);
        expired(&listing, snapshots, window, now).last().map(|name| name.end.revision + 1)
    };
    assert_eq!(oldest_kept(&snapshots(&[5, 90, 95])), Some(90));
    assert_eq!(oldest_kept(&snapshots(&[5, 95])), Some(5));
    let mut with_damage = snapshots(&[65, 75, 90]);
    assert_eq!(oldest_kept(&with_damage), Some(75));
    with_damage[1].status = Status::Damaged;
    assert_eq!(oldest_kept(&with_damage), Some(65));
}

#[test]
fn a_log_without_a_snapshot_stays_if_it_may_be_another_clusters() {
    let mut listing = listing(&[(1, 5)]);
    let timeline = listing.timelines.values_mut().flatten().next().unwrap();
    timeline.node_name = "elsewhere".parse().unwrap();
    let (window, now) = (Duration::from_secs(10), position(1000).at);
    let mut records = snapshots(&[50, 60]);
    records[0].info.node_name = Some(node());
    assert_eq!(expired(&listing, &records[..1], window, now).len(), 1);

    records[0].info.cluster_id = Some("cd".to_owned());
    records[1].info.node_name = Some("elsewhere".parse().unwrap());
    assert_eq!(expired(&listing, &records, window, now), []);
}

#[test]
fn a_snapshot_in_a_hole_does_not_stand_in_for_the_log_before_it() {
    let (listing, window) = (listing(&[(2, 23), (47, 11)]), Duration::from_secs(33));
    assert_eq!(expired(&listing, &snapshots(&[2, 26]), window, position(1000).at), []);
}

#[test]
fn two_records_of_a_revision_stay_as_long_as_the_log_after_them() {
    let listing = listing(&[(1, 9), (10, 2), (10, 4), (12, 1), (14, 5), (19, 5)]);
    let expired = expired(&listing, &snapshots(&[20]), Duration::from_secs(4), position(24).at);
    assert_eq!(expired.iter().map(|name| name.end.revision).collect::<Vec<_>>(), [10]);
}

#[test]
fn a_hole_counts_just_when_retention_would_keep_it() {
    let holes = |listing: &Listing, bases: &[u64]| {
        let coverage = coverage(listing, &snapshots(bases));
        super::expiry::holes(&coverage, &BTreeMap::new(), Duration::from_secs(48), position(100).at)
    };
    let mut listing = listing_of(&[(1, 10), (70, 100)]);
    assert_eq!(holes(&listing, &[5, 90]), names(&[(10, 70)]), "it starts before the window");
    assert_eq!(holes(&listing, &[75, 90]), [], "no snapshot here comes before it");
    assert_eq!(holes(&listing_of(&[(1, 10), (40, 100)]), &[5, 45]), [], "it is outside the window");

    let (last, size) = listing.segments.pop_last().unwrap();
    listing.segments.insert(SegmentName { is_encrypted: true, ..last }, size);
    assert_eq!(holes(&listing, &[5, 90]), [], "encryption was turned on while the store was down");
}

#[test]
fn a_hole_counts_in_what_an_automatic_pin_keeps_but_not_behind_that() {
    let (listing, bases) = (listing_of(&[(1, 10), (15, 22), (70, 100)]), snapshots(&[5, 20, 75]));
    let json = r#"{"version":1,"state":"alarm","changedAt":"2026-01-01T00:00:00Z","upheaval":"x"}"#;
    let pins = BTreeMap::from([(bases[0].name.clone(), Pin::from_json(json.as_bytes()))]);
    let (window, now) = (Duration::from_secs(10), position(100).at);
    let holes = |pins| super::expiry::holes(&coverage(&listing, &bases), pins, window, now);
    assert_eq!(holes(&pins), names(&[(10, 15)]));
}
