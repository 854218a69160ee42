//! Deletes the segments of the change log that no kept snapshot needs.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tracing::info;

use super::remove::is_held;
use crate::changelog::expiry::Policy;
use crate::changelog::{self, Chart, Doubt, Listing, SegmentName};
use crate::index::{Catalog, Index};
use crate::model::{JobName, Status, StoreName};
use crate::settings::Settings;
use crate::store::{self, Store};

const DELETES_AT_ONCE: usize = 8;

/// Whether `job`'s retention covers the log. Once that is switched off, any job's clears it away.
pub fn concerns(settings: &Settings, job: &JobName) -> bool {
    match settings.changelog() {
        Some((own, _)) => own == job,
        None => settings.snapshot_dir.join(changelog::FOLDER).exists(),
    }
}

/// What retention would delete in one store.
pub struct Expired<'a> {
    store: &'a Store,
    pub segments: Vec<SegmentName>,
    /// The keys of the timelines and doubts that are then left without a segment.
    descriptions: Vec<String>,
}

/// `index` must come from a complete listing of `store`.
pub async fn find<'a>(
    catalog: &Catalog,
    store: &'a Store,
    index: &Index,
) -> Result<Expired<'a>, store::Error> {
    let (settings, listing) = (catalog.settings(), Listing::list(store).await?);
    let (node, cluster) = (&settings.node_name, settings.cluster_name.as_ref());
    let listed;
    let local = if store.name().is_local() {
        &listing
    } else {
        listed = Listing::list(catalog.local()).await?;
        &listed
    };
    let (job, options) = settings.changelog().unzip();
    let stores = job.map(|job| settings.stores_of(job)).unwrap_or_default();
    let is_owed = |name: &SegmentName| {
        let lacks = |other: &StoreName| {
            index.log.stores.get(other).is_none_or(|place| !place.was_sent(name))
        };
        store.name().is_local() && stores.iter().any(|other| !other.is_local() && lacks(other))
    };
    let policy = Policy {
        node,
        current: job.and(local.newest(node, cluster)).map(|timeline| timeline.id),
        window: options.unwrap_or_default().window,
        now: Timestamp::now(),
        is_owed: &is_owed,
    };
    // A copy that is damaged or still owed may yet become a good one.
    let snapshots = index.in_store(store.name()).filter(|copy| copy.status != Status::Failed);
    let mut segments = policy.expired(&Chart::new([&listing], cluster, snapshots));
    segments.retain(|name| listing.segments.contains_key(name));

    let going: BTreeSet<_> = segments.iter().collect();
    let staying: BTreeSet<_> =
        listing.names().filter(|name| !going.contains(name)).map(|name| name.timeline).collect();
    let is_spent = |timeline: &&changelog::Timeline| {
        let is_emptied = going.iter().any(|name| name.timeline == timeline.id);
        // Otherwise its first segment may be on its way.
        let is_ours_alone = timeline.node_name == *node
            && (store.name().is_local() || !local.timelines.contains_key(&timeline.id));
        !staying.contains(&timeline.id)
            && policy.current != Some(timeline.id)
            && (is_emptied || is_ours_alone)
    };
    let is_moot = |doubt: &&Doubt| {
        let holds = |name: &&SegmentName| {
            name.timeline == doubt.timeline && doubt.touches(name.after.revision, name.end.revision)
        };
        let mut holders = listing.names().filter(holds).peekable();
        holders.peek().is_some() && holders.all(|name| going.contains(name))
    };
    let spent = listing.timelines_of(cluster).filter(is_spent).map(|timeline| timeline.id.key());
    let descriptions = listing.doubts.iter().filter(is_moot).map(Doubt::key).chain(spent).collect();
    Ok(Expired { store, segments, descriptions })
}

impl Expired<'_> {
    /// The descriptions go last, since they prove whose the rest is.
    pub async fn delete(&self) -> Result<(), store::Error> {
        let deletes = |keys: Vec<String>| {
            let delete = |key: String| async move { self.store.delete(&key).await };
            futures::stream::iter(keys)
                .map(delete)
                .buffered(DELETES_AT_ONCE)
                .boxed()
                .try_collect::<()>()
        };
        let all = async {
            deletes(self.segments.iter().map(SegmentName::key).collect()).await?;
            deletes(self.descriptions.clone()).await
        };
        match all.await {
            // The later ones are locked for longer still.
            Err(error) if is_held(&error) => return Ok(()),
            result => result?,
        }
        if let (count @ 1.., store) = (self.segments.len(), self.store.name()) {
            info!(%store, "deleted {count} segments of the change log from store {store}");
        }
        Ok(())
    }
}
