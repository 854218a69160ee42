//! The SNAPSHOT argument: a path, an exact name, or `latest`.

use std::path::PathBuf;

use super::exit::Usage;
use super::session::{self, Session};
use crate::index::{Catalog, Selector};
use crate::model::{JobName, NodeName, Record, StoreName};
use crate::source::Source;

#[derive(clap::Args)]
pub struct SnapshotArg {
    /// A path, an exact name, or "latest": this cluster's newest successful snapshot from any node
    snapshot: PathBuf,
    /// The store whose copy to read; the snapshot folder is called "local"
    #[arg(long, value_name = "STORE")]
    from: Option<StoreName>,
    /// With "latest": only this job's snapshots
    #[arg(long)]
    job: Option<JobName>,
    /// With "latest": only this node's snapshots
    #[arg(long)]
    node: Option<NodeName>,
}

pub enum Located {
    /// A path needs no configuration.
    Path(PathBuf),
    Stored(Box<(Catalog, Record)>),
}

impl SnapshotArg {
    pub async fn locate(self, session: &Session) -> anyhow::Result<Located> {
        let text = self.snapshot.to_str().unwrap_or_default();
        let selector = if text == "latest" {
            Selector::Latest { job: self.job, node: self.node }
        } else if self.job.is_some() || self.node.is_some() {
            return Err(Usage("--job and --node only narrow \"latest\"".to_owned()).into());
        } else {
            match (text.parse(), &self.from) {
                (Ok(name), from) if from.is_some() || !self.snapshot.exists() => {
                    Selector::Named(name)
                }
                (Err(error), Some(_)) => {
                    return Err(Usage(format!("--from needs a name or \"latest\": {error}")).into());
                }
                _ => return Ok(Located::Path(self.snapshot)),
            }
        };
        let catalog = session.catalog().await?;
        session::chosen_stores(catalog.settings(), self.from.as_ref())?;
        let copy = selector.find(&catalog, self.from.as_ref()).await?;
        Ok(Located::Stored(Box::new((catalog, copy))))
    }
}

impl Located {
    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Path(_) => None,
            Self::Stored(stored) => Some(&stored.1),
        }
    }

    pub async fn open(&self, session: &Session) -> anyhow::Result<Source> {
        match self {
            Self::Path(path) => Source::open(path),
            Self::Stored(stored) => Source::fetch(&stored.0, &stored.1, &session.bars).await,
        }
    }

    /// From now on this copy counts neither towards `keep` nor as `latest`.
    pub async fn mark_damaged(&self, cause: String) {
        if let Self::Stored(stored) = self {
            let (store, name) = (stored.1.store.clone(), stored.1.name.clone());
            stored.0.update(move |index| index.mark_damaged(&store, &name, &cause)).await;
        }
    }
}

impl std::fmt::Display for Located {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(path) => write!(f, "{}", path.display()),
            Self::Stored(stored) => write!(f, "{} in store {}", stored.1.name, stored.1.store),
        }
    }
}
