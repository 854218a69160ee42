//! The prune engine's part for the change log: deletes the segments that no kept snapshot needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use tracing::info;

use super::{Mode, Pruner};
use crate::changelog::recorder::Expiry;
use crate::changelog::{self, Listing, SegmentName};
use crate::model::{Clock, JobName, SnapshotName, StoreName};
use crate::repo::index::Inventory;
use crate::repo::{Repository, remove};
use crate::settings::Settings;
use crate::store::{self, Store};

/// Returns how many segments go, now that the snapshots `deleted` have.
pub async fn prune(
    pruner: &Pruner<'_>,
    job: &JobName,
    (store, inventory): (&Store, Inventory<'_>),
    deleted: &BTreeSet<&SnapshotName>,
) -> Result<usize, store::Error> {
    let (settings, local) = (pruner.repo.settings(), pruner.repo.local());
    if !concerns(settings, job) {
        return Ok(0);
    }
    let work = async {
        let there = Listing::list(store).await?;
        let listed = if store.name().is_local() { None } else { Some(Listing::list(local).await?) };
        let here = listed.as_ref().unwrap_or(&there);
        let expired = inventory.expired_log(
            settings,
            (&there, here),
            deleted,
            (Timestamp::now(), Clock::read()),
        );
        if pruner.mode.context().is_some() {
            // A store may have been down when a consistency check failed, and a drill elsewhere marks only the store.
            for (from, to, store) in [(here, &there, store), (&there, here, local)] {
                for failed_range in from.failed_ranges_missing_from(to, &[]) {
                    failed_range.write_to(store).await?;
                }
            }
            return Ok(remove::log(pruner.repo, store, &there, &expired).await?.len());
        }
        Ok(expired.segments.len())
    };
    match pruner.mode {
        Mode::Run(context, _) => {
            context.run_lock.unless_preempted(Box::pin(work)).await.unwrap_or_else(|| {
                info!(%job, store = %store.name(), "job {job}: another run is waiting, so the daemon will prune the change log in store {} apart from the runs", store.name());
                pruner.repo.leave_log_unpruned();
                Ok(0)
            })
        }
        Mode::Command(_) | Mode::DryRun => work.await,
    }
}

/// Whether `job`'s retention covers the log. Once that is switched off, any job's clears it away.
fn concerns(settings: &Settings, job: &JobName) -> bool {
    match settings.changelog() {
        Some((own, _)) => own == job,
        None => settings.snapshot_dir.join(changelog::FOLDER).exists(),
    }
}

/// Retention for the recorder, which works outside the run lock.
pub struct LogExpiry(pub Arc<Settings>);

#[async_trait::async_trait]
impl Expiry for LogExpiry {
    async fn expired(
        &self,
        store: &StoreName,
        here: &Listing,
    ) -> anyhow::Result<BTreeSet<SegmentName>> {
        let (settings, index) =
            (&*self.0, Repository::open(Arc::clone(&self.0)).await?.index().await);
        let coverage = index.coverage_for_expiry(settings, here, |copy| copy.store == *store);
        let expired = index.log_policy(settings, here, Timestamp::now()).expired(here, &coverage);
        Ok(expired.segments.into_iter().collect())
    }

    async fn prune(
        &self,
        name: &StoreName,
        there: &Listing,
        here: &Listing,
    ) -> anyhow::Result<Vec<SegmentName>> {
        let (settings, repo) = (&*self.0, Repository::open(Arc::clone(&self.0)).await?);
        let (index, now) = (repo.index().await, Timestamp::now());
        // The cached index only shows whether the snapshots are worth listing.
        let coverage = index.coverage_for_expiry(settings, there, |copy| copy.store == *name);
        if index.log_policy(settings, here, now).expired(there, &coverage).segments.is_empty() {
            return Ok(Vec::new());
        }
        let found = repo.reconcile_unless_changed(&[name.clone(), StoreName::local()]).await;
        let Some(inventory) = found.inventory(name) else {
            return found
                .failure_of(name)
                .map_or(Ok(Vec::new()), |error| Err(error.clone().into()));
        };
        let expired =
            inventory.expired_log_between_runs(settings, (there, here), (now, Clock::read()));
        Ok(remove::log(&repo, repo.store(name)?, there, &expired).await?)
    }
}
