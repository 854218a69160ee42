//! Who owns the files of a restored member.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use serde::Serialize;

use super::{DataDir, entries};
use crate::sys::durable::IoContext;

/// The user and group that a restored member's files get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    /// The owner of the old database, whom etcd ran as, or else of the nearest folder above it.
    pub(super) fn of(target: &DataDir) -> io::Result<Self> {
        let us = Self {
            uid: rustix::process::geteuid().as_raw(),
            gid: rustix::process::getegid().as_raw(),
        };
        // Only root can give files away, and what anybody else can write is theirs.
        if us.uid != 0 {
            return Ok(us);
        }
        let nearest = target.database().ancestors().find_map(|path| path.metadata().ok());
        let nearest = nearest.ok_or(io::ErrorKind::NotFound).cannot("find", &target.path)?;
        Ok(Self { uid: nearest.uid(), gid: nearest.gid() })
    }

    pub(super) fn chown(self, path: &Path) -> io::Result<()> {
        if path.symlink_metadata().cannot("read", path)?.uid() != self.uid {
            lchown(path, Some(self.uid), Some(self.gid)).cannot("change the owner of", path)?;
        }
        Ok(())
    }

    /// Gives everything in `path` to this owner, and syncs it.
    pub(super) fn chown_and_sync(self, path: &Path) -> io::Result<()> {
        entries(path)?.iter().try_for_each(|entry| self.chown_and_sync(entry))?;
        self.chown(path)?;
        File::open(path).and_then(|file| file.sync_all()).cannot("sync", path)
    }
}
