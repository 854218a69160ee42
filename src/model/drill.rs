//! The report of one drill, which is stored beside the snapshots and outlives them.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::versioned::{self, FormatError};
use super::{
    ClusterName, ConsistencyCheck, Damage, JobName, NodeName, Scope, SnapshotName, StoreName,
};

const VERSION: u64 = 1;

/// How much of a copy was proved. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Hash,
    Structure,
    Booted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DrillResult {
    #[serde(rename = "passed")]
    Passed,
    /// Nothing was wrong, but there was no etcd or no private key to go further with.
    #[serde(rename = "not booted")]
    NotBooted,
    #[serde(rename = "failed")]
    Failed,
}

/// The stored report of one drill.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrillReport {
    version: u64,
    pub result: DrillResult,
    pub started_at: Timestamp,
    pub drilled_on: NodeName,
    #[serde(flatten)]
    pub details: DrillDetails,
}

/// Whatever is not known is left out.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DrillDetails {
    pub level: Option<Level>,
    pub message: Option<String>,
    /// The copy itself is at fault.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub damaged: bool,
    /// A name or a path.
    pub snapshot: Option<String>,
    pub store: Option<StoreName>,
    pub location: Option<String>,
    pub job: Option<JobName>,
    /// The node that took the snapshot.
    pub node_name: Option<NodeName>,
    pub scope: Scope,
    /// The snapshot was imported, so the drill shows nothing about the cluster's own backups.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
    pub cluster_name: Option<ClusterName>,
    pub download_seconds: Option<f64>,
    pub restore_seconds: Option<f64>,
    pub boot_seconds: Option<f64>,
    pub revision: Option<u64>,
    pub keys: Option<u64>,
    pub hash_kv: Option<u32>,
    pub users: Option<usize>,
    pub etcd_binary: Option<String>,
    pub etcd_version: Option<String>,
    /// The consistency check of the change log that leads up to the snapshot.
    #[serde(rename = "proof")]
    pub log_check: Option<ConsistencyCheck>,
}

impl DrillDetails {
    pub fn name(&self) -> Option<SnapshotName> {
        self.snapshot.as_ref()?.parse().ok()
    }

    /// What was drilled, such as "NAME in store offsite".
    pub fn subject(&self) -> String {
        let store = self.store.as_ref().map(|store| format!("in store {store}"));
        self.snapshot.iter().cloned().chain(store).collect::<Vec<_>>().join(" ")
    }

    /// Whether this drill got past the level at which the `failed` one stopped.
    pub fn gets_past(&self, failed: &Self) -> bool {
        self.level > failed.level || self.level == Some(Level::Booted)
    }

    pub fn damage(&self) -> Option<Damage> {
        let is_hash_right = self.level >= Some(Level::Hash);
        self.damaged.then_some(if is_hash_right { Damage::Structure } else { Damage::Bytes })
    }
}

impl DrillReport {
    pub const FOLDER: &str = ".drills";
    pub const MAX_SIZE: usize = 64 << 10;

    pub fn new(
        result: DrillResult,
        started_at: Timestamp,
        drilled_on: NodeName,
        details: DrillDetails,
    ) -> Self {
        Self { version: VERSION, result, started_at, drilled_on, details }
    }

    /// Whether it shows that the cluster's own backups restore.
    pub fn is_good(&self) -> bool {
        self.result == DrillResult::Passed && !self.details.imported
    }

    pub fn key(&self) -> String {
        format!("{}/{}-{}.json", Self::FOLDER, self.started_at.as_millisecond(), self.drilled_on)
    }

    /// When the drill began and on which node, by the name of its file in [`Self::FOLDER`].
    pub fn parse_name(file_name: &str) -> Option<(Timestamp, &str)> {
        let (milliseconds, node) = file_name.strip_suffix(".json")?.split_once('-')?;
        Some((Timestamp::from_millisecond(milliseconds.parse().ok()?).ok()?, node))
    }

    pub fn from_json(json: &[u8]) -> Result<Self, FormatError> {
        versioned::read(json, VERSION, Self::MAX_SIZE)
    }

    pub fn to_json(&self) -> Vec<u8> {
        format!("{:#}\n", serde_json::json!(self)).into_bytes()
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hash => "hash",
            Self::Structure => "structure",
            Self::Booted => "booted",
        })
    }
}

impl fmt::Display for DrillResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::NotBooted => "not booted",
            Self::Failed => "failed",
        })
    }
}

/// One line that stands alone.
impl fmt::Display for DrillReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &self.details;
        let time = details.restore_seconds.map(|seconds| format!(" in {seconds:.1}s"));
        let proved = details.level.map(|level| match level {
            Level::Hash => "its hash is right".to_owned(),
            Level::Structure => "its hash and structure are right".to_owned(),
            Level::Booted => {
                format!("restored{}, and etcd started on it", time.unwrap_or_default())
            }
        });
        let findings: Vec<_> = proved.into_iter().chain(details.message.clone()).collect();
        let mut parts =
            vec![format!("drill {}", self.result), details.subject(), findings.join("; ")];
        parts.retain(|part| !part.is_empty());
        f.write_str(&crate::sys::text::one_line(&parts.join(": ")))
    }
}
