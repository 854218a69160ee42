//! Asks a member where its history stands.

use etcd_client::{GetOptions, ResponseHeader};

use super::Member;
use super::connect::{CallError, call};
use crate::model::Position;

impl Member {
    /// The member's revision by a linearizable read, and raft's index and term around it.
    pub async fn position(&self) -> Result<Position, CallError> {
        let status = async || call(self.client.maintenance_client().status()).await;
        let count = Some(GetOptions::new().with_count_only());
        let before = status().await?;
        let read = call(self.client.kv_client().get("health", count)).await?;
        let after = status().await?;

        let revision = read.header().map_or(0, |header| header.revision().unsigned_abs());
        let [first, second, third] = [before.header(), read.header(), after.header()]
            .map(|header| header.map(ResponseHeader::member_id));
        // Behind a proxy several members may answer, and one that lags would look like a restore.
        if first != second || second != third {
            return Ok(Position::at(revision));
        }
        let lead = |index: u64| index.wrapping_sub(revision).cast_signed();
        Ok(Position {
            revision,
            raft_lead: (lead(before.raft_applied_index()), lead(after.raft_index())),
            raft_term: (before.raft_term(), after.raft_term()),
        })
    }
}
