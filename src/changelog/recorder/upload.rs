//! Copies complete segments to one store, oldest first, so that it never has a hole for long.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::time::{Instant, timeout_at};
use tracing::{debug, warn};

use super::pending::{self, Comparison};
use super::rollback::Rollback;
use super::{Destination, Shared};
use crate::changelog::{Broken, Listing, LogPosition, SegmentName, Timeline, TimelineId};
use crate::model::StoreName;
use crate::store::{self, FaultKind, Store};
use crate::sys::backoff::Delay;
use crate::sys::text;

const UPLOADS_AT_ONCE: usize = 3;
/// This finds segments that the store has lost, and reads its credentials anew.
const SCAN_INTERVAL: Duration = Duration::from_mins(15);
const RETRY_DELAY: Delay = Delay::new(Duration::from_millis(250), Duration::from_secs(30));

struct Uploader<'a> {
    shared: &'a Shared,
    remote: &'a Destination,
    local: Store,
    store: Store,
    /// The timelines that the store has a description of.
    described: BTreeSet<TimelineId>,
    /// The segment whose upload has just failed.
    failed: Option<SegmentName>,
    next_scan: Instant,
}

/// Uploads the log to one store. It ends when no more segments can come, and all have been sent.
pub async fn run(shared: &Shared, name: &StoreName, mut sealed: Receiver<SegmentName>) {
    let Some(remote) = shared.settings.stores.get(name) else { return };
    let journals = shared.journals();
    let folder = store::Options::Folder(shared.settings.snapshot_dir.clone());
    let open = || Store::open(name.clone(), &remote.options, &journals);
    let mut uploader = Uploader {
        shared,
        remote,
        local: Store::open(StoreName::local(), &folder, &journals),
        store: open(),
        described: BTreeSet::new(),
        failed: None,
        next_scan: Instant::now(),
    };
    let mut delay = RETRY_DELAY;
    loop {
        // The scan will find these on the disk.
        while !matches!(sealed.try_recv(), Err(TryRecvError::Empty | TryRecvError::Closed)) {}
        let was_last = sealed.is_closed();
        let before = shared.place(name).reached;
        match Box::pin(uploader.serve(&mut sealed)).await {
            Ok(()) if sealed.is_closed() && sealed.is_empty() => return,
            Ok(()) => {}
            Err(error) => {
                shared.report(name, Some(text::one_line(&format!("{error:#}"))));
                if was_last {
                    return;
                }
                let has_moved = shared.place(name).reached != before;
                tokio::time::sleep(delay.next(has_moved)).await;
            }
        }
        uploader.store = open();
    }
}

impl Uploader<'_> {
    /// Uploads what the store lacks, and then each new segment, until the next scan is due.
    async fn serve(&mut self, sealed: &mut Receiver<SegmentName>) -> anyhow::Result<()> {
        // A scan lists the whole log, which is of no use while the store refuses uploads.
        if let Some(name) = self.failed.take().filter(|_| Instant::now() < self.next_scan)
            && self.is_still_pending(name).await
        {
            self.send_all(&[name]).await?;
        }
        self.next_scan = Instant::now() + SCAN_INTERVAL;
        let mut pending = self.scan().await?;
        loop {
            self.send_all(&pending).await?;
            let scanned = std::mem::take(&mut pending);
            while pending.is_empty() || !sealed.is_empty() {
                match timeout_at(self.next_scan, sealed.recv()).await {
                    Ok(Ok(name)) if scanned.contains(&name) => {}
                    Ok(Ok(name)) => pending.push(name),
                    Ok(Err(RecvError::Closed | RecvError::Lagged(_))) | Err(_) => {
                        return self.send_all(&pending).await;
                    }
                }
            }
        }
    }

    /// False if it has been pruned here, or has arrived after all: the store may refuse to replace it.
    async fn is_still_pending(&self, name: SegmentName) -> bool {
        let key = name.key();
        let Ok(here @ Some(_)) = self.local.size(&key).await else { return false };
        !self.store.size(&key).await.is_ok_and(|there| there == here)
    }

    async fn scan(&mut self) -> anyhow::Result<Vec<SegmentName>> {
        let here = Listing::list(&self.local).await?;
        let there = match Listing::list(&self.store).await {
            Err(error) if error.fault.kind == FaultKind::Denied => None,
            listing => Some(listing?),
        };
        if let Err(error) = self.store.clear_leftovers().await {
            debug!("change log: {error}");
        }
        let settings = &self.shared.settings;
        let current = here.newest(&settings.node_name, settings.cluster_name.as_ref());
        let both = current.zip(there.as_ref());
        if let Some(found) = both.and_then(|(own, there)| Rollback::find(own.id, &here, there)) {
            self.shared.rollback.send_replace(Some(found));
        }
        self.described =
            there.iter().flat_map(|listing| listing.timelines.keys()).copied().collect();
        let expired = settings.expiry.expired(self.store.name(), &here).await?;
        let Comparison { pending, present } =
            pending::compare(self.shared, self.store.name(), &here, there.as_ref(), &expired);
        // Before the segments, so that no restore takes them for good.
        for failed_range in
            here.failed_ranges_missing_from(there.as_ref().unwrap_or(&Listing::default()), &pending)
        {
            failed_range.write_to(&self.store).await?;
        }
        for name in present {
            self.describe(name.timeline).await?;
            self.passed(&name, Some(name.end));
        }
        self.shared.note(|progress| {
            progress.of(self.store.name()).sent.retain(|id, _| here.timelines.contains_key(id));
        });
        Ok(pending)
    }

    async fn send_all(&mut self, names: &[SegmentName]) -> anyhow::Result<()> {
        for name in names {
            self.describe(name.timeline)
                .await
                .inspect_err(|_| self.failed = names.first().copied())?;
        }
        let sent = self.send_in_order(names).await;
        sent.map_err(|(name, error)| {
            self.failed = Some(name);
            error
        })
    }

    /// Stops at the first segment that the store does not take.
    async fn send_in_order(
        &self,
        names: &[SegmentName],
    ) -> Result<(), (SegmentName, anyhow::Error)> {
        let store = self.store.name();
        let send = |name: SegmentName| async move { (name, self.send(name).await) };
        let mut sends =
            futures::stream::iter(names.to_vec()).map(send).buffered(UPLOADS_AT_ONCE).boxed();
        while let Some((name, result)) = sends.next().await {
            match result {
                Ok(()) => self.passed(&name, Some(name.end)),
                Err(error) if error.is::<Broken>() => {
                    if !self.shared.place(store).was_sent(&name) {
                        warn!(%store, "change log: the copy in store {store} will have a gap: {error}");
                    }
                    self.passed(&name, None);
                    self.shared.give_up_on(name);
                }
                Err(error) => return Err((name, error)),
            }
            self.shared.report(store, None);
        }
        self.shared.report(store, None);
        Ok(())
    }

    /// The description goes first, since it proves whose the segments are.
    async fn describe(&mut self, id: TimelineId) -> anyhow::Result<()> {
        if self.described.contains(&id) {
            return Ok(());
        }
        // Without one here, it has just been pruned, and its segments too.
        if let Some(json) = self.local.read(&Timeline::key(id), Timeline::MAX_SIZE).await? {
            let timeline = Timeline::from_json(&json, id).map_err(anyhow::Error::msg);
            let mut timeline =
                timeline.with_context(|| format!("cannot upload {}", Timeline::key(id)))?;
            timeline.cluster_name.clone_from(&self.shared.settings.cluster_name);
            self.store.write(&Timeline::key(id), timeline.to_json()).await?;
        }
        self.described.insert(id);
        Ok(())
    }

    async fn send(&self, name: SegmentName) -> anyhow::Result<()> {
        ensure!(
            name.is_encrypted || self.shared.settings.recipients.is_none(),
            Broken(format!("the segment {name} is from before encryption, and stays on this disk"))
        );
        // Its checksums are verified first, so that rot never spreads.
        let bytes = Listing::default().read(&self.local, name).await?.into_bytes();
        let (key, size) = (name.key(), bytes.len());
        let pause = self.remote.upload_limit.map(|limit| limit.time_for(size * UPLOADS_AT_ONCE));
        let not_before = Instant::now() + pause.unwrap_or_default();
        self.store.write(&key, bytes).await?;
        match self.store.size(&key).await {
            Err(error) if error.fault.kind == FaultKind::Denied => {}
            stored => ensure!(
                stored? == Some(size as u64),
                "store {} accepted {key}, but does not have all of it",
                self.store.name()
            ),
        }
        tokio::time::sleep_until(not_before).await;
        Ok(())
    }

    fn passed(&self, name: &SegmentName, reached: Option<LogPosition>) {
        self.shared.note(|progress| {
            let place = progress.of(self.store.name());
            if !place.was_sent(name) {
                place.sent.insert(name.timeline, name.end);
                place.reached = reached.or(place.reached);
            }
        });
    }
}
