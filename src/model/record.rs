//! What is known about one copy of a snapshot.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Clock, ClusterName, HashKv, Imported, JobName, Manifest, NodeName, Provenance, SnapshotName,
    Standing, StoreName,
};

/// The operator's labels on a snapshot.
pub type Metadata = BTreeMap<String, String>;

/// Every record in the index repeats its metadata. Three sources of this size still fit a manifest.
const MAX_METADATA_SIZE: usize = 64 << 10;

pub fn check_metadata(metadata: &Metadata) -> Result<(), String> {
    if serde_json::to_vec(metadata).is_ok_and(|json| json.len() <= MAX_METADATA_SIZE) {
        return Ok(());
    }
    Err(format!("metadata may take at most {}", crate::sys::text::bytes(MAX_METADATA_SIZE as u64)))
}

/// The state of one copy, or of a run that made none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Successful,
    /// The run gave no file.
    Failed,
    /// The upload to this store is pending.
    Pending,
    /// The hash is right, but the structure check failed or the member had no quorum.
    Suspect,
    /// The copy has changed since it was written.
    Damaged,
}

impl Status {
    pub fn has_file(self) -> bool {
        !matches!(self, Self::Failed | Self::Pending)
    }

    /// Whether the copy is there, and still as it was written.
    pub fn is_intact(self) -> bool {
        matches!(self, Self::Successful | Self::Suspect)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Successful => "successful",
            Self::Failed => "failed",
            Self::Pending => "pending",
            Self::Suspect => "suspect",
            Self::Damaged => "damaged",
        })
    }
}

/// What is wrong with a damaged copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Damage {
    /// It did not read back as it was written.
    Bytes,
    /// Its hash is right, so only opening it can show that it is good after all.
    Structure,
}

/// What made a snapshot, as its manifest says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// The file has no usable manifest, so its job and node are only guessed from its name.
    #[default]
    #[serde(skip)]
    NoManifest,
    Job,
    OnDemand,
    Adopted,
}

/// Whose series a snapshot is part of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Node,
    /// All nodes share one, and take turns.
    Cluster,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sha256(#[serde(with = "hex")] [u8; 32]);

impl Sha256 {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn prefix(&self) -> [u8; 8] {
        std::array::from_fn(|byte| self.0[byte])
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self(<sha2::Sha256 as sha2::Digest>::digest(bytes).into())
    }
}

impl From<sha2::Sha256> for Sha256 {
    fn from(hasher: sha2::Sha256) -> Self {
        Self(sha2::Digest::finalize(hasher).into())
    }
}

impl std::str::FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "a digest has 64 hexadecimal digits")
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

/// The encrypted tar of other files that lies beside a snapshot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Included {
    pub size: u64,
    pub sha256: Sha256,
    /// Why some files are not in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
}

impl Included {
    pub const FOLDER: &str = ".included";

    pub fn key(name: &SnapshotName) -> String {
        format!("{}/{name}.tar.age", Self::FOLDER)
    }
}

/// What a manifest says and a record repeats. Whatever is not known is left out.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SnapshotInfo {
    pub job: Option<JobName>,
    pub node_name: Option<NodeName>,
    pub cluster_name: Option<ClusterName>,
    #[serde(skip_serializing_if = "is_default")]
    pub scope: Scope,
    /// When the next slot begins, for a scheduled run in cluster scope.
    pub slot_end: Option<Timestamp>,
    /// True if it was taken outside the schedule, for the change log to start from.
    #[serde(skip_serializing_if = "is_default")]
    pub for_log: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Origin,
    /// The size of the stored file.
    pub size: Option<u64>,
    /// The hash of the stored file.
    pub sha256: Option<Sha256>,
    /// The size of the unpacked snapshot, without etcd's trailing hash.
    pub database_size: Option<u64>,
    /// The size at which its member would have refused writes.
    pub quota: Option<u64>,
    pub revision: Option<u64>,
    /// The live cluster's at that revision, if a change log is to be checked against it.
    pub hash_kv: Option<HashKv>,
    /// Finer than the time in its name, to tell which of a change log's timelines it is on.
    pub started_at: Option<Timestamp>,
    /// Live keys as the snapshot began, without Kubernetes's events and our own.
    pub keys: Option<u64>,
    /// Since the snapshot of this time, no run of its series has found most keys gone.
    pub steady_since: Option<Timestamp>,
    /// The times of snapshots in its series that were taken before it, though they are dated later.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taken_after: Vec<Timestamp>,
    pub etcd_version: Option<String>,
    /// etcd's own, in hexadecimal. A restore with another token changes it.
    pub cluster_id: Option<String>,
    /// Which history it is on. The first release's manifests, and those of adopted files, lack this.
    pub history: Option<Provenance>,
    /// The node's clocks as the snapshot began.
    pub clock: Option<Clock>,
    /// The members' names by hexadecimal ID. etcd 3.5's database lacks those that were added later.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub member_names: BTreeMap<String, String>,
    /// The public keys that it is encrypted to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
    pub included: Option<Included>,
    /// Set if another tool took it. It is then on no history, and shows nothing about the present.
    pub imported: Option<Imported>,
    #[serde(skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
}

impl SnapshotInfo {
    /// Whether a later state with so many members, and this revision, must have started empty. A
    /// restore raises the revision, and removing members keeps it. Only a fresh start lowers both.
    pub fn is_followed_by_a_fresh_start(&self, members: usize, revision: Option<u64>) -> bool {
        members < self.member_names.len() && revision < self.revision
    }

    /// What stands for the node in the snapshot's name.
    pub fn name_in_series(&self) -> Option<NodeName> {
        match self.scope {
            Scope::Node => self.node_name.clone(),
            Scope::Cluster => self.cluster_name.as_ref().map(ClusterName::as_node),
        }
    }

    /// The cluster that the manifest names, if that is not `ours`.
    pub fn other_cluster(&self, ours: Option<&ClusterName>) -> Option<&ClusterName> {
        self.cluster_name.as_ref().filter(|theirs| Some(*theirs) != ours)
    }

    /// Whether a manifest proves that this belongs to `cluster`.
    pub fn is_of_cluster(&self, cluster: Option<&ClusterName>) -> bool {
        self.origin != Origin::NoManifest && self.other_cluster(cluster).is_none()
    }
}

/// One copy of a snapshot in one store, as the index knows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub name: SnapshotName,
    pub store: StoreName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    created_at: Timestamp,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    compressed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// Why the store would not let retention delete it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    /// True if the file or its manifest must be retrieved from an archive before it can be read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub archived: bool,
    /// What the store said, if it would not show the manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    #[serde(flatten)]
    pub info: SnapshotInfo,
    #[serde(skip)]
    pub standing: Standing,
    /// When a remote store got it, by that store's clock.
    #[serde(skip)]
    pub stored_at: Option<Timestamp>,
}

impl Record {
    pub fn new(name: SnapshotName, store: StoreName, status: Status, info: SnapshotInfo) -> Self {
        Self {
            created_at: name.taken(),
            compressed: name.is_compressed(),
            name,
            store,
            location: None,
            status,
            message: None,
            pinned: false,
            held: None,
            archived: false,
            unreadable: None,
            info,
            standing: Standing::default(),
            stored_at: None,
        }
    }

    /// Sorts snapshots from oldest to newest: by descent, then by revision. A date only breaks ties.
    pub fn order(&self) -> (usize, u64, u64, impl Ord) {
        let position = self.info.history.as_ref().map(|history| history.position.revision);
        let revision = self.info.revision.or(position).unwrap_or(0);
        (self.standing.rank, revision, self.sequence(), (self.order_by_date(), &self.name))
    }

    /// Its time in seconds, and for an import its revision, since files that were copied together
    /// have the same time.
    pub fn order_by_date(&self) -> (i64, u64) {
        let imported = self.info.imported.as_ref();
        let date = imported.and_then(|it| it.date).unwrap_or(self.name.taken());
        (date.as_second(), imported.map_or(0, |it| it.revision))
    }

    /// Its revision, even if it was imported, and so is on no known history.
    pub fn stated_revision(&self) -> Option<u64> {
        self.info.revision.or(self.info.imported.as_ref().map(|imported| imported.revision))
    }

    /// See [`Provenance::sequence`]; 0 without one.
    pub fn sequence(&self) -> u64 {
        self.info.history.as_ref().map_or(0, |history| history.sequence)
    }

    /// Whether it is the later one, by what their runs wrote down, or failing that by their names.
    pub fn was_taken_after(&self, other: &Self) -> bool {
        match self.info.history.as_ref().zip(other.info.history.as_ref()) {
            Some((own, theirs)) => own.sequence > theirs.sequence,
            None => self.name.taken() > other.name.taken(),
        }
    }

    /// When it began, as exactly as is known, by its node's clock.
    pub fn started(&self) -> Timestamp {
        self.info.started_at.unwrap_or(self.name.taken())
    }

    /// Whether both are the same file. Two nodes can give different snapshots one name.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.name == other.name && self.info.sha256 == other.info.sha256
    }

    pub fn from_manifest(manifest: Manifest, store: StoreName, location: String) -> Self {
        let mut record = Self::new(manifest.name, store, manifest.status, manifest.info);
        record.location = Some(location);
        record.message = manifest.message;
        record
    }

    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.message = Some(message.into());
        self
    }

    /// Whether it is good, and shows that backups were being taken at its time.
    pub fn is_a_good_run(&self) -> bool {
        self.status == Status::Successful && self.info.imported.is_none()
    }

    pub fn is_of_job(&self, job: &JobName) -> bool {
        self.info.job.as_ref() == Some(job)
    }

    pub fn is_of_node(&self, node: &NodeName) -> bool {
        self.info.node_name.as_ref() == Some(node)
    }
}
