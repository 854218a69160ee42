//! Keeps the change log: follows etcd, writes what it sends, uploads that to the job's stores, and
//! maintains it there.
//!
//! The disk is the only queue between the writer and the stores, so a dead store costs no memory.

mod flush_timer;
mod lag;
mod leases;
mod maintenance;
mod options;
mod pending;
mod rollback;
mod sender;
mod session;
mod silence;
mod spans;
mod upload;
mod watcher;
mod writer_task;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::maintenance::Mailbox;
pub use self::options::{Destination, Expiry, Options};
#[cfg(test)]
pub use self::pending::backlog;
use self::rollback::Rollback;
use self::silence::Silences;
use super::{BaseNeeded, Listing, LogPosition, LogProgress, SegmentName, StoreProgress, Timeline};
use crate::evidence::Fact;
use crate::model::StoreName;
use crate::store;
use crate::sys::task::blocking;
use crate::sys::text;

/// An uploader that misses more names than this looks at the disk instead.
const NAMES_QUEUED: usize = 256;
/// For the last segment, after the order to stop.
const LAST_UPLOAD: Duration = Duration::from_secs(3);
const SAVE_PAUSE: Duration = Duration::from_millis(250);

/// What the recorder is doing, as the supervisor sees it.
#[derive(Debug, Clone, PartialEq)]
pub enum Phase {
    /// etcd has not been tried yet.
    Starting,
    Idle,
    Recording(Box<BaseNeeded>),
}

/// What the recorder and the daemon's loop tell each other.
pub struct Link {
    pub phase: watch::Sender<Phase>,
    /// Bytes beyond `min_free_space` that the log leaves free, so that it never starves a snapshot.
    pub headroom: AtomicU64,
    /// Asks for the log to be pruned, since a slot's run has not done that.
    pub prune: watch::Sender<()>,
}

/// What the recorder's tasks share.
#[derive(Clone)]
struct Shared {
    settings: Arc<Options>,
    link: Arc<Link>,
    progress: watch::Sender<LogProgress>,
    /// The newest segment that some store will never get.
    lost: watch::Sender<Option<SegmentName>>,
    /// What the maintenance found in its store.
    rollback: watch::Sender<Option<Rollback>>,
    /// The disk was rolled back, and etcd has not yet shown that it still has the log's last revision.
    is_unconfirmed: Arc<AtomicBool>,
    /// Kept here because the count goes on from one watch to the next.
    silences: Arc<Mutex<Silences>>,
}

/// Records until `stop`.
pub async fn record(settings: Options, link: Arc<Link>, stop: &CancellationToken) {
    let progress = watch::Sender::new(load(&settings).await);
    let shared = Shared {
        settings: Arc::new(settings),
        link,
        progress,
        lost: watch::Sender::new(None),
        rollback: watch::Sender::new(None),
        is_unconfirmed: Arc::default(),
        silences: Arc::default(),
    };

    let sealed = broadcast::Sender::<SegmentName>::new(NAMES_QUEUED);
    let stores = shared.settings.stores.keys().cloned().chain([StoreName::local()]);
    let mailboxes: Vec<_> = stores.map(|store| (store, Mailbox::default())).collect();
    let uploaders: Vec<_> = (mailboxes.iter().filter(|(store, _)| !store.is_local()))
        .map(|(store, mailbox)| upload::run(&shared, (store, mailbox), sealed.subscribe(), stop))
        .collect();
    let maintenance: Vec<_> = mailboxes
        .iter()
        .map(|(store, mailbox)| maintenance::run(&shared, store, mailbox))
        .collect();
    let uploaded = async {
        let too_late = async {
            stop.cancelled().await;
            tokio::time::sleep(LAST_UPLOAD).await;
        };
        tokio::select! {
            _ = join_all(uploaders) => {}
            () = too_late => {}
        }
    };
    // The uploaders end when `sealed` is dropped.
    let work =
        async { tokio::join!(session::record_until_stopped(&shared, sealed, stop), uploaded) };
    tokio::select! {
        _ = Box::pin(work) => {}
        _ = join_all(maintenance) => {}
        () = shared.keep_saving() => {}
    }
    if let Err(error) = shared.save().await {
        warn!("change log: {error}");
    }
}

async fn load(settings: &Options) -> LogProgress {
    let state_dir = settings.state_dir.clone();
    let mut progress = blocking(move || LogProgress::load(&state_dir)).await;
    let local = (StoreName::local(), store::Options::Folder(settings.snapshot_dir.clone()).place());
    let remotes = settings.stores.iter().map(|(name, store)| (name.clone(), store.options.place()));
    let places: BTreeMap<_, _> = remotes.chain([local]).collect();
    progress.stores.retain(|store, known| places.get(store) == Some(&known.location));
    for (store, location) in places {
        let place = progress.of(&store);
        place.location = location;
        place.since.get_or_insert(Timestamp::now());
    }
    progress
}

impl Shared {
    /// Returns whether that changed anything.
    fn note(&self, change: impl FnOnce(&mut LogProgress)) -> bool {
        self.progress.send_if_modified(|progress| {
            let before = progress.clone();
            change(progress);
            *progress != before
        })
    }

    fn headroom(&self) -> u64 {
        self.link.headroom.load(Ordering::Relaxed)
    }

    /// This node's timelines in `listing`, oldest first.
    fn own_timelines<'a>(&self, listing: &'a Listing) -> Vec<&'a Timeline> {
        listing.timelines_by(&self.settings.node_name, self.settings.cluster_name.as_ref())
    }

    /// Notes that the uploads to `store` are past the segment, and how far that takes its log.
    fn passed(&self, store: &StoreName, name: &SegmentName, reached: Option<LogPosition>) {
        self.note(|progress| {
            let place = progress.of(store);
            if !place.was_sent(name) {
                place.sent.insert(name.timeline, name.end);
                place.reached = reached.or(place.reached);
            }
        });
    }

    fn silences(&self) -> MutexGuard<'_, Silences> {
        self.silences.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn place(&self, store: &StoreName) -> StoreProgress {
        self.progress.borrow().stores.get(store).cloned().unwrap_or_default()
    }

    fn enter(&self, mut phase: Phase) {
        if let (Phase::Recording(need), Some(lost)) = (&mut phase, *self.lost.borrow())
            && lost.timeline == need.timeline.id
        {
            need.revision = need.revision.max(lost.end.revision);
        }
        if let Phase::Recording(need) = &phase {
            self.note(|progress| progress.base = Some(BaseNeeded::clone(need)));
        }
        self.link.phase.send_if_modified(|old| std::mem::replace(old, phase) != *old);
    }

    /// That store's log is of use again from the next snapshot on, so this asks for one.
    fn give_up_on(&self, name: SegmentName) {
        self.lost
            .send_modify(|lost| *lost = lost.filter(|old| old.end.at > name.end.at).or(Some(name)));
        let phase = self.link.phase.borrow().clone();
        self.enter(phase);
    }

    /// Reports a trouble. The first of an outage also goes into the evidence record.
    async fn report_failure(&self, store: &StoreName, error: &anyhow::Error) {
        let (message, is_first) =
            (text::one_line(&format!("{error:#}")), self.place(store).error.is_none());
        let fact = is_first.then(|| Fact::LogFailed { message: message.clone() });
        self.report(store, Some(message));
        self.settings.evidence.add(fact).await;
    }

    /// Logs each trouble once, however often it is met, and then its end. Returns whether it logged.
    fn report(&self, store: &StoreName, error: Option<String>) -> bool {
        let has_changed = self.note(|progress| progress.of(store).error.clone_from(&error));
        if has_changed {
            if let Some(error) = error {
                tracing::error!(%store, "change log: {error}; it will be tried again");
            } else if store.is_local() {
                tracing::info!(%store, "change log: recording again");
            } else {
                tracing::info!(%store, "change log: uploads to store {store} work again");
            }
        }
        has_changed
    }

    async fn keep_saving(&self) {
        let (mut changes, mut is_failing) = (self.progress.subscribe(), false);
        while changes.changed().await.is_ok() {
            let saved = self.save().await;
            if let (Err(error), false) = (&saved, is_failing) {
                warn!(
                    "change log: cannot save its progress, so `status` will show it as overdue: {error}"
                );
            }
            is_failing = saved.is_err();
            tokio::time::sleep(SAVE_PAUSE).await;
        }
    }

    async fn save(&self) -> std::io::Result<()> {
        let (progress, state_dir) =
            (self.progress.borrow().clone(), self.settings.state_dir.clone());
        blocking(move || progress.save(&state_dir)).await
    }
}
