//! The stores and the index, open for the length of one run or command.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;

use super::evidence;
use super::index::cache::Cache;
use super::index::{Event, Index, Reconciled};
use super::scan::{Scans, describe_deleted, scan};
use crate::changelog::Listings;
use crate::evidence::Fact;
use crate::model::StoreName;
use crate::settings::Settings;
use crate::store::{self, Store};
use crate::sys::task::blocking;

const PRESENT_DEADLINE: Duration = Duration::from_secs(10);

/// The configured stores and the index of what they hold.
pub struct Repository {
    settings: Arc<Settings>,
    local: Store,
    remotes: BTreeMap<StoreName, Store>,
    cache: Arc<Mutex<Cache>>,
    is_log_unpruned: AtomicBool,
}

/// Whether the index could be written to disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IndexState {
    Saved,
    /// So it holds no recent failures.
    Unwritable,
    /// It is of the past, and has nothing to do with the file.
    Detached,
}

impl Repository {
    /// Fails only on an index from a newer release, which must not be overwritten.
    pub async fn open(settings: Arc<Settings>) -> anyhow::Result<Self> {
        Self::open_as_of(settings.as_of, settings).await
    }

    async fn open_as_of(as_of: Option<Timestamp>, settings: Arc<Settings>) -> anyhow::Result<Self> {
        let shared = Arc::clone(&settings);
        let cache = match as_of {
            Some(_) => Cache::detached(shared),
            None => blocking(move || Cache::open(shared)).await?,
        };
        let journals = settings.state_dir.join("uploads");
        let open = |name: &StoreName, options| match as_of {
            Some(time) => Store::open_as_of(name.clone(), options, time),
            None => Store::open(name.clone(), options, &journals),
        };
        let folder = store::Options::Folder(settings.snapshot_dir.clone());
        Ok(Self {
            local: open(&StoreName::local(), &folder),
            remotes: settings
                .stores
                .iter()
                .map(|(name, remote)| (name.clone(), open(name, &remote.options)))
                .collect(),
            cache: Arc::new(Mutex::new(cache)),
            settings: Arc::clone(&settings),
            is_log_unpruned: AtomicBool::new(false),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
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

    /// Lists the change log in each of the stores.
    pub async fn logs(&self, stores: &[StoreName]) -> Listings<'_> {
        Listings::list(self.stores_named(stores), self.settings.scratch()).await
    }

    /// A hint for each store that was listed without a snapshot, and that has deleted ones.
    pub async fn hints_at_deleted(&self, found: &Reconciled) -> Vec<String> {
        let is_empty =
            |store: &&Store| !found.index.in_store(store.name()).any(|copy| copy.status.has_file());
        let empty = self.stores_named(found.listed()).into_iter().filter(is_empty);
        join_all(empty.map(describe_deleted).collect::<Vec<_>>())
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// Notes that this run leaves the pruning of the change log to the recorder.
    pub fn leave_log_unpruned(&self) {
        self.is_log_unpruned.store(true, Ordering::Relaxed);
    }

    pub fn is_log_unpruned(&self) -> bool {
        self.is_log_unpruned.load(Ordering::Relaxed)
    }

    async fn with_cache<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Cache) -> T + Send + 'static,
    ) -> T {
        let cache = Arc::clone(&self.cache);
        blocking(move || work(&mut cache.lock().unwrap_or_else(PoisonError::into_inner))).await
    }

    /// The index as anybody last wrote it, with what was noted since.
    pub async fn index(&self) -> Index {
        self.with_cache(Cache::current).await
    }

    /// The highest revision that the index has, or that the stores have now. With `--as-of`, clients
    /// have seen later revisions than the past shows. It writes nothing.
    pub async fn highest_revision_today(&self) -> anyhow::Result<u64> {
        let present = Self::open_as_of(None, Arc::clone(&self.settings)).await?;
        let known = present.index().await;
        let (found, _) =
            present.list_unsaved(&self.settings.store_names(), Some(PRESENT_DEADLINE)).await;
        Ok(known.highest_revision(&self.settings).max(found.index.highest_revision(&self.settings)))
    }

    /// Adds to the evidence record. What is found out about the past says nothing of today's copies.
    pub async fn add_evidence(&self, facts: impl IntoIterator<Item = Fact>) {
        let facts: Vec<_> = facts.into_iter().collect();
        if self.settings.as_of.is_none() && !facts.is_empty() {
            self.settings.evidence().add(facts).await;
        }
    }

    /// Changes the index in memory. The next [`Self::save`] writes that.
    pub async fn note(&self, event: Event) {
        self.add_evidence(evidence::of_event(&event, &self.settings).await).await;
        self.with_cache(move |cache| cache.note(event)).await;
    }

    /// Writes what was noted, atomically with respect to every other process.
    pub async fn save(&self) {
        self.with_cache(Cache::save).await;
    }

    /// Notes and saves.
    pub async fn record(&self, event: Event) {
        self.note(event).await;
        self.save().await;
    }

    pub fn index_state(&self) -> IndexState {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner).state()
    }

    /// The index with the local folder as it is now. It asks no store, and writes nothing.
    pub async fn with_local_listing(&self) -> Index {
        let (mut found, listed_on) = self.list_unsaved(&[StoreName::local()], None).await;
        let current = self.index().await;
        if current.updated_at != listed_on {
            found.index.losses = current.losses;
        }
        found.index
    }

    /// Lists `stores` and notes what they hold. Only for the holder of the run lock.
    pub async fn reconcile(&self, stores: &[StoreName]) -> Reconciled {
        let scans = Arc::new(self.scan_for_the_index(stores, None).await.1);
        let event = Event::Listed(Arc::clone(&scans));
        let note = |cache: &mut Cache| {
            cache.note(event);
            cache.current()
        };
        Reconciled::new(self.with_cache(note).await, &scans)
    }

    /// Like [`Self::reconcile`], but a store that takes longer than `deadline` stays as it was known.
    pub async fn refresh(&self, stores: &[StoreName], deadline: Duration) -> Index {
        let (_, mut scans) = self.scan_for_the_index(stores, Some(deadline)).await;
        scans.retain(|(_, scan)| scan.is_ok());
        self.note(Event::Listed(Arc::new(scans))).await;
        self.index().await
    }

    /// Like [`Self::reconcile`], but safe beside a run: the result is only saved if nobody else
    /// changed the index meanwhile, since the listings may then be out of date already.
    pub async fn reconcile_unless_changed(&self, stores: &[StoreName]) -> Reconciled {
        self.reconcile_within(stores, None).await
    }

    /// Like [`Self::reconcile_unless_changed`]. A store that takes longer than `deadline` has failed.
    pub async fn reconcile_within(
        &self,
        stores: &[StoreName],
        deadline: Option<Duration>,
    ) -> Reconciled {
        let (index, scans) = self.scan_for_the_index(stores, deadline).await;
        let listed_on = index.updated_at;
        let mut found = Reconciled::after(index, &scans, &self.settings, Timestamp::now());
        let event = Event::Listed(Arc::new(scans));
        // A copy that is missing from a listing that is out of date may have been deleted on purpose.
        found.index.losses =
            self.with_cache(move |cache| cache.record_if_unchanged(event, listed_on)).await.losses;
        found
    }

    async fn list_unsaved(
        &self,
        stores: &[StoreName],
        deadline: Option<Duration>,
    ) -> (Reconciled, Timestamp) {
        let index = self.index().await;
        let (scans, listed_on) = (self.scan(stores, &index, deadline).await, index.updated_at);
        (Reconciled::after(index, &scans, &self.settings, Timestamp::now()), listed_on)
    }

    /// Returns the index as the listing began, too. What has vanished goes into the evidence record,
    /// since the index is about to forget it.
    async fn scan_for_the_index(
        &self,
        stores: &[StoreName],
        deadline: Option<Duration>,
    ) -> (Index, Scans) {
        let known = self.index().await;
        let scans = self.scan(stores, &known, deadline).await;
        self.add_evidence(evidence::of_scans(&scans, &known, &self.settings)).await;
        (known, scans)
    }

    async fn scan(&self, stores: &[StoreName], known: &Index, deadline: Option<Duration>) -> Scans {
        let one = async |store: &Store| {
            let scan = scan(store, &self.settings, known);
            let result = match deadline.filter(|_| !store.name().is_local()) {
                None => scan.await,
                Some(deadline) => store.within(deadline, "list", scan).await,
            };
            (store.name().clone(), result)
        };
        let scans: Vec<_> = self.stores_named(stores).into_iter().map(one).collect();
        join_all(scans).await
    }
}
