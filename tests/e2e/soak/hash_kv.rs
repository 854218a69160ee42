//! etcd's `HashKV`, computed from a member's database with none of the code under test.

use std::collections::BTreeMap;

use prost::Message;

const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH: usize = 1;
/// A longer key is a tombstone's.
const REVISION_KEY: usize = 17;

type Entry<'a> = (&'a [u8], &'a [u8]);

#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
}

/// The entries of the bucket `key`, in order.
pub struct History<'a>(Vec<Entry<'a>>);

fn number(bytes: &[u8], at: usize, size: usize) -> usize {
    bytes[at..at + size].iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

fn revision(key: &[u8]) -> i64 {
    i64::from_be_bytes(key[..8].try_into().unwrap())
}

fn entries<'a>(file: &'a [u8], page_size: usize, node: &'a [u8]) -> Vec<Entry<'a>> {
    let elements = (0..number(node, 10, 2)).map(|at| &node[PAGE_HEADER + at * ELEMENT..]);
    if number(node, 8, 2) == BRANCH {
        let child = |element| &file[number(element, 8, 8) * page_size..];
        return elements.flat_map(|element| entries(file, page_size, child(element))).collect();
    }
    let entry = |element: &'a [u8]| {
        let [start, key, value] = [4, 8, 12].map(|at| number(element, at, 4));
        element[start..start + key + value].split_at(key)
    };
    elements.map(entry).collect()
}

impl<'a> History<'a> {
    pub fn read(file: &'a [u8]) -> Self {
        let page_size = number(file, PAGE_HEADER + 8, 4);
        let metas = [0, page_size].map(|page| &file[page + PAGE_HEADER..]);
        let newest = metas.into_iter().max_by_key(|meta| number(meta, 48, 8)).unwrap();
        let buckets = entries(file, page_size, &file[number(newest, 16, 8) * page_size..]);
        let (_, bucket) = buckets.into_iter().find(|(name, _)| name == b"key").unwrap();
        let root = match number(bucket, 0, 8) {
            0 => &bucket[16..],
            page => &file[page * page_size..],
        };
        Self(entries(file, page_size, root))
    }

    pub fn revision(&self) -> i64 {
        revision(self.0.last().unwrap().0)
    }

    /// At its last revision, as a member would answer that has compacted up to `compacted`.
    pub fn hash(&self, compacted: i64) -> u32 {
        let name = |value| KeyValue::decode(value).unwrap().key;
        let newest: BTreeMap<_, _> =
            self.0.iter().map(|(key, value)| (name(*value), key)).collect();
        let counts = |(key, value): &&Entry<'a>| {
            revision(key) > compacted || (key.len() == REVISION_KEY && newest[&name(*value)] == key)
        };
        let parts = self.0.iter().filter(counts).flat_map(|(key, value)| [key, value]);
        parts.fold(crc32c::crc32c(b"key"), |crc, part| crc32c::crc32c_append(crc, part))
    }
}
