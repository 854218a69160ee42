//! Records whose figures can be worked out by hand. Times are in minutes.

use std::collections::BTreeSet;

use super::*;
use crate::evidence::{Excerpt, Fact, LogBase, LogSpan, Lookback, SavedCopy, User};
use crate::model::SnapshotName;
use crate::repo::fixtures::offsite;

const DAY: i64 = 24 * 60;

fn at(minute: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + minute * 60).unwrap()
}

fn minutes(count: u64) -> Millis {
    Millis(count * 60_000)
}

fn name(taken: i64) -> SnapshotName {
    format!("hourly-a-{}", at(taken).as_second()).parse().unwrap()
}

fn entry(minute: i64, fact: Fact) -> Entry {
    Entry { at: at(minute), node: "a".parse().unwrap(), user: None, fact }
}

/// A snapshot that the store has from `arrived` on. The next one is overdue after two hours.
fn saved(taken: i64, arrived: i64) -> Entry {
    let copy = SavedCopy {
        snapshot: name(taken),
        store: offsite(),
        taken_at: at(taken),
        revision: Some(100 + taken.unsigned_abs()),
        cluster_id: Some("ab".to_owned()),
        sha256: None,
        suspect: false,
        on_demand: false,
        off_node: true,
        allowed: Some(minutes(120)),
    };
    entry(arrived, Fact::Saved(copy))
}

fn deleted(taken: i64, minute: i64) -> Entry {
    let user = Some(User { name: "root".to_owned(), login: None });
    Entry { user, ..entry(minute, Fact::Deleted { snapshot: name(taken), store: offsite() }) }
}

/// A log that began at minute `began`, and is 6 s behind on average and 11 s at worst.
fn logged(began: i64, from: i64, until: i64) -> Entry {
    let span = LogSpan {
        store: offsite(),
        base: LogBase {
            cluster_id: "ab".to_owned(),
            revision: 100 + began.unsigned_abs(),
            began: at(began),
        },
        from: at(from),
        until: at(until),
        reached: at(until),
        worst: Millis(11_000),
        mean: Millis(6000),
        allowed: minutes(3),
    };
    entry(until, Fact::Logged(span))
}

fn report_with(excerpt: &Excerpt, since: i64, until: i64) -> Report {
    Report::new(excerpt, at(since)..=at(until), at(0)..=at(until))
}

fn report(entries: impl IntoIterator<Item = Entry>, since: i64, until: i64) -> Report {
    report_with(
        &Excerpt { entries: entries.into_iter().collect(), ..Excerpt::default() },
        since,
        until,
    )
}

/// The usual and the worst age, in seconds.
fn ages(report: &Report) -> [Option<u64>; 2] {
    let points = report.recovery_point.as_ref().unwrap();
    [points.usual_seconds, points.worst_seconds].map(|age| Some(age?.0.0 / 1000))
}

fn gaps(report: &Report) -> Vec<(Timestamp, Timestamp)> {
    report.gaps.iter().map(|gap| (gap.from, gap.until)).collect()
}

#[test]
fn a_quarter_of_hourly_snapshots_with_one_outage() {
    let (down, up) = (40 * DAY + 30, 40 * DAY + 390);
    let arrival = |taken| if (down..up).contains(&taken) { up } else { taken + 2 };
    let saves = (0..90 * 24).map(|hour| saved(hour * 60, arrival(hour * 60)));
    let failure = Fact::UploadFailed { store: offsite(), message: "it is down".to_owned() };
    let report = report(saves.chain([entry(down + 31, failure)]), DAY, 90 * DAY);

    // The age runs from 2 to 62 minutes in each hour. The outage raises the median by six seconds.
    assert_eq!(ages(&report), [Some(32 * 60 + 5), Some(390 * 60)]);
    assert_eq!(gaps(&report), [(at(40 * DAY), at(up))]);
    assert_eq!(report.gaps[0].causes, ["a: it is down"]);
    assert_eq!((report.snapshots_saved, report.uploads_failed), (89 * 24, 1));
    assert!(report.warnings.is_empty());
}

#[test]
fn a_log_counts_only_while_its_store_has_a_snapshot_for_it() {
    let whole = [saved(0, 1), logged(0, 0, 600)];
    assert_eq!(ages(&report(whole.clone(), 0, 600)), [Some(6), Some(11)]);

    let broken = [saved(0, 1), logged(0, 0, 100), logged(101, 101, 600), saved(130, 131)];
    let broken = report(broken, 0, 600);
    assert_eq!(
        (ages(&broken), gaps(&broken)),
        ([Some(6), Some(31 * 60)], vec![(at(100), at(131))])
    );

    let emptied = report(whole.into_iter().chain([deleted(0, 500)]), 0, 600);
    assert_eq!((ages(&emptied), gaps(&emptied)), ([Some(6), None], vec![(at(500), at(600))]));
    assert!(!emptied.gaps[0].ended);
}

#[test]
fn one_nodes_log_covers_for_anothers() {
    let entries = [saved(0, 0), logged(0, 0, 100), logged(0, 90, 300), logged(0, 290, 600)];
    assert_eq!(gaps(&report(entries, 0, 600)), []);
}

#[test]
fn deleting_the_newest_snapshot_sets_the_recovery_point_back_unless_the_store_refuses() {
    let entries = [saved(0, 0), saved(100, 100), deleted(100, 110), saved(200, 200)];
    assert_eq!(gaps(&report(entries.clone(), 0, 200)), [(at(0), at(200))]);

    let refusal =
        Fact::NotRemoved { snapshot: name(100), store: offsite(), message: String::new() };
    let refused =
        report(entries.into_iter().chain([Entry { fact: refusal, ..deleted(100, 111) }]), 0, 200);
    assert_eq!((gaps(&refused), refused.manual_acts.len()), (vec![], 2));
}

#[test]
fn the_hours_that_a_node_has_yet_to_send_are_no_gap_but_a_longer_silence_is() {
    let until = |now| {
        let (entries, ends) = ([saved(0, 0)].into(), [("a".parse().unwrap(), at(10))].into());
        report_with(&Excerpt { entries, ends, ..Excerpt::default() }, 0, now)
    };
    assert_eq!((ages(&until(300))[1], gaps(&until(300))), (Some(600), vec![]));
    assert_eq!(gaps(&until(400)), [(at(0), at(400))]);
    assert!(until(400).warnings[0].contains("ends at"));

    let entries = [saved(0, 0), entry(10, Fact::DaemonStopped)].into();
    let stopped =
        Excerpt { entries, ends: [("a".parse().unwrap(), at(10))].into(), ..Excerpt::default() };
    let stopped = report_with(&stopped, 0, 300);
    assert_eq!((gaps(&stopped), stopped.warnings), (vec![(at(0), at(300))], vec![]));
}

#[test]
fn a_damaged_log_counts_again_from_the_next_snapshot_or_its_repair() {
    let damage = Fact::LogDamaged { store: offsite(), segments: 1, until: at(50) };
    let repair = entry(200, Fact::LogRepaired { store: offsite(), segments: 1 });
    for (remedy, until) in [(saved(300, 300), 300), (repair, 200)] {
        let report =
            report([saved(0, 0), logged(0, 0, 600), entry(100, damage.clone()), remedy], 0, 600);
        assert_eq!((gaps(&report), report.problems.len()), (vec![(at(0), at(until))], 1));
    }
}

#[test]
fn a_copy_that_was_only_out_of_sight_counts_again_and_a_deleted_one_does_not() {
    let found = entry(20, Fact::Found { snapshot: name(0), store: offsite() });
    let vanished = entry(10, Fact::Vanished { snapshot: name(0), store: offsite() });
    for (removal, until) in [(vanished, 20), (deleted(0, 10), 100)] {
        let report = report([saved(0, 0), removal, found.clone()], 0, 100);
        assert_eq!(gaps(&report), [(at(10), at(until))]);
    }
}

#[test]
fn a_snapshot_from_a_clock_that_was_ahead_does_not_outlive_its_deletion() {
    let entries = [saved(0, 0), saved(500, 500), deleted(0, 10), deleted(500, 10)];
    assert_eq!(gaps(&report(entries, 0, 600)), [(at(10), at(600))]);
}

#[test]
fn another_schedule_holds_from_the_reload_on() {
    let under = |allowed| {
        let reload = entry(10, Fact::Configured { allowed: minutes(allowed) });
        gaps(&report([saved(0, 0), reload], 0, 100 + i64::from(allowed > 120) * 200)).len()
    };
    assert_eq!([under(30), under(1000)], [1, 0]);
}

#[test]
fn a_copy_has_vanished_only_if_no_node_has_removed_it() {
    let vanished = |taken| entry(200, Fact::Vanished { snapshot: name(taken), store: offsite() });
    let entries = [saved(0, 0), saved(60, 60), deleted(0, 100), vanished(0), vanished(60)];
    assert_eq!(report(entries, 0, 300).problems, [vanished(60)]);
}

#[test]
fn two_clusters_in_one_folder_are_pointed_out_and_a_restore_is_not() {
    let warnings = |ids: &[&str]| {
        let of_cluster = |(taken, id): (i64, &&str)| {
            let Fact::Saved(copy) = saved(taken, taken).fact else { unreachable!() };
            entry(taken, Fact::Saved(SavedCopy { cluster_id: Some((*id).to_owned()), ..copy }))
        };
        report((0..).zip(ids).map(of_cluster), 0, 10).warnings.len()
    };
    assert_eq!([warnings(&["a", "a", "b"]), warnings(&["a", "b", "a"])], [0, 1]);
}

#[test]
fn a_stop_that_is_dated_in_the_future_does_not_end_a_nodes_record() {
    let entries = [saved(0, 0), entry(5000, Fact::DaemonStopped)].into();
    let ends = [("a".parse().unwrap(), at(10))].into();
    assert_eq!(gaps(&report_with(&Excerpt { entries, ends, ..Excerpt::default() }, 0, 300)), []);
}

#[test]
fn the_figures_of_any_period_need_only_what_the_lookback_wants() {
    let damaged = |taken, minute| {
        entry(
            minute,
            Fact::Damaged { snapshot: name(taken), store: offsite(), message: String::new() },
        )
    };
    // A backlog that arrives newest first, and a fall back past a damaged copy to an old one.
    let backlog = [saved(300, 300), saved(240, 301), saved(180, 302)];
    let removals = [damaged(60, 100), deleted(180, 400), deleted(240, 400), deleted(300, 500)];
    let all = [saved(0, 0), saved(60, 60)]
        .into_iter()
        .chain(backlog)
        .chain(removals)
        .collect::<BTreeSet<_>>();
    for (since, until) in (1..12).map(|step| (step * 50, step * 50 + 120)) {
        let mut lookback = Lookback::to(at(since), [name(0), name(60)].into());
        let mut wanted = Vec::new();
        for entry in all.iter().rev().filter(|entry| entry.at <= at(until)) {
            wanted
                .extend((!lookback.is_done_at(entry.at) && lookback.wants(entry)).then_some(entry));
        }
        let [some, whole] = [wanted, all.iter().collect()]
            .map(|entries| report(entries.into_iter().cloned(), since, until));
        assert_eq!((ages(&some), gaps(&some)), (ages(&whole), gaps(&whole)), "since {since}");
    }
}
