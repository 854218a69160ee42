//! Valid settings. `config` builds them; nothing that receives them checks them again.

mod files;
mod job;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::files::{read_heartbeat_url, read_metadata_file};
pub use self::job::{BackupOptions, Hooks, Job};
use crate::evidence::{Actor, Evidence};
use crate::lineage::Viewpoint;
use crate::model::{
    ClusterName, Compression, Fingerprint, JobName, NodeName, Origin, Owner, Record, Scope,
    SnapshotInfo, SnapshotName, StoreName,
};
use crate::node::{self, LocalEtcd};
use crate::sys::Rate;
use crate::sys::space::Reserve;
use crate::sys::task::blocking;
use crate::{archive, changelog, etcd, store};

/// All of the configuration, checked and with its defaults filled in.
#[derive(Debug)]
pub struct Settings {
    pub node_name: NodeName,
    pub cluster_name: Option<ClusterName>,
    pub state_dir: PathBuf,
    pub snapshot_dir: PathBuf,
    pub scratch_dir: PathBuf,
    pub min_free_space: Reserve,
    pub compression_threads: archive::Threads,
    pub etcd: etcd::Options,
    /// Looked for even when `endpoints` is set: a restore and `doctor` use it too.
    pub local_etcd: LocalEtcd,
    pub etcd_origin: EtcdOrigin,
    /// The etcd that drills start.
    pub etcd_binary: Option<PathBuf>,
    pub encryption: Option<Encryption>,
    pub metrics: Metrics,
    pub jobs: BTreeMap<JobName, Job>,
    /// The remote stores. `local` is not among them.
    pub stores: BTreeMap<StoreName, Remote>,
    /// Set by `--as-of`, to read the stores as they were then.
    pub as_of: Option<jiff::Timestamp>,
    /// Whom the evidence record names.
    pub actor: Actor,
}

/// Whether etcd's address was configured or discovered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EtcdOrigin {
    Configured,
    Discovered,
}

#[derive(Debug, Clone)]
pub struct Encryption {
    pub recipients: archive::Recipients,
    pub identity_files: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
    pub include_control_plane: bool,
}

impl Encryption {
    /// The files and folders that a snapshot would include now.
    pub fn included(&self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        if self.include_control_plane {
            found = node::control_plane::files(&node::discover());
            found.retain(|file| !self.include.iter().any(|path| file.starts_with(path)));
        }
        [self.include.clone(), found].concat()
    }
}

#[derive(Debug)]
pub struct Metrics {
    pub listen: Option<SocketAddr>,
    pub textfile: Option<PathBuf>,
}

/// The settings of a store other than `local`.
#[derive(Debug)]
pub struct Remote {
    pub options: store::Options,
    /// False if deletion is left to the bucket's own rules.
    pub prune: bool,
    pub upload_limit: Option<Rate>,
}

impl Settings {
    /// The local etcd, if that is where `etcd` came from.
    pub fn discovered(&self) -> Option<&LocalEtcd> {
        (self.etcd_origin == EtcdOrigin::Discovered).then_some(&self.local_etcd)
    }

    pub fn identity_files(&self) -> &[PathBuf] {
        self.encryption.as_ref().map_or(&[], |encryption| &encryption.identity_files)
    }

    /// The private keys in [`Self::identity_files`], read anew.
    pub async fn keys(&self) -> anyhow::Result<Arc<archive::Keys>> {
        let files = self.identity_files().to_vec();
        blocking(move || archive::Keys::load(&[], &files).map(Arc::new)).await
    }

    /// The public keys that new files are encrypted to.
    pub fn recipients(&self) -> Option<&archive::Recipients> {
        self.encryption.as_ref().map(|encryption| &encryption.recipients)
    }

    /// The job that has the change log, and its options. At most one job has it.
    pub fn changelog(&self) -> Option<(&JobName, changelog::Options)> {
        self.jobs.iter().find_map(|(name, job)| Some((name, job.changelog?)))
    }

    /// The change log's options, or the defaults on a host that only reads it.
    pub fn log_options(&self) -> changelog::Options {
        self.changelog().map(|(_, options)| options).unwrap_or_default()
    }

    /// This node, as [`crate::lineage`] needs to know it.
    pub fn viewpoint(&self) -> Viewpoint<'_> {
        let instance = Fingerprint::of(self.state_dir.as_os_str().as_encoded_bytes());
        Viewpoint { node: &self.node_name, cluster: self.cluster_name.as_ref(), instance }
    }

    pub fn remote_names(&self) -> Vec<StoreName> {
        self.stores.keys().cloned().collect()
    }

    /// `local`, then the others.
    pub fn store_names(&self) -> Vec<StoreName> {
        [vec![StoreName::local()], self.remote_names()].concat()
    }

    /// `local`, then the stores that the series `job` is sent to.
    pub fn stores_of(&self, job: &JobName) -> Vec<StoreName> {
        match self.jobs.get(job) {
            Some(job) => [&[StoreName::local()], job.options.stores.as_slice()].concat(),
            None => self.store_names(),
        }
    }

    /// Tells apart the places that one store's name has stood for.
    pub fn place_of(&self, store: &StoreName) -> Option<String> {
        if store.is_local() {
            return Some(store::Options::Folder(self.snapshot_dir.clone()).place());
        }
        self.stores.get(store).map(|remote| remote.options.place())
    }

    /// Whether a copy in `store` would outlast this node's disks.
    pub async fn is_off_node(&self, store: &StoreName) -> bool {
        let Some(remote) = self.stores.get(store) else { return false };
        remote.options.is_apart_from(&self.snapshot_dir).await
    }

    /// How old data of this time may get before something newer is overdue in a remote store.
    pub fn allowed_age(&self, taken: jiff::Timestamp) -> Option<Duration> {
        let of_job = |job: &Job| {
            let store = job.options.stores.first()?;
            let log = job.changelog.map(|log| log.allowed_lag(store));
            job.allowed_age(taken, store).into_iter().chain(log).min()
        };
        self.jobs.values().filter_map(of_job).min()
    }

    pub fn evidence(&self) -> Evidence {
        let local = (StoreName::local(), store::Options::Folder(self.snapshot_dir.clone()));
        let remotes = self.stores.iter().map(|(name, it)| (name.clone(), it.options.clone()));
        Evidence {
            state_dir: self.state_dir.clone(),
            node: self.node_name.clone(),
            cluster: self.cluster_name.clone(),
            actor: self.actor,
            stores: std::iter::once(local).chain(remotes).collect(),
        }
    }

    pub fn may_prune(&self, store: &StoreName) -> bool {
        self.stores.get(store).is_none_or(|remote| remote.prune)
    }

    /// Whether a manifest proves that this node of this cluster made the snapshot.
    pub fn owns(&self, info: &SnapshotInfo) -> bool {
        info.is_of_cluster(self.cluster_name.as_ref())
            && info.node_name.as_ref() == Some(&self.node_name)
    }

    /// Whether the log needs no other snapshot of `job`. One for other recipients will not do, since a
    /// restore of the newest revisions would need the old key as well as the new.
    pub fn is_base_for(
        &self,
        need: &changelog::BaseNeeded,
        copy: &Record,
        job: &JobName,
        now: jiff::Timestamp,
    ) -> bool {
        let recipients = self.recipients().into_iter().flat_map(archive::Recipients::texts);
        self.is_in_series(copy, job)
            && need.is_met_by(copy, now)
            && recipients.collect::<BTreeSet<_>>() == copy.info.recipients.iter().cloned().collect()
    }

    /// Where large segments of the change log are put while they are used.
    pub fn scratch(&self) -> changelog::Scratch {
        changelog::Scratch { folder: self.scratch_dir.clone(), reserve: self.min_free_space }
    }

    pub fn scope_of(&self, job: &JobName) -> Scope {
        self.jobs.get(job).map_or(Scope::Node, |job| job.scope)
    }

    /// What stands for the node in the names of `job`'s snapshots.
    pub fn name_in_series(&self, job: &JobName) -> NodeName {
        match (self.scope_of(job), &self.cluster_name) {
            (Scope::Cluster, Some(cluster)) => cluster.as_node(),
            _ => self.node_name.clone(),
        }
    }

    /// The name of a snapshot of `job` that this node writes, and that was taken `at` this time.
    pub fn snapshot_name(
        &self,
        job: &JobName,
        at: jiff::Timestamp,
        compression: Compression,
    ) -> SnapshotName {
        let name = SnapshotName::new(job, &self.name_in_series(job), at, compression);
        if self.encryption.is_some() { name.encrypted() } else { name }
    }

    /// The fields of a manifest that put a snapshot into this node's series `job`.
    pub fn info_for(&self, job: &JobName, origin: Origin) -> SnapshotInfo {
        SnapshotInfo {
            job: Some(job.clone()),
            node_name: Some(self.node_name.clone()),
            cluster_name: self.cluster_name.clone(),
            scope: self.scope_of(job),
            origin,
            ..SnapshotInfo::default()
        }
    }

    /// Whether this node gives its snapshots such names. Only a manifest says whose this one is.
    pub fn may_have_named(&self, name: &SnapshotName) -> bool {
        name.job_if_node_is(&self.node_name).is_some()
            || self.jobs.keys().any(|job| name.is_named_for(job, &self.name_in_series(job)))
    }

    /// Whether `record` is of this node's series `job`, and so subject to its retention.
    pub fn is_in_series(&self, record: &Record, job: &JobName) -> bool {
        let info = &record.info;
        let is_ours = match info.scope {
            Scope::Node => self.owns(info),
            Scope::Cluster => info.is_of_cluster(self.cluster_name.as_ref()),
        };
        // A job that later takes an on-demand series' name does not get to prune it.
        let predates_job = info.origin == Origin::OnDemand && self.jobs.contains_key(job);
        is_ours
            && record.standing.owner != Owner::OtherCluster
            && record.is_of_job(job)
            && info.scope == self.scope_of(job)
            && !predates_job
    }
}
