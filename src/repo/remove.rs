//! The one place that deletes: a snapshot from the index, then its file, then its manifest; and
//! segments of the change log.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use tracing::info;

use super::Context;
use super::index::{Event, Inventory, Pins};
use crate::changelog::expiry::Expired;
use crate::changelog::{FailedRange, SegmentName, Timeline};
use crate::model::{Included, Manifest, Pin, Record, SnapshotInfo, SnapshotName};
use crate::repo;
use crate::store::{self, Fault, FaultKind, Store};

const DELETES_AT_ONCE: usize = 3;
const SEGMENTS_AT_ONCE: usize = 8;

/// Why a copy is still there.
enum Kept {
    JustPinned,
    Refused(store::Error),
}

impl Kept {
    /// What the store said, if its own lock is the reason.
    fn lock(&self) -> Option<String> {
        match self {
            Self::Refused(error) if is_held(error) => Some(error.fault.detail.clone()),
            Self::Refused(_) | Self::JustPinned => None,
        }
    }

    fn into_error(self, store: &Store, name: &SnapshotName) -> store::Error {
        match self {
            Self::Refused(error) => error,
            Self::JustPinned => {
                let detail = "it has just been pinned".to_owned();
                store.error("delete", &name.to_string(), Fault { kind: FaultKind::Held, detail })
            }
        }
    }
}

/// Returns a result for each of `copies`, in their order. One failure does not stop the others.
pub async fn copies(
    context: Context<'_>,
    (store, inventory): (&Store, Inventory<'_>),
    copies: &[&Record],
) -> Vec<Result<(), store::Error>> {
    if copies.is_empty() {
        return Vec::new();
    }
    let names: BTreeSet<_> = copies.iter().map(|copy| copy.name.clone()).collect();
    let (repo, pins) = (context.repo, &inventory.index().pins);
    let deleted = Event::Deleted(store.name().clone(), names);
    repo.record(deleted.clone()).await;

    let deletes: Vec<_> = copies
        .iter()
        .enumerate()
        .map(|(position, copy)| async move { (position, one(store, copy, pins).await) })
        .collect();
    let mut results: Vec<_> =
        futures::stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE).boxed().collect().await;
    results.sort_by_key(|(position, _)| *position);

    // A `list` may have seen the files, and recorded them again, while they were going.
    repo.note(deleted).await;
    for (position, result) in &results {
        if let Err(kept) = result {
            repo.note(Event::NotDeleted(Box::new(copies[*position].clone()), kept.lock())).await;
        }
    }
    (results.into_iter().zip(copies))
        .map(|((_, result), copy)| result.map_err(|kept| kept.into_error(store, &copy.name)))
        .collect()
}

/// Whether the store's own lock refused the deletion. That is no failure: the copy goes later.
pub fn is_held(error: &store::Error) -> bool {
    error.fault.kind == FaultKind::Held
}

async fn one(store: &Store, copy: &Record, pins: &Pins) -> Result<(), Kept> {
    if !copy.status.has_file() {
        return Ok(());
    }
    // The listing is a while ago, and another node may have pinned it since.
    let known = pins.get(&copy.name);
    let written = repo::read_pin(store, &copy.name).await.map_err(Kept::Refused)?;
    let merged = known.zip(written.as_ref()).map(|(known, written)| known.merge(written));
    if known.into_iter().chain(&merged.or(written)).any(Pin::holds) {
        return Err(Kept::JustPinned);
    }
    store.delete(&copy.name.to_string()).await.map_err(Kept::Refused)?;
    info!(snapshot = %copy.name, store = %store.name(), "deleted {} from store {}", copy.name, store.name());
    // The snapshot is gone either way, and housekeeping removes what is left over.
    if let Err(error) = companions(store, &copy.name, &copy.info).await {
        tracing::warn!("{error}");
    }
    Ok(())
}

/// The manifest goes last, since it proves whose the rest is.
pub async fn companions(
    store: &Store,
    name: &SnapshotName,
    info: &SnapshotInfo,
) -> Result<(), store::Error> {
    if info.included.is_some() {
        store.delete(&Included::key(name)).await?;
    }
    store.delete(&Manifest::key(name)).await
}

/// The descriptions go last, since they prove whose the rest is.
pub async fn log(store: &Store, expired: &Expired) -> Result<(), store::Error> {
    let deletes = |keys: Vec<String>| {
        let delete = |key: String| async move { store.delete(&key).await };
        futures::stream::iter(keys)
            .map(delete)
            .buffered(SEGMENTS_AT_ONCE)
            .boxed()
            .try_collect::<()>()
    };
    let all = async {
        deletes(expired.segments.iter().map(SegmentName::key).collect()).await?;
        let timelines = expired.timelines.iter().copied().map(Timeline::key);
        deletes(expired.failed_ranges.iter().map(FailedRange::key).chain(timelines).collect()).await
    };
    match all.await {
        // The later ones are locked for longer still.
        Err(error) if is_held(&error) => return Ok(()),
        result => result?,
    }
    if let (count @ 1.., store) = (expired.segments.len(), store.name()) {
        info!(%store, "deleted {count} segments of the change log from store {store}");
    }
    Ok(())
}
