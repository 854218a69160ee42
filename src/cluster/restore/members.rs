//! Works out which members a restore is about. No I/O happens here.
//!
//! One that is forgotten would keep its old data, and could form a second cluster with others like it.
//! So every member counts that the snapshot or any node knows of, until it is left out by name.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

use super::plan::{Host, Peer};
use crate::model::PeerUrl;
use crate::sys::text;

/// The members that are known so far.
pub struct Members {
    peers: Vec<Peer>,
    /// Whether the operator has said who the members are.
    is_given: bool,
    /// The members that nodes know of, but that the operator did not give.
    others: Vec<Peer>,
}

/// A member list in the form of etcd's `--initial-cluster`, with each name once.
pub fn by_name(urls: impl IntoIterator<Item = (String, PeerUrl)>) -> Vec<Peer> {
    let mut peers = BTreeMap::<_, Vec<_>>::new();
    for (name, url) in urls {
        peers.entry(name).or_default().push(url);
    }
    peers.into_iter().map(|(name, peer_urls)| Peer { name, peer_urls, host: None }).collect()
}

impl Members {
    /// Starts from the `given` members, or without any, from the snapshot's.
    pub fn new(given: Vec<Peer>, in_snapshot: Vec<Peer>) -> Self {
        let is_given = !given.is_empty();
        Self { peers: if is_given { given } else { in_snapshot }, is_given, others: Vec::new() }
    }

    /// Whether a node that knows these members can be of the same cluster.
    pub fn overlap(&self, known: &[Peer]) -> bool {
        self.is_given
            || known.iter().any(|other| self.peers.iter().any(|one| one.is_at(&other.peer_urls)))
    }

    /// Adds the members that a node knows of. Its addresses are newer than the snapshot's.
    pub fn learn(&mut self, known: &[Peer]) {
        for new in known {
            let mut all = self.peers.iter_mut().chain(&mut self.others);
            match all.find(|old| old.is_at(&new.peer_urls) || old.name == new.name) {
                Some(_) if self.is_given => {}
                Some(old) => old.peer_urls.clone_from(&new.peer_urls),
                None if self.is_given => self.others.push(new.clone()),
                None => self.peers.push(new.clone()),
            }
        }
    }

    /// Takes a member's name from the node itself, since etcd 3.5 does not store every name.
    pub fn name(&mut self, urls: &[PeerUrl], name: &str) {
        let is_free = self.peers.iter().all(|peer| peer.name != name);
        let peer = self.peers.iter_mut().find(|peer| peer.is_at(urls));
        if let Some(peer) = peer.filter(|_| is_free && !self.is_given) {
            name.clone_into(&mut peer.name);
        }
    }

    /// The members to restore, each with its host.
    pub fn included(&self, hosts: &[(String, Host)], without: &[String]) -> Vec<Peer> {
        let with_host = |peer: &Peer| {
            let host = hosts.iter().find(|(name, _)| *name == peer.name);
            Peer { host: host.map(|(_, host)| host.clone()), ..peer.clone() }
        };
        let mut peers: Vec<_> =
            self.peers.iter().filter(|peer| !without.contains(&peer.name)).map(with_host).collect();
        peers.sort_by(|a, b| a.name.cmp(&b.name));
        peers
    }

    /// The members that are left out. Fails on a name that is no member's, or a member that has none.
    pub fn left_out(
        &self,
        hosts: &[(String, Host)],
        without: &[String],
    ) -> anyhow::Result<Vec<Peer>> {
        let all = || self.peers.iter().chain(&self.others);
        for name in hosts.iter().map(|(name, _)| name).chain(without) {
            ensure!(
                all().any(|peer| peer.name == *name),
                "no member is called {name:?}; the members are {}",
                text::list(all())
            );
        }
        if let Some(other) = self.others.iter().find(|other| !without.contains(&other.name)) {
            bail!(
                "the cluster also has the member {other}; add it to --initial-cluster, or leave it out with --without {}",
                other.name
            );
        }
        Ok(all().filter(|peer| without.contains(&peer.name)).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peers(list: &str) -> Vec<Peer> {
        let pair = |(name, host): (&str, &str)| {
            (name.to_owned(), format!("http://{host}:2380").parse().unwrap())
        };
        by_name(list.split(' ').filter_map(|one| one.split_once('=')).map(pair))
    }

    #[test]
    fn a_member_that_joined_or_moved_after_the_snapshot_is_restored_where_it_is_now() {
        let mut members = Members::new(Vec::new(), peers("a=one b=two member-7=three"));
        members.learn(&peers("a=one b=moved member-7=three d=four"));
        members.name(&peers("c=three")[0].peer_urls, "c");
        assert_eq!(members.included(&[], &[]), peers("a=one b=moved c=three d=four"));
    }

    #[test]
    fn a_member_that_was_not_given_must_be_left_out_by_name() {
        let mut members = Members::new(peers("a=new"), peers("a=one z=gone"));
        members.learn(&peers("a=one b=two"));
        let refusal = members.left_out(&[], &[]).unwrap_err().to_string();
        assert!(refusal.contains("--without b"), "{refusal}");
        assert_eq!(members.left_out(&[], &["b".to_owned()]).unwrap(), peers("b=two"));
        assert_eq!(members.included(&[], &["b".to_owned()]), peers("a=new"));
        assert!(members.left_out(&[], &["b".to_owned(), "typo".to_owned()]).is_err());
    }

    #[test]
    fn a_node_of_another_cluster_shares_no_address() {
        let members = Members::new(Vec::new(), peers("a=one b=two"));
        assert!(members.overlap(&peers("b=two c=three")));
        assert!(!members.overlap(&peers("a=elsewhere")));
    }
}
