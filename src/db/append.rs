//! Appends later revisions to a snapshot's database, exactly as etcd would have written them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;

use prost::Message;

use super::bolt::{BoltFile, Edge, Edit, Records};
use super::keyspace::{changes, compacted_at, revision_of};
use super::records::Lease;
use crate::model::{KeyValue, Revision};
use crate::sys::text;

/// The seconds given to a lease that had ended before anybody could ask for its TTL.
pub const UNKNOWN_TTL: i64 = 60;

/// Appends the change log's revisions to a snapshot's database.
pub struct Replay<'a> {
    edit: Edit<'a>,
    keys: Edge,
    /// The database as it was, which an edit leaves readable until it is committed.
    original: BoltFile<'a>,
    hasher: RandomState,
    live: HashMap<u64, State>,
    revision: u64,
    /// What the snapshot's own last revision changed, unless a compaction has touched that.
    overlap: Option<Vec<KeyValue>>,
    mismatch: Option<String>,
}

#[derive(Clone, Copy)]
struct State {
    create_revision: u64,
    version: u64,
    lease: i64,
}

impl State {
    fn of(change: &KeyValue) -> Option<Self> {
        let &KeyValue { create_revision, version, lease, .. } = change;
        (!change.is_deletion()).then_some(Self { create_revision, version, lease })
    }
}

impl<'a> Replay<'a> {
    /// Reads every key once, and holds some 60 bytes for each.
    pub fn new(database: &'a File, check: impl Fn() -> io::Result<()>) -> io::Result<Self> {
        let (bolt, revision) = (BoltFile::open(database)?, revision_of(database)?);
        let (hasher, mut live, mut newest) = (RandomState::new(), HashMap::new(), Vec::new());
        changes(&bolt, |main, _, change| {
            replace(&mut live, hasher.hash_one(&change.key), &change);
            if main == revision {
                newest.push(change);
            }
            check()
        })?;
        let overlap = (compacted_at(&bolt)? < Some(revision)).then_some(newest);
        let edit = Edit::new(BoltFile::open(database)?);
        let keys = edit.edge("key")?;
        Ok(Self { edit, keys, original: bolt, hasher, live, revision, overlap, mismatch: None })
    }

    /// Appends a revision. One that the database has already is only compared.
    pub fn apply(&mut self, Revision { number, changes, .. }: Revision) -> io::Result<()> {
        if number <= self.revision {
            let own = self.overlap.take_if(|_| number == self.revision);
            if own.is_some_and(|own| own != changes) {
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
        for (change, sub) in changes.into_iter().zip(0u64..) {
            let before = replace(&mut self.live, self.hasher.hash_one(&change.key), &change);
            if !follows(before, &change, number) && self.mismatch.is_none() {
                let key = text::escaped(&change.key);
                self.mismatch =
                    Some(format!("revision {number} expects a different version of {key}"));
            }
            let tombstone: &[u8] = if change.is_deletion() { b"t" } else { b"" };
            let position =
                [&number.to_be_bytes()[..], b"_", &sub.to_be_bytes(), tombstone].concat();
            self.edit.push(&mut self.keys, position, change.encode_to_vec())?;
        }
        Ok(())
    }

    /// Commits, and returns the first sign that the revisions were not of this snapshot's history.
    pub fn finish(mut self, ttls: &BTreeMap<i64, i64>) -> io::Result<Option<String>> {
        // A key whose lease does not exist would never expire.
        let used: BTreeSet<_> = self.live.values().map(|state| state.lease).collect();
        let leases = used.into_iter().filter(|id| *id != 0).map(|id| {
            let lease = Lease { id, ttl: ttls.get(&id).copied().unwrap_or(UNKNOWN_TTL) };
            (id.to_be_bytes().to_vec(), lease.encode_to_vec())
        });
        self.edit.close(self.keys)?;
        add_leases(&mut self.edit, &self.original, leases.collect())?;
        self.edit.commit()?;
        Ok(self.mismatch)
    }
}

/// Adds those of `leases` that `original` lacks. Its own are copied one by one, however many there are.
fn add_leases(edit: &mut Edit<'_>, original: &BoltFile<'_>, leases: Records) -> io::Result<()> {
    let (mut edge, mut leases) = (Edge::empty("lease"), leases.into_iter().peekable());
    original.visit("lease", |id, lease| {
        while let Some((new_id, new)) = leases.next_if(|(new_id, _)| new_id.as_slice() <= id) {
            if new_id != id {
                edit.push(&mut edge, new_id, new)?;
            }
        }
        edit.push(&mut edge, id.to_vec(), lease.to_vec())
    })?;
    leases.try_for_each(|(id, lease)| edit.push(&mut edge, id, lease))?;
    edit.close(edge)
}

/// Returns the key's state before the change.
fn replace(live: &mut HashMap<u64, State>, key: u64, change: &KeyValue) -> Option<State> {
    match State::of(change) {
        Some(state) => live.insert(key, state),
        None => live.remove(&key),
    }
}

fn follows(before: Option<State>, change: &KeyValue, revision: u64) -> bool {
    let expected = before
        .map_or((revision, 1), |state| (state.create_revision, state.version.saturating_add(1)));
    match State::of(change) {
        Some(after) => (after.create_revision, after.version) == expected,
        None => before.is_some(),
    }
}
