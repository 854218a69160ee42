//! Asks the stores, and if need be etcd, for what a [`Chooser`] needs.

use std::time::Duration;

use tracing::{debug, warn};

use super::index::{Index, Reconciled};
use super::{Chooser, Repository};
use crate::changelog::{Coverage, Listing, Listings};
use crate::etcd::{self, Freshness};
use crate::lineage::LiveEtcd;
use crate::model::{JobName, NodeName, Record, SnapshotName, StoreName};
use crate::settings::Settings;

/// etcd may well be down when a snapshot is wanted.
const ETCD_DEADLINE: Duration = Duration::from_secs(3);

/// A stored snapshot as an operator names it: exactly, or as `latest`.
#[derive(Debug, Clone)]
pub enum Selector {
    Named(SnapshotName),
    Latest(Filter),
}

/// What narrows `latest`.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub job: Option<JobName>,
    pub node: Option<NodeName>,
    /// etcd's cluster ID, or the ID of a history.
    pub cluster_id: Option<String>,
}

impl Filter {
    /// Whether it has this job and node.
    pub fn allows(&self, record: &Record) -> bool {
        self.job.as_ref().is_none_or(|job| record.is_of_job(job))
            && self.node.as_ref().is_none_or(|node| record.is_of_node(node))
    }
}

impl Selector {
    /// The copy in `from`, or else the best one.
    pub async fn find(
        &self,
        repo: &Repository,
        from: Option<&StoreName>,
    ) -> anyhow::Result<Record> {
        let (settings, found) = (repo.settings(), self.list(repo, from).await);
        // Only a log can show that a cluster goes on before it takes its next snapshot.
        let needs_logs = matches!(self, Self::Latest(_))
            && found.index.has_log(settings)
            && found.index.lineage(settings, &[]).has_unconfirmed_end();
        let logs = repo.logs(if needs_logs { found.listed() } else { &[] }).await;
        for error in &logs.unlisted {
            warn!(
                "a part of the change log cannot be read, so `latest` may be of another cluster in this folder: {error}"
            );
        }
        self.choose(repo, &found, from, &logs, |_, copy| copy.clone()).await
    }

    /// The change log, and what it can restore.
    pub async fn coverage<'a>(
        &self,
        repo: &'a Repository,
        from: Option<&StoreName>,
    ) -> anyhow::Result<(Listings<'a>, Coverage)> {
        let stores = stores(repo.settings(), from);
        // Even for a name on this disk, since the stores' manifests place their timelines.
        let (found, logs) = tokio::join!(
            Box::pin(repo.reconcile_unless_changed(&stores)),
            Box::pin(repo.logs(&stores)),
        );
        let coverage = self
            .choose(repo, &found, from, &logs, |chooser, copy| chooser.coverage(self, copy))
            .await?;
        Ok((logs, coverage))
    }

    /// Whether it has this name, or for `latest`, this job and node.
    pub fn allows(&self, record: &Record) -> bool {
        match self {
            Self::Named(name) => record.name == *name,
            Self::Latest(filter) => filter.allows(record),
        }
    }

    async fn list(&self, repo: &Repository, from: Option<&StoreName>) -> Reconciled {
        // A name that is on this disk needs no store, which may well be down.
        if matches!(self, Self::Named(_)) && from.is_none() {
            let found = repo.reconcile_unless_changed(&[StoreName::local()]).await;
            let is_it = |copy: &Record| self.allows(copy) && copy.status.is_intact();
            if found.listed().iter().any(|local| found.index.in_store(local).any(is_it)) {
                return found;
            }
        }
        repo.reconcile_unless_changed(&stores(repo.settings(), from)).await
    }

    async fn choose<T>(
        &self,
        repo: &Repository,
        found: &Reconciled,
        from: Option<&StoreName>,
        logs: &Listings<'_>,
        then: impl FnOnce(&Chooser<'_>, &Record) -> T,
    ) -> anyhow::Result<T> {
        let (settings, logs) = (repo.settings(), logs.iter().collect::<Vec<_>>());
        let is_open = matches!(self, Self::Latest(Filter { cluster_id: None, .. }));
        let live = if is_open { found.index.ask_etcd(settings, &logs).await } else { None };
        let chooser = Chooser { settings, found, from, logs: &logs, live: live.as_ref() };
        let choice = match chooser.choose(self) {
            Ok(choice) => choice,
            // This also keeps `--if-empty` from taking an emptied bucket for a new cluster's.
            Err(error) => match repo.hints_at_deleted(found).await.first() {
                Some(hint) => anyhow::bail!("{error:#}; {hint}"),
                None => return Err(error),
            },
        };
        for warning in &choice.warnings {
            warn!("{warning}");
        }
        Ok(then(&chooser, choice.copy))
    }
}

impl Index {
    /// All records, or with `--cluster-id` those of that cluster.
    pub fn records_of(
        &self,
        settings: &Settings,
        selector: &Selector,
    ) -> Result<Vec<&Record>, String> {
        let Selector::Latest(Filter { cluster_id: Some(id), .. }) = selector else {
            return Ok(self.records.iter().collect());
        };
        let lineage = self.lineage(settings, &[]);
        let history = lineage.pick(id)?;
        Ok(self.records.iter().filter(|copy| lineage.leads_to(copy, Some(history))).collect())
    }

    /// Asks only if the snapshots leave it open which history this node's cluster is on. `None` also
    /// if no member with a quorum answers soon.
    pub async fn ask_etcd(&self, settings: &Settings, logs: &[&Listing]) -> Option<LiveEtcd> {
        if !self.lineage(settings, logs).is_contested() {
            return None;
        }
        let ask = async {
            let member = etcd::pick(&settings.etcd, Freshness::Proven).await?;
            anyhow::Ok(LiveEtcd {
                cluster_id: member.cluster_id(),
                position: member.position().await?,
            })
        };
        let answer = tokio::time::timeout(ETCD_DEADLINE, Box::pin(ask)).await.ok()?;
        answer
            .inspect_err(|error| debug!("etcd does not say which cluster this is: {error:#}"))
            .ok()
    }
}

fn stores(settings: &Settings, from: Option<&StoreName>) -> Vec<StoreName> {
    from.map_or_else(|| settings.store_names(), |store| vec![store.clone()])
}
