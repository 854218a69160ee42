//! bbolt's structures as they lie on a little-endian disk.

use bytes::BufMut;

use super::{Error, Fault};

/// A page number. Real ones fit, since a database above [`MAX_PAGES`] is refused.
pub type PageId = u32;

pub const HEADER_SIZE: usize = 16;
pub const ELEMENT_SIZE: usize = 16;
pub const META_SIZE: usize = HEADER_SIZE + 64;
pub const BUCKET_HEADER_SIZE: usize = 16;
/// The deepest tree that is read, which bounds the stack. Real ones have under ten levels.
pub const MAX_DEPTH: usize = 64;
const MAX_KEY_SIZE: u32 = 32_768;
/// 1 TiB at the usual page size; etcd suggests at most 8 GiB.
const MAX_PAGES: PageId = 1 << 28;

const MAGIC: u32 = 0xED0C_DAED;
const VERSION: u32 = 2;
const NO_FREELIST: u64 = u64::MAX;

fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}

pub fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(array(bytes, at))
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(array(bytes, at))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Branch = 0x01,
    Leaf = 0x02,
    Meta = 0x04,
    Freelist = 0x10,
}

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub id: u64,
    pub kind: Kind,
    pub count: u16,
    /// How many further pages belong to this one.
    pub overflow: u32,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..HEADER_SIZE)?;
        let flags = u16::from_le_bytes(array(bytes, 8));
        let kinds = [Kind::Branch, Kind::Leaf, Kind::Meta, Kind::Freelist];
        let kind = kinds.into_iter().find(|kind| *kind as u16 == flags)?;
        let count = u16::from_le_bytes(array(bytes, 10));
        Some(Self { id: u64_at(bytes, 0), kind, count, overflow: u32_at(bytes, 12) })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u64_le(self.id);
        bytes.put_u16_le(self.kind as u16);
        bytes.put_u16_le(self.count);
        bytes.put_u32_le(self.overflow);
        bytes
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Meta {
    pub page_size: u32,
    pub root: u64,
    /// The freelist's page. etcd on Linux has none: pages that the tree does not reach are free.
    pub freelist: Option<u64>,
    pub pages: PageId,
    pub txid: u64,
}

impl Meta {
    pub fn parse(bytes: &[u8], page: PageId) -> Result<Self, Error> {
        let bad = |problem| Err(Error::Meta { page, problem });
        let body = bytes.get(HEADER_SIZE..META_SIZE).unwrap_or_default();
        if u32_at(body, 0) != MAGIC {
            return if page == 0 { Err(Error::NotBolt) } else { bad("is missing") };
        }
        if u32_at(body, 4) != VERSION {
            return bad("has an unknown format version");
        }
        if u64_at(body, 56) != fnv1a(&body[..56]) {
            return bad("has a wrong checksum");
        }
        if !Header::parse(bytes).is_some_and(|h| h.kind == Kind::Meta && h.id == u64::from(page)) {
            return bad("has a wrong header");
        }
        let page_size = u32_at(body, 8);
        if !page_size.is_power_of_two() || !(512..=1 << 20).contains(&page_size) {
            return bad("gives an impossible page size");
        }
        let Ok(pages @ 3..=MAX_PAGES) = PageId::try_from(u64_at(body, 40)) else {
            return bad("gives an impossible database size");
        };
        Ok(Self {
            page_size,
            root: u64_at(body, 16),
            freelist: Some(u64_at(body, 32)).filter(|page| *page != NO_FREELIST),
            pages,
            txid: u64_at(body, 48),
        })
    }

    /// The start of meta page `page`.
    pub fn encode(&self, page: PageId) -> Vec<u8> {
        let mut bytes =
            Header { id: page.into(), kind: Kind::Meta, count: 0, overflow: 0 }.encode();
        for field in [MAGIC, VERSION, self.page_size, 0] {
            bytes.put_u32_le(field);
        }
        for field in
            [self.root, 0, self.freelist.unwrap_or(NO_FREELIST), self.pages.into(), self.txid]
        {
            bytes.put_u64_le(field);
        }
        bytes.put_u64_le(fnv1a(&bytes[HEADER_SIZE..]));
        bytes
    }

    /// The size of the database in bytes. Its file may be longer.
    pub fn size(&self) -> u64 {
        self.offset_of(self.pages)
    }

    pub fn offset_of(&self, page: impl Into<u64>) -> u64 {
        page.into() * u64::from(self.page_size)
    }
}

pub fn fnv1a(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

#[derive(Debug, Clone, Copy)]
pub enum Payload {
    Child(u64),
    Value(u32),
    Bucket(u32),
}

/// One entry of a node. Its value, if any, directly follows its key.
#[derive(Debug, Clone, Copy)]
pub struct Element {
    /// Where its key lies, from the start of the node.
    pub offset: u64,
    pub key_size: u32,
    pub payload: Payload,
}

impl Element {
    pub fn value_size(&self) -> u32 {
        match self.payload {
            Payload::Child(_) => 0,
            Payload::Value(size) | Payload::Bucket(size) => size,
        }
    }

    /// Reads the table that follows a node's header, for a node of `node_size` bytes.
    pub fn parse_table(kind: Kind, table: &[u8], node_size: u64) -> Result<Vec<Self>, Fault> {
        let mut free_from = (HEADER_SIZE + table.len()) as u64;
        let parse = |(index, bytes): (usize, &[u8])| {
            let (position, key_size, payload) = match (kind, u32_at(bytes, 0)) {
                (Kind::Branch, position) => {
                    (position, u32_at(bytes, 4), Payload::Child(u64_at(bytes, 8)))
                }
                (_, 0) => (u32_at(bytes, 4), u32_at(bytes, 8), Payload::Value(u32_at(bytes, 12))),
                (_, 1) => (u32_at(bytes, 4), u32_at(bytes, 8), Payload::Bucket(u32_at(bytes, 12))),
                _ => return Err(Fault::BadElement),
            };
            let offset = (HEADER_SIZE + index * ELEMENT_SIZE) as u64 + u64::from(position);
            let element = Self { offset, key_size, payload };
            let end = offset + u64::from(key_size) + u64::from(element.value_size());
            if !(1..=MAX_KEY_SIZE).contains(&key_size) || offset < free_from || end > node_size {
                return Err(Fault::BadElement);
            }
            free_from = end;
            Ok(element)
        };
        table.chunks_exact(ELEMENT_SIZE).enumerate().map(parse).collect()
    }
}
