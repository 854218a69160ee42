//! Adds any number of records to the end of a bucket, holding one node of each level.

use std::io;

use super::Edit;
use super::file::{Item, Node, Records, entry_size, node_size};
use super::format::HEADER_SIZE;

/// The fewest entries of a full node.
const MIN_ELEMENTS: usize = 4;
/// A leaf takes another page while more than one part in this many of it would stay empty.
const MAX_WASTE: usize = 32;
/// A leaf is closed once it passes this size, however few entries it has.
const MAX_LEAF_SIZE: usize = 1 << 20;

/// The nodes of a bucket that can still grow.
pub struct Edge {
    bucket: Vec<u8>,
    /// The last leaf first. A branch lacks the child that is one level below it here.
    levels: Vec<Level>,
}

#[derive(Default)]
struct Level {
    node: Node,
    size: usize,
}

impl Level {
    fn push(&mut self, (key, item): (Vec<u8>, Item)) {
        self.size += entry_size(&key, &item);
        self.node.push((key, item));
    }
}

impl Edge {
    /// The edge of a bucket that starts empty.
    pub fn empty(bucket: impl Into<Vec<u8>>) -> Self {
        Self { bucket: bucket.into(), levels: vec![Level::default()] }
    }
}

impl Edit<'_> {
    /// Makes `records` the whole of a bucket, and creates it if it is missing.
    pub fn replace(&mut self, bucket: &str, records: Records) -> io::Result<()> {
        let mut edge = Edge::empty(bucket);
        records.into_iter().try_for_each(|(key, value)| self.push(&mut edge, key, value))?;
        self.close(edge)
    }

    /// Adds one record, whose `key` must sort after every key in the bucket.
    pub fn append(&mut self, bucket: &str, key: Vec<u8>, value: Vec<u8>) -> io::Result<()> {
        let mut edge = self.edge(bucket)?;
        self.push(&mut edge, key, value)?;
        self.close(edge)
    }

    /// Opens a bucket for [`Self::push`]. [`Self::close`] ends that.
    pub fn edge(&self, bucket: &str) -> io::Result<Edge> {
        let level = |(height, mut node): (usize, Node)| {
            if height > 0 {
                node.pop();
            }
            Level { size: node_size(&node), node }
        };
        let levels = self.bolt.right_edge(bucket)?.into_iter().rev().enumerate().map(level);
        Ok(Edge { bucket: bucket.into(), levels: levels.collect() })
    }

    /// Adds a record to `edge`. Its `key` must sort after every key in the bucket.
    pub fn push(&mut self, edge: &mut Edge, key: Vec<u8>, value: Vec<u8>) -> io::Result<()> {
        if edge.levels[0].node.last().is_some_and(|(last, _)| *last >= key) {
            let bucket = String::from_utf8_lossy(&edge.bucket);
            return Err(io::Error::other(format!(
                "the new key does not come last in the bucket {bucket:?}"
            )));
        }
        self.add(edge, 0, key, Item::Value(value))
    }

    /// Writes what is left, and makes it the bucket.
    pub fn close(&mut self, mut edge: Edge) -> io::Result<()> {
        let mut height = 0;
        loop {
            let node = std::mem::take(&mut edge.levels[height]).node;
            height += 1;
            if height == edge.levels.len() {
                let root = self.write(&node)?;
                self.set_root(edge.bucket, root);
                return Ok(());
            }
            self.write_to_parent(&mut edge, height, node)?;
        }
    }

    fn add(&mut self, edge: &mut Edge, height: usize, key: Vec<u8>, item: Item) -> io::Result<()> {
        if height == edge.levels.len() {
            edge.levels.push(Level::default());
        }
        let (level, page_size) = (&mut edge.levels[height], self.bolt.meta.page_size as usize);
        let pages = |size: usize| (HEADER_SIZE + size).div_ceil(page_size);
        let taken = pages(level.size) * page_size;
        let is_full = level.node.len() >= MIN_ELEMENTS
            && (height > 0 || (taken - HEADER_SIZE - level.size) * MAX_WASTE <= taken)
            && pages(level.size + entry_size(&key, &item)) > pages(level.size);
        if is_full || (height == 0 && level.size > MAX_LEAF_SIZE) {
            let mut full = std::mem::take(level).node;
            // etcd panics in a later compaction if a branch has only one child.
            if let Some(last) = full.pop_if(|_| height > 0) {
                level.push(last);
            }
            self.write_to_parent(edge, height + 1, full)?;
        }
        edge.levels[height].push((key, item));
        Ok(())
    }

    fn write_to_parent(&mut self, edge: &mut Edge, parent: usize, node: Node) -> io::Result<()> {
        let page = self.write(&node)?;
        let (first, _) = node.into_iter().next().ok_or(super::Fault::BadElement.at(page))?;
        self.add(edge, parent, first, Item::Child(page))
    }
}
