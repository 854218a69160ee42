//! Reads single nodes of a file on disk. Only small buckets are ever held whole.
//!
//! bbolt keeps up to four values in a leaf whatever their size. So the values of a large node stay
//! on disk, and are read one at a time, by whoever needs them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::format::{
    BUCKET_HEADER_SIZE, ELEMENT_SIZE, Element, HEADER_SIZE, Header, Kind, MAX_DEPTH, META_SIZE,
    Meta, Payload, u64_at,
};
use super::{Error, Fault};

/// The most memory for one path through a tree, and for a bucket that is read whole.
const MAX_BYTES_HELD: u64 = 64 << 20;
/// A node up to this size is read in one piece, with its values.
const MAX_NODE_HELD: u64 = 1 << 20;
/// The largest value that is read. A plain restore reads none.
const MAX_VALUE_HELD: u32 = 512 << 20;

pub type Records = BTreeMap<Vec<u8>, Vec<u8>>;
pub(super) type Node = Vec<(Vec<u8>, Item)>;

#[derive(Clone)]
pub(super) enum Item {
    Child(u64),
    Value(Vec<u8>),
    /// A value that has not been read.
    OnDisk(Extent),
    Bucket(Vec<u8>),
}

impl Item {
    /// The bytes that follow its key in a node.
    pub fn size(&self) -> usize {
        match self {
            Self::Child(_) => 0,
            Self::Value(value) | Self::Bucket(value) => value.len(),
            Self::OnDisk(extent) => extent.size as usize,
        }
    }
}

/// The bytes that one entry takes in a node.
pub(super) fn entry_size(key: &[u8], item: &Item) -> usize {
    ELEMENT_SIZE + key.len() + item.size()
}

/// The bytes that a node takes after its header.
pub(super) fn node_size(node: &Node) -> usize {
    node.iter().map(|(key, item)| entry_size(key, item)).sum()
}

/// Where a value lies in the file.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// The first page of its leaf.
    page: u64,
    pub offset: u64,
    pub size: u32,
}

/// What a walk does with the pages that it has read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadPages {
    Keep,
    /// This destroys the file, so that a copy of it needs no space of its own. It is slower.
    Free,
}

/// A bbolt file on disk, of which single nodes are read as they are needed.
pub struct BoltFile<'a> {
    pub(super) file: &'a File,
    pub(super) meta: Meta,
    /// The root bucket, which lists the others.
    pub(super) buckets: BTreeMap<Vec<u8>, Item>,
}

impl<'a> BoltFile<'a> {
    pub fn open(file: &'a File) -> io::Result<Self> {
        let mut bolt = Self { file, meta: newest_meta(file)?, buckets: BTreeMap::new() };
        // The size that it claims bounds every walk.
        let (found, expected) = (file.metadata()?.len(), bolt.meta.size());
        if found < expected {
            return Err(Error::Short { found, expected }.into());
        }
        bolt.buckets = bolt.leaves(bolt.node(bolt.meta.root)?)?;
        Ok(bolt)
    }

    /// All records of a small bucket. A missing bucket counts as empty.
    pub fn records(&self, bucket: &str) -> io::Result<Records> {
        let (mut records, mut held) = (Records::new(), 0);
        for (key, item) in self.leaves(self.root_of(bucket)?)? {
            match item {
                Item::Value(value) => drop(records.insert(key, value)),
                Item::OnDisk(extent) => {
                    hold(&mut held, extent.size.into(), extent.page)?;
                    records.insert(key, self.value(extent)?);
                }
                Item::Child(_) | Item::Bucket(_) => {}
            }
        }
        Ok(records)
    }

    /// The number of records in a bucket of any size.
    pub fn count(&self, bucket: &str) -> io::Result<usize> {
        let mut count = 0;
        self.visit(bucket, |_, _| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    /// Shows every record of a bucket in order, holding one path of its tree at a time.
    pub fn visit(
        &self,
        bucket: &str,
        show: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.visit_and(ReadPages::Keep, bucket, show)
    }

    /// The same, and it keeps or frees each page that it is done with.
    pub fn visit_and(
        &self,
        pages: ReadPages,
        bucket: &str,
        mut show: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let root = self.root_of(bucket)?.into_iter();
        let (mut path, mut left) = (vec![(root, 0, None)], self.meta.size());
        while let Some((node, held, own_page)) = path.last_mut() {
            let mut held = *held;
            match node.next() {
                None => {
                    if let (Some(page), ReadPages::Free) = (*own_page, pages) {
                        self.free(page)?;
                    }
                    path.pop();
                }
                Some((key, Item::Value(value))) => show(&key, &value)?,
                Some((key, Item::OnDisk(extent))) => show(&key, &self.value(extent)?)?,
                Some((_, Item::Bucket(_))) => {}
                Some((_, Item::Child(page))) if path.len() > MAX_DEPTH => {
                    return Err(Fault::TooDeep.at(page).into());
                }
                Some((_, Item::Child(page))) => {
                    let node = self.child(page, &mut left, &mut held)?;
                    path.push((node.into_iter(), held, Some(page)));
                }
            }
        }
        Ok(())
    }

    /// Gives a node's space back to the filesystem, if that can take it.
    fn free(&self, page: u64) -> io::Result<()> {
        let (flags, size) =
            (FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, self.header(page)?.1);
        match fallocate(self.file, flags, self.meta.offset_of(page), size) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            result => Ok(result?),
        }
    }

    pub fn bucket_names(&self) -> Vec<String> {
        self.buckets.keys().map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    pub fn get(&self, bucket: &str, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let mut node = self.root_of(bucket)?;
        for _ in 0..=MAX_DEPTH {
            match node.into_iter().rfind(|(first, _)| first.as_slice() <= key) {
                Some((_, Item::Child(page))) => node = self.node(page)?,
                Some((found, Item::Value(value))) if found == key => return Ok(Some(value)),
                Some((found, Item::OnDisk(extent))) if found == key => {
                    return self.value(extent).map(Some);
                }
                _ => return Ok(None),
            }
        }
        Err(Fault::TooDeep.at(self.meta.root).into())
    }

    pub fn last_key(&self, bucket: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.right_edge(bucket)?.pop().and_then(|mut leaf| leaf.pop()).map(|(key, _)| key))
    }

    /// The nodes from a bucket's root down to its last leaf.
    pub(super) fn right_edge(&self, bucket: &str) -> io::Result<Vec<Node>> {
        let (mut edge, mut left, mut held) = (vec![self.root_of(bucket)?], self.meta.size(), 0);
        while let Some((_, Item::Child(page))) = edge.last().and_then(|node| node.last()) {
            if edge.len() > MAX_DEPTH {
                return Err(Fault::TooDeep.at(*page).into());
            }
            let node = self.child(*page, &mut left, &mut held)?;
            if node.is_empty() {
                return Err(Fault::EmptyLeaf.at(*page).into());
            }
            edge.push(node);
        }
        Ok(edge)
    }

    fn root_of(&self, bucket: &str) -> io::Result<Node> {
        let Some(Item::Bucket(value)) = self.buckets.get(bucket.as_bytes()) else {
            return Ok(Node::new());
        };
        match u64_at(value, 0) {
            0 => Ok(decode(value.get(BUCKET_HEADER_SIZE..).unwrap_or_default())
                .map_err(|_| Fault::BadBucket.at(self.meta.root))?),
            page => self.node(page),
        }
    }

    fn leaves(&self, mut unread: Node) -> io::Result<BTreeMap<Vec<u8>, Item>> {
        let (mut items, mut left, mut held) = (BTreeMap::new(), self.meta.size(), 0);
        while let Some((key, item)) = unread.pop() {
            let Item::Child(page) = item else {
                items.insert(key, item);
                continue;
            };
            unread.extend(self.child(page, &mut left, &mut held)?);
        }
        Ok(items)
    }

    /// One step of a walk. A walk that reads more than the database holds has gone in a circle.
    fn child(&self, page: u64, left: &mut u64, held: &mut u64) -> io::Result<Node> {
        let (header, size) = self.header(page)?;
        *left = left.checked_sub(size).ok_or(Fault::UsedTwice.at(page))?;
        if size > MAX_NODE_HELD {
            return self.without_values(header, size, held);
        }
        hold(held, size, page)?;
        let bytes = read(self.file, self.meta.offset_of(page), size)?;
        Ok(decode(&bytes).map_err(|fault| fault.at(page))?)
    }

    fn node(&self, page: u64) -> io::Result<Node> {
        self.child(page, &mut self.meta.size(), &mut 0)
    }

    /// A page's header, and the size of the page with its overflow.
    fn header(&self, page: u64) -> io::Result<(Header, u64)> {
        let left = u64::from(self.meta.pages).checked_sub(page).filter(|left| *left > 0);
        let left = left.ok_or(Fault::PastTheEnd.at(page))?;
        let start = self.meta.offset_of(page);
        let header = Header::parse(&read(self.file, start, HEADER_SIZE as u64)?);
        let header = header.filter(|header| header.id == page).ok_or(Fault::NotANode.at(page))?;
        match u64::from(header.overflow) + 1 {
            pages if pages > left => Err(Fault::PastTheEnd.at(page).into()),
            pages => Ok((header, self.meta.offset_of(pages))),
        }
    }

    /// Reads a node of `size` bytes, and leaves its values on disk.
    fn without_values(&self, header: Header, size: u64, held: &mut u64) -> io::Result<Node> {
        let (page, start) = (header.id, self.meta.offset_of(header.id));
        if !matches!(header.kind, Kind::Branch | Kind::Leaf) {
            return Err(Fault::NotANode.at(page).into());
        }
        let mut read_part = |offset: u64, length: u64| {
            hold(held, length, page)?;
            read(self.file, start + offset, length)
        };
        // No table is larger than `MAX_NODE_HELD`, so it lies inside this node.
        let table = read_part(HEADER_SIZE as u64, u64::from(header.count) * ELEMENT_SIZE as u64)?;
        let elements = Element::parse_table(header.kind, &table, size);
        let entry = |Element { offset, key_size, payload }| {
            let key = read_part(offset, key_size.into())?;
            let offset = offset + u64::from(key_size);
            let item = match payload {
                Payload::Child(page) => Item::Child(page),
                Payload::Value(size) => Item::OnDisk(Extent { page, offset: start + offset, size }),
                Payload::Bucket(size) => Item::Bucket(read_part(offset, size.into())?),
            };
            Ok((key, item))
        };
        elements.map_err(|fault| fault.at(page))?.into_iter().map(entry).collect()
    }

    fn value(&self, Extent { page, offset, size }: Extent) -> io::Result<Vec<u8>> {
        if size > MAX_VALUE_HELD {
            return Err(Fault::HugeValue.at(page).into());
        }
        read(self.file, offset, size.into())
    }
}

/// Adds `bytes` of `page` to what is `held` in memory, or refuses them.
fn hold(held: &mut u64, bytes: u64, page: u64) -> Result<(), Error> {
    *held += bytes;
    if *held > MAX_BYTES_HELD { Err(Fault::TooLarge.at(page)) } else { Ok(()) }
}

fn read(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// The newer meta page. As for bbolt, one is enough if a crash tore the other.
fn newest_meta(file: &File) -> io::Result<Meta> {
    let meta_at =
        |offset, page| io::Result::Ok(Meta::parse(&read(file, offset, META_SIZE as u64)?, page)?);
    let first = meta_at(0, 0);
    let mut page_sizes = (0..=14)
        .map(|shift| 512 << shift)
        .filter(|size| first.as_ref().map_or(true, |first| first.page_size == *size));
    let second = page_sizes
        .find_map(|size| meta_at(size.into(), 1).ok().filter(|meta| meta.page_size == size));
    match (first, second) {
        (Ok(first), Some(second)) if first.txid >= second.txid => Ok(first),
        (_, Some(second)) => Ok(second),
        (first, None) => first,
    }
}

fn decode(bytes: &[u8]) -> Result<Node, Fault> {
    let header =
        Header::parse(bytes).filter(|header| matches!(header.kind, Kind::Branch | Kind::Leaf));
    let header = header.ok_or(Fault::NotANode)?;
    let table = bytes[HEADER_SIZE..]
        .get(..usize::from(header.count) * ELEMENT_SIZE)
        .ok_or(Fault::BadElement)?;
    let entry = |element: Element| {
        let from = usize::try_from(element.offset).map_err(|_| Fault::BadElement)?;
        let (key, rest) = bytes[from..].split_at(element.key_size as usize);
        let item = match element.payload {
            Payload::Child(page) => Item::Child(page),
            Payload::Value(size) => Item::Value(rest[..size as usize].to_vec()),
            Payload::Bucket(size) => Item::Bucket(rest[..size as usize].to_vec()),
        };
        Ok((key.to_vec(), item))
    };
    Element::parse_table(header.kind, table, bytes.len() as u64)?.into_iter().map(entry).collect()
}
