//! Changes a few buckets of a file without rewriting the rest.
//!
//! New nodes go after the last page. The file is left without a freelist, as etcd leaves its own,
//! so bbolt takes the replaced pages for free ones.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::BufMut;

use super::file::{BoltFile, Extent, Item, Node, node_size};
use super::format::{ELEMENT_SIZE, HEADER_SIZE, Header, Kind, Meta};

/// A value that was left on disk is copied in pieces of this size.
const COPY_SIZE: u64 = 1 << 20;

/// Changes to a bbolt file, which are written after its last page.
pub struct Edit<'a> {
    pub(super) bolt: BoltFile<'a>,
}

impl<'a> Edit<'a> {
    pub fn new(bolt: BoltFile<'a>) -> Self {
        Self { bolt }
    }

    /// Starts a database without buckets in an empty file, with the page size of `model`.
    pub fn create(file: &'a File, model: &BoltFile<'_>) -> Self {
        let meta = Meta { pages: 2, ..model.meta };
        Self::new(BoltFile { file, meta, buckets: BTreeMap::new() })
    }

    /// Points both meta pages at the new tree, and cuts off whatever follows the database.
    pub fn commit(mut self) -> io::Result<()> {
        let root = self.write(&self.bolt.buckets.clone().into_iter().collect())?;
        let BoltFile { file, mut meta, .. } = self.bolt;
        (meta.root, meta.freelist) = (root, None);
        // Page 0 holds the even transactions.
        meta.txid |= 1;
        for page in 0..2 {
            meta.txid = meta.txid.wrapping_add(1);
            file.write_all_at(&meta.encode(page), meta.offset_of(page))?;
        }
        file.set_len(meta.size())
    }

    pub(super) fn set_root(&mut self, bucket: Vec<u8>, page: u64) {
        // etcd does not use a bucket's sequence number, which follows its root.
        let value = [page, 0].map(u64::to_le_bytes).concat();
        self.bolt.buckets.insert(bucket, Item::Bucket(value));
    }

    /// Writes a node after the last page, and returns where.
    pub(super) fn write(&mut self, node: &Node) -> io::Result<u64> {
        let BoltFile { file, meta, .. } = &mut self.bolt;
        let (page_size, id) = (meta.page_size as usize, u64::from(meta.pages));
        let size = HEADER_SIZE + node_size(node);
        let pages = size.div_ceil(page_size);
        let is_branch = matches!(node.first(), Some((_, Item::Child(_))));
        let kind = if is_branch { Kind::Branch } else { Kind::Leaf };
        let header = Header { id, kind, count: narrow(node.len())?, overflow: narrow(pages - 1)? };

        // `bytes` is what has yet to be written at `offset`.
        let (mut bytes, mut offset) =
            ([header.encode(), table(node)?].concat(), meta.offset_of(id));
        for (key, item) in node {
            bytes.put_slice(key);
            match item {
                Item::Child(_) => {}
                Item::Value(value) | Item::Bucket(value) => bytes.put_slice(value),
                Item::OnDisk(extent) => {
                    file.write_all_at(&bytes, offset)?;
                    offset += std::mem::take(&mut bytes).len() as u64;
                    copy(file, *extent, offset)?;
                    offset += u64::from(extent.size);
                }
            }
        }
        bytes.put_bytes(0, pages * page_size - size);
        file.write_all_at(&bytes, offset)?;
        meta.pages += header.overflow + 1;
        Ok(id)
    }
}

fn copy(file: &File, from: Extent, to: u64) -> io::Result<()> {
    let (mut piece, mut done) = (Vec::new(), 0);
    while let length @ 1.. = (u64::from(from.size) - done).min(COPY_SIZE) {
        piece.resize(usize::try_from(length).map_err(io::Error::other)?, 0);
        file.read_exact_at(&mut piece, from.offset + done)?;
        file.write_all_at(&piece, to + done)?;
        done += length;
    }
    Ok(())
}

/// The elements that follow a node's header.
fn table(node: &Node) -> io::Result<Vec<u8>> {
    let (mut table, mut data_size) = (Vec::new(), 0);
    for (index, (key, item)) in node.iter().enumerate() {
        let position = narrow((node.len() - index) * ELEMENT_SIZE + data_size)?;
        data_size += key.len() + item.size();
        if let Item::Child(page) = item {
            table.put_u32_le(position);
            table.put_u32_le(narrow(key.len())?);
            table.put_u64_le(*page);
        } else {
            let flags = matches!(item, Item::Bucket(_)).into();
            for field in [flags, position, narrow(key.len())?, narrow(item.size())?] {
                table.put_u32_le(field);
            }
        }
    }
    Ok(table)
}

fn narrow<T: TryFrom<usize>>(number: usize) -> io::Result<T> {
    T::try_from(number).map_err(|_| io::Error::other("a node is too large for bbolt"))
}
