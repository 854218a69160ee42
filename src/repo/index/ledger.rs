//! What no listing can bring back. It has a file of its own, so that it outlives the cache.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::job_state::JobState;
use super::losses::Losses;
use super::state::StoreState;
use super::{Index, SkippedCheck};
use crate::model::{
    ConsistencyCheck, DrillReport, JobName, Record, SnapshotName, Status, StoreName,
};

/// The part of the index that records events. A run that goes well leaves it as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    /// The `updated_at` of the index that it was written after. Any later index has all that it has.
    pub follows: Timestamp,
    failed_runs: Vec<Record>,
    jobs: BTreeMap<JobName, JobState>,
    stores: BTreeMap<StoreName, Marks>,
    drills: Vec<DrillReport>,
    #[serde(rename = "proof")]
    log_check: Option<ConsistencyCheck>,
    #[serde(rename = "skippedProof")]
    skipped_check: Option<SkippedCheck>,
    losses: Losses,
}

/// The fields of [`StoreState`] that have the same names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Marks {
    place: String,
    withdrawn: BTreeSet<SnapshotName>,
    damaged: BTreeMap<SnapshotName, String>,
    bad_structure: BTreeSet<SnapshotName>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    damaged_segments: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    taken: BTreeSet<SnapshotName>,
}

impl From<&Index> for Ledger {
    fn from(index: &Index) -> Self {
        let marks = |(store, state): (&StoreName, &StoreState)| {
            let StoreState {
                place,
                withdrawn,
                damaged,
                bad_structure,
                damaged_segments,
                taken,
                ..
            } = state;
            let marks = || Marks {
                place: place.clone(),
                withdrawn: withdrawn.clone(),
                damaged: damaged.clone(),
                bad_structure: bad_structure.clone(),
                damaged_segments: damaged_segments.clone(),
                taken: taken.clone(),
            };
            // The place of `local` ties the failed runs to their folder.
            (store.is_local()
                || !withdrawn.is_empty()
                || !taken.is_empty()
                || !damaged.is_empty()
                || !damaged_segments.is_empty())
            .then(|| (store.clone(), marks()))
        };
        let jobs = index.jobs.iter().map(|(job, state)| (job.clone(), state.for_ledger()));
        let failed = index.records.iter().filter(|record| record.status == Status::Failed);
        Self {
            follows: index.updated_at,
            failed_runs: failed.cloned().collect(),
            jobs: jobs.filter(|(_, state)| *state != JobState::default()).collect(),
            stores: index.stores.iter().filter_map(marks).collect(),
            drills: index.drills.clone(),
            log_check: index.log_check.clone(),
            skipped_check: index.skipped_check.clone(),
            losses: index.losses.clone(),
        }
    }
}

impl Ledger {
    /// Whether both record the same events.
    pub fn says_the_same_as(&self, other: Self) -> bool {
        *self == Self { follows: self.follows, ..other }
    }

    /// Puts its events in place of those that `index` has.
    pub fn restore_into(self, mut index: Index) -> Index {
        let Self { failed_runs, jobs, stores, drills, log_check, skipped_check, losses, .. } = self;
        index.records.retain(|record| record.status != Status::Failed);
        index.records.extend(failed_runs);
        for (store, Marks { place, withdrawn, damaged, bad_structure, damaged_segments, taken }) in
            stores
        {
            let cached = index
                .stores
                .remove(&store)
                .filter(|cached| cached.place == place)
                .unwrap_or_default();
            index.stores.insert(
                store,
                StoreState {
                    place,
                    withdrawn,
                    taken,
                    damaged,
                    bad_structure,
                    damaged_segments,
                    ..cached
                },
            );
        }
        Index { jobs, drills, log_check, skipped_check, losses, ..index }
    }

    pub(super) fn is_plausible(&self) -> bool {
        self.jobs.values().all(JobState::is_plausible)
    }
}
