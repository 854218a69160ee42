//! The keys in a database on disk, and as much of their history as it holds.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;

use prost::Message;

use super::bolt::BoltFile;
use super::records::{COMPACTIONS, Lease, main_revision};
use crate::model::{KeyValue, Revision, Sha256};

/// The length of a key in the `key` bucket. A tombstone's has one more byte, a `t`.
pub(super) const REVISION_SIZE: usize = 17;

/// The keys of an unpacked database.
pub struct Keyspace(pub File);

/// A live key. Its value stays on disk.
#[derive(Debug, Clone)]
pub struct Entry {
    pub create_revision: u64,
    pub mod_revision: u64,
    pub version: u64,
    pub lease: i64,
    pub size: u64,
    pub digest: Sha256,
    position: Position,
}

/// Live keys at one revision.
pub type Entries = BTreeMap<Vec<u8>, Entry>;

impl Keyspace {
    /// The oldest revision that can still be read.
    pub fn oldest_revision(&self) -> io::Result<u64> {
        Ok(compacted_at(&BoltFile::open(&self.0)?)?.unwrap_or(1))
    }

    /// Shows each change with its revision, oldest first.
    pub fn changes(&self, mut show: impl FnMut(u64, KeyValue)) -> io::Result<()> {
        changes(&BoltFile::open(&self.0)?, |position, change| show(position.revision, change))
    }

    /// The `wanted` keys as they were at `revision`.
    pub fn entries(&self, revision: u64, wanted: impl Fn(&[u8]) -> bool) -> io::Result<Entries> {
        let mut entries = Entries::new();
        self.versions(revision, wanted, |_, change, entry| {
            match entry {
                Some(entry) => entries.insert(change.key, entry),
                None => entries.remove(&change.key),
            };
        })?;
        Ok(entries)
    }

    /// Shows each change to the `wanted` keys up to `revision`. A deletion has no entry.
    pub fn versions(
        &self,
        revision: u64,
        wanted: impl Fn(&[u8]) -> bool,
        mut show: impl FnMut(u64, KeyValue, Option<Entry>),
    ) -> io::Result<()> {
        changes(&BoltFile::open(&self.0)?, |position, change| {
            if position.revision > revision || !wanted(&change.key) {
                return;
            }
            let KeyValue { create_revision, mod_revision, version, lease, .. } = change;
            let (size, digest) = (change.value.len() as u64, Sha256::of(&change.value));
            let entry =
                Entry { create_revision, mod_revision, version, lease, size, digest, position };
            show(position.revision, change, (!position.is_tombstone).then_some(entry));
        })
    }

    pub fn value(&self, entry: &Entry) -> io::Result<Vec<u8>> {
        let record = BoltFile::open(&self.0)?.get("key", &entry.position.to_key())?;
        let record = record.ok_or_else(|| {
            io::Error::other(
                "the database is damaged: a listed key cannot be looked up; use another snapshot",
            )
        })?;
        Ok(KeyValue::decode(record.as_slice())?.value)
    }

    /// The seconds that a lease was granted for, if the database holds it.
    pub fn lease_ttl(&self, lease: i64) -> io::Result<Option<i64>> {
        let record = BoltFile::open(&self.0)?.get("lease", &lease.to_be_bytes())?;
        record.map(|record| Ok(Lease::decode(record.as_slice())?.ttl)).transpose()
    }
}

/// The revision that an etcd on this database would report.
pub fn revision_of(database: &File) -> io::Result<u64> {
    Ok(revisions(&BoltFile::open(database)?)?.1)
}

/// The last revision that was written, and the database's own, which a compaction may put higher.
pub(super) fn revisions(bolt: &BoltFile<'_>) -> io::Result<(u64, u64)> {
    let last_written = bolt.last_key("key")?.and_then(|key| main_revision(&key)).unwrap_or(0);
    Ok((last_written, last_written.max(compacted_at(bolt)?.unwrap_or(0)).max(1)))
}

pub(super) fn compacted_at(bolt: &BoltFile<'_>) -> io::Result<Option<u64>> {
    let meta = bolt.records("meta")?;
    Ok(COMPACTIONS.into_iter().filter_map(|key| main_revision(meta.get(key)?)).max())
}

/// Where a record lies in the `key` bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub revision: u64,
    /// Its place among the changes of that revision.
    pub change: u32,
    pub is_tombstone: bool,
}

impl Position {
    pub fn from_key(key: &[u8]) -> io::Result<Self> {
        let parse = || {
            let (revision, change) = (main_revision(key)?, key.get(9..)?.first_chunk()?);
            let change = u64::from_be_bytes(*change).try_into().ok()?;
            Some(Self { revision, change, is_tombstone: key.len() > REVISION_SIZE })
        };
        parse().ok_or_else(|| {
            io::Error::other("the bucket \"key\" holds a record with no valid revision")
        })
    }

    pub fn to_key(self) -> Vec<u8> {
        let tombstone: &[u8] = if self.is_tombstone { b"t" } else { b"" };
        [&self.revision.to_be_bytes()[..], b"_", &u64::from(self.change).to_be_bytes(), tombstone]
            .concat()
    }

    /// Where etcd puts each change of `revision`.
    pub fn of_changes(revision: &Revision) -> impl Iterator<Item = (Self, &KeyValue)> {
        revision.changes.iter().zip(0..).map(|(value, change)| {
            (Self { revision: revision.number, change, is_tombstone: value.is_deletion() }, value)
        })
    }
}

/// Shows each record of the `key` bucket, in order.
pub(super) fn records(
    bolt: &BoltFile<'_>,
    mut show: impl FnMut(Position, KeyValue) -> io::Result<()>,
) -> io::Result<()> {
    bolt.visit("key", |key, record| {
        let (change, position) = (KeyValue::decode(record)?, Position::from_key(key)?);
        show(position, if position.is_tombstone { KeyValue::deletion(change.key) } else { change })
    })
}

/// The same, without the keyless entry of a revision bump.
fn changes(bolt: &BoltFile<'_>, mut show: impl FnMut(Position, KeyValue)) -> io::Result<()> {
    records(bolt, |position, change| {
        if !change.key.is_empty() {
            show(position, change);
        }
        Ok(())
    })
}

/// Stands for a key in less memory. Two keys with one ID would lose one of them, so it has 128 bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct KeyId([u64; 2]);

/// Gives keys their IDs, with a secret of its own, so that nobody can choose keys that collide.
#[derive(Default)]
pub(super) struct KeyIds(RandomState);

impl KeyIds {
    pub fn of(&self, key: &[u8]) -> KeyId {
        KeyId([0u8, 1].map(|half| self.0.hash_one((half, key))))
    }
}

/// The records that no later one replaces. It holds some 45 bytes for each key.
pub(super) struct Live {
    /// Their positions in the `key` bucket, counted from 1 and sorted.
    records: Vec<u64>,
    pub keys: u64,
}

impl Live {
    pub fn of(bolt: &BoltFile<'_>, check: impl Fn() -> io::Result<()>) -> io::Result<Self> {
        #[derive(Message)]
        struct Key {
            #[prost(bytes = "vec", tag = "1")]
            key: Vec<u8>,
        }
        let (ids, mut live, mut number) = (KeyIds::default(), HashMap::new(), 0u64);
        bolt.visit("key", |position, record| {
            let key = ids.of(&Key::decode(record)?.key);
            number += 1;
            if position.len() > REVISION_SIZE {
                live.remove(&key);
            } else {
                live.insert(key, number);
            }
            check()
        })?;
        // No range returns the entry that a revision bump leaves.
        let keys = live.len() - usize::from(live.contains_key(&ids.of(b"")));
        let mut records: Vec<_> = live.into_values().collect();
        records.sort_unstable();
        Ok(Self { records, keys: keys as u64 })
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn contains(&self, record: u64) -> bool {
        self.records.binary_search(&record).is_ok()
    }
}
