//! Valid settings. `config` builds them; nothing that receives them checks them again.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::model::{
    ClusterName, Compression, Facts, JobName, Metadata, NodeName, Origin, Record, StoreName,
};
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
    pub etcd: etcd::Options,
    pub jobs: BTreeMap<JobName, Job>,
    /// Without `local`.
    pub stores: BTreeMap<StoreName, Remote>,
}

#[derive(Debug, Clone)]
pub struct Job {
    pub schedule: Schedule,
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
}

#[derive(Debug)]
pub struct Remote {
    pub options: store::Options,
    /// If not, deletion is left to the bucket's own rules.
    pub prune: bool,
}

impl Recipe {
    pub fn new(stores: Vec<StoreName>) -> Self {
        Self {
            timeout: Duration::from_mins(10),
            archive: archive::Options::new(Compression::Zip),
            stores,
            metadata: Metadata::new(),
            metadata_file: None,
        }
    }
}

impl Job {
    pub fn keep_in(&self, store: &StoreName) -> Keep {
        if store.is_local() { self.keep } else { self.remote_keep }
    }
}

impl Settings {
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

    /// Whether `record` is of this node's series `job`, and so subject to its retention.
    pub fn is_in_series(&self, record: &Record, job: &JobName) -> bool {
        // A job that later takes an on-demand series' name does not get to prune it.
        let predates_job =
            record.facts.origin == Some(Origin::OnDemand) && self.jobs.contains_key(job);
        self.owns(&record.facts) && record.is_of_job(job) && !predates_job
    }
}
