//! Where a new member is built: inside the target's own filesystem, where etcd does not look.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use sha2::Digest;
use tracing::warn;

use super::{DataDir, Kept, Owner, Replace, Replacement, entries, swap};
use crate::db::{self, Member, Membership};
use crate::model::Sha256;
use crate::sys::durable::{self, IoContext, Lock, if_present};

const STAGING: &str = ".etcd-snapshotd-restore";

/// A new member that is being built. Dropping it leaves the target as it was.
pub struct StagingDir {
    target: DataDir,
    pub owner: Owner,
    member: PathBuf,
    wal: PathBuf,
    /// Folders that did not exist, innermost first.
    created: Vec<PathBuf>,
    lock: Option<Lock>,
}

impl StagingDir {
    pub fn new(target: &DataDir) -> anyhow::Result<Self> {
        let member = target.path.join(STAGING);
        let separate_wal = target.separate_wal().map(|wal| swap::with_suffix(wal, STAGING));
        let wal = separate_wal.unwrap_or_else(|| member.join("wal"));
        let (owner, created) = (Owner::of(target)?, Vec::new());
        let mut staging = Self { target: target.clone(), owner, member, wal, created, lock: None };
        staging.create_permanent(&target.path)?;
        staging.lock = Lock::try_lock_folder(&target.path)?;
        ensure!(staging.lock.is_some(), "another restore is working on {}", target.path.display());

        if let Some(parent) = target.wal.as_deref().and_then(Path::parent) {
            staging.create_permanent(parent)?;
        }
        staging.clear()?;
        durable::create_dir(&staging.member.join("snap"))?;
        durable::create_dir(&staging.wal)?;
        Ok(staging)
    }

    /// Creates a folder that stays if the restore succeeds.
    fn create_permanent(&mut self, folder: &Path) -> io::Result<()> {
        let missing: Vec<_> =
            folder.ancestors().take_while(|path| !path.exists()).map(Path::to_owned).collect();
        self.created.splice(..0, missing.iter().cloned());
        durable::create_dir(folder)?;
        missing.iter().try_for_each(|folder| self.owner.chown(folder))
    }

    /// Removes the staging folders. Old data never gets their names, so that is safe.
    fn clear(&self) -> io::Result<()> {
        for path in [&self.wal, &self.member, &swap::with_suffix(&self.member, swap::PARKED)] {
            match path.symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => {
                    fs::remove_dir_all(path).cannot("remove", path)?;
                }
                Ok(_) => durable::remove(path)?,
                Err(_) => {}
            }
        }
        swap::remove_stray_blockers(&self.target.path)
    }

    /// Creates the new member's database, as an empty file.
    pub fn database(&self) -> io::Result<File> {
        create(&self.member.join("snap/db"))
    }

    /// Writes the raft snapshot and the WAL with which `member` starts.
    pub fn write_raft_files(&self, membership: &Membership, member: &Member) -> anyhow::Result<()> {
        let (snap, wal) = (db::snap_file(membership), db::wal_file(membership, member)?);
        let files = [
            (self.member.join("snap").join(snap.name), snap.contents),
            (self.wal.join(wal.name), wal.contents),
        ];
        for (path, contents) in files {
            create(&path)?.write_all(&contents).cannot("write", &path)?;
        }
        Ok(())
    }

    /// Whether the target has this very member already. etcd changes the WAL as soon as it starts.
    pub fn is_installed(&self) -> io::Result<bool> {
        let live_wal = self.target.wal.clone().unwrap_or_else(|| self.target.member().join("wal"));
        Ok(have_same_files(&self.wal, &live_wal)?
            && have_same_files(&self.member.join("snap"), &self.target.member().join("snap"))?)
    }

    /// Syncs the new member, and leaves it for `replacement` to swap in later.
    pub fn keep_for(mut self, replacement: &Replacement) -> io::Result<()> {
        self.owner.chown_and_sync(&self.member)?;
        self.owner.chown_and_sync(&self.wal)?;
        self.created.clear();
        replacement.discard()?;
        let mut moves = [&self.member, &self.wal].into_iter().zip(replacement.parts());
        moves.try_for_each(|(built, part)| swap::rename(built, &part.staged))
    }

    /// Syncs the new member and swaps it in.
    pub fn install(mut self, replace: Replace) -> anyhow::Result<Vec<Kept>> {
        self.owner.chown_and_sync(&self.member)?;
        self.owner.chown_and_sync(&self.wal)?;
        // The kubelet may have started etcd while the database was being written.
        self.target.check(replace)?;
        self.created.clear();
        swap::install(&self.target, &self.member, &self.wal, self.owner)
    }
}

impl Drop for StagingDir {
    fn drop(&mut self) {
        // Without the lock, the staging folders are another restore's.
        let cleared = if self.lock.is_some() { self.clear() } else { Ok(()) };
        let remove = |folder: &PathBuf| {
            if_present(fs::remove_dir(folder)).map(drop).cannot("remove", folder)
        };
        if let Err(error) = cleared.and_then(|()| self.created.iter().try_for_each(remove)) {
            warn!("{error}");
        }
    }
}

fn have_same_files(new: &Path, old: &Path) -> io::Result<bool> {
    let files = entries(new)?;
    let mut same = files.len() == entries(old)?.len();
    for file in files {
        let other = old.join(file.file_name().unwrap_or_default());
        same = same && other.is_file() && fingerprint(&file)? == fingerprint(&other)?;
    }
    Ok(same)
}

fn fingerprint(path: &Path) -> io::Result<Sha256> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path).cannot("open", path)?);
    let mut hash = sha2::Sha256::new();
    while let block @ [_, ..] = file.fill_buf().cannot("read", path)? {
        let length = block.len();
        hash.update(block);
        file.consume(length);
    }
    Ok(hash.into())
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create_new(true).mode(0o600).open(path).cannot("create", path)
}
