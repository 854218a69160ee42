//! The little that is remembered of each would-be node, packed tightly: 1 GiB has 262,144 pages.

use std::collections::HashMap;

use super::format::{Header, Kind, PageId};
use super::node::{Contents, NamedBucket, prefix};
use super::{Fault, Tally};

pub struct Summary {
    pub page: PageId,
    pub overflow: u32,
    pub records: u16,
    pub kind: Result<Kind, Fault>,
    /// Where its keys lie in the arena: a leaf's first and last, or all those of a branch.
    keys: usize,
    key_count: u16,
}

#[derive(Default)]
pub struct Summaries<T> {
    nodes: Vec<Summary>,
    /// Each key as a length byte and a prefix; in a branch, followed by the child's page.
    arena: Vec<u8>,
    tallies: HashMap<PageId, T>,
    buckets: HashMap<PageId, Vec<NamedBucket<T>>>,
}

impl<T: Tally> Summaries<T> {
    pub fn insert(&mut self, page: PageId, header: Header, contents: Result<Contents<T>, Fault>) {
        let mut summary = Summary {
            page,
            overflow: header.overflow,
            records: 0,
            kind: Ok(header.kind),
            keys: self.arena.len(),
            key_count: 0,
        };
        match contents {
            Err(fault) => summary.kind = Err(fault),
            Ok(branch) if header.kind == Kind::Branch => {
                summary.key_count = header.count;
                for (key, child) in &branch.children {
                    self.push_key(key);
                    self.arena
                        .extend(PageId::try_from(*child).unwrap_or(PageId::MAX).to_le_bytes());
                }
            }
            Ok(leaf) => {
                summary.records = leaf.records;
                self.push_key(&leaf.first_key);
                self.push_key(&leaf.last_key);
                if leaf.tally != T::default() {
                    self.tallies.insert(page, leaf.tally);
                }
                if !leaf.buckets.is_empty() {
                    self.buckets.insert(page, leaf.buckets);
                }
            }
        }
        self.nodes.push(summary);
    }

    #[expect(clippy::cast_possible_truncation, reason = "KEY_PREFIX fits a byte")]
    fn push_key(&mut self, key: &[u8]) {
        let prefix = prefix(key);
        self.arena.push(prefix.len() as u8);
        self.arena.extend_from_slice(prefix);
    }

    /// Sorts by page, since long nodes are inserted late. Call this once, before [`Self::get`].
    pub fn sort(&mut self) {
        self.nodes.sort_unstable_by_key(|node| node.page);
    }

    pub fn get(&self, page: u64) -> Option<&Summary> {
        let index = self.nodes.binary_search_by_key(&page, |node| node.page.into()).ok()?;
        self.nodes.get(index)
    }

    /// A leaf's first and last key. Both are empty if it is.
    pub fn bounds(&self, leaf: &Summary) -> (&[u8], &[u8]) {
        let (first, rest) = split_key(&self.arena[leaf.keys..]);
        (first, split_key(rest).0)
    }

    pub fn children(&self, branch: &Summary) -> impl Iterator<Item = (&[u8], u64)> {
        let mut rest = &self.arena[branch.keys..];
        (0..branch.key_count).map_while(move |_| {
            let (key, after_key) = split_key(rest);
            let (child, after_child) = after_key.split_first_chunk()?;
            rest = after_child;
            Some((key, PageId::from_le_bytes(*child).into()))
        })
    }

    pub fn tally(&self, leaf: &Summary) -> Option<&T> {
        self.tallies.get(&leaf.page)
    }

    pub fn buckets(&self, leaf: &Summary) -> &[NamedBucket<T>] {
        self.buckets.get(&leaf.page).map_or(&[], Vec::as_slice)
    }
}

fn split_key(arena: &[u8]) -> (&[u8], &[u8]) {
    arena[1..].split_at(arena[0].into())
}
