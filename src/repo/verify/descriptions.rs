//! `verify --all` for the timelines' descriptions. A store's segments cannot be used without theirs.

use anyhow::{Context, bail};
use tracing::warn;

use crate::changelog::{Broken, FOLDER, Listing, Listings, StoredLog, Timeline, TimelineId};
use crate::model::ClusterName;
use crate::repo::Repository;

/// The timelines of which `log` has segments but no usable description, and what is wrong with each.
/// One that no store describes is taken for this cluster's, or in a shared folder only warned of.
pub async fn check(
    repo: &Repository,
    listings: &Listings<'_>,
    log: StoredLog<'_>,
) -> Vec<(TimelineId, anyhow::Error)> {
    let (index, cluster) = (repo.index().await, repo.settings().cluster_name.as_ref());
    let is_shared =
        index.in_store(log.store.name()).any(|copy| copy.info.other_cluster(cluster).is_some());
    let mut problems = Vec::new();
    for id in log.listing.undescribed().into_keys() {
        let known = Listing::description_in(listings.iter(), id);
        if known.is_some_and(|it| !it.is_of_cluster(cluster)) {
            continue;
        }
        match read(log, id).await {
            Err(error) if known.is_none() && is_shared => {
                warn!("store {}: {error:#}; it may be another cluster's", log.store.name());
            }
            result => problems.extend(result.err().map(|error| (id, error))),
        }
    }
    problems
}

/// The listing as a repair of its descriptions leaves it, so that one pass checks those timelines too.
pub fn completed(listings: &Listings<'_>, listing: &Listing) -> Listing {
    let borrowed = |id| Some((id, Ok(Listing::description_in(listings.iter(), id)?.clone())));
    let mut completed = listing.clone();
    completed.timelines.extend(listing.undescribed().into_keys().filter_map(borrowed));
    completed
}

/// Writes another store's description.
pub async fn repair(
    listings: &Listings<'_>,
    log: StoredLog<'_>,
    id: TimelineId,
    cluster: Option<&ClusterName>,
) -> anyhow::Result<()> {
    let none_left = || {
        format!(
            "no other store has a good copy; run this on the node that recorded it, or give up that timeline by deleting the files and folders in {FOLDER} whose names start with {id}"
        )
    };
    let mut timeline =
        Listing::description_in(listings.iter(), id).with_context(none_left)?.clone();
    timeline.cluster_name = cluster.cloned();
    log.store.write(&Timeline::key(id), timeline.to_json()).await?;
    read(log, id).await.context("cannot read it back")
}

/// The error is [`Broken`] if the file is at fault.
async fn read(log: StoredLog<'_>, id: TimelineId) -> anyhow::Result<()> {
    let flaw = match log.store.read(&Timeline::key(id), Timeline::MAX_SIZE).await? {
        Some(json) if Timeline::has_newer_format(&json) => bail!("it is from a newer release"),
        Some(json) => match Timeline::from_json(&json, id) {
            Ok(_) => return Ok(()),
            Err(flaw) => Some(flaw),
        },
        // A prune deletes the segments first, and may have run since the listing.
        None => match log.listing.segments_of(id).last() {
            Some(last) if log.store.size(&log.listing.key_of(last)).await?.is_some() => None,
            _ => return Ok(()),
        },
    };
    Err(Broken(Timeline::unusable(id, flaw.as_deref())).into())
}
