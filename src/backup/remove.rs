//! The one place that deletes snapshots: from the index, then the file, then its manifest.

use std::collections::BTreeSet;

use futures::StreamExt;
use tracing::info;

use super::Context;
use crate::index::{self, Index, Pins};
use crate::model::{Facts, Included, Manifest, Record, SnapshotName};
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

/// Returns a result for each of `copies`, in their order. One failure does not stop the others.
pub async fn copies(
    context: Context<'_>,
    store: &Store,
    copies: &[&Record],
) -> Vec<Result<(), store::Error>> {
    if copies.is_empty() {
        return Vec::new();
    }
    let names: BTreeSet<_> = copies.iter().map(|copy| copy.name.clone()).collect();
    let store_name = store.name().clone();
    let forget = move |index: &mut Index| index.remove(&store_name, &names);
    let pins = &context.catalog.update(forget.clone()).await.pins;

    let deletes: Vec<_> = copies
        .iter()
        .enumerate()
        .map(|(position, copy)| async move { (position, one(store, copy, pins).await) })
        .collect();
    let mut results: Vec<_> =
        futures::stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE).boxed().collect().await;
    results.sort_by_key(|(position, _)| *position);

    let failed = results.iter().filter(|(_, result)| result.is_err());
    let survivors: Vec<_> = failed.map(|(position, _)| copies[*position].clone()).collect();
    let held: Vec<_> = (results.iter().zip(copies))
        .filter_map(|((_, result), copy)| Some((copy.name.clone(), result.as_ref().err()?.lock()?)))
        .collect();
    let store_name = store.name().clone();
    let settle = move |index: &mut Index| {
        index.store_mut(&store_name).held.extend(held);
        // A `list` may have seen the files, and recorded them again, while they were going.
        forget(index);
        index.records.extend(survivors);
    };
    context.catalog.update(settle).await;
    (results.into_iter().zip(copies))
        .map(|((_, result), copy)| result.map_err(|kept| kept.into_error(store, &copy.name)))
        .collect()
}

/// For retention that is no failure: the copy goes once the store's own lock has run out.
pub fn is_held(error: &store::Error) -> bool {
    error.fault.kind == FaultKind::Held
}

async fn one(store: &Store, copy: &Record, pins: &Pins) -> Result<(), Kept> {
    if !copy.status.has_file() {
        return Ok(());
    }
    // The listing is a while ago, and another node may have pinned it since.
    if !store.name().is_local()
        && let Some(pin) = index::read_pin(store, &copy.name).await.map_err(Kept::Refused)?
        && pin.holds()
        && pins.get(&copy.name).is_none_or(|known| pin.outranks(known))
    {
        return Err(Kept::JustPinned);
    }
    store.delete(&copy.name.to_string()).await.map_err(Kept::Refused)?;
    info!(snapshot = %copy.name, store = %store.name(), "deleted {} from store {}", copy.name, store.name());
    // The snapshot is gone either way, and housekeeping removes what is left over.
    if let Err(error) = companions(store, &copy.name, &copy.facts).await {
        tracing::warn!("{error}");
    }
    Ok(())
}

/// The manifest goes last, since it proves whose the rest is.
pub async fn companions(
    store: &Store,
    name: &SnapshotName,
    facts: &Facts,
) -> Result<(), store::Error> {
    if facts.included.is_some() {
        store.delete(&Included::key(name)).await?;
    }
    store.delete(&Manifest::key(name)).await
}
