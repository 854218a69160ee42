//! All that the nodes of one restore must agree on, and its file.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::db::{Expected, Member, Membership};
use crate::model::{ClusterName, NodeName, PeerUrl, Sha256, StoreName, versioned};
use crate::sys::durable::{self, IoContext};
use crate::sys::{text, text_file};

const FORMAT: u64 = 1;
const MAX_SIZE: usize = 1 << 20;
/// After this long, what a plan said about the loss no longer holds.
pub(super) const MAX_AGE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Plan {
    pub id: PlanId,
    /// The version of etcd-snapshotd that made it.
    pub made_by: String,
    pub created_at: Timestamp,
    pub cluster_name: Option<ClusterName>,
    pub source: Source,
    pub bump_revision: u64,
    /// The database that every member gets.
    pub database: Database,
    pub members: Vec<Peer>,
    /// The members of the old cluster that the new one does not have.
    pub left_out: Vec<Peer>,
    /// The machines that run an API server but no member.
    pub api_servers: Vec<ApiServer>,
}

/// What a node needs to build the database from its own stores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Source {
    /// An exact name, or a path.
    pub snapshot: String,
    pub from: Option<StoreName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Timestamp>,
    pub to_revision: Option<u64>,
    /// What `restore --expect` takes.
    pub digest: Sha256,
    pub compact: bool,
    pub allow_suspect: bool,
    pub skip_hash_check: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Database {
    pub size: u64,
    pub sha256: Sha256,
    pub expected: Expected,
}

/// A member of the cluster, and the host on which ssh finds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(clippy::struct_field_names, reason = "\"peer URLs\" is etcd's term")]
pub struct Peer {
    pub name: String,
    pub peer_urls: Vec<PeerUrl>,
    /// `None` for the host in its peer URL.
    pub host: Option<Host>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApiServer {
    pub name: NodeName,
    pub host: Host,
}

impl Peer {
    /// Peers know a member by its address, and so does a restore.
    pub fn is_at(&self, urls: &[PeerUrl]) -> bool {
        self.peer_urls.iter().any(|url| urls.contains(url))
    }

    pub fn host(&self) -> anyhow::Result<Host> {
        let in_its_url = || self.peer_urls.iter().find_map(|url| url.host()?.parse().ok());
        self.host.clone().or_else(in_its_url).with_context(|| {
            format!(
                "the peer URL of {self} names no host; give one with --nodes {}=HOST",
                self.name
            )
        })
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::one_line(&format!("{} ({})", self.name, PeerUrl::join(&self.peer_urls))))
    }
}

/// The new cluster's members, with their IDs.
pub(super) fn membership(members: &[Peer], id: &PlanId) -> anyhow::Result<Membership> {
    let urls = |peer: &Peer| {
        peer.peer_urls.iter().map(|url| (peer.name.clone(), url.clone())).collect::<Vec<_>>()
    };
    // A token of its own gives new IDs, so a member that was not restored cannot join by mistake.
    Membership::new(members.iter().flat_map(urls), &format!("restored-{id}"))
        .map_err(|problem| anyhow!("{problem}; name the members with --initial-cluster"))
}

/// A plan with its checksum, so that an edit is noticed.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanFile {
    version: u64,
    plan: Plan,
    checksum: Sha256,
}

impl Plan {
    pub fn membership(&self) -> anyhow::Result<Membership> {
        membership(&self.members, &self.id)
    }

    pub fn cluster_id(&self) -> anyhow::Result<String> {
        Ok(format!("{:x}", self.membership()?.cluster_id()))
    }

    /// The new member with this name.
    pub fn member(&self, name: &str) -> anyhow::Result<Member> {
        let membership = self.membership()?;
        let member = membership.members().iter().find(|member| member.name == name);
        member.cloned().with_context(|| format!("the plan has no member {name}"))
    }

    /// The revision at which the new cluster starts.
    pub fn revision(&self) -> u64 {
        self.database.expected.revision
    }

    pub fn check_age(&self, now: Timestamp) -> anyhow::Result<()> {
        ensure!(
            now.duration_since(self.created_at) <= MAX_AGE,
            "this plan is stale: by this machine's clock it was made at {}; make a new one with --write-plan",
            text::time_and_age(self.created_at, now)
        );
        Ok(())
    }

    fn checksum(&self) -> serde_json::Result<Sha256> {
        Ok(Sha256::of(&serde_json::to_vec(self)?))
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        let file = PlanFile { version: FORMAT, checksum: self.checksum()?, plan: self.clone() };
        Ok(durable::write(path, (serde_json::to_string_pretty(&file)? + "\n").as_bytes())?)
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (text, shown) = (text_file::read(path).cannot("read", path)?, path.display());
        let again = "copy it again, or make a new one with --write-plan";
        let PlanFile { plan, checksum, .. } = versioned::read(text.as_bytes(), FORMAT, MAX_SIZE)
            .map_err(|error| anyhow!("the plan {shown} {error}; {again}"))?;
        ensure!(
            plan.checksum()? == checksum,
            "the plan {shown} was edited, so the members could diverge; {again}"
        );
        Ok(plan)
    }
}

/// The time of a plan and a random part. It is in the cluster's token, and in the names of folders.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PlanId(String);

impl PlanId {
    pub fn new(now: Timestamp) -> Self {
        Self(format!("{}-{:08x}", now.strftime("%Y%m%dT%H%M%SZ"), rand::random::<u32>()))
    }
}

impl TryFrom<String> for PlanId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_valid = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        is_valid.then_some(Self(text)).ok_or("an ID has only letters, digits and '-'")
    }
}

impl fmt::Display for PlanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A destination for ssh. It can be neither an option nor shell code, not even in a `ProxyCommand`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Host(String);

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-@:/".contains(c);
        let is_valid = |part: &str| !part.is_empty() && !part.starts_with('-');
        let host = text.trim();
        (host.chars().all(is_allowed) && host.split('@').all(is_valid))
            .then(|| Self(host.to_owned()))
            .ok_or_else(|| format!("{text:?} is not a host, such as 10.0.0.2 or root@cp-2"))
    }
}

impl TryFrom<String> for Host {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_never_an_option_or_shell_code() {
        for host in ["cp-2", "root@10.0.0.2", "fd00::2", "ssh://me@cp-2:2222", " cp-2 "] {
            assert_eq!(host.parse::<Host>().unwrap().to_string(), host.trim());
        }
        for host in ["", "-oProxyCommand=x", "me@-x", "a b", "a;b", "$(a)", "`a`", "a\nb", "@a"] {
            assert!(host.parse::<Host>().is_err(), "{host}");
        }
    }
}
