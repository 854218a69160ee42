//! Creates the missing keys, many in each transaction, so that controllers get little time to react
//! to an owner before its dependents are back.

use std::sync::Arc;

use anyhow::{Context, bail};
use tracing::debug;

use super::{Action, Item, Plan, batches};
use crate::db::{Keyspace, UNKNOWN_TTL};
use crate::etcd::Member;
use crate::model::{KeyValue, Sha256};
use crate::sys::durable::blocking;
use crate::sys::text;

impl Plan {
    /// Creates the missing keys. After an error, the items say how far it came.
    pub async fn apply(&mut self, live: &Member) -> anyhow::Result<()> {
        if let Some(obstacle) = &self.obstacle {
            bail!("{obstacle}");
        }
        let mut missing: Vec<_> =
            self.items.iter_mut().filter(|item| item.action == Action::Create).collect();
        for batch in batches(&mut missing, |item| item.size()) {
            let keys = prepare(&self.past, batch, live).await?;
            match live.create(&keys).await {
                Ok(true) => batch.iter_mut().for_each(|item| item.action = Action::Created),
                // One has appeared since the plan, or this etcd takes smaller requests.
                refused => {
                    debug!("creating {} keys one by one, after {refused:?}", keys.len());
                    for (item, key) in batch.iter_mut().zip(keys) {
                        let action = create_one(key, item.entry.digest, live).await;
                        item.action = action.with_context(|| {
                            format!("cannot create {}", text::escaped(&item.key))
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
    past: &Arc<Keyspace>,
    batch: &[&mut Item],
    live: &Member,
) -> anyhow::Result<Vec<KeyValue>> {
    let (past, wanted): (_, Vec<_>) = (
        Arc::clone(past),
        batch.iter().map(|item| (item.key.clone(), item.entry.clone())).collect(),
    );
    let (keys, ttls) = blocking(move || {
        let (mut keys, mut ttls) = (Vec::new(), std::collections::BTreeMap::new());
        for (key, entry) in wanted {
            if entry.lease != 0 {
                ttls.insert(entry.lease, past.lease_ttl(entry.lease)?.unwrap_or(UNKNOWN_TTL));
            }
            keys.push(KeyValue {
                key,
                value: past.value(&entry)?,
                lease: entry.lease,
                ..KeyValue::default()
            });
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

async fn create_one(key: KeyValue, digest: Sha256, live: &Member) -> anyhow::Result<Action> {
    if live.create(std::slice::from_ref(&key)).await? {
        return Ok(Action::Created);
    }
    let value = live.values(&[&key.key]).await?.pop().flatten();
    Ok(if value.is_some_and(|value| Sha256::of(&value) == digest) {
        Action::Same
    } else {
        Action::Differs
    })
}
