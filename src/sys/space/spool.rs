//! Writes a large file in small steps. One large sync at the end would stall etcd's own.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, fadvise};
use tracing::debug;

use super::Reserve;
use crate::sys::durable::IoContext;

/// This much goes to the disk at a time, while the writer carries on.
const STEP: u64 = 1 << 20;
/// The most that a slow disk can have queued ahead of etcd's WAL.
const SYNC_EVERY: u64 = 16 << 20;

/// Whether written pages stay in the page cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cache {
    /// The file is about to be read.
    Keep,
    /// It would only push etcd's database out of memory.
    Drop,
}

/// A writer that syncs in small steps, and stops at the reserve.
pub struct Spool {
    file: File,
    folder: PathBuf,
    reserve: Reserve,
    cache: Cache,
    written: u64,
    written_back: u64,
    synced: u64,
}

impl Spool {
    /// Writes to `file`, which is empty and lies in `folder`. The caller does the last sync.
    pub fn new(file: &File, folder: &Path, reserve: Reserve, cache: Cache) -> io::Result<Self> {
        let (file, folder) = (file.try_clone().cannot("write in", folder)?, folder.to_owned());
        Ok(Self { file, folder, reserve, cache, written: 0, written_back: 0, synced: 0 })
    }

    /// Fails if `more` bytes would cut into the reserve.
    pub fn admit(&self, more: u64) -> io::Result<()> {
        self.reserve.admit(&self.file, &self.folder, more)
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    fn write_back(&mut self) -> io::Result<()> {
        if self.written - self.synced >= SYNC_EVERY {
            self.file.sync_data()?;
            self.synced = self.written;
        } else {
            let from = if self.cache == Cache::Drop { 0 } else { self.written_back };
            release(&self.file, from, NonZeroU64::new(self.written - from));
        }
        self.written_back = self.written;
        Ok(())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.admit(bytes.len() as u64)?;
        self.file.write_all(bytes).cannot("write in", &self.folder)?;
        self.written += bytes.len() as u64;
        if self.written - self.written_back >= STEP {
            self.write_back().cannot("write in", &self.folder)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Takes a finished file out of the page cache.
pub fn evict(path: &Path) {
    match File::open(path) {
        Ok(file) => release(&file, 0, None),
        Err(error) => debug!("cannot take {} out of the page cache: {error}", path.display()),
    }
}

/// Starts writing the dirty pages of a range, without waiting, and drops the clean ones.
fn release(file: &File, from: u64, length: Option<NonZeroU64>) {
    if let Err(error) = fadvise(file, from, length, Advice::DontNeed) {
        debug!("the kernel refused advice on its page cache: {error}");
    }
}
