//! What a node says of itself before a restore changes anything.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::members;
use super::plan::Peer;
use crate::db::data_dir::DataDir;
use crate::etcd;
use crate::model::{ClusterName, MemberId, NodeName, PeerUrl};
use crate::node::LocalEtcd;
use crate::node::services::{Services, Tier};
use crate::restore::new_cluster;
use crate::settings::Settings;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Survey {
    pub node_name: NodeName,
    pub cluster_name: Option<ClusterName>,
    pub member: Option<LocalMember>,
    pub services: Services,
    /// Whether it has a user or a certificate with which to log in to etcd.
    pub can_log_in: bool,
    /// Why this node cannot take part.
    pub obstacle: Option<String>,
}

/// The member on a node.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LocalMember {
    /// Where its settings were found.
    pub source: String,
    pub name: String,
    pub peer_urls: Vec<PeerUrl>,
    pub folders: Folders,
    /// `None` if it has no database that can be read.
    pub revision: Option<u64>,
    /// The members in that database.
    pub known: Vec<Peer>,
    /// Their IDs, which every restore changes.
    pub ids: Vec<MemberId>,
    pub liveness: Liveness,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Liveness {
    Silent,
    WithoutQuorum,
    WithQuorum,
}

/// Where a member keeps its data.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folders {
    pub data: PathBuf,
    pub wal: Option<PathBuf>,
}

impl Folders {
    pub fn open(&self) -> anyhow::Result<DataDir> {
        // Naming the usual place says that the WAL is nowhere else, even if it is missing.
        let usual = self.data.join("member/wal");
        DataDir::new(&self.data, Some(self.wal.as_ref().unwrap_or(&usual)))
    }
}

impl Survey {
    /// `names` has members' names by their IDs, for those that the database has none for.
    pub async fn take(settings: &Settings, names: &BTreeMap<String, String>) -> Self {
        let local = crate::node::discover();
        let options = own_member(settings, &local);
        let member = LocalMember::of(&local, &options, names).await;
        let services = async {
            check(&local, member.as_ref())?;
            let manager = local.manager.unwrap_or(crate::node::Manager::Unknown);
            let has_etcd = member.is_some() || local.manager.is_some();
            Services::find(has_etcd.then_some(manager)).await
        };
        let services = services.await;
        Self {
            node_name: settings.node_name.clone(),
            cluster_name: settings.cluster_name.clone(),
            member,
            can_log_in: options.login.is_some() || options.identity.is_some(),
            obstacle: services.as_ref().err().map(|error| format!("{error:#}")),
            services: services.unwrap_or_default(),
        }
    }

    pub fn has_api_server(&self) -> bool {
        self.services.has(Tier::Kubernetes)
    }

    /// Whether it is the node of this member.
    pub fn is(&self, peer: &Peer) -> bool {
        self.member.as_ref().is_some_and(|member| peer.is_at(&member.peer_urls))
    }
}

impl LocalMember {
    async fn of(
        local: &LocalEtcd,
        options: &etcd::Options,
        names: &BTreeMap<String, String>,
    ) -> Option<Self> {
        let folders = Folders { data: local.data_dir.clone()?, wal: local.wal_dir.clone() };
        let data = folders.open().ok();
        let (mut names, mut liveness) = (names.clone(), Liveness::Silent);
        let is_running = data.as_ref().is_some_and(|data| data.is_in_use().unwrap_or(false));
        if is_running && let Ok(member) = etcd::probe(options.endpoints.first()?, options).await {
            names.extend(member.peers().await.names);
            liveness = match member.freshness {
                Ok(_) => Liveness::WithQuorum,
                Err(_) => Liveness::WithoutQuorum,
            };
        }
        let known = data.as_ref().map(DataDir::members).unwrap_or_default();
        Some(Self {
            source: local.source.clone(),
            name: local.name.clone().unwrap_or_else(|| "default".to_owned()),
            peer_urls: match &local.peer_urls[..] {
                [] => vec![PeerUrl::trusted(PeerUrl::DEFAULT.to_owned())],
                urls => urls.to_vec(),
            },
            folders,
            revision: data.as_ref().and_then(DataDir::revision),
            known: members::by_name(new_cluster::peers(&known, &names)),
            ids: known.iter().map(|member| member.id).collect(),
            liveness,
        })
    }

    /// The members that it knows of, itself included.
    pub fn with_itself(&self) -> Vec<Peer> {
        let own = Peer { name: self.name.clone(), peer_urls: self.peer_urls.clone(), host: None };
        self.known.iter().cloned().chain([own]).collect()
    }
}

/// Fails on a setting that would defeat a restore.
fn check(local: &LocalEtcd, member: Option<&LocalMember>) -> anyhow::Result<()> {
    if let Some(file) = local.unreadable.first() {
        anyhow::bail!("cannot tell how etcd runs there, since it cannot read {file}");
    }
    if let Some(warning) = local.other_manifests_warning() {
        anyhow::bail!(warning);
    }
    anyhow::ensure!(
        !local.bootstrap.forces_new_cluster,
        "{} sets force-new-cluster, so this member would drop the others; remove that",
        local.source
    );
    anyhow::ensure!(
        member.is_some() || local.manager != Some(crate::node::Manager::Kubelet),
        "{} does not say where on the host etcd keeps its data",
        local.source
    );
    member.map_or(Ok(()), |member| member.folders.open()?.check_wal())
}

/// How to reach this machine's own member, whichever members the configuration names.
pub fn own_member(settings: &Settings, local: &LocalEtcd) -> etcd::Options {
    let configured = settings.etcd.clone();
    etcd::Options {
        endpoints: local.endpoints.clone(),
        ca_file: configured.ca_file.or_else(|| local.ca_file.clone()),
        server_name: local.server_name.clone().or(configured.server_name),
        identity: configured.identity.or_else(|| local.identity.clone()),
        ..configured
    }
}
