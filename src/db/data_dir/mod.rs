//! etcd's data directory: what it holds, whether etcd is using it, and replacing its member.

mod owner;
mod replacement;
mod staging;
mod swap;

use std::fs::{self, File};
use std::io;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use serde::{Deserialize, Serialize};

pub use self::owner::Owner;
pub use self::replacement::Replacement;
pub use self::staging::StagingDir;
use crate::db;
use crate::sys::durable::{IoContext, Lock, if_present};

/// etcd's data directory, and its WAL directory.
#[derive(Debug, Clone)]
pub struct DataDir {
    path: PathBuf,
    /// The WAL directory, unless it is the usual `member/wal`.
    wal: Option<PathBuf>,
    /// Whether the operator said where the WAL is, even if that is the usual place.
    wal_is_named: bool,
}

/// What a data directory holds before a restore.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Nothing,
    Member,
    /// A restore was killed in the middle of its swap. etcd refuses to start on this.
    Interrupted,
}

/// Whether a restore may replace an existing member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replace {
    Never,
    KeepingTheOld,
}

#[derive(Debug, thiserror::Error)]
#[error("a running etcd is using {}; stop it first", .0.display())]
pub struct InUse(PathBuf);

/// Old data, and where it is now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    #[serde(serialize_with = "crate::sys::text::lossy_path")]
    pub from: PathBuf,
    #[serde(serialize_with = "crate::sys::text::lossy_path")]
    pub to: PathBuf,
}

impl DataDir {
    pub fn new(path: &Path, wal: Option<&Path>) -> anyhow::Result<Self> {
        let path = resolve(path)?;
        ensure!(
            !path.join("snap/db").exists(),
            "{} is a member folder; give the folder above it as --data-dir",
            path.display()
        );
        if !path.join("member").exists()
            && let Some(inner) =
                entries(&path)?.into_iter().find(|inner| inner.join("member/snap/db").exists())
        {
            bail!(
                "etcd's data is in {}, not in {}; give that as --data-dir",
                inner.display(),
                path.display()
            );
        }
        let wal_is_named = wal.is_some();
        // Even if it is a link to another disk, since the link moves away with the old member.
        let is_usual = |wal: &Path| {
            let data_dir = wal.ancestors().nth(2).filter(|_| wal.ends_with("member/wal"));
            data_dir.is_some_and(|dir| resolve(&dir.join(".")).is_ok_and(|dir| dir == path))
        };
        let wal = wal.filter(|wal| !is_usual(wal)).map(resolve).transpose()?;
        if let Some(wal) = &wal {
            ensure!(
                !path.starts_with(wal) && !wal.starts_with(path.join("member")),
                "--wal-dir must not contain --data-dir, and must not be inside its member folder"
            );
        }
        Ok(Self { path, wal, wal_is_named })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn separate_wal(&self) -> Option<&Path> {
        self.wal.as_deref()
    }

    /// Whether `path` leads to this folder.
    pub fn is_at(&self, path: &Path) -> bool {
        resolve(path).is_ok_and(|path| path == self.path)
    }

    /// Whether an etcd with this `--wal-dir` would use this one's WAL.
    pub fn has_its_wal_at(&self, wal: Option<&Path>) -> bool {
        Self::new(&self.path, wal).is_ok_and(|other| other.wal == self.wal)
    }

    fn member(&self) -> PathBuf {
        self.path.join("member")
    }

    pub fn database(&self) -> PathBuf {
        self.member().join("snap/db")
    }

    fn wal_files(&self) -> io::Result<Vec<PathBuf>> {
        let mut files = entries(&self.wal.clone().unwrap_or_else(|| self.member().join("wal")))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension == "wal"));
        Ok(files)
    }

    pub fn contents(&self) -> io::Result<Contents> {
        Ok(if swap::interrupted_suffix(&self.member())?.is_some() {
            Contents::Interrupted
        } else if holds_a_file(&self.member())? || !self.wal_files()?.is_empty() {
            Contents::Member
        } else {
            Contents::Nothing
        })
    }

    /// Fails if the member's WAL is in an unknown place: etcd would replay it over the new data.
    pub fn check_wal_is_known(&self) -> anyhow::Result<()> {
        ensure!(
            self.wal_is_named || self.revision().is_none() || !self.wal_files()?.is_empty(),
            "the member in {} has no WAL there; give the --wal-dir that etcd runs with, or if it has none, --wal-dir {}",
            self.path.display(),
            self.member().join("wal").display()
        );
        Ok(())
    }

    /// Fails if the member, which is to be left as it is, has lost its database.
    pub fn check_it_has_a_database(&self) -> anyhow::Result<()> {
        let is_empty = self.database().metadata().is_ok_and(|database| database.len() == 0);
        ensure!(
            self.member().exists() && !is_empty,
            "{} holds only part of a member, without its database; restore with --replace instead",
            self.path.display()
        );
        Ok(())
    }

    /// The member's revision, if its database can still be read.
    pub fn revision(&self) -> Option<u64> {
        File::open(self.database()).and_then(|file| db::revision_of(&file)).ok()
    }

    /// The members of its cluster, as far as its database can still be read.
    pub fn members(&self) -> Vec<db::Member> {
        File::open(self.database()).and_then(|file| db::members_of(&file)).unwrap_or_default()
    }

    /// Fails unless the member here, if any, may be replaced now.
    pub fn check(&self, replace: Replace) -> anyhow::Result<()> {
        let path = self.path.display();
        let contents = self.contents()?;
        if contents == Contents::Member && self.is_in_use()? {
            return Err(InUse(self.path.clone()).into());
        }
        ensure!(
            contents != Contents::Member || replace == Replace::KeepingTheOld,
            "{path} holds an etcd member; add --replace, which moves the old one aside and keeps it"
        );
        self.check_wal()
    }

    /// Fails unless the WAL can be moved aside with the member.
    pub fn check_wal(&self) -> anyhow::Result<()> {
        self.check_wal_is_known()?;
        self.wal.as_deref().map_or(Ok(()), check_wal_dir)
    }

    /// True if an etcd runs here. It holds `flock` on its database, except for a moment in a
    /// defragmentation, and a record lock on its current WAL file.
    pub fn is_in_use(&self) -> io::Result<bool> {
        if Lock::is_held(&self.database())? {
            return Ok(true);
        }
        let write_lock = Flock::from(FlockType::WriteLock);
        for path in self.wal_files()? {
            if let Some(file) = if_present(File::open(&path)).cannot("open", &path)?
                && fcntl_getlk(file, &write_lock).cannot("lock", &path)?.is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Fails unless the folder holds only a WAL, because all of it is moved aside.
fn check_wal_dir(wal: &Path) -> anyhow::Result<()> {
    let is_etcds = |file: &PathBuf| {
        file.extension()
            .is_some_and(|end| ["wal", "tmp", "broken"].iter().any(|known| end == *known))
    };
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    let is_mount_point = wal.exists() && device(wal) != wal.parent().and_then(device);
    ensure!(
        !is_mount_point && entries(wal)?.iter().all(is_etcds),
        "{} is a mount point or holds more than a WAL; give --wal-dir a folder of its own",
        wal.display()
    );
    Ok(())
}

/// Makes `path` absolute and follows its links, so that what is renamed is the real folder.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(path).cannot("find", path)?;
    for ancestor in absolute.ancestors() {
        if let Some(real) = if_present(ancestor.canonicalize()).cannot("find", path)? {
            let missing = absolute.components().skip(ancestor.components().count());
            return Ok(real.components().chain(missing).collect());
        }
    }
    Ok(absolute)
}

/// The paths in `folder`, or none if there is no such folder.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    match paths {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(Vec::new()),
        result => result.cannot("list", folder),
    }
}

fn holds_a_file(path: &Path) -> io::Result<bool> {
    match if_present(path.symlink_metadata()).cannot("read", path)? {
        Some(metadata) if metadata.is_dir() => {
            entries(path)?.iter().try_fold(false, |found, entry| Ok(found || holds_a_file(entry)?))
        }
        other => Ok(other.is_some()),
    }
}
