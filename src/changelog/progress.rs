//! How far the log has come, on this disk and in each store. The daemon writes it for others to read.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BaseNeeded, LogPosition, SegmentName, TimelineId};
use crate::model::StoreName;
use crate::sys::durable::Staged;

const FILE: &str = "changelog.json";

/// How far the change log has come, in etcd and in each store.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LogProgress {
    /// etcd's revision when it was last asked.
    pub head: u64,
    /// What a snapshot must be for the newest revisions to be restorable.
    pub base: Option<BaseNeeded>,
    /// Whom the log is encrypted for. The first release did not write that down.
    pub encryption: Option<Encryption>,
    /// `local` too.
    pub stores: BTreeMap<StoreName, StoreProgress>,
}

/// The recipients of new frames.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Encryption {
    pub recipients: BTreeSet<String>,
    /// The timeline and the revision at which they took the place of others.
    pub since: Option<(TimelineId, u64)>,
}

/// How far the change log has come in one store.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StoreProgress {
    /// Where the store was. Nothing that is known of one place holds for another.
    pub location: String,
    /// When the log was first meant to go there.
    pub since: Option<Timestamp>,
    /// The newest point that it has.
    pub reached: Option<LogPosition>,
    /// Up to where each timeline has been sent. What a store has lost before that, it pruned.
    pub sent: BTreeMap<TimelineId, LogPosition>,
    pub error: Option<String>,
    /// Why merging, pruning or comparing it last failed.
    pub maintenance_error: Option<String>,
    /// It refuses to delete merged segments' parts, so new segments go into subfolders.
    pub refuses_deletes: bool,
}

impl StoreProgress {
    pub fn was_sent(&self, name: &SegmentName) -> bool {
        self.sent.get(&name.timeline) >= Some(&name.end)
    }
}

impl LogProgress {
    /// Reads the file. It is only a cache, so one that cannot be read counts as empty.
    pub fn load(state_dir: &Path) -> Self {
        let json = std::fs::read(state_dir.join(FILE)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    /// Writes the file without a sync, since it changes every second and etcd may share the disk.
    pub fn save(&self, state_dir: &Path) -> io::Result<()> {
        let mut staged = Staged::new(&state_dir.join(FILE))?;
        staged.write_all(&serde_json::to_vec(self)?)?;
        staged.publish_unsynced()
    }

    /// Notes whom the frames after `head` are for.
    pub fn encrypt_for(&mut self, recipients: BTreeSet<String>, head: Option<(TimelineId, u64)>) {
        let since = match self.encryption.take() {
            Some(known) if known.recipients == recipients => known.since,
            Some(_) => head,
            None => None,
        };
        self.encryption = Some(Encryption { recipients, since });
    }

    /// The revision up to which the timeline may need another private key.
    pub fn other_keys_until(&self, timeline: TimelineId) -> Option<u64> {
        let (changed, revision) = self.encryption.as_ref()?.since?;
        (changed == timeline).then_some(revision)
    }

    pub fn of(&mut self, store: &StoreName) -> &mut StoreProgress {
        self.stores.entry(store.clone()).or_default()
    }
}
