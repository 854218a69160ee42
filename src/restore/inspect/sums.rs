//! Adds keys up by how they begin.

use std::collections::BTreeMap;
use std::io;

use crate::db::{Entries, Keyspace};

/// The number and size of the keys that share a prefix.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub keys: u64,
    /// The total size of the values.
    pub size: u64,
    /// The values that were replaced or deleted. They count towards etcd's quota until it compacts.
    pub old_versions: u64,
    pub old_size: u64,
}

/// Totals by the first `depth` parts after `prefix`, largest first. The old versions are those that
/// `history` has up to its revision. It blocks.
pub fn by_prefix(
    entries: &Entries,
    history: Option<(&Keyspace, u64)>,
    (prefix, depth): (&[u8], usize),
) -> io::Result<Vec<(Vec<u8>, Sum)>> {
    let mut sums = BTreeMap::<_, Sum>::new();
    let group = |key: &[u8]| group_of(key, prefix.len(), depth).to_vec();
    for (key, entry) in entries {
        let sum = sums.entry(group(key)).or_default();
        (sum.keys, sum.size) = (sum.keys + 1, sum.size + entry.size);
    }
    if let Some((keyspace, end)) = history {
        keyspace.changes(|revision, change| {
            let is_live = entries.get(&change.key).is_some_and(|it| it.mod_revision == revision);
            if revision <= end
                && change.key.starts_with(prefix)
                && !is_live
                && !change.is_deletion()
            {
                let sum = sums.entry(group(&change.key)).or_default();
                sum.old_versions += 1;
                sum.old_size += change.value.len() as u64;
            }
        })?;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, sum)| std::cmp::Reverse(sum.size + sum.old_size));
    Ok(sums)
}

/// A slash that comes first ends no part.
fn group_of(key: &[u8], skipped: usize, depth: usize) -> &[u8] {
    let mut ends = memchr::memchr_iter(b'/', key).filter(|at| *at > skipped);
    ends.nth(depth.saturating_sub(1)).map_or(key, |end| &key[..=end])
}
