//! Copies a database without its history and its free pages.

use std::fs::File;
use std::io;

use super::bolt::{BoltFile, Edge, Edit};
use super::keyspace::{Live, revision_of};
use super::records::{COMPACTIONS, revision_key};

/// Writes to `copy` what a compaction at the newest revision and a defragmentation would leave.
/// `before_write` gets the size of each record.
pub fn compact(
    original: &File,
    copy: &File,
    mut before_write: impl FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    let bolt = BoltFile::open(original)?;
    let live = Live::of(&bolt, || Ok(()))?;
    let mut edit = Edit::create(copy, &bolt);
    for bucket in bolt.bucket_names() {
        let (mut edge, mut number) = (Edge::empty(bucket.as_str()), 0);
        bolt.visit(&bucket, |key, value| {
            number += 1;
            if bucket == "key" && !live.contains(number) {
                return before_write(0);
            }
            before_write(key.len() + value.len())?;
            edit.push(&mut edge, key.to_vec(), value.to_vec())
        })?;
        edit.close(edge)?;
    }
    let (mut meta, revision) = (bolt.records("meta")?, revision_key(revision_of(original)?));
    for compaction in COMPACTIONS {
        meta.insert(compaction.to_vec(), revision.clone());
    }
    edit.replace("meta", meta)?;
    edit.commit()
}
