//! The report in words, which the terminal and the page share.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::evidence::{Drill, Entry, Fact, Millis, Restored};
use crate::model::{DrillResult, SnapshotName, StoreName};
use crate::monitor::report::{Gap, Report, Seconds};
use crate::sys::text;

/// One command enters each store's copies separately, within about this time.
const ONE_COMMAND: Duration = Duration::from_mins(1);

/// A table of the report.
pub struct Section {
    pub title: &'static str,
    pub header: [&'static str; 3],
    pub rows: Vec<[String; 3]>,
}

/// How many snapshots a row names.
#[derive(Clone, Copy)]
pub enum Names {
    Few,
    All,
}

pub fn title(report: &Report) -> String {
    let cluster = report.cluster_name.as_ref().map(|name| format!(" of cluster {name}"));
    let [since, until] = [report.since, report.until].map(text::time);
    let store = report.store.as_ref().map(|name| format!(" in store {name}"));
    let subject: String = cluster.into_iter().chain(store).collect();
    format!("Backups{subject} from {since} to {until}")
}

pub fn overview(report: &Report) -> Vec<String> {
    let mut sentences = match &report.recovery_point {
        None => vec!["No recovery point off the node was measured in this period.".to_owned()],
        Some(points) => vec![
            format!("Usual recovery point off the node: {}.", age(points.usual_seconds)),
            format!("Worst: {}, at {}.", age(points.worst_seconds), text::time(points.worst_at)),
            format!("Measured from {} to {}.", text::time(points.from), text::time(points.until)),
        ],
    };
    let Report { snapshots_saved, runs_failed, uploads_failed, .. } = report;
    sentences.push(format!(
        "Snapshots saved: {snapshots_saved}. Failed runs: {runs_failed}. Failed uploads: {uploads_failed}."
    ));
    sentences
}

pub fn all(report: &Report, names: Names) -> [Section; 5] {
    let events = |entries: &[Entry]| {
        let row = |group: &[Entry]| [text::time(group[0].at), who(&group[0]), what(group, names)];
        groups(entries).map(row).collect()
    };
    let gap = |gap: &Gap| [text::time(gap.from), duration(gap.length()), explain(gap)];
    let pruned = report.pruned.iter();
    let pruned = pruned.map(|it| [it.store.to_string(), it.copies.to_string(), it.rule.clone()]);
    let section = |title, header, rows| Section { title, header, rows };
    [
        section(
            "Gaps in coverage",
            ["From", "Lasted", "What"],
            report.gaps.iter().map(gap).collect(),
        ),
        section("Problems", ["Time", "Noticed by", "What"], events(&report.problems)),
        section("Drills", ["Time", "By", "Result"], events(&report.drills)),
        section("Manual acts", ["Time", "By", "What"], events(&report.manual_acts)),
        section("Pruned", ["Store", "Copies", "Rule"], pruned.collect()),
    ]
}

/// The age of a recovery point.
pub fn age(age: Option<Seconds>) -> String {
    age.map_or("no backup existed".to_owned(), |age| duration(age.0))
}

/// Tenths of a second below a minute, and else the two largest units.
pub fn duration(length: Millis) -> String {
    match length.duration() {
        short if short < Duration::from_mins(1) => format!("{:.1}s", short.as_secs_f64()),
        long => text::roughly(long),
    }
}

pub fn explain(gap: &Gap) -> String {
    let mut parts = vec![format!("worst: {}", age(gap.worst_seconds))];
    parts.extend((!gap.ended).then(|| "it had not ended".to_owned()));
    parts.extend(gap.causes.iter().cloned());
    parts.extend(gap.causes.is_empty().then(|| "no cause is on record".to_owned()));
    parts.join("; ")
}

pub fn who(entry: &Entry) -> String {
    let user = entry.user.as_ref().map_or("daemon".to_owned(), ToString::to_string);
    format!("{user} on {}", entry.node)
}

/// The entries, with those together in which one command did the same to several copies.
pub fn groups(entries: &[Entry]) -> impl Iterator<Item = &[Entry]> {
    entries.chunk_by(|a, b| {
        let alike = on_a_copy(&a.fact).zip(on_a_copy(&b.fact)).is_some_and(|(a, b)| a.0 == b.0);
        alike
            && (&a.node, &a.user) == (&b.node, &b.user)
            && Millis::between(a.at, b.at).duration() <= ONE_COMMAND
    })
}

/// What was done to one copy, as the words before and after the snapshot's name.
fn on_a_copy(fact: &Fact) -> Option<((&str, &str), &SnapshotName, &StoreName)> {
    let words = match fact {
        Fact::Saved(copy) if copy.suspect => ("saved the suspect", "to"),
        Fact::Saved(_) => ("saved", "to"),
        Fact::Pruned { .. } => ("pruned", "from"),
        Fact::Deleted { .. } => ("deleted", "from"),
        Fact::NotRemoved { .. } => ("could not remove", "from"),
        Fact::Vanished { .. } => ("something else removed", "from"),
        Fact::Repaired { .. } => ("repaired", "in"),
        _ => return None,
    };
    fact.copy().map(|(snapshot, store)| (words, snapshot, store))
}

/// Describes one of the [`groups`].
pub fn what(group: &[Entry], names: Names) -> String {
    let copies: Vec<_> = group.iter().filter_map(|entry| on_a_copy(&entry.fact)).collect();
    let Some(((verb, preposition), ..)) = copies.first() else { return single(&group[0].fact) };
    let snapshots: BTreeSet<_> = copies.iter().map(|(_, snapshot, _)| *snapshot).collect();
    let stores: BTreeSet<_> = copies.iter().map(|(.., store)| store.to_string()).collect();
    let shown = match names {
        Names::Few => snapshots.len().min(2),
        Names::All => snapshots.len(),
    };
    let mut list: Vec<_> = snapshots.iter().take(shown).map(ToString::to_string).collect();
    list.extend((shown < snapshots.len()).then(|| format!("and {} more", snapshots.len() - shown)));
    format!("{verb} {} {preposition} {}", list.join(", "), Vec::from_iter(stores).join(", "))
}

fn single(fact: &Fact) -> String {
    match fact {
        Fact::Damaged { snapshot, store, message } => {
            format!("{snapshot} in store {store} is damaged: {message}")
        }
        Fact::LossAcknowledged { snapshot } => format!("acknowledged the loss of {snapshot}"),
        Fact::Undeleted { store, as_of, files } => {
            let (files, time) = (text::count(*files, "file"), text::time(*as_of));
            format!("put back {files} in store {store}, as of {time}")
        }
        Fact::Imported { snapshot } => format!("imported {snapshot}"),
        Fact::Pinned { snapshot } => format!("pinned {snapshot}"),
        Fact::Unpinned { snapshot } => format!("unpinned {snapshot}"),
        Fact::Alarm { snapshot, message } => format!("{snapshot} was pinned, since {message}"),
        Fact::LogBroke { after, cause } => {
            format!("the change log has a hole after {}, since {cause}", text::time(*after))
        }
        Fact::LogCheckFailed { message } => message.clone(),
        Fact::LogDamaged { store, segments, .. } => {
            format!(
                "the change log in store {store} had {}",
                text::count(*segments, "bad or missing segment")
            )
        }
        Fact::LogRepaired { store, segments } => {
            format!("repaired {} in store {store}", text::count(*segments, "segment"))
        }
        Fact::Drilled(drill) => drilled(drill),
        Fact::Restored { what, snapshot, to_revision } => {
            let what = match what {
                Restored::Member => "restored a member",
                Restored::Cluster => "restored the cluster",
                Restored::ControlPlane => "rebuilt the control plane",
            };
            let log = to_revision.map(|end| format!(", with the change log up to revision {end}"));
            format!("{what} from {snapshot}{}", log.unwrap_or_default())
        }
        Fact::RestoreBegun { snapshot } => format!("began to restore the cluster from {snapshot}"),
        Fact::RestoreUndone { snapshot } => format!("undid the restore of {snapshot}"),
        Fact::Recovered { selection, created, overwritten, complete } => format!(
            "recovered {}{}: {created} created, {overwritten} overwritten",
            selection.as_deref().unwrap_or("keys"),
            if *complete { "" } else { " in part" }
        ),
        // The report counts these, and does not list them.
        _ => String::new(),
    }
}

fn drilled(Drill { result, snapshot, store, took, message }: &Drill) -> String {
    let result = match (result, took) {
        (DrillResult::Passed, Some(took)) => format!("passed, restored in {}", duration(*took)),
        (DrillResult::Passed, None) => "passed".to_owned(),
        (DrillResult::NotBooted, _) => "not booted".to_owned(),
        (DrillResult::Failed, _) => "failed".to_owned(),
    };
    let store = store.as_ref().map(|store| format!(" in store {store}")).unwrap_or_default();
    let subject = snapshot.as_ref().map(|snapshot| format!("{snapshot}{store}"));
    [Some(result), subject, message.clone()].into_iter().flatten().collect::<Vec<_>>().join(": ")
}
