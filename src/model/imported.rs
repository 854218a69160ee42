//! What the manifest of an imported snapshot says of its original.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Sha256;

/// The `imported` field of a manifest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Imported {
    /// The original's path.
    pub from: String,
    pub dated_by: DatedBy,
    /// The original's time. The snapshot's name has a later one if that second was taken.
    pub date: Option<Timestamp>,
    /// It is here, and not the manifest's own, since nothing says which history it counts in.
    pub revision: u64,
    /// The digest of the unpacked original, which is the same in any wrapper.
    pub contents_sha256: Sha256,
}

/// Where the time in an imported snapshot's name comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DatedBy {
    Name,
    FileTime,
}

impl fmt::Display for DatedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Name => "its name",
            Self::FileTime => "its file's time",
        })
    }
}
