//! A file's bytes on their way to a store.

use futures::{StreamExt, TryStreamExt};
use sha2::Digest;

use crate::model::{Record, Sha256};
use crate::repo::Context;
use crate::store::{self, Chunks, Fault, FaultKind, Store, throttled};
use crate::sys::Meter;

/// Puts `file`, which must be what `of` says, within the store's rate limit.
pub async fn put(
    context: Context<'_>,
    store: &Store,
    of: &Record,
    file: Chunks,
) -> Result<(), store::Error> {
    let (name, size) = (store.name(), of.info.size.unwrap_or_default());
    let limit = context.repo.settings().stores.get(name).and_then(|remote| remote.upload_limit);
    let meter = context.progress.begin(&format!("upload to {name}"), size);
    store
        .put(&of.name.to_string(), size, checked(throttled(file, limit), of.info.sha256, meter))
        .await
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
