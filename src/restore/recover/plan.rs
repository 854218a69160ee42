//! Compares the keys of a past point with the live cluster.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use tracing::warn;

use super::batches;
use crate::db::{Entries, Entry, Keyspace};
use crate::etcd::Member;
use crate::kubernetes::{Extent, Namespace, Object};
use crate::model::Sha256;
use crate::sys::durable::blocking;
use crate::sys::text;

/// The keys to recover.
#[derive(Clone)]
pub enum Selection {
    Prefix(Vec<u8>),
    Namespace(Namespace),
}

/// Whether keys that have a lease are recovered too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leased {
    /// They belong to a holder that was alive then.
    LeaveOut,
    Include,
}

/// What `recover` does, or would do, with one key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Created,
    /// The cluster has it, with this value.
    Same,
    /// The cluster has it with another value, which stays.
    Differs,
    /// It is missing, and left out for its lease.
    Leased,
}

pub struct Item {
    pub key: Vec<u8>,
    pub entry: Entry,
    pub action: Action,
}

impl Item {
    pub(super) fn size(&self) -> u64 {
        self.key.len() as u64 + self.entry.size
    }
}

/// The selected keys of a past point, each compared with the live cluster.
pub struct Plan {
    pub(super) past: Arc<Keyspace>,
    /// The keys in their order of creation, so that owners come before their dependents.
    pub items: Vec<Item>,
    /// Why it must not be applied now.
    pub obstacle: Option<String>,
}

impl Plan {
    pub async fn new(
        (past, revision): (Keyspace, u64),
        selection: &Selection,
        leased: Leased,
        live: &Member,
    ) -> anyhow::Result<Self> {
        let (past, chosen) = (Arc::new(past), selection.clone());
        let read = Arc::clone(&past);
        let entries = blocking(move || chosen.entries(&read, revision)).await?;
        let item = |(key, entry)| Item { key, entry, action: Action::Create };
        let mut items: Vec<_> = entries.into_iter().map(item).collect();
        items.sort_by_key(|item| item.entry.create_revision);

        let mut obstacle = None;
        for batch in batches(&mut items, Item::size) {
            let keys: Vec<_> = batch.iter().map(|item| item.key.as_slice()).collect();
            let values = live.values(&keys).await.context("cannot read the live cluster")?;
            for (item, value) in batch.iter_mut().zip(values) {
                item.action = match &value {
                    Some(value) if Sha256::of(value) == item.entry.digest => Action::Same,
                    Some(_) => Action::Differs,
                    None if item.entry.lease != 0 && leased == Leased::LeaveOut => Action::Leased,
                    None => Action::Create,
                };
                if let (Selection::Namespace(namespace), Some(value)) = (selection, value)
                    && item.key == namespace.key()
                    && is_terminating(&value) == Some(true)
                {
                    obstacle = Some(format!(
                        "namespace {} is still terminating, so all that is put back would be deleted again; wait until it is gone",
                        namespace.name
                    ));
                }
            }
        }
        Ok(Self { past, items, obstacle })
    }

    pub fn count(&self, action: Action) -> usize {
        self.items.iter().filter(|item| item.action == action).count()
    }
}

impl Selection {
    /// The key whose old versions tell when the namespace was last complete.
    pub fn namespace_key(&self) -> Option<Vec<u8>> {
        match self {
            Self::Prefix(_) => None,
            Self::Namespace(namespace) => Some(namespace.key()),
        }
    }

    fn entries(&self, past: &Keyspace, revision: u64) -> anyhow::Result<Entries> {
        match self {
            Self::Prefix(prefix) => {
                let entries = past.entries(revision, |key| key.starts_with(prefix))?;
                ensure!(
                    !entries.is_empty(),
                    "at revision {revision}, no key began with {}; `keys` and `diff` show what there was",
                    text::escaped(prefix)
                );
                Ok(entries)
            }
            Self::Namespace(namespace) => {
                check_it_was_whole(namespace, past, revision)?;
                Ok(past.entries(revision, |key| namespace.holds(key))?)
            }
        }
    }
}

/// Once it is terminating, its objects are going one by one.
/// `None` if it cannot be read, as when it is encrypted at rest.
fn is_terminating(value: &[u8]) -> Option<bool> {
    Some(Object::decode(value, Extent::Metadata).ok()?.is_terminating())
}

fn check_it_was_whole(namespace: &Namespace, past: &Keyspace, revision: u64) -> anyhow::Result<()> {
    let (key, name) = (namespace.key(), &namespace.name);
    let (mut value, mut whole_until, mut was_whole) = (None, None, false);
    past.changes(|at, change| {
        if at <= revision && change.key == key {
            value = (!change.is_deletion()).then_some(change.value);
            let is_whole = value.as_ref().is_some_and(|value| is_terminating(value) != Some(true));
            if std::mem::replace(&mut was_whole, is_whole) && !is_whole {
                whole_until = Some(at - 1);
            }
        }
    })?;
    let advice = whole_until.map_or_else(
        || format!("`etcd-snapshotd history {}` shows what is known of it", text::escaped(&key)),
        |at| format!("it was last complete at --to-revision {at}"),
    );
    match value.as_deref().map(is_terminating) {
        None => bail!("namespace {name} did not exist at revision {revision}; {advice}"),
        Some(Some(true)) => {
            bail!("namespace {name} was already terminating at revision {revision}; {advice}")
        }
        Some(None) => warn!(
            "cannot tell whether namespace {name} was already terminating, since its value cannot be read"
        ),
        Some(Some(false)) => {}
    }
    Ok(())
}
