//! The repairs of a whole cluster. Each makes a plan first, and then acts.

pub mod join;
pub mod peer_urls;
mod quorum;
pub mod rebuild;
pub mod rejoin;
pub mod remove_dead;
pub mod restore;

use std::time::Duration;

pub use quorum::has_quorum;

/// Between two looks at a member that is being waited for.
pub const POLL: Duration = Duration::from_millis(500);

#[cfg(test)]
mod fixtures {
    use crate::etcd::{Health, MemberInfo, MemberList};
    use crate::model::MemberId;

    /// One letter for each member, named m0, m1 and so on: `H` is a healthy voter and `D` a dead
    /// one, `l` a running learner and `u` one that never started. The first is ours, and leads.
    pub fn member_list(members: &str) -> MemberList {
        let member = |(kind, number): (char, u64)| MemberInfo {
            id: MemberId(number),
            name: if kind == 'u' { String::new() } else { format!("m{number}") },
            peer_urls: vec![format!("http://m{number}:2380").parse().unwrap()],
            client_urls: Vec::new(),
            is_learner: kind.is_lowercase(),
            health: if matches!(kind, 'H' | 'l') {
                Health::Healthy
            } else {
                Health::Unreachable("down".to_owned())
            },
            status: None,
        };
        MemberList {
            members: members.chars().zip(0..).map(member).collect(),
            leader: Some(MemberId(0)),
            own: Some(MemberId(0)),
            alarms: Vec::new(),
        }
    }
}
