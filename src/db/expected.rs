//! What an etcd that runs on a database must report, worked out from the file alone.

use std::fs::File;
use std::io;

use serde::{Deserialize, Serialize};

use super::bolt::{BoltFile, Edit};
use super::keyspace::{Live, REVISION_SIZE, revision_of};
use super::records::{COMPACTIONS, main_revision};
use crate::model::HashKv;

const AUTH_ENABLED: &[u8] = b"authEnabled";

/// What an etcd that runs on a database must report.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expected {
    pub revision: u64,
    pub keys: u64,
    pub users: usize,
    pub roles: usize,
    pub has_auth: bool,
    hashes: Vec<Hash>,
}

/// One possible `HashKV`. It depends on the compaction that etcd counts from, and on its version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hash {
    compacted_at: Option<u64>,
    /// True for etcd 3.4.34, 3.5.16 and later.
    skips_compacted_tombstones: bool,
    crc: u32,
}

impl Expected {
    /// Works it out, reading every revision twice. etcd may since have compacted at `later`.
    pub fn of(
        database: &File,
        later: Option<u64>,
        check: impl Fn() -> io::Result<()>,
    ) -> io::Result<Self> {
        let bolt = BoltFile::open(database)?;
        let (live, meta) = (Live::of(&bolt, &check)?, bolt.records("meta")?);
        let own = COMPACTIONS.map(|key| main_revision(meta.get(key)?));
        let mut hashes = Vec::<Hash>::new();
        for compacted_at in own.into_iter().chain(later.map(Some)) {
            if hashes.iter().all(|hash| hash.compacted_at != compacted_at) {
                let crc = crc32c::crc32c(b"key");
                hashes.extend([false, true].map(|skips_compacted_tombstones| Hash {
                    compacted_at,
                    skips_compacted_tombstones,
                    crc,
                }));
            }
        }
        let mut position = 0;
        bolt.visit("key", |revision, value| {
            position += 1;
            let (main, is_tombstone) = (main_revision(revision), revision.len() > REVISION_SIZE);
            let is_superseded = !live.is_empty() && !live.contains(position);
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
            keys: live.keys,
            users: bolt.count("authUsers")?,
            roles: bolt.count("authRoles")?,
            has_auth: bolt.records("auth")?.get(AUTH_ENABLED) == Some(&vec![1]),
            hashes,
        })
    }

    /// True if some version of etcd gives `found` for this database.
    pub fn allows(&self, found: HashKv) -> bool {
        self.hashes
            .iter()
            .any(|hash| (hash.crc, hash.compacted_at) == (found.hash, found.compact_revision))
    }
}

/// Disables auth in a throwaway copy, so that it needs no password. Users and roles stay.
pub fn switch_off_auth(database: &File) -> io::Result<()> {
    let bolt = BoltFile::open(database)?;
    let mut auth = bolt.records("auth")?;
    if auth.insert(AUTH_ENABLED.to_vec(), vec![0]) != Some(vec![1]) {
        return Ok(());
    }
    let mut edit = Edit::new(bolt);
    edit.replace("auth", auth)?;
    edit.commit()
}
