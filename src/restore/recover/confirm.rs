//! Checks that the cluster has kept the objects that were written.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tracing::{info, warn};

use super::cautions::RESTART;
use super::item::{Action, Item, batches};
use super::plan::Plan;
use crate::etcd::Member;
use crate::kubernetes::Extent;
use crate::model::KeyValue;
use crate::restore::inspect::Objects;
use crate::sys::text;

/// Controllers act on a write within this time.
const REACTION: Duration = Duration::from_secs(5);

impl Plan {
    /// Waits for the controllers, and marks the Kubernetes objects that they have undone.
    pub async fn confirm(&mut self, live: &Member) -> anyhow::Result<()> {
        let is_written = |item: &&mut Item| item.written_at.is_some() && item.relations.is_some();
        let (past, mut written): (_, Vec<_>) =
            (Arc::clone(&self.past), self.items.iter_mut().filter(is_written).collect());
        if written.is_empty() {
            return Ok(());
        }
        info!("checking in {} that the objects have stayed", text::duration(REACTION));
        tokio::time::sleep(REACTION).await;
        for batch in batches(&mut written) {
            let keys: Vec<_> = batch.iter().map(|item| item.key.as_slice()).collect();
            let found = live.read(&keys).await.context("cannot check that the objects stayed")?;
            for (item, found) in batch.iter_mut().zip(found) {
                if !found.map_or(Ok(false), |found| has_stayed(item, &found, &past))? {
                    item.action = Action::Reverted;
                }
            }
        }
        if self.count(Action::Reverted) > 0 {
            warn!(
                "the cluster has undone some of the writes; pause whatever syncs these objects, recover any owner that they have, {RESTART} if they have one, and run this again"
            );
        }
        Ok(())
    }
}

/// Controllers may have updated it since.
fn has_stayed(item: &Item, live: &KeyValue, past: &Objects) -> std::io::Result<bool> {
    let now = past.decoder.decode(&live.key, &live.value, Extent::Whole).ok();
    let is_the_same = if item.action == Action::Created {
        Some(live.create_revision) == item.written_at
    } else {
        let then = past.read((&item.key, &item.entry), Extent::Whole)?.ok();
        now.as_ref().zip(then).is_none_or(|(now, then)| now.has_the_content_of(&then))
    };
    Ok(is_the_same && now.is_none_or(|now| !now.is_terminating()))
}
