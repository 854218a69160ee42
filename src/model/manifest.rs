//! The small JSON file that says whose a snapshot is, and what it held when it was written.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::versioned::{self, FormatError};
use super::{Origin, SnapshotInfo, SnapshotName, Status};

const VERSION: u64 = 1;

/// The file beside a snapshot that says whose it is and what it holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    version: u64,
    pub name: SnapshotName,
    created_at: Timestamp,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(flatten)]
    pub info: SnapshotInfo,
}

#[derive(Debug, thiserror::Error)]
#[error("its manifest {0}")]
pub struct ManifestError(FormatError);

impl ManifestError {
    pub fn has_newer_format(&self) -> bool {
        matches!(self.0, FormatError::Newer(_))
    }
}

impl Manifest {
    pub const FOLDER: &str = ".manifests";
    /// Far above any real manifest, and small enough to read without thought.
    pub const MAX_SIZE: usize = 1 << 20;

    /// A snapshot with a `suspect_reason` is suspect.
    pub fn new(name: SnapshotName, info: SnapshotInfo, suspect_reason: Option<String>) -> Self {
        Self {
            version: VERSION,
            created_at: name.taken(),
            name,
            status: if suspect_reason.is_some() { Status::Suspect } else { Status::Successful },
            message: suspect_reason,
            info,
        }
    }

    /// Where the manifest of `name` lies, relative to the snapshot's folder.
    pub fn key(name: &SnapshotName) -> String {
        format!("{}/{name}.json", Self::FOLDER)
    }

    /// The snapshot that a manifest describes, by its file's name.
    pub fn subject(file_name: &str) -> Option<SnapshotName> {
        file_name.strip_suffix(".json")?.parse().ok()
    }

    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let mut json = serde_json::to_vec_pretty(self)?;
        json.push(b'\n');
        Ok(json)
    }

    /// Reads the manifest that lies beside `name`, and checks that it is about that file.
    pub fn from_json(json: &[u8], name: &SnapshotName) -> Result<Self, ManifestError> {
        let damaged = |why: &str| ManifestError(FormatError::Damaged(why.to_owned()));
        let manifest: Self =
            versioned::read(json, VERSION, Self::MAX_SIZE).map_err(ManifestError)?;
        let SnapshotInfo {
            job: Some(job),
            node_name: Some(_),
            origin: Origin::Job | Origin::OnDemand | Origin::Adopted,
            size: Some(_),
            sha256: Some(_),
            ..
        } = &manifest.info
        else {
            return Err(damaged("a required field is missing"));
        };
        let node = manifest.info.name_in_series();
        let is_named_so = node.is_some_and(|node| name.is_named_for(job, &node));
        if manifest.name != *name || !is_named_so || !manifest.status.is_intact() {
            return Err(damaged("it does not describe this file"));
        }
        Ok(manifest)
    }
}
