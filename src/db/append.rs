//! Appends later revisions to a snapshot's database, exactly as etcd would have written them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use prost::Message;

use super::bolt::{BoltFile, Edge, Edit, Records};
use super::keyspace::Position;
use super::{Compaction, KeyStates};
use crate::model::Revision;

/// Appends the change log's revisions to a database.
pub struct Appender<'a> {
    edit: Edit<'a>,
    keys: Edge,
    /// The database as it was, which an edit leaves readable until it is committed.
    original: BoltFile<'a>,
    compaction: Option<&'a Compaction>,
}

impl<'a> Appender<'a> {
    /// It leaves out what `compaction` does not keep, which must have been done to `database` too.
    /// etcd counts a key's versions as it starts, so with one missing in between it would go wrong.
    pub fn new(database: &'a File, compaction: Option<&'a Compaction>) -> io::Result<Self> {
        let edit = Edit::new(BoltFile::open(database)?);
        let keys = edit.edge("key")?;
        Ok(Self { edit, keys, original: BoltFile::open(database)?, compaction })
    }

    /// `before_write` gets the size of each record.
    pub fn append(
        &mut self,
        revision: &Revision,
        mut before_write: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<()> {
        for (position, change) in Position::of_changes(revision) {
            if self.compaction.is_none_or(|compaction| compaction.keeps(position)) {
                let (key, record) = (position.to_key(), change.encode_to_vec());
                before_write(key.len() + record.len())?;
                self.edit.push(&mut self.keys, key, record)?;
            }
        }
        Ok(())
    }

    /// Commits, with the leases that the keys use in the end: without its lease, a key never expires.
    pub fn finish(mut self, end: &KeyStates, ttls: &BTreeMap<i64, i64>) -> io::Result<()> {
        self.edit.close(self.keys)?;
        add_leases(&mut self.edit, &self.original, end.leases(ttls))?;
        self.edit.commit()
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
