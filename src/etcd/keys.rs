//! Reads keys of a live cluster, and creates those that are missing. It never overwrites one.

use etcd_client::{
    Compare, CompareOp, GetOptions, KvClient, LeaseGrantOptions, PutOptions, Txn, TxnOp,
    TxnOpResponse,
};

use super::Member;
use super::connect::{CallError, call};
use crate::model::KeyValue;

impl Member {
    /// The value of each of `keys`, all read at one revision.
    pub async fn values(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>, CallError> {
        let gets: Vec<_> = keys.iter().map(|key| TxnOp::get(*key, None)).collect();
        let answers = call(self.keys().txn(Txn::new().and_then(gets))).await?.op_responses();
        let value = |answer| match answer {
            TxnOpResponse::Get(range) => range.kvs().first().map(|kv| kv.value().to_vec()),
            _ => None,
        };
        Ok(answers.into_iter().map(value).collect())
    }

    /// How many keys there were at `revision`.
    pub async fn count_at(&self, revision: u64) -> Result<u64, CallError> {
        let options = GetOptions::new().with_all_keys().with_count_only();
        let options = options.with_revision(revision.cast_signed());
        Ok(call(self.keys().get("", Some(options))).await?.count().unsigned_abs())
    }

    /// Creates all `keys` in one revision. Creates none, and returns false, if any exists by now.
    pub async fn create(&self, keys: &[KeyValue]) -> Result<bool, CallError> {
        let is_missing = |kv: &KeyValue| Compare::create_revision(&*kv.key, CompareOp::Equal, 0);
        let put = |kv: &KeyValue| {
            TxnOp::put(&*kv.key, &*kv.value, Some(PutOptions::new().with_lease(kv.lease)))
        };
        let guarded = (Txn::new().when(keys.iter().map(is_missing).collect::<Vec<_>>()))
            .and_then(keys.iter().map(put).collect::<Vec<_>>());
        Ok(call(self.keys().txn(guarded)).await?.succeeded())
    }

    /// Grants the lease anew, under its old ID, unless it still runs.
    pub async fn regrant_lease(&self, id: i64, ttl: i64) -> Result<(), CallError> {
        let options = LeaseGrantOptions::new().with_id(id);
        match call(self.client.lease_client().grant(ttl, Some(options))).await {
            Err(CallError::Other(cause)) if cause.contains("lease already exists") => Ok(()),
            granted => granted.map(drop),
        }
    }

    fn keys(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(usize::MAX)
    }
}
