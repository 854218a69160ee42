//! `index.json` on disk.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::Index;
use crate::durable::{self, IoContext, Lock, if_present};

const VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(
        "{} has format version {version}, which needs a newer etcd-snapshotd; upgrade, or move the \
         file away to have it rebuilt",
        path.display()
    )]
    Newer { path: PathBuf, version: u64 },
    #[error("{} is damaged ({cause})", path.display())]
    Damaged { path: PathBuf, cause: serde_json::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, Clone)]
pub struct IndexFile {
    path: PathBuf,
}

impl IndexFile {
    pub fn new(state_dir: &Path) -> Self {
        Self { path: state_dir.join("index.json") }
    }

    /// Held from reading to writing, and never across the network.
    pub(super) fn lock(&self) -> io::Result<Lock> {
        Lock::wait(&self.path.with_extension("lock"))
    }

    /// Changes whenever anyone writes the index.
    pub fn modified(&self) -> Option<SystemTime> {
        fs::metadata(&self.path).and_then(|metadata| metadata.modified()).ok()
    }

    /// A missing file is an empty index.
    pub(super) fn load(&self) -> Result<Index, LoadError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let Some(json) = if_present(fs::read(&self.path)).cannot("read", &self.path)? else {
            return Ok(Index::default());
        };
        let damaged = |cause| LoadError::Damaged { path: self.path.clone(), cause };
        match serde_json::from_slice(&json).map_err(damaged)? {
            Versioned { version: ..=VERSION } => serde_json::from_slice(&json).map_err(damaged),
            Versioned { version } => Err(LoadError::Newer { path: self.path.clone(), version }),
        }
    }

    pub(super) fn save(&self, index: &Index) -> io::Result<()> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u64,
            #[serde(flatten)]
            index: &'a Index,
        }
        let mut json = serde_json::to_vec_pretty(&Versioned { version: VERSION, index })?;
        json.push(b'\n');
        durable::write(&self.path, &json)
    }
}
