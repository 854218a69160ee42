//! The one place that deletes snapshots: from the index, then the file, then its manifest.

use std::collections::BTreeSet;

use futures::StreamExt;
use tracing::info;

use super::Context;
use crate::index::Index;
use crate::model::{Manifest, Record};
use crate::store::{self, FaultKind, Store};

const DELETES_AT_ONCE: usize = 3;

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
    context.catalog.update(forget.clone()).await;

    let deletes: Vec<_> = copies
        .iter()
        .enumerate()
        .map(|(position, copy)| async move { (position, one(store, copy).await) })
        .collect();
    let mut results: Vec<_> =
        futures::stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE).boxed().collect().await;
    results.sort_by_key(|(position, _)| *position);

    let failed = results.iter().filter(|(_, result)| result.is_err());
    let survivors: Vec<_> = failed.map(|(position, _)| copies[*position].clone()).collect();
    let held: Vec<_> = (results.iter())
        .filter_map(|(position, result)| Some((copies[*position], result.as_ref().err()?)))
        .filter(|(_, error)| is_held(error))
        .map(|(copy, error)| (copy.name.clone(), error.fault.detail.clone()))
        .collect();
    let store_name = store.name().clone();
    let settle = move |index: &mut Index| {
        index.store_mut(&store_name).held.extend(held);
        // A `list` may have seen the files, and recorded them again, while they were going.
        forget(index);
        index.records.extend(survivors);
    };
    context.catalog.update(settle).await;
    results.into_iter().map(|(_, result)| result).collect()
}

/// For retention that is no failure: the copy goes once the store's own lock has run out.
pub fn is_held(error: &store::Error) -> bool {
    error.fault.kind == FaultKind::Held
}

async fn one(store: &Store, copy: &Record) -> Result<(), store::Error> {
    if !copy.status.has_file() {
        return Ok(());
    }
    store.delete(&copy.name.to_string()).await?;
    info!(snapshot = %copy.name, store = %store.name(), "deleted {} from store {}", copy.name, store.name());
    // The snapshot is gone either way, and housekeeping removes a manifest that is left over.
    if let Err(error) = store.delete(&Manifest::key(&copy.name)).await {
        tracing::warn!("{error}");
    }
    Ok(())
}
