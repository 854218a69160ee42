//! The kinds of thing that the record knows.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Drill, LogSpan, Millis, Restored, SavedCopy};
use crate::model::{JobName, SnapshotName, StoreName};
use crate::sys::{program, text};

/// What happened.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Fact {
    DaemonStarted,
    DaemonStopped,
    /// The daemon took up its configuration, which allows the newest snapshot this age.
    Configured {
        #[serde(rename = "allowedMs")]
        allowed: Millis,
    },
    Saved(SavedCopy),
    /// `import` copied a snapshot that another tool took. It counts for no recovery point.
    Imported {
        snapshot: SnapshotName,
    },
    RunFailed {
        job: JobName,
        message: String,
    },
    UploadFailed {
        store: StoreName,
        message: String,
    },
    /// Retention removes a copy. `on_demand` means the `prune` command.
    Pruned {
        snapshot: SnapshotName,
        store: StoreName,
        rule: String,
        on_demand: bool,
    },
    /// The `delete` command removes a copy.
    Deleted {
        snapshot: SnapshotName,
        store: StoreName,
    },
    /// The store refused the removal that the last entry on this copy announced.
    NotRemoved {
        snapshot: SnapshotName,
        store: StoreName,
        message: String,
    },
    /// A listing lacks a copy that this node had saved and has not removed.
    Vanished {
        snapshot: SnapshotName,
        store: StoreName,
    },
    /// A listing has a copy of this node's that the index did not, such as one that had vanished.
    Found {
        snapshot: SnapshotName,
        store: StoreName,
    },
    Damaged {
        snapshot: SnapshotName,
        store: StoreName,
        message: String,
    },
    Repaired {
        snapshot: SnapshotName,
        store: StoreName,
    },
    LossAcknowledged {
        snapshot: SnapshotName,
    },
    Undeleted {
        store: StoreName,
        as_of: Timestamp,
        files: usize,
    },
    Pinned {
        snapshot: SnapshotName,
    },
    Unpinned {
        snapshot: SnapshotName,
    },
    /// A snapshot was pinned because etcd may have lost data after it.
    Alarm {
        snapshot: SnapshotName,
        message: String,
    },
    Logged(LogSpan),
    LogFailed {
        message: String,
    },
    /// No time from `after` until now can be restored.
    LogBroke {
        after: Timestamp,
        cause: String,
    },
    LogCheckFailed {
        message: String,
    },
    /// Segments with data from up to `until` are damaged or missing.
    LogDamaged {
        store: StoreName,
        segments: usize,
        until: Timestamp,
    },
    LogRepaired {
        store: StoreName,
        segments: usize,
    },
    LogPruned {
        store: StoreName,
        segments: usize,
    },
    Drilled(Drill),
    /// `snapshot` is a name or a path, and the change log was replayed `to_revision`.
    Restored {
        what: Restored,
        snapshot: String,
        to_revision: Option<u64>,
    },
    /// `cluster restore` is about to stop etcd.
    RestoreBegun {
        snapshot: String,
    },
    RestoreUndone {
        snapshot: String,
    },
    /// `selection` is left out if the backups are encrypted.
    Recovered {
        selection: Option<String>,
        created: usize,
        overwritten: usize,
        complete: bool,
    },
}

impl Fact {
    /// The one copy that it is about.
    pub fn copy(&self) -> Option<(&SnapshotName, &StoreName)> {
        match self {
            Self::Saved(SavedCopy { snapshot, store, .. })
            | Self::Pruned { snapshot, store, .. }
            | Self::Deleted { snapshot, store }
            | Self::NotRemoved { snapshot, store, .. }
            | Self::Vanished { snapshot, store }
            | Self::Found { snapshot, store }
            | Self::Damaged { snapshot, store, .. }
            | Self::Repaired { snapshot, store } => Some((snapshot, store)),
            _ => None,
        }
    }

    /// Whether its copy cannot be restored afterwards.
    pub fn ends_a_copy(&self) -> bool {
        matches!(
            self,
            Self::Pruned { .. }
                | Self::Deleted { .. }
                | Self::Vanished { .. }
                | Self::Damaged { .. }
        )
    }

    /// The one store that it is about.
    pub fn store_mut(&mut self) -> Option<&mut StoreName> {
        match self {
            Self::Saved(SavedCopy { store, .. })
            | Self::Logged(LogSpan { store, .. })
            | Self::UploadFailed { store, .. }
            | Self::Pruned { store, .. }
            | Self::Deleted { store, .. }
            | Self::NotRemoved { store, .. }
            | Self::Vanished { store, .. }
            | Self::Found { store, .. }
            | Self::Damaged { store, .. }
            | Self::Repaired { store, .. }
            | Self::Undeleted { store, .. }
            | Self::LogDamaged { store, .. }
            | Self::LogRepaired { store, .. }
            | Self::LogPruned { store, .. } => Some(store),
            Self::Drilled(drill) => drill.store.as_mut(),
            _ => None,
        }
    }

    /// Shortens its message, and drops what a hook or a store's program printed. That may hold a secret,
    /// and the record is neither encrypted nor ever pruned.
    pub(super) fn fit_to_keep(mut self) -> Self {
        if let Self::RunFailed { message, .. }
        | Self::UploadFailed { message, .. }
        | Self::NotRemoved { message, .. }
        | Self::Damaged { message, .. }
        | Self::Alarm { message, .. }
        | Self::LogFailed { message }
        | Self::LogCheckFailed { message }
        | Self::Recovered { selection: Some(message), .. }
        | Self::Drilled(Drill { message: Some(message), .. }) = &mut self
        {
            *message = text::brief(program::without_output(message));
        }
        self
    }
}
