//! Rehearses a restore: downloads a copy, restores it, boots etcd on it, and stores a report.
//!
//! It takes no run lock and changes no snapshot, so it runs beside backups without holding one up.

pub mod binary;
mod changelog;
mod choose;
mod rehearse;
mod scratch;
mod server;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::choose::Wanted;
pub use self::choose::{NothingToDrill, Subject};
use self::rehearse::Ending;
pub use self::scratch::sweep;
use crate::archive::Keys;
use crate::changelog::SegmentReader;
use crate::db::HashCheck;
use crate::kubernetes::encryption::AtRestKeys;
use crate::model::{Damage, DrillDetails, DrillReport, DrillResult, Record, Status};
use crate::repo::index::Event;
use crate::repo::source::{ReadError, Source};
use crate::repo::verify::is_gone;
use crate::repo::{Repository, Selector, included};
use crate::restore::BadStructure;
use crate::sys::{Progress, text};

/// Retention may remove a copy between its listing and its download.
const ATTEMPTS: usize = 3;

/// All that a drill works with.
pub struct Drill<'a> {
    pub repo: &'a Repository,
    pub keys: Arc<Keys>,
    /// The etcd to start, instead of the configured one.
    pub etcd_binary: Option<PathBuf>,
    pub progress: &'a dyn Progress,
    pub stop: &'a CancellationToken,
}

/// Why there is no report.
#[derive(Debug, thiserror::Error)]
pub enum NotRun {
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Nothing(#[from] NothingToDrill),
}

struct Fetched {
    source: Source,
    log_reader: Option<Arc<SegmentReader>>,
    /// Unless it is a path.
    copy: Option<Record>,
}

impl Drill<'_> {
    pub async fn run(&self, subject: &Subject) -> Result<DrillReport, NotRun> {
        let (settings, started_at) = (self.repo.settings(), Timestamp::now());
        let mut details =
            DrillDetails { cluster_name: settings.cluster_name.clone(), ..DrillDetails::default() };
        let ending = Box::pin(self.rehearse_on(subject, &mut details)).await;
        let (result, message) = match ending {
            _ if self.stop.is_cancelled() => return Err(NotRun::Interrupted),
            Ok(Ending::Booted) => (DrillResult::Passed, None),
            Ok(Ending::NotBooted(why)) => (DrillResult::NotBooted, Some(why)),
            Err(error) => match error.downcast::<NothingToDrill>() {
                Ok(nothing) => return Err(nothing.into()),
                Err(error) => (DrillResult::Failed, Some(format!("{error:#}"))),
            },
        };
        details.message = message.map(|message| text::one_line(&message));
        let report = DrillReport::new(result, started_at, settings.node_name.clone(), details);
        self.file(&report).await;
        Ok(report)
    }

    async fn rehearse_on(
        &self,
        subject: &Subject,
        details: &mut DrillDetails,
    ) -> anyhow::Result<Ending> {
        let fetched = self.stop.run_until_cancelled(Box::pin(self.fetch(subject, details))).await;
        let Fetched { source, log_reader, copy } = fetched.ok_or(NotRun::Interrupted)??;
        let mut at_rest = AtRestKeys::default();
        // Its error waits, since damage to the snapshot itself matters more.
        let included = match &copy {
            Some(copy) => included::check(self.repo.store(&copy.store)?, copy, &self.keys)
                .await
                .and_then(|tar| included::at_rest_keys(&tar))
                .map(|keys| at_rest = keys),
            None => Ok(()),
        };
        let hash = if let Subject::File(_, hash) = subject { *hash } else { HashCheck::Required };
        let ending =
            self.rehearse((source.with_keys(&self.keys), hash, at_rest), log_reader, details).await;
        let Some(copy) = copy else { return ending };
        let is_damage = |error: &&anyhow::Error| {
            matches!(error.downcast_ref(), Some(ReadError::Corrupt(_)))
                || (error.is::<BadStructure>() && copy.status != Status::Suspect)
        };
        if let Some(error) = ending.as_ref().err().filter(is_damage) {
            details.damaged = true;
            let damage = if error.is::<BadStructure>() { Damage::Structure } else { Damage::Bytes };
            self.repo.record(Event::found_damaged(&copy, damage, error.to_string())).await;
        }
        let ending = ending?;
        included?;
        // An older snapshot may well be from before the files were included.
        if matches!(subject, Subject::Stored(Wanted { selector: Selector::Latest(_), .. }))
            && copy.info.imported.is_none()
        {
            included::check_it_can_rebuild(self.repo, &copy, &self.keys).await?;
        }
        if matches!(subject, Subject::Stored(wanted) if wanted.target.is_none()) {
            Box::pin(self.check_the_log(&copy, details)).await?;
        }
        Ok(ending)
    }

    async fn fetch(
        &self,
        subject: &Subject,
        details: &mut DrillDetails,
    ) -> anyhow::Result<Fetched> {
        let wanted = match subject {
            Subject::File(path, _) => return open(path, details),
            Subject::Stored(wanted) => wanted,
        };
        let mut attempts = 1..=ATTEMPTS;
        loop {
            let copy = wanted.find(self.repo, details).await?;
            let start = tokio::time::Instant::now();
            let (copy, log_reader) = self.after_base(wanted, copy, details).await?;
            match Source::fetch(self.repo, &copy, self.progress).await {
                Err(error) if is_gone(&error) && attempts.next() < Some(ATTEMPTS) => {}
                source => {
                    details.download_seconds = Some(start.elapsed().as_secs_f64());
                    return Ok(Fetched { source: source?, log_reader, copy: Some(copy) });
                }
            }
        }
    }

    /// Here, and beside the copy. Read-only keys allow only the first.
    async fn file(&self, report: &DrillReport) {
        // A drill of the past says nothing of today's copies.
        if self.repo.settings().as_of.is_some() {
            return;
        }
        self.repo.record(Event::Drilled(Box::new(report.clone()))).await;
        let stores = self.repo.stores();
        for store in stores.filter(|store| {
            store.name().is_local() || Some(store.name()) == report.details.store.as_ref()
        }) {
            let (key, json) = (report.key(), report.to_json());
            if let Some(Err(error)) = self.stop.run_until_cancelled(store.write(&key, json)).await {
                warn!("the drill's report is not stored there: {error}");
            }
        }
    }
}

fn open(path: &Path, details: &mut DrillDetails) -> anyhow::Result<Fetched> {
    details.snapshot = Some(text::absolute_path(path));
    let source = Source::open(path).map_err(|error| NothingToDrill(format!("{error:#}")))?;
    Ok(Fetched { source, log_reader: None, copy: None })
}
