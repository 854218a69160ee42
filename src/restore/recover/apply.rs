//! Writes a plan's keys, many in each transaction, so that controllers get little time to react to
//! an owner before its dependents are back.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use tracing::{debug, error};

use super::item::{Action, Item, batches};
use super::plan::Plan;
use crate::db::UNKNOWN_TTL;
use crate::etcd::Member;
use crate::model::{KeyValue, Sha256};
use crate::restore::inspect::Objects;
use crate::sys::task::blocking;
use crate::sys::text;

impl Plan {
    /// Writes each key that is still as the plan found it. After an error, the items say how far it came.
    pub async fn apply(&mut self, live: &Member) -> anyhow::Result<()> {
        let mut pending: Vec<_> =
            self.items.iter_mut().filter(|item| item.action.is_pending()).collect();
        for batch in batches(&mut pending) {
            let keys = prepare(&self.past, batch, live).await?;
            match live.write(&keys).await {
                Ok(Some(revision)) => batch.iter_mut().for_each(|item| item.was_written(revision)),
                // One has changed since the plan, or this etcd takes smaller requests.
                refused => {
                    debug!("writing {} keys one by one, after {refused:?}", keys.len());
                    for (item, key) in batch.iter_mut().zip(keys) {
                        let written = item.write(key, live).await;
                        written.with_context(|| {
                            format!("cannot write {}", text::escaped(&item.key))
                        })?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Reads the values, and sees to it that their leases exist.
async fn prepare(
    past: &Arc<Objects>,
    batch: &[&mut Item],
    live: &Member,
) -> anyhow::Result<Vec<KeyValue>> {
    let without_value = |item: &&mut Item| {
        let mod_revision = item.replaces.as_ref().map_or(0, |live| live.mod_revision);
        let (key, lease) = (item.key.clone(), item.entry.lease);
        (KeyValue { key, mod_revision, lease, ..KeyValue::default() }, item.entry.clone())
    };
    let (past, wanted): (_, Vec<_>) = (Arc::clone(past), batch.iter().map(without_value).collect());
    let (keys, ttls) = blocking(move || {
        let (past, mut keys, mut ttls) = (&past.keyspace, Vec::new(), BTreeMap::new());
        for (key, entry) in wanted {
            if entry.lease != 0 {
                ttls.insert(entry.lease, past.lease_ttl(entry.lease)?.unwrap_or(UNKNOWN_TTL));
            }
            keys.push(KeyValue { value: past.value(&entry)?, ..key });
        }
        std::io::Result::Ok((keys, ttls))
    })
    .await?;
    for (lease, ttl) in ttls {
        live.regrant_lease(lease, ttl)
            .await
            .with_context(|| format!("cannot grant lease {lease:x}"))?;
    }
    Ok(keys)
}

impl Item {
    fn was_written(&mut self, revision: u64) {
        self.written_at = Some(revision);
        self.action = if self.replaces.is_some() { Action::Overwritten } else { Action::Created };
    }

    async fn write(&mut self, key: KeyValue, live: &Member) -> anyhow::Result<()> {
        match live.write(std::slice::from_ref(&key)).await {
            Ok(Some(revision)) => self.was_written(revision),
            Ok(None) => {
                self.action = match live.read(&[&key.key]).await?.pop().flatten() {
                    Some(now) if Sha256::of(&now.value) == self.entry.digest => Action::Same,
                    Some(_) if self.replaces.is_none() => Action::Differs,
                    _ => Action::Conflict,
                };
            }
            Err(refusal) if refusal.is_too_large() => {
                let key = text::escaped(&self.key);
                error!("cannot write {key}: {refusal}; raise etcd's --max-request-bytes");
                self.action = Action::Refused;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
