//! What drills have shown. The index keeps the reports that still say something.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tracing::warn;

use super::Index;
use crate::model::versioned::FormatError;
use crate::model::{
    DrillDetails, DrillReport, DrillResult, JobName, Scope, SnapshotName, StoreName,
};
use crate::settings::Settings;
use crate::store::{self, Store};

/// Enough to bring back the last good drill after the index was lost.
const REPORTS_READ: usize = 20;

/// The file names of a store's reports, without those that are dated after `now`.
pub async fn newest_first(store: &Store, now: Timestamp) -> Result<Vec<String>, store::Error> {
    let files = store.list(DrillReport::FOLDER).await?.into_iter();
    let dated = files.filter_map(|file| Some((DrillReport::parse_name(&file.name)?.0, file.name)));
    let dated: BTreeSet<_> = dated.filter(|(at, _)| *at <= now).collect();
    Ok(dated.into_iter().rev().map(|(_, name)| name).collect())
}

/// The file names of a store's newest reports, and the reports that were not `seen` before.
pub async fn read_new(
    store: &Store,
    seen: Option<&BTreeSet<String>>,
) -> Result<(BTreeSet<String>, Vec<DrillReport>), store::Error> {
    let newest = newest_first(store, Timestamp::now()).await?.into_iter().take(REPORTS_READ);
    let (mut names, unseen): (BTreeSet<_>, BTreeSet<_>) =
        newest.partition(|name| seen.is_some_and(|seen| seen.contains(name)));
    let (mut reports, mut problem) = (Vec::new(), None);
    for name in unseen {
        let key = format!("{}/{name}", DrillReport::FOLDER);
        let json = match store.read(&key, DrillReport::MAX_SIZE).await {
            Err(error) if error.fault.kind.is_unreadable() => None,
            json => json?,
        };
        match json.map(|json| DrillReport::from_json(&json)).transpose() {
            Ok(report) => reports.extend(report),
            // It stays unseen, so that it is read after an upgrade.
            Err(newer @ FormatError::Newer(_)) => {
                problem = Some((key, newer));
                continue;
            }
            Err(damaged) => problem = problem.or(Some((key, damaged))),
        }
        names.insert(name);
    }
    if let Some((key, error)) = problem {
        warn!(store = %store.name(), "store {}: the drill report {key} {error}, so it does not count", store.name());
    }
    Ok((names, reports))
}

impl Index {
    /// Takes note of a drill that this node made, or that another made of this node's series.
    pub(super) fn record_drill(&mut self, settings: &Settings, report: DrillReport) {
        let details = &report.details;
        let is_ours = report.drilled_on == settings.node_name
            || details.node_name.as_ref() == Some(&settings.node_name)
            || details.scope == Scope::Cluster;
        if !is_ours || details.cluster_name != settings.cluster_name || details.store.is_none() {
            return;
        }
        self.drills.push(report);
        self.drills.sort_by_key(|report| std::cmp::Reverse(report.started_at));
        // For each series in each store: the last one of each result.
        let mut kinds = BTreeSet::new();
        self.drills.retain(|report| {
            let details = &report.details;
            let node = details.node_name.clone().filter(|_| details.scope == Scope::Node);
            let series = (details.job.clone(), node, details.imported);
            kinds.insert((series, details.store.clone(), report.result))
        });
    }

    /// The job's drill reports, newest first.
    pub fn drills_of(&self, job: &JobName) -> impl Iterator<Item = &DrillReport> {
        self.drills.iter().filter(move |report| report.details.job.as_ref() == Some(job))
    }

    /// The drills that failed, and that no later one has made up for.
    pub fn failed_drills(&self, settings: &Settings) -> impl Iterator<Item = &DrillReport> {
        let stands = move |(position, report): &(usize, &DrillReport)| {
            let mut later =
                self.drills[..*position].iter().filter(|later| later.result != DrillResult::Failed);
            report.result == DrillResult::Failed
                && !later.any(|later| self.makes_up(settings, &later.details, &report.details))
        };
        self.drills.iter().enumerate().filter(stands).map(|(_, report)| report)
    }

    /// Whether the `later` drill clears the `failed` one: it must reach a higher level, and be of the
    /// same series unless that has ended.
    fn makes_up(&self, settings: &Settings, later: &DrillDetails, failed: &DrillDetails) -> bool {
        let goes_on = |name: &SnapshotName| {
            let mut copies = failed.store.iter().flat_map(|store| self.in_store(store));
            copies.any(|copy| copy.name.has_same_series(name))
        };
        let is_same_series = match failed.name().filter(goes_on) {
            Some(name) => {
                later.name().is_some_and(|later| later.has_same_series(&name) && later >= name)
            }
            None => {
                later.job == failed.job
                    || failed.job.as_ref().is_none_or(|job| !settings.jobs.contains_key(job))
            }
        };
        later.store == failed.store && is_same_series && later.gets_past(failed)
    }

    pub fn last_drill_in(&self, store: &StoreName, job: Option<&JobName>) -> Option<Timestamp> {
        let mut reports =
            self.drills.iter().filter(|report| report.details.store.as_ref() == Some(store));
        let report = reports.find(|report| job.is_none() || report.details.job.as_ref() == job);
        report.map(|report| report.started_at)
    }
}
