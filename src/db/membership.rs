//! The members of a new cluster, with the IDs that etcd and etcdutl would give them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::bolt::BoltFile;
use crate::model::{MemberId, PeerUrl};

/// A member as etcd's `members` bucket and raft log hold it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: MemberId,
    #[serde(rename = "peerURLs", default)]
    pub peer_urls: Vec<PeerUrl>,
    /// Often empty.
    #[serde(default)]
    pub name: String,
}

/// The members and the token of a new cluster.
#[derive(Debug, Clone)]
pub struct Membership {
    /// Sorted by ID.
    members: Vec<Member>,
    token: String,
}

impl Membership {
    /// Derives the members' IDs. A name may come several times, once for each of its URLs.
    pub fn new(
        peers: impl IntoIterator<Item = (String, PeerUrl)>,
        token: &str,
    ) -> Result<Self, String> {
        let (mut by_name, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (name, url) in peers {
            if !seen.insert(url.clone()) {
                return Err(format!("the member list holds {url} twice"));
            }
            by_name.entry(name).or_default().push(url);
        }
        let member = |(name, mut peer_urls): (String, Vec<PeerUrl>)| {
            peer_urls.sort();
            let seed: String =
                peer_urls.iter().map(ToString::to_string).chain([token.to_owned()]).collect();
            Member { id: MemberId(short_hash(seed.as_bytes())), peer_urls, name }
        };
        let mut members: Vec<_> = by_name.into_iter().map(member).collect();
        members.sort_by_key(|member| member.id);
        Ok(Self { members, token: token.to_owned() })
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn cluster_id(&self) -> u64 {
        let ids: Vec<_> =
            self.members.iter().flat_map(|member| member.id.0.to_be_bytes()).collect();
        short_hash(&ids)
    }

    /// The index of the new raft log's last entry. It holds one for each member.
    pub(super) fn last_index(&self) -> u64 {
        self.members.len() as u64
    }

    /// The members in the form of etcd's `--initial-cluster`.
    pub fn initial_cluster(&self) -> String {
        let peers = self
            .members
            .iter()
            .flat_map(|member| member.peer_urls.iter().map(|url| format!("{}={url}", member.name)));
        peers.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(",")
    }
}

/// The members that a database holds.
pub fn members_of(database: &File) -> io::Result<Vec<Member>> {
    let records = BoltFile::open(database)?.records("members")?;
    records.values().map(|json| Ok(serde_json::from_slice(json)?)).collect()
}

fn short_hash(bytes: &[u8]) -> u64 {
    Sha1::digest(bytes).iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_member_gets_the_ids_that_every_default_etcd_logs() {
        let peer = ("default".to_owned(), "http://localhost:2380".parse().unwrap());
        let membership = Membership::new([peer], "etcd-cluster").unwrap();
        assert_eq!(membership.members()[0].id.to_string(), "8e9e05c52164694d");
        assert_eq!(membership.cluster_id(), 0xcdf8_1819_4e3a_8c32);
    }
}
