//! Sets and lifts pins, and carries each to every store that has its snapshot.

use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use jiff::Timestamp;
use tracing::warn;

use super::index::{Event, Index};
use super::{Context, Repository, pin_files, remove};
use crate::evidence::Fact;
use crate::model::{Owner, Pin, PinState, Record, SnapshotName, StoreName};
use crate::store::{self, Store};
use crate::sys::PROGRAM;

/// For a delete that another node had sent just before the pin arrived.
const LAST_DELETE: Duration = Duration::from_secs(3);

/// Which stores got a pin's file, and the errors of the others.
pub struct Report {
    pub written: Vec<StoreName>,
    /// The errors of stores that get the change only once they work again.
    pub errors: Vec<store::Error>,
}

/// The `pin` and `unpin` commands.
pub async fn set(
    context: Context<'_>,
    name: &SnapshotName,
    state: PinState,
) -> anyhow::Result<Report> {
    let (repo, settings) = (context.repo, context.repo.settings());
    let found = repo.reconcile(&settings.store_names()).await;
    let (index, mut errors) = (&found.index, found.failures().cloned().collect::<Vec<_>>());
    let unseen = errors.first().map_or(String::new(), |error| format!(" ({error})"));
    let copy = index.records.iter().find(|copy| copy.name == *name && copy.status.has_file());
    ensure!(
        copy.is_some()
            || (state == PinState::Unpinned && index.pins.get(name).is_some_and(Pin::holds)),
        "found no snapshot called {name}{unseen}; `{PROGRAM} list` shows the names"
    );
    if let Some(theirs) =
        copy.and_then(|copy| copy.info.other_cluster(settings.cluster_name.as_ref()))
    {
        anyhow::bail!("{name} belongs to cluster {theirs}; change its pin with that cluster_name");
    }
    let earlier = index.pins.get(name);
    if let Some(Err(newer)) = earlier.map(Pin::check_version) {
        anyhow::bail!("changed nothing: the pin of {name} {newer}");
    }

    let pin = Pin::chosen(state, index.lineage(settings, &[]).own_id(), earlier, Timestamp::now());
    let mut written = Vec::new();
    let works = |store: &&Store| errors.iter().all(|error| error.store != *store.name());
    let stores: Vec<_> =
        repo.stores().filter(works).filter(|store| concerns(index, store, name)).collect();
    let writes: Vec<_> =
        stores.iter().map(|store| write(repo, (store, index), name, &pin)).collect();
    for (store, result) in stores.iter().zip(join_all(writes).await) {
        match result {
            Ok(()) => written.push(store.name().clone()),
            Err(error) => errors.push(error),
        }
    }
    if let Some(error) = errors.first().filter(|_| written.is_empty()) {
        return Err(anyhow::Error::from(error.clone()).context("changed nothing"));
    }
    let snapshot = name.clone();
    let fact = if pin.holds() { Fact::Pinned { snapshot } } else { Fact::Unpinned { snapshot } };
    repo.add_evidence([fact]).await;
    if state == PinState::Pinned {
        if written.iter().any(|store| !store.is_local()) {
            tokio::time::sleep(LAST_DELETE).await;
        }
        let after = repo.reconcile(&written).await.index;
        ensure!(
            after.records.iter().any(|copy| copy.name == *name && copy.status.has_file()),
            "{name} was deleted before its pin was written; `unpin` it to clear that"
        );
    }
    Ok(Report { written, errors })
}

/// Brings one store's pin files up to date. `index` has just listed it.
pub async fn spread(
    repo: &Repository,
    store: &Store,
    index: &Index,
) -> Vec<Result<(), store::Error>> {
    let (settings, mut results) = (repo.settings(), Vec::new());
    let alarms: Vec<_> = index.alarms(settings).collect();
    let stored = index.stores.get(store.name()).map(|state| &state.pins);
    for (name, pin) in index.pins.iter().filter(|(_, pin)| pin.state != PinState::Unreadable) {
        let own = stored.and_then(|pins| pins.get(name));
        let copy = index.records.iter().find(|copy| copy.name == *name);
        if copy.is_none() && pin.is_spent(Timestamp::now()) {
            if own.is_some() && settings.may_have_named(name) && settings.may_prune(store.name()) {
                let deleted = pin_files::delete(store, name).await;
                results.extend(deleted.err().filter(|error| !remove::is_held(error)).map(Err));
            }
            continue;
        }
        // A node notes each alarm on its disk, which is also how it raises each only once. One on a
        // snapshot that may be another cluster's stays in the stores that have that.
        let is_raised_here = |pinned: &Record| {
            store.name().is_local() == (pinned.standing.owner == Owner::ThisCluster)
        };
        let alarm =
            alarms.iter().find(|(pinned, _)| pinned.name == *name && is_raised_here(pinned));
        let alarm = alarm.and_then(|(pinned, text)| Some((pinned.info.job.as_ref()?, text)));
        if own == Some(pin)
            || !((alarm.is_some() && store.name().is_local()) || concerns(index, store, name))
        {
            continue;
        }
        if let Some((job, alarm)) = alarm {
            warn!(%job, snapshot = %name, "job {job}: {alarm}");
            let message = pin.suspected_loss.clone().unwrap_or_default();
            repo.add_evidence([Fact::Alarm { snapshot: name.clone(), message }]).await;
        }
        results.push(write(repo, (store, index), name, pin).await);
    }
    results
}

/// Whether the store has the snapshot, has its upload pending, or has a pin file for it already.
fn concerns(index: &Index, store: &Store, name: &SnapshotName) -> bool {
    index.in_store(store.name()).any(|copy| copy.name == *name)
        || index.stores.get(store.name()).is_some_and(|state| state.pins.contains_key(name))
}

async fn write(
    repo: &Repository,
    (store, index): (&Store, &Index),
    name: &SnapshotName,
    pin: &Pin,
) -> Result<(), store::Error> {
    let known = index.stores.get(store.name()).and_then(|state| state.pins.get(name));
    pin_files::write(store, (name, pin), known).await?;
    repo.record(Event::PinWritten(store.name().clone(), name.clone(), pin.clone())).await;
    Ok(())
}
