//! The walk from the root over the summaries, after the last byte has gone by.

use std::collections::BTreeMap;

use super::format::{Kind, MAX_DEPTH, Meta};
use super::node::{BucketRoot, KEY_PREFIX, prefix};
use super::summaries::{Summaries, Summary};
use super::{Error, Fault, Tally};

/// What the structure check found in one bucket.
#[derive(Debug, Default)]
pub struct Bucket<T> {
    pub records: u64,
    /// The first 64 bytes of the last key, or nothing if the bucket is empty.
    pub last_key: Vec<u8>,
    pub tally: T,
}

pub struct Freelist {
    pub overflow: u32,
    pub count: Option<u64>,
    pub pages: Vec<u64>,
}

impl Freelist {
    pub fn is_whole(&self) -> bool {
        self.count == Some(self.pages.len() as u64)
    }
}

/// Checks the tree and the freelist, and returns the top-level buckets by name.
pub fn check<T: Tally>(
    meta: &Meta,
    summaries: &Summaries<T>,
    freelist: Option<&Freelist>,
) -> Result<BTreeMap<Vec<u8>, Bucket<T>>, Error> {
    let mut walk = Walk { summaries, used: vec![false; meta.pages as usize] };
    walk.claim(0, 1)?;
    let mut root = Tree::default();
    walk.node(meta.root, Range::default(), 0, &mut root)?;

    if let Some(page) = meta.freelist {
        let freelist =
            freelist.filter(|list| list.is_whole()).ok_or(Fault::BadFreelist.at(page))?;
        walk.claim(page, freelist.overflow)?;
        freelist.pages.iter().try_for_each(|free| walk.claim(*free, 0))?;
        if let Some(leaked) = walk.used.iter().position(|used| !used) {
            return Err(Fault::Leaked.at(leaked as u64));
        }
    }
    Ok(root.buckets)
}

#[derive(Default)]
struct Tree<T> {
    own: Bucket<T>,
    buckets: BTreeMap<Vec<u8>, Bucket<T>>,
}

/// The keys that a parent allows in a child.
#[derive(Clone, Copy, Default)]
struct Range<'a> {
    from: &'a [u8],
    below: Option<&'a [u8]>,
}

impl Range<'_> {
    fn allows(&self, key: &[u8]) -> bool {
        let is_below = |limit: &[u8]| key < limit || (key == limit && key.len() == KEY_PREFIX);
        key >= self.from && self.below.is_none_or(is_below)
    }
}

struct Walk<'a, T> {
    summaries: &'a Summaries<T>,
    used: Vec<bool>,
}

impl<'a, T: Tally> Walk<'a, T> {
    /// Marks a page and its overflow as used. Refusing a second use also stops cycles.
    fn claim(&mut self, first: u64, overflow: u32) -> Result<(), Error> {
        for page in first..=first.saturating_add(overflow.into()) {
            let used = usize::try_from(page).ok().and_then(|index| self.used.get_mut(index));
            if std::mem::replace(used.ok_or(Fault::PastTheEnd.at(page))?, true) {
                return Err(Fault::UsedTwice.at(page));
            }
        }
        Ok(())
    }

    fn node(
        &mut self,
        page: u64,
        range: Range<'a>,
        depth: usize,
        tree: &mut Tree<T>,
    ) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(Fault::TooDeep.at(page));
        }
        let node = self.summaries.get(page).ok_or(Fault::NotANode.at(page))?;
        let kind = node.kind.map_err(|fault| fault.at(page))?;
        self.claim(page, node.overflow)?;
        if kind == Kind::Leaf {
            return self.leaf(node, range, depth, tree);
        }
        let mut children = self.summaries.children(node).peekable();
        while let Some((from, child)) = children.next() {
            if !range.allows(from) {
                return Err(Fault::OutOfRange.at(page));
            }
            let below = children.peek().map(|(key, _)| *key).or(range.below);
            self.node(child, Range { from, below }, depth + 1, tree)?;
        }
        Ok(())
    }

    fn leaf(
        &mut self,
        leaf: &Summary,
        range: Range<'a>,
        depth: usize,
        tree: &mut Tree<T>,
    ) -> Result<(), Error> {
        let (first, last) = self.summaries.bounds(leaf);
        // bbolt removes a leaf that it has emptied, unless that is the root.
        if first.is_empty() {
            let is_root = range.from.is_empty();
            return if is_root { Ok(()) } else { Err(Fault::EmptyLeaf.at(leaf.page)) };
        }
        if !range.allows(first) || !range.allows(last) {
            return Err(Fault::OutOfRange.at(leaf.page));
        }
        tree.own.records += u64::from(leaf.records);
        last.clone_into(&mut tree.own.last_key);
        if let Some(tally) = self.summaries.tally(leaf) {
            tree.own.tally.add(tally);
        }
        for (name, root) in self.summaries.buckets(leaf) {
            let mut nested = Tree::<T>::default();
            match root {
                BucketRoot::Page(page) => {
                    self.node(*page, Range::default(), depth + 1, &mut nested)?;
                }
                BucketRoot::Inline(inline) => {
                    nested.own.records = inline.records.into();
                    nested.own.last_key = prefix(&inline.last_key).to_vec();
                    nested.own.tally.add(&inline.tally);
                }
            }
            tree.buckets.insert(name.clone(), nested.own);
        }
        Ok(())
    }
}
