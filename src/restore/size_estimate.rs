//! How large a replay would make a database, without unpacking the snapshot.

use std::collections::HashMap;

use prost::Message;

use super::OldRevisions;
use crate::db::Checked;
use crate::model::Revision;

/// Adds up the revisions of a replay. A key that the snapshot has is taken to keep its size.
pub(super) struct SizeEstimate {
    snapshot_size: u64,
    snapshot_revision: u64,
    log_size: u64,
    /// The sizes of the live keys that the snapshot lacks.
    new_keys: HashMap<Vec<u8>, u64>,
}

impl SizeEstimate {
    pub fn new(snapshot: &Checked) -> Self {
        Self {
            snapshot_size: snapshot.database_size,
            snapshot_revision: snapshot.revision().unwrap_or(0),
            log_size: 0,
            new_keys: HashMap::new(),
        }
    }

    pub fn add(&mut self, revision: Revision) {
        for change in revision.changes {
            let size = change.encoded_len() as u64;
            self.log_size += size;
            if change.is_deletion() {
                self.new_keys.remove(&change.key);
            } else if change.create_revision > self.snapshot_revision {
                self.new_keys.insert(change.key, size);
            }
        }
    }

    pub fn with(&self, history: &OldRevisions) -> u64 {
        match history {
            OldRevisions::Keep => self.snapshot_size + self.log_size,
            _ => self.snapshot_size + self.new_keys.values().sum::<u64>(),
        }
    }
}
