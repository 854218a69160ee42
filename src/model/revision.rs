//! What one write to etcd changed.

use prost::Message;
use serde::{Deserialize, Serialize};

/// Encodes to the very bytes that etcd's database holds. A deletion has only its key.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub create_revision: u64,
    #[prost(uint64, tag = "3")]
    pub mod_revision: u64,
    #[prost(uint64, tag = "4")]
    pub version: u64,
    #[prost(bytes = "vec", tag = "5")]
    pub value: Vec<u8>,
    /// 0 without one.
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

impl KeyValue {
    pub fn deletion(key: Vec<u8>) -> Self {
        Self { key, ..Self::default() }
    }

    pub fn is_deletion(&self) -> bool {
        self.version == 0
    }
}

/// The changes of one write to etcd, and when they were received.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Revision {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    /// When it reached us, in unix microseconds. etcd itself keeps no times.
    #[prost(int64, tag = "2")]
    pub received: i64,
    /// True if it came with a backlog, so that it may have been written long before it arrived.
    #[prost(bool, tag = "3")]
    pub is_late: bool,
    /// Its changes, in storage order. A key can occur twice.
    #[prost(message, repeated, tag = "4")]
    pub changes: Vec<KeyValue>,
}

impl Revision {
    pub fn received_at(&self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.received).unwrap_or_default()
    }
}

/// etcd's hash of its keys at one revision. It depends on how far they were compacted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HashKv {
    pub hash: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compact_revision: Option<u64>,
}
