//! Asks for `HashKV`. It has no deadline, since etcd reads its whole database for it.

use etcd_client::Client;

use super::Member;
use super::connect::CallError;
use crate::model::HashKv;

impl Member {
    /// etcd's `HashKV` at `revision`.
    pub async fn hash_at(&self, revision: u64) -> Result<HashKv, CallError> {
        hash_at(&self.client, revision).await
    }
}

pub(super) async fn hash_at(client: &Client, revision: u64) -> Result<HashKv, CallError> {
    let (mut client, revision) = (client.maintenance_client(), revision.cast_signed());
    let answer = match client.hash_kv(revision).await {
        // Some versions hash the compacted revision only when it is called "now".
        Err(error) if error.to_string().contains("compacted") => {
            let now = client.hash_kv(0).await?;
            if now.header().is_none_or(|header| header.revision() != revision) {
                return Err(error.into());
            }
            now
        }
        answer => answer?,
    };
    let compact_revision = answer.compact_version().try_into().ok().filter(|at| *at > 0);
    Ok(HashKv { hash: answer.hash(), compact_revision })
}
