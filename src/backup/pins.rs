//! Sets and lifts pins, and carries each to every store that has its snapshot.

use anyhow::{Context as _, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use tracing::warn;

use super::Context;
use crate::index::{Catalog, Index};
use crate::model::{Pin, PinState, SnapshotName, StoreName};
use crate::store::{self, Store};

pub struct Report {
    pub written: Vec<StoreName>,
    /// These stores get the change once they work again.
    pub errors: Vec<store::Error>,
}

/// The `pin` and `unpin` commands.
pub async fn set(
    context: Context<'_>,
    name: &SnapshotName,
    state: PinState,
) -> anyhow::Result<Report> {
    let (catalog, settings) = (context.catalog, context.catalog.settings());
    let found = catalog.reconcile(&settings.store_names()).await;
    let (index, mut errors) = (&found.index, found.failures().cloned().collect::<Vec<_>>());
    let unseen = errors.first().map_or(String::new(), |error| format!(" ({error})"));
    let copy = index.records.iter().find(|copy| copy.name == *name && copy.status.has_file());
    let copy = copy.with_context(|| {
        format!("found no snapshot called {name}{unseen}; `etcd-snapshotd list` shows the names")
    })?;
    if let Some(theirs) = copy.facts.other_cluster(settings.cluster_name.as_ref()) {
        anyhow::bail!("{name} belongs to cluster {theirs}; change its pin with that cluster_name");
    }
    let earlier = index.pins.get(name);
    ensure!(
        !earlier.is_some_and(Pin::needs_newer_release),
        "the pin of {name} was written by a newer etcd-snapshotd; upgrade this one"
    );

    let pin = Pin::chosen(state, earlier, Timestamp::now());
    let mut written = Vec::new();
    let works = |store: &&Store| errors.iter().all(|error| error.store != *store.name());
    let stores: Vec<_> =
        catalog.stores().filter(works).filter(|store| concerns(index, store, name)).collect();
    let writes: Vec<_> = stores.iter().map(|store| write(catalog, store, name, &pin)).collect();
    for (store, result) in stores.iter().zip(join_all(writes).await) {
        match result {
            Ok(()) => written.push(store.name().clone()),
            Err(error) => errors.push(error),
        }
    }
    if let Some(error) = errors.first().filter(|_| written.is_empty()) {
        return Err(anyhow::Error::from(error.clone()).context("changed nothing"));
    }
    // Another node may have been pruning meanwhile.
    let after = catalog.reconcile(&written).await.index;
    ensure!(
        after.records.iter().any(|copy| copy.name == *name && copy.status.has_file()),
        "{name} was deleted before its pin was written"
    );
    Ok(Report { written, errors })
}

/// Brings one store's pin files up to date. `index` has just listed it.
pub(super) async fn spread(
    catalog: &Catalog,
    store: &Store,
    index: &Index,
) -> Result<(), store::Error> {
    let settings = catalog.settings();
    let stored = index.stores.get(store.name()).map(|state| &state.pins);
    for (name, pin) in index.pins.iter().filter(|(_, pin)| pin.state != PinState::Unreadable) {
        let own = stored.and_then(|pins| pins.get(name));
        let Some(copy) = index.records.iter().find(|copy| copy.name == *name) else {
            let is_spent = !pin.holds() && pin.upheaval.is_none() && settings.may_have_named(name);
            if is_spent && own.is_some() && settings.may_prune(store.name()) {
                store.delete(&Pin::key(name)).await?;
            }
            continue;
        };
        // A node notes the alarms of its own series, which is also how it raises each only once.
        let job = copy.facts.job.as_ref().filter(|job| settings.is_in_series(copy, job));
        let alarm = job.zip(pin.alarm_text(name)).filter(|_| store.name().is_local());
        if own == Some(pin) || !(alarm.is_some() || concerns(index, store, name)) {
            continue;
        }
        if let Some((job, alarm)) = alarm {
            warn!(%job, snapshot = %name, "job {job}: {alarm}");
        }
        write(catalog, store, name, pin).await?;
    }
    Ok(())
}

/// Whether the store has the snapshot, is owed it, or has a pin file for it already.
fn concerns(index: &Index, store: &Store, name: &SnapshotName) -> bool {
    index.in_store(store.name()).any(|copy| copy.name == *name)
        || index.stores.get(store.name()).is_some_and(|state| state.pins.contains_key(name))
}

async fn write(
    catalog: &Catalog,
    store: &Store,
    name: &SnapshotName,
    pin: &Pin,
) -> Result<(), store::Error> {
    store.write(&Pin::key(name), pin.to_json()).await?;
    let (store, name, pin) = (store.name().clone(), name.clone(), pin.clone());
    catalog.update(move |index| drop(index.store_mut(&store).pins.insert(name, pin))).await;
    Ok(())
}
