//! The `delete` command: by exact name, or a whole series.

use anyhow::{bail, ensure};

use super::{Context, remove};
use crate::index::{self, Reconciled};
use crate::model::{JobName, NodeName, Record, SnapshotName, StoreName};
use crate::settings::Settings;
use crate::store;

pub enum Selection {
    Names(Vec<SnapshotName>),
    Series { job: JobName, node: NodeName },
}

pub struct Report {
    pub copies: Vec<(Record, Result<(), store::Error>)>,
    /// These may hold copies that nobody could see.
    pub unlisted: Vec<store::Error>,
}

/// Deletes nothing unless everything that was asked for is found.
pub async fn delete(
    context: Context<'_>,
    selection: &Selection,
    stores: &[StoreName],
) -> anyhow::Result<Report> {
    // Any store may hold another node's pin.
    let mut found = context.catalog.reconcile(&context.catalog.settings().store_names()).await;
    found.unlisted.retain(|error| stores.contains(&error.store));
    let chosen = selection.choose(&found, stores, context.catalog.settings())?;
    if let Some(Record { name, .. }) = chosen.iter().find(|copy| copy.pinned) {
        bail!("deleted nothing: {name} is pinned; run `etcd-snapshotd unpin {name}` first");
    }
    // A newer manifest may say that the copy is another cluster's, or has more files than we know.
    for copy in chosen.iter().filter(|copy| copy.facts.origin.is_none()) {
        let (store, name) = (context.catalog.store(&copy.store)?, &copy.name);
        // A store that fails here will say so when it is asked to delete.
        if found.error_of(&copy.store).is_none()
            && let Ok(Some(Err(error))) = index::read_manifest(store, name).await
            && error.is_newer()
        {
            bail!("deleted nothing: {name} is in store {}, where {error}", copy.store);
        }
    }
    let mut copies = Vec::new();
    for store in context.catalog.stores_named(stores) {
        let here: Vec<_> =
            chosen.iter().copied().filter(|copy| copy.store == *store.name()).collect();
        if !store.name().is_local() {
            let (store, names): (_, Vec<_>) =
                (store.name().clone(), here.iter().map(|copy| copy.name.clone()).collect());
            context
                .catalog
                .update(move |index| index.store_mut(&store).withdrawn.extend(names))
                .await;
        }
        // A bucket that is not there would answer every delete with "already gone".
        if found.error_of(store.name()).is_none() {
            let results = remove::copies(context, store, &here).await;
            copies.extend(here.into_iter().cloned().zip(results));
        }
    }
    Ok(Report { copies, unlisted: found.unlisted })
}

impl Selection {
    fn choose<'a>(
        &self,
        found: &'a Reconciled,
        stores: &[StoreName],
        settings: &Settings,
    ) -> anyhow::Result<Vec<&'a Record>> {
        let cluster = settings.cluster_name.as_ref();
        let records = || found.index.records.iter().filter(|record| stores.contains(&record.store));
        let unseen = found.unlisted.first().map_or(String::new(), |error| format!(" ({error})"));
        match self {
            Self::Series { job, node } => {
                let in_series = |record: &&Record| {
                    record.facts.is_of_cluster(cluster)
                        && record.is_of_job(job)
                        && record.name.is_named_for(job, node)
                };
                let series: Vec<_> = records().filter(in_series).collect();
                ensure!(
                    !series.is_empty(),
                    "found no snapshots of job {job} from node {node}{unseen}"
                );
                Ok(series)
            }
            Self::Names(names) => {
                let is_ours = |record: &&Record| record.facts.other_cluster(cluster).is_none();
                let chosen: Vec<_> = records()
                    .filter(|record| names.contains(&record.name))
                    .filter(is_ours)
                    .collect();
                let Some(missing) =
                    names.iter().find(|name| chosen.iter().all(|record| record.name != **name))
                else {
                    return Ok(chosen);
                };
                let theirs = records()
                    .filter(|record| record.name == *missing)
                    .find_map(|record| record.facts.other_cluster(cluster));
                match theirs {
                    Some(theirs) => bail!(
                        "deleted nothing: {missing} belongs to cluster {theirs}; delete it with that cluster_name"
                    ),
                    None => bail!(
                        "deleted nothing: found no snapshot called {missing}{unseen}; `etcd-snapshotd list` shows the names"
                    ),
                }
            }
        }
    }
}
