//! Stage 3: copy the finished file to each store, and confirm each copy before it is recorded.

use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt};
use sha2::Digest;
use tokio::time::Instant;
use tracing::warn;

use super::Context;
use super::turn::PATIENCE;
use crate::durable::blocking;
use crate::index::{self, Trouble, health};
use crate::model::{
    Facts, Manifest, ManifestError, Meter, Rate, Record, Scope, Sha256, Stage, StoreName, text,
};
use crate::space;
use crate::store::{self, Chunks, Fault, FaultKind, Store};

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("store {0}: the upload was interrupted")]
    Interrupted(StoreName),
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// How long two nodes' writes of one manifest get to settle.
const SETTLING: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Proof {
    /// The store has shown the file, with the right size.
    Shown,
    /// Put-only keys leave only its answer to the upload.
    Accepted,
}

pub struct Upload {
    pub store: StoreName,
    pub result: Result<Record, UploadError>,
}

/// All at once, so that one store cannot delay another. Fails only if the local file proves bad.
pub async fn to_each(
    context: Context<'_>,
    stores: &[StoreName],
    local: &Record,
) -> anyhow::Result<Vec<Upload>> {
    let uploads: Vec<_> = context
        .catalog
        .stores_named(stores)
        .into_iter()
        .map(|store| to_one(context, store, local))
        .collect();
    let uploads = join_all(uploads).await;
    for upload in &uploads {
        if let Err(UploadError::Store(error)) = &upload.result {
            ensure!(
                error.fault.kind != FaultKind::CorruptSource,
                "{} is damaged already; check the disk",
                local.name
            );
        }
    }
    Ok(uploads)
}

pub async fn to_one(context: Context<'_>, store: &Store, local: &Record) -> Upload {
    let name = store.name().clone();
    let Some(result) = context.stop.run_until_cancelled(send(context, store, local)).await else {
        if let Err(error) = store.clear_leftovers().await {
            warn!("{error}; that will be tried again");
        }
        return Upload { store: name.clone(), result: Err(UploadError::Interrupted(name)) };
    };
    let (outcome, local) = (result.clone(), local.clone());
    let record = move |index: &mut index::Index| match (outcome, &local.facts.job) {
        (Ok((copy, proof)), job) => {
            if proof == Proof::Accepted {
                let state = index.store_mut(&copy.store);
                if !std::mem::replace(&mut state.put_only, true) {
                    warn!(store = %copy.store, "store {}: {}", copy.store, health::PUT_ONLY);
                }
                state.error = None;
            }
            if let Some(job) = job {
                index.job_mut(job).upload_errors.remove(&copy.store);
            }
            index.insert(copy);
        }
        (Err(error), _) if error.fault.kind == FaultKind::CorruptSource => {
            index.mark_damaged(&local.store, &local.name, &error.fault.detail);
        }
        (Err(error), Some(job)) => {
            index.job_mut(job).count_failure(Stage::Upload);
            index
                .job_mut(job)
                .upload_errors
                .insert(error.store.clone(), Trouble::now(&error.to_string()));
        }
        (Err(_), None) => {}
    };
    context.catalog.update(record).await;
    Upload { store: name, result: result.map(|(copy, _)| copy).map_err(Into::into) }
}

async fn send(
    context: Context<'_>,
    store: &Store,
    local: &Record,
) -> Result<(Record, Proof), store::Error> {
    let key = local.name.to_string();
    let failure = |fault| store.error("upload", &key, fault);
    // A snapshot from before the first store was configured names no cluster yet.
    let facts = Facts {
        cluster_name: context.catalog.settings().cluster_name.clone(),
        ..local.facts.clone()
    };
    let size = facts.size.unwrap_or_default();
    let manifest = Manifest::new(local.name.clone(), facts, local.message.clone());
    let json = manifest.to_json().map_err(|error| failure(Fault::other(error.to_string())))?;

    // A transfer that moves is never cut, but a store that has yet to answer holds up no snapshot.
    let Some(owner) = context.turn.unless_in_the_way(other_owner(store, &manifest)).await else {
        let detail =
            format!("no answer within {}, and another run is waiting", text::duration(PATIENCE));
        return Err(failure(store.give_up(detail)));
    };
    let give_way = |owner: Result<Option<String>, store::Error>| match owner {
        Ok(None) => Ok(()),
        Ok(Some(owner)) => {
            Err(failure(Fault::other(format!("{owner}; give each cluster a `folder` of its own"))))
        }
        Err(error) => Err(failure(error.fault)),
    };
    give_way(owner)?;
    let file = context.catalog.local().get(&key).await.map_err(|error| failure(error.fault))?;
    let meter = context.progress.begin(&format!("upload to {}", store.name()), size);
    store.write(&Manifest::key(&local.name), json).await.map_err(|error| failure(error.fault))?;
    // Nodes without a claim can pick one name in the same second. The later manifest wins.
    if local.facts.scope == Scope::Cluster {
        tokio::time::sleep(SETTLING).await;
        give_way(other_owner(store, &manifest).await)?;
    }
    let limit = context.catalog.settings().stores.get(store.name()).and_then(|it| it.upload_limit);
    let put =
        store.put(&key, size, checked(throttled(file, limit), local.facts.sha256, meter)).await;
    if let Some(path) = context.catalog.local().path(&key) {
        blocking(move || space::evict(&path)).await;
    }
    put?;

    // Each request carried its body's SHA-256, so the size is what is left to confirm.
    let copy = Record::from_manifest(manifest, store.name().clone(), store.location(&key));
    match store.size(&key).await {
        Ok(Some(stored)) if stored == size => Ok((copy, Proof::Shown)),
        Err(error) if error.fault.kind == FaultKind::Denied => Ok((copy, Proof::Accepted)),
        Err(error) => Err(error),
        Ok(Some(stored)) => {
            store.delete(&key).await?;
            Err(failure(Fault::other(format!("the store kept {stored} of its {size} bytes"))))
        }
        Ok(None) => Err(failure(Fault::other("the store accepted it, but does not have it"))),
    }
}

/// Two clusters with the same node names can arrive at the same file name. Neither may overwrite.
async fn other_owner(store: &Store, ours: &Manifest) -> Result<Option<String>, store::Error> {
    let theirs = match index::read_manifest(store, &ours.name).await {
        // AWS answers so for a missing key, unless it may be listed. The upload itself will tell.
        Err(error) if error.fault.kind == FaultKind::Denied => return Ok(None),
        result => result?,
    };
    Ok(match theirs {
        Some(Ok(theirs))
            if theirs.facts.sha256 != ours.facts.sha256
                || theirs.facts.other_cluster(ours.facts.cluster_name.as_ref()).is_some() =>
        {
            Some("another snapshot of that name is there".to_owned())
        }
        Some(Err(newer @ ManifestError::Newer(_))) => Some(newer.to_string()),
        Some(_) => None,
        None => store
            .size(&ours.name.to_string())
            .await?
            .map(|_| "another file of that name is there".to_owned()),
    })
}

/// Ends with an error if the local file has changed since it was written, so that rot never spreads.
fn checked(file: Chunks, expected: Option<Sha256>, meter: Meter) -> Chunks {
    let next = move |(mut file, mut hasher, meter): (Chunks, sha2::Sha256, Meter)| async move {
        match file.try_next().await? {
            Some(chunk) => {
                hasher.update(&chunk);
                meter(chunk.len());
                Ok(Some((chunk, (file, hasher, meter))))
            }
            None if Some(hasher.into()) == expected => Ok(None),
            None => Err(Fault {
                kind: FaultKind::CorruptSource,
                detail: "the local file no longer matches the SHA-256 in its manifest".to_owned(),
            }),
        }
    };
    futures::stream::try_unfold((file, sha2::Sha256::new(), meter), next).boxed()
}

/// Time that the store took counts towards the next chunk only, so a stall earns no burst.
fn throttled(file: Chunks, limit: Option<Rate>) -> Chunks {
    let Some(limit) = limit else { return file };
    let mut due = Instant::now();
    let pace = move |chunk: bytes::Bytes| {
        due = Instant::now().max(due + limit.time_for(chunk.len()));
        tokio::time::sleep_until(due).map(|()| Ok(chunk))
    };
    file.and_then(pace).boxed()
}
