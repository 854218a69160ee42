//! Lists the store, and acts on how it differs from this disk.

use std::collections::BTreeMap;

use tracing::{debug, info};

use super::Maintenance;
use crate::changelog::recorder::pending::{self, Comparison, Deleted};
use crate::changelog::recorder::rollback::Rollback;
use crate::changelog::{
    Broken, Gone, Listing, Place, SegmentName, StoreProgress, Timeline, subfolder,
};
use crate::evidence::Fact;
use crate::store::{self, FaultKind};

impl Maintenance<'_> {
    pub(super) async fn scan(&mut self, must_prune: bool) -> anyhow::Result<()> {
        let shared = self.sender.shared;
        // In this order, whatever was sent is in the store's listing, and all of that is in the disk's.
        let progress = shared.place(self.sender.name());
        let there = match Listing::list(&self.sender.store).await {
            Err(error) if error.fault.kind == FaultKind::Denied && !error.store.is_local() => None,
            listing => Some(listing?),
        };
        let here = match &there {
            Some(there) if self.sender.name().is_local() => there.clone(),
            _ => Listing::list(&self.sender.local).await?,
        };
        self.sender.clear_leftovers().await;
        shared.note(|progress| {
            progress.of(self.sender.name()).sent.retain(|id, _| here.timelines.contains_key(id));
        });
        let Some(mut there) = there else {
            let sent = self.there.get_or_insert_default();
            forget_what_is_merged(sent);
            for name in std::mem::take(&mut self.unreadable) {
                sent.forget(&name);
            }
            self.mailbox.compared.cancel();
            return Ok(());
        };
        self.forget_repaired(&there).await;
        self.find_own_timelines(&here, &there);
        let result = async {
            self.restore_descriptions(&there).await?;
            if !self.sender.name().is_local() {
                self.look_for_a_rollback(&here, &there).await?;
                self.repair(&here, &mut there, &progress).await?;
            }
            self.mailbox.compared.cancel();
            if must_prune && self.sender.is_pruned() {
                let expiry = &shared.settings.expiry;
                for name in expiry.prune(self.sender.name(), &there, &here).await? {
                    there.forget(&name);
                }
            }
            Ok(self.update_notice(&there).await?)
        };
        let result = result.await;
        self.there = Some(there);
        result
    }

    /// Reads the unreadable segments again, so that those that were repaired are merged.
    async fn forget_repaired(&mut self, there: &Listing) {
        self.unreadable.retain(|name| there.segments.contains_key(name));
        for name in self.unreadable.clone() {
            match self.sender.stored_log(there).read(name).await {
                Ok(_) => drop(self.unreadable.remove(&name)),
                Err(error) if error.is::<Broken>() => {}
                // The store would give the same answer for the rest.
                Err(_) => return,
            }
        }
    }

    /// Those that it knew stay known while the store has a segment of them.
    pub(super) fn find_own_timelines(&mut self, here: &Listing, there: &Listing) {
        self.own.retain(|id, _| there.segments_of(*id).next().is_some());
        let described = [there, here].map(|listing| self.sender.shared.own_timelines(listing));
        self.own.extend(described.concat().into_iter().map(|own| (own.id, own.clone())));
    }

    /// A bucket's own rules may delete them, and so may a prune that did not see a merge under way.
    async fn restore_descriptions(&self, there: &Listing) -> anyhow::Result<()> {
        for timeline in self.own.values().filter(|own| !there.timelines.contains_key(&own.id)) {
            if there.segments_of(timeline.id).next().is_some() {
                self.sender.describe(timeline).await?;
            }
        }
        Ok(())
    }

    /// A store has the notice for as long as it has subfolders.
    async fn update_notice(&self, there: &Listing) -> Result<(), store::Error> {
        let files = subfolder::notice_files();
        if there.has_subfolders() && there.notice_files < files.len() {
            self.sender.give_notice().await?;
        } else if !there.has_subfolders() && there.notice_files > 0 && !self.sender.keeps_parts() {
            for (key, _) in files.iter().rev() {
                self.sender.store.delete(key).await?;
            }
        }
        Ok(())
    }

    async fn look_for_a_rollback(&self, here: &Listing, there: &Listing) -> anyhow::Result<()> {
        let shared = self.sender.shared;
        if let Some(current) = shared.own_timelines(here).pop()
            && let Some(found) =
                Rollback::find(current.id, self.sender.local_log(here), there).await?
        {
            shared.rollback.send_replace(Some(found));
        }
        Ok(())
    }

    /// Sends again what the store has lost.
    async fn repair(
        &self,
        here: &Listing,
        there: &mut Listing,
        progress: &StoreProgress,
    ) -> anyhow::Result<()> {
        let (shared, store) = (self.sender.shared, self.sender.name());
        let expired = shared.settings.expiry.expired(store, here).await?;
        let deleted =
            if self.sender.is_pruned() { Deleted::Expired(&expired) } else { Deleted::Oldest };
        for timeline in shared.own_timelines(here) {
            let Comparison { lost, last_present } =
                pending::compare(timeline, (here, there), progress, &deleted);
            let coming: Vec<_> = lost.iter().map(|(_, stretch)| *stretch).collect();
            // Before the segments, so that no restore takes them for good.
            for failed_range in here.failed_ranges_missing_from(there, &coming) {
                failed_range.write_to(&self.sender.store).await?;
                there.failed_ranges.insert(failed_range);
            }
            if !lost.is_empty() {
                self.send_again(timeline, &lost, there).await?;
            }
            if let Some(name) = last_present {
                shared.passed(store, &name, Some(name.end));
            }
        }
        Ok(())
    }

    async fn send_again(
        &self,
        timeline: &Timeline,
        lost: &[(SegmentName, SegmentName)],
        there: &mut Listing,
    ) -> anyhow::Result<()> {
        let (store, new_place) = (self.sender.name(), self.sender.place_for_new());
        let evidence = &self.sender.shared.settings.evidence;
        let (missing, mut sent) = (lost.iter().map(|(_, stretch)| *stretch).collect::<Vec<_>>(), 0);
        evidence.add(SegmentName::evidence_of_damage(&missing, store)).await;
        self.sender.describe(timeline).await?;
        if new_place == Place::Subfolder {
            self.sender.give_notice().await?;
        }
        for (source, stretch) in lost {
            match self.sender.read(*source, *stretch).await {
                Ok(segment) => {
                    let place = there.places_of(&segment.name).next().unwrap_or(new_place);
                    self.sender.put(&segment, place).await?;
                    there.insert(segment.name, segment.size(), place);
                    sent += 1;
                    info!(%store, "change log: store {store} lacked the segment {}, and has it now", segment.name);
                }
                Err(error) if error.is::<Gone>() => debug!("change log: {error:#}"),
                Err(error) if error.is::<Broken>() => self.sender.shared.give_up_on(*stretch),
                Err(error) => return Err(error),
            }
        }
        let repair = Fact::LogRepaired { store: store.clone(), segments: sent };
        evidence.add((sent == lost.len()).then_some(repair)).await;
        Ok(())
    }
}

/// For a store that cannot be listed, so that the record of what it was sent does not grow.
fn forget_what_is_merged(there: &mut Listing) {
    let is_on_top = |name: &&SegmentName| there.places_of(name).any(|place| place == Place::Top);
    let merged: BTreeMap<_, _> =
        there.segments.keys().filter(is_on_top).map(|name| (name.timeline, name.end)).collect();
    let is_merged = |name: &&SegmentName| Some(&name.end) <= merged.get(&name.timeline);
    for name in there.segments.keys().filter(is_merged).copied().collect::<Vec<_>>() {
        there.forget(&name);
    }
}
