//! A stored snapshot, opened for reading: a path, or a copy in any store.

mod read;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use futures::TryStreamExt;

pub use self::read::{ReadError, Verified};
use super::Repository;
use crate::archive::Keys;
use crate::model::{Record, SnapshotInfo};
use crate::store::{Fault, Store};
use crate::sys::Progress;
use crate::sys::durable::{self, IoContext};
use crate::sys::space::{Cache, Spool};
use crate::sys::task::blocking;

/// A snapshot's file, open for reading, with the keys that may decrypt it.
pub struct Source {
    file: File,
    size: u64,
    /// What its manifest says, if it has one.
    expected: SnapshotInfo,
    keys: Arc<Keys>,
}

impl Source {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        // Asked first, because opening a pipe would wait for ever.
        let metadata = path.metadata().cannot("open", path)?;
        ensure!(metadata.is_file(), "{} is not a file", path.display());
        Ok(Self {
            file: File::open(path).cannot("open", path)?,
            size: metadata.len(),
            expected: SnapshotInfo::default(),
            keys: Arc::default(),
        })
    }

    /// Opens a stored copy. A remote one is downloaded to a nameless file in `scratch_dir`.
    pub async fn fetch(
        repo: &Repository,
        copy: &Record,
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let store = repo.store(&copy.store)?;
        let source = match store.path(&copy.name.to_string()) {
            Some(path) => Self::open(&path)?,
            None => Self::download(repo, store, copy, progress).await?,
        };
        Ok(Self { expected: copy.info.clone(), ..source })
    }

    async fn download(
        repo: &Repository,
        store: &Store,
        copy: &Record,
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let (key, settings) = (copy.name.to_string(), repo.settings());
        let (folder, reserve) = (&settings.scratch_dir, settings.min_free_space);
        let file = durable::nameless(folder)?;
        let mut spool = Spool::new(&file, folder, reserve, Cache::Keep)?;
        let expected_size = copy.info.size.unwrap_or_default();
        spool.admit(expected_size)?;

        let meter = progress.begin(&format!("download from {}", store.name()), expected_size);
        let mut chunks = store.get(&key).await?;
        while let Some(chunk) =
            chunks.try_next().await.map_err(|fault| store.error("read", &key, fault))?
        {
            meter(chunk.len());
            spool = blocking(move || spool.write_all(&chunk).map(|()| spool)).await?;
        }
        let size = spool.written();
        // A transfer that was cut says nothing about the copy, so it must not get marked as damaged.
        if size != expected_size && copy.status.is_intact() {
            let short =
                Fault::other(format!("it sent {size} of its {expected_size} bytes; try again"));
            return Err(store.error("read", &key, short).into());
        }
        Ok(Self { file, size, expected: SnapshotInfo::default(), keys: Arc::default() })
    }

    pub fn with_keys(self, keys: &Arc<Keys>) -> Self {
        Self { keys: Arc::clone(keys), ..self }
    }

    pub fn size(&self) -> u64 {
        self.size
    }
}
