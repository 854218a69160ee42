//! `index.json` on disk.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use serde::Serialize;

use super::Index;
use crate::durable::{self, IoContext, Lock, if_present};
use crate::model::versioned::{self, FormatError};

const VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{} {cause}; upgrade, or move the file away to have it rebuilt", path.display())]
    Newer { path: PathBuf, cause: FormatError },
    #[error("{} {cause}", path.display())]
    Damaged { path: PathBuf, cause: FormatError },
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
        let Some(json) = if_present(fs::read(&self.path)).cannot("read", &self.path)? else {
            return Ok(Index::default());
        };
        versioned::read(&json, VERSION).map_err(|cause| match cause {
            FormatError::Newer(_) => LoadError::Newer { path: self.path.clone(), cause },
            FormatError::Damaged(_) => LoadError::Damaged { path: self.path.clone(), cause },
        })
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
