//! The cluster's members, and how each one was when it was asked.

use std::fmt;

use crate::model::{MemberId, PeerUrl};

/// The cluster's members, its leader and its alarms.
#[derive(Debug, Clone)]
pub struct MemberList {
    /// Sorted by name.
    pub members: Vec<MemberInfo>,
    pub leader: Option<MemberId>,
    /// The member at the first endpoint, which is this node's.
    pub own: Option<MemberId>,
    /// Each alarm with the member that raised it, which may be long gone.
    pub alarms: Vec<(MemberId, String)>,
}

/// One entry of the member list, with its health.
#[derive(Debug, Clone)]
pub struct MemberInfo {
    pub id: MemberId,
    /// Empty until it has started.
    pub name: String,
    pub peer_urls: Vec<PeerUrl>,
    pub client_urls: Vec<String>,
    pub is_learner: bool,
    pub health: Health,
    /// Its status, unless it does not answer or this user may not read it.
    pub status: Option<MemberStatus>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    /// It served a linearizable read or refused it for want of rights; or it is a learner, and answers.
    Healthy,
    Unhealthy(String),
    Unreachable(String),
}

/// What a member says of itself in its status.
#[derive(Debug, Clone)]
pub struct MemberStatus {
    pub version: String,
    pub database_size: u64,
    pub committed_index: u64,
    pub applied_index: u64,
}

impl MemberInfo {
    pub fn answers(&self) -> bool {
        !matches!(self.health, Health::Unreachable(_))
    }

    pub fn has_any_url(&self, urls: &[PeerUrl]) -> bool {
        self.peer_urls.iter().any(|url| urls.contains(url))
    }

    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }
}

impl fmt::Display for MemberInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label =
            if self.has_started() { self.name.clone() } else { PeerUrl::join(&self.peer_urls) };
        write!(f, "{label} ({})", self.id)
    }
}

impl MemberList {
    pub fn member(&self, id: MemberId) -> Option<&MemberInfo> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn named(&self, name: &str) -> Option<&MemberInfo> {
        self.members.iter().find(|member| member.name == name)
    }

    pub fn voters(&self) -> impl Iterator<Item = &MemberInfo> {
        self.members.iter().filter(|member| !member.is_learner)
    }

    /// Raft entries that the cluster has committed and `member` has not applied.
    pub fn lag(&self, member: &MemberInfo) -> Option<u64> {
        let statuses = self.members.iter().filter_map(|member| member.status.as_ref());
        let committed = statuses.map(|status| status.committed_index).max()?;
        Some(committed.saturating_sub(member.status.as_ref()?.applied_index))
    }
}
