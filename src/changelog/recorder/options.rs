//! What the recorder is told by whoever starts it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::archive::Recipients;
use crate::changelog::{self, Listing, Scratch, SegmentName};
use crate::evidence::Evidence;
use crate::model::{ClusterName, NodeName, StoreName};
use crate::sys::Rate;
use crate::{etcd, store};

/// All the settings that the recorder uses.
pub struct Options {
    pub node_name: NodeName,
    pub cluster_name: Option<ClusterName>,
    pub state_dir: PathBuf,
    pub snapshot_dir: PathBuf,
    pub scratch: Scratch,
    pub etcd: etcd::Options,
    pub recipients: Option<Recipients>,
    pub log: changelog::Options,
    /// The remote stores that get the log.
    pub stores: BTreeMap<StoreName, Destination>,
    pub evidence: Evidence,
    pub expiry: Box<dyn Expiry>,
}

/// A remote store that gets the log.
pub struct Destination {
    pub options: store::Options,
    /// False if the bucket's own rules delete old segments instead.
    pub is_pruned: bool,
    pub upload_limit: Option<Rate>,
}

/// Retention, as far as it concerns the log. It needs the snapshots, which the recorder does not know.
#[async_trait::async_trait]
pub trait Expiry: Send + Sync {
    /// The segments of this disk's log, `here`, that `store` no longer needs.
    async fn expired(
        &self,
        store: &StoreName,
        here: &Listing,
    ) -> anyhow::Result<BTreeSet<SegmentName>>;

    /// Deletes what `store` no longer needs of its log, `there`, and returns those segments.
    async fn prune(
        &self,
        store: &StoreName,
        there: &Listing,
        here: &Listing,
    ) -> anyhow::Result<Vec<SegmentName>>;
}
