//! Reads keys of a live cluster, and writes them only if they are still as they were read.

use etcd_client::{
    Compare, CompareOp, GetOptions, KvClient, LeaseGrantOptions, PutOptions, Txn, TxnOp,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::Member;
use super::connect::{CallError, call};
use crate::model::KeyValue;

const READS_AT_ONCE: usize = 16;

impl Member {
    /// Each of `keys` as it is now. It uses no transaction, since etcd may allow only small ones.
    pub async fn read(&self, keys: &[&[u8]]) -> Result<Vec<Option<KeyValue>>, CallError> {
        let read = async |key: &[u8]| {
            let range = call(self.keys().get(key, None)).await?;
            Ok(range.kvs().first().map(|found| KeyValue {
                key: found.key().to_vec(),
                create_revision: found.create_revision().unsigned_abs(),
                mod_revision: found.mod_revision().unsigned_abs(),
                version: found.version().unsigned_abs(),
                value: found.value().to_vec(),
                lease: found.lease(),
            }))
        };
        stream::iter(keys).map(|key| read(key)).buffered(READS_AT_ONCE).try_collect().await
    }

    /// How many keys there were at `revision`.
    pub async fn count_at(&self, revision: u64) -> Result<u64, CallError> {
        let options = GetOptions::new().with_all_keys().with_count_only();
        let options = options.with_revision(revision.cast_signed());
        Ok(call(self.keys().get("", Some(options))).await?.count().unsigned_abs())
    }

    /// Writes all `keys` in one revision, and returns that. Each must still have its `mod_revision`,
    /// which is 0 for a missing key. Otherwise it writes none.
    pub async fn write(&self, keys: &[KeyValue]) -> Result<Option<u64>, CallError> {
        let is_unchanged = |kv: &KeyValue| {
            Compare::mod_revision(&*kv.key, CompareOp::Equal, kv.mod_revision.cast_signed())
        };
        let put = |kv: &KeyValue| {
            TxnOp::put(&*kv.key, &*kv.value, Some(PutOptions::new().with_lease(kv.lease)))
        };
        let guarded = (Txn::new().when(keys.iter().map(is_unchanged).collect::<Vec<_>>()))
            .and_then(keys.iter().map(put).collect::<Vec<_>>());
        let answer = call(self.keys().txn(guarded)).await?;
        Ok(answer.header().filter(|_| answer.succeeded()).map(|it| it.revision().unsigned_abs()))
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
