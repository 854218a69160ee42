//! Every way in which the index changes. No I/O happens here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Hook, Index, RecordedError, SkippedCheck};
use crate::model::{
    ConsistencyCheck, Damage, DrillReport, JobName, Pin, Record, SnapshotName, Stage, StoreName,
};
use crate::repo::index;
use crate::repo::scan::Scans;
use crate::settings::Settings;

/// Something that happened, and that the index must know of.
#[derive(Clone)]
pub enum Event {
    /// These stores were asked what they hold.
    Listed(Arc<Scans>),
    /// A run ended with this record: a good or suspect local copy, or a failure.
    RunEnded(JobName, Box<Record>),
    /// A run failed, and its record could not be given a name.
    RunFailed(JobName, String),
    StagesTimed {
        job: JobName,
        stage_times: Vec<(Stage, Duration)>,
        failed_at: Option<Stage>,
    },
    SlotsSkipped(JobName, u64),
    /// In cluster scope, another node took the snapshot.
    SlotFilled(JobName),
    /// The hooks after a run were called, and these failed.
    HooksCalled {
        job: JobName,
        failed: BTreeSet<Hook>,
        problem: Option<RecordedError>,
    },
    UploadBegun(StoreName, SnapshotName),
    /// Put-only keys found a manifest of this name that is not ours.
    NameTaken(StoreName, SnapshotName),
    Uploaded(Box<Record>, Confirmation),
    UploadFailed(JobName, StoreName, RecordedError),
    Adopted(Box<Record>),
    /// An operator deletes these from a store, so they are not uploaded to it again.
    Withdrawn(StoreName, Vec<SnapshotName>),
    /// These copies are about to be deleted, or have been.
    Deleted(StoreName, BTreeSet<SnapshotName>),
    /// The copy is still there. The text is the store's, if its own lock is the reason.
    NotDeleted(Box<Record>, Option<String>),
    Pruned(JobName, StoreName, Option<RecordedError>),
    PinWritten(StoreName, SnapshotName, Pin),
    FoundDamaged {
        store: StoreName,
        name: SnapshotName,
        damage: Damage,
        cause: String,
    },
    FoundIntact(StoreName, SnapshotName),
    /// Every segment of a store was read, and those with these keys are damaged.
    SegmentsVerified(StoreName, BTreeSet<String>),
    Drilled(Box<DrillReport>),
    LogChecked(ConsistencyCheck),
    /// A drill's consistency check passed. That ends no alarm about a later range of the log.
    LogCheckedByDrill(ConsistencyCheck),
    CheckSkipped(SkippedCheck),
    /// An operator has seen that these are gone.
    LossesAcknowledged(Vec<SnapshotName>),
}

/// What shows that a store has an upload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Confirmation {
    /// The store has shown the file, with the right size.
    Shown,
    /// Put-only keys leave only its answer to the upload.
    Accepted,
}

impl Event {
    pub fn found_damaged(copy: &Record, damage: Damage, cause: String) -> Self {
        Self::FoundDamaged { store: copy.store.clone(), name: copy.name.clone(), damage, cause }
    }
}

impl Index {
    /// Makes the change, and returns what is worth a warning. [`Self::recompute`] must follow.
    pub fn apply(&mut self, event: Event, settings: &Settings, now: Timestamp) -> Vec<String> {
        match event {
            Event::Listed(scans) => return self.merge_scans(settings, &scans, now),
            Event::RunEnded(job, record) => self.record_run(&job, *record),
            Event::RunFailed(job, message) => self.job_mut(&job).failed(&message),
            Event::StagesTimed { job, stage_times, failed_at } => {
                self.job_mut(&job).record_stages(&stage_times, failed_at);
            }
            Event::SlotsSkipped(job, count) => self.job_mut(&job).skipped += count,
            Event::SlotFilled(job) => self.job_mut(&job).failures = 0,
            Event::HooksCalled { job, failed, problem } => {
                let state = self.job_mut(&job);
                (state.failed_hooks, state.hook_error) = (failed, problem);
            }
            Event::UploadBegun(store, name) => self.store_mut(&store).unconfirmed.extend([name]),
            Event::NameTaken(store, name) => self.store_mut(&store).taken.extend([name]),
            Event::Uploaded(copy, confirmation) => return self.uploaded(*copy, confirmation),
            Event::UploadFailed(job, store, problem) => {
                self.job_mut(&job).count_failure(Stage::Upload);
                self.job_mut(&job).upload_errors.insert(store, problem);
            }
            Event::Adopted(copy) => self.insert(*copy),
            Event::Withdrawn(store, names) => self.store_mut(&store).withdrawn.extend(names),
            Event::Deleted(store, names) => {
                self.remove(&store, &names);
                // A `list` may have missed them while they were going.
                self.losses.retain(|name, _| !names.contains(name));
            }
            Event::NotDeleted(copy, lock) => {
                self.store_mut(&copy.store).held.extend(lock.map(|why| (copy.name.clone(), why)));
                self.records.push(*copy);
            }
            Event::Pruned(job, store, None) => drop(self.job_mut(&job).prune_errors.remove(&store)),
            Event::Pruned(job, store, Some(problem)) => {
                self.job_mut(&job).count_failure(Stage::Retention);
                self.job_mut(&job).prune_errors.insert(store, problem);
            }
            Event::PinWritten(store, name, pin) => {
                self.store_mut(&store).pins.extend([(name, pin)]);
            }
            Event::FoundDamaged { store, name, damage, cause } => {
                self.mark_damaged(&store, &name, damage, &cause);
            }
            Event::FoundIntact(store, name) => self.clear_damage(&store, &name),
            Event::Drilled(report) => self.record_drill(settings, *report),
            Event::LogCheckedByDrill(_)
                if self.log_check.iter().any(|known| known.failure.is_some()) => {}
            Event::LogChecked(log_check) | Event::LogCheckedByDrill(log_check) => {
                (self.log_check, self.skipped_check) = (Some(log_check), None);
            }
            Event::SegmentsVerified(store, damaged) => {
                self.stores.entry(store).or_default().damaged_segments = damaged;
            }
            Event::CheckSkipped(skipped) => self.skipped_check = Some(skipped),
            Event::LossesAcknowledged(names) => self.losses.retain(|name, _| !names.contains(name)),
        }
        Vec::new()
    }

    fn uploaded(&mut self, copy: Record, confirmation: Confirmation) -> Vec<String> {
        let mut warnings = Vec::new();
        if confirmation == Confirmation::Accepted {
            let state = self.store_mut(&copy.store);
            if !std::mem::replace(&mut state.put_only, true) {
                warnings.push(format!("store {}: {}", copy.store, index::PUT_ONLY));
            }
            state.error = None;
        }
        if let Some(job) = &copy.info.job {
            self.job_mut(job).upload_errors.remove(&copy.store);
        }
        self.insert(copy);
        warnings
    }
}
