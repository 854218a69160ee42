//! The change log in several stores, as one.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use futures::{Stream, StreamExt};
use tracing::warn;

use super::{Chart, Segment, SegmentName, Shelf, TimelineId};
use crate::durable::blocking;
use crate::model::{ClusterName, Record};
use crate::store::{self, Store};

/// Segments are small, so a distant store is slow only in answering.
const READS_AT_ONCE: usize = 16;

/// The log is at fault, and not this machine or the network.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Broken(pub String);

pub struct Holdings<'a> {
    /// In the order in which they are read from.
    pub shelves: Vec<(&'a Store, Shelf)>,
    pub unlisted: Vec<store::Error>,
}

impl<'a> Holdings<'a> {
    pub async fn list(stores: Vec<&'a Store>) -> Self {
        let mut holdings = Self { shelves: Vec::new(), unlisted: Vec::new() };
        let listings: Vec<_> = stores.iter().map(|store| Shelf::list(store)).collect();
        for (store, shelf) in stores.iter().zip(join_all(listings).await) {
            match shelf {
                Ok(shelf) => holdings.shelves.push((store, shelf)),
                Err(error) => holdings.unlisted.push(error),
            }
        }
        holdings
    }

    pub fn chart<'r>(
        &self,
        cluster: Option<&ClusterName>,
        snapshots: impl IntoIterator<Item = &'r Record>,
    ) -> Chart {
        Chart::new(self.shelves.iter().map(|(_, shelf)| shelf), cluster, snapshots)
    }

    /// The last segment of each timeline that no store describes, and why none does.
    pub fn strays(&self) -> Vec<(SegmentName, String)> {
        let shelves = || self.shelves.iter().map(|(_, shelf)| shelf);
        let descriptions =
            |id: TimelineId| shelves().filter_map(move |shelf| shelf.timelines.get(&id));
        let names: BTreeSet<_> = shelves().flat_map(Shelf::names).collect();
        let last: BTreeMap<_, _> = names.into_iter().map(|name| (name.timeline, *name)).collect();
        let stray = |(id, name): (TimelineId, SegmentName)| {
            let why = match descriptions(id).min_by_key(|description| description.is_err()) {
                Some(description) => description.as_ref().err()?.clone(),
                None => format!("{} is missing", id.key()),
            };
            Some((name, format!("timeline {id} cannot be used: {why}")))
        };
        last.into_iter().filter_map(stray).collect()
    }

    pub fn is_in_a_remote_store(&self, name: &SegmentName) -> bool {
        let mut remotes = self.shelves.iter().filter(|(store, _)| !store.name().is_local());
        remotes.any(|(_, shelf)| shelf.segments.contains_key(name))
    }

    pub(super) fn size_of(&self, name: &SegmentName) -> u64 {
        let mut sizes = self.shelves.iter().filter_map(|(_, shelf)| shelf.segments.get(name));
        sizes.next().copied().unwrap_or(0)
    }

    /// In order, with a few read ahead.
    pub fn read_all(
        &self,
        names: Vec<SegmentName>,
    ) -> impl Stream<Item = (SegmentName, anyhow::Result<Segment>)> + Send + Unpin {
        let read = move |name| async move { (name, self.read(name).await) };
        futures::stream::iter(names).map(read).buffered(READS_AT_ONCE).boxed()
    }

    /// The first good copy.
    pub async fn read(&self, name: SegmentName) -> anyhow::Result<Segment> {
        let mut trouble = None;
        for (store, shelf) in &self.shelves {
            if !shelf.segments.contains_key(&name)
                && shelf.open.as_ref().is_none_or(|(open, _)| *open != name)
            {
                continue;
            }
            if let Some(error) = trouble.take() {
                warn!("{error:#}; trying the copy in store {}", store.name());
            }
            match shelf.read(store, name).await {
                Ok(segment) => return Ok(segment),
                Err(error) => trouble = Some(error),
            }
        }
        Err(trouble.unwrap_or_else(|| Broken(format!("the segment {name} is missing")).into()))
    }
}

impl Shelf {
    /// The error is [`Broken`] if the copy is at fault.
    pub async fn read(&self, store: &Store, name: SegmentName) -> anyhow::Result<Segment> {
        let broken =
            |what: &str| Broken(format!("the segment {name} in store {} {what}", store.name()));
        let bytes = match self.open.as_ref().filter(|(open, _)| *open == name) {
            Some((_, bytes)) => bytes.clone(),
            None => store
                .read(&name.key(), Segment::MAX_SIZE)
                .await?
                .ok_or_else(|| broken("is gone"))?,
        };
        let segment = blocking(move || Segment::check(name, bytes)).await;
        Ok(segment.map_err(|why| broken(&format!("is damaged: {why}")))?)
    }
}
