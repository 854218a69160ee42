//! Copies complete segments to one store, oldest first, so that it never has a hole for long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::time::{Instant, timeout_at};
use tracing::{debug, error};

use super::Desk;
use crate::changelog::{Broken, Place, SegmentName, Shelf, Timeline, TimelineId};
use crate::model::{StoreName, text};
use crate::settings::Remote;
use crate::store::{self, FaultKind, Store};

const UPLOADS_AT_ONCE: usize = 3;
/// This finds segments that the store has lost, and reads its credentials anew.
const SURVEY_INTERVAL: Duration = Duration::from_hours(1);
const RETRY_DELAY: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(30));

struct Shipper<'a> {
    desk: &'a Desk,
    remote: &'a Remote,
    local: Store,
    store: Store,
    /// The timelines that the store has a description of.
    described: BTreeSet<TimelineId>,
}

/// Ends when no more segments can come, and all have been sent.
pub async fn to(desk: &Desk, name: &StoreName, mut sealed: Receiver<SegmentName>) {
    let Some(remote) = desk.settings.stores.get(name) else { return };
    // Apart from the runs' notes, or a run would abort what is being sent here.
    let journals = desk.settings.state_dir.join("uploads/.changelog");
    let folder = store::Options::Folder(desk.settings.snapshot_dir.clone());
    let mut delay = RETRY_DELAY.0;
    loop {
        let mut shipper = Shipper {
            desk,
            remote,
            local: Store::open(StoreName::local(), &folder, &journals),
            store: Store::open(name.clone(), &remote.options, &journals),
            described: BTreeSet::new(),
        };
        // The survey will find these on the disk.
        while !matches!(sealed.try_recv(), Err(TryRecvError::Empty | TryRecvError::Closed)) {}
        let was_last = sealed.is_closed();
        let before = shipper.place().reached;
        match Box::pin(shipper.serve(&mut sealed)).await {
            Ok(()) if sealed.is_closed() && sealed.is_empty() => return,
            Ok(()) => {}
            Err(error) => {
                desk.report(name, Some(text::one_line(&format!("{error:#}"))));
                if was_last {
                    return;
                }
                let has_moved = shipper.place().reached != before;
                delay = if has_moved { RETRY_DELAY.0 } else { (delay * 2).min(RETRY_DELAY.1) };
                tokio::time::sleep(delay).await;
            }
        }
    }
}

impl Shipper<'_> {
    /// Until the next survey is due.
    async fn serve(&mut self, sealed: &mut Receiver<SegmentName>) -> anyhow::Result<()> {
        let next_survey = Instant::now() + SURVEY_INTERVAL;
        let mut owed = self.survey().await?;
        loop {
            self.send_all(&owed).await?;
            let surveyed = std::mem::take(&mut owed);
            while owed.is_empty() || !sealed.is_empty() {
                match timeout_at(next_survey, sealed.recv()).await {
                    Ok(Ok(name)) if surveyed.contains(&name) => {}
                    Ok(Ok(name)) => owed.push(name),
                    Ok(Err(RecvError::Closed | RecvError::Lagged(_))) | Err(_) => {
                        return self.send_all(&owed).await;
                    }
                }
            }
        }
    }

    fn place(&self) -> Place {
        self.desk.standing.borrow().stores.get(self.store.name()).cloned().unwrap_or_default()
    }

    /// What the store lacks, apart from what it has pruned.
    async fn survey(&mut self) -> anyhow::Result<Vec<SegmentName>> {
        let here = Shelf::list(&self.local).await?;
        let there = match Shelf::list(&self.store).await {
            // With put-only keys, what was sent is taken to be there.
            Err(error) if error.fault.kind == FaultKind::Denied => Shelf::default(),
            shelf => shelf?,
        };
        if let Err(error) = self.store.clear_leftovers().await {
            debug!("change log: {error}");
        }
        self.described = there.timelines.keys().copied().collect();
        let oldest: BTreeMap<_, _> =
            there.segments.keys().rev().map(|name| (name.timeline, name)).collect();

        let (settings, place) = (&self.desk.settings, self.place());
        let mut timelines: Vec<_> = here.timelines_of(settings.cluster_name.as_ref()).collect();
        timelines.retain(|timeline| timeline.node_name == settings.node_name);
        timelines.sort_by_key(|timeline| timeline.number);
        let mut owed = Vec::new();
        for id in timelines.iter().map(|timeline| timeline.id) {
            if oldest.contains_key(&id) {
                self.describe(id).await?;
            }
            for name in here.segments_of(id) {
                let is_pruned =
                    place.was_sent(name) && oldest.get(&id).is_none_or(|first| name < *first);
                if there.segments.get(name) == here.segments.get(name) {
                    // Only a row without a hole counts, or what fills the hole would pass for pruned.
                    if owed.is_empty() {
                        self.sent(name);
                    }
                } else if !is_pruned {
                    owed.push(*name);
                }
            }
        }
        self.desk.note(|standing| {
            standing.of(self.store.name()).sent.retain(|id, _| here.timelines.contains_key(id));
        });
        // What was written before encryption was turned on does not leave the machine any more.
        owed.retain(|name| name.is_encrypted || settings.encryption.is_none());
        Ok(owed)
    }

    async fn send_all(&mut self, names: &[SegmentName]) -> anyhow::Result<()> {
        for name in names {
            self.describe(name.timeline).await?;
        }
        let this = &*self;
        let send = |name: SegmentName| async move { (name, this.send(name).await) };
        let mut sends =
            futures::stream::iter(names.to_vec()).map(send).buffered(UPLOADS_AT_ONCE).boxed();
        while let Some((name, result)) = sends.next().await {
            match result {
                // The later ones still count from the next snapshot on, and `status` shows the hole.
                Err(error) if error.is::<Broken>() => error!("change log: not uploaded: {error}"),
                result => result?,
            }
            self.sent(&name);
            self.desk.report(self.store.name(), None);
        }
        self.desk.report(self.store.name(), None);
        Ok(())
    }

    /// The description goes first, since it proves whose the segments are.
    async fn describe(&mut self, id: TimelineId) -> anyhow::Result<()> {
        if self.described.contains(&id) {
            return Ok(());
        }
        // Without one here, it has just been pruned, and its segments too.
        if let Some(json) = self.local.read(&id.key(), Timeline::MAX_SIZE).await? {
            let timeline = Timeline::from_json(&json, id).map_err(anyhow::Error::msg);
            let mut timeline = timeline.with_context(|| format!("cannot upload {}", id.key()))?;
            timeline.cluster_name.clone_from(&self.desk.settings.cluster_name);
            self.store.write(&id.key(), timeline.to_json()).await?;
        }
        self.described.insert(id);
        Ok(())
    }

    async fn send(&self, name: SegmentName) -> anyhow::Result<()> {
        // Its checksums are verified first, so that rot never spreads.
        let bytes = Shelf::default().read(&self.local, name).await?.into_bytes();
        let (key, size) = (name.key(), bytes.len());
        let pause = self.remote.upload_limit.map(|limit| limit.time_for(size * UPLOADS_AT_ONCE));
        let not_before = Instant::now() + pause.unwrap_or_default();
        self.store.write(&key, bytes).await?;
        match self.store.size(&key).await {
            Err(error) if error.fault.kind == FaultKind::Denied => {}
            stored => ensure!(
                stored? == Some(size as u64),
                "store {} accepted {key}, but does not have it whole",
                self.store.name()
            ),
        }
        tokio::time::sleep_until(not_before).await;
        Ok(())
    }

    fn sent(&self, name: &SegmentName) {
        self.desk.note(|standing| {
            let place = standing.of(self.store.name());
            if !place.was_sent(name) {
                place.sent.insert(name.timeline, name.end);
                place.reached = Some(name.end);
            }
        });
    }
}
