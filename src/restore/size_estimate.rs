//! How large a replay would make a database, without unpacking the snapshot.

use std::collections::HashMap;

use prost::Message;

use super::OldRevisions;
use crate::db::Checked;
use crate::model::Revision;

/// Adds up the revisions of a replay. It errs on the large side, since it counts all of the snapshot.
pub(super) struct SizeEstimate {
    snapshot_size: u64,
    log_size: u64,
    /// The size of the last version of each key that the log leaves live.
    written: HashMap<Vec<u8>, u64>,
}

impl SizeEstimate {
    pub fn new(snapshot: &Checked) -> Self {
        Self { snapshot_size: snapshot.database_size, log_size: 0, written: HashMap::new() }
    }

    pub fn add(&mut self, revision: Revision) {
        for change in revision.changes {
            let size = change.encoded_len() as u64;
            self.log_size += size;
            if change.is_deletion() {
                self.written.remove(&change.key);
            } else {
                self.written.insert(change.key, size);
            }
        }
    }

    pub fn with(&self, history: &OldRevisions) -> u64 {
        let added = if history.must_go() { self.written.values().sum() } else { self.log_size };
        self.snapshot_size + added
    }
}
