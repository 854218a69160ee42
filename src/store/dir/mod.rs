//! A folder that somebody else provides, such as an NFS mount or a second disk.
//!
//! Unlike `snapshot_dir`, it may vanish or hang at any time, and other nodes may write to it.

mod mount;
mod partial;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use self::mount::Mount;
use self::partial::{NamePrefix, Partial};
use super::backend::{Backend, Chunks, Entries, Fault};
use super::cloud::Prefix;
use super::folder;
use crate::sys::durable::{self, IoContext, if_present};
use crate::sys::space::Reserve;

const CHUNK_SIZE: usize = 256 << 10;
/// The limit for clearing partial files. It is short, since a stop or another run is waiting.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct Options {
    /// The mount point. It is never created, so that a share that is not mounted is noticed.
    pub path: PathBuf,
    /// The folder below `path`, which is created as needed.
    pub folder: Prefix,
    pub min_free_space: Reserve,
    /// The local store, which this one must not be: through a link, one copy would count as two.
    pub snapshot_dir: PathBuf,
    /// The limit for each call to the filesystem.
    pub timeout: Duration,
}

impl Options {
    pub fn root(&self) -> PathBuf {
        self.path.join(self.folder.join("")).components().collect()
    }
}

pub struct Dir {
    mount: Mount,
    root: PathBuf,
    local: PathBuf,
    reserve: Reserve,
    prefix: NamePrefix,
}

enum Piece {
    Bytes(Bytes),
    End,
}

impl Dir {
    pub(super) fn new(options: &Options, journal_dir: &Path) -> Self {
        Self {
            mount: Mount::new(options.path.clone(), options.timeout),
            root: options.root(),
            local: options.snapshot_dir.clone(),
            reserve: options.min_free_space,
            prefix: NamePrefix::new(journal_dir),
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let (root, snapshot_dir) = (self.root.clone(), self.local.clone());
        let guarded = move || {
            let identity =
                |path: &Path| path.metadata().ok().map(|folder| (folder.dev(), folder.ino()));
            if identity(&root).is_some_and(|ours| Some(ours) == identity(&snapshot_dir)) {
                return Err(io::Error::other(format!(
                    "{} is snapshot_dir itself; give this store a folder of its own",
                    root.display()
                )));
            }
            work()
        };
        self.mount.run(guarded).await
    }
}

#[async_trait]
impl Backend for Dir {
    fn location(&self, key: &str) -> String {
        format!("file://{}", self.root.join(key).display())
    }

    async fn list(&self, folder: &str) -> Result<Entries, Fault> {
        let folder = self.root.join(folder);
        self.run(move || folder::list(&folder)).await
    }

    async fn size(&self, key: &str) -> Result<u64, Fault> {
        let path = self.root.join(key);
        self.run(move || Ok(fs::metadata(path)?.len())).await
    }

    async fn get(&self, key: &str) -> Result<Chunks, Fault> {
        let path = self.root.join(key);
        let file = self.run(move || File::open(path)).await?;
        let next = |(mount, file): (Mount, File)| async move {
            let read = move || {
                let mut chunk = Vec::with_capacity(CHUNK_SIZE);
                (&file).take(CHUNK_SIZE as u64).read_to_end(&mut chunk)?;
                Ok((chunk, file))
            };
            let (chunk, file) = mount.run(read).await?;
            Ok((!chunk.is_empty()).then(|| (chunk.into(), (mount, file))))
        };
        Ok(futures::stream::try_unfold((self.mount.clone(), file), next).boxed())
    }

    /// One thread has the file from first to last, because even removing it can hang.
    async fn put(&self, key: &str, size: u64, mut chunks: Chunks) -> Result<(), Fault> {
        let (path, prefix, reserve) = (self.root.join(key), self.prefix.clone(), self.reserve);
        let (sender, mut pieces) = mpsc::channel(2);
        let write = move || {
            let mut partial = Partial::create(&path, &prefix, size, reserve)?;
            loop {
                match pieces.blocking_recv() {
                    Some(Piece::Bytes(bytes)) => partial.write(&bytes)?,
                    Some(Piece::End) => return partial.publish(),
                    None => return Err(io::Error::other("the upload was given up")),
                }
            }
        };
        let writer = self.mount.start(write).await?;
        loop {
            let piece = chunks.try_next().await?.map_or(Piece::End, Piece::Bytes);
            let is_last = matches!(piece, Piece::End);
            // A writer that has stopped says why below.
            if self.mount.with_timeout(sender.send(piece)).await?.is_err() || is_last {
                return self.mount.with_timeout(writer).await?;
            }
        }
    }

    async fn delete(&self, key: &str) -> Result<(), Fault> {
        // A bucket has no empty folders either. Those at the top stay, since every run writes there.
        let (path, is_nested) = (self.root.join(key), key.matches('/').count() > 1);
        self.run(move || {
            durable::remove(&path)?;
            match is_nested.then(|| if_present(fs::remove_dir(durable::parent(&path)))) {
                Some(Err(error)) if error.kind() != io::ErrorKind::DirectoryNotEmpty => {
                    Err(error).cannot("delete", durable::parent(&path))
                }
                _ => Ok(()),
            }
        })
        .await
    }

    async fn clear_leftovers(&self) -> Result<(), Fault> {
        let (root, prefix) = (self.root.clone(), self.prefix.clone());
        let sweep = self.mount.run(move || partial::sweep(&root, &prefix).cannot("clear", &root));
        let result = tokio::time::timeout(SWEEP_TIMEOUT, sweep).await;
        result.map_err(|_| Fault::other("the store did not answer"))?
    }
}
