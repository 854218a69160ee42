//! `index.json` and `ledger.json` on disk.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::Index;
use super::job_state::JobState;
use super::ledger::Ledger;
use crate::model::versioned::{self, FormatError};
use crate::sys::durable::{self, IoContext, Lock, Staged, if_present};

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

/// Locks, reads and writes `index.json` and `ledger.json`.
#[derive(Debug, Clone)]
pub struct IndexFile {
    path: PathBuf,
    ledger: PathBuf,
}

/// Tells one writing of the index from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version {
    inode: u64,
    size: u64,
    modified: Option<SystemTime>,
}

impl From<fs::Metadata> for Version {
    fn from(file: fs::Metadata) -> Self {
        Self { inode: file.ino(), size: file.len(), modified: file.modified().ok() }
    }
}

impl IndexFile {
    pub fn new(state_dir: &Path) -> Self {
        Self { path: state_dir.join("index.json"), ledger: state_dir.join("ledger.json") }
    }

    /// Held from reading to writing, and never across the network.
    pub(super) fn lock(&self) -> io::Result<Lock> {
        Lock::wait(&self.path.with_extension("lock"))
    }

    /// Changes whenever anyone writes the index.
    pub fn modified(&self) -> Option<SystemTime> {
        fs::metadata(&self.path).and_then(|metadata| metadata.modified()).ok()
    }

    /// `None` if it is missing.
    pub(super) fn version(&self) -> Option<Version> {
        fs::metadata(&self.path).ok().map(Version::from)
    }

    pub(super) fn load(&self) -> Result<Option<(Index, Version)>, LoadError> {
        let read = |(json, version): (Vec<u8>, _)| Ok((self.parse(&json)?, version));
        read_whole(&self.path)?.map(read).transpose()
    }

    /// Fails only on a ledger from a newer release.
    pub(super) fn load_ledger(&self) -> Result<Option<Ledger>, LoadError> {
        let decode = |(json, _): (Vec<u8>, _)| decode(&json, &self.ledger, Ledger::is_plausible);
        match read_whole(&self.ledger).and_then(|file| file.map(decode).transpose()) {
            Err(error @ (LoadError::Damaged { .. } | LoadError::Io(_))) => {
                warn!("{error}; it is written anew from the index");
                Ok(None)
            }
            result => result,
        }
    }

    pub fn parse(&self, json: &[u8]) -> Result<Index, LoadError> {
        decode(json, &self.path, |index: &Index| index.jobs.values().all(JobState::is_plausible))
    }

    pub(super) fn save(&self, index: &Index) -> io::Result<Version> {
        let mut staged = Staged::new(&self.path)?;
        staged.write_all(&Self::encode(index)?)?;
        // The kernel's own timestamp is too coarse to tell two quick writes apart.
        let dated =
            staged.file().set_modified(SystemTime::now()).and_then(|()| staged.file().metadata());
        let version = dated.cannot("write", &self.path)?.into();
        staged.publish().map(|()| version)
    }

    pub(super) fn save_ledger(&self, ledger: &Ledger) -> io::Result<()> {
        durable::write(&self.ledger, &Self::encode(ledger)?)
    }

    pub fn encode(contents: &impl Serialize) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Versioned<T> {
            version: u64,
            #[serde(flatten)]
            contents: T,
        }
        let mut json = serde_json::to_vec_pretty(&Versioned { version: VERSION, contents })?;
        json.push(b'\n');
        Ok(json)
    }
}

fn read_whole(path: &Path) -> Result<Option<(Vec<u8>, Version)>, LoadError> {
    let Some(file) = if_present(File::open(path)).cannot("read", path)? else { return Ok(None) };
    let metadata = file.metadata().cannot("read", path)?;
    let size = usize::try_from(metadata.len()).unwrap_or(usize::MAX);
    versioned::check_size(size, MAX_SIZE).map_err(|cause| refusal(path, cause))?;
    let mut json = Vec::with_capacity(size);
    file.take(size as u64).read_to_end(&mut json).cannot("read", path)?;
    Ok(Some((json, metadata.into())))
}

fn decode<T: DeserializeOwned>(
    json: &[u8],
    path: &Path,
    is_plausible: impl Fn(&T) -> bool,
) -> Result<T, LoadError> {
    let contents =
        versioned::read(json, VERSION, MAX_SIZE).map_err(|cause| refusal(path, cause))?;
    if !is_plausible(&contents) {
        return Err(refusal(path, FormatError::Damaged("it holds an impossible count".to_owned())));
    }
    Ok(contents)
}

fn refusal(path: &Path, cause: FormatError) -> LoadError {
    let path = path.to_owned();
    match cause {
        FormatError::Newer(_) => LoadError::Newer { path, cause },
        FormatError::Damaged(_) => LoadError::Damaged { path, cause },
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
        assert!(file.load().err().unwrap().to_string().ends_with("(it is larger than 1.0 GiB)"));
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
