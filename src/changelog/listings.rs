//! The change log in several stores, as one.

use std::collections::BTreeSet;

use futures::Stream;
use futures::future::join_all;
use tracing::{debug, warn};

use super::listing::contiguous;
use super::stored::read_ahead;
use super::{Broken, Gone, Listing, Scratch, Segment, SegmentName, StoredLog, TimelineId};
use crate::store::{self, Store};

/// The [`Listing`] of each of several stores, and the errors of those that did not answer.
pub struct Listings<'a> {
    /// Each store's listing, in the order in which the stores are read.
    by_store: Vec<(&'a Store, Listing)>,
    pub unlisted: Vec<store::Error>,
    pub(super) scratch: Scratch,
}

impl<'a> Listings<'a> {
    pub async fn list(stores: Vec<&'a Store>, scratch: Scratch) -> Self {
        let mut listings = Self { by_store: Vec::new(), unlisted: Vec::new(), scratch };
        let calls: Vec<_> = stores.iter().map(|store| Listing::list(store)).collect();
        for (store, listing) in stores.iter().zip(join_all(calls).await) {
            match listing {
                Ok(listing) => listings.by_store.push((store, listing)),
                Err(error) => listings.unlisted.push(error),
            }
        }
        listings
    }

    /// Lists the stores again, to find what can stand in for `bad`: a segment that it has been
    /// merged into, or its parts in a subfolder.
    pub async fn again_for(&self, bad: &SegmentName) -> Self {
        let stores = self.by_store.iter().map(|(store, _)| *store).collect();
        let mut again = Self::list(stores, self.scratch.clone()).await;
        for (store, listing) in &mut again.by_store {
            let added = listing.add_subfolders(store, |folder| folder.touches(bad)).await;
            again.unlisted.extend(added.err());
        }
        for error in &again.unlisted {
            warn!("cannot look for what stands in for the segment {bad}: {error}");
        }
        again
    }

    pub fn logs(&self) -> impl Iterator<Item = StoredLog<'_>> {
        let scratch = &self.scratch;
        self.by_store.iter().map(move |(store, listing)| StoredLog { store, listing, scratch })
    }

    /// The timeline's segments in any store, in order.
    pub(super) fn segments_of(&self, timeline: TimelineId) -> Vec<SegmentName> {
        let names = self.iter().flat_map(Listing::names).filter(|name| name.timeline == timeline);
        names.copied().collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Listing> {
        self.by_store.iter().map(|(_, listing)| listing)
    }

    /// Whether the remote stores have all revisions of the timeline after one, and up to another.
    pub fn are_in_remote_stores(&self, timeline: TimelineId, (from, to): (u64, u64)) -> bool {
        let remotes = self.logs().filter(|log| !log.store.name().is_local());
        let names: BTreeSet<_> =
            remotes.flat_map(|log| log.listing.segments_of(timeline)).collect();
        contiguous(names).iter().any(|(start, end)| start.revision <= from && to <= end.revision)
    }

    pub(super) fn size_of(&self, name: &SegmentName) -> u64 {
        let mut sizes = self.by_store.iter().filter_map(|(_, listing)| listing.segments.get(name));
        sizes.next().copied().unwrap_or(0)
    }

    /// Reads the segments in order, a few ahead.
    pub fn read_all(
        &self,
        names: Vec<SegmentName>,
    ) -> impl Stream<Item = (SegmentName, anyhow::Result<Segment>)> + Send + Unpin {
        read_ahead(names, move |name| self.read(name))
    }

    /// The first good copy.
    pub async fn read(&self, name: SegmentName) -> anyhow::Result<Segment> {
        let mut problem = None::<anyhow::Error>;
        for log in self.logs().filter(|log| log.listing.has(&name)).collect::<Vec<_>>() {
            if let Some(error) = problem.take().filter(|error| !error.is::<Gone>()) {
                warn!("{error:#}; trying the copy in store {}", log.store.name());
            }
            match log.read(name).await {
                Ok(segment) => return Ok(segment),
                Err(error) => problem = Some(error),
            }
        }
        Err(problem.unwrap_or_else(|| Broken(format!("the segment {name} is missing")).into()))
    }

    /// The rows of good frames in each copy of a damaged segment.
    pub async fn salvage(&self, name: SegmentName) -> Vec<Segment> {
        let mut rows = Vec::new();
        for log in self.logs().filter(|log| log.listing.has(&name)).collect::<Vec<_>>() {
            match log.salvage(name).await {
                Ok(found) => rows.extend(found),
                Err(error) => debug!("{error:#}"),
            }
        }
        rows
    }

    /// Like [`Self::read`], but a bad segment is built anew from others that have its frames.
    pub async fn read_or_rebuild(&self, name: SegmentName) -> anyhow::Result<Segment> {
        let problem = match self.read(name).await {
            Ok(segment) => return Ok(segment),
            Err(problem) => problem,
        };
        for (store, mut listing) in self.again_for(&name).await.by_store {
            listing.segments.remove(&name);
            let log = StoredLog { store, listing: &listing, scratch: &self.scratch };
            if let Ok(segment) = log.read_or_build(name).await {
                return Ok(segment);
            }
        }
        Err(problem)
    }
}
