//! The narrow contract that each kind of store fulfils. `Store` says what each call promises.

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use jiff::Timestamp;

/// A file's bytes, as a stream.
pub type Chunks = BoxStream<'static, Result<Bytes, Fault>>;

/// One entry of a store's listing.
#[derive(Debug, Clone)]
pub struct Object {
    pub name: String,
    pub size: u64,
    /// When it was last written, or the Unix epoch if the store does not tell.
    pub modified: Timestamp,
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

    pub fn stalled(detail: impl Into<String>) -> Self {
        Self { kind: FaultKind::Stalled, detail: detail.into() }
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

    async fn delete_batch(&self, _keys: &[String]) -> Result<(), Fault> {
        Err(Fault::other("it has no call for that"))
    }
}
