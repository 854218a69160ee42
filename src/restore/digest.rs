//! The digest that `--expect` compares: of the snapshot, and of what the change log adds to it.

use anyhow::ensure;
use prost::Message;
use sha2::Digest;

use crate::db::Checked;
use crate::model::{Revision, Sha256};

/// The digest that `--expect` takes. It covers only what etcd wrote, so all nodes' logs give the same.
pub struct DataDigest {
    snapshot: Sha256,
    /// The log may repeat the revisions up to this.
    snapshot_revision: u64,
    changes: Option<sha2::Sha256>,
}

impl DataDigest {
    pub fn new(snapshot: &Checked) -> Self {
        Self {
            snapshot: snapshot.sha256,
            snapshot_revision: snapshot.revision().unwrap_or(0),
            changes: None,
        }
    }

    pub fn add(&mut self, revision: &Revision) {
        if revision.number > self.snapshot_revision {
            let hasher = self
                .changes
                .get_or_insert_with(|| sha2::Sha256::new_with_prefix(self.snapshot.bytes()));
            hasher.update(revision.number.to_be_bytes());
            hasher.update((revision.changes.len() as u64).to_be_bytes());
            revision
                .changes
                .iter()
                .for_each(|change| hasher.update(change.encode_length_delimited_to_vec()));
        }
    }

    /// Without changes, it is the SHA-256 of the unpacked snapshot.
    pub fn finish(self) -> Sha256 {
        self.changes.map_or(self.snapshot, Into::into)
    }
}

pub fn check(found: Sha256, expected: Option<Sha256>) -> anyhow::Result<()> {
    ensure!(
        expected.is_none_or(|expected| expected == found),
        "this is not the data that the plan was made from: its digest is {found}; pick another copy with --from, or make a new plan for every member with --dry-run"
    );
    Ok(())
}
