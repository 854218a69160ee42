//! What one run is asked to do.

use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use tracing::warn;

use super::slot::Slot;
use crate::changelog::BaseNeeded;
use crate::etcd::{Freshness, PickError};
use crate::model::{JobName, Metadata, Origin, Record, SnapshotInfo, SnapshotName};
use crate::repo::Repository;
use crate::settings::{BackupOptions, Job, Settings, read_metadata_file};
use crate::sys::task::blocking;

const NAME_POLL: Duration = Duration::from_millis(50);

/// What one run is asked to do, and for which job.
pub struct Request {
    pub job: JobName,
    pub origin: Origin,
    pub options: BackupOptions,
    pub freshness: Freshness,
    /// Wins over the metadata in `options`.
    pub metadata: Metadata,
    /// The slot to fill, for a scheduled run in cluster scope.
    pub slot: Option<Slot>,
    /// Set if the run is to give the change log a snapshot to start from.
    pub base_for: Option<BaseNeeded>,
    /// Why the slot could not be claimed. The run fails with it, even if etcd is back by then.
    pub refusal: Option<PickError>,
}

impl Request {
    pub fn job(name: &JobName, job: &Job) -> Self {
        Self::new(name.clone(), Origin::Job, job.options.clone())
    }

    pub fn on_demand(series: JobName, settings: &Settings) -> Self {
        Self::new(series, Origin::OnDemand, BackupOptions::new(settings.remote_names()))
    }

    fn new(job: JobName, origin: Origin, options: BackupOptions) -> Self {
        Self {
            job,
            origin,
            options,
            freshness: Freshness::Proven,
            metadata: Metadata::new(),
            slot: None,
            base_for: None,
            refusal: None,
        }
    }

    /// What is known before etcd has been asked.
    pub(super) fn info(&self, settings: &Settings) -> SnapshotInfo {
        SnapshotInfo {
            slot_end: self.slot.filter(|_| self.base_for.is_none()).map(|slot| slot.end),
            for_log: self.base_for.is_some(),
            ..settings.info_for(&self.job, self.origin)
        }
    }

    /// A label is never worth a backup, so a bad `metadata_file` only warns.
    pub(super) async fn read_metadata(&self) -> Metadata {
        let mut metadata = self.options.metadata.clone();
        if let Some(path) = self.options.metadata_file.clone() {
            let (from_file, problem) = blocking(move || read_metadata_file(&path)).await;
            metadata.extend(from_file);
            if let Some(problem) = problem {
                warn!("job {}: {problem}", self.job);
            }
        }
        metadata.extend(self.metadata.clone());
        metadata
    }

    /// The name for this second. If a file or a record that `counts` has it, waits for the next.
    pub(super) async fn fresh_name(
        &self,
        repo: &Repository,
        counts: fn(&Record) -> bool,
    ) -> anyhow::Result<SnapshotName> {
        let index = repo.index().await;
        let compression = self.options.archive.compression();
        let give_up =
            tokio::time::Instant::now() + self.options.timeout.max(Duration::from_secs(2));
        loop {
            let name = repo.settings().snapshot_name(&self.job, Timestamp::now(), compression);
            let is_recorded = index
                .records
                .iter()
                .any(|record| counts(record) && record.name.has_same_stem(&name));
            if !is_recorded && repo.local().size(&name.to_string()).await?.is_none() {
                return Ok(name);
            }
            ensure!(
                tokio::time::Instant::now() < give_up,
                "{name} exists already; check the clock"
            );
            tokio::time::sleep(NAME_POLL).await;
        }
    }
}
