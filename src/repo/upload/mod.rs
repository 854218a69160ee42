//! Copies a finished file to a store, and confirms the copy before it is recorded.

pub mod outgoing;

use std::time::Duration;

use tracing::warn;

use super::index::{Confirmation, Event, RecordedError};
use super::lock::PREEMPTION_GRACE;
use super::{Context, included};
use crate::model::{
    Damage, Manifest, NodeName, Record, Scope, SnapshotInfo, SnapshotName, StoreName,
};
use crate::repo;
use crate::store::{self, Fault, FaultKind, Store};
use crate::sys::task::blocking;
use crate::sys::{PROGRAM, space, text};

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("store {0}: the upload was interrupted")]
    Interrupted(StoreName),
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// How long two nodes' writes of one manifest get to settle.
const SETTLING: Duration = Duration::from_millis(250);

/// The result of uploading one snapshot to one store.
pub struct Upload {
    pub store: StoreName,
    pub result: Result<Record, UploadError>,
}

/// Whether the store can have anything of this snapshot yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Try {
    /// The snapshot has just been taken.
    First,
    Later,
}

/// Uploads one snapshot to one store, and records the result.
pub async fn to_one(context: Context<'_>, store: &Store, local: &Record) -> Upload {
    context.repo.record(Event::UploadBegun(store.name().clone(), local.name.clone())).await;
    let upload = attempt(context, store, local, Try::Later).await;
    context.repo.save().await;
    upload
}

/// Uploads, and notes the result in the index without saving that.
pub async fn attempt(context: Context<'_>, store: &Store, local: &Record, which: Try) -> Upload {
    let name = store.name().clone();
    let Some(result) = context.stop.run_until_cancelled(send(context, store, local, which)).await
    else {
        if let Err(error) = store.clear_leftovers().await {
            warn!("{error}; that will be tried again");
        }
        return Upload { store: name.clone(), result: Err(UploadError::Interrupted(name)) };
    };
    let event = match &result {
        Ok((copy, confirmation)) => Some(Event::Uploaded(Box::new(copy.clone()), *confirmation)),
        Err(error) if error.fault.kind == FaultKind::CorruptSource => {
            Some(Event::found_damaged(local, Damage::Bytes, error.fault.detail.clone()))
        }
        Err(error) => (local.info.job.clone()).map(|job| {
            Event::UploadFailed(job, error.store.clone(), RecordedError::now(&error.to_string()))
        }),
    };
    if let Some(event) = event {
        context.repo.note(event).await;
    }
    Upload { store: name, result: result.map(|(copy, _)| copy).map_err(Into::into) }
}

async fn send(
    context: Context<'_>,
    store: &Store,
    local: &Record,
    which: Try,
) -> Result<(Record, Confirmation), store::Error> {
    let key = local.name.to_string();
    let failure = |fault| store.error("upload", &key, fault);
    // A snapshot from before the first store was configured names no cluster yet.
    let info = SnapshotInfo {
        cluster_name: context.repo.settings().cluster_name.clone(),
        ..local.info.clone()
    };
    let manifest = Manifest::new(local.name.clone(), info, local.message.clone());

    // A transfer that moves is never cut, but a store that has yet to answer holds up no snapshot.
    let Some(holder) = context.run_lock.unless_preempted(holder_of(store, &manifest)).await else {
        let detail = format!(
            "no answer within {}, and another run is waiting",
            text::duration(PREEMPTION_GRACE)
        );
        return Err(failure(store.give_up(detail)));
    };
    let holder = holder.map_err(|error| failure(error.fault))?;
    let file = context.repo.local().get(&key).await.map_err(|error| failure(error.fault))?;
    let holder = claim_name(context, store, &manifest, (holder, which)).await.map_err(failure)?;
    included::send(context.repo.local(), store, local).await?;

    let put = outgoing::put(context, store, local, file).await;
    if let Some(path) = context.repo.local().path(&key) {
        blocking(move || space::evict(&path)).await;
    }
    match (put, holder) {
        // Keys that may only create find what an earlier try has left, and a cloud has that whole.
        (Err(error), NameHolder::Presumed) if error.fault.kind.is_taken() => {}
        // The manifest is new, so this file is not ours, whatever a later try would presume.
        (Err(error), NameHolder::Unknown) if error.fault.kind.is_taken() => {
            context.repo.record(Event::NameTaken(store.name().clone(), local.name.clone())).await;
            return Err(error);
        }
        (put, _) => put?,
    }

    // The store has checked the bytes as well as its kind can, so the size is what is left to confirm.
    let size = local.info.size.unwrap_or_default();
    let copy = Record::from_manifest(manifest, store.name().clone(), store.location(&key));
    match store.size(&key).await {
        Ok(Some(stored)) if stored == size => Ok((copy, Confirmation::Shown)),
        Err(error) if error.fault.kind == FaultKind::Denied => Ok((copy, Confirmation::Accepted)),
        Err(error) => Err(error),
        Ok(Some(stored)) => {
            if let Err(error) = store.delete(&key).await {
                warn!("cannot remove the incomplete copy: {error}");
            }
            Err(failure(Fault::other(format!("the store kept {stored} of its {size} bytes"))))
        }
        Ok(None) => Err(failure(Fault::other("the store accepted it, but does not have it"))),
    }
}

/// Who has a snapshot's name in a store.
enum NameHolder {
    Nobody,
    /// The credentials may not look.
    Unknown,
    /// An earlier attempt wrote this very manifest. A store with locks would refuse it again.
    We,
    /// They may not look, and there is a manifest, which is taken for an earlier attempt's.
    Presumed,
    /// Another node of this cluster, which saved in the same second.
    Peer(NodeName),
    Other(String),
}

/// Writes the manifest, which goes first and makes the name ours.
async fn claim_name(
    context: Context<'_>,
    store: &Store,
    manifest: &Manifest,
    (mut holder, which): (NameHolder, Try),
) -> Result<NameHolder, Fault> {
    let json = manifest.to_json().map_err(|error| Fault::other(error.to_string()))?;
    if let NameHolder::Unknown = holder {
        holder = claim_unseen(context, store, &manifest.name, (json, which)).await?;
    } else if let NameHolder::Nobody = holder {
        store.write(&Manifest::key(&manifest.name), json).await.map_err(|error| error.fault)?;
        // Nodes without a claim can pick one name in the same second. The later manifest wins.
        if manifest.info.scope == Scope::Cluster {
            tokio::time::sleep(SETTLING).await;
            holder = holder_of(store, manifest).await.map_err(|error| error.fault)?;
        }
    }
    match holder {
        NameHolder::Peer(node) => Err(Fault::other(format!(
            "another snapshot of that name is there, which node {node} took of this cluster in the same second, or imported with that time; `{PROGRAM} delete {} --store local` deletes this node's one",
            manifest.name
        ))),
        NameHolder::Other(why) => {
            Err(Fault::other(format!("{why}; give each cluster a `folder` of its own")))
        }
        NameHolder::Nobody | NameHolder::Unknown | NameHolder::We | NameHolder::Presumed => {
            Ok(holder)
        }
    }
}

/// Writes the manifest only if there is none. Keys that cannot read it back know that it is another
/// cluster's only if the first try finds it there. The index remembers that.
async fn claim_unseen(
    context: Context<'_>,
    store: &Store,
    name: &SnapshotName,
    (json, which): (Vec<u8>, Try),
) -> Result<NameHolder, Fault> {
    let index = context.repo.index().await;
    let was_taken = index.stores.get(store.name()).is_some_and(|it| it.taken.contains(name));
    match store.create(&Manifest::key(name), json).await {
        Err(error) if !error.fault.kind.is_taken() => Err(error.fault),
        Err(_) if was_taken || which == Try::First => {
            context.repo.record(Event::NameTaken(store.name().clone(), name.clone())).await;
            Ok(NameHolder::Other("another snapshot of that name is there".to_owned()))
        }
        Err(_) => Ok(NameHolder::Presumed),
        Ok(()) => Ok(NameHolder::Unknown),
    }
}

/// Two clusters with the same node names can arrive at the same file name. Neither may overwrite.
async fn holder_of(store: &Store, ours: &Manifest) -> Result<NameHolder, store::Error> {
    let theirs = match repo::read_manifest(store, &ours.name).await {
        Err(error) if error.fault.kind == FaultKind::Denied => return Ok(NameHolder::Unknown),
        result => result?,
    };
    Ok(match theirs {
        Some(Ok(theirs)) if theirs == *ours => NameHolder::We,
        Some(Ok(theirs))
            if theirs.info.sha256 != ours.info.sha256
                || theirs.info.other_cluster(ours.info.cluster_name.as_ref()).is_some() =>
        {
            peer_of(&theirs.info, &ours.info).map_or_else(
                || NameHolder::Other("another snapshot of that name is there".to_owned()),
                NameHolder::Peer,
            )
        }
        Some(Err(error)) if error.has_newer_format() => NameHolder::Other(error.to_string()),
        None if store.size(&ours.name.to_string()).await?.is_some() => {
            NameHolder::Other("another file of that name is there".to_owned())
        }
        Some(_) | None => NameHolder::Nobody,
    })
}

/// The node that took or imported `theirs`, if that is another node of the same cluster.
fn peer_of(theirs: &SnapshotInfo, ours: &SnapshotInfo) -> Option<NodeName> {
    let is_one_history =
        theirs.history.as_ref().zip(ours.history.as_ref()).is_some_and(|(there, here)| {
            theirs.cluster_id == ours.cluster_id
                && there.peers == here.peers
                && there.position.fits(&here.position)
        });
    let is_one_cluster = theirs.cluster_name == ours.cluster_name
        && (is_one_history || (theirs.imported.is_some() && ours.imported.is_some()));
    theirs.node_name.clone().filter(|_| is_one_cluster && theirs.node_name != ours.node_name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repo::fixtures::imported;

    #[test]
    fn another_nodes_import_of_the_same_name_is_not_taken_for_another_clusters() {
        let (ours, mut theirs) = (imported(1).info, imported(2).info);
        theirs.node_name = "b".parse().ok();
        assert_eq!(peer_of(&theirs, &ours), theirs.node_name);
        theirs.cluster_name = "staging".parse().ok();
        assert_eq!(peer_of(&theirs, &ours), None);
    }
}
