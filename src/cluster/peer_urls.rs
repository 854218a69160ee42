//! Gives a member new peer URLs, for a move to TLS or to another address.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::join_all;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::quorum;
use crate::etcd::{Health, MemberInfo, MemberList};
use crate::model::PeerUrl;
use crate::sys::PROGRAM;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The list, with members that do not listen at their peer URLs marked as unhealthy. One that was
/// moved but not restarted depends on its old connections, and two must not be in that state.
pub async fn check_listening(member_list: &MemberList) -> MemberList {
    let listens = async |url: &PeerUrl| match url.tcp_address() {
        Some(address) => {
            matches!(timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
        }
        None => true,
    };
    let mut member_list = member_list.clone();
    for member in &mut member_list.members {
        if !join_all(member.peer_urls.iter().map(listens)).await.contains(&true) {
            member.health = Health::Unhealthy("it does not listen at its peer URLs".to_owned());
        }
    }
    member_list
}

/// The member to change: the one called `name`, or else this node's.
pub fn plan<'a>(
    member_list: &'a MemberList,
    listening: &MemberList,
    name: Option<&str>,
    urls: &[PeerUrl],
) -> anyhow::Result<&'a MemberInfo> {
    let member = match name {
        Some(name) => member_list.named(name).with_context(|| {
            format!("no member is called {name}; `{PROGRAM} cluster members` shows the names")
        })?,
        None => member_list
            .own
            .and_then(|own| member_list.member(own))
            .context("the first endpoint does not say which member it is; give --name")?,
    };
    // Some versions of etcd make a learner a voter when its URLs change.
    ensure!(
        !member.is_learner,
        "{member} is a learner; stop it, and run `cluster join` with the new URLs"
    );
    for other in member_list.members.iter().filter(|other| other.id != member.id) {
        if let Some(url) = urls.iter().find(|url| other.peer_urls.contains(url)) {
            bail!(
                "member {other} already has the peer URL {url}; choose another, or check --name with `{PROGRAM} cluster members`"
            );
        }
    }
    quorum::require(member_list)?;
    // Until it is restarted on the new URLs, the others can reach it only by one that it keeps.
    if !member.has_any_url(urls) {
        quorum::require_without(listening, member)
            .context("keep one of its current URLs in the list until it listens on the new ones")?;
    }
    Ok(member)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixtures::member_list;

    #[test]
    fn a_member_that_the_quorum_needs_must_stay_reachable() {
        let allowed = |members, name, urls: &[&str]| {
            let urls: Vec<_> = urls.iter().map(|url| url.parse().unwrap()).collect();
            plan(&member_list(members), &member_list(members), Some(name), &urls).is_ok()
        };
        assert!(allowed("H", "m0", &["https://new:2380"]));
        assert!(allowed("HHH", "m0", &["https://new:2380"]));
        assert!(allowed("HHD", "m2", &["https://new:2380"]));
        assert!(!allowed("HHD", "m0", &["https://new:2380"]));
        assert!(allowed("HH", "m0", &["https://new:2380", "http://m0:2380"]));
        assert!(!allowed("HHH", "m0", &["http://m1:2380"]));
    }
}
