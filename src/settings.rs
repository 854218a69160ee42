//! Valid settings. `config` builds them; nothing that receives them checks them again.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    ClusterName, Compression, Facts, JobName, Metadata, NodeName, Origin, PeerUrl, Rate, Record,
    Scope, Secret, SnapshotName, StoreName,
};
use crate::program::Program;
use crate::retention::Keep;
use crate::schedule::Schedule;
use crate::space::Reserve;
use crate::{archive, etcd, store};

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
    /// For drills.
    pub etcd_binary: Option<PathBuf>,
    pub encryption: Option<Encryption>,
    pub metrics: Metrics,
    pub jobs: BTreeMap<JobName, Job>,
    /// Without `local`.
    pub stores: BTreeMap<StoreName, Remote>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EtcdOrigin {
    Configured,
    Discovered,
}

/// The etcd on this machine, as the files that start it describe it.
#[derive(Debug, Clone, PartialEq)]
pub struct LocalEtcd {
    pub source: String,
    pub endpoint: etcd::Endpoint,
    pub ca_file: Option<PathBuf>,
    pub identity: Option<etcd::Identity>,
    pub server_cert: Option<PathBuf>,
    pub name: Option<String>,
    pub peer_urls: Vec<PeerUrl>,
    pub data_dir: Option<PathBuf>,
    pub wal_dir: Option<PathBuf>,
    /// Files that might have said more, each with why it did not.
    pub unreadable: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Encryption {
    pub recipients: archive::Recipients,
    pub identity_files: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Metrics {
    pub listen: Option<SocketAddr>,
    pub textfile: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Job {
    pub schedule: Schedule,
    pub drill_schedule: Option<Schedule>,
    pub scope: Scope,
    pub recipe: Recipe,
    pub keep: Keep,
    pub remote_keep: Keep,
}

/// How one snapshot is taken, and where it goes.
#[derive(Debug, Clone)]
pub struct Recipe {
    /// For reading the snapshot from etcd.
    pub timeout: Duration,
    pub archive: archive::Options,
    pub stores: Vec<StoreName>,
    pub metadata: Metadata,
    pub metadata_file: Option<PathBuf>,
    pub hooks: Hooks,
}

#[derive(Debug, Clone)]
pub struct Hooks {
    pub before: Option<Program>,
    pub on_success: Option<Program>,
    pub on_failure: Option<Program>,
    /// For each of them.
    pub timeout: Duration,
    pub heartbeat_url: Option<Secret>,
}

#[derive(Debug)]
pub struct Remote {
    pub options: store::Options,
    /// If not, deletion is left to the bucket's own rules.
    pub prune: bool,
    pub upload_limit: Option<Rate>,
}

impl Recipe {
    pub fn new(stores: Vec<StoreName>) -> Self {
        Self {
            timeout: Duration::from_mins(10),
            archive: archive::Options::new(Compression::Zip),
            stores,
            metadata: Metadata::new(),
            metadata_file: None,
            hooks: Hooks {
                before: None,
                on_success: None,
                on_failure: None,
                timeout: Duration::from_mins(1),
                heartbeat_url: None,
            },
        }
    }
}

impl Job {
    /// With less history than this, a mistake is rarely noticed while a snapshot from before it exists.
    const SHORT_HISTORY: Duration = Duration::from_hours(1);
    /// Enough to see every burst in a day of minutes.
    const SLOTS_EXAMINED: usize = 1500;

    /// Of the place that keeps most.
    pub fn deepest_keep(&self) -> &Keep {
        let depth = |keep: &Keep| match keep {
            Keep::All => (Duration::MAX, usize::MAX),
            Keep::Rules(rules) => (rules.span(), rules.last()),
        };
        let remote = if self.recipe.stores.is_empty() { &self.keep } else { &self.remote_keep };
        std::cmp::max_by_key(remote, &self.keep, |keep| depth(keep))
    }

    /// How far back its history reaches at least, once it has run for long enough.
    pub fn reach(&self, now: Timestamp) -> Option<Duration> {
        let Keep::Rules(rules) = self.deepest_keep() else { return None };
        let slots: Vec<_> = self.schedule.slots_after(now).take(Self::SLOTS_EXAMINED).collect();
        let lifetimes = slots.iter().zip(slots.iter().skip(rules.last().max(1)));
        let shortest = lifetimes.map(|(born, pruned)| born.duration_until(*pruned).unsigned_abs());
        Some(shortest.min()?.max(rules.span()))
    }

    /// About how many snapshots the disk comes to hold, or 0 if there is no bound.
    pub fn files_kept(&self, now: Timestamp) -> usize {
        let Keep::Rules(rules) = &self.keep else { return 0 };
        let gap = self.schedule.next_slot(now).map(|slot| self.schedule.gap_after(slot).as_secs());
        let within =
            rules.within().zip(gap).and_then(|(span, gap)| span.as_secs().checked_div(gap));
        self.keep
            .count()
            .saturating_add(within.and_then(|count| count.try_into().ok()).unwrap_or(0))
    }

    /// `* */5 * * *` looks like "every five hours", and fires sixty times in one of them.
    pub fn has_short_history(&self, now: Timestamp) -> bool {
        self.reach(now).is_some_and(|reach| reach < Self::SHORT_HISTORY)
    }

    pub fn keep_in(&self, store: &StoreName) -> &Keep {
        if store.is_local() { &self.keep } else { &self.remote_keep }
    }
}

impl Settings {
    /// The local etcd, if that is where `etcd` came from.
    pub fn discovered(&self) -> Option<&LocalEtcd> {
        (self.etcd_origin == EtcdOrigin::Discovered).then_some(&self.local_etcd)
    }

    pub fn identity_files(&self) -> &[PathBuf] {
        self.encryption.as_ref().map_or(&[], |encryption| &encryption.identity_files)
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
            Some(job) => [&[StoreName::local()], job.recipe.stores.as_slice()].concat(),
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

    pub fn may_prune(&self, store: &StoreName) -> bool {
        self.stores.get(store).is_none_or(|remote| remote.prune)
    }

    /// Whether a manifest proves that this node of this cluster made the snapshot.
    pub fn owns(&self, facts: &Facts) -> bool {
        facts.is_of_cluster(self.cluster_name.as_ref())
            && facts.node_name.as_ref() == Some(&self.node_name)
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

    /// Whether this node gives its snapshots such names. Only a manifest says whose this one is.
    pub fn may_have_named(&self, name: &SnapshotName) -> bool {
        name.job_if_node_is(&self.node_name).is_some()
            || self.jobs.keys().any(|job| name.is_named_for(job, &self.name_in_series(job)))
    }

    /// Whether `record` is of this node's series `job`, and so subject to its retention.
    pub fn is_in_series(&self, record: &Record, job: &JobName) -> bool {
        let facts = &record.facts;
        let is_ours = match facts.scope {
            Scope::Node => self.owns(facts),
            Scope::Cluster => facts.is_of_cluster(self.cluster_name.as_ref()),
        };
        // A job that later takes an on-demand series' name does not get to prune it.
        let predates_job = facts.origin == Some(Origin::OnDemand) && self.jobs.contains_key(job);
        is_ours && record.is_of_job(job) && facts.scope == self.scope_of(job) && !predates_job
    }
}
