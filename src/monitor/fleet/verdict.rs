//! A line for each cluster of one folder. No I/O happens here.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::contents::{Contents, is_good, taken};
use crate::changelog::{self, Coverage, Listing, LogPosition};
use crate::lineage::{Lineage, Viewpoint};
use crate::model::{ClusterName, DrillReport, DrillResult, PinState, Record, SnapshotName};
use crate::settings::Settings;
use crate::store;
use crate::sys::text;

/// A time may be this far ahead of this machine's clock, and still count.
const SKEW: Duration = Duration::from_mins(5);
const NO_SNAPSHOT: &str = "found no good snapshot with a manifest that a run took";

/// What a store holds of one cluster.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// Below the root.
    pub folder: String,
    #[serde(rename = "clusterName")]
    pub name: Option<ClusterName>,
    pub state: State,
    pub snapshot: Option<Snapshot>,
    /// How far a restore gets with the change log.
    pub changelog: Option<LogPosition>,
    pub last_drill: Option<DrillReport>,
    pub alarms: Vec<String>,
    pub error: Option<String>,
}

/// A cluster's newest good snapshot.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: SnapshotName,
    pub created_at: Timestamp,
    pub revision: Option<u64>,
}

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    Alarm,
    Unreadable,
    /// Nothing that can be restored is as new as was asked for.
    Stale,
}

impl Cluster {
    fn empty(folder: &str, state: State) -> Self {
        Self {
            folder: folder.to_owned(),
            name: None,
            state,
            snapshot: None,
            changelog: None,
            last_drill: None,
            alarms: Vec::new(),
            error: None,
        }
    }

    pub(super) fn unreadable(folder: &str, error: &store::Error) -> Self {
        Self { error: Some(error.to_string()), ..Self::empty(folder, State::Unreadable) }
    }
}

pub fn clusters(
    folder: &str,
    contents: &Contents,
    settings: &Settings,
    (max_age, now): (Duration, Timestamp),
) -> Vec<Cluster> {
    let names: BTreeSet<_> =
        contents.records.iter().map(|it| it.info.cluster_name.as_ref()).collect();
    if names.is_empty() {
        let alarms = vec![NO_SNAPSHOT.to_owned()];
        return vec![Cluster { alarms, ..Cluster::empty(folder, State::Stale) }];
    }
    let line = |name: Option<&ClusterName>| {
        let viewpoint = Viewpoint { cluster: name, ..settings.viewpoint() };
        let mut line = Cluster { name: name.cloned(), ..Cluster::empty(folder, State::Ok) };
        line.describe(contents, viewpoint, now);
        let times =
            line.snapshot.iter().map(|it| it.created_at).chain(line.changelog.map(|it| it.at));
        let (past, future): (Vec<_>, Vec<_>) = times.partition(|at| *at <= now + SKEW);
        line.alarms.extend(future.first().map(|at| {
            format!(
                "its backups are dated {}, which is in the future; check its clocks",
                text::time(*at)
            )
        }));
        line.state = match past.into_iter().max() {
            Some(newest) if newest + max_age >= now && line.alarms.is_empty() => State::Ok,
            Some(newest) if newest + max_age >= now => State::Alarm,
            _ => State::Stale,
        };
        line
    };
    names.into_iter().map(line).collect()
}

impl Cluster {
    fn describe(&mut self, contents: &Contents, viewpoint: Viewpoint<'_>, now: Timestamp) {
        let is_ours = |copy: &&Record| copy.info.cluster_name.as_ref() == viewpoint.cluster;
        let records: Vec<_> = contents.records.iter().filter(is_ours).collect();
        let is_own =
            |report: &&DrillReport| report.details.cluster_name.as_ref() == viewpoint.cluster;
        let drills: Vec<_> = contents.drills.iter().filter(is_own).collect();
        self.last_drill = drills.first().copied().cloned();
        let failed = failed_drills(&drills);
        let damaged: Vec<_> = failed
            .iter()
            .filter(|it| it.details.damaged)
            .filter_map(|it| it.details.name())
            .collect();
        self.alarms.extend(failed.iter().map(ToString::to_string));
        self.alarms.extend(pin_alarms(contents, &records));
        let bad = records.iter().filter_map(|copy| Some((&copy.name, copy.message.as_ref()?)));
        self.alarms.extend(bad.map(|(name, why)| format!("{name} is not good: {why}")));

        let lineage = changelog::lineage(&[&contents.log], records.iter().copied(), viewpoint);
        self.alarms.extend(lineage.conflict().map(|(what, _)| what));
        let is_usable = |copy: &Record| is_good(copy) && !damaged.contains(&copy.name);
        let Some(newest) = newest(&lineage, records.iter().copied().filter(|it| is_usable(it)))
        else {
            return self.alarms.push(NO_SNAPSHOT.to_owned());
        };
        self.snapshot = Some(Snapshot {
            name: newest.name.clone(),
            created_at: taken(&newest.name, newest.stored_at),
            revision: newest.info.revision,
        });
        let coverage =
            Coverage::new(&[&contents.log], &records, viewpoint, is_usable).about(newest, false);
        if coverage.timelines.is_empty() && coverage.check_undescribed().is_ok() {
            return;
        }
        match end_of_the_log(&coverage, &contents.log, now) {
            Ok(end) => self.changelog = end,
            Err(why) => self.alarms.push(why),
        }
    }
}

/// How far a restore gets with the log, or why it would be refused.
fn end_of_the_log(
    coverage: &Coverage,
    log: &Listing,
    now: Timestamp,
) -> Result<Option<LogPosition>, String> {
    let plans = coverage.plans_to_the_end().map_err(|refusal| refusal.to_string())?;
    let Some(plan) = plans.first() else { return Ok(None) };
    if let Some(flaw) = plan.flaw() {
        return Err(flaw);
    }
    // A clock that was ahead must not keep a log fresh after its last upload.
    let end = coverage.end_of(plan, now);
    let written = coverage.timelines.iter().filter_map(|it| log.last_written.get(&it.info.id));
    let at = written.max().map_or(end.at, |written| end.at.min(*written));
    Ok(Some(LogPosition { at, ..end }))
}

/// Those that no later drill has made up for, by getting further on that snapshot or a later one
/// of its series.
fn failed_drills<'a>(newest_first: &[&'a DrillReport]) -> Vec<&'a DrillReport> {
    let makes_up = |later: &DrillReport, failed: &DrillReport| {
        let is_no_older = match later.details.name().zip(failed.details.name()) {
            Some((later, failed)) => later.has_same_series(&failed) && later >= failed,
            None => later.details.job == failed.details.job,
        };
        later.result != DrillResult::Failed
            && later.details.gets_past(&failed.details)
            && is_no_older
    };
    let stands = |(place, report): &(usize, &&DrillReport)| {
        report.result == DrillResult::Failed
            && !newest_first[..*place].iter().any(|later| makes_up(later, report))
    };
    newest_first.iter().enumerate().filter(stands).map(|(_, report)| *report).collect()
}

/// The highest revision of the newest history. Among equals, the one that was taken last.
fn newest<'a>(
    lineage: &Lineage<'_>,
    records: impl Iterator<Item = &'a Record>,
) -> Option<&'a Record> {
    records.max_by_key(|copy| (lineage.standing(copy).rank, copy.order()))
}

/// The automatic pins that nobody has looked at. One on a series of no other cluster is shown with each.
fn pin_alarms(contents: &Contents, own: &[&Record]) -> Vec<String> {
    let is_ours = |name: &SnapshotName| {
        let is_its_series = |copy: &Record| copy.name.has_same_series(name);
        own.iter().any(|copy| is_its_series(copy)) || !contents.records.iter().any(is_its_series)
    };
    let alarms =
        contents.pins.iter().filter(|(name, it)| it.state == PinState::Alarm && is_ours(name));
    alarms
        .filter_map(|(name, pin)| {
            Some(format!(
                "{name} is pinned, since {}; `status` on one of its nodes says what to do",
                pin.suspected_loss.as_ref()?
            ))
        })
        .collect()
}
