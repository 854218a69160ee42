//! The raft messages that a new data directory holds. etcd writes their numbers even when zero.

use prost::Message;

use super::Membership;

/// A restored cluster starts its log anew.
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

    /// As the database's `meta` bucket holds it.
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
