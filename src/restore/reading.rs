//! Reading a snapshot in order to use it, with the checks that the operator has not waived.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::ensure;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::database::{Checked, HashCheck};
use crate::durable::{self, Staged};
use crate::model::Meter;
use crate::source::{Source, Verified};
use crate::space::{Cache, Reserve, Spool};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Suspect {
    Refuse,
    Allow,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "its structure check failed: {0}; use an older snapshot, or if this is all there is, restore with --allow-suspect"
)]
pub struct BadStructure(String);

/// Its methods block.
pub struct Reading {
    pub source: Source,
    pub hash: HashCheck,
    pub suspect: Suspect,
    pub reserve: Reserve,
    pub meter: Meter,
    pub stop: CancellationToken,
}

impl Reading {
    /// Checks the snapshot, and writes nothing.
    pub fn examine(self) -> anyhow::Result<Checked> {
        self.read(|_, _| Ok(()))
    }

    /// Writes the snapshot as `etcdctl snapshot save` would have.
    pub fn export(self, output: &Path) -> anyhow::Result<Checked> {
        let staged = Staged::new(output)?;
        let checked = self.unpack_into(staged.file(), durable::parent(output))?;
        staged.publish()?;
        Ok(checked)
    }

    /// The space for all of it is checked before the first byte is written.
    pub(super) fn unpack_into(self, file: &File, folder: &Path) -> anyhow::Result<Checked> {
        let mut spool = Spool::new(file, folder, self.reserve, Cache::Keep)?;
        self.read(|block, to_come| {
            spool.admit(to_come)?;
            spool.write_all(block)
        })
    }

    fn read(self, mut sink: impl FnMut(&[u8], u64) -> io::Result<()>) -> anyhow::Result<Checked> {
        let Verified { checked, .. } =
            self.source.read(self.hash, self.meter, |block, to_come| {
                if self.stop.is_cancelled() {
                    return Err(io::Error::other("interrupted"));
                }
                sink(block, to_come)
            })?;
        if checked.hash_is_wrong {
            warn!("going on although its SHA-256 is wrong, so some of its data has changed");
        }
        if let Err(error) = &checked.contents {
            ensure!(self.suspect == Suspect::Allow, BadStructure(error.to_string()));
            warn!("going on although the structure check failed: {error}");
        }
        Ok(checked)
    }
}
