//! Deletes the parts of merged segments. A part goes only when the same store is known to have its
//! frames in another segment, since a name alone may be from before a rollback.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::fault_kind;
use crate::changelog::recorder::sender::Sender;
use crate::changelog::{Broken, Gone, Listing, SegmentName, TimelineId, parts};
use crate::store::{self, FaultKind};
use crate::sys::task::blocking;

/// A lock may have ended by then.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_hours(1);

/// What is known of one store's merged segments.
#[derive(Default)]
pub struct Parts {
    /// The merged segments that were just written or read in full, with the segments that they span.
    confirmed: BTreeMap<SegmentName, Spanned>,
    /// When to try again, after the store has refused a deletion.
    refused_until: Option<Instant>,
}

#[derive(Default)]
struct Spanned {
    parts: BTreeSet<SegmentName>,
    /// Another record of the same revisions.
    others: BTreeSet<SegmentName>,
}

impl Parts {
    /// Notes a segment that the store has just confirmed.
    pub fn merged(&mut self, whole: SegmentName, parts: &[SegmentName]) {
        let parts = parts.iter().copied().filter(|part| *part != whole).collect();
        self.confirmed.insert(whole, Spanned { parts, others: BTreeSet::new() });
    }

    /// Whether a merged segment is known to hold this one.
    pub fn contains(&self, name: &SegmentName) -> bool {
        self.confirmed.values().any(|spanned| spanned.parts.contains(name))
    }

    /// Oldest first. It stops at the first refusal, since later parts are locked for longer still.
    pub async fn delete(
        &mut self,
        sender: &Sender<'_>,
        there: &mut Listing,
        timelines: &[TimelineId],
    ) -> anyhow::Result<()> {
        let mut may_delete =
            sender.is_pruned() && self.refused_until.is_none_or(|until| until <= Instant::now());
        if may_delete {
            add_oldest_subfolder(sender, there, timelines).await?;
        }
        let mut groups: Vec<_> =
            timelines.iter().flat_map(|id| parts::spanned(there.segments_of(*id))).collect();
        groups.retain(|(whole, inner)| !inner.is_empty() || there.places_of(whole).count() > 1);
        self.confirmed.retain(|known, _| groups.iter().any(|(whole, _)| whole == known));

        for (whole, inner) in &groups {
            let done = if may_delete {
                self.delete_parts_of(sender, there, *whole, inner).await
            } else if parts::without_parts(inner.iter().chain([whole])).len() > 1 {
                // What stays matters only if its name leaves a doubt, which would hold up later merges.
                self.confirm(sender, there, *whole, inner).await
            } else {
                Ok(())
            };
            match done {
                Err(error) if is_refusal(&error) && !sender.name().is_local() => {
                    if let (false, store) = (sender.keeps_parts(), sender.name()) {
                        info!(%store, "change log: new segments go into subfolders of store {store}, which keeps the merged ones' parts: {error}");
                    }
                    sender.note_refuses_deletes(true);
                    self.refused_until = may_delete
                        .then(|| Instant::now() + WAIT_AFTER_REFUSAL)
                        .or(self.refused_until);
                    may_delete = false;
                }
                done => done?,
            }
        }
        let has_more = there.covered.iter().any(|folder| timelines.contains(&folder.timeline));
        if may_delete && !has_more && groups.iter().any(|(whole, _)| !self.has_others(whole)) {
            sender.note_refuses_deletes(false);
        }
        Ok(())
    }

    fn has_others(&self, whole: &SegmentName) -> bool {
        self.confirmed.get(whole).is_some_and(|spanned| !spanned.others.is_empty())
    }

    async fn delete_parts_of(
        &mut self,
        sender: &Sender<'_>,
        there: &mut Listing,
        whole: SegmentName,
        inner: &[SegmentName],
    ) -> anyhow::Result<()> {
        self.confirm(sender, there, whole, inner).await?;
        let Some(known) = self.confirmed.get(&whole) else { return Ok(()) };
        let going: Vec<_> = inner.iter().filter(|name| known.parts.contains(name)).collect();
        let second_copy = there.keys_of(&whole).skip(1);
        let keys: Vec<_> =
            going.iter().flat_map(|name| there.keys_of(name)).chain(second_copy).collect();
        if keys.is_empty() {
            return Ok(());
        }
        // It was confirmed a while ago.
        if sender.store.size(&there.key_of(&whole)).await? != there.segments.get(&whole).copied() {
            self.confirmed.remove(&whole);
            there.forget(&whole);
            return Ok(());
        }
        sender.store.delete_all(&keys).await?;
        for name in going {
            there.forget(name);
        }
        there.forget_second_copy(&whole);
        Ok(())
    }

    /// Reads the store's copy of `whole`, unless it is known which of `inner` it holds. A bad copy is
    /// forgotten, so that its parts are merged again.
    async fn confirm(
        &mut self,
        sender: &Sender<'_>,
        there: &mut Listing,
        whole: SegmentName,
        inner: &[SegmentName],
    ) -> anyhow::Result<()> {
        let knows_all = |known: &Spanned| {
            inner.iter().all(|name| known.parts.contains(name) || known.others.contains(name))
        };
        if self.confirmed.get(&whole).is_some_and(knows_all) {
            return Ok(());
        }
        self.confirmed.remove(&whole);
        let segment = match sender.stored_log(there).read(whole).await {
            Err(error) if error.is::<Broken>() => {
                if !error.is::<Gone>() {
                    warn!("change log: {error}; its parts are kept, and will be merged again");
                }
                there.forget(&whole);
                return Ok(());
            }
            segment => segment?,
        };
        let positions = blocking(move || segment.positions()).await?;
        let (parts, others) = inner.iter().partition(|name| positions.contains(&name.end));
        self.confirmed.insert(whole, Spanned { parts, others });
        Ok(())
    }
}

/// Lists the oldest subfolder that is merged and not empty, since its lock is the first to end.
async fn add_oldest_subfolder(
    sender: &Sender<'_>,
    there: &mut Listing,
    timelines: &[TimelineId],
) -> Result<(), store::Error> {
    let known = there.segments.len();
    while there.segments.len() == known
        && let Some(&oldest) =
            there.covered.iter().find(|folder| timelines.contains(&folder.timeline))
    {
        there.add_subfolders(&sender.store, |folder| *folder == oldest).await?;
    }
    Ok(())
}

fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(fault_kind(error), Some(FaultKind::Held | FaultKind::Denied))
}
