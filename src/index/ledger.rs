//! What no listing can bring back. It has a file of its own, so that it outlives the cache.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::history::JobState;
use super::losses::Losses;
use super::state::StoreState;
use super::{Index, SkippedProof};
use crate::model::{DrillReport, JobName, Proof, Record, SnapshotName, Status, StoreName};

/// The part of the index that records events. A run that goes well leaves it as it is.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    failed_runs: Vec<Record>,
    jobs: BTreeMap<JobName, JobState>,
    stores: BTreeMap<StoreName, Marks>,
    drills: Vec<DrillReport>,
    proof: Option<Proof>,
    skipped_proof: Option<SkippedProof>,
    losses: Losses,
}

/// The fields of [`StoreState`] that have the same names.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Marks {
    place: String,
    withdrawn: BTreeSet<SnapshotName>,
    damaged: BTreeMap<SnapshotName, String>,
    bad_structure: BTreeSet<SnapshotName>,
}

impl From<&Index> for Ledger {
    fn from(index: &Index) -> Self {
        let marks = |(store, state): (&StoreName, &StoreState)| {
            let StoreState { place, withdrawn, damaged, bad_structure, .. } = state;
            let marks = || Marks {
                place: place.clone(),
                withdrawn: withdrawn.clone(),
                damaged: damaged.clone(),
                bad_structure: bad_structure.clone(),
            };
            // The place of `local` ties the failed runs to their folder.
            (store.is_local() || !withdrawn.is_empty() || !damaged.is_empty())
                .then(|| (store.clone(), marks()))
        };
        let jobs = index.jobs.iter().map(|(job, state)| (job.clone(), state.events()));
        let failed = index.records.iter().filter(|record| record.status == Status::Failed);
        Self {
            failed_runs: failed.cloned().collect(),
            jobs: jobs.filter(|(_, state)| *state != JobState::default()).collect(),
            stores: index.stores.iter().filter_map(marks).collect(),
            drills: index.drills.clone(),
            proof: index.proof.clone(),
            skipped_proof: index.skipped_proof.clone(),
            losses: index.losses.clone(),
        }
    }
}

/// An index that has yet to list anything.
impl From<Ledger> for Index {
    fn from(ledger: Ledger) -> Self {
        let Ledger { failed_runs, jobs, stores, drills, proof, skipped_proof, losses } = ledger;
        let state = |(store, Marks { place, withdrawn, damaged, bad_structure })| {
            (
                store,
                StoreState { place, withdrawn, damaged, bad_structure, ..StoreState::default() },
            )
        };
        let stores = stores.into_iter().map(state).collect();
        let records = failed_runs;
        Self { records, jobs, stores, drills, proof, skipped_proof, losses, ..Self::default() }
    }
}
