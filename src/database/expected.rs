//! What an etcd that runs on a database must report, worked out from the file alone.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;

use prost::Message;

use super::records::{FINISHED_COMPACTION, SCHEDULED_COMPACTION, main_revision};
use super::revision_of;
use crate::bolt::{BoltFile, Edit};

/// A tombstone's revision has a `t` after these.
const REVISION_SIZE: usize = 17;

pub struct Expected {
    pub revision: u64,
    pub keys: u64,
    pub users: usize,
    pub roles: usize,
    hashes: Vec<Hash>,
}

/// `HashKV` depends on the compaction that etcd says it counts from, and on its version.
struct Hash {
    compacted_at: Option<u64>,
    /// etcd 3.4.34, 3.5.16 and later.
    skips_compacted_tombstones: bool,
    crc: u32,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
}

impl Expected {
    /// Reads every revision twice, and holds some 30 bytes for each key.
    pub fn of(database: &File, check: impl Fn() -> io::Result<()>) -> io::Result<Self> {
        let bolt = BoltFile::open(database)?;
        let (hasher, mut live, mut position) = (RandomState::new(), HashMap::new(), 0u64);
        bolt.visit("key", |revision, value| {
            let key = hasher.hash_one(KeyValue::decode(value)?.key);
            position += 1;
            if revision.len() > REVISION_SIZE {
                live.remove(&key);
            } else {
                live.insert(key, position);
            }
            check()
        })?;
        // A revision bump leaves an entry without a key, which no range returns.
        let keys = live.len() - usize::from(live.contains_key(&hasher.hash_one(Vec::<u8>::new())));
        let mut live: Vec<_> = live.into_values().collect();
        live.sort_unstable();

        let meta = bolt.records("meta")?;
        let mut hashes = Vec::<Hash>::new();
        for compaction in [FINISHED_COMPACTION, SCHEDULED_COMPACTION] {
            let compacted_at = meta.get(compaction).and_then(|revision| main_revision(revision));
            if hashes.iter().all(|hash| hash.compacted_at != compacted_at) {
                let crc = crc32c::crc32c(b"key");
                hashes.extend([false, true].map(|skips_compacted_tombstones| Hash {
                    compacted_at,
                    skips_compacted_tombstones,
                    crc,
                }));
            }
        }
        position = 0;
        bolt.visit("key", |revision, value| {
            position += 1;
            let (main, is_tombstone) = (main_revision(revision), revision.len() > REVISION_SIZE);
            let is_superseded = !live.is_empty() && live.binary_search(&position).is_err();
            for hash in &mut hashes {
                let is_skipped = (is_superseded && main <= hash.compacted_at)
                    || (is_tombstone
                        && hash.skips_compacted_tombstones
                        && main == hash.compacted_at);
                if !is_skipped {
                    hash.crc = [revision, value].into_iter().fold(hash.crc, crc32c::crc32c_append);
                }
            }
            check()
        })?;
        Ok(Self {
            revision: revision_of(database)?,
            keys: keys as u64,
            users: bolt.records("authUsers")?.len(),
            roles: bolt.records("authRoles")?.len(),
            hashes,
        })
    }

    pub fn allows_hash(&self, crc: u32, compacted_at: Option<u64>) -> bool {
        self.hashes.iter().any(|hash| hash.crc == crc && hash.compacted_at == compacted_at)
    }
}

/// For a throwaway copy, so that it can be questioned without a password. Users and roles stay.
pub fn switch_off_auth(database: &File) -> io::Result<()> {
    let bolt = BoltFile::open(database)?;
    let mut auth = bolt.records("auth")?;
    if auth.insert(b"authEnabled".to_vec(), vec![0]) != Some(vec![1]) {
        return Ok(());
    }
    let mut edit = Edit::new(bolt);
    edit.replace("auth", auth)?;
    edit.commit()
}
