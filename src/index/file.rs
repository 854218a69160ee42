//! `index.json` on disk.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;

use super::Index;
use super::history::JobState;
use crate::durable::{self, IoContext, Lock, if_present};
use crate::model::versioned::{self, FormatError};

const VERSION: u64 = 1;
/// Room for about a million records.
const MAX_SIZE: usize = 1 << 30;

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
        let Some(file) = if_present(File::open(&self.path)).cannot("read", &self.path)? else {
            return Ok(Index::default());
        };
        let size = file.metadata().cannot("read", &self.path)?.len();
        let size = usize::try_from(size).unwrap_or(usize::MAX);
        versioned::check_size(size, MAX_SIZE).map_err(|cause| self.refusal(cause))?;
        let mut json = Vec::with_capacity(size);
        file.take(size as u64).read_to_end(&mut json).cannot("read", &self.path)?;
        self.parse(&json)
    }

    pub fn parse(&self, json: &[u8]) -> Result<Index, LoadError> {
        let index: Index =
            versioned::read(json, VERSION, MAX_SIZE).map_err(|cause| self.refusal(cause))?;
        if !index.jobs.values().all(JobState::is_plausible) {
            let cause = FormatError::Damaged("it holds an impossible count".to_owned());
            return Err(self.refusal(cause));
        }
        Ok(index)
    }

    fn refusal(&self, cause: FormatError) -> LoadError {
        match cause {
            FormatError::Newer(_) => LoadError::Newer { path: self.path.clone(), cause },
            FormatError::Damaged(_) => LoadError::Damaged { path: self.path.clone(), cause },
        }
    }

    pub(super) fn save(&self, index: &Index) -> io::Result<()> {
        durable::write(&self.path, &Self::encode(index)?)
    }

    pub fn encode(index: &Index) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u64,
            #[serde(flatten)]
            index: &'a Index,
        }
        let mut json = serde_json::to_vec_pretty(&Versioned { version: VERSION, index })?;
        json.push(b'\n');
        Ok(json)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_file_is_damaged_without_being_read() {
        let folder = tempfile::tempdir().unwrap();
        let file = IndexFile::new(folder.path());
        File::create(&file.path).unwrap().set_len(MAX_SIZE as u64 + 1).unwrap();
        assert!(file.load().unwrap_err().to_string().ends_with("(it is larger than 1.0 GiB)"));
    }

    #[test]
    fn a_count_that_would_overflow_is_damage() {
        let parse = |skipped: u64| {
            let json = serde_json::json!({
                "version": 1, "updatedAt": "2027-01-01T00:00:00Z", "records": [], "stores": {},
                "jobs": { "a": { "skipped": skipped } },
            });
            IndexFile::new(Path::new("/")).parse(json.to_string().as_bytes())
        };
        assert!(parse(1 << 40).is_ok());
        assert!(matches!(parse(u64::MAX), Err(LoadError::Damaged { .. })));
    }
}
