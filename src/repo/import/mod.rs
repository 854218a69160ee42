//! Copies snapshots that other tools took into a series. The originals are only read.

mod date;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use tokio_util::sync::CancellationToken;

use super::index::{Event, Index};
use super::packing::{Packed, Packing};
use super::source::{Source, Verified};
use super::{Context, Repository};
use crate::archive::{Entry, Keys, Recipients};
use crate::db::{HASH_SIZE, HashCheck, TrailingHash};
use crate::evidence::Fact;
use crate::model::{
    Imported, JobName, Manifest, Origin, Record, Sha256, SnapshotInfo, SnapshotName,
};
use crate::settings::BackupOptions;
use crate::sys::durable::{self, IoContext, Staged, blocking};
use crate::sys::space::{Cache, Spool};
use crate::sys::{Meter, Progress, text};

/// Imports files into one series.
pub struct Importer<'a> {
    pub repo: &'a Repository,
    pub job: JobName,
    pub keys: Arc<Keys>,
    pub hash: HashCheck,
    pub progress: &'a dyn Progress,
}

/// A file that has been checked and dated.
pub struct Original<'a> {
    path: &'a Path,
    taken: Timestamp,
    pub imported: Imported,
    database_size: u64,
}

impl Importer<'_> {
    /// The series is a job's, or else is like an on-demand one.
    pub fn options(&self) -> BackupOptions {
        let settings = self.repo.settings();
        let of_the_job = settings.jobs.get(&self.job).map(|job| job.options.clone());
        of_the_job.unwrap_or_else(|| BackupOptions::new(settings.remote_names()))
    }

    /// Reads the whole file, and writes nothing.
    pub async fn check<'p>(&self, path: &'p Path) -> anyhow::Result<Original<'p>> {
        let source = Source::open(path)?.with_keys(&self.keys);
        let Verified { checked, .. } = source.verify_with(self.hash, self.progress).await?;
        let contents = checked.contents.context("its structure check failed")?;
        let modified = path.metadata().and_then(|file| file.modified()).cannot("read", path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let (taken, dated_by) =
            date::of(&name, modified.try_into()?, &TimeZone::system(), Timestamp::now());
        let (from, revision) = (text::absolute_path(path), contents.revision);
        Ok(Original {
            path,
            taken,
            imported: Imported { from, dated_by, revision, contents_sha256: checked.sha256 },
            database_size: checked.database_size,
        })
    }

    /// An intact copy from an earlier import of the same snapshot into this series.
    pub fn earlier<'i>(&self, index: &'i Index, original: &Original<'_>) -> Option<&'i Record> {
        let contents = |imported: &Imported| imported.contents_sha256;
        index.records.iter().find(|copy| {
            copy.status.is_intact()
                && self.repo.settings().is_in_series(copy, &self.job)
                && copy.info.imported.as_ref().map(contents) == Some(contents(&original.imported))
        })
    }

    /// The name for the file's time, or for the next second that is not `taken`.
    pub fn free_name(
        &self,
        original: &Original<'_>,
        is_taken: impl Fn(&SnapshotName) -> bool,
    ) -> anyhow::Result<SnapshotName> {
        let (settings, compression) = (self.repo.settings(), self.options().archive.compression());
        let (node, step) = (settings.name_in_series(&self.job), SignedDuration::from_secs(1));
        let first = original.taken.max(Timestamp::UNIX_EPOCH);
        let times = std::iter::successors(Some(first), |at| at.checked_add(step).ok());
        let mut names = times.map(|at| SnapshotName::new(&self.job, &node, at, compression));
        let name = names.find(|name| !is_taken(name)).context("found no free name for it")?;
        Ok(if settings.encryption.is_some() { name.encrypted() } else { name })
    }

    /// Writes the local copy, and its manifest before it.
    pub async fn copy(
        &self,
        context: Context<'_>,
        original: &Original<'_>,
        name: SnapshotName,
    ) -> anyhow::Result<Record> {
        let (settings, local) = (self.repo.settings(), self.repo.local());
        let recipients = settings.encryption.as_ref().map(|keys| keys.recipients.clone());
        let is_a_job = settings.jobs.contains_key(&self.job);
        let info = SnapshotInfo {
            job: Some(self.job.clone()),
            node_name: Some(settings.node_name.clone()),
            cluster_name: settings.cluster_name.clone(),
            scope: settings.scope_of(&self.job),
            origin: if is_a_job { Origin::Adopted } else { Origin::OnDemand },
            database_size: Some(original.database_size),
            recipients: recipients.iter().flat_map(Recipients::texts).collect(),
            imported: Some(original.imported.clone()),
            ..SnapshotInfo::default()
        };
        let source = Source::open(original.path)?.with_keys(&self.keys);
        let copying = Copying {
            meter: source.meter("import", self.progress),
            source,
            expected: original.imported.contents_sha256,
            stop: context.stop.clone(),
        };
        let size = original.database_size + HASH_SIZE as u64;
        let entry = Entry { name: name.stem(), size, modified: name.taken() };
        let how = (self.options().archive, settings.compression_threads);
        let (folder, reserve) = (settings.snapshot_dir.clone(), settings.min_free_space);
        let write = move || {
            let file = Staged::new(&folder.join(name.to_string()))?;
            let spool = Spool::new(file.file(), &folder, reserve, Cache::Drop)?;
            let packing = Packing::new(spool, how, recipients.as_ref(), entry)?;
            let Packed { size, sha256, .. } = copying.write_to(packing)?;
            let info = SnapshotInfo { size: Some(size), sha256: Some(sha256), ..info };
            let manifest = Manifest::new(name, info, None);
            durable::write(&folder.join(Manifest::key(&manifest.name)), &manifest.to_json()?)?;
            anyhow::Ok(file.publish().map(|()| manifest)?)
        };
        let manifest = blocking(write).await?;
        let location = local.location(&manifest.name.to_string());
        let record = Record::from_manifest(manifest, local.name().clone(), location);
        self.repo.add_evidence([Fact::Imported { snapshot: record.name.clone() }]).await;
        self.repo.record(Event::Adopted(Box::new(record.clone()))).await;
        Ok(record)
    }
}

/// The second pass over an original.
struct Copying {
    source: Source,
    /// What the first pass found.
    expected: Sha256,
    meter: Meter,
    stop: CancellationToken,
}

impl Copying {
    /// A database without etcd's hash gets one, so that the copy is a snapshot like any other.
    fn write_to(self, mut packing: Packing) -> anyhow::Result<Packed> {
        let read = self.source.read(HashCheck::Skipped, self.meter, |block, _| {
            if self.stop.is_cancelled() {
                return Err(io::Error::other("interrupted"));
            }
            packing.write(block.to_vec())
        })?;
        ensure!(
            read.checked.sha256 == self.expected,
            "it changed while it was being read; try again"
        );
        if read.checked.hash == TrailingHash::Missing {
            packing.write(self.expected.bytes().to_vec())?;
        }
        packing.finish()
    }
}
