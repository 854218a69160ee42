//! Reads one would-be node, element by element, as its bytes arrive.

use super::format::{
    BUCKET_HEADER_SIZE, ELEMENT_SIZE, Element, HEADER_SIZE, Header, Kind, Payload, u64_at,
};
use super::{Fault, Tally};

/// Above etcd's default request limit of 1.5 MiB. Only larger values are not looked into, and so
/// no node, whatever size it claims, makes the scanner hold more than this.
const MAX_VALUE_HELD: u32 = 2 << 20;

/// Keys are remembered up to this length. Cutting keeps their order, but can make two of them equal.
pub const KEY_PREFIX: usize = 64;

pub fn prefix(key: &[u8]) -> &[u8] {
    &key[..key.len().min(KEY_PREFIX)]
}

/// The part of the stream that is still in memory.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl<'a> Window<'a> {
    pub fn get(&self, offset: u64, length: usize) -> Option<&'a [u8]> {
        let from = usize::try_from(offset.checked_sub(self.start)?).ok()?;
        self.bytes.get(from..from.checked_add(length)?)
    }
}

pub enum Step {
    Done,
    /// The stream from this offset on is still needed.
    Needs(u64),
}

/// What is learnt from a node.
#[derive(Default)]
pub struct Contents<T> {
    pub records: u16,
    pub first_key: Vec<u8>,
    pub last_key: Vec<u8>,
    pub children: Vec<(Vec<u8>, u64)>,
    pub buckets: Vec<NamedBucket<T>>,
    pub tally: T,
}

pub type NamedBucket<T> = (Vec<u8>, BucketRoot<T>);

pub enum BucketRoot<T> {
    Page(u64),
    Inline(Box<Contents<T>>),
}

pub struct NodeReader<T> {
    pub header: Header,
    pub contents: Contents<T>,
    start: u64,
    size: u64,
    elements: Option<std::vec::IntoIter<Element>>,
}

impl<T: Tally> NodeReader<T> {
    pub fn new(header: Header, start: u64, size: u64) -> Self {
        Self { header, contents: Contents::default(), start, size, elements: None }
    }

    /// Reads as far as `window` reaches.
    pub fn advance(&mut self, window: Window<'_>) -> Result<Step, Fault> {
        if self.elements.is_none() {
            let Some(elements) = self.read_table(window)? else {
                return Ok(Step::Needs(self.start));
            };
            self.elements = Some(elements.into_iter());
        }
        while let Some(&element) = self.elements.as_ref().and_then(|rest| rest.as_slice().first()) {
            let held = Some(element.value_size()).filter(|size| *size <= MAX_VALUE_HELD);
            let offset = self.start + element.offset;
            let length = (element.key_size + held.unwrap_or(0)) as usize;
            let Some(bytes) = window.get(offset, length) else { return Ok(Step::Needs(offset)) };
            let (key, value) = bytes.split_at(element.key_size as usize);
            self.read_element(element.payload, key, held.map(|_| value))?;
            self.elements.as_mut().and_then(Iterator::next);
        }
        Ok(Step::Done)
    }

    fn read_table(&self, window: Window<'_>) -> Result<Option<Vec<Element>>, Fault> {
        let length = usize::from(self.header.count) * ELEMENT_SIZE;
        if (HEADER_SIZE + length) as u64 > self.size {
            return Err(Fault::BadElement);
        }
        // etcd boots on such a tree, then panics in a later compaction.
        if self.header.kind == Kind::Branch && self.header.count < 2 {
            return Err(Fault::LoneChild);
        }
        let table = window.get(self.start + HEADER_SIZE as u64, length);
        table.map(|table| Element::parse_table(self.header.kind, table, self.size)).transpose()
    }

    fn read_element(
        &mut self,
        payload: Payload,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), Fault> {
        let contents = &mut self.contents;
        if key <= contents.last_key.as_slice() {
            return Err(Fault::Unordered);
        }
        if contents.first_key.is_empty() {
            key.clone_into(&mut contents.first_key);
        }
        key.clone_into(&mut contents.last_key);
        match payload {
            Payload::Child(page) => contents.children.push((prefix(key).to_vec(), page)),
            Payload::Value(_) => {
                contents.records += 1;
                contents.tally.record(key, value);
            }
            // Page 0 is a meta page, so only an inline bucket starts there; those hold no buckets.
            Payload::Bucket(_) if self.start == 0 => return Err(Fault::BadBucket),
            Payload::Bucket(_) => {
                let root = value.and_then(Self::read_bucket).ok_or(Fault::BadBucket)?;
                contents.buckets.push((prefix(key).to_vec(), root));
            }
        }
        Ok(())
    }

    fn read_bucket(value: &[u8]) -> Option<BucketRoot<T>> {
        let bytes = value.get(BUCKET_HEADER_SIZE..)?;
        if let page @ 1.. = u64_at(value, 0) {
            return Some(BucketRoot::Page(page));
        }
        let header = Header::parse(bytes).filter(|header| header.kind == Kind::Leaf)?;
        let mut inline = Self::new(header, 0, bytes.len() as u64);
        let step = inline.advance(Window { start: 0, bytes });
        matches!(step, Ok(Step::Done)).then(|| BucketRoot::Inline(Box::new(inline.contents)))
    }
}
