//! Follows each live key through later revisions, without holding its name or its value.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::sync::Arc;

use prost::Message;

use super::bolt::{BoltFile, Records};
use super::compact::Compaction;
use super::keyspace::{KeyId, KeyIds, Position, compacted_at, records, revision_of};
use super::records::Lease;
use crate::model::{KeyValue, Revision};
use crate::sys::text;

/// The seconds given to a lease that had ended before anybody could ask for its TTL.
pub const UNKNOWN_TTL: i64 = 60;

/// Says whether a key is meant.
pub type KeyFilter = Arc<dyn Fn(&[u8]) -> bool + Send + Sync>;

/// The live keys of a database, as of the last revision that was applied. Each takes some 100 bytes.
pub struct KeyStates {
    ids: KeyIds,
    live: HashMap<KeyId, State>,
    revision: u64,
    /// The keys that no compaction may touch, and the positions of all their versions.
    spared: Option<(KeyFilter, Vec<Position>)>,
    /// What the snapshot's own last revision changed, unless a compaction has touched that.
    overlap: Option<Vec<KeyValue>>,
    mismatch: Option<String>,
}

/// A key's newest version.
#[derive(Clone, Copy)]
struct State {
    position: Position,
    create_revision: u64,
    version: u64,
    lease: i64,
    size: u32,
}

impl KeyStates {
    /// Reads every record once. A [`Self::compaction`] will keep all versions of the `spared` keys.
    pub fn of(
        database: &File,
        spared: Option<KeyFilter>,
        check: impl Fn() -> io::Result<()>,
    ) -> io::Result<Self> {
        let (bolt, revision) = (BoltFile::open(database)?, revision_of(database)?);
        let mut states = Self {
            ids: KeyIds::default(),
            live: HashMap::new(),
            revision,
            spared: spared.map(|keys| (keys, Vec::new())),
            overlap: None,
            mismatch: None,
        };
        let mut newest = Vec::new();
        records(&bolt, |position, change| {
            states.replace(position, &change);
            if position.revision == revision && !change.key.is_empty() {
                newest.push(change);
            }
            check()
        })?;
        states.overlap = (compacted_at(&bolt)? < Some(revision)).then_some(newest);
        Ok(states)
    }

    /// Moves on by one revision. One that the database has already is only compared.
    pub fn apply(&mut self, revision: &Revision) -> io::Result<()> {
        let number = revision.number;
        if number <= self.revision {
            let own = self.overlap.take_if(|_| number == self.revision);
            if own.is_some_and(|own| own != revision.changes) {
                self.mismatch.get_or_insert(format!("revision {number} differs between them"));
            }
            return Ok(());
        }
        if number != self.revision + 1 {
            return Err(io::Error::other(format!(
                "the snapshot is at revision {}, but the change log continues at revision {number}",
                self.revision
            )));
        }
        (self.revision, self.overlap) = (number, None);
        for (position, change) in Position::of_changes(revision) {
            let before = self.replace(position, change);
            if !follows(before, change, number) && self.mismatch.is_none() {
                let key = text::escaped(&change.key);
                self.mismatch =
                    Some(format!("revision {number} expects a different version of {key}"));
            }
        }
        Ok(())
    }

    /// Returns the key's state before the change.
    fn replace(&mut self, position: Position, change: &KeyValue) -> Option<State> {
        if let Some((_, positions)) = self.spared.as_mut().filter(|(has, _)| has(&change.key)) {
            positions.push(position);
        }
        let id = self.ids.of(&change.key);
        if position.is_tombstone {
            return self.live.remove(&id);
        }
        let &KeyValue { create_revision, version, lease, .. } = change;
        let size = change.encoded_len().try_into().unwrap_or(u32::MAX);
        self.live.insert(id, State { position, create_revision, version, lease, size })
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The first sign that the revisions were not of this database's history.
    pub fn mismatch(&self) -> Option<&str> {
        self.mismatch.as_deref()
    }

    /// The bytes of the live keys and their values.
    pub fn live_size(&self) -> u64 {
        self.live.values().map(|state| u64::from(state.size)).sum()
    }

    /// A compaction at the present revision.
    pub fn compaction(&self) -> Compaction {
        let live = self.live.values().map(|state| state.position);
        let spared = self.spared.iter().flat_map(|(_, positions)| positions).copied();
        Compaction::new(self.revision, live.chain(spared).collect())
    }

    /// The leases that live keys use, as records of the bucket `lease`.
    pub(super) fn leases(&self, ttls: &BTreeMap<i64, i64>) -> Records {
        let used: BTreeSet<_> = self.live.values().map(|state| state.lease).collect();
        let record = |id: i64| {
            let lease = Lease { id, ttl: ttls.get(&id).copied().unwrap_or(UNKNOWN_TTL) };
            (id.to_be_bytes().to_vec(), lease.encode_to_vec())
        };
        used.into_iter().filter(|id| *id != 0).map(record).collect()
    }
}

fn follows(before: Option<State>, change: &KeyValue, revision: u64) -> bool {
    if change.is_deletion() {
        return before.is_some();
    }
    let expected = before
        .map_or((revision, 1), |state| (state.create_revision, state.version.saturating_add(1)));
    (change.create_revision, change.version) == expected
}
