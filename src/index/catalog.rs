//! The stores and the index, for the length of one run or command.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use futures::future::join_all;
use jiff::Timestamp;
use tracing::warn;

use super::file::{IndexFile, LoadError};
use super::survey::{Survey, survey};
use super::{Index, Trouble};
use crate::changelog::LogProgress;
use crate::durable::blocking;
use crate::model::{SnapshotName, StoreName};
use crate::settings::Settings;
use crate::store::{self, Store};

pub struct Catalog {
    settings: Arc<Settings>,
    local: Store,
    remotes: BTreeMap<StoreName, Store>,
    file: IndexFile,
    /// The index, once the file has let us down. A cache on a full disk must not stop an upload,
    /// nor the prune that would make room.
    unsaved: Arc<Mutex<Option<Index>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IndexState {
    Saved,
    /// So it holds no recent failures.
    Unwritable,
}

pub struct Reconciled {
    pub index: Index,
    /// Stores that could not be listed. They keep their records.
    pub unlisted: Vec<store::Error>,
    /// Manifests without a snapshot.
    pub orphans: Vec<(StoreName, SnapshotName)>,
}

impl Reconciled {
    /// Without the stores whose keys are put-only, which never can be listed.
    pub fn failures(&self) -> impl Iterator<Item = &store::Error> {
        self.unlisted.iter().filter(|error| !self.index.expects(error))
    }

    pub fn failure_of(&self, store: &StoreName) -> Option<&store::Error> {
        self.failures().find(|error| error.store == *store)
    }

    pub fn error_of(&self, store: &StoreName) -> Option<&store::Error> {
        self.unlisted.iter().find(|error| error.store == *store)
    }
}

type Surveys = Vec<(StoreName, Result<Survey, store::Error>)>;

impl Catalog {
    /// Fails only on an index from a newer release, which must not be overwritten.
    pub async fn open(settings: Arc<Settings>) -> anyhow::Result<Self> {
        let file = IndexFile::new(&settings.state_dir);
        let loading = file.clone();
        match blocking(move || loading.load()).await {
            Err(error @ LoadError::Newer { .. }) => return Err(error.into()),
            Err(error @ LoadError::Damaged { .. }) => {
                warn!("{error}; rebuilding it from the stores");
            }
            Err(LoadError::Io(_)) | Ok(_) => {}
        }
        let journals = settings.state_dir.join("uploads");
        let open = |name: &StoreName, options| Store::open(name.clone(), options, &journals);
        let folder = store::Options::Folder(settings.snapshot_dir.clone());
        Ok(Self {
            local: open(&StoreName::local(), &folder),
            remotes: settings
                .stores
                .iter()
                .map(|(name, remote)| (name.clone(), open(name, &remote.options)))
                .collect(),
            file,
            unsaved: Arc::default(),
            settings: Arc::clone(&settings),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn shared_settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings)
    }

    pub fn store(&self, name: &StoreName) -> anyhow::Result<&Store> {
        let store = self.stores().find(|store| store.name() == name);
        store.ok_or_else(|| anyhow::anyhow!("store {name} is not configured"))
    }

    pub fn local(&self) -> &Store {
        &self.local
    }

    /// `local`, then the others.
    pub fn stores(&self) -> impl Iterator<Item = &Store> {
        std::iter::once(&self.local).chain(self.remotes.values())
    }

    pub fn stores_named(&self, names: &[StoreName]) -> Vec<&Store> {
        self.stores().filter(|store| names.contains(store.name())).collect()
    }

    /// The index as it was last written.
    pub async fn index(&self) -> Index {
        let (file, unsaved, settings) =
            (self.file.clone(), Arc::clone(&self.unsaved), Arc::clone(&self.settings));
        blocking(move || {
            let unsaved = unsaved.lock().unwrap_or_else(PoisonError::into_inner).clone();
            // The next write reports why the file cannot be read.
            let mut index = unsaved.or_else(|| file.load().ok()).unwrap_or_default();
            index.align(&settings);
            index.settle(&settings, Timestamp::now());
            Index { log: LogProgress::load(&settings.state_dir), ..index }
        })
        .await
    }

    /// Changes the index, atomically with respect to every other process, and returns it.
    pub async fn update(&self, change: impl FnOnce(&mut Index) + Send + 'static) -> Index {
        let (file, unsaved, settings) =
            (self.file.clone(), Arc::clone(&self.unsaved), Arc::clone(&self.settings));
        blocking(move || {
            let mut unsaved = unsaved.lock().unwrap_or_else(PoisonError::into_inner);
            let lock = file.lock();
            let (mut index, readable) = match unsaved.clone().map_or_else(|| file.load(), Ok) {
                Ok(index) => (index, Ok(())),
                Err(LoadError::Damaged { .. }) => (Index::default(), Ok(())),
                Err(error) => (Index::default(), Err(std::io::Error::other(error))),
            };
            index.align(&settings);
            change(&mut index);
            index.updated_at = Timestamp::now();
            index.settle(&settings, index.updated_at);
            if unsaved.is_some() {
                *unsaved = Some(index.clone());
            } else if let Err(error) = readable.and(lock).and_then(|_lock| file.save(&index)) {
                warn!("going on without saving the index: {error}");
                *unsaved = Some(index.clone());
            }
            Index { log: LogProgress::load(&settings.state_dir), ..index }
        })
        .await
    }

    pub fn index_state(&self) -> IndexState {
        match *self.unsaved.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(_) => IndexState::Unwritable,
            None => IndexState::Saved,
        }
    }

    /// The index with the local folder as it is now. It asks no store, and writes nothing.
    pub async fn with_local_listing(&self) -> Index {
        self.list_unsaved(&[StoreName::local()]).await.0.index
    }

    /// Lists `stores` and records what they hold. Only for the holder of the run lock.
    pub async fn reconcile(&self, stores: &[StoreName]) -> Reconciled {
        let surveys = self.survey(stores, &self.index().await).await;
        let (unlisted, orphans) = findings(&surveys);
        let settings = Arc::clone(&self.settings);
        let index = self.update(move |index| report(absorb(index, &settings, &surveys))).await;
        Reconciled { index, unlisted, orphans }
    }

    /// Like [`Self::reconcile`], but safe beside a run: the result is only saved if nobody else
    /// changed the index meanwhile, since the listings may then be out of date already.
    pub async fn reconcile_unless_changed(&self, stores: &[StoreName]) -> Reconciled {
        let (found, losses) = self.list_unsaved(stores).await;
        let view = found.index.clone();
        self.update(move |current| {
            if current.updated_at == view.updated_at {
                *current = view;
                report(losses);
            }
        })
        .await;
        found
    }

    async fn list_unsaved(&self, stores: &[StoreName]) -> (Reconciled, Vec<String>) {
        let mut index = self.index().await;
        let surveys = self.survey(stores, &index).await;
        let (unlisted, orphans) = findings(&surveys);
        let losses = absorb(&mut index, &self.settings, &surveys);
        index.settle(&self.settings, Timestamp::now());
        (Reconciled { index, unlisted, orphans }, losses)
    }

    async fn survey(&self, stores: &[StoreName], known: &Index) -> Surveys {
        let one = async |store: &Store| {
            (store.name().clone(), survey(store, &self.settings, known).await)
        };
        let surveys: Vec<_> = self.stores_named(stores).into_iter().map(one).collect();
        join_all(surveys).await
    }
}

/// Returns what has vanished, in words. That is only worth telling if `index` was current.
fn absorb(index: &mut Index, settings: &Settings, surveys: &Surveys) -> Vec<String> {
    let mut losses = Vec::new();
    for (store, survey) in surveys {
        match survey.as_ref().map(|survey| index.absorb(settings, store, survey)).as_deref() {
            Ok([]) => {}
            Ok([only]) => losses.push(format!("store {store}: something else removed {only}")),
            Ok([others @ .., newest]) => losses.push(format!(
                "store {store}: something else removed {newest} and {} more",
                others.len()
            )),
            Err(error) if index.expects(error) => index.store_mut(store).error = None,
            Err(error) => index.store_mut(store).error = Some(Trouble::now(&error.to_string())),
        }
    }
    losses
}

fn report(losses: Vec<String>) {
    for loss in losses {
        warn!("{loss}");
    }
}

fn findings(surveys: &Surveys) -> (Vec<store::Error>, Vec<(StoreName, SnapshotName)>) {
    let (mut unlisted, mut orphans) = (Vec::new(), Vec::new());
    for (store, survey) in surveys {
        match survey {
            Ok(survey) => {
                orphans.extend(survey.orphans.iter().map(|name| (store.clone(), name.clone())));
            }
            Err(error) => unlisted.push(error.clone()),
        }
    }
    (unlisted, orphans)
}
