//! The contents of the index, what can be asked of them, and the single changes to them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::job_state::{JobState, RecordedError, SkippedCheck};
use super::losses::Losses;
use super::pins::Pins;
use crate::changelog::{self, Listing, LogProgress};
use crate::lineage::Lineage;
use crate::model::{
    ConsistencyCheck, Damage, DrillReport, JobName, Record, Scope, SnapshotName, Status, StoreName,
};
use crate::repo::scan::FileFingerprint;
use crate::settings::Settings;
use crate::store::{self, FaultKind};

/// Every known copy in every store, and the state of each job and store.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    /// Changes with every write, so that a reader can tell whether its view is still current.
    pub(in crate::repo) updated_at: Timestamp,
    /// Every known copy, sorted by the time in its name.
    pub records: Vec<Record>,
    pub jobs: BTreeMap<JobName, JobState>,
    pub stores: BTreeMap<StoreName, StoreState>,
    /// The drill reports, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drills: Vec<DrillReport>,
    /// The last consistency check of the change log.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "proof")]
    pub log_check: Option<ConsistencyCheck>,
    /// A consistency check that could not be run, until a later one is.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "skippedProof")]
    pub skipped_check: Option<SkippedCheck>,
    #[serde(default, skip_serializing_if = "Losses::is_empty")]
    pub losses: Losses,
    /// The change log's progress. It changes too often to be kept in the same file.
    #[serde(skip)]
    pub log: LogProgress,
    /// The pins in effect, worked out from every store's pin files and from the records.
    #[serde(skip)]
    pub pins: Pins,
    /// The rank of this cluster's current history, if another cluster shares its folder.
    #[serde(skip)]
    pub(super) shared_at: Option<usize>,
}

/// What the index knows of one store, apart from its copies.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StoreState {
    /// Where the store was. Nothing that is known of one place holds for another.
    pub(super) place: String,
    /// Why the last listing failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<RecordedError>,
    /// Local snapshots that were deleted here on purpose, and so are not uploaded again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub withdrawn: BTreeSet<SnapshotName>,
    /// Uploads that were begun. What one of them left short is no copy, and is uploaded again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unconfirmed: BTreeSet<SnapshotName>,
    /// Names that another cluster had first, as far as put-only keys could tell.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub taken: BTreeSet<SnapshotName>,
    /// What reading a copy found. It is kept apart from the records, which every listing replaces.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) damaged: BTreeMap<SnapshotName, String>,
    /// Those of `damaged` that have [`Damage::Structure`].
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) bad_structure: BTreeSet<SnapshotName>,
    /// The keys of the change log's segments that the last `verify --all` found damaged.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub damaged_segments: BTreeSet<String>,
    /// Copies that the store's own lock kept from being deleted, and what it said.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub held: BTreeMap<SnapshotName, String>,
    /// Its pin files.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pins: Pins,
    /// True if it took the last upload but would not show it, and has not been listed since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub put_only: bool,
    /// Its newest reports, which need not be read again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(in crate::repo) drills_seen: BTreeSet<String>,
    /// While a copy's fingerprint stays the same, its manifest is not fetched again.
    #[serde(rename = "stamps")]
    pub(in crate::repo) fingerprints: BTreeMap<SnapshotName, FileFingerprint>,
}

impl Index {
    /// A copy that may be ours, and whose manifest the store would not show. Nobody can tell which
    /// part of the change log it needs.
    pub fn unreadable_in<'a>(
        &'a self,
        settings: &Settings,
        store: &'a StoreName,
    ) -> Option<&'a Record> {
        self.in_store(store)
            .find(|copy| copy.unreadable.is_some() && settings.may_have_named(&copy.name))
    }

    /// Of any snapshot of this cluster, and of the change log that this node records.
    pub fn highest_revision(&self, settings: &Settings) -> u64 {
        let cluster = settings.cluster_name.as_ref();
        let own = self.records.iter().filter(|record| record.info.is_of_cluster(cluster));
        own.filter_map(Record::stated_revision).fold(self.log.head, u64::max)
    }

    /// The histories of this node's cluster. `logs` may be left out.
    pub fn lineage<'a>(&'a self, settings: &'a Settings, logs: &[&'a Listing]) -> Lineage<'a> {
        changelog::lineage(logs, &self.records, settings.viewpoint())
    }

    pub fn in_store<'a>(
        &'a self,
        store: &StoreName,
    ) -> impl DoubleEndedIterator<Item = &'a Record> {
        self.records.iter().filter(move |record| record.store == *store)
    }

    /// This node's series `job` in one store, with its failed and pending records.
    pub fn series<'a>(
        &'a self,
        settings: &Settings,
        job: &JobName,
        store: &StoreName,
    ) -> impl DoubleEndedIterator<Item = &'a Record> {
        self.in_store(store).filter(|record| settings.is_in_series(record, job))
    }

    /// The newest copy of a series that a run made, and that is good and not dated in the future.
    pub fn newest_good(
        &self,
        settings: &Settings,
        job: &JobName,
        store: &StoreName,
        now: Timestamp,
    ) -> Option<&Record> {
        self.series(settings, job, store)
            .filter(|record| record.is_a_good_run() && record.name.taken() <= now)
            .max_by_key(|record| record.order())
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
        newest.max_by_key(|record| record.order())
    }

    /// This cluster's damaged copies, of any node or series.
    pub fn damaged<'a>(&'a self, settings: &'a Settings) -> impl Iterator<Item = &'a Record> {
        self.records.iter().filter(|copy| {
            copy.status == Status::Damaged
                && copy.info.is_of_cluster(settings.cluster_name.as_ref())
        })
    }

    /// A different snapshot that has the same name in another store.
    pub fn namesake_of(&self, copy: &Record) -> Option<&Record> {
        self.records.iter().find(|other| {
            other.name == copy.name
                && other.status.has_file()
                && other
                    .info
                    .sha256
                    .zip(copy.info.sha256)
                    .is_some_and(|(theirs, own)| theirs != own)
        })
    }

    /// Whether any node seems to keep a change log, without asking the stores for one.
    pub fn has_log(&self, settings: &Settings) -> bool {
        settings.changelog().is_some()
            || self.records.iter().any(|copy| copy.info.hash_kv.is_some())
    }

    pub fn is_put_only(&self, store: &StoreName) -> bool {
        self.stores.get(store).is_some_and(|state| state.put_only)
    }

    /// Whether a listing was refused only because the store's keys are not meant to list.
    pub(super) fn expects(&self, error: &store::Error) -> bool {
        error.fault.kind == FaultKind::Denied && self.is_put_only(&error.store)
    }

    pub(super) fn job_mut(&mut self, job: &JobName) -> &mut JobState {
        self.jobs.entry(job.clone()).or_default()
    }

    pub(super) fn store_mut(&mut self, store: &StoreName) -> &mut StoreState {
        self.stores.entry(store.clone()).or_default()
    }

    /// Adds a record, in place of any other of its name and store.
    pub(super) fn insert(&mut self, record: Record) {
        self.remove(&record.store, &BTreeSet::from([record.name.clone()]));
        self.store_mut(&record.store).damaged.remove(&record.name);
        self.store_mut(&record.store).unconfirmed.remove(&record.name);
        self.store_mut(&record.store).taken.remove(&record.name);
        self.records.push(record);
    }

    pub(super) fn remove(&mut self, store: &StoreName, names: &BTreeSet<SnapshotName>) {
        self.records.retain(|record| record.store != *store || !names.contains(&record.name));
        self.store_mut(store).fingerprints.retain(|name, _| !names.contains(name));
    }

    /// Records how a run of `job` ended: with a good or suspect local copy, or with a failure.
    pub(super) fn record_run(&mut self, job: &JobName, mut record: Record) {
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
    pub(super) fn mark_damaged(
        &mut self,
        store: &StoreName,
        name: &SnapshotName,
        damage: Damage,
        cause: &str,
    ) {
        let state = self.store_mut(store);
        state.damaged.insert(name.clone(), cause.to_owned());
        match damage {
            Damage::Structure => state.bad_structure.insert(name.clone()),
            Damage::Bytes => state.bad_structure.remove(name),
        };
    }

    pub fn has_bad_structure(&self, copy: &Record) -> bool {
        self.stores.get(&copy.store).is_some_and(|state| state.bad_structure.contains(&copy.name))
    }

    /// The next listing reads its manifest anew.
    pub(super) fn clear_damage(&mut self, store: &StoreName, name: &SnapshotName) {
        let state = self.store_mut(store);
        state.damaged.remove(name);
        state.fingerprints.remove(name);
    }

    /// Whether the last attempt to list `store`, or to upload `job` to it, failed.
    pub fn is_failing(&self, job: &JobName, store: &StoreName) -> bool {
        self.stores.get(store).is_some_and(|store| store.error.is_some())
            || self.jobs.get(job).is_some_and(|job| job.upload_errors.contains_key(store))
    }

    /// Whether housekeeping has anything to do: an upload, a delete or a listing to try again.
    pub fn needs_housekeeping(&self) -> bool {
        self.records.iter().any(|record| record.status == Status::Pending)
            || self.jobs.values().any(|job| !job.prune_errors.is_empty())
            || self.stores.values().any(|store| store.error.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repo::fixtures::{imported, settings, snapshot};

    #[test]
    fn a_bump_must_pass_the_revision_of_an_import_too() {
        let index = Index { records: vec![imported(9), snapshot(1)], ..Index::default() };
        assert_eq!(index.highest_revision(&settings("")), 19);
    }
}
