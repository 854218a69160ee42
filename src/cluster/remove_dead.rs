//! Removes members that nobody expects and that stay unreachable.

use std::time::Duration;

use anyhow::ensure;
use tokio::time::Instant;
use tracing::info;

use super::{POLL, quorum};
use crate::etcd::{self, Admin, Change, MemberInfo, MemberList};
use crate::sys::text;

/// The members that must stay, each by name, peer URL or ID.
pub struct Expected(pub Vec<String>);

impl Expected {
    fn means(word: &str, member: &MemberInfo) -> bool {
        member.name == word
            || member.id.to_string() == word
            || word.parse().is_ok_and(|url| member.peer_urls.contains(&url))
    }

    pub fn includes(&self, member: &MemberInfo) -> bool {
        self.0.iter().any(|word| Self::means(word, member))
    }

    /// The entries that match no member. A misspelt one would leave a real member unprotected.
    pub fn unknown<'a>(&'a self, member_list: &MemberList) -> Vec<&'a str> {
        let is_known =
            |word: &str| member_list.members.iter().any(|member| Self::means(word, member));
        self.0.iter().map(String::as_str).filter(|word| !is_known(word)).collect()
    }
}

/// True if this node's member is the leader. The command can run on every node, and only it acts.
pub fn leads(member_list: &MemberList) -> bool {
    member_list.own.is_some() && member_list.own == member_list.leader
}

/// The unexpected members that do not answer. The quorum must hold without them.
pub fn candidates(
    member_list: &MemberList,
    expected: &Expected,
) -> anyhow::Result<Vec<MemberInfo>> {
    quorum::require(member_list)?;
    // One that has not started has no name yet, and may be the expected one that is missing.
    let awaited = !expected.unknown(member_list).is_empty();
    let is_dead = |member: &&MemberInfo| {
        !member.answers()
            && !expected.includes(member)
            && Some(member.id) != member_list.own
            && (member.has_started() || !awaited)
    };
    Ok(member_list.members.iter().filter(is_dead).cloned().collect())
}

/// Watches `dead` for `grace`, then removes those that never answered, with a new look before each.
pub async fn remove(
    options: &etcd::Options,
    mut dead: Vec<MemberInfo>,
    grace: Duration,
) -> anyhow::Result<Vec<MemberInfo>> {
    if !dead.is_empty() {
        let names = text::list(&dead);
        info!("waiting {} to see whether these come back: {names}", text::duration(grace));
    }
    let (end_of_grace, mut removed) = (Instant::now() + grace, Vec::new());
    while !dead.is_empty() {
        let is_over = Instant::now() >= end_of_grace;
        let admin = Admin::connect(options).await?;
        for spared in dead.extract_if(.., |member| {
            admin.member_list.member(member.id).is_none_or(MemberInfo::answers)
        }) {
            info!("not removing {spared}: it answers again, or was already removed");
        }
        if !is_over {
            tokio::time::sleep(POLL).await;
        } else if let Some(member) = dead.pop() {
            ensure!(
                leads(&admin.member_list),
                "this node's member is no longer the leader; run this again on the new one"
            );
            quorum::require(&admin.member_list)?;
            admin.apply(&Change::Remove(member.id)).await?;
            info!("removed {member}");
            removed.push(member);
        }
    }
    Ok(removed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixtures::member_list;

    #[test]
    fn only_members_that_are_both_unexpected_and_silent_are_candidates() {
        let expected =
            Expected(vec!["m4".to_owned(), "http://m6:2380".to_owned(), "m9".to_owned()]);
        let seven = member_list("HHHDDlu");
        let dead = candidates(&seven, &expected).unwrap();
        assert_eq!(dead.iter().map(|member| member.id.0).collect::<Vec<_>>(), [3]);
        assert_eq!(expected.unknown(&seven), ["m9"]);
        assert!(candidates(&member_list("HDD"), &expected).is_err());
    }
}
