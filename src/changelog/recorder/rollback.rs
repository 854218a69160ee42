//! Notices that this node's disk was rolled back, as with the snapshot of a virtual machine. A store
//! then has segments of the current timeline that the disk never wrote.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use tracing::{debug, warn};

use super::sender::Sender;
use super::{Shared, upload};
use crate::changelog::{Broken, Cause, Gone, Listing, Overlap, StoredLog, TimelineId, parts};
use crate::model::StoreName;
use crate::sys::task::blocking;

/// Recording waits no longer for a store. Its maintenance looks again.
const DEADLINE: Duration = Duration::from_secs(5);

/// What a store has of a timeline beyond what this disk wrote.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rollback {
    timeline: TimelineId,
    /// The highest revision in those segments.
    reached: u64,
    /// This disk has since recorded some of their revisions again.
    overlaps: bool,
}

impl Rollback {
    /// `here` must have been listed after `there`.
    pub async fn find(
        timeline: TimelineId,
        here: StoredLog<'_>,
        there: &Listing,
    ) -> anyhow::Result<Option<Self>> {
        let own: BTreeSet<_> =
            here.listing.names().filter(|name| name.timeline == timeline).copied().collect();
        let mut foreign = BTreeSet::from_iter(parts::without_parts(
            own.iter().chain(there.segments_of(timeline)),
        ));
        let edges: BTreeSet<_> = own.iter().flat_map(|name| [name.after, name.end]).collect();
        foreign.retain(|name| !edges.contains(&name.end));
        // The store may only be merged differently, which this disk's frames show.
        for overlap in Overlap::find(own.union(&foreign)) {
            for name in overlap.segments.iter().filter(|name| own.contains(name)) {
                let positions = match here.read(*name).await {
                    Ok(segment) => blocking(move || segment.positions()).await?,
                    Err(error) if error.is::<Broken>() && !error.is::<Gone>() => continue,
                    Err(error) => return Err(error),
                };
                foreign.retain(|other| !positions.contains(&other.end));
            }
        }
        let is_rollback = |overlap: &Overlap| {
            // The open segment may be an earlier state of one in the store.
            let is_complete_here =
                overlap.segments.iter().any(|name| here.listing.segments.contains_key(name));
            (is_complete_here || !overlap.is_one_segment())
                && overlap.segments.iter().any(|name| foreign.contains(name))
        };
        let overlaps = Overlap::find(own.union(&foreign)).iter().any(is_rollback)
            || Overlap::find(there.segments_of(timeline)).iter().any(Overlap::may_be_two_records);
        let reached = foreign.iter().map(|name| name.end.revision).max();
        Ok(reached.or(overlaps.then_some(0)).map(|reached| Self { timeline, reached, overlaps }))
    }

    /// Why `timeline` must end, if etcd is at `head`.
    pub fn ends(self, timeline: TimelineId, head: u64) -> Option<Cause> {
        if timeline != self.timeline {
            None
        } else if head < self.reached {
            Some(Cause::Restored)
        } else {
            self.overlaps.then_some(Cause::RolledBack)
        }
    }
}

/// Copies the timeline's last segment from each store that is ahead of this disk. Recording then
/// resumes from there, and its comparison with etcd shows whether that was rolled back too.
pub async fn fetch_last_segment(shared: &Shared, here: &Listing, id: TimelineId) {
    let end = here.segments_of(id).map(|name| name.end.revision).max();
    let fetch = async |sender: &Sender<'_>| {
        let (store, there) = (&sender.store, Listing::list(&sender.store).await?);
        let last = there.segments_of(id).max_by_key(|name| (name.end, name.after));
        if let Some(name) = last.filter(|name| Some(name.end.revision) > end) {
            let segment = sender.stored_log(&there).read(*name).await?;
            sender.local.put(&name.key(), segment.size(), segment.chunks()).await?;
            shared.is_unconfirmed.store(true, Ordering::Relaxed);
            warn!(
                "change log: store {} has it up to {}, which is further than this disk; the disk was probably rolled back",
                store.name(),
                name.end
            );
        }
        anyhow::Ok(())
    };
    let attempt = async |name: &StoreName| {
        let sender = Sender::open(shared, name, upload::JOURNAL);
        let result = tokio::time::timeout(DEADLINE, Box::pin(fetch(&sender))).await;
        if let Err(error) = result.unwrap_or_else(|late| Err(late.into())) {
            debug!("change log: cannot compare it with store {name}: {error:#}");
        }
    };
    join_all(shared.settings.stores.keys().map(attempt).collect::<Vec<_>>()).await;
}
