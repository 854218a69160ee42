//! Whether the backups are in order, judged from the index. No I/O happens here.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Index, IndexState, Trouble};
use crate::model::{DrillReport, JobName, Pin, Record, Scope, SnapshotName, Status, StoreName};
use crate::retention::{self, Keep, Reason};
use crate::settings::{Job, Settings};

pub const PUT_ONLY: &str = "its keys are put-only, so read-back, listing and pruning are off";
/// Even on the tightest schedule, a run needs a moment before it is late.
const MIN_GRACE: Duration = Duration::from_secs(5);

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

/// The one verdict behind `status`, `/healthz` and the metrics.
#[derive(Debug, Serialize)]
pub struct Report {
    pub healthy: bool,
    pub jobs: Vec<JobHealth>,
    /// Of any series.
    #[serde(rename = "lastGoodDrill", skip_serializing_if = "Option::is_none")]
    pub last_good_drill: Option<DrillReport>,
    /// Those that belong to no job.
    pub errors: Vec<String>,
}

impl Report {
    pub fn new(index: &Index, state: IndexState, settings: &Settings, now: Timestamp) -> Self {
        let (jobs, mut errors) = (assess(index, settings, now), loose_ends(index, settings));
        if state == IndexState::Unwritable {
            errors.push("the index cannot be written, so failed runs are not on record".to_owned());
        }
        Self {
            healthy: errors.is_empty() && jobs.iter().all(|job| job.state == State::Ok),
            jobs,
            last_good_drill: index.drills.iter().find(|report| report.has_passed()).cloned(),
            errors,
        }
    }

    pub fn stores(&self) -> impl Iterator<Item = (&JobHealth, &StoreHealth)> {
        self.jobs.iter().flat_map(|job| job.stores.iter().map(move |store| (job, store)))
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobHealth {
    pub name: JobName,
    /// The worst of its stores'.
    pub state: State,
    pub schedule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_run: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_version: Option<String>,
    /// Of a run, even if later ones succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<Trouble>,
    /// Of the hook or heartbeat after the last run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook_error: Option<Trouble>,
    /// One for each snapshot that is pinned because etcd changed suspiciously after it.
    pub alarms: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_drill: Option<DrillReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good_drill: Option<DrillReport>,
    pub drill_overdue: bool,
    pub skipped: u64,
    pub stores: Vec<StoreHealth>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreHealth {
    pub name: StoreName,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_snapshot: Option<SnapshotName>,
    /// Also while it is failing.
    pub overdue: bool,
    pub snapshots: usize,
    pub keep: usize,
    pub policy: String,
    pub put_only: bool,
    pub pending: usize,
    pub pinned: usize,
    pub damaged: usize,
    /// What makes it fail.
    pub errors: Vec<Trouble>,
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
            revision: newest.and_then(|record| record.facts.revision),
            etcd_version: newest.and_then(|record| record.facts.etcd_version.clone()),
            last_error: history.and_then(|history| history.last_error.clone()),
            hook_error: history.and_then(|history| history.hook_error.clone()),
            alarms: series.alarms(),
            last_drill: index.drills_of(name).next().cloned(),
            last_good_drill: index.drills_of(name).find(|report| report.has_passed()).cloned(),
            drill_overdue: series.is_drill_overdue(),
            skipped: history.map_or(0, |history| history.skipped),
            stores,
        }
    };
    settings.jobs.iter().map(assess_job).collect()
}

/// Trouble that belongs to no configured job: with on-demand series, or a store that no job uses.
fn loose_ends(index: &Index, settings: &Settings) -> Vec<String> {
    let series = index.jobs.iter().filter(|(name, _)| !settings.jobs.contains_key(name));
    // A store that cannot be listed has an error of its own, which explains these.
    let is_listed =
        |store: &StoreName| index.stores.get(store).is_none_or(|state| state.error.is_none());
    let uploads = series.flat_map(|(name, state)| {
        let errors = state.upload_errors.iter().filter(|(store, _)| is_listed(store));
        errors.map(move |(_, error)| format!("series {name} is owed an upload: {}", error.message))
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

struct Series<'a> {
    index: &'a Index,
    settings: &'a Settings,
    name: &'a JobName,
    job: &'a Job,
    now: Timestamp,
}

impl Series<'_> {
    fn assess(&self, store: StoreName) -> StoreHealth {
        let records: Vec<_> = self.index.series(self.settings, self.name, &store).collect();
        let count = |status| records.iter().filter(|record| record.status == status).count();
        let newest = self.index.newest_good(self.settings, self.name, &store, self.now);
        let first_owed = records.iter().copied().find(|record| record.status == Status::Pending);
        let errors = self.errors(&store, &records);
        // In cluster scope, other nodes may take every snapshot.
        let is_expected = self.job.scope == Scope::Node || !store.is_local();
        let overdue = is_expected && self.is_overdue(&store, newest.or(first_owed));
        let state = match () {
            () if !errors.is_empty() => State::Failing,
            () if overdue => State::Overdue,
            () => State::Ok,
        };
        StoreHealth {
            state,
            last_success: newest.map(|record| record.name.taken()),
            last_snapshot: newest.map(|record| record.name.clone()),
            overdue,
            snapshots: count(Status::Successful),
            keep: self.job.keep_in(&store).count(),
            policy: self.job.keep_in(&store).to_string(),
            put_only: self.index.is_put_only(&store),
            pending: count(Status::Pending),
            damaged: count(Status::Damaged),
            pinned: records.iter().filter(|copy| copy.pinned && copy.status.has_file()).count(),
            errors,
            warnings: self.warnings(&store, &records),
            name: store,
        }
    }

    fn alarms(&self) -> Vec<String> {
        let is_ours = |name: &SnapshotName| {
            let mut copies = self.index.records.iter().filter(|record| record.name == *name);
            copies.any(|copy| self.settings.is_in_series(copy, self.name))
        };
        let alarm = |(name, pin): (_, &Pin)| pin.alarm_text(name).filter(|_| is_ours(name));
        self.index.pins.iter().filter_map(alarm).collect()
    }

    fn failed_drill(&self, store: &StoreName) -> Option<Trouble> {
        let report = self.index.failed_drills(self.settings).find(|report| {
            report.details.job.as_ref() == Some(self.name)
                && report.details.store.as_ref() == Some(store)
        })?;
        Some(Trouble { at: report.started_at, message: report.to_string() })
    }

    /// Whether two of its slots have gone by without a drill that passed.
    fn is_drill_overdue(&self) -> bool {
        let mut snapshots = self.index.records.iter().filter(|record| record.is_of_job(self.name));
        let since = self
            .index
            .drills_of(self.name)
            .find(|report| report.has_passed())
            .map(|report| report.started_at);
        let Some(schedule) = &self.job.drill_schedule else { return false };
        let is_late =
            |since| schedule.slots_after(since).nth(1).is_some_and(|slot| slot < self.now);
        // Before the first good one, any drill that fell short counts.
        since.map_or_else(
            || {
                self.index.drills_of(self.name).next().is_some()
                    || snapshots.next().is_some_and(|first| is_late(first.name.taken()))
            },
            is_late,
        )
    }

    fn errors(&self, store: &StoreName, records: &[&Record]) -> Vec<Trouble> {
        let job = self.index.jobs.get(self.name);
        let run = job
            .filter(|job| store.is_local() && job.failures > 0)
            .and_then(|job| job.last_error.as_ref());
        let upload = job.and_then(|job| job.upload_errors.get(store));
        let prune = job.and_then(|job| job.prune_errors.get(store));
        // A store that cannot be listed explains the other two.
        let listing = self.index.stores.get(store).and_then(|store| store.error.as_ref());
        let of_store = if listing.is_some() { [listing, None] } else { [upload, prune] };

        let newest = records.iter().rfind(|record| record.status.has_file());
        let damage =
            newest.filter(|record| record.status == Status::Damaged).map(|record| Trouble {
                at: self.now,
                message: format!(
                    "{} is damaged: {}",
                    record.name,
                    record.message.as_deref().unwrap_or_default()
                ),
            });
        of_store
            .into_iter()
            .chain([run])
            .flatten()
            .cloned()
            .chain(damage)
            .chain(self.failed_drill(store))
            .collect()
    }

    /// Whether a slot after `since` should have given this store a copy by now.
    fn is_overdue(&self, store: &StoreName, since: Option<&Record>) -> bool {
        let schedule = &self.job.schedule;
        // The store has no copy at all, whatever the schedule.
        if let Some(owed) = since.filter(|record| record.status == Status::Pending) {
            return owed
                .name
                .taken()
                .duration_until(self.now)
                .try_into()
                .is_ok_and(|waited: Duration| waited > self.job.recipe.timeout);
        }
        let Some(since) = since else { return !schedule.is_manual() };
        let Some(slot) = schedule.next_slot(since.name.taken()) else { return false };
        let gap = schedule.gap_after(slot);
        let for_the_run =
            gap.min(schedule.jitter_at(slot) + self.job.recipe.timeout).max(MIN_GRACE);
        // An upload that moves has no time limit, so it gets until the next slot.
        let grace = if store.is_local() { for_the_run } else { for_the_run.max(gap) };
        self.now > slot && slot.duration_until(self.now).unsigned_abs() > grace
    }

    fn warnings(&self, store: &StoreName, records: &[&Record]) -> Vec<String> {
        let files = || records.iter().filter(|record| record.status.has_file());
        let mut warnings = Vec::new();
        let keep = self.job.keep_in(store);
        let plan = retention::plan(files().copied(), keep, self.now, None);
        let by_rule = plan.iter().filter(|(_, why)| matches!(why, Reason::Kept(_))).count();
        let meant = keep.count().max(by_rule);
        let prunable = files().filter(|copy| !copy.pinned && copy.held.is_none()).count();
        if self.index.is_put_only(store) {
            warnings.push(PUT_ONLY.to_owned());
        } else if *keep != Keep::All
            && self.settings.may_prune(store)
            && prunable > meant.saturating_mul(2)
        {
            warnings.push(format!(
                "{prunable} snapshots are more than twice its keep of {meant}; `prune --dry-run` says why they stay"
            ));
        }
        warnings.extend(
            files().filter(|record| record.status == Status::Damaged).rev().take(1).map(|record| {
                format!(
                    "{} is damaged, and does not count; see `verify --all --repair`",
                    record.name
                )
            }),
        );
        warnings.extend(
            files()
                .rfind(|record| record.name.taken() > self.now)
                .map(|record| format!("{} is dated in the future; check the clock", record.name)),
        );
        let written = self.index.stores.get(store).map(|state| &state.pins);
        let is_written = |copy: &Record| {
            written.is_some_and(|pins| pins.get(&copy.name).is_some_and(Pin::holds))
        };
        let unwritten = files().filter(|copy| copy.pinned && !is_written(copy));
        warnings.extend(
            unwritten.map(|copy| format!("the pin of {} is not written here yet", copy.name)),
        );
        if self.job.scope == Scope::Cluster && self.index.is_put_only(store) {
            warnings.push(
                "cluster scope needs keys that can list, so every node fills every slot".to_owned(),
            );
        }
        let included = files().next_back().and_then(|record| record.facts.included.as_ref());
        let left_out = included.and_then(|included| included.left_out.first());
        warnings.extend(left_out.filter(|_| store.is_local()).cloned());
        warnings
    }
}
