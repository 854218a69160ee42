//! `verify --all`: reads every copy again, and `--repair` replaces the bad ones.

mod all;
mod descriptions;
mod log;

use std::sync::Arc;

use anyhow::{Context as _, ensure};
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::index::Event;
use super::source::{ReadError, Source};
use super::upload::{self, outgoing};
use super::{Context, Repository, included};
use crate::archive::Keys;
use crate::model::{Damage, Included, Level, Manifest, Record, Status, StoreName};
use crate::repo;
use crate::store::{self, Fault, FaultKind};
use crate::sys::Progress;
use crate::sys::durable::IoContext;

/// What `verify --all` found one copy to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CopyState {
    Good,
    /// It is as it was written, and its manifest says that its structure was bad already.
    Suspect,
    Damaged,
    /// The snapshot is good, but its included files are missing or damaged.
    Incomplete,
    /// Its upload is pending.
    Missing,
    /// Its hash is right, but none of the given keys opens it.
    Locked,
    Repaired,
    /// This says nothing about the copy.
    Unread,
}

/// What to do with a bad copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDamage {
    Report,
    Repair,
}

/// One line of the report of `verify --all`.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Finding {
    /// The name of a snapshot, or of a part of the change log.
    pub name: String,
    pub store: StoreName,
    pub result: CopyState,
    pub level: Option<Level>,
    pub message: Option<String>,
}

/// Reads stored copies again, and checks them.
pub struct Verifier<'a> {
    pub repo: &'a Repository,
    pub keys: Arc<Keys>,
    pub progress: &'a dyn Progress,
}

impl Verifier<'_> {
    /// Records what it finds. `None` if the copy was pruned meanwhile.
    pub async fn examine(&self, copy: &Record) -> Option<Finding> {
        let (result, level, message) = match self.read(copy).await {
            Ok(found) => found,
            Err(error) if is_gone(&error) => return None,
            Err(error) => (CopyState::Unread, None, Some(format!("{error:#}"))),
        };
        match (result, message.clone()) {
            (CopyState::Damaged, Some(cause)) => {
                let damage = if level.is_some() { Damage::Structure } else { Damage::Bytes };
                self.repo.record(Event::found_damaged(copy, damage, cause)).await;
            }
            (CopyState::Good | CopyState::Suspect | CopyState::Incomplete, _)
                if copy.status == Status::Damaged =>
            {
                self.repo.record(Event::FoundIntact(copy.store.clone(), copy.name.clone())).await;
            }
            _ => {}
        }
        Some(Finding {
            name: copy.name.to_string(),
            store: copy.store.clone(),
            result,
            level,
            message,
        })
    }

    async fn read(
        &self,
        copy: &Record,
    ) -> anyhow::Result<(CopyState, Option<Level>, Option<String>)> {
        if copy.status == Status::Pending {
            return Ok((CopyState::Missing, None, Some("the store does not have it".to_owned())));
        }
        let source = Source::fetch(self.repo, copy, self.progress).await?.with_keys(&self.keys);
        let (level, message) =
            match source.verify(self.progress).await.map(|read| read.checked.contents) {
                Ok(Ok(_)) => (Level::Structure, None),
                Ok(Err(error)) => {
                    let was_known = copy.status == Status::Suspect;
                    let result = if was_known { CopyState::Suspect } else { CopyState::Damaged };
                    let message = format!("its hash is right, but its structure is not: {error}");
                    return Ok((result, Some(Level::Hash), Some(message)));
                }
                // A hash says nothing about what a check of the structure has found.
                Err(ReadError::Locked(_))
                    if copy.status == Status::Damaged
                        && self.repo.index().await.has_bad_structure(copy) =>
                {
                    return Ok((CopyState::Damaged, Some(Level::Hash), copy.message.clone()));
                }
                Err(ReadError::Locked(lock)) if lock.hash_is_right && !self.keys.is_empty() => {
                    return Ok((CopyState::Locked, Some(Level::Hash), Some(lock.to_string())));
                }
                Err(ReadError::Locked(lock)) if lock.hash_is_right => (
                    Level::Hash,
                    Some("encrypted, so only the stored file's hash was checked".to_owned()),
                ),
                Err(ReadError::Corrupt(cause)) => {
                    return Ok((CopyState::Damaged, None, Some(cause)));
                }
                Err(error) => return Err(error.into()),
            };
        if copy.info.included.is_some()
            && included::read(self.repo.store(&copy.store)?, copy).await?.is_none()
        {
            return Ok((CopyState::Incomplete, Some(level), Some(included::LOST.to_owned())));
        }
        Ok((CopyState::Good, Some(level), message))
    }

    /// Replaces what is wrong with `bad` from another of `copies` that proves good now.
    async fn repair(
        &self,
        context: Context<'_>,
        bad: &Record,
        copies: &[Record],
        finding: &mut Finding,
    ) {
        let others: Vec<_> = copies
            .iter()
            .filter(|other| {
                other.name == bad.name
                    && other.store != bad.store
                    && other.status.is_intact()
                    && other.info.is_of_cluster(self.repo.settings().cluster_name.as_ref())
                    // Another snapshot of the same name would put other data in its place.
                    && (bad.info.sha256.is_none() || other.is_copy_of(bad))
            })
            .collect();
        let mut outcome = Err(anyhow::anyhow!("no other store has a good copy"));
        for good in others {
            outcome = self.replace(context, bad, good, finding.result).await;
            if outcome.is_ok() {
                break;
            }
        }
        let was = finding.message.take().unwrap_or_default();
        finding.message = Some(match outcome {
            Ok((from, level)) => {
                (finding.result, finding.level) = (CopyState::Repaired, level);
                format!("replaced from store {from}, since {was}")
            }
            Err(error) => format!("{was}; not repaired: {error:#}"),
        });
    }

    async fn replace(
        &self,
        context: Context<'_>,
        bad: &Record,
        good: &Record,
        wrong: CopyState,
    ) -> anyhow::Result<(StoreName, Option<Level>)> {
        let (from, to) = (self.repo.store(&good.store)?, self.repo.store(&bad.store)?);
        if wrong == CopyState::Missing {
            upload::to_one(context, to, good).await.result?;
        } else if wrong == CopyState::Damaged {
            repo::refuse_newer_manifest(to, &bad.name).await?;
            if bad.store.is_local() {
                let settings = self.repo.settings();
                let folder = &settings.snapshot_dir;
                let (disk, size) =
                    (std::fs::File::open(folder).cannot("open", folder)?, good.info.size);
                settings.min_free_space.admit(&disk, folder, size.unwrap_or_default())?;
            }
            // A put is completed only if the hash is right, so a bad source replaces nothing.
            let file = from.get(&good.name.to_string()).await?;
            let file = file
                .map_err(|fault| Fault::other(format!("the other copy broke off: {fault}")))
                .boxed();
            outgoing::put(context, to, good, file).await?;
            if bad.info.sha256 != good.info.sha256 || bad.info.size != good.info.size {
                let manifest =
                    Manifest::new(good.name.clone(), good.info.clone(), good.message.clone());
                to.write(&Manifest::key(&bad.name), manifest.to_json()?).await?;
            }
        }
        if let Some(file) = included::read(from, good).await?
            && included::read(to, good).await?.is_none()
        {
            to.write(&Included::key(&bad.name), file).await?;
        }
        let mut replaced = good.clone();
        replaced.store = bad.store.clone();
        let (result, level, message) = self.read(&replaced).await.context("cannot read it back")?;
        ensure!(
            matches!(result, CopyState::Good | CopyState::Suspect | CopyState::Locked),
            "{}",
            message.unwrap_or_default()
        );
        self.repo.record(Event::FoundIntact(bad.store.clone(), bad.name.clone())).await;
        Ok((good.store.clone(), level))
    }
}

/// Whether fetching a copy failed because it is no longer there.
pub fn is_gone(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<store::Error>()
        .is_some_and(|error| error.fault.kind == FaultKind::NotFound)
        || error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}
