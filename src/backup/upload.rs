//! Stage 3: copy the finished file to each store.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::ensure;
use futures::future::join_all;

use super::Saved;
use crate::model::Status;
use crate::model::{Record, StoreName};
use crate::repo::Context;
use crate::repo::housekeeping;
use crate::repo::index::Event;
use crate::repo::upload::{Try, Upload, UploadError, attempt};
use crate::store::{FaultKind, Store};

/// Uploads to all stores at once, so that none delays another. Fails only if the local file is bad.
pub async fn to_each(
    context: Context<'_>,
    stores: &[StoreName],
    local: &Record,
) -> anyhow::Result<Vec<Upload>> {
    let repo = context.repo;
    for store in stores {
        repo.note(Event::UploadBegun(store.clone(), local.name.clone())).await;
    }
    repo.save().await;
    let left = AtomicUsize::new(stores.len());
    let upload = async |store: &Store| {
        let upload = attempt(context, store, local, Try::First).await;
        // Monitoring must not wait for a slower store. The last one is saved with the end of the run.
        if left.fetch_sub(1, Ordering::Relaxed) > 1 || upload.result.is_err() {
            repo.save().await;
        }
        upload
    };
    let uploads: Vec<_> = repo.stores_named(stores).into_iter().map(upload).collect();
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

/// Makes the pending uploads to the stores that a run reached. Without a daemon, nobody else would.
pub async fn upload_backlog(context: Context<'_>, saved: &Saved) {
    let index = context.repo.index().await;
    let is_pending =
        |store: &StoreName| index.in_store(store).any(|record| record.status == Status::Pending);
    let stores: Vec<_> = saved.copies().map(|copy| copy.store.clone()).filter(is_pending).collect();
    housekeeping::catch_up(context, &stores).await;
}
