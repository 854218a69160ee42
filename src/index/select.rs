//! Which stored copy a name or `latest` means.

use anyhow::{Context, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use tracing::warn;

use super::{Catalog, Index};
use crate::model::{ClusterName, JobName, NodeName, Record, SnapshotName, Status, StoreName};

/// Another node's clock may be this far ahead before its snapshots count as dated in the future.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);
const SEE_LIST: &str = "`etcd-snapshotd list` shows what there is";

/// A complete listing found nothing at all that could be this cluster's, not even an unusable file.
#[derive(Debug, thiserror::Error)]
#[error("found no successful snapshot of this cluster; {SEE_LIST}")]
pub struct NoSnapshots;

#[derive(Debug, Clone)]
pub enum Selector {
    Named(SnapshotName),
    Latest { job: Option<JobName>, node: Option<NodeName> },
}

impl Selector {
    /// The copy in `from`, or else the best one: intact before damaged, and local before remote.
    pub async fn find(
        &self,
        catalog: &Catalog,
        from: Option<&StoreName>,
    ) -> anyhow::Result<Record> {
        let cluster = catalog.settings().cluster_name.as_ref();
        let stores =
            from.map_or_else(|| catalog.settings().store_names(), |store| vec![store.clone()]);
        // A name that is on this disk needs no store, which may well be down.
        if matches!(self, Self::Named(_)) && from.is_none() {
            let local = [StoreName::local()];
            let index = catalog.reconcile_unless_changed(&local).await.index;
            if let Some(copy) =
                self.pick(&index, &local, cluster).filter(|copy| copy.status.is_intact())
            {
                return Ok(copy.clone());
            }
        }
        let found = catalog.reconcile_unless_changed(&stores).await;
        let listed: Vec<_> =
            stores.into_iter().filter(|store| found.error_of(store).is_none()).collect();
        let copy = self.pick(&found.index, &listed, cluster);
        if let Some(error) = found.unlisted.first() {
            if matches!(self, Self::Latest { .. }) && from.is_none() {
                bail!(
                    "cannot tell which snapshot is the latest: {error}; name one, or pick a store with --from"
                );
            }
            if copy.is_none() {
                return Err(error.clone().into());
            }
        }
        if let Self::Named(name) = self {
            return copy
                .cloned()
                .with_context(|| format!("found no snapshot or file called {name}; {SEE_LIST}"));
        }
        let passed_over = self.passed_over(&found.index, &listed, cluster, copy);
        let Some(latest) = copy else {
            return Err(why_no_latest(&found.index, cluster, passed_over));
        };
        recall_alarms(&found.index, latest);
        if let Some(newer) = passed_over {
            warn!("`latest` passes over {newer}");
        }
        Ok(latest.clone())
    }

    /// Whether it has this name, or for `latest`, this job and node.
    pub fn allows(&self, record: &Record) -> bool {
        match self {
            Self::Named(name) => record.name == *name,
            Self::Latest { job, node } => {
                job.as_ref().is_none_or(|job| record.is_of_job(job))
                    && node.as_ref().is_none_or(|node| record.is_of_node(node))
            }
        }
    }

    pub fn matches(&self, record: &Record) -> bool {
        self.allows(record) && record.status.has_file()
    }

    fn candidates<'a>(
        &self,
        index: &'a Index,
        stores: &[StoreName],
    ) -> impl Iterator<Item = &'a Record> {
        index
            .records
            .iter()
            .filter(move |record| self.matches(record) && stores.contains(&record.store))
    }

    fn pick<'a>(
        &self,
        index: &'a Index,
        stores: &[StoreName],
        cluster: Option<&ClusterName>,
    ) -> Option<&'a Record> {
        let now = Timestamp::now();
        let may_be_latest = |record: &Record| {
            record.status == Status::Successful
                && record.facts.is_of_cluster(cluster)
                && now.duration_until(record.name.taken()) <= CLOCK_SKEW
        };
        self.candidates(index, stores)
            .filter(|record| matches!(self, Self::Named(_)) || may_be_latest(record))
            .max_by_key(|record| (&record.name, record.status.is_intact(), record.store.is_local()))
    }

    /// The newest file after `latest`, and why it will not do. It is never passed over silently.
    fn passed_over(
        &self,
        index: &Index,
        stores: &[StoreName],
        cluster: Option<&ClusterName>,
        latest: Option<&Record>,
    ) -> Option<String> {
        let record = self
            .candidates(index, stores)
            .filter(|record| record.facts.other_cluster(cluster).is_none())
            .filter(|record| latest.is_none_or(|latest| record.name.taken() > latest.name.taken()))
            .last()?;
        let why = record.message.as_deref().unwrap_or("it is dated in the future");
        Some(format!("{} in store {}: {why}", record.name, record.store))
    }
}

fn why_no_latest(
    index: &Index,
    cluster: Option<&ClusterName>,
    passed_over: Option<String>,
) -> anyhow::Error {
    let may_be_ours =
        |record: &Record| record.status.has_file() && record.facts.other_cluster(cluster).is_none();
    match passed_over {
        Some(only) => anyhow!(
            "found no successful snapshot of this cluster; to use this one, name it: {only}"
        ),
        None if index.records.iter().any(may_be_ours) => anyhow!(
            "this cluster has snapshots, but none that --job, --node or --from allows; `etcd-snapshotd list` shows them"
        ),
        None => NoSnapshots.into(),
    }
}

/// The newest snapshot may be of the very disaster that it is wanted for.
fn recall_alarms(index: &Index, latest: &Record) {
    let mut alarms =
        index.pins.range(..&latest.name).filter_map(|(name, pin)| pin.alarm_text(name));
    if let Some(alarm) = alarms.next_back() {
        warn!("`latest` may lack data: {alarm}");
    }
}
