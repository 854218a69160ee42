//! A snapshot that an operator named, found and ready to be read.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use tracing::warn;

use super::{LogAfterBase, Reading, Suspect};
use crate::archive::Keys;
use crate::changelog;
use crate::db::HashCheck;
use crate::db::data_dir::DataDir;
use crate::evidence::{Fact, Restored};
use crate::model::{Damage, Manifest, Owner, Record, SnapshotName, Status, StoreName};
use crate::repo::index::Event;
use crate::repo::source::{ReadError, Source};
use crate::repo::{Repository, Selector};
use crate::sys::space::Reserve;
use crate::sys::task::blocking;
use crate::sys::{Progress, signals, text};

/// A snapshot that has been found, with the keys to decrypt it and any log to replay onto it.
pub struct ResolvedSnapshot {
    pub place: Place,
    pub keys: Arc<Keys>,
    /// The change log to replay, if there is a target.
    pub after_base: Option<LogAfterBase>,
}

/// Where a snapshot is: at a path, or in a store.
pub enum Place {
    /// A path needs no configuration, but a usable one still gives the reserve and the index.
    Path(PathBuf, Option<Repository>),
    Stored(Box<Record>, Repository),
}

impl ResolvedSnapshot {
    pub fn record(&self) -> Option<&Record> {
        match &self.place {
            Place::Path(..) => None,
            Place::Stored(record, _) => Some(record),
        }
    }

    pub fn repo(&self) -> Option<&Repository> {
        match &self.place {
            Place::Path(_, repo) => repo.as_ref(),
            Place::Stored(_, repo) => Some(repo),
        }
    }

    /// What names exactly this snapshot on a command line.
    pub fn argument(&self) -> String {
        match &self.place {
            Place::Path(path, _) => text::absolute_path(path),
            Place::Stored(record, _) => record.name.to_string(),
        }
    }

    /// For a message: the snapshot, and how far the change log takes it.
    pub fn with_its_end(&self) -> String {
        match self.after_base.as_ref().filter(|after_base| after_base.log_reader.is_some()) {
            Some(after_base) => {
                format!("{self}, with the change log up to {},", after_base.reached)
            }
            None => self.to_string(),
        }
    }

    /// The evidence record's entry for a restore of this.
    pub fn evidence_of(&self, what: Restored) -> Fact {
        let to_revision = self.after_base.as_ref().map(|log| log.reached.revision);
        Fact::Restored { what, snapshot: self.argument(), to_revision }
    }

    /// When it was taken, by its name or else by the file's time.
    pub fn created_at(&self) -> Option<Timestamp> {
        match &self.place {
            Place::Stored(record, _) => Some(record.name.taken()),
            Place::Path(path, _) => {
                match path.file_name()?.to_string_lossy().parse::<SnapshotName>() {
                    Ok(name) => Some(name.taken()),
                    Err(_) => path.metadata().ok()?.modified().ok()?.try_into().ok(),
                }
            }
        }
    }

    /// The highest revision that a client may remember: from the index, the log and the old member.
    pub async fn highest_revision(&self, target: Option<&DataDir>) -> u64 {
        let logged = self.after_base.as_ref().map(|after_base| after_base.highest);
        let mut highest = target.and_then(DataDir::revision).max(logged);
        if let Some(repo) = self.repo() {
            highest = highest.max(Some(repo.index().await.highest_revision(repo.settings())));
            if repo.settings().as_of.is_some() {
                match Box::pin(repo.highest_revision_today()).await {
                    Ok(today) => highest = highest.max(Some(today)),
                    Err(error) => warn!("the bump may be too small for later revisions: {error:#}"),
                }
            }
        }
        highest.unwrap_or(0)
    }

    /// The files that other members need from this disk, if they are to read from store `from`.
    pub async fn local_only_files(&self, from: Option<&StoreName>) -> Vec<String> {
        let mut files = Vec::new();
        if from.is_some_and(StoreName::is_local) || !self.is_in_a_remote_store().await {
            files.push(self.argument());
            files.extend(self.record().map(|copy| Manifest::key(&copy.name)));
        }
        if self.after_base.as_ref().is_some_and(|after_base| after_base.is_local_only) {
            files.push(changelog::FOLDER.to_owned());
        }
        files
    }

    async fn is_in_a_remote_store(&self) -> bool {
        let Place::Stored(record, repo) = &self.place else { return false };
        let is_remote_copy = |copy: &Record| {
            copy.is_copy_of(record) && !copy.store.is_local() && copy.status.is_intact()
        };
        is_remote_copy(record) || repo.index().await.records.iter().any(is_remote_copy)
    }

    /// Its store, if another has a different snapshot of the same name.
    pub async fn store_if_ambiguous(&self) -> Option<&StoreName> {
        let Place::Stored(record, repo) = &self.place else { return None };
        repo.index().await.namesake_of(record).map(|_| &record.store)
    }

    /// Why its manifest calls it suspect.
    pub fn suspect_reason(&self) -> Option<&str> {
        self.record().filter(|record| record.status == Status::Suspect)?.message.as_deref()
    }

    pub async fn open(&self, progress: &dyn Progress) -> anyhow::Result<Source> {
        let source = match &self.place {
            Place::Path(path, _) => Source::open(path),
            Place::Stored(record, repo) => Source::fetch(repo, record, progress).await,
        };
        Ok(source?.with_keys(&self.keys))
    }

    /// Fetches the snapshot and hands it to `work`, on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        progress: &dyn Progress,
        verb: &str,
        hash: HashCheck,
        allow_suspect: bool,
        work: impl FnOnce(Reading) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        if let Some(reason) = self.suspect_reason() {
            ensure!(
                allow_suspect,
                "{self} is marked suspect: {reason}; if it is the best there is, add --allow-suspect"
            );
            warn!("{self} is marked suspect: {reason}");
        }
        if let Some(failed_range) =
            self.after_base.as_ref().and_then(|after_base| after_base.failed_range)
        {
            ensure!(
                allow_suspect,
                "{failed_range}; pick a point outside that, or if it is the best there is, add --allow-suspect"
            );
            warn!("{failed_range}");
        }
        if let Place::Stored(record, repo) = &self.place
            && let Some(other) = record.info.other_cluster(repo.settings().cluster_name.as_ref())
        {
            warn!("{self} belongs to cluster {other}");
        }
        if self.record().is_some_and(|record| record.standing.owner == Owner::OtherCluster) {
            warn!("{self} may belong to another cluster, since several share its folder");
        }
        // Before any download, so that the refusal comes at once.
        if let Some(record) = self.record().filter(|record| record.name.is_encrypted()) {
            ensure!(
                !self.keys.is_empty(),
                "cannot {verb} {self}: {}",
                self.keys.explain_lock(&record.info.recipients)
            );
        }
        let stop = signals::cancel_on_termination()?;
        let source = signals::unless_stopped(&stop, self.open(progress)).await?;
        let reserve = self.repo().map_or(Reserve::Bytes(0), |repo| repo.settings().min_free_space);
        let meter = source.meter(verb, progress);
        let reading = Reading {
            log_reader: self
                .after_base
                .as_ref()
                .and_then(|after_base| after_base.log_reader.clone()),
            hash,
            suspect: if allow_suspect { Suspect::Allow } else { Suspect::Refuse },
            ..Reading::new(source, reserve, meter, stop)
        };
        let result = blocking(move || {
            reading.source.check_key()?;
            work(reading)
        })
        .await;
        self.note_damage(result.as_ref().err().and_then(anyhow::Error::downcast_ref)).await;
        result.with_context(|| format!("cannot {verb} {self}"))
    }

    /// Records that the copy is corrupt, so that it counts neither towards `keep` nor as `latest`.
    pub async fn note_damage(&self, error: Option<&ReadError>) {
        if let (Place::Stored(record, repo), Some(ReadError::Corrupt(cause))) = (&self.place, error)
        {
            repo.record(Event::found_damaged(record, Damage::Bytes, cause.clone())).await;
            let index = repo.index().await;
            if let Some(other) =
                index.records.iter().find(|copy| copy.is_copy_of(record) && copy.status.is_intact())
            {
                warn!("{self} is damaged, but there is another copy: try --from {}", other.store);
            }
        }
    }
}

/// Finds out where a file is. A path to one of our own files gets its manifest's checks too.
pub async fn resolve_path(path: &Path, repo: Option<Repository>) -> Place {
    let Some(repo) = repo else { return Place::Path(path.to_owned(), None) };
    let name = path.canonicalize().ok().and_then(|real| {
        let is_ours = real.parent()? == repo.settings().snapshot_dir.canonicalize().ok()?;
        real.file_name()?.to_str()?.parse().ok().filter(|_| is_ours)
    });
    if let Some(name) = name
        && let Ok(record) = Selector::Named(name).find(&repo, Some(&StoreName::local())).await
    {
        return Place::Stored(Box::new(record), repo);
    }
    Place::Path(path.to_owned(), Some(repo))
}

impl fmt::Display for ResolvedSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Path(path, _) => write!(f, "{}", path.display()),
            Place::Stored(record, _) => write!(f, "{} in store {}", record.name, record.store),
        }
    }
}
