//! The work between runs: clear what a crash left, make missed uploads, and retry failed prunes.

use std::collections::BTreeSet;

use futures::future::join_all;
use tracing::{error, info, warn};

use super::index::{self, Index, Reconciled};
use super::upload::{self, UploadError};
use super::{Context, Repository, pins, prune, remove};
use crate::model::{
    DrillReport, Included, JobName, Manifest, Pin, SnapshotName, Status, StoreName,
};
use crate::repo;
use crate::store::{self, Store};
use crate::sys::durable;
use crate::sys::task::blocking;

/// Whether housekeeping finished, or yielded to another run.
pub enum Ending {
    Finished,
    Yielded,
}

/// Does all the housekeeping that it can, and yields as soon as anyone asks for the run lock.
pub async fn catch_up(context: Context<'_>, stores: &[StoreName]) -> Ending {
    let preempted = context.stop.child_token();
    let context = Context { stop: &preempted, ..context };
    let housekeeping = async {
        sweep_disk(context.repo).await;
        let stores = context.repo.stores_named(stores).into_iter();
        let served =
            join_all(stores.map(|store| in_store(context, store)).collect::<Vec<_>>()).await;
        // What was spared for the sake of an upload can go now.
        for job in served.into_iter().flatten().collect::<BTreeSet<_>>() {
            prune::by_policy(context, &job, &[StoreName::local()], None).await;
        }
        context.repo.save().await;
    };
    tokio::pin!(housekeeping);
    tokio::select! {
        () = &mut housekeeping => return Ending::Finished,
        () = context.run_lock.wanted() => {}
        // It would go on with the old stores and policies.
        () = context.run_lock.preemption.reloaded.cancelled() => {}
    }
    preempted.cancel();
    housekeeping.await;
    Ending::Yielded
}

/// Removes the temporary files of writers that died.
pub async fn sweep_disk(repo: &Repository) {
    let settings = repo.settings();
    let hidden = [Manifest::FOLDER, Included::FOLDER, Pin::FOLDER, DrillReport::FOLDER];
    let hidden = hidden.map(|folder| settings.snapshot_dir.join(folder));
    for folder in
        hidden.into_iter().chain([settings.snapshot_dir.clone(), settings.state_dir.clone()])
    {
        let shown = folder.display().to_string();
        match blocking(move || durable::sweep(&folder)).await {
            Ok(0) => {}
            Ok(count) => info!("removed {count} unfinished files of an earlier run from {shown}"),
            Err(error) => warn!("cannot clear unfinished files: {error}"),
        }
    }
}

/// Brings the index in line with `stores`, or with the local folder alone if another run waits.
pub async fn reconcile(context: Context<'_>, stores: &[StoreName]) {
    let local = [StoreName::local()];
    let everywhere = [&local, stores].concat();
    let cleaned = context.run_lock.unless_preempted(clean_up(context.repo, &everywhere));
    if context.stop.run_until_cancelled(Box::pin(cleaned)).await.flatten().is_none() {
        clean_up(context.repo, &local).await;
    }
    context.repo.save().await;
    log_lasting_errors(context.repo).await;
}

/// Logs lost snapshots and a shared folder. Whoever noticed them first may have been a command,
/// whose output reaches no journal.
pub async fn log_lasting_errors(repo: &Repository) {
    let index = repo.index().await;
    for error in index::lasting_errors(&index, &index.lineage(repo.settings(), &[])) {
        error!("{error}");
    }
}

/// Reconciles. In the stores that answered, it updates the pins and clears leftovers.
async fn clean_up(repo: &Repository, stores: &[StoreName]) -> Reconciled {
    let found = repo.reconcile(stores).await;
    for store in repo
        .stores_named(stores)
        .into_iter()
        .filter(|store| found.failure_of(store.name()).is_none())
    {
        let orphans = found.orphans.iter().filter(|(holder, _)| holder == store.name());
        let mut results = pins::spread(repo, store, &found.index).await;
        results.push(store.clear_leftovers().await);
        for (_, name) in orphans {
            results.push(remove_orphan(repo, store, name).await);
        }
        if let Some(error) = results.into_iter().find_map(Result::err) {
            warn!("{error}; that will be tried again");
        }
    }
    found
}

async fn remove_orphan(
    repo: &Repository,
    store: &Store,
    name: &SnapshotName,
) -> Result<(), store::Error> {
    let settings = repo.settings();
    // Another node writes its manifest first too, and may be in the middle of its upload.
    if !settings.may_prune(store.name()) || !settings.may_have_named(name) {
        return Ok(());
    }
    let manifest = repo::read_manifest(store, name).await?.and_then(Result::ok);
    // So may a second instance on this node, which has the same name.
    let is_own = |manifest: &Manifest| {
        let instance = manifest.info.history.as_ref().map(|history| history.instance);
        settings.owns(&manifest.info)
            && instance.is_none_or(|own| own == settings.viewpoint().instance)
    };
    // A listing can lag behind a write, so ask for the file itself.
    if let Some(manifest) = manifest.filter(is_own)
        && store.size(&name.to_string()).await?.is_none()
    {
        remove::companions(store, name, &manifest.info).await?;
    }
    Ok(())
}

/// Returns the jobs whose missed uploads were made.
async fn in_store(context: Context<'_>, store: &Store) -> BTreeSet<JobName> {
    let name = store.name();
    let stores = [name.clone(), StoreName::local()];
    let Some(found) = context.stop.run_until_cancelled(clean_up(context.repo, &stores)).await
    else {
        return BTreeSet::new();
    };
    // Monitoring must not wait for another store, or for the uploads.
    context.repo.save().await;
    if let Some(error) = found.failure_of(name) {
        error!(store = %name, "{error}");
        return BTreeSet::new();
    }
    let grown = upload_pending(context, store, &found.index).await;
    let failed_before =
        found.index.jobs.iter().filter(|(_, job)| job.prune_errors.contains_key(name));
    for job in failed_before.map(|(job, _)| job).chain(&grown).collect::<BTreeSet<_>>() {
        prune::by_policy(context, job, &stores[..1], None).await;
    }
    context.repo.save().await;
    grown
}

/// Newest first, since that one matters most. Returns the jobs whose series grew.
async fn upload_pending(context: Context<'_>, store: &Store, index: &Index) -> BTreeSet<JobName> {
    let mut grown = BTreeSet::new();
    for pending in
        index.in_store(store.name()).rev().filter(|record| record.status == Status::Pending)
    {
        let Some(local) =
            index.in_store(&StoreName::local()).find(|record| record.is_copy_of(pending))
        else {
            continue;
        };
        let (snapshot, name) = (&local.name, store.name());
        match upload::to_one(context, store, local).await.result {
            Ok(_) => {
                info!(%snapshot, store = %name, "uploaded {snapshot} to store {name}, which did not have it yet");
                grown.extend(local.info.job.clone());
            }
            Err(UploadError::Interrupted(_)) => {
                info!(%snapshot, store = %name, "the upload of {snapshot} to store {name} yields to another run, and will be made later");
                break;
            }
            // The trouble may be with this one file, so the others still get their try.
            Err(error) => error!(%snapshot, store = %name, "{error}"),
        }
    }
    grown
}
