//! The `delete` command: by exact name, a whole series, or all of another cluster.

use anyhow::{anyhow, bail, ensure};

use super::index::{Event, Index, Reconciled};
use super::{Context, Repository, remove};
use crate::changelog::Listing;
use crate::changelog::expiry::Expired;
use crate::evidence::Fact;
use crate::lineage::{HistoryRef, Lineage};
use crate::model::{JobName, NodeName, Origin, Owner, Record, SnapshotName, StoreName};
use crate::repo;
use crate::settings::Settings;
use crate::store::{self, Store};
use crate::sys::PROGRAM;

/// The snapshots that `delete` was asked to remove.
pub enum Selection {
    Names(Vec<SnapshotName>),
    Series {
        job: JobName,
        node: NodeName,
    },
    /// By what `--cluster-id` takes.
    Cluster(String),
}

/// What `delete` did to each copy, and which stores it could not list.
pub struct Report {
    pub copies: Vec<(Record, Result<(), store::Error>)>,
    /// The stores that could not be listed, and so may hold more copies.
    pub unlisted: Vec<store::Error>,
}

/// Deletes nothing unless everything that was asked for is found.
pub async fn delete(
    context: Context<'_>,
    selection: &Selection,
    stores: &[StoreName],
) -> anyhow::Result<Report> {
    // Any store may hold another node's pin.
    let mut found = context.repo.reconcile(&context.repo.settings().store_names()).await;
    found.unlisted.retain(|error| stores.contains(&error.store));
    let chosen = selection.choose(&found, stores, context.repo.settings())?;
    if let Some(Record { name, .. }) = chosen.iter().find(|copy| copy.pinned) {
        bail!("deleted nothing: {name} is pinned; run `{PROGRAM} unpin {name}` first");
    }
    // A newer manifest may say that the copy is another cluster's, or has more files than we know.
    for copy in chosen.iter().filter(|copy| copy.info.origin == Origin::NoManifest) {
        let (store, name) = (context.repo.store(&copy.store)?, &copy.name);
        // A store that fails here will say so when it is asked to delete.
        if found.error_of(&copy.store).is_none()
            && let Ok(Some(Err(error))) = repo::read_manifest(store, name).await
            && error.has_newer_format()
        {
            bail!("deleted nothing: {name} is in store {}, where {error}", copy.store);
        }
    }
    let (mut copies, mut log_errors) = (Vec::new(), Vec::new());
    for store in context.repo.stores_named(stores) {
        let here: Vec<_> =
            chosen.iter().copied().filter(|copy| copy.store == *store.name()).collect();
        if !store.name().is_local() {
            let names = here.iter().map(|copy| copy.name.clone()).collect();
            context.repo.note(Event::Withdrawn(store.name().clone(), names)).await;
        }
        // A bucket that is not there would answer every delete with "already gone".
        let Some(inventory) = found.inventory(store.name()) else { continue };
        // First, since only its snapshots show whose the log is.
        if let Selection::Cluster(id) = selection
            && let Err(error) = delete_log(context.repo, store, &found.index, id).await
        {
            log_errors.push(error);
            continue;
        }
        let fact = |copy: &Record| Fact::Deleted {
            snapshot: copy.name.clone(),
            store: copy.store.clone(),
        };
        let going: Vec<_> = here.iter().map(|copy| (*copy, fact(copy))).collect();
        let results = remove::copies(context, (store, inventory), &going).await;
        copies.extend(here.into_iter().cloned().zip(results));
    }
    context.repo.save().await;
    Ok(Report { copies, unlisted: [found.unlisted, log_errors].concat() })
}

/// The history that `id` names, and those before it that are not this cluster's too.
fn histories_of(lineage: &Lineage<'_>, id: &str) -> Result<Vec<HistoryRef>, String> {
    let head = lineage.pick(id)?;
    let is_ours = |history| {
        lineage
            .current()
            .is_some_and(|current| current == history || lineage.replaced(current, history))
    };
    if is_ours(head) {
        return Err(format!(
            "{id} is this node's own cluster; delete its snapshots by name, or with --job"
        ));
    }
    let is_shared = |history| {
        lineage.clusters().iter().any(|other| *other != head && lineage.replaced(*other, history))
    };
    let before = lineage.all().filter(|history| {
        lineage.replaced(head, *history) && !is_ours(*history) && !is_shared(*history)
    });
    Ok(before.chain([head]).collect())
}

async fn delete_log(
    repo: &Repository,
    store: &Store,
    index: &Index,
    id: &str,
) -> Result<(), store::Error> {
    let mut listing = Listing::list(store).await?;
    let timelines: Vec<_> = {
        let lineage = index.lineage(repo.settings(), &[&listing]);
        let histories = histories_of(&lineage, id).unwrap_or_default();
        let own = lineage.traces().iter().filter(|(_, placement)| {
            placement.history().is_some_and(|history| histories.contains(&history))
        });
        own.map(|(trace, _)| trace.id).collect()
    };
    listing.add_subfolders(store, |folder| timelines.contains(&folder.timeline)).await?;
    let segments = timelines.iter().flat_map(|id| listing.segments_of(*id)).copied().collect();
    let failed_ranges = listing
        .failed_ranges
        .iter()
        .filter(|failed_range| timelines.contains(&failed_range.timeline))
        .copied()
        .collect();
    remove::log(repo, store, &listing, &Expired { segments, failed_ranges, timelines })
        .await
        .map(drop)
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
            Self::Cluster(id) => {
                let lineage = found.index.lineage(settings, &[]);
                let histories = histories_of(&lineage, id)
                    .map_err(|why| anyhow!("deleted nothing: {why}{unseen}"))?;
                let is_theirs = |copy: &&Record| {
                    lineage.history_of(copy).is_some_and(|history| histories.contains(&history))
                };
                Ok(records().filter(is_theirs).collect())
            }
            Self::Series { job, node } => {
                let in_series = |record: &&Record| {
                    record.info.is_of_cluster(cluster)
                        && record.standing.owner != Owner::OtherCluster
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
                let is_ours = |record: &&Record| record.info.other_cluster(cluster).is_none();
                let chosen: Vec<_> = records()
                    .filter(|record| names.contains(&record.name))
                    .filter(is_ours)
                    .collect();
                let is_another = |copy: &&&Record| {
                    found.index.namesake_of(copy).is_some_and(|other| {
                        stores.len() > 1 && copy.status.has_file() && stores.contains(&other.store)
                    })
                };
                if let Some(Record { name, .. }) = chosen.iter().find(is_another) {
                    bail!(
                        "deleted nothing: two different snapshots are called {name}; pick one with --store"
                    );
                }
                let Some(missing) =
                    names.iter().find(|name| chosen.iter().all(|record| record.name != **name))
                else {
                    return Ok(chosen);
                };
                let theirs = records()
                    .filter(|record| record.name == *missing)
                    .find_map(|record| record.info.other_cluster(cluster));
                match theirs {
                    Some(theirs) => bail!(
                        "deleted nothing: {missing} belongs to cluster {theirs}; delete it with that cluster_name"
                    ),
                    None => bail!(
                        "deleted nothing: found no snapshot called {missing}{unseen}; `{PROGRAM} list` shows the names"
                    ),
                }
            }
        }
    }
}
