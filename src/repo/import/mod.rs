//! Copies snapshots that other tools took into a series. The originals are only read.

mod date;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::index::{Event, Index};
use super::packing::{Packed, Packing};
use super::source::{Source, Verified};
use super::verify::{CopyState, Finding, Verifier};
use super::{Context, Repository, upload};
use crate::archive::{Entry, Keys, Recipients};
use crate::db::{HASH_SIZE, HashCheck, TrailingHash};
use crate::evidence::Fact;
use crate::model::{
    Imported, JobName, Manifest, Origin, Record, Sha256, SnapshotInfo, SnapshotName, Status,
    StoreName,
};
use crate::settings::BackupOptions;
use crate::sys::durable::{self, IoContext, Staged};
use crate::sys::signals::fail_if_stopped;
use crate::sys::space::{Cache, Spool};
use crate::sys::task::blocking;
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
    pub path: &'a Path,
    taken: Timestamp,
    pub imported: Imported,
    database_size: u64,
}

impl Original<'_> {
    /// Sorts files as [`Record::order_by_date`] sorts their copies.
    pub fn order(&self) -> (i64, u64) {
        (self.taken.as_second(), self.imported.revision)
    }
}

/// The name that a file has, or gets, in the series.
pub struct Planned {
    pub name: SnapshotName,
    /// False if the series has the same snapshot already.
    pub is_new: bool,
    contents: Sha256,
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
            imported: Imported {
                from,
                dated_by,
                date: Some(taken),
                revision,
                contents_sha256: checked.sha256,
            },
            database_size: checked.database_size,
        })
    }

    /// The good copies that earlier imports made in the series.
    fn earlier<'i>(&self, index: &'i Index) -> impl Iterator<Item = (&'i Record, &'i Imported)> {
        let is_good = |copy: &&Record| {
            copy.status.is_intact() && self.repo.settings().is_in_series(copy, &self.job)
        };
        let copies = index.records.iter().filter(is_good);
        copies.filter_map(|copy| Some((copy, copy.info.imported.as_ref()?)))
    }

    /// Those of them that are of `original`, for any recipients.
    fn all_copies_of<'i>(
        &self,
        original: &Original<'_>,
        index: &'i Index,
    ) -> impl Iterator<Item = &'i Record> {
        let contents = original.imported.contents_sha256;
        let same = self.earlier(index).filter(move |(_, file)| file.contents_sha256 == contents);
        same.map(|(copy, _)| copy)
    }

    /// Those for today's recipients. Another may be of no use, or in plaintext that is no longer uploaded.
    fn copies_of<'i>(
        &self,
        original: &Original<'_>,
        index: &'i Index,
    ) -> impl Iterator<Item = &'i Record> {
        let recipients = self.recipients();
        self.all_copies_of(original, index).filter(move |copy| {
            BTreeSet::from_iter(&copy.info.recipients) == BTreeSet::from_iter(&recipients)
        })
    }

    fn recipients(&self) -> Vec<String> {
        self.repo.settings().recipients().map(Recipients::texts).unwrap_or_default()
    }

    /// The paths of two files of which the first has the earlier date, but the higher revision. One
    /// is of `originals`, and the other may have been imported before.
    pub fn out_of_order<'o>(
        &self,
        originals: impl Iterator<Item = &'o Original<'o>>,
        index: &'o Index,
    ) -> Option<[&'o str; 2]> {
        let new: Vec<_> = originals.map(|it| (it.order(), &it.imported)).collect();
        let is_new =
            |file: &Imported| new.iter().any(|(_, it)| it.contents_sha256 == file.contents_sha256);
        let old = self.earlier(index).filter(|(_, file)| !is_new(file));
        let mut all: Vec<_> =
            old.map(|(copy, file)| (copy.order_by_date(), file)).chain(new.clone()).collect();
        all.sort_by_key(|(order, _)| *order);
        let mut pairs = all.array_windows().map(|[(_, earlier), (_, later)]| [*earlier, *later]);
        let pair = pairs.find(|[a, b]| a.revision > b.revision && (is_new(a) || is_new(b)))?;
        Some(pair.map(|file| file.from.as_str()))
    }

    /// What [`Self::import`] would do, after it had imported the `planned` files. It reads no copy.
    pub fn plan(
        &self,
        original: &Original<'_>,
        index: &Index,
        planned: &[Planned],
    ) -> anyhow::Result<Planned> {
        let contents = original.imported.contents_sha256;
        let stored = self.copies_of(original, index).next().map(|copy| &copy.name);
        let twin = planned.iter().find(|it| it.contents == contents).map(|it| &it.name);
        Ok(match stored.or(twin) {
            Some(name) => Planned { name: name.clone(), is_new: false, contents },
            None => {
                Planned { name: self.free_name(original, index, planned)?, is_new: true, contents }
            }
        })
    }

    /// The name for the file's own time, or else for the next second that is free. It comes after
    /// the file's earlier copies, so that `latest` gives the new one.
    fn free_name(
        &self,
        original: &Original<'_>,
        index: &Index,
        planned: &[Planned],
    ) -> anyhow::Result<SnapshotName> {
        let settings = self.repo.settings();
        let taken =
            index.records.iter().map(|it| &it.name).chain(planned.iter().map(|it| &it.name));
        let earlier = self.all_copies_of(original, index).map(|copy| copy.name.taken());
        let first = earlier.fold(original.taken.max(Timestamp::UNIX_EPOCH), Ord::max);
        let compression = self.options().archive.compression();
        let times = std::iter::successors(Some(first), |at| {
            at.checked_add(SignedDuration::from_secs(1)).ok()
        });
        let mut names = times.map(|at| settings.snapshot_name(&self.job, at, compression));
        let name = names.find(|name| !taken.clone().any(|other| other.has_same_stem(name)));
        name.context("found no free name for it")
    }

    /// Copies the file unless that has been done, and makes the uploads that are still pending.
    pub async fn import(
        &self,
        context: Context<'_>,
        original: &Original<'_>,
    ) -> anyhow::Result<Planned> {
        let (repo, local) = (self.repo, StoreName::local());
        let index = repo.reconcile(std::slice::from_ref(&local)).await.index;
        let contents = original.imported.contents_sha256;
        let planned = if let Some(name) = self.good_copy(original, &index).await {
            Planned { name, is_new: false, contents }
        } else {
            let name = self.free_name(original, &index, &[])?;
            self.copy(context, original, name.clone()).await?;
            Planned { name, is_new: true, contents }
        };

        let index = repo.index().await;
        let copies = index.records.iter().filter(|copy| copy.name == planned.name);
        let Some(own) = copies.clone().find(|copy| copy.store == local) else { return Ok(planned) };
        for pending in copies.filter(|copy| copy.status == Status::Pending) {
            if let Err(error) =
                upload::to_one(context, repo.store(&pending.store)?, own).await.result
            {
                error!("{error}; the daemon, or this command, will try again");
            }
        }
        Ok(planned)
    }

    /// Reads earlier copies until one is good, and marks the bad ones. One that cannot be read does
    /// not count, since "already imported" may make somebody delete the original.
    async fn good_copy(&self, original: &Original<'_>, index: &Index) -> Option<SnapshotName> {
        let verifier = Verifier { repo: self.repo, keys: Arc::default(), progress: self.progress };
        let mut copies: Vec<_> = self.copies_of(original, index).collect();
        copies.sort_by_key(|copy| !copy.store.is_local());
        for copy in copies {
            let Some(Finding { result, message, .. }) = verifier.examine(copy).await else {
                continue;
            };
            if result == CopyState::Good {
                return Some(copy.name.clone());
            }
            warn!("{} in store {}: {}", copy.name, copy.store, message.unwrap_or_default());
        }
        None
    }

    /// Writes the local copy, and its manifest before it.
    async fn copy(
        &self,
        context: Context<'_>,
        original: &Original<'_>,
        name: SnapshotName,
    ) -> anyhow::Result<()> {
        let (settings, local) = (self.repo.settings(), self.repo.local());
        let recipients = settings.recipients().cloned();
        let is_a_job = settings.jobs.contains_key(&self.job);
        let origin = if is_a_job { Origin::Adopted } else { Origin::OnDemand };
        let info = SnapshotInfo {
            database_size: Some(original.database_size),
            recipients: self.recipients(),
            imported: Some(original.imported.clone()),
            ..settings.info_for(&self.job, origin)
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
        self.repo.record(Event::Adopted(Box::new(record))).await;
        Ok(())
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
            fail_if_stopped(&self.stop)?;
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
