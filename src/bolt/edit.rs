//! Changes a few buckets of a file without rewriting the rest.
//!
//! New nodes go after the last page. The file is left without a freelist, as etcd leaves its own,
//! so bbolt takes the replaced pages for free ones. It splits a node that is too large when it next
//! writes to it.

use std::io;
use std::os::unix::fs::FileExt;

use bytes::BufMut;

use super::file::{BoltFile, Item, Node, Records};
use super::format::{ELEMENT_SIZE, HEADER_SIZE, Header, Kind};

pub struct Edit<'a>(BoltFile<'a>);

impl<'a> Edit<'a> {
    pub fn new(file: BoltFile<'a>) -> Self {
        Self(file)
    }

    /// Creates the bucket if it is missing.
    pub fn replace(&mut self, bucket: &str, records: Records) -> io::Result<()> {
        let root = self
            .write(&records.into_iter().map(|(key, value)| (key, Item::Value(value))).collect())?;
        self.set_root(bucket, root);
        Ok(())
    }

    /// `key` must sort after every key in the bucket.
    pub fn append(&mut self, bucket: &str, key: Vec<u8>, value: Vec<u8>) -> io::Result<()> {
        let mut edge = self.0.right_edge(bucket)?;
        let mut leaf = edge.pop().unwrap_or_default();
        if leaf.last().is_some_and(|(last, _)| *last >= key) {
            return Err(io::Error::other(format!(
                "the new key does not come last in the bucket {bucket:?}"
            )));
        }
        leaf.push((key, Item::Value(value)));
        let mut page = self.write(&leaf)?;
        for mut branch in edge.into_iter().rev() {
            if let Some((_, last_child)) = branch.last_mut() {
                *last_child = Item::Child(page);
            }
            page = self.write(&branch)?;
        }
        self.set_root(bucket, page);
        Ok(())
    }

    /// Points both meta pages at the new tree, and cuts off whatever follows the database.
    pub fn commit(mut self) -> io::Result<()> {
        let root = self.write(&self.0.buckets.clone().into_iter().collect())?;
        let BoltFile { file, mut meta, .. } = self.0;
        (meta.root, meta.freelist) = (root, None);
        // Page 0 holds the even transactions.
        meta.txid |= 1;
        for page in 0..2 {
            meta.txid = meta.txid.wrapping_add(1);
            file.write_all_at(&meta.encode(page), meta.offset_of(page))?;
        }
        file.set_len(meta.size())
    }

    fn set_root(&mut self, bucket: &str, page: u64) {
        // etcd does not use a bucket's sequence number, which follows its root.
        let value = [page, 0].map(u64::to_le_bytes).concat();
        self.0.buckets.insert(bucket.as_bytes().to_vec(), Item::Bucket(value));
    }

    fn write(&mut self, node: &Node) -> io::Result<u64> {
        let meta = &mut self.0.meta;
        let (page_size, id) = (meta.page_size as usize, u64::from(meta.pages));
        let body = encode(node)?;
        let pages = (HEADER_SIZE + body.len()).div_ceil(page_size);
        let kind = if matches!(node.first(), Some((_, Item::Child(_)))) {
            Kind::Branch
        } else {
            Kind::Leaf
        };
        let header = Header { id, kind, count: narrow(node.len())?, overflow: narrow(pages - 1)? };

        let mut bytes = [header.encode(), body].concat();
        bytes.resize(pages * page_size, 0);
        self.0.file.write_all_at(&bytes, meta.offset_of(id))?;
        meta.pages += header.overflow + 1;
        Ok(id)
    }
}

fn encode(node: &Node) -> io::Result<Vec<u8>> {
    let (mut table, mut data) = (Vec::new(), Vec::new());
    for (index, (key, item)) in node.iter().enumerate() {
        let position = narrow((node.len() - index) * ELEMENT_SIZE + data.len())?;
        data.put_slice(key);
        match item {
            Item::Child(page) => {
                table.put_u32_le(position);
                table.put_u32_le(narrow(key.len())?);
                table.put_u64_le(*page);
            }
            Item::Value(value) | Item::Bucket(value) => {
                let flags = matches!(item, Item::Bucket(_)).into();
                for field in [flags, position, narrow(key.len())?, narrow(value.len())?] {
                    table.put_u32_le(field);
                }
                data.put_slice(value);
            }
        }
    }
    Ok([table, data].concat())
}

fn narrow<T: TryFrom<usize>>(number: usize) -> io::Result<T> {
    T::try_from(number).map_err(|_| io::Error::other("a node is too large for bbolt"))
}
