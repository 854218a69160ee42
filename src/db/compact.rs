//! Copies a database without its history and its free pages.

use std::fs::File;
use std::io;

use super::bolt::{BoltFile, Edge, Edit, ReadPages};
use super::keyspace::Position;
use super::records::{COMPACTIONS, revision_key};

/// Which records stay when a history is compacted at one revision.
pub struct Compaction {
    revision: u64,
    /// Those that stay although they are not after `revision`, sorted.
    kept: Vec<Position>,
}

impl Compaction {
    pub(super) fn new(revision: u64, mut kept: Vec<Position>) -> Self {
        kept.sort_unstable();
        Self { revision, kept }
    }

    pub(super) fn keeps(&self, position: Position) -> bool {
        position.revision > self.revision || self.kept.binary_search(&position).is_ok()
    }

    /// Whether it keeps a record of the revisions that follow `after`, up to `end`.
    pub fn keeps_any(&self, after: u64, end: u64) -> bool {
        let next = self.kept.get(self.kept.partition_point(|kept| kept.revision <= after));
        end > self.revision || next.is_some_and(|kept| kept.revision <= end)
    }

    /// Writes to `copy` what this and a defragmentation would leave of `original`. `before_write`
    /// gets the size of each record.
    pub fn copy(
        &self,
        (original, pages): (&File, ReadPages),
        copy: &File,
        mut before_write: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<()> {
        let bolt = BoltFile::open(original)?;
        let (mut edit, mut meta) = (Edit::create(copy, &bolt), bolt.records("meta")?);
        for bucket in bolt.bucket_names() {
            let mut edge = Edge::empty(bucket.as_str());
            bolt.visit_and(pages, &bucket, |key, value| {
                if bucket == "key" && !self.keeps(Position::from_key(key)?) {
                    return before_write(0);
                }
                before_write(key.len() + value.len())?;
                edit.push(&mut edge, key.to_vec(), value.to_vec())
            })?;
            edit.close(edge)?;
        }
        for compaction in COMPACTIONS {
            meta.insert(compaction.to_vec(), revision_key(self.revision));
        }
        edit.replace("meta", meta)?;
        edit.commit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_needed_only_for_a_kept_record_or_a_later_revision() {
        let put = |revision| Position { revision, change: 0, is_tombstone: false };
        let compaction = Compaction::new(20, vec![put(12), put(5)]);
        for (after, end) in [(4, 5), (0, 9), (11, 12), (19, 21), (20, 30)] {
            assert!(compaction.keeps_any(after, end), "{after} {end}");
        }
        for (after, end) in [(0, 4), (5, 11), (12, 20), (5, 5)] {
            assert!(!compaction.keeps_any(after, end), "{after} {end}");
        }
    }
}
