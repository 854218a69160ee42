//! One pass of merging: deletes the parts of earlier merges, and writes the next merged segments.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::{Maintenance, fault_kind};
use crate::changelog::merge::{LONGEST_PERIOD, Levels, Merge};
use crate::changelog::recorder::sender::{Put, Sent};
use crate::changelog::{Broken, FOLDER, Gone, Listing, Place, Segment, SegmentName, Timeline};
use crate::store::FaultKind;
use crate::sys::PROGRAM;
use crate::sys::durable::Staged;
use crate::sys::space::{Cache, Disk, Spool};
use crate::sys::task::blocking;

/// A pass goes on after fewer failures, since the trouble may be with one segment.
const MAX_FAILURES: usize = 3;
/// A pass may always take this long, however short the pause between passes is.
const MIN_BUDGET: Duration = Duration::from_secs(2);

impl Maintenance<'_> {
    /// It starts no merge after `budget`, so that a long log's parts are deleted on the way.
    pub(super) async fn merge(&mut self, budget: Duration) -> anyhow::Result<()> {
        let uploads = self.mailbox.take_uploads();
        let here = Listing::list(&self.sender.local).await?;
        let there =
            if self.sender.name().is_local() { Some(here.clone()) } else { self.there.take() };
        let Some(mut there) = there else { return Ok(()) };
        for Sent { name, size, place } in uploads {
            there.insert(name, size, place);
        }
        self.find_own_timelines(&here, &there);
        let result = self.pass(&here, &mut there, budget.max(MIN_BUDGET)).await;
        self.there = (!self.sender.name().is_local()).then_some(there);
        result
    }

    async fn pass(
        &mut self,
        here: &Listing,
        there: &mut Listing,
        budget: Duration,
    ) -> anyhow::Result<()> {
        let mut own: Vec<_> = self.own.values().collect();
        own.sort_by_key(|timeline| timeline.began.at);
        let levels = |timeline: &Timeline| Some((timeline.id, self.levels(timeline, here, there)?));
        let timelines: Vec<_> = own.into_iter().filter_map(levels).collect();

        let ids: Vec<_> = timelines.iter().map(|(id, _)| *id).collect();
        let mut failures = Vec::from_iter(self.parts.delete(&self.sender, there, &ids).await.err());
        let deadline = Instant::now() + budget;
        for (id, levels) in timelines {
            let is_mergeable = |name: &SegmentName| {
                name.timeline == id
                    && self.sender.may_get(name)
                    && !self.unreadable.contains(name)
                    && !self.parts.contains(name)
            };
            let segments = there.segments.iter().filter(|(name, _)| is_mergeable(name));
            let segments: BTreeMap<_, _> = segments.map(|(name, size)| (*name, *size)).collect();
            for merge in
                (Levels { only_hours: self.sender.keeps_parts(), ..levels }).plan(&segments)
            {
                let is_done = there.places_of(&merge.name).next() == Some(Place::Top);
                if !is_done && failures.len() < MAX_FAILURES && Instant::now() < deadline {
                    let merged = self.write(&merge, here, there).await;
                    failures.extend(merged.context("cannot merge segments").err());
                }
            }
        }
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    /// `None` for a timeline that is to be left alone.
    fn levels(&self, timeline: &Timeline, here: &Listing, there: &Listing) -> Option<Levels> {
        let (shared, store) = (self.sender.shared, self.sender.name());
        let log = shared.settings.log;
        let end = there.segments_of(timeline.id).map(|name| name.end.at).max()?;
        let is_after = |from: Timestamp, by: Duration, at: Timestamp| {
            Duration::try_from(from.duration_until(at)).is_ok_and(|passed| passed >= by)
        };
        let has_ended = if here.timelines.contains_key(&timeline.id) {
            let progress = shared.place(store);
            shared.own_timelines(here).pop().is_some_and(|current| current.id != timeline.id)
                && (store.is_local()
                    || here.segments_of(timeline.id).all(|name| progress.was_sent(name)))
        } else {
            // A second instance on this node has the same name, and merges the log that it writes.
            is_after(end, LONGEST_PERIOD + log.upload * 10, Timestamp::now()).then_some(true)?
        };
        let complete_until = if has_ended { Timestamp::MAX } else { end };
        is_after(timeline.began.at, log.merge, end)
            .then_some(Levels::new(log.merge, complete_until))
    }

    async fn write(
        &mut self,
        merge: &Merge,
        here: &Listing,
        there: &mut Listing,
    ) -> anyhow::Result<()> {
        let (name, store) = (merge.name, self.sender.name().clone());
        let built = if store.is_local() {
            self.merge_on_disk(name, there).await
        } else {
            self.build(name, here, there).await
        };
        let segment = match built {
            Ok(segment) => segment,
            Err(error) => return self.set_aside_bad_parts(merge, there, error).await,
        };
        let put = if store.is_local() {
            Put::Written
        } else {
            self.sender.put(&segment, Place::Top).await?
        };
        there.insert(name, segment.size(), Place::Top);
        if put == Put::Written && !self.sender.keeps_parts() {
            self.parts.merged(name, &merge.parts);
        }
        debug!(%store, "change log: merged {} segments into {name} in store {store}", merge.parts.len());
        Ok(())
    }

    /// Writes in small steps, and leaves the space that a snapshot needs.
    async fn merge_on_disk(&self, name: SegmentName, here: &Listing) -> anyhow::Result<Segment> {
        let settings = &self.sender.shared.settings;
        let (folder, path) =
            (settings.snapshot_dir.join(FOLDER), settings.snapshot_dir.join(name.key()));
        let staged = blocking(move || Staged::new(&path)).await?;
        let reserve =
            settings.scratch.reserve.plus(Disk::of(staged.file())?, self.sender.shared.headroom());
        let spool = Spool::new(staged.file(), &folder, reserve, Cache::Drop)?;
        let segment =
            self.sender.local_log(here).build(name, staged.file().try_clone()?, spool).await?;
        blocking(|| staged.publish()).await?;
        Ok(segment)
    }

    /// From this disk if it has the frames, which saves a download.
    async fn build(
        &self,
        name: SegmentName,
        here: &Listing,
        there: &Listing,
    ) -> anyhow::Result<Segment> {
        match self.sender.local_log(here).read_or_build(name).await {
            Err(error) if error.is::<Broken>() => {
                self.sender.stored_log(there).read_or_build(name).await
            }
            segment => segment,
        }
    }

    /// The next pass then merges what lies between them. Without such a part, it returns `error`.
    async fn set_aside_bad_parts(
        &mut self,
        merge: &Merge,
        there: &mut Listing,
        error: anyhow::Error,
    ) -> anyhow::Result<()> {
        if fault_kind(&error) == Some(FaultKind::Denied) && self.sender.keeps_parts() {
            self.unreadable.extend(&merge.parts);
            return Ok(());
        } else if !error.is::<Broken>() {
            return Err(error);
        }
        let mut has_found_one = false;
        for part in &merge.parts {
            match self.sender.stored_log(there).read(*part).await {
                Ok(_) => continue,
                Err(error) if error.is::<Gone>() => there.forget(part),
                Err(error) if error.is::<Broken>() => {
                    warn!(
                        "change log: {error}, so it is not merged; run `{PROGRAM} verify --all --repair`"
                    );
                    self.unreadable.insert(*part);
                }
                Err(error) => return Err(error),
            }
            has_found_one = true;
        }
        if has_found_one { Ok(()) } else { Err(error) }
    }
}
