//! The verdict on the change log.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::{Logs, State};
use crate::changelog::{
    Coverage, Listing, LogPosition, Refusal, RestorePlan, SegmentName, StoreProgress,
};
use crate::model::{ConsistencyCheck, JobName, Record, Status, StoreName};
use crate::repo::index::{Index, SkippedCheck};
use crate::settings::Settings;

/// The health of the change log, in all of its stores.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogHealth {
    pub job: JobName,
    /// The worst of its stores', and failing after a consistency check that failed or could not be made.
    pub state: State,
    pub stores: Vec<LogStoreHealth>,
    #[serde(rename = "lastProof")]
    pub last_check: Option<ConsistencyCheck>,
    #[serde(rename = "skippedProof")]
    pub skipped_check: Option<SkippedCheck>,
}

/// The health of the change log in one store.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogStoreHealth {
    pub name: StoreName,
    pub state: State,
    pub reached: Option<LogPosition>,
    /// The age of the newest point that it has.
    pub lag_seconds: Option<f64>,
    pub lag_revisions: u64,
    pub error: Option<String>,
    /// Why merging, pruning or repairing fails. That leaves the state alone, since a restore still works.
    pub maintenance_error: Option<String>,
}

impl LogHealth {
    pub(super) fn new(
        index: &Index,
        settings: &Settings,
        logs: &Logs,
        now: Timestamp,
    ) -> Option<Self> {
        let (job, options) = settings.changelog()?;
        let assess = |name: StoreName| {
            let known = index.log.stores.get(&name);
            let known =
                known.filter(|known| settings.place_of(&name).as_ref() == Some(&known.location));
            let StoreProgress { since, reached, error, maintenance_error, .. } =
                known.cloned().unwrap_or_default();
            let error = error.or_else(|| match logs.get(&name) {
                Some(Ok(listing)) => {
                    why_the_end_is_out_of_reach(index, settings, (&name, listing), reached)
                }
                Some(Err(unlisted)) => Some(unlisted.clone()),
                None => why_no_base(index, &name, now),
            });
            let lag = reached.map(|position| position.at).or(since);
            let lag = lag.map(|at| at.duration_until(now).try_into().unwrap_or(Duration::ZERO));
            let state = match (&error, lag) {
                (Some(_), _) => State::Failing,
                (None, Some(lag)) if lag <= options.allowed_lag(&name) => State::Ok,
                (None, _) => State::Overdue,
            };
            let lag_revisions =
                index.log.head.saturating_sub(reached.map_or(0, |position| position.revision));
            LogStoreHealth {
                name,
                state,
                reached,
                lag_seconds: lag.map(|lag| lag.as_secs_f64()),
                lag_revisions,
                error,
                maintenance_error,
            }
        };
        let stores: Vec<_> = settings.stores_of(job).into_iter().map(assess).collect();
        let has_failed =
            index.log_check.as_ref().is_some_and(|log_check| log_check.failure.is_some())
                || index.skipped_check.as_ref().is_some_and(|skipped| skipped.is_fault);
        let states =
            stores.iter().map(|store| store.state).chain(has_failed.then_some(State::Failing));
        Some(Self {
            job: job.clone(),
            state: states.max()?,
            stores,
            last_check: index.log_check.clone(),
            skipped_check: index.skipped_check.clone(),
        })
    }

    pub fn errors(&self) -> impl Iterator<Item = &String> {
        let log_check = self.last_check.iter().filter_map(|log_check| log_check.failure.as_ref());
        let skipped = self.skipped_check.iter().filter(|skipped| skipped.is_fault);
        log_check
            .chain(skipped.map(|skipped| &skipped.problem.message))
            .chain(self.stores.iter().filter_map(|store| store.error.as_ref()))
    }
}

/// Whether a restore from `store` can use the copy. This node has every store beside its own disk.
fn is_within_reach(copy: &Record, store: &StoreName) -> bool {
    store.is_local() || copy.store == *store
}

/// What a blank machine with only this store would get for `latest --to-revision end`, if that is
/// not all that the store was `sent`.
fn why_the_end_is_out_of_reach(
    index: &Index,
    settings: &Settings,
    (store, listing): (&StoreName, &Listing),
    sent: Option<LogPosition>,
) -> Option<String> {
    // A log that has not begun is overdue instead.
    let sent = sent?;
    let records: Vec<_> =
        index.records.iter().filter(|copy| is_within_reach(copy, store)).collect();
    let is_good = |copy: &Record| copy.status == Status::Successful;
    let coverage =
        Coverage::new(&[listing], &records, settings.viewpoint(), is_good).about_this_cluster();
    if coverage.newest_snapshot().is_none() {
        return Some(format!(
            "store {store} has no snapshot to start from, or has those of several clusters"
        ));
    }
    let why = match coverage.plans_to_the_end().as_deref() {
        Ok([best, ..]) if best.to >= sent.revision => {
            best.flaw().or_else(|| archived_part(best, listing))?
        }
        Err(Refusal::UnknownEnd { why }) => why.clone(),
        Err(refusal) => format!("{refusal}{}", unusable_timeline(listing)),
        Ok(_) => format!(
            "it was sent revision {}, but no snapshot and segments there lead to it{}",
            sent.revision,
            unusable_timeline(listing)
        ),
    };
    Some(format!("store {store} cannot restore the newest revisions: {why}"))
}

/// Says which segment of the plan must first be retrieved from an archive, if any.
fn archived_part(plan: &RestorePlan<'_>, listing: &Listing) -> Option<String> {
    let timeline = plan.timeline?.info.id;
    let is_needed =
        |name: &&SegmentName| name.timeline == timeline && name.end.revision > plan.from();
    let name = listing.archived.iter().find(is_needed)?;
    Some(format!("the segment {name} is archived; change the bucket's lifecycle rule"))
}

/// A clause on a timeline whose description cannot be read, which may be the cause. Otherwise empty.
fn unusable_timeline(listing: &Listing) -> String {
    listing.undescribed().pop_first().map(|(_, why)| format!("; {why}")).unwrap_or_default()
}

/// The same for those who cannot list the log, going by what the recorder has asked for.
fn why_no_base(index: &Index, store: &StoreName, now: Timestamp) -> Option<String> {
    let need = index.log.base.as_ref()?;
    (!index.records.iter().any(|copy| is_within_reach(copy, store) && need.is_met_by(copy, now)))
        .then(|| format!("store {store} cannot restore the newest revisions: their timeline has no snapshot to start from yet"))
}
