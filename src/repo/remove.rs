//! The one place that deletes: a snapshot from the index, then its file, then its manifest; and
//! segments of the change log.

use std::collections::BTreeSet;

use futures::StreamExt;
use tracing::{info, warn};

use super::index::{Event, Inventory, Pins};
use super::{Context, Repository, pin_files};
use crate::changelog::expiry::Expired;
use crate::changelog::{FailedRange, Listing, SegmentName, Timeline};
use crate::evidence::Fact;
use crate::model::{Included, Manifest, Pin, Record, SnapshotInfo, SnapshotName};
use crate::store::{self, Fault, FaultKind, Store};

const DELETES_AT_ONCE: usize = 3;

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

/// Returns a result for each of `going`, in their order. One failure does not stop the others. Each
/// copy comes with what the evidence record is to say of it.
pub async fn copies(
    context: Context<'_>,
    (store, inventory): (&Store, Inventory<'_>),
    going: &[(&Record, Fact)],
) -> Vec<Result<(), store::Error>> {
    if going.is_empty() {
        return Vec::new();
    }
    // The entry goes first, so that an interruption hides nothing. But a removal that keeps being
    // refused would then fill the record, so a retry is entered only once it has worked.
    let mut jobs = inventory.index().jobs.values();
    let has_refused = jobs.any(|job| job.prune_errors.contains_key(store.name()));
    let is_retry = |(copy, fact): &(&Record, Fact)| {
        matches!(fact, Fact::Pruned { on_demand: false, .. })
            && (has_refused || copy.held.is_some())
    };
    let announced = going.iter().filter(|it| it.0.status.has_file() && !is_retry(it));
    context.repo.add_evidence(announced.map(|(_, fact)| fact.clone()).collect::<Vec<_>>()).await;

    let copies: Vec<_> = going.iter().map(|(copy, _)| *copy).collect();
    let results = from_index_and_store(context, (store, inventory), &copies).await;
    let correction = |(going, result): (&(&Record, Fact), &Result<(), store::Error>)| match result {
        Ok(()) => is_retry(going).then(|| going.1.clone()),
        Err(error) => (!is_retry(going)).then(|| Fact::NotRemoved {
            snapshot: going.0.name.clone(),
            store: store.name().clone(),
            message: error.fault.detail.clone(),
        }),
    };
    let corrections: Vec<_> = going.iter().zip(&results).filter_map(correction).collect();
    context.repo.add_evidence(corrections).await;
    results
}

async fn from_index_and_store(
    context: Context<'_>,
    (store, inventory): (&Store, Inventory<'_>),
    copies: &[&Record],
) -> Vec<Result<(), store::Error>> {
    let names: BTreeSet<_> = copies.iter().map(|copy| copy.name.clone()).collect();
    let (repo, pins) = (context.repo, &inventory.index().pins);
    let deleted = Event::Deleted(store.name().clone(), names);
    repo.record(deleted.clone()).await;

    let mut results = Vec::new();
    for batch in copies.chunks(Store::MAX_BATCH) {
        let gone = &together(store, batch, pins).await;
        let delete = async |copy: &Record| {
            if gone.contains(&copy.name) { Ok(()) } else { one(store, copy, pins).await }
        };
        let deletes: Vec<_> = batch.iter().map(|copy| delete(copy)).collect();
        let deletes = futures::stream::iter(deletes).buffered(DELETES_AT_ONCE);
        results.extend(deletes.boxed().collect::<Vec<_>>().await);
    }

    // A `list` may have seen the files, and recorded them again, while they were going.
    repo.note(deleted).await;
    for (copy, result) in copies.iter().zip(&results) {
        if let Err(kept) = result {
            repo.note(Event::NotDeleted(Box::new((*copy).clone()), kept.lock())).await;
        }
    }
    (results.into_iter().zip(copies))
        .map(|(result, copy)| result.map_err(|kept| kept.into_error(store, &copy.name)))
        .collect()
}

/// Whether the store's own lock refused the deletion. That is no failure: the copy goes later.
pub fn is_held(error: &store::Error) -> bool {
    error.fault.kind == FaultKind::Held
}

/// Deletes with a few requests those of `copies` that have no pin file, and returns their names. It
/// returns none if the store cannot do that.
async fn together<'a>(
    store: &Store,
    copies: &[&'a Record],
    pins: &Pins,
) -> BTreeSet<&'a SnapshotName> {
    if copies.len() < Store::MIN_BATCH {
        return BTreeSet::new();
    }
    // As in `one`, another node may have pinned a copy since the listing.
    let Ok(written) = pin_files::list(store).await else { return BTreeSet::new() };
    let written: BTreeSet<_> = written.into_iter().map(|(name, _)| name).collect();
    let is_plain = |copy: &&&Record| {
        copy.status.has_file() && !written.contains(&copy.name) && !pins.contains_key(&copy.name)
    };
    let plain: Vec<_> = copies.iter().filter(is_plain).copied().collect();
    let files: Vec<_> = plain.iter().map(|copy| copy.name.to_string()).collect();
    if !store.delete_batch(&files).await {
        return BTreeSet::new();
    }
    for copy in &plain {
        log_deleted(store, copy);
    }
    let with_included = plain.iter().filter(|copy| copy.info.included.is_some());
    let included: Vec<_> = with_included.map(|copy| Included::key(&copy.name)).collect();
    let manifests: Vec<_> = plain.iter().map(|copy| Manifest::key(&copy.name)).collect();
    let companions = async {
        store.delete_all(&included).await?;
        store.delete_all(&manifests).await
    };
    if let Err(error) = companions.await {
        warn!("{error}");
    }
    plain.into_iter().map(|copy| &copy.name).collect()
}

fn log_deleted(store: &Store, copy: &Record) {
    info!(snapshot = %copy.name, store = %store.name(), "deleted {} from store {}", copy.name, store.name());
}

async fn one(store: &Store, copy: &Record, pins: &Pins) -> Result<(), Kept> {
    if !copy.status.has_file() {
        return Ok(());
    }
    // The listing is a while ago, and another node may have pinned it since.
    let known = pins.get(&copy.name);
    let written = pin_files::read(store, &copy.name).await.map_err(Kept::Refused)?;
    let merged = known.zip(written.as_ref()).map(|(known, written)| known.merge(written));
    if known.into_iter().chain(&merged.or(written)).any(Pin::holds) {
        return Err(Kept::JustPinned);
    }
    store.delete(&copy.name.to_string()).await.map_err(Kept::Refused)?;
    log_deleted(store, copy);
    // The snapshot is gone either way, and housekeeping removes what is left over.
    if let Err(error) = companions(store, &copy.name, &copy.info).await {
        warn!("{error}");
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

/// Returns the segments that went. The descriptions go last, since they prove whose the rest is.
pub async fn log(
    repo: &Repository,
    store: &Store,
    listing: &Listing,
    expired: &Expired,
) -> Result<Vec<SegmentName>, store::Error> {
    let timelines = expired.timelines.iter().copied().map(Timeline::key);
    let rest: Vec<_> =
        expired.failed_ranges.iter().map(FailedRange::key).chain(timelines).collect();
    let all = async {
        // Parts that outlived their merged segment would be merged again, under a new lock.
        for batch in expired.segments.chunk_by(|_, next| !listing.may_lack_parts_of(next)) {
            store.delete_all(&listing.unlisted_parts_of(store, &batch[0]).await?).await?;
            let keys: Vec<_> = batch.iter().flat_map(|name| listing.keys_of(name)).collect();
            store.delete_all(&keys).await?;
        }
        store.delete_all(&rest).await
    };
    let mut deleted = expired.segments.clone();
    match all.await {
        // The later ones are locked for longer still.
        Err(error) if is_held(&error) => {
            let left = Listing::list(store).await?;
            deleted.retain(|name| !left.segments.contains_key(name));
        }
        result => result?,
    }
    if let (count @ 1.., store) = (deleted.len(), store.name()) {
        info!(%store, "deleted {count} segments of the change log from store {store}");
        repo.add_evidence([Fact::LogPruned { store: store.clone(), segments: count }]).await;
    }
    Ok(deleted)
}
