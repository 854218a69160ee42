//! Tells whether etcd still has the revision that the log ends at, without the log's private key.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use prost::Message;
use sha2::{Digest as _, Sha256};

use crate::model::KeyValue;
use crate::sys::durable::{self, IoContext, if_present};

/// Short hashes of one revision's changes: of all of them, and of the puts alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest {
    pub whole: u64,
    /// A digest of the writes that a compaction at this very revision would leave.
    pub puts: u64,
}

/// Digests are stored in the clear. Without a secret in them, they would confirm a guess at a value.
#[derive(Clone)]
pub struct Digester {
    secret: Vec<u8>,
    /// True if the digest's key was just created, so that the stored digests cannot be compared.
    pub is_new: bool,
}

impl Digester {
    pub fn load(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join("changelog.key");
        if let Some(secret) = if_present(std::fs::read(&path)).cannot("read", &path)? {
            return Ok(Self { secret, is_new: false });
        }
        let secret = rand::random::<[u8; 32]>().to_vec();
        durable::write(&path, &secret)?;
        Ok(Self { secret, is_new: true })
    }

    pub fn digest(&self, changes: &[KeyValue]) -> Digest {
        let deletions = changes.iter().filter(|change| change.is_deletion());
        let deleted: BTreeSet<_> = deletions.map(|change| &change.key).collect();
        let puts = changes.iter().filter(|change| !deleted.contains(&change.key));
        Digest { whole: self.hash(changes.iter()), puts: self.hash(puts) }
    }

    fn hash<'a>(&self, changes: impl Iterator<Item = &'a KeyValue>) -> u64 {
        let hasher = changes.fold(Sha256::new_with_prefix(&self.secret), |hasher, change| {
            hasher.chain_update(change.encode_length_delimited_to_vec())
        });
        hasher.finalize().first_chunk().copied().map_or(0, u64::from_be_bytes)
    }
}
