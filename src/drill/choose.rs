//! Which copy a drill takes. It prefers a remote one, which is what a disaster leaves.

use std::path::PathBuf;

use crate::db::HashCheck;
use crate::model::{DrillDetails, JobName, Record, Status, StoreName, Target};
use crate::repo::index::Index;
use crate::repo::{Filter, Repository, Selector};
use crate::settings::Settings;
use crate::sys::PROGRAM;

/// The file or stored copy that a drill restores.
pub enum Subject {
    File(PathBuf, HashCheck),
    Stored(Wanted),
}

/// What the operator or the schedule asked a drill to restore.
pub struct Wanted {
    pub(super) selector: Selector,
    pub(super) target: Option<Target>,
    from: Option<StoreName>,
    /// Then it proves this node's own series, if there is one.
    is_scheduled: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NothingToDrill(pub(super) String);

impl Subject {
    pub fn stored(selector: Selector, from: Option<StoreName>, target: Option<Target>) -> Self {
        Self::Stored(Wanted { selector, target, from, is_scheduled: false })
    }

    pub fn scheduled(job: JobName) -> Self {
        let selector = Selector::Latest(Filter { job: Some(job), ..Filter::default() });
        Self::Stored(Wanted { selector, target: None, from: None, is_scheduled: true })
    }
}

impl Wanted {
    /// Writes what it chose into `details`, also if that store then fails.
    pub(super) async fn find(
        &self,
        repo: &Repository,
        details: &mut DrillDetails,
    ) -> anyhow::Result<Record> {
        let settings = repo.settings();
        details.job = self.job().cloned();
        let mut unlisted = None;
        for store in self.stores(settings, &repo.index().await) {
            let found = repo.reconcile_unless_changed(std::slice::from_ref(&store)).await;
            details.store = Some(store.clone());
            if let Some(error) = found.failure_of(&store) {
                // A name may be in another store, but the latest backup here cannot be had.
                if matches!(self.selector, Selector::Latest(_)) {
                    return Err(error.clone().into());
                }
                unlisted = Some(error.clone());
            }
            let copy = self
                .pick(settings, &found.index, &store)?
                .filter(|_| found.error_of(&store).is_none());
            if let Some(copy) = copy {
                describe(copy, details);
                return Ok(copy.clone());
            }
        }
        let index = repo.index().await;
        anyhow::ensure!(
            !self.is_scheduled
                || self.job().is_none_or(|job| index
                    .drills_of(job)
                    .all(|report| report.details.store != details.store)),
            "the job has no snapshot there any more"
        );
        let unseen = unlisted.map_or(String::new(), |error| format!(" ({error})"));
        Err(NothingToDrill(format!(
            "found no such snapshot to drill{unseen}; `{PROGRAM} list` shows what there is, and `--from local` takes the copy on this disk"
        ))
        .into())
    }

    fn job(&self) -> Option<&JobName> {
        match &self.selector {
            Selector::Latest(filter) => filter.job.as_ref(),
            Selector::Named(_) => None,
        }
    }

    /// The one that has waited longest for a drill comes first, so that each gets its turn.
    fn stores(&self, settings: &Settings, index: &Index) -> Vec<StoreName> {
        if let Some(store) = &self.from {
            return vec![store.clone()];
        }
        let mut stores =
            self.job().map_or_else(|| settings.store_names(), |job| settings.stores_of(job));
        stores.retain(|store| !index.is_put_only(store));
        // The disk stands in for no store that should have the latest.
        if stores.len() > 1 && matches!(self.selector, Selector::Latest(_)) {
            stores.retain(|store| !store.is_local());
        }
        let has_failed = |store: &StoreName| {
            index.failed_drills(settings).any(|report| report.details.store.as_ref() == Some(store))
        };
        // By hand, a store whose drill failed is the one that is being asked about.
        stores.sort_by_key(|store| {
            (
                store.is_local(),
                self.is_scheduled || !has_failed(store),
                index.last_drill_in(store, self.job()),
            )
        });
        stores
    }

    /// Unlike a restore's `latest`, this does not pass over a damaged copy, nor a series that failed.
    fn pick<'a>(
        &self,
        settings: &Settings,
        index: &'a Index,
        store: &StoreName,
    ) -> Result<Option<&'a Record>, NothingToDrill> {
        let lineage = index.lineage(settings, &[]);
        let subject = match &self.selector {
            Selector::Latest(filter) => {
                lineage.requested(filter.cluster_id.as_deref()).map_err(NothingToDrill)?
            }
            Selector::Named(_) => None,
        };
        let is_own = |copy: &Record| self.job().is_some_and(|job| settings.is_in_series(copy, job));
        let failed = index
            .failed_drills(settings)
            .filter(|report| report.details.store.as_ref() == Some(store));
        let failed: Vec<_> = failed.filter_map(|report| report.details.name()).collect();
        let has_failed = |copy: &Record| failed.iter().any(|name| name.has_same_series(&copy.name));
        let may_be_latest = |copy: &Record| {
            copy.status != Status::Suspect
                && copy.info.is_of_cluster(settings.cluster_name.as_ref())
                && lineage.leads_to(copy, subject)
        };
        Ok((index
            .in_store(store)
            .filter(|copy| copy.status.has_file() && self.selector.allows(copy)))
        .filter(|copy| matches!(self.selector, Selector::Named(_)) || may_be_latest(copy))
        .max_by_key(|copy| (self.is_scheduled && is_own(copy), has_failed(copy), copy.order())))
    }
}

pub(super) fn describe(copy: &Record, details: &mut DrillDetails) {
    details.snapshot = Some(copy.name.to_string());
    details.location.clone_from(&copy.location);
    details.job.clone_from(&copy.info.job);
    details.node_name.clone_from(&copy.info.node_name);
    details.scope = copy.info.scope;
    details.imported = copy.info.imported.is_some();
}
