//! Reading a snapshot in order to use it, with the checks that the operator has not waived.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::digest::{self, DataDigest};
use super::replay::{OldRevisions, Replay};
use super::size_estimate::SizeEstimate;
use crate::changelog::SegmentReader;
use crate::db::{Checked, Checker, HashCheck, Keyspace, TrailingHash};
use crate::model::Sha256;
use crate::repo::source::{Source, Verified};
use crate::sys::Meter;
use crate::sys::durable::{self, IoContext, Staged};
use crate::sys::signals::fail_if_stopped;
use crate::sys::space::{Cache, Reserve, Spool};

/// Whether a snapshot that fails the structure check may be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Suspect {
    Refuse,
    Allow,
}

/// The error for a snapshot that fails the structure check.
#[derive(Debug, thiserror::Error)]
#[error(
    "its structure check failed: {0}; use an older snapshot, or if this is all there is, restore with --allow-suspect"
)]
pub struct BadStructure(String);

/// The error for a change log that does not fit the snapshot that it is replayed onto.
#[derive(Debug, thiserror::Error)]
#[error(
    "the change log does not belong to this snapshot's history: {0}; name another snapshot, or if this is all there is, add --allow-suspect"
)]
pub struct ReplayMismatch(pub(super) String);

/// One pass over a snapshot, with any log to replay onto it. Its methods block.
pub struct Reading {
    pub source: Source,
    /// The revisions to replay onto it.
    pub log_reader: Option<Arc<SegmentReader>>,
    /// The digest that the data must have.
    pub expect: Option<Sha256>,
    pub history: OldRevisions,
    pub hash: HashCheck,
    pub suspect: Suspect,
    pub reserve: Reserve,
    pub meter: Meter,
    pub stop: CancellationToken,
}

/// A database that a [`Reading`] has written.
struct Unpacked {
    file: File,
    checked: Checked,
    digest: Sha256,
}

impl Reading {
    /// A reading of the snapshot as it is, with every check.
    pub fn new(source: Source, reserve: Reserve, meter: Meter, stop: CancellationToken) -> Self {
        let (hash, suspect) = (HashCheck::Required, Suspect::Refuse);
        Self {
            source,
            log_reader: None,
            expect: None,
            history: OldRevisions::Keep,
            hash,
            suspect,
            reserve,
            meter,
            stop,
        }
    }

    /// Checks the snapshot and the log, and writes nothing. After a replay, the size is an estimate.
    /// Also returns the digest for `--expect`.
    pub fn examine(self) -> anyhow::Result<(Checked, Sha256)> {
        let mut checked = self.read(|_, _| Ok(()))?;
        let mut data = DataDigest::new(&checked);
        if let Some(log_reader) = &self.log_reader {
            let mut size = SizeEstimate::new(&checked);
            log_reader.read(|revision| {
                data.add(&revision);
                size.add(revision);
                fail_if_stopped(&self.stop)
            })?;
            checked.database_size = size.with(&self.history);
            if let Ok(contents) = &mut checked.contents {
                (contents.revision, contents.last_written) = (log_reader.to, log_reader.to);
            }
        }
        let found = data.finish();
        digest::check(found, self.expect)?;
        Ok((checked, found))
    }

    /// Writes the snapshot as `etcdctl snapshot save` would have.
    pub fn export(self, output: &Path) -> anyhow::Result<Checked> {
        let staged = Staged::new(output)?;
        let checked = self.unpack_into(staged.file(), durable::parent(output))?;
        if checked.hash == TrailingHash::Missing {
            let hash = checked.sha256.bytes();
            staged.file().write_all_at(hash, checked.database_size).cannot("write", output)?;
        }
        staged.publish()?;
        Ok(checked)
    }

    fn is_rewritten(&self) -> bool {
        self.log_reader.is_some() || matches!(self.history, OldRevisions::Drop)
    }

    /// What it returns is about the database that `file` ends up with.
    pub fn unpack_into(self, file: &File, folder: &Path) -> anyhow::Result<Checked> {
        Ok(self.unpack(Some(file), folder, self.expect.is_some())?.checked)
    }

    /// The same, and also returns the digest for `--expect`.
    pub fn unpack_with_digest(
        self,
        file: &File,
        folder: &Path,
    ) -> anyhow::Result<(Checked, Sha256)> {
        let Unpacked { checked, digest, .. } = self.unpack(Some(file), folder, true)?;
        Ok((checked, digest))
    }

    /// Unpacks into a nameless file, so that no plaintext outlives the process.
    pub fn unpack_to_scratch(self, folder: &Path) -> anyhow::Result<Keyspace> {
        Ok(Keyspace(self.unpack(None, folder, self.expect.is_some())?.file))
    }

    /// The digest covers the change log only if it `wants_digest`, since that takes time.
    fn unpack(
        &self,
        output: Option<&File>,
        folder: &Path,
        wants_digest: bool,
    ) -> anyhow::Result<Unpacked> {
        let open_output = || output.map_or_else(|| durable::nameless(folder), File::try_clone);
        // A compaction copies, so the snapshot itself cannot go to the output.
        let is_apart = output.is_none() || (self.is_rewritten() && self.history.must_go());
        let mut file = if is_apart { durable::nameless(folder) } else { open_output() }?;
        let checked = self.write_snapshot(&file, folder)?;
        let mut data = DataDigest::new(&checked);
        let plan = || Replay::plan(self, (&file, folder), wants_digest.then_some(&mut data));
        let (replay, digest) = (self.is_rewritten().then(plan).transpose()?, data.finish());
        digest::check(digest, self.expect)?;
        let Some(replay) = replay else { return Ok(Unpacked { file, checked, digest }) };

        if let Some(compaction) = replay.compaction().filter(|_| is_apart) {
            let snapshot = std::mem::replace(&mut file, open_output()?);
            replay.write_compacted(compaction, snapshot, &file)?;
        } else {
            replay.append_to(&file)?;
        }
        // Our own writing gets the same check as etcd's.
        let rewritten = Checker::of_database(&file, || fail_if_stopped(&self.stop))?;
        if let (Ok(_), Err(error)) = (&checked.contents, &rewritten.contents) {
            anyhow::bail!("the database that was built from it fails the structure check: {error}");
        }
        Ok(Unpacked { file, checked: rewritten, digest })
    }

    /// The space for all of the snapshot is checked before its first byte is written.
    fn write_snapshot(&self, file: &File, folder: &Path) -> anyhow::Result<Checked> {
        let mut spool = Spool::new(file, folder, self.reserve, Cache::Keep)?;
        self.read(|block, to_come| {
            spool.admit(to_come)?;
            spool.write_all(block)
        })
    }

    fn read(&self, mut sink: impl FnMut(&[u8], u64) -> io::Result<()>) -> anyhow::Result<Checked> {
        let Verified { checked, .. } =
            self.source.read(self.hash, Arc::clone(&self.meter), |block, to_come| {
                fail_if_stopped(&self.stop)?;
                sink(block, to_come)
            })?;
        if checked.hash == TrailingHash::Wrong {
            warn!("continuing although its SHA-256 is wrong, so some of its data has changed");
        }
        if let Err(error) = &checked.contents {
            ensure!(self.suspect == Suspect::Allow, BadStructure(error.to_string()));
            warn!("continuing although the structure check failed: {error}");
        }
        Ok(checked)
    }
}
