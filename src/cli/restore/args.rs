//! The flags of `restore`. Those that etcdutl has mean what they mean there.

use std::path::PathBuf;

use crate::cli::exit::Usage;
use crate::cli::snapshot_arg::SnapshotArg;
use crate::cli::target_arg::TargetArg;
use crate::db::data_dir::{DataDir, Replace};
use crate::db::{HashCheck, Member, Membership};
use crate::model::{PeerUrl, Sha256};
use crate::node::LocalEtcd;
use crate::restore::OldRevisions;
use crate::restore::new_cluster::Bump;

pub const DEFAULT_NAME: &str = "default";
pub const DEFAULT_TOKEN: &str = "etcd-cluster";
const MEMBERS: &str = "The new cluster";
const CHECKS: &str = "Checks";

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    #[command(flatten)]
    pub snapshot: SnapshotArg,
    #[command(flatten)]
    pub target: TargetArg,
    /// Keep only the live keys, without their history, so that the database fits etcd's quota
    #[arg(long)]
    pub compact: bool,
    /// The folder that etcd's own --data-dir names [default: the local etcd's]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// The folder that etcd's own --wal-dir names, if it has one
    #[arg(long, value_name = "DIR")]
    pub wal_dir: Option<PathBuf>,
    /// This member's name [default: the local etcd's, or else "default"]
    #[arg(long, help_heading = MEMBERS)]
    pub name: Option<String>,
    /// Every member of the new cluster [default: this one alone]
    #[arg(long, value_name = "NAME=URL,...", value_delimiter = ',', value_parser = peer, help_heading = MEMBERS)]
    pub initial_cluster: Vec<(String, PeerUrl)>,
    #[arg(long, value_name = "URL,...", value_delimiter = ',', help_heading = MEMBERS)]
    #[arg(help = format!("This member's peer URLs [default: its entry in --initial-cluster, the local etcd's, or {}]", PeerUrl::DEFAULT))]
    pub initial_advertise_peer_urls: Vec<PeerUrl>,
    /// The same on every member [default: etcd-cluster]
    #[arg(long, value_name = "TOKEN", help_heading = MEMBERS)]
    pub initial_cluster_token: Option<String>,
    /// Raise the revision by N and mark it compacted, so that watchers resync; 0 keeps the revision
    /// and its history [default: enough billions to pass every known revision; required for several members]
    #[arg(long, value_name = "N", help_heading = MEMBERS)]
    pub bump_revision: Option<u64>,
    /// Accepted as etcdutl takes it; a bump always marks the revision compacted
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true, help_heading = MEMBERS)]
    mark_compacted: Option<bool>,
    /// Take a copied member/snap/db, which has no hash; the structure is still checked
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true, help_heading = CHECKS)]
    skip_hash_check: Option<bool>,
    /// Replace a member that is there, and keep it beside the new one
    #[arg(long)]
    pub replace: bool,
    /// Do nothing if a member is there or no snapshot exists; for one-member clusters
    #[arg(long, conflicts_with_all = ["replace", "dry_run", "as_of"])]
    pub if_empty: bool,
    /// Check the snapshot, and print the command for each member
    #[arg(long)]
    pub dry_run: bool,
    /// Refuse unless the data has this digest, which --dry-run prints in each command
    #[arg(long, value_name = "DIGEST", help_heading = CHECKS)]
    pub expect: Option<Sha256>,
    /// Take a snapshot that is marked suspect, or fails the structure check
    #[arg(long, help_heading = CHECKS)]
    pub allow_suspect: bool,
    /// True if the data directory is the local etcd's because none was given.
    #[arg(skip)]
    pub uses_local_data_dir: bool,
    /// The same for the WAL's folder.
    #[arg(skip)]
    pub uses_local_wal: bool,
}

pub fn peer(text: &str) -> Result<(String, PeerUrl), String> {
    let (name, url) = text
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or("write it as NAME=URL")?;
    Ok((name.trim().to_owned(), url.parse()?))
}

impl Args {
    /// Fills in what the flags leave open from the etcd on this machine, where they agree with it.
    pub fn default_to(&mut self, local: &LocalEtcd) {
        let mut taken = Vec::new();
        if let Some(folder) = local.default_data_dir().filter(|_| self.data_dir.is_none()) {
            self.uses_local_data_dir = true;
            // A dry run is about every member, and need not be able to read this one's folder.
            if !self.dry_run {
                taken.push(format!("--data-dir {}", folder.display()));
                self.data_dir = Some(folder.clone());
            }
        }
        let is_listed = |name: &String| {
            self.initial_cluster.is_empty()
                || self.initial_cluster.iter().any(|(listed, _)| listed == name)
        };
        // A dry run without these flags is about the snapshot's members, not about this one.
        let is_about_this_member = !self.dry_run || self.names_peers();
        let is_local = self.name.is_none() || self.name == local.name;
        if let Some(name) = local
            .name
            .clone()
            .filter(is_listed)
            .filter(|_| self.name.is_none() && is_about_this_member)
        {
            taken.push(format!("--name {name}"));
            self.name = Some(name);
        }
        if is_local && is_about_this_member && !self.names_peers() && !local.peer_urls.is_empty() {
            taken
                .push(format!("--initial-advertise-peer-urls {}", PeerUrl::join(&local.peer_urls)));
            self.initial_advertise_peer_urls.clone_from(&local.peer_urls);
        }
        let is_its_data = self
            .data_dir
            .as_ref()
            .is_some_and(|folder| DataDir::new(folder, None).is_ok_and(|data| local.reads(&data)));
        if let Some(wal) = local.wal_dir.clone().filter(|_| is_its_data && self.wal_dir.is_none()) {
            taken.push(format!("--wal-dir {}", wal.display()));
            (self.wal_dir, self.uses_local_wal) = (Some(wal), true);
        }
        if !taken.is_empty() {
            tracing::info!("taking these from {}: {}", local.source, taken.join(" "));
        }
    }

    pub fn hash(&self) -> HashCheck {
        HashCheck::unless(self.skip_hash_check == Some(true))
    }

    pub fn replace(&self) -> Replace {
        if self.replace { Replace::KeepingTheOld } else { Replace::Never }
    }

    /// The bump to apply, given the `highest` revision that a client may remember.
    pub fn bump(&self, highest: u64) -> Bump {
        self.bump_revision.map_or(Bump::Above(highest), Bump::Exactly)
    }

    pub fn history(&self) -> OldRevisions {
        match self.bump_revision {
            Some(0) if !self.compact => OldRevisions::Keep,
            _ => OldRevisions::for_a_bump(self.compact),
        }
    }

    pub fn check_bump(&self) -> Result<(), Usage> {
        match (self.mark_compacted, self.bump_revision) {
            (Some(true), Some(0)) => {
                Err(Usage("--mark-compacted needs a --bump-revision above 0".to_owned()))
            }
            (Some(false), None | Some(1..)) => Err(Usage(
                "a bump always marks the revision compacted; for neither, give --bump-revision 0"
                    .to_owned(),
            )),
            _ => Ok(()),
        }
    }

    /// Whether the flags say who the members are.
    pub fn names_peers(&self) -> bool {
        !self.initial_cluster.is_empty() || !self.initial_advertise_peer_urls.is_empty()
    }

    pub fn membership(&self, token: &str) -> Result<Membership, Usage> {
        let name = || self.name.as_deref().unwrap_or(DEFAULT_NAME).to_owned();
        let peers = match (&self.initial_cluster[..], &self.initial_advertise_peer_urls[..]) {
            ([], []) => vec![(name(), PeerUrl::trusted(PeerUrl::DEFAULT.to_owned()))],
            ([], urls) => urls.iter().map(|url| (name(), url.clone())).collect(),
            (peers, _) => peers.to_vec(),
        };
        Membership::new(peers, token).map_err(Usage)
    }

    pub fn member(&self, membership: &Membership) -> Result<Member, Usage> {
        let name = self.name.as_deref().unwrap_or(DEFAULT_NAME);
        let member = membership.members().iter().find(|member| member.name == name).ok_or_else(|| {
            Usage(format!(
                "--initial-cluster {} does not hold this member, {name:?}; give --name one of its names",
                membership.initial_cluster()
            ))
        })?;
        let mut advertised = self.initial_advertise_peer_urls.clone();
        advertised.sort();
        if !advertised.is_empty() && advertised != member.peer_urls {
            return Err(Usage(format!(
                "--initial-advertise-peer-urls is {}, but --initial-cluster gives {name} {}; make them agree",
                PeerUrl::join(&advertised),
                PeerUrl::join(&member.peer_urls)
            )));
        }
        Ok(member.clone())
    }
}
