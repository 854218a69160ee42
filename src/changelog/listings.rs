//! The change log in several stores, as one.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use futures::{Stream, StreamExt};
use tracing::warn;

use super::{Broken, Listing, Segment, SegmentName, Timeline, TimelineId};
use crate::store::{self, Store};

/// Segments are small, so a distant store is slow only in answering.
const READS_AT_ONCE: usize = 16;

/// The [`Listing`] of each of several stores, and the errors of those that did not answer.
pub struct Listings<'a> {
    /// Each store's listing, in the order in which the stores are read.
    pub by_store: Vec<(&'a Store, Listing)>,
    pub unlisted: Vec<store::Error>,
}

impl<'a> Listings<'a> {
    pub async fn list(stores: Vec<&'a Store>) -> Self {
        let mut listings = Self { by_store: Vec::new(), unlisted: Vec::new() };
        let calls: Vec<_> = stores.iter().map(|store| Listing::list(store)).collect();
        for (store, listing) in stores.iter().zip(join_all(calls).await) {
            match listing {
                Ok(listing) => listings.by_store.push((store, listing)),
                Err(error) => listings.unlisted.push(error),
            }
        }
        listings
    }

    pub fn iter(&self) -> impl Iterator<Item = &Listing> {
        self.by_store.iter().map(|(_, listing)| listing)
    }

    /// The last segment of each timeline that no store describes, and why none does.
    pub fn strays(&self) -> Vec<(SegmentName, String)> {
        let descriptions =
            |id: TimelineId| self.iter().filter_map(move |listing| listing.timelines.get(&id));
        let names: BTreeSet<_> = self.iter().flat_map(Listing::names).collect();
        let last: BTreeMap<_, _> = names.into_iter().map(|name| (name.timeline, *name)).collect();
        let stray = |(id, name): (TimelineId, SegmentName)| {
            let why = match descriptions(id).min_by_key(|description| description.is_err()) {
                Some(description) => description.as_ref().err()?.clone(),
                None => format!("{} is missing", Timeline::key(id)),
            };
            Some((name, format!("timeline {id} cannot be used: {why}")))
        };
        last.into_iter().filter_map(stray).collect()
    }

    pub fn is_in_a_remote_store(&self, name: &SegmentName) -> bool {
        let mut remotes = self.by_store.iter().filter(|(store, _)| !store.name().is_local());
        remotes.any(|(_, listing)| listing.segments.contains_key(name))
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
        let read = move |name| async move { (name, self.read(name).await) };
        futures::stream::iter(names).map(read).buffered(READS_AT_ONCE).boxed()
    }

    /// The first good copy.
    pub async fn read(&self, name: SegmentName) -> anyhow::Result<Segment> {
        let mut problem = None;
        for (store, listing) in &self.by_store {
            if !listing.segments.contains_key(&name)
                && listing.open.as_ref().is_none_or(|(open, _)| *open != name)
            {
                continue;
            }
            if let Some(error) = problem.take() {
                warn!("{error:#}; trying the copy in store {}", store.name());
            }
            match listing.read(store, name).await {
                Ok(segment) => return Ok(segment),
                Err(error) => problem = Some(error),
            }
        }
        Err(problem.unwrap_or_else(|| Broken(format!("the segment {name} is missing")).into()))
    }
}
