//! Replays the change log onto an unpacked snapshot, with or without the old versions of its keys.
//!
//! The log is read twice. The first pass checks that it fits the snapshot, and finds each key's last
//! version. The second writes, and skips every frame of which nothing survives.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::ensure;
use prost::Message;
use tracing::warn;

use super::digest::DataDigest;
use super::{Reading, ReplayMismatch, Suspect, fail_if_stopped};
use crate::changelog::SegmentName;
use crate::db::{Appender, Compaction, KeyStates};
use crate::sys::space::Growth;

/// Which old versions of its keys a database must keep.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OldRevisions {
    Keep,
    /// Only the live keys stay.
    Drop,
    /// etcd will discard them as it starts. A replay leaves them out, so that they cannot fill its quota.
    DropIfReplayed,
    /// The database is only looked at. A replay leaves out the others if that takes less space.
    Needed {
        after: u64,
        /// A key of which all versions are needed.
        of_key: Option<Vec<u8>>,
    },
}

impl OldRevisions {
    /// For a look at the last revision, and at the past of one key at most.
    pub fn only_of(key: Option<Vec<u8>>) -> Self {
        Self::Needed { after: u64::MAX, of_key: key }
    }

    /// For a restore that bumps the revision, given its `--compact`.
    pub fn for_a_bump(compact: bool) -> Self {
        if compact { Self::Drop } else { Self::DropIfReplayed }
    }

    /// The revision at which a replay up to `end` may be compacted. Unless all history must go, the
    /// last revision stays whole: a bump counts from it, even if it only deletes.
    fn compaction_revision(&self, end: u64) -> Option<u64> {
        match self {
            Self::Keep => None,
            Self::Drop => Some(end),
            Self::DropIfReplayed => end.checked_sub(1),
            Self::Needed { after, .. } => Some(end.checked_sub(1)?.min(*after)),
        }
    }
}

/// A replay whose first pass is done. Its methods block.
pub(super) struct Replay<'a> {
    reading: &'a Reading,
    folder: &'a Path,
    snapshot_revision: u64,
    end: KeyStates,
    ttls: BTreeMap<i64, i64>,
    /// The unpacked size of the revisions after the snapshot.
    log_size: u64,
    compaction: Option<Compaction>,
}

impl<'a> Replay<'a> {
    /// Makes the first pass, and adds the revisions to `digest`.
    pub fn plan(
        reading: &'a Reading,
        (snapshot, folder): (&File, &'a Path),
        mut digest: Option<&mut DataDigest>,
    ) -> anyhow::Result<Self> {
        let Reading { history, log_reader, stop, .. } = reading;
        let spared = match history {
            OldRevisions::Needed { of_key, .. } => of_key.as_deref(),
            _ => None,
        };
        let mut states = KeyStates::of(snapshot, spared, || fail_if_stopped(stop))?;
        let snapshot_revision = states.revision();
        let end = log_reader.as_ref().map_or(snapshot_revision, |log| log.to);
        let at = history.compaction_revision(end.max(snapshot_revision));
        let compaction_if_due =
            |states: &KeyStates| (Some(states.revision()) == at).then(|| states.compaction());

        let (mut compaction, mut log_size) = (compaction_if_due(&states), 0);
        let mut ttls = BTreeMap::new();
        if let Some(log_reader) = log_reader {
            ttls = log_reader.read(|revision| {
                fail_if_stopped(stop)?;
                states.apply(&revision)?;
                if let Some(digest) = &mut digest {
                    digest.add(&revision);
                }
                if revision.number > snapshot_revision {
                    log_size += revision.encoded_len() as u64;
                    compaction = compaction.take().or_else(|| compaction_if_due(&states));
                }
                Ok(())
            })?;
        }
        if let Some(mismatch) = states.mismatch() {
            ensure!(reading.suspect == Suspect::Allow, ReplayMismatch(mismatch.to_owned()));
            warn!("continuing although the change log does not fit the snapshot: {mismatch}");
        }
        Ok(Self { reading, folder, snapshot_revision, end: states, ttls, log_size, compaction })
    }

    /// The compaction to apply, if any. It needs a second file, for the live keys, while the whole
    /// history needs only the space of the log.
    pub fn compaction(&self, snapshot: &File) -> Option<&Compaction> {
        let (compaction, live_size) = (self.compaction.as_ref()?, self.end.live_size());
        // Pages are never quite full.
        let copy_size = live_size + live_size / 4;
        match self.reading.history {
            OldRevisions::Drop => {}
            _ if copy_size <= self.log_size => {}
            OldRevisions::Keep | OldRevisions::Needed { .. } => return None,
            OldRevisions::DropIfReplayed => {
                if let Err(error) = self.reading.reserve.admit(snapshot, self.folder, copy_size) {
                    warn!(
                        "the database keeps its old revisions until etcd compacts them, because a copy without them does not fit: {error}"
                    );
                    return None;
                }
            }
        }
        Some(compaction)
    }

    /// Writes to `copy` what `compaction` keeps of the snapshot and of the log.
    pub fn write_compacted(
        &self,
        compaction: &Compaction,
        snapshot: &File,
        copy: &File,
    ) -> anyhow::Result<()> {
        compaction.copy(snapshot, copy, self.before_write(copy)?)?;
        self.write_log(copy, Some(compaction))
    }

    /// Appends every revision to the snapshot.
    pub fn append_to(&self, snapshot: &File) -> anyhow::Result<()> {
        self.write_log(snapshot, None)
    }

    fn write_log(&self, file: &File, compaction: Option<&Compaction>) -> anyhow::Result<()> {
        let Some(log_reader) = &self.reading.log_reader else { return Ok(()) };
        let (mut appender, mut before_write) =
            (Appender::new(file, compaction)?, self.before_write(file)?);
        let is_wanted = |part: &SegmentName| {
            compaction.is_none_or(|kept| kept.keeps_any(part.after.revision, part.end.revision))
        };
        log_reader.read_parts(is_wanted, |revision| {
            if revision.number <= self.snapshot_revision {
                return Ok(());
            }
            appender.append(&revision, &mut before_write)
        })?;
        Ok(appender.finish(&self.end, &self.ttls)?)
    }

    /// Checks for a stop, and for space, before a record of some size is written to `file`.
    fn before_write<'f>(
        &'f self,
        file: &'f File,
    ) -> io::Result<impl FnMut(usize) -> io::Result<()> + 'f> {
        let mut growth = Growth::new(file, self.folder, self.reading.reserve)?;
        Ok(move |size| fail_if_stopped(&self.reading.stop).and_then(|()| growth.add(size)))
    }
}
