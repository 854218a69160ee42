//! One key of a plan.

use serde::Serialize;

use crate::db::Entry;
use crate::kubernetes::Relations;
use crate::model::KeyValue;

/// What `recover` does, or would do, with one key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Created,
    Overwrite,
    Overwritten,
    /// The cluster has it, with this value.
    Same,
    /// The cluster has it with another value, which stays.
    Differs,
    /// It is left out for its lease.
    Leased,
    /// It is left out, since it was being deleted then, or is now.
    Terminating,
    /// It is left out, since its deletion was no part of the incident.
    Unrelated,
    /// It was to be overwritten, but somebody wrote it after the plan was made.
    Conflict,
    /// etcd refused it for its size.
    Refused,
    /// It was written, and then the cluster deleted or changed it again.
    Reverted,
}

impl Action {
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Create | Self::Overwrite)
    }

    pub fn has_failed(self) -> bool {
        matches!(self, Self::Conflict | Self::Refused | Self::Reverted)
    }
}

/// A past version of a key, compared with the live cluster.
pub struct Item {
    pub key: Vec<u8>,
    pub entry: Entry,
    pub action: Action,
    /// The live key that is to be overwritten.
    pub(super) replaces: Option<Box<KeyValue>>,
    /// Of a Kubernetes object that is to be written.
    pub(super) relations: Option<Box<Relations>>,
    /// False if the live key has existed all the time since.
    pub(super) was_deleted: bool,
    pub(super) written_at: Option<u64>,
}

impl Item {
    pub(super) fn missing(key: Vec<u8>, entry: Entry) -> Self {
        let (action, was_deleted) = (Action::Create, true);
        Self { key, entry, action, was_deleted, replaces: None, relations: None, written_at: None }
    }

    fn size(&self) -> u64 {
        let replaced = self.replaces.as_ref().map_or(0, |live| live.value.len());
        self.entry.size + (self.key.len() + replaced) as u64
    }
}

/// etcd's defaults allow 128 operations and 1.5 MiB in a request.
const BATCH: (usize, u64) = (100, 1 << 20);

/// Cuts `items` into what fits one transaction.
pub(super) fn batches<'a, 'i>(
    mut items: &'a mut [&'i mut Item],
) -> impl Iterator<Item = &'a mut [&'i mut Item]> {
    std::iter::from_fn(move || {
        let mut total = 0;
        let fits = |item: &&&mut Item| {
            total += item.size();
            total <= BATCH.1
        };
        let count = items.iter().take(BATCH.0).take_while(fits).count();
        items.split_off_mut(..count.max(1))
    })
}
