//! Moves named bytes to and from a folder, a bucket or a program. It knows nothing of snapshots.

mod backend;
pub mod cloud;
pub mod command;
pub mod dir;
mod folder;
mod options;
mod rules;
mod subfolder;
mod versions;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use jiff::Timestamp;
use tokio::time::Instant;
use tracing::debug;

use self::backend::{Backend, one_chunk};
pub use self::backend::{Chunks, Entries, Fault, FaultKind, Object};
pub use self::options::Options;
pub use self::rules::{BucketRules, LifecycleAction, LifecycleRule};
use self::versions::Visitor;
pub use self::versions::{Depth, FileHistory};
use crate::model::StoreName;
use crate::sys::{Rate, text};

const DELETES_AT_ONCE: usize = 8;

/// A failed call to a store, with the store's name and what was tried.
#[derive(Debug, Clone, thiserror::Error)]
#[error("store {store}: cannot {operation}: {}", fault.detail)]
pub struct Error {
    pub store: StoreName,
    operation: String,
    pub fault: Fault,
}

impl Error {
    pub fn new(store: StoreName, operation: String, fault: Fault) -> Self {
        Self { store, operation, fault }
    }
}

/// One store, for the length of one run or command. Opening it again re-reads its credentials.
pub struct Store {
    name: StoreName,
    backend: Arc<dyn Backend>,
    /// The first timeout. Later calls fail with it at once, so a dead store costs a run only one.
    stalled: OnceLock<Fault>,
}

impl Store {
    /// Fewer files are deleted one by one, since a batch may cost requests of its own.
    pub const MIN_BATCH: usize = 16;
    /// The most that S3 deletes with one request.
    pub const MAX_BATCH: usize = 1000;

    /// Sets a store up, without I/O. Unfinished uploads are noted in `journal_dir`.
    pub fn open(name: StoreName, options: &Options, journal_dir: &Path) -> Self {
        let journal_dir = journal_dir.join(name.to_string());
        let backend: Arc<dyn Backend> = match options {
            Options::Folder(path) => Arc::new(folder::Folder { root: path.clone() }),
            Options::Cloud(options) => Arc::new(cloud::Cloud::new(options, journal_dir)),
            Options::Dir(options) => Arc::new(dir::Dir::new(options, &journal_dir)),
            Options::Command(options) => Arc::new(command::Command::new(options, name.clone())),
        };
        Self { name, backend, stalled: OnceLock::new() }
    }

    /// The store as it was at `time`, for reading. One that cannot keep versions is empty.
    pub fn open_as_of(name: StoreName, options: &Options, time: Timestamp) -> Self {
        let bucket = options.cloud().filter(|_| options.may_keep_versions());
        Self { name, backend: Arc::new(cloud::Past::new(bucket, time)), stalled: OnceLock::new() }
    }

    /// One of its folders as a store of its own, for reading. A timeout there stays there.
    pub fn subfolder(&self, folder: &str) -> Self {
        let (whole, folder) = (Arc::clone(&self.backend), folder.to_owned());
        let backend = Arc::new(subfolder::Subfolder { whole, folder });
        Self { name: self.name.clone(), backend, stalled: OnceLock::new() }
    }

    pub fn name(&self) -> &StoreName {
        &self.name
    }

    /// The URL of `key`, for people and other tools.
    pub fn location(&self, key: &str) -> String {
        self.backend.location(key)
    }

    /// The file itself, if the store is on this machine.
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.backend.path(key)
    }

    /// Every file directly in `folder`, or an error: never a part of them.
    pub async fn list(&self, folder: &str) -> Result<Vec<Object>, Error> {
        Ok(self.entries(folder).await?.files)
    }

    /// Like [`Self::list`], with the subfolders.
    pub async fn entries(&self, folder: &str) -> Result<Entries, Error> {
        self.attempt("list", &self.location(folder), self.backend.list(folder)).await
    }

    /// Shows `visit` the past of each file that the store has or had.
    pub async fn histories(&self, depth: Depth, visit: &mut Visitor<'_>) -> Result<(), Error> {
        let list = self.backend.histories("", depth, visit);
        self.attempt("list the versions in", &self.location(""), list).await.map(drop)
    }

    /// The size of a file, or `None` if it does not exist.
    pub async fn size(&self, key: &str) -> Result<Option<u64>, Error> {
        self.attempt("look up", key, async { not_found_is_none(self.backend.size(key).await) })
            .await
    }

    pub async fn get(&self, key: &str) -> Result<Chunks, Error> {
        self.attempt("read", key, self.backend.get(key)).await
    }

    /// Reads a small file, if it exists. Reading stops once it has passed `limit` bytes.
    pub async fn read(&self, key: &str, limit: usize) -> Result<Option<Vec<u8>>, Error> {
        let read = async {
            let (mut chunks, mut bytes) = (self.backend.get(key).await?, Vec::new());
            while bytes.len() <= limit
                && let Some(chunk) = chunks.try_next().await?
            {
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        };
        self.attempt("read", key, async { not_found_is_none(read.await) }).await
    }

    /// Uploads a file. It appears whole, after `chunks` has ended without an error, or not at all.
    pub async fn put(&self, key: &str, size: u64, chunks: Chunks) -> Result<(), Error> {
        self.attempt("upload", key, self.backend.put(key, size, chunks)).await
    }

    pub async fn write(&self, key: &str, bytes: Vec<u8>) -> Result<(), Error> {
        let size = bytes.len() as u64;
        self.attempt("write", key, self.backend.put(key, size, one_chunk(bytes.into()))).await
    }

    /// Writes a small file, unless the store has it in a size that `is_whole`. A store with locks
    /// would refuse it a second time. Only for a name that always has the same contents.
    pub async fn provide(
        &self,
        key: &str,
        bytes: Vec<u8>,
        is_whole: impl FnOnce(u64) -> bool,
    ) -> Result<(), Error> {
        let size = self.size(key).await;
        if size.as_ref().is_ok_and(|size| size.is_some_and(is_whole)) {
            return Ok(());
        }
        match self.write(key, bytes).await {
            // Put-only keys cannot ask, so only this refusal tells them that it is there.
            Err(error) if size.is_err() && error.fault.kind.is_taken() => Ok(()),
            result => result,
        }
    }

    /// Like [`Self::write`], but fails as `Exists` instead of replacing a file, where the store can.
    pub async fn create(&self, key: &str, bytes: Vec<u8>) -> Result<(), Error> {
        self.attempt("write", key, self.backend.create(key, bytes.into())).await
    }

    /// Writes a small file with the calls that a large one needs, if the store has others for that.
    pub async fn try_multipart(&self, key: &str, bytes: Vec<u8>) -> Option<Result<(), Error>> {
        let result = self.backend.try_multipart(key, bytes.into()).await?;
        Some(result.map_err(|fault| self.error("upload", key, fault)))
    }

    /// Where a cloud's credentials come from, without any secret.
    pub async fn identity(&self) -> Option<String> {
        self.backend.identity().await
    }

    /// The bucket's own settings, for the kinds of store whose settings we can ask for.
    pub async fn rules(&self) -> Option<BucketRules> {
        self.backend.rules().await
    }

    /// Deletes a file. One that is already gone counts as deleted; a locked one fails as `Held`.
    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        let delete = async { not_found_is_none(self.backend.delete(key).await).map(drop) };
        self.attempt("delete", key, delete).await
    }

    /// Deletes up to [`Self::MAX_BATCH`] files together, if the store can and that is worth it. If
    /// this returns false, any of them may be left, and [`Self::delete`] shows why.
    pub async fn delete_batch(&self, keys: &[String]) -> bool {
        if keys.len() < Self::MIN_BATCH {
            return false;
        }
        let result = self.attempt("delete", "a batch", self.backend.delete_batch(keys)).await;
        result.inspect_err(|error| debug!("{error}; deleting one file at a time")).is_ok()
    }

    /// Deletes files roughly in order, and stops at the first that is refused.
    pub async fn delete_all(&self, keys: &[String]) -> Result<(), Error> {
        for batch in keys.chunks(Self::MAX_BATCH) {
            if !self.delete_batch(batch).await {
                let deletes: Vec<_> = batch.iter().map(|key| self.delete(key)).collect();
                let deletes = futures::stream::iter(deletes).buffered(DELETES_AT_ONCE);
                deletes.boxed().try_collect::<()>().await?;
            }
        }
        Ok(())
    }

    /// Clears away what unfinished puts left. No put to this store may be under way.
    pub async fn clear_leftovers(&self) -> Result<(), Error> {
        self.attempt("clear", "unfinished uploads", self.backend.clear_leftovers()).await
    }

    /// Fails unless `calls` to this store end by the `deadline`.
    pub async fn within<T>(
        &self,
        deadline: Duration,
        verb: &str,
        calls: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::time::timeout(deadline, calls).await.unwrap_or_else(|_| {
            let detail = format!("it did not answer within {}", text::duration(deadline));
            Err(self.error(verb, &self.location(""), Fault::stalled(detail)))
        })
    }

    /// Treats the store as stalled from now on.
    pub fn give_up(&self, detail: String) -> Fault {
        self.stalled.get_or_init(|| Fault::stalled(detail)).clone()
    }

    /// An error that reads "store NAME: cannot `verb` `subject`".
    pub fn error(&self, verb: &str, subject: &str, fault: Fault) -> Error {
        Error::new(self.name.clone(), format!("{verb} {subject}"), fault)
    }

    async fn attempt<T>(
        &self,
        verb: &str,
        subject: &str,
        operation: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Error> {
        let result = match self.stalled.get() {
            Some(fault) => Err(fault.clone()),
            None => operation.await,
        };
        result.map_err(|fault| {
            if fault.kind == FaultKind::Stalled {
                self.stalled.get_or_init(|| fault.clone());
            }
            self.error(verb, subject, fault)
        })
    }
}

/// Keeps `file` within `limit`. Time that the store took counts towards the next chunk only, so a
/// stall earns no burst.
pub fn throttled(file: Chunks, limit: Option<Rate>) -> Chunks {
    let Some(limit) = limit else { return file };
    let mut due = Instant::now();
    let pace = move |chunk: Bytes| {
        due = Instant::now().max(due + limit.time_for(chunk.len()));
        tokio::time::sleep_until(due).map(|()| Ok(chunk))
    };
    file.and_then(pace).boxed()
}

fn not_found_is_none<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(fault) if fault.kind == FaultKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
