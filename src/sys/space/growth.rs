//! Keeps to the reserve, and syncs in steps, while a file grows by writes that are not a stream.

use std::fs::File;
use std::io;
use std::path::Path;

use super::Reserve;
use crate::sys::durable::IoContext;

/// Watches the free space while a file grows.
pub struct Growth<'a> {
    file: &'a File,
    folder: &'a Path,
    reserve: Reserve,
    unsynced: usize,
}

impl<'a> Growth<'a> {
    /// This much must be free, beyond the reserve, for the file to go on growing.
    pub const STEP: usize = 8 << 20;

    pub fn new(file: &'a File, folder: &'a Path, reserve: Reserve) -> io::Result<Self> {
        reserve.admit(file, folder, Self::STEP as u64)?;
        Ok(Self { file, folder, reserve, unsynced: 0 })
    }

    /// Announces a write of about `bytes`. At each step it syncs, and checks the reserve.
    pub fn add(&mut self, bytes: usize) -> io::Result<()> {
        self.unsynced += bytes;
        if self.unsynced < Self::STEP {
            return Ok(());
        }
        self.unsynced = 0;
        self.file.sync_data().cannot("write in", self.folder)?;
        self.reserve.admit(self.file, self.folder, (Self::STEP + bytes) as u64)
    }
}
