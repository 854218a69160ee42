//! Writes a few keys as a snapshot, so that every command that reads snapshots can read them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use prost::Message;

use super::bolt::{BoltFile, Edge, Edit};
use super::keyspace::Position;
use super::{Checker, Keyspace};
use crate::model::KeyValue;

/// Fills the empty `file`. It gets the buckets of `model`, but nothing that is in them.
pub fn write_excerpt(keys: &[&KeyValue], model: &Keyspace, file: &File) -> io::Result<()> {
    let (model, mut keys) = (BoltFile::open(&model.0)?, keys.to_vec());
    keys.sort_by_key(|key| key.mod_revision);
    let mut edit = Edit::create(file, &model);
    for bucket in model.bucket_names() {
        let mut edge = Edge::empty(bucket.as_str());
        for (key, change) in keys.iter().zip(0..).filter(|_| bucket == "key") {
            let position = Position { revision: key.mod_revision, change, is_tombstone: false };
            edit.push(&mut edge, position.to_key(), key.encode_to_vec())?;
        }
        edit.close(edge)?;
    }
    edit.commit()?;
    let checked = Checker::of_database(file, || Ok(()))?;
    file.write_all_at(checked.sha256.bytes(), checked.database_size)?;
    checked.contents.map(drop).map_err(io::Error::other)
}
