//! The contents of the index, and every change that can be made to them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::{JobState, Trouble};
use super::pins::Pins;
use super::survey::{Stamp, Survey};
use super::{owed, pins};
use crate::model::{DrillReport, JobName, Pin, Record, Scope, SnapshotName, Status, StoreName};
use crate::settings::Settings;
use crate::store::{self, FaultKind};

/// Enough to see a pattern. Good snapshots are never displaced by failures.
const MAX_FAILURES_FOR_A_JOB: usize = 10;
const MAX_FAILURES: usize = 50;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    /// Changes with every write, so that a reader can tell whether its view is still current.
    pub(super) updated_at: Timestamp,
    /// Oldest first.
    pub records: Vec<Record>,
    pub jobs: BTreeMap<JobName, JobState>,
    pub stores: BTreeMap<StoreName, StoreState>,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drills: Vec<DrillReport>,
    /// Those that count, worked out from the rest.
    #[serde(skip)]
    pub pins: Pins,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StoreState {
    /// Where the store was. Nothing that is known of one place holds for another.
    place: String,
    /// Why the last listing failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Trouble>,
    /// Local snapshots that were deleted here on purpose, and so are not owed again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub withdrawn: BTreeSet<SnapshotName>,
    /// Uploads that were begun. What one of them left short is no copy, and is owed again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unconfirmed: BTreeSet<SnapshotName>,
    /// What reading a copy found. It is kept apart from the records, which every listing replaces.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    damaged: BTreeMap<SnapshotName, String>,
    /// Copies that the store's own lock kept from being deleted, and what it said.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub held: BTreeMap<SnapshotName, String>,
    /// Its pin files.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pins: Pins,
    /// It took the last upload but would not show it, and has not been listed since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub put_only: bool,
    /// Its newest reports, which need not be read again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) drills_seen: BTreeSet<String>,
    /// While a copy's stamp stays the same, its manifest is not fetched again.
    pub(super) stamps: BTreeMap<SnapshotName, Stamp>,
}

impl Index {
    pub fn in_store<'a>(
        &'a self,
        store: &StoreName,
    ) -> impl DoubleEndedIterator<Item = &'a Record> {
        self.records.iter().filter(move |record| record.store == *store)
    }

    /// This node's series `job` in one store, oldest first, with its failed and pending records.
    pub fn series<'a>(
        &'a self,
        settings: &Settings,
        job: &JobName,
        store: &StoreName,
    ) -> impl DoubleEndedIterator<Item = &'a Record> {
        self.in_store(store).filter(|record| settings.is_in_series(record, job))
    }

    /// The newest copy of a series that is successful and not dated in the future.
    pub fn newest_good(
        &self,
        settings: &Settings,
        job: &JobName,
        store: &StoreName,
        now: Timestamp,
    ) -> Option<&Record> {
        self.series(settings, job, store)
            .rfind(|record| record.status == Status::Successful && record.name.taken() <= now)
    }

    /// The newest good snapshot that this node answers for: in cluster scope, any node's.
    pub fn newest_of_job(
        &self,
        settings: &Settings,
        job: &JobName,
        now: Timestamp,
    ) -> Option<&Record> {
        let stores = match settings.scope_of(job) {
            Scope::Node => vec![StoreName::local()],
            Scope::Cluster => settings.stores_of(job),
        };
        let newest = stores.iter().filter_map(|store| self.newest_good(settings, job, store, now));
        newest.max_by_key(|record| &record.name)
    }

    pub fn is_put_only(&self, store: &StoreName) -> bool {
        self.stores.get(store).is_some_and(|state| state.put_only)
    }

    /// Whether a listing was refused only because the store's keys are not meant to list.
    pub(super) fn expects(&self, error: &store::Error) -> bool {
        error.fault.kind == FaultKind::Denied && self.is_put_only(&error.store)
    }

    pub fn job_mut(&mut self, job: &JobName) -> &mut JobState {
        self.jobs.entry(job.clone()).or_default()
    }

    pub fn store_mut(&mut self, store: &StoreName) -> &mut StoreState {
        self.stores.entry(store.clone()).or_default()
    }

    /// Adds a record, in place of any other of its name and store.
    pub fn insert(&mut self, record: Record) {
        self.remove(&record.store, &BTreeSet::from([record.name.clone()]));
        self.store_mut(&record.store).damaged.remove(&record.name);
        self.store_mut(&record.store).unconfirmed.remove(&record.name);
        self.records.push(record);
    }

    pub fn remove(&mut self, store: &StoreName, names: &BTreeSet<SnapshotName>) {
        self.records.retain(|record| record.store != *store || !names.contains(&record.name));
        self.store_mut(store).stamps.retain(|name, _| !names.contains(name));
    }

    /// Records how a run of `job` ended: with a good or suspect local copy, or with a failure.
    pub fn record_run(&mut self, job: &JobName, mut record: Record) {
        let state = self.job_mut(job);
        if let Some(message) = &record.message {
            state.failed(message);
            record.message = state.last_error.as_ref().map(|error| error.message.clone());
        } else {
            state.succeeded(&record);
            state.failures = 0;
        }
        self.insert(record);
    }

    /// The mark holds until the file or its manifest is replaced.
    pub fn mark_damaged(&mut self, store: &StoreName, name: &SnapshotName, cause: &str) {
        self.store_mut(store).damaged.insert(name.clone(), cause.to_owned());
    }

    /// The next listing reads its manifest anew.
    pub fn clear_damage(&mut self, store: &StoreName, name: &SnapshotName) {
        let state = self.store_mut(store);
        state.damaged.remove(name);
        state.stamps.remove(name);
    }

    /// Replaces what is known of a store's files with what a complete listing found. Returns those
    /// of ours that should still have been there.
    pub(super) fn absorb(
        &mut self,
        settings: &Settings,
        store: &StoreName,
        survey: &Survey,
    ) -> Vec<SnapshotName> {
        let mut vanished: Vec<_> = self
            .in_store(store)
            .filter(|record| record.status.has_file() && settings.owns(&record.facts))
            // In cluster scope, another node may have pruned it.
            .filter(|record| {
                record.facts.scope == Scope::Node || store.is_local() || !settings.may_prune(store)
            })
            .map(|record| record.name.clone())
            .filter(|name| !survey.stamps.contains_key(name))
            .collect();
        if !settings.may_prune(store) {
            // The bucket's own rules removed these, and uploading them again would fight it.
            self.store_mut(store).withdrawn.extend(vanished.drain(..));
        }
        self.records.retain(|record| record.store != *store || record.status == Status::Failed);
        let begun = &mut self.stores.entry(store.clone()).or_default().unconfirmed;
        let is_stump = |copy: &Record| copy.status == Status::Damaged && begun.contains(&copy.name);
        self.records.extend(survey.records.iter().filter(|copy| !is_stump(copy)).cloned());
        begun.retain(|name| {
            !survey.records.iter().any(|copy| copy.name == *name && copy.status.is_intact())
        });
        let state = self.store_mut(store);
        (state.error, state.put_only) = (None, false);
        state.pins.clone_from(&survey.pins);
        state.held.retain(|name, _| survey.stamps.contains_key(name));
        let is_same_file = |name: &SnapshotName| {
            survey
                .stamps
                .get(name)
                .is_some_and(|now| state.stamps.get(name).is_none_or(|then| then == now))
        };
        state.damaged.retain(|name, _| is_same_file(name));
        state.stamps.clone_from(&survey.stamps);
        state.drills_seen.clone_from(&survey.drills_seen);
        for mut report in survey.new_drills.iter().cloned() {
            // Another host may have another name for the store.
            if !store.is_local() {
                report.details.store = Some(store.clone());
            }
            self.record_drill(settings, report);
        }
        vanished
    }

    /// Forgets the stores that were removed from the settings, or that have moved.
    pub(super) fn align(&mut self, settings: &Settings) {
        self.stores.retain(|store, state| settings.place_of(store).as_ref() == Some(&state.place));
        self.records.retain(|record| {
            self.stores.contains_key(&record.store) || record.status == Status::Failed
        });
        self.drills.retain(|report| {
            report.details.store.iter().all(|store| settings.place_of(store).is_some())
        });
        for store in settings.store_names() {
            self.store_mut(&store).place = settings.place_of(&store).unwrap_or_default();
        }
    }

    /// Works out everything that follows from the records and the settings.
    pub(super) fn settle(&mut self, settings: &Settings, now: Timestamp) {
        self.records.retain(|record| record.status != Status::Pending);
        for record in self.records.iter_mut().filter(|record| record.status.has_file()) {
            let store = self.stores.get(&record.store);
            record.held = store.and_then(|store| store.held.get(&record.name)).cloned();
            if let Some(cause) = store.and_then(|store| store.damaged.get(&record.name)) {
                (record.status, record.message) = (Status::Damaged, Some(cause.clone()));
            }
        }

        let local = StoreName::local();
        let on_disk: BTreeSet<_> =
            self.in_store(&local).map(|record| record.name.clone()).collect();
        for state in self.stores.values_mut() {
            state.withdrawn.retain(|name| on_disk.contains(name));
            state.unconfirmed.retain(|name| on_disk.contains(name));
        }
        // No listing will ever say that these are gone, so they would pile up.
        self.records.retain(|copy| {
            let is_unseen = self.stores.get(&copy.store).is_some_and(|state| state.put_only);
            !is_unseen || on_disk.contains(&copy.name)
        });

        self.pins = pins::in_force(self, settings, now);
        for record in &mut self.records {
            record.pinned = self.pins.get(&record.name).is_some_and(Pin::holds);
        }
        self.records.extend(owed::uploads(self, settings, now));
        self.records.sort_by(|a, b| {
            (&a.name, !a.store.is_local(), &a.store).cmp(&(&b.name, !b.store.is_local(), &b.store))
        });
        self.bound_failures();
        self.settle_jobs(settings, now);
    }

    fn bound_failures(&mut self) {
        let (mut in_all, mut by_job) = (0, BTreeMap::new());
        self.records.reverse();
        self.records.retain(|record| {
            if record.status != Status::Failed {
                return true;
            }
            let of_job = by_job.entry(record.facts.job.clone()).or_insert(0);
            *of_job += 1;
            in_all += usize::from(*of_job <= MAX_FAILURES_FOR_A_JOB);
            *of_job <= MAX_FAILURES_FOR_A_JOB && in_all <= MAX_FAILURES
        });
        self.records.reverse();
    }

    fn settle_jobs(&mut self, settings: &Settings, now: Timestamp) {
        let own = || self.records.iter().filter(|record| settings.owns(&record.facts));
        let series: BTreeSet<_> = own().filter_map(|record| record.facts.job.as_ref()).collect();
        self.jobs.retain(|job, _| settings.jobs.contains_key(job) || series.contains(job));
        for job in series {
            let state = self.jobs.entry(job.clone()).or_default();
            let of_job = || own().filter(|record| record.is_of_job(job));
            // This is what brings the last success back after the index was lost.
            let newest = of_job()
                .rfind(|record| record.status == Status::Successful && record.name.taken() <= now);
            if let Some(newest) =
                newest.filter(|newest| Some(newest.name.taken()) > state.last_success)
            {
                state.succeeded(newest);
            }
            let is_owed = |store: &StoreName| {
                of_job().any(|record| record.status == Status::Pending && record.store == *store)
            };
            state.upload_errors.retain(|store, _| is_owed(store));
        }
        for (job, state) in &mut self.jobs {
            // Only a configured job's prune is tried again, so only its errors can ever clear.
            let pruned =
                if settings.jobs.contains_key(job) { settings.stores_of(job) } else { Vec::new() };
            state
                .prune_errors
                .retain(|store, _| pruned.contains(store) && settings.may_prune(store));
        }
    }

    /// Whether the last attempt to list `store`, or to upload `job` to it, failed.
    pub fn is_failing(&self, job: &JobName, store: &StoreName) -> bool {
        self.stores.get(store).is_some_and(|store| store.error.is_some())
            || self.jobs.get(job).is_some_and(|job| job.upload_errors.contains_key(store))
    }

    /// Whether housekeeping has anything to do: an upload, a delete or a listing to try again.
    pub fn has_chores(&self) -> bool {
        self.records.iter().any(|record| record.status == Status::Pending)
            || self.jobs.values().any(|job| !job.prune_errors.is_empty())
            || self.stores.values().any(|store| store.error.is_some())
    }
}
