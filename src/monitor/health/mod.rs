//! Whether the backups are in order, judged from the index. No I/O happens here.

mod changelog;
mod series;

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

pub use self::changelog::LogHealth;
use self::series::Series;
use crate::changelog::Listing;
use crate::lineage::LiveEtcd;
use crate::model::{DrillReport, JobName, SnapshotName, StoreName};
use crate::repo::IndexState;
use crate::repo::index::{Index, RecordedError, lasting_errors};
use crate::settings::{Job, Settings};

/// A verdict on health, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    Overdue,
    Failing,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Overdue => "overdue",
            Self::Failing => "failing",
        })
    }
}

/// Each store's change log, or why it could not be listed.
pub type Logs = BTreeMap<StoreName, Result<Listing, String>>;

/// What `status` asks for beyond the index. The metrics must do without.
#[derive(Default)]
pub struct Answers {
    pub logs: Logs,
    pub etcd: Option<LiveEtcd>,
}

/// The one verdict behind `status`, `/healthz` and the metrics.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct Report {
    pub healthy: bool,
    pub jobs: Vec<JobHealth>,
    /// The last drill that passed, of any series.
    #[serde(rename = "lastGoodDrill")]
    pub last_good_drill: Option<DrillReport>,
    pub changelog: Option<LogHealth>,
    /// The errors that belong to no job.
    pub errors: Vec<String>,
}

impl Report {
    pub fn new(index: &Index, state: IndexState, settings: &Settings, now: Timestamp) -> Self {
        Self::with_answers(index, state, settings, &Answers::default(), now)
    }

    /// Where a store's change log is given, the planner of `restore` judges it.
    pub fn with_answers(
        index: &Index,
        state: IndexState,
        settings: &Settings,
        answers: &Answers,
        now: Timestamp,
    ) -> Self {
        let Answers { logs, etcd } = answers;
        let lineage = index
            .lineage(settings, &logs.values().flatten().collect::<Vec<_>>())
            .with_etcd(etcd.as_ref());
        let (jobs, mut errors) = (assess(index, settings, now), lasting_errors(index, &lineage));
        errors.extend(errors_of_no_job(index, settings));
        if state == IndexState::Unwritable {
            errors.push("the index cannot be written, so failed runs are not on record".to_owned());
        }
        let changelog = LogHealth::new(index, settings, logs, now);
        let mut states =
            jobs.iter().map(|job| job.state).chain(changelog.as_ref().map(|log| log.state));
        Self {
            healthy: errors.is_empty() && states.all(|state| state == State::Ok),
            changelog,
            jobs,
            last_good_drill: index.drills.iter().find(|report| report.is_good()).cloned(),
            errors,
        }
    }

    pub fn stores(&self) -> impl Iterator<Item = (&JobHealth, &StoreHealth)> {
        self.jobs.iter().flat_map(|job| job.stores.iter().map(move |store| (job, store)))
    }
}

/// The health of one job, in all of its stores.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobHealth {
    pub name: JobName,
    /// The worst of its stores'.
    pub state: State,
    pub schedule: String,
    pub next_run: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    pub revision: Option<u64>,
    pub etcd_version: Option<String>,
    /// The last error of a run, even if later runs succeeded.
    pub last_error: Option<RecordedError>,
    /// The error of the hook or heartbeat after the last run.
    pub hook_error: Option<RecordedError>,
    /// One for each snapshot that is pinned because etcd changed suspiciously after it.
    pub alarms: Vec<String>,
    pub last_drill: Option<DrillReport>,
    pub last_good_drill: Option<DrillReport>,
    pub drill_overdue: bool,
    pub skipped: u64,
    pub stores: Vec<StoreHealth>,
}

/// The health of one job in one store.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreHealth {
    pub name: StoreName,
    pub state: State,
    pub last_success: Option<Timestamp>,
    pub last_snapshot: Option<SnapshotName>,
    /// Whether a snapshot is overdue, even if the state is `Failing`.
    pub overdue: bool,
    pub snapshots: usize,
    pub keep: usize,
    pub policy: String,
    pub put_only: bool,
    pub pending: usize,
    pub pinned: usize,
    pub damaged: usize,
    /// What makes it fail.
    pub errors: Vec<RecordedError>,
    pub warnings: Vec<String>,
}

fn assess(index: &Index, settings: &Settings, now: Timestamp) -> Vec<JobHealth> {
    let assess_job = |(name, job): (&JobName, &Job)| {
        let series = Series { index, settings, name, job, now };
        let stores: Vec<_> =
            settings.stores_of(name).into_iter().map(|store| series.assess(store)).collect();
        let newest = index.newest_of_job(settings, name, now);
        let history = index.jobs.get(name);
        JobHealth {
            name: name.clone(),
            state: stores.iter().map(|store| store.state).max().unwrap_or(State::Ok),
            schedule: job.schedule.to_string(),
            next_run: job.schedule.next_slot(now),
            last_success: newest.map(|record| record.name.taken()),
            revision: newest.and_then(|record| record.info.revision),
            etcd_version: newest.and_then(|record| record.info.etcd_version.clone()),
            last_error: history.and_then(|history| history.last_error.clone()),
            hook_error: history.and_then(|history| history.hook_error.clone()),
            alarms: series.alarms(),
            last_drill: index.drills_of(name).next().cloned(),
            last_good_drill: index.drills_of(name).find(|report| report.is_good()).cloned(),
            drill_overdue: series.is_drill_overdue(),
            skipped: history.map_or(0, |history| history.skipped),
            stores,
        }
    };
    settings.jobs.iter().map(assess_job).collect()
}

/// Errors that belong to no configured job: of on-demand series, or of a store that no job uses.
fn errors_of_no_job(index: &Index, settings: &Settings) -> Vec<String> {
    let series = index.jobs.iter().filter(|(name, _)| !settings.jobs.contains_key(name));
    // A store that cannot be listed has an error of its own, which explains these.
    let is_listed =
        |store: &StoreName| index.stores.get(store).is_none_or(|state| state.error.is_none());
    let uploads = series.flat_map(|(name, state)| {
        let errors = state.upload_errors.iter().filter(|(store, _)| is_listed(store));
        errors
            .map(move |(_, error)| format!("series {name} has a pending upload: {}", error.message))
    });
    let is_used =
        |store: &StoreName| settings.jobs.keys().any(|job| settings.stores_of(job).contains(store));
    let unused = index.stores.iter().filter(|(store, _)| !is_used(store));
    let is_shown = |report: &DrillReport| {
        let job = report.details.job.as_ref().filter(|job| settings.jobs.contains_key(job));
        job.zip(report.details.store.as_ref())
            .is_some_and(|(job, store)| settings.stores_of(job).contains(store))
    };
    let lost = index.pins.iter().filter(|(name, pin)| {
        pin.holds()
            && settings.may_have_named(name)
            && index.records.iter().all(|copy| copy.name != **name)
    });
    let drills = index.failed_drills(settings).filter(|report| !is_shown(report));
    uploads
        .chain(lost.map(|(name, _)| {
            format!("{name} is pinned, but no store has it; `unpin` it to clear this")
        }))
        .chain(drills.map(ToString::to_string))
        .chain(unused.filter_map(|(_, state)| Some(state.error.as_ref()?.message.clone())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::State::{Failing, Ok, Overdue};
    use super::*;
    use crate::model::Record;
    use crate::repo::fixtures::{hour, listed, settings, snapshot};

    /// Of the disk and of the store, at hour 24.
    fn states(schedule: &str, local: &[Record], stored: Option<&[Record]>) -> Vec<State> {
        let settings = settings(&format!("schedule = '{schedule}'"));
        let index = listed(&settings, local, stored).index;
        let report = Report::new(&index, IndexState::Saved, &settings, hour(24));
        let states: Vec<_> = report.stores().map(|(_, store)| store.state).collect();
        assert_eq!(report.healthy, states == [Ok, Ok]);
        states
    }

    #[test]
    fn a_store_is_overdue_once_it_has_missed_a_slot() {
        let all = [20, 24].map(snapshot);
        assert_eq!(states("@hourly", &all, Some(&all)), [Ok, Ok]);
        assert_eq!(states("@hourly", &all, Some(&all[..1])), [Ok, Overdue]);
        assert_eq!(states("@hourly", &[], Some(&[])), [Overdue, Overdue]);
    }

    #[test]
    fn a_manual_job_is_overdue_only_where_its_snapshot_is_missing() {
        assert_eq!(states("manual", &[], Some(&[])), [Ok, Ok]);
        assert_eq!(states("manual", &[snapshot(1)], Some(&[])), [Ok, Overdue]);
    }

    #[test]
    fn a_store_that_cannot_be_listed_is_never_ok() {
        assert_eq!(states("@hourly", &[snapshot(24)], None), [Ok, Failing]);
    }
}
