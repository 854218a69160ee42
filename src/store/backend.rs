//! The narrow contract that each kind of store fulfils. `Store` says what each call promises.

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;

use super::BucketRules;
use super::versions::{Depth, Visitor};

/// A file's bytes, as a stream.
pub type Chunks = BoxStream<'static, Result<Bytes, Fault>>;

pub fn one_chunk(bytes: Bytes) -> Chunks {
    futures::stream::iter([Ok(bytes)]).boxed()
}

/// One entry of a store's listing.
#[derive(Debug, Clone)]
pub struct Object {
    pub name: String,
    pub size: u64,
    /// When it was last written, or the Unix epoch if the store does not tell.
    pub modified: Timestamp,
    /// True if its storage class must be retrieved from an archive before it can be read.
    pub is_archived: bool,
}

impl Object {
    pub fn new(name: String, size: u64, modified: Timestamp) -> Self {
        Self { name, size, modified, is_archived: false }
    }

    /// When the store got it, by that store's clock, if it tells.
    pub fn stored_at(&self) -> Option<Timestamp> {
        Some(self.modified).filter(|at| *at > Timestamp::UNIX_EPOCH)
    }
}

/// What lies directly in a folder.
#[derive(Default)]
pub struct Entries {
    pub files: Vec<Object>,
    /// The names of its subfolders.
    pub folders: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    NotFound,
    Denied,
    /// The store's own lock or hold keeps the file from being deleted or replaced.
    Held,
    /// The file must be retrieved from an archive before it can be read.
    Archived,
    /// There is a file of that name, and this call or these credentials may not replace it.
    Exists,
    /// Nothing moved for the store's timeout.
    Stalled,
    /// The bytes handed to `put` turned out to be wrong.
    CorruptSource,
    Other,
}

/// What went wrong in a call to a store. [`super::Error`] adds the store and the operation.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub kind: FaultKind,
    pub detail: String,
}

impl Fault {
    pub fn other(detail: impl Into<String>) -> Self {
        Self { kind: FaultKind::Other, detail: detail.into() }
    }

    pub(super) fn not_found() -> Self {
        Self { kind: FaultKind::NotFound, detail: "it does not exist".to_owned() }
    }

    pub(super) fn no_versions() -> Self {
        Self::other("only an S3 store shows old versions")
    }

    pub fn stalled(detail: impl Into<String>) -> Self {
        Self { kind: FaultKind::Stalled, detail: detail.into() }
    }
}

impl FaultKind {
    /// Whether the store answered, and will not show this one file. It may still show the others.
    pub fn is_unreadable(self) -> bool {
        matches!(self, Self::Denied | Self::Archived)
    }

    /// Whether a write failed only because the file is there already.
    pub fn is_taken(self) -> bool {
        matches!(self, Self::Exists | Self::Held)
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::other(format!("{error:#}"))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => FaultKind::NotFound,
            io::ErrorKind::PermissionDenied => FaultKind::Denied,
            _ => FaultKind::Other,
        };
        Self { kind, detail: error.to_string() }
    }
}

/// The calls that each kind of store implements.
#[async_trait]
pub trait Backend: Send + Sync {
    fn location(&self, key: &str) -> String;

    fn path(&self, _key: &str) -> Option<PathBuf> {
        None
    }

    async fn list(&self, folder: &str) -> Result<Entries, Fault>;
    async fn size(&self, key: &str) -> Result<u64, Fault>;
    async fn get(&self, key: &str) -> Result<Chunks, Fault>;
    async fn put(&self, key: &str, size: u64, chunks: Chunks) -> Result<(), Fault>;
    async fn delete(&self, key: &str) -> Result<(), Fault>;
    async fn clear_leftovers(&self) -> Result<(), Fault>;

    async fn create(&self, key: &str, bytes: Bytes) -> Result<(), Fault> {
        self.put(key, bytes.len() as u64, one_chunk(bytes)).await
    }

    async fn try_multipart(&self, _key: &str, _bytes: Bytes) -> Option<Result<(), Fault>> {
        None
    }

    /// Returns the subfolders.
    async fn histories(
        &self,
        _prefix: &str,
        _depth: Depth,
        _visit: &mut Visitor<'_>,
    ) -> Result<Vec<String>, Fault> {
        Err(Fault::no_versions())
    }

    async fn identity(&self) -> Option<String> {
        None
    }

    async fn rules(&self) -> Option<BucketRules> {
        None
    }

    async fn delete_batch(&self, _keys: &[String]) -> Result<(), Fault> {
        Err(Fault::other("it has no call for that"))
    }
}
