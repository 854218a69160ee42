//! Adds keys up by how they begin.

use std::collections::BTreeMap;

use crate::db::Entries;

/// The number and size of the keys that share a prefix.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub keys: u64,
    /// The total size of the values.
    pub size: u64,
}

/// Totals by the first `depth` parts after `prefix`, largest first.
pub fn by_prefix<'a>(entries: &'a Entries, prefix: &[u8], depth: usize) -> Vec<(&'a [u8], Sum)> {
    let mut sums = BTreeMap::<_, Sum>::new();
    for (key, entry) in entries {
        let sum = sums.entry(group_of(key, prefix.len(), depth)).or_default();
        (sum.keys, sum.size) = (sum.keys + 1, sum.size + entry.size);
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, sum)| std::cmp::Reverse(sum.size));
    sums
}

/// A slash that comes first ends no part.
fn group_of(key: &[u8], skipped: usize, depth: usize) -> &[u8] {
    let mut ends = memchr::memchr_iter(b'/', key).filter(|at| *at > skipped);
    ends.nth(depth.saturating_sub(1)).map_or(key, |end| &key[..=end])
}
