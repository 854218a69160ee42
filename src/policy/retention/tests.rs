use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::tz::TimeZone;
use proptest::prelude::*;

use super::*;
use crate::model::Status::{Damaged, Failed, Pending, Successful, Suspect};
use crate::model::{DatedBy, Imported, Sha256, SnapshotInfo, StoreName};

const NOW: i64 = 1000;

fn copies(list: impl IntoIterator<Item = (i64, Status)>) -> Vec<Record> {
    let copy = |(second, status)| {
        let name = format!("job-node-{second}").parse().unwrap();
        Record::new(name, StoreName::local(), status, SnapshotInfo::default())
    };
    list.into_iter().map(copy).collect()
}

fn going(copies: &[Record], keep: usize, just_taken: Option<&SnapshotName>) -> Vec<i64> {
    plan(copies, &Keep::from_count(keep), Timestamp::from_second(NOW).unwrap(), just_taken)
        .into_iter()
        .filter(|(_, reason)| !reason.stays())
        .map(|(copy, _)| copy.name.taken().as_second())
        .collect()
}

#[test]
fn the_oldest_go_even_when_the_number_gains_a_digit() {
    let copies = copies([98, 100, 99].map(|second| (second, Successful)));
    assert_eq!(going(&copies, 2, None), [98]);
    assert!(going(&copies, 0, None).is_empty());
}

#[test]
fn an_import_does_not_take_the_place_of_the_oldest() {
    let mut copies = copies([1, 2, 3, 4].map(|second| (second, Successful)));
    for (revision, copy) in (1..=3).zip(&mut copies) {
        copy.info.revision = Some(revision);
    }
    copies[3].info.imported = Some(Imported {
        from: "/old.db".to_owned(),
        dated_by: DatedBy::FileTime,
        date: None,
        revision: 1,
        contents_sha256: Sha256::of(&[]),
    });
    let periods = vec![(Period::Month, 12)];
    let keep = Keep::Rules(Rules { last: 1, periods, within: None, zone: TimeZone::UTC });
    let plan = plan(&copies, &keep, Timestamp::from_second(NOW).unwrap(), None);
    let stays = |second| plan.iter().any(|(it, why)| **it == copies[second] && why.stays());
    assert_eq!([0, 1, 2].map(stays), [true, false, true]);
}

#[test]
fn only_good_snapshots_count() {
    let copies = copies([
        (1, Damaged),
        (2, Successful),
        (3, Suspect),
        (4, Suspect),
        (5, Damaged),
        (6, Failed),
        (7, Pending),
        (NOW + 1, Successful),
    ]);
    assert_eq!(going(&copies, 1, None), [3, 1]);
}

#[test]
fn the_snapshot_just_taken_stays_even_if_it_looks_old() {
    let copies = copies([1, 2, 3].map(|second| (second, Successful)));
    assert_eq!(going(&copies, 1, Some(&copies[0].name)), [2]);
}

proptest! {
    #[test]
    fn exactly_the_newest_good_ones_of_the_past_are_counted(
        list in prop::collection::btree_map(
            0..2 * NOW,
            prop::sample::select(vec![Successful, Suspect, Damaged, Failed, Pending]),
            0..40,
        ),
        keep in 1..8usize,
    ) {
        let going = going(&copies(list.clone()), keep, None);
        let good = list.range(..=NOW).rev().filter(|(_, status)| **status == Successful);
        for (rank, (second, _)) in good.enumerate() {
            prop_assert_eq!(going.contains(second), rank >= keep);
        }
        prop_assert!(going.iter().all(|second| *second <= NOW));
    }
}

fn berlin() -> TimeZone {
    TimeZone::get("Europe/Berlin").unwrap()
}

fn calendar(last: usize, counts: [usize; 4], within: u64) -> Option<Keep> {
    let periods = Period::ALL.into_iter().zip(counts).collect();
    Keep::from_rules(last, periods, Some(Duration::from_secs(within)), berlin())
}

/// Newest first.
fn staying(seconds: impl IntoIterator<Item = i64>, keep: &Keep) -> Vec<i64> {
    let copies = copies(seconds.into_iter().map(|second| (second, Successful)));
    let plan = plan(&copies, keep, Timestamp::MAX, None).into_iter();
    plan.filter(|(_, why)| why.stays()).map(|(copy, _)| copy.name.taken().as_second()).collect()
}

fn every_half_hour(from: &str, count: i64) -> impl Iterator<Item = i64> {
    let start = from.parse::<Timestamp>().unwrap().as_second();
    (0..count).map(move |step| start + step * 1800)
}

fn shown(seconds: &[i64]) -> Vec<String> {
    seconds.iter().map(|second| Timestamp::from_second(*second).unwrap().to_string()).collect()
}

#[test]
fn periods_follow_the_jobs_clock_through_its_changes() {
    let spring = every_half_hour("2027-03-26T00:00:00Z", 170);
    assert_eq!(
        shown(&staying(spring, &calendar(0, [0, 3, 0, 0], 0).unwrap())),
        ["2027-03-29T12:30:00Z", "2027-03-28T21:30:00Z", "2027-03-27T22:30:00Z"]
    );
    let repeated_hour = every_half_hour("2027-10-30T23:00:00Z", 7);
    assert_eq!(
        shown(&staying(repeated_hour, &calendar(0, [3, 0, 0, 0], 0).unwrap())),
        ["2027-10-31T02:00:00Z", "2027-10-31T01:30:00Z", "2027-10-31T00:30:00Z"]
    );
    // The week from Monday the 28th spans two months and two years.
    let new_year = every_half_hour("2026-12-20T00:00:00Z", 48 * 14);
    assert_eq!(
        shown(&staying(new_year, &calendar(0, [0, 0, 2, 2], 0).unwrap())),
        ["2027-01-02T23:30:00Z", "2026-12-31T22:30:00Z", "2026-12-27T22:30:00Z"]
    );
}

#[test]
fn within_counts_from_the_newest_however_long_ago_that_was() {
    assert_eq!(staying([10, 50, 70, 100], &calendar(0, [0; 4], 40).unwrap()), [100, 70]);
    assert_eq!(calendar(0, [0; 4], 0), None);
}

fn any_keep() -> impl Strategy<Value = Keep> {
    let within = prop_oneof![Just(0), 1..400_000u64];
    (0..4usize, prop::array::uniform4(0..5usize), within)
        .prop_filter_map("keeps nothing", |(last, counts, within)| calendar(last, counts, within))
}

/// From minutes to weeks apart.
fn any_history() -> impl Strategy<Value = Vec<i64>> {
    let gap = prop_oneof![1..3000i64, 1..100_000i64, 1..2_000_000i64];
    prop::collection::vec(gap, 1..60).prop_map(|gaps| {
        let sum = |at: &mut i64, gap| Some(std::mem::replace(at, *at + gap));
        gaps.into_iter().scan(1_800_000_000, sum).collect()
    })
}

proptest! {
    #[test]
    fn the_rules_keep_what_grouping_by_the_printed_date_keeps(history in any_history(), keep in any_keep()) {
        let Keep::Rules(rules) = &keep else { unreachable!() };
        let newest = *history.last().unwrap();
        let mut expected: BTreeSet<_> = history.iter().rev().take(rules.last).copied().collect();
        let span = i64::try_from(rules.within.unwrap_or_default().as_secs()).unwrap();
        expected.extend(history.iter().filter(|second| newest - **second < span));
        for (period, count) in &rules.periods {
            let format = ["%F %H %z", "%F", "%G %V", "%Y %m"][*period as usize];
            let label = |second: i64| Timestamp::from_second(second).unwrap().to_zoned_datetime(berlin()).strftime(format).to_string();
            let groups: BTreeMap<_, _> = history.iter().map(|second| (label(*second), *second)).collect();
            let newest_of_each: BTreeSet<_> = groups.into_values().collect();
            expected.extend(newest_of_each.iter().rev().take(*count));
            expected.extend((newest_of_each.len() < *count).then_some(history[0]));
        }
        prop_assert!(expected.contains(&newest));
        prop_assert_eq!(staying(history, &keep), expected.into_iter().rev().collect::<Vec<_>>());
    }

    /// Otherwise what a store has just pruned would be uploaded again.
    #[test]
    fn pruning_after_each_run_keeps_the_same_as_pruning_once(history in any_history(), keep in any_keep()) {
        let step = |kept: Vec<i64>, new: &i64| staying(kept.into_iter().chain([*new]), &keep);
        prop_assert_eq!(history.iter().fold(Vec::new(), step), staying(history.clone(), &keep));
    }

    #[test]
    fn a_pin_saves_its_snapshot_and_costs_no_other(history in any_history(), keep in any_keep(), pinned: prop::sample::Index) {
        let mut copies = copies(history.iter().map(|second| (*second, Successful)));
        pinned.get_mut(&mut copies).pinned = true;
        let unpinned = staying(history, &keep);
        for (copy, reason) in plan(&copies, &keep, Timestamp::MAX, None) {
            prop_assert_eq!(reason.stays(), copy.pinned || unpinned.contains(&copy.name.taken().as_second()));
        }
    }
}
