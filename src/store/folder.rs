//! A folder on this machine.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tokio_util::io::ReaderStream;

use super::backend::{Backend, Chunks, Entries, Fault, Object};
use crate::sys::durable::{self, IoContext, Staged, if_present};
use crate::sys::task::blocking;

const CHUNK_SIZE: usize = 256 << 10;

pub struct Folder {
    pub root: PathBuf,
}

#[async_trait]
impl Backend for Folder {
    fn location(&self, key: &str) -> String {
        format!("file://{}", self.root.join(key).display())
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        Some(self.root.join(key))
    }

    async fn list(&self, folder: &str) -> Result<Entries, Fault> {
        let folder = self.root.join(folder);
        Ok(blocking(move || list(&folder)).await?)
    }

    async fn size(&self, key: &str) -> Result<u64, Fault> {
        Ok(tokio::fs::metadata(self.root.join(key)).await?.len())
    }

    async fn get(&self, key: &str) -> Result<Chunks, Fault> {
        let file = tokio::fs::File::open(self.root.join(key)).await?;
        Ok(ReaderStream::with_capacity(file, CHUNK_SIZE).map_err(Fault::from).boxed())
    }

    async fn put(&self, key: &str, _size: u64, mut chunks: Chunks) -> Result<(), Fault> {
        let path = self.root.join(key);
        let mut staged = blocking(move || Staged::new(&path)).await?;
        while let Some(chunk) = chunks.try_next().await? {
            staged = blocking(move || staged.write_all(&chunk).map(|()| staged)).await?;
        }
        Ok(blocking(|| staged.publish()).await?)
    }

    async fn delete(&self, key: &str) -> Result<(), Fault> {
        let path = self.root.join(key);
        Ok(blocking(move || durable::remove(&path)).await?)
    }

    async fn delete_batch(&self, keys: &[String]) -> Result<(), Fault> {
        let paths: Vec<_> = keys.iter().map(|key| self.root.join(key)).collect();
        Ok(blocking(move || durable::remove_all(&paths)).await?)
    }

    async fn clear_leftovers(&self) -> Result<(), Fault> {
        let root = self.root.clone();
        blocking(move || durable::sweep(&root)).await?;
        Ok(())
    }
}

pub fn list(folder: &Path) -> io::Result<Entries> {
    let mut entries = Entries::default();
    for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let metadata = match fs::metadata(entry.path()) {
            // Somebody's broken link is not a file.
            Err(_) if entry.path().is_symlink() => None,
            // A file may be deleted between the two calls.
            metadata => if_present(metadata).cannot("read", &entry.path())?,
        };
        let (Some(metadata), Ok(name)) = (metadata, entry.file_name().into_string()) else {
            continue;
        };
        if metadata.is_file() {
            let modified = Timestamp::try_from(metadata.modified()?).unwrap_or_default();
            entries.files.push(Object::new(name, metadata.len(), modified));
        } else if metadata.is_dir() {
            entries.folders.push(name);
        }
    }
    Ok(entries)
}
