//! The raft messages that a new data directory holds. etcd writes their numbers even when zero.

use prost::Message;

use super::Membership;

/// The raft term of a restored cluster, which starts its log anew.
pub const TERM: u64 = 1;

#[derive(Message)]
pub struct ConfState {
    #[prost(uint64, repeated, packed = "false", tag = "1")]
    voters: Vec<u64>,
    #[prost(bool, required, tag = "5")]
    auto_leave: bool,
}

impl ConfState {
    pub fn of(membership: &Membership) -> Self {
        let voters = membership.members().iter().map(|member| member.id.0).collect();
        Self { voters, auto_leave: false }
    }

    /// The form that the database's `meta` bucket holds.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::json!({"voters": self.voters, "auto_leave": self.auto_leave})
            .to_string()
            .into_bytes()
    }
}

/// A file under `member/`.
pub struct RaftFile {
    pub name: String,
    pub contents: Vec<u8>,
}
