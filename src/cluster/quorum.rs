//! Whether a change would cost the cluster its quorum. A member counts only if we saw it healthy.

use anyhow::ensure;

use crate::etcd::{Health, MemberInfo, MemberList};

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

fn healthy_voters(member_list: &MemberList, without: Option<&MemberInfo>) -> usize {
    let counts = |member: &&MemberInfo| {
        member.health == Health::Healthy && without.is_none_or(|other| other.id != member.id)
    };
    member_list.voters().filter(counts).count()
}

pub fn has_quorum(member_list: &MemberList) -> bool {
    healthy_voters(member_list, None) >= majority(member_list.voters().count())
}

/// Fails without a quorum, since the current voters must commit every change.
pub fn require(member_list: &MemberList) -> anyhow::Result<()> {
    let voters = member_list.voters().count();
    ensure!(
        has_quorum(member_list),
        "the cluster has no quorum: {} of its {voters} voters are healthy, and a change needs {}; start \
         the others, or if they are permanently lost, restore from a snapshot",
        healthy_voters(member_list, None),
        majority(voters)
    );
    Ok(())
}

/// Fails if the quorum needs `member`, which a change may cut off while it stays a voter.
pub fn require_without(member_list: &MemberList, member: &MemberInfo) -> anyhow::Result<()> {
    let (left, voters) = (healthy_voters(member_list, Some(member)), member_list.voters().count());
    ensure!(
        voters == 1 || left >= majority(voters),
        "this would lose quorum: without {member}, {left} of {voters} voters are healthy, and {} are needed",
        majority(voters)
    );
    Ok(())
}

/// Whether etcd will add a member to these although some are down. Newer versions do, if the healthy
/// ones would be a quorum even of the larger cluster.
pub fn can_add_while_one_is_down(members: &[&MemberInfo]) -> bool {
    let allows_it = |member: &&&MemberInfo| {
        let numbers = member.status.iter().flat_map(|status| status.version.split('.'));
        match numbers.map_while(|number| number.parse().ok()).collect::<Vec<u32>>()[..] {
            [3, 5, patch] => patch >= 30,
            [3, 6, patch] => patch >= 11,
            [major, minor, ..] => (major, minor) >= (3, 7),
            _ => false,
        }
    };
    let mut healthy = members.iter().filter(|member| member.health == Health::Healthy);
    healthy.clone().count() >= majority(members.len() + 1)
        && healthy.all(|member| allows_it(&member))
}
