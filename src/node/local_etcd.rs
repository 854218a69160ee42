//! The one description of the local etcd, and what follows from it for a change to its data.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rustls::pki_types::ServerName;

use super::services::Component;
use crate::db::data_dir::{DataDir, InUse};
use crate::etcd;
use crate::model::PeerUrl;

/// The etcd on this machine, as whatever starts it describes it. Paths are as the host sees them.
#[derive(Debug, Clone, PartialEq)]
pub struct LocalEtcd {
    /// Where the settings were found, for messages.
    pub source: String,
    /// One, or for an external etcd all that the API server uses.
    pub endpoints: Vec<etcd::Endpoint>,
    /// A name in the server's certificate, if that lacks the endpoint's.
    pub server_name: Option<ServerName<'static>>,
    pub ca_file: Option<PathBuf>,
    pub identity: Option<etcd::Identity>,
    pub server_cert: Option<PathBuf>,
    pub name: Option<String>,
    pub peer_urls: Vec<PeerUrl>,
    pub data_dir: Option<PathBuf>,
    pub wal_dir: Option<PathBuf>,
    pub bootstrap: Bootstrap,
    /// `None` unless the source is known to be what starts it.
    pub manager: Option<Manager>,
    /// Files other than the usual manifests from which the kubelet would start the control plane.
    pub other_manifests: Vec<(Component, PathBuf)>,
    /// The files that could not be read, each with its error.
    pub unreadable: Vec<String>,
}

/// The settings that decide which cluster a starting etcd becomes a member of.
#[derive(Debug, Clone, PartialEq)]
pub struct Bootstrap {
    /// Each `NAME=URL` of `--initial-cluster`.
    pub initial_cluster: BTreeSet<String>,
    /// Whether `--initial-cluster-state` is `existing`.
    pub joins_existing: bool,
    pub forces_new_cluster: bool,
}

/// What starts and stops the local etcd.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Kubelet,
    /// `etcd.service`.
    Systemd,
    /// Nothing that is known: only its process was found.
    Unknown,
    /// k3s or RKE2, by the name of its service. It manages the data directory itself.
    Rancher(&'static str),
}

impl LocalEtcd {
    /// Whether `data` is the folder that this etcd starts on.
    pub fn reads(&self, data: &DataDir) -> bool {
        self.data_dir.as_ref().is_some_and(|own| data.is_at(own))
    }

    /// The folder that a command may change without being told to. A guess is not good enough.
    pub fn default_data_dir(&self) -> Option<&PathBuf> {
        let is_certain =
            matches!(self.manager, Some(Manager::Kubelet | Manager::Systemd | Manager::Unknown));
        self.data_dir.as_ref().filter(|_| is_certain && self.unreadable.is_empty())
    }

    /// Why this etcd would not start on what is put into `data`, or would start too early.
    pub fn folder_warnings(&self, data: &DataDir) -> Vec<String> {
        let (Some(own), source) = (&self.data_dir, &self.source) else { return Vec::new() };
        let folder = if !self.reads(data) {
            Some(format!(
                "by {source}, this machine's etcd uses {}, so it will not see what is in {}",
                own.display(),
                data.path().display()
            ))
        } else if !data.has_its_wal_at(self.wal_dir.as_deref()) {
            let wal = self.wal_dir.clone().unwrap_or_else(|| own.join("member/wal"));
            Some(format!(
                "by {source}, etcd keeps its WAL in {}, which is not this command's --wal-dir",
                wal.display()
            ))
        } else {
            None
        };
        folder.into_iter().chain(self.other_manifests_warning()).collect()
    }

    pub fn other_manifests_warning(&self) -> Option<String> {
        let starts = |(component, file): &(Component, PathBuf)| {
            format!("{} from {}", component.name(), file.display())
        };
        let all: Vec<_> = self.other_manifests.iter().map(starts).collect();
        (!all.is_empty()).then(|| {
            format!(
                "the kubelet also starts {}, even while the real manifest is away; move that out of its folder, or if it is the real one, give it the usual name",
                all.join(" and ")
            )
        })
    }

    /// Adds how to stop this etcd to an `error` that says it is using `data`.
    pub fn explain_in_use(&self, error: anyhow::Error, data: &DataDir) -> anyhow::Error {
        let how = match self.manager.filter(|_| error.is::<InUse>() && self.reads(data)) {
            Some(Manager::Kubelet) => {
                let own = Some(self.source.clone()).filter(|own| own.starts_with(super::MANIFESTS));
                let others = self.other_manifests.iter().filter(|(it, _)| *it == Component::Etcd);
                let others = others.map(|(_, file)| file.display().to_string());
                match own.into_iter().chain(others).collect::<Vec<_>>().join(" and ") {
                    none if none.is_empty() => {
                        "its manifest is away, so wait for the kubelet to end it".to_owned()
                    }
                    files => format!("move {files} to /etc/kubernetes/stopped"),
                }
            }
            Some(Manager::Systemd) => "run `systemctl stop etcd`".to_owned(),
            Some(Manager::Rancher(service)) => format!("run `systemctl stop {service}`"),
            Some(Manager::Unknown) | None => return error,
        };
        anyhow::anyhow!("{error}: {how}")
    }
}
