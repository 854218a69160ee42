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
use super::{Reading, ReplayMismatch, Suspect};
use crate::changelog::SegmentName;
use crate::db::bolt::ReadPages;
use crate::db::{Appender, Compaction, KeyFilter, KeyStates};
use crate::sys::PROGRAM;
use crate::sys::signals::fail_if_stopped;
use crate::sys::space::Growth;

/// Which old versions of its keys a database must keep.
#[derive(Clone)]
pub enum OldRevisions {
    Keep,
    /// Only the live keys stay.
    Drop,
    /// etcd will discard them as it starts. A replay leaves them out, so that they cannot fill its quota.
    DropIfReplayed,
    /// The database is only looked at. A replay leaves out the others if that takes less space.
    Needed {
        after: u64,
        /// The keys of which all versions are needed.
        of_keys: Option<KeyFilter>,
    },
}

impl OldRevisions {
    /// For a look at the last revision, and perhaps at the past of some keys.
    pub fn only_of(keys: Option<KeyFilter>) -> Self {
        Self::Needed { after: u64::MAX, of_keys: keys }
    }

    /// For a restore that bumps the revision, given its `--compact`.
    pub fn for_a_bump(compact: bool) -> Self {
        if compact { Self::Drop } else { Self::DropIfReplayed }
    }

    /// Whether they are left out even if that saves no space.
    pub(super) fn must_go(&self) -> bool {
        matches!(self, Self::Drop | Self::DropIfReplayed)
    }

    /// The revision at which a replay from `start` to `end` may be compacted. Unless all history must
    /// go, the last revision stays whole: a bump counts from it, even if it only deletes.
    fn compaction_revision(&self, start: u64, end: u64) -> Option<u64> {
        let before_the_last = end.saturating_sub(1).max(start);
        match self {
            Self::Keep => None,
            Self::Drop => Some(end.max(start)),
            Self::DropIfReplayed => Some(before_the_last),
            Self::Needed { after, .. } => Some(before_the_last.min(*after)),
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
    /// The unpacked size of the log's revisions up to the compaction.
    compacted_size: u64,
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
            OldRevisions::Needed { of_keys, .. } => of_keys.clone(),
            _ => None,
        };
        let mut states = KeyStates::of(snapshot, spared, || fail_if_stopped(stop))?;
        let snapshot_revision = states.revision();
        let end = log_reader.as_ref().map_or(snapshot_revision, |log| log.to);
        let at = history.compaction_revision(snapshot_revision, end);
        let compaction_if_due =
            |states: &KeyStates| (Some(states.revision()) == at).then(|| states.compaction());

        let (mut compaction, mut compacted_size) = (compaction_if_due(&states), 0);
        let mut ttls = BTreeMap::new();
        if let Some(log_reader) = log_reader {
            ttls = log_reader.read(|revision| {
                fail_if_stopped(stop)?;
                states.apply(&revision)?;
                if let Some(digest) = &mut digest {
                    digest.add(&revision);
                }
                if revision.number > snapshot_revision && Some(revision.number) <= at {
                    compacted_size += revision.encoded_len() as u64;
                    compaction = compaction_if_due(&states);
                }
                Ok(())
            })?;
        }
        ensure!(
            states.revision() >= end,
            "the change log ends at revision {}, before revision {end}; run `{PROGRAM} verify --all`",
            states.revision()
        );
        if let Some(mismatch) = states.mismatch() {
            ensure!(reading.suspect == Suspect::Allow, ReplayMismatch(mismatch.to_owned()));
            warn!("continuing although the change log does not fit the snapshot: {mismatch}");
        }
        Ok(Self {
            reading,
            folder,
            snapshot_revision,
            end: states,
            ttls,
            compacted_size,
            compaction,
        })
    }

    /// The compaction to apply, if any. It depends only on the data, so that every node, and every
    /// repeated command, writes the same database.
    pub fn compaction(&self) -> Option<&Compaction> {
        let saves_space = self.compacted_size > self.end.live_size();
        self.compaction.as_ref().filter(|_| saves_space || self.reading.history.must_go())
    }

    /// Writes to `copy` what `compaction` keeps of the snapshot and of the log.
    pub fn write_compacted(
        &self,
        compaction: &Compaction,
        snapshot: File,
        copy: &File,
    ) -> anyhow::Result<()> {
        // The copy's pages may be less full than the snapshot's.
        let size = snapshot.metadata()?.len() / 2 * 3 + 2 * Growth::STEP as u64;
        let both_fit = self.reading.reserve.admit(copy, self.folder, size);
        let pages = if both_fit.is_ok() { ReadPages::Keep } else { ReadPages::Free };
        compaction.copy((&snapshot, pages), copy, self.before_write(copy)?)?;
        drop(snapshot);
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
