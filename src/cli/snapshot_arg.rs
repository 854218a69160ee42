//! The SNAPSHOT argument: a path, an exact name, or `latest`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use tracing::warn;

use super::exit::Usage;
use super::session::{self, Session};
use crate::database::{HashCheck, Membership};
use crate::durable::blocking;
use crate::index::{Catalog, Selector};
use crate::model::{JobName, NodeName, Record, SnapshotName, Status, StoreName, text};
use crate::restore::{Reading, Suspect};
use crate::source::{ReadError, Source};
use crate::space::Reserve;
use crate::{config, supervisor};

#[derive(clap::Args)]
pub struct SnapshotArg {
    /// A path, an exact name, or "latest": this cluster's newest successful snapshot from any node
    snapshot: PathBuf,
    /// The store whose copy to read; the snapshot folder is called "local"
    #[arg(long, value_name = "STORE")]
    pub from: Option<StoreName>,
    /// With "latest": only this job's snapshots
    #[arg(long)]
    job: Option<JobName>,
    /// With "latest": only this node's snapshots
    #[arg(long)]
    node: Option<NodeName>,
}

pub enum Located {
    /// A path needs no configuration, but a usable one still gives the reserve and the index.
    Path(PathBuf, Option<Catalog>),
    Stored(Box<Record>, Catalog),
}

impl SnapshotArg {
    pub fn is_latest(&self) -> bool {
        self.snapshot.as_os_str() == "latest"
    }

    /// Every host has a different file at this path.
    pub fn check_it_can_be_shared(&self, membership: &Membership) -> Result<(), Usage> {
        if membership.members().len() > 1 && self.snapshot.ends_with("member/snap/db") {
            let advice = "each member has its own member/snap/db, so they would diverge; copy this one to a path of its own, the same on every member, and restore that";
            return Err(Usage(advice.to_owned()));
        }
        Ok(())
    }

    pub async fn locate(&self, session: &Session) -> anyhow::Result<Located> {
        let selector = if self.is_latest() {
            Selector::Latest { job: self.job.clone(), node: self.node.clone() }
        } else if self.job.is_some() || self.node.is_some() {
            return Err(Usage("--job and --node only narrow \"latest\"".to_owned()).into());
        } else {
            match (self.snapshot.to_str().unwrap_or_default().parse(), &self.from) {
                (Ok(name), from) if from.is_some() || !self.snapshot.exists() => {
                    Selector::Named(name)
                }
                (Err(error), Some(_)) => {
                    return Err(Usage(format!("--from needs a name or \"latest\": {error}")).into());
                }
                _ => {
                    return Ok(locate_path(&self.snapshot, optional_catalog(session).await).await);
                }
            }
        };
        let catalog = session.catalog().await?;
        session::chosen_stores(catalog.settings(), self.from.as_ref())?;
        Ok(Located::Stored(Box::new(selector.find(&catalog, self.from.as_ref()).await?), catalog))
    }
}

/// A path to one of our own files gets its manifest's checks too.
async fn locate_path(path: &Path, catalog: Option<Catalog>) -> Located {
    let Some(catalog) = catalog else { return Located::Path(path.to_owned(), None) };
    let name = path.canonicalize().ok().and_then(|real| {
        let is_ours = real.parent()? == catalog.settings().snapshot_dir.canonicalize().ok()?;
        real.file_name()?.to_str()?.parse().ok().filter(|_| is_ours)
    });
    if let Some(name) = name
        && let Ok(record) = Selector::Named(name).find(&catalog, Some(&StoreName::local())).await
    {
        return Located::Stored(Box::new(record), catalog);
    }
    Located::Path(path.to_owned(), Some(catalog))
}

async fn optional_catalog(session: &Session) -> Option<Catalog> {
    if !session.config_path.as_deref().unwrap_or(Path::new(config::DEFAULT_PATH)).exists() {
        return None;
    }
    session
        .catalog()
        .await
        .inspect_err(|error| {
            warn!("going on without the configuration, which a path does not need: {error:#}");
        })
        .ok()
}

impl Located {
    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Path(..) => None,
            Self::Stored(record, _) => Some(record),
        }
    }

    pub fn catalog(&self) -> Option<&Catalog> {
        match self {
            Self::Path(_, catalog) => catalog.as_ref(),
            Self::Stored(_, catalog) => Some(catalog),
        }
    }

    /// What names exactly this snapshot on a command line.
    pub fn argument(&self) -> String {
        match self {
            Self::Path(path, _) => text::absolute_path(path),
            Self::Stored(record, _) => record.name.to_string(),
        }
    }

    /// From its name, or else from the file.
    pub fn created_at(&self) -> Option<Timestamp> {
        match self {
            Self::Stored(record, _) => Some(record.name.taken()),
            Self::Path(path, _) => {
                match path.file_name()?.to_string_lossy().parse::<SnapshotName>() {
                    Ok(name) => Some(name.taken()),
                    Err(_) => path.metadata().ok()?.modified().ok()?.try_into().ok(),
                }
            }
        }
    }

    pub async fn is_in_a_remote_store(&self) -> bool {
        let Self::Stored(record, catalog) = self else { return false };
        let is_remote_copy = |copy: &Record| {
            copy.name == record.name && !copy.store.is_local() && copy.status.is_intact()
        };
        is_remote_copy(record) || catalog.index().await.records.iter().any(is_remote_copy)
    }

    /// Why its manifest calls it suspect.
    pub fn doubt(&self) -> Option<&str> {
        self.record().filter(|record| record.status == Status::Suspect)?.message.as_deref()
    }

    pub async fn open(&self, session: &Session) -> anyhow::Result<Source> {
        match self {
            Self::Path(path, _) => Source::open(path),
            Self::Stored(record, catalog) => Source::fetch(catalog, record, &session.bars).await,
        }
    }

    /// Fetches the snapshot and hands it to `work`, on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        session: &Session,
        verb: &str,
        hash: HashCheck,
        allow_suspect: bool,
        work: impl FnOnce(Reading) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        if let Some(doubt) = self.doubt() {
            ensure!(
                allow_suspect,
                "{self} is marked suspect: {doubt}; if it is the best there is, add --allow-suspect"
            );
            warn!("{self} is marked suspect: {doubt}");
        }
        if let Self::Stored(record, catalog) = self
            && let Some(other) =
                record.facts.other_cluster(catalog.settings().cluster_name.as_ref())
        {
            warn!("{self} belongs to cluster {other}");
        }
        let stop = supervisor::cancel_on_termination()?;
        let source =
            stop.run_until_cancelled(self.open(session)).await.context("interrupted")??;
        let reading = Reading {
            meter: source.meter(verb, &session.bars),
            source,
            hash,
            suspect: if allow_suspect { Suspect::Allow } else { Suspect::Refuse },
            reserve: self
                .catalog()
                .map_or(Reserve::Bytes(0), |catalog| catalog.settings().min_free_space),
            stop,
        };
        let result = blocking(move || work(reading)).await;
        self.note_damage(result.as_ref().err().and_then(anyhow::Error::downcast_ref)).await;
        result.with_context(|| format!("cannot {verb} {self}"))
    }

    /// From now on a corrupt copy counts neither towards `keep` nor as `latest`.
    pub async fn note_damage(&self, error: Option<&ReadError>) {
        if let (Self::Stored(record, catalog), Some(ReadError::Corrupt(cause))) = (self, error) {
            let (store, name, cause) = (record.store.clone(), record.name.clone(), cause.clone());
            let index =
                catalog.update(move |index| index.mark_damaged(&store, &name, &cause)).await;
            if let Some(other) = index
                .records
                .iter()
                .find(|copy| copy.name == record.name && copy.status.is_intact())
            {
                warn!("{self} is damaged, but there is another copy: try --from {}", other.store);
            }
        }
    }
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path, _) => write!(f, "{}", path.display()),
            Self::Stored(record, _) => write!(f, "{} in store {}", record.name, record.store),
        }
    }
}
