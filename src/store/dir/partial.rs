//! A file on its way into a shared folder, and the clearing of those that never arrived.
//!
//! `durable::Staged` tells a live file from a dead one by a lock, which a share may keep from other
//! machines or not offer at all. Here the name says whose file it is.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::sys::durable::{self, IoContext, if_present};
use crate::sys::space::Reserve;

const PREFIX: &str = ".etcd-snapshotd-part-";
/// Another node's file that has not grown for this long is dead, however the clocks differ.
const ABANDONED: Duration = Duration::from_hours(24);
/// The bytes between syncs. The kernel would buffer gigabytes, and a slow share then look hung.
const MAX_UNSYNCED: usize = 8 << 20;
/// Where file servers show their own snapshots of the share.
const FOREIGN: [&str; 4] = [".snapshot", ".snapshots", ".snap", ".zfs"];

/// How the names of one daemon's partial files begin.
#[derive(Clone)]
pub struct NamePrefix(String);

impl NamePrefix {
    pub fn new(journal_dir: &Path) -> Self {
        let digest = Sha256::new()
            .chain_update(rustix::system::uname().nodename().to_bytes_with_nul())
            .chain_update(journal_dir.as_os_str().as_encoded_bytes())
            .finalize();
        Self(format!("{PREFIX}{}-", hex::encode(&digest[..6])))
    }
}

/// An upload under its temporary name. Dropping it removes the file.
pub struct Partial {
    temp: NamedTempFile,
    target: PathBuf,
    reserve: Reserve,
    missing: u64,
    unsynced: usize,
}

impl Partial {
    pub fn create(
        target: &Path,
        prefix: &NamePrefix,
        size: u64,
        reserve: Reserve,
    ) -> io::Result<Self> {
        let folder = durable::parent(target);
        durable::create_dir(folder)?;
        let temp = tempfile::Builder::new().prefix(&prefix.0).tempfile_in(folder);
        let (temp, target) = (temp.cannot("write in", folder)?, target.to_owned());
        let partial = Self { temp, target, reserve, missing: size, unsynced: 0 };
        partial.check_space()?;
        Ok(partial)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.temp.as_file().write_all(bytes).cannot("write", &self.target)?;
        self.missing = self.missing.saturating_sub(bytes.len() as u64);
        self.unsynced += bytes.len();
        if self.unsynced >= MAX_UNSYNCED {
            self.unsynced = 0;
            self.temp.as_file().sync_data().cannot("sync", &self.target)?;
            // Other nodes are writing too.
            self.check_space()?;
        }
        Ok(())
    }

    pub fn publish(self) -> io::Result<()> {
        self.temp.as_file().sync_all().cannot("sync", &self.target)?;
        self.temp.persist(&self.target).cannot("create", &self.target)?;
        durable::sync_parent(&self.target)
    }

    fn check_space(&self) -> io::Result<()> {
        // Some FUSE filesystems report no size at all.
        if rustix::fs::fstatvfs(self.temp.as_file()).is_ok_and(|disk| disk.f_blocks == 0) {
            return Ok(());
        }
        self.reserve.admit(self.temp.as_file(), durable::parent(&self.target), self.missing)
    }
}

/// Removes the partial files with `prefix` and abandoned ones, here and in our hidden folders.
pub fn sweep(folder: &Path, prefix: &NamePrefix) -> io::Result<()> {
    sweep_where(folder, prefix, |name| name.starts_with('.') && !FOREIGN.contains(&name))
}

fn sweep_where(folder: &Path, prefix: &NamePrefix, enters: fn(&str) -> bool) -> io::Result<()> {
    for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let Ok(name) = entry.file_name().into_string() else { continue };
        if enters(&name) && if_present(entry.file_type())?.is_some_and(|kind| kind.is_dir()) {
            match sweep_where(&entry.path(), prefix, |_| true) {
                // Somebody else's, such as a trash folder.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                result => result?,
            }
        } else if name.starts_with(PREFIX)
            && let Some(metadata) = if_present(entry.metadata())?
            && metadata.is_file()
        {
            let is_abandoned = metadata.modified()?.elapsed().is_ok_and(|age| age > ABANDONED);
            if is_abandoned || name.starts_with(&prefix.0) {
                durable::remove(&entry.path())?;
            }
        }
    }
    Ok(())
}
