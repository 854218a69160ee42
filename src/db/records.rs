//! What the records in each of etcd's buckets must look like, and the revision that they give.

use std::collections::BTreeMap;

use prost::Message;

use super::Member;
use super::bolt::{self, Bucket, Tally};
use crate::model::Sample;

pub const SCHEDULED_COMPACTION: &[u8] = b"scheduledCompactRev";
/// The keys of the `meta` bucket that hold the revision of a compaction.
pub const COMPACTIONS: [&[u8]; 2] = [b"finishedCompactRev", SCHEDULED_COMPACTION];

/// Every revision below this is sampled, which tells a wiped etcd from the one before.
const FIRST_SAMPLED: u64 = 64;
/// One in this many later revisions is sampled, which takes next to no memory.
const SAMPLE_INTERVAL: u64 = 1024;

/// What the structure check learns from a sound database.
#[derive(Debug, Clone)]
pub struct Contents {
    pub revision: u64,
    /// Where a bump counts from. It is below `revision` if a compaction removed a final tombstone.
    pub last_written: u64,
    pub members: Vec<Member>,
    pub leases: u64,
    /// The cluster's version, such as `3.5.0`.
    pub cluster_version: Option<String>,
    /// Sorted by revision.
    pub samples: Vec<Sample>,
}

#[derive(Debug, thiserror::Error)]
pub enum StructureError {
    #[error(transparent)]
    Bolt(#[from] bolt::Error),
    #[error("the database lacks etcd's bucket {0:?}")]
    MissingBucket(&'static str),
    #[error("the bucket {0:?} holds records that do not decode")]
    BadRecords(&'static str),
}

/// Counts records by what they decode as. Revisions, which are nearly all of them, are left
/// uncounted, so that their tallies take no memory.
#[derive(Debug, Default, PartialEq)]
pub struct Records {
    leases: u64,
    members: Vec<Member>,
    users_and_roles: u64,
    others: u64,
    compacted_at: u64,
    cluster_version: Option<String>,
    samples: Vec<Sample>,
}

impl Tally for Records {
    fn record(&mut self, key: &[u8], value: Option<&[u8]>) {
        if is_revision(key, value) {
            return self.samples.extend(sample(key, value));
        }
        let value = value.unwrap_or_default();
        if COMPACTIONS.contains(&key) {
            self.compacted_at = self.compacted_at.max(main_revision(value).unwrap_or(0));
        }
        if key == b"clusterVersion" {
            self.cluster_version = Some(String::from_utf8_lossy(value).into_owned());
        }
        if Lease::decode(value).is_ok_and(|lease| lease.id.to_be_bytes() == key) {
            self.leases += 1;
        } else if Named::decode(value).is_ok_and(|named| named.name == key) {
            self.users_and_roles += 1;
        } else if let Ok(member) = serde_json::from_slice(value) {
            self.members.push(member);
        } else {
            self.others += 1;
        }
    }

    fn add(&mut self, other: &Self) {
        self.leases += other.leases;
        self.members.extend_from_slice(&other.members);
        self.users_and_roles += other.users_and_roles;
        self.others += other.others;
        self.samples.extend_from_slice(&other.samples);
        self.compacted_at = self.compacted_at.max(other.compacted_at);
        self.cluster_version =
            self.cluster_version.take().or_else(|| other.cluster_version.clone());
    }
}

/// Checks that each bucket holds only its own kind of record.
pub fn contents(
    mut buckets: BTreeMap<Vec<u8>, Bucket<Records>>,
) -> Result<Contents, StructureError> {
    let required = |name: &'static str| {
        buckets.get(name.as_bytes()).ok_or(StructureError::MissingBucket(name))
    };
    let holds_only =
        |name: &'static str, count: fn(&Records) -> u64| match buckets.get(name.as_bytes()) {
            Some(bucket) if count(&bucket.tally) != bucket.records => {
                Err(StructureError::BadRecords(name))
            }
            _ => Ok(()),
        };
    let (keys, meta) = (required("key")?, required("meta")?);
    let mut samples = keys.tally.samples.clone();
    samples.sort_unstable();
    if keys.tally != (Records { samples: keys.tally.samples.clone(), ..Records::default() }) {
        return Err(StructureError::BadRecords("key"));
    }
    holds_only("lease", |records| records.leases)?;
    holds_only("members", |records| records.members.len() as u64)?;
    holds_only("authUsers", |records| records.users_and_roles)?;
    holds_only("authRoles", |records| records.users_and_roles)?;

    let last_written = main_revision(&keys.last_key).unwrap_or(0);
    let revision = last_written.max(meta.tally.compacted_at).max(1);
    let mut tally = |name: &str| buckets.remove(name.as_bytes()).unwrap_or_default().tally;
    Ok(Contents {
        revision,
        last_written,
        members: tally("members").members,
        leases: tally("lease").leases,
        cluster_version: tally("cluster").cluster_version,
        samples,
    })
}

/// Reads `<main>_<sub>`, which a `t` follows in a tombstone.
pub fn main_revision(key: &[u8]) -> Option<u64> {
    match key.split_first_chunk()? {
        (main, [b'_', _, _, _, _, _, _, _, _] | [b'_', _, _, _, _, _, _, _, _, b't']) => {
            Some(u64::from_be_bytes(*main))
        }
        _ => None,
    }
}

pub fn revision_key(main: u64) -> Vec<u8> {
    [&main.to_be_bytes()[..], b"_", &[0; 8]].concat()
}

/// A digest of the record, if it is the first put of a revision that every snapshot samples.
fn sample(key: &[u8], value: Option<&[u8]>) -> Option<Sample> {
    let main =
        main_revision(key).filter(|main| *main < FIRST_SAMPLED || main % SAMPLE_INTERVAL == 0)?;
    let [.., high, low] = crc32c::crc32c(value?).to_be_bytes();
    (key == revision_key(main)).then_some(Sample(main, u16::from_be_bytes([high, low])))
}

fn is_revision(key: &[u8], value: Option<&[u8]>) -> bool {
    let Some(main) = main_revision(key) else { return false };
    // A tombstone has no revision of its own, nor has the empty entry that a revision bump leaves.
    value.is_none_or(|value| {
        KeyValue::decode(value).is_ok_and(|kv| kv.mod_revision == main || kv.mod_revision == 0)
    })
}

// Only the fields that are compared. Decoding still checks the framing of the others.

#[derive(Message)]
struct KeyValue {
    #[prost(uint64, tag = "3")]
    mod_revision: u64,
}

#[derive(Message)]
pub struct Lease {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(int64, tag = "2")]
    pub ttl: i64,
}

#[derive(Message)]
struct Named {
    #[prost(bytes = "vec", tag = "1")]
    name: Vec<u8>,
}
