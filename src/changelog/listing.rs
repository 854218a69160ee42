//! What one store holds of the change log.

use std::collections::{BTreeMap, BTreeSet};

use super::frame::{Frame, FrameError, MAGIC};
use super::segment::{Scan, scan};
use super::{FOLDER, FailedRange, LogPosition, Segment, SegmentName, Timeline, TimelineId};
use crate::model::{ClusterName, NodeName};
use crate::store::{self, Fault, FaultKind, Store};
use crate::sys::durable::blocking;

/// Looked at in an open segment that is damaged, so that the search stays linear.
const MAX_FRAMES_AFTER_DAMAGE: usize = 16;
/// The segment that the recorder is still appending to.
pub(super) const OPEN: &str = ".changelog/open";

/// The timelines, segments and failed ranges that one store holds.
#[derive(Clone, Default)]
pub struct Listing {
    /// The timelines of every cluster. An error says why a description cannot be used.
    pub timelines: BTreeMap<TimelineId, Result<Timeline, String>>,
    /// The complete segments, with their sizes.
    pub segments: BTreeMap<SegmentName, u64>,
    pub failed_ranges: BTreeSet<FailedRange>,
    /// The local one that is still growing, as far as it had come.
    pub(super) open: Option<(SegmentName, Vec<u8>)>,
}

/// The log is at fault, and not this machine or the network.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Broken(pub String);

impl Listing {
    pub async fn list(store: &Store) -> Result<Self, store::Error> {
        let mut listing = Self::default();
        // Before the listing: if it gets its name in between, it is seen twice and not never.
        if store.name().is_local()
            && let Some(bytes) = store.read(OPEN, Segment::MAX_SIZE).await?
        {
            let unreadable =
                |error: FrameError| store.error("read", OPEN, Fault::other(error.to_string()));
            listing.open = read_open(bytes).map_err(unreadable)?;
        }
        for file in store.list(FOLDER).await? {
            if let Ok(name) = file.name.parse::<SegmentName>() {
                listing.segments.insert(name, file.size);
            } else if let Ok(failed_range) = file.name.parse::<FailedRange>() {
                listing.failed_ranges.insert(failed_range);
            } else if let Some(Ok(id)) = file.name.strip_suffix(".json").map(str::parse) {
                listing.timelines.extend(describe(store, id).await?.map(|timeline| (id, timeline)));
            }
        }
        Ok(listing)
    }

    /// The open one too.
    pub fn names(&self) -> impl Iterator<Item = &SegmentName> {
        self.segments.keys().chain(self.open.iter().map(|(name, _)| name))
    }

    /// The timeline's complete segments, without the one that is still open.
    pub fn segments_of(&self, timeline: TimelineId) -> impl Iterator<Item = &SegmentName> {
        self.segments.keys().filter(move |name| name.timeline == timeline)
    }

    /// Where each row of the timeline's segments without a hole starts and ends.
    pub fn runs_of(&self, timeline: TimelineId) -> Vec<(LogPosition, LogPosition)> {
        let names: BTreeSet<_> = self.names().filter(|name| name.timeline == timeline).collect();
        contiguous(names)
    }

    /// The failed ranges that `other` lacks, and that concern a segment there or `coming`.
    pub fn failed_ranges_missing_from(
        &self,
        other: &Self,
        coming: &[SegmentName],
    ) -> Vec<FailedRange> {
        let is_relevant = |failed_range: &&FailedRange| {
            other.names().chain(coming).any(|name| failed_range.concerns(name))
        };
        self.failed_ranges.difference(&other.failed_ranges).filter(is_relevant).copied().collect()
    }

    pub fn timelines_of(&self, cluster: Option<&ClusterName>) -> impl Iterator<Item = &Timeline> {
        self.timelines.values().flatten().filter(move |timeline| timeline.is_of_cluster(cluster))
    }

    pub fn newest(&self, node: &NodeName, cluster: Option<&ClusterName>) -> Option<&Timeline> {
        let own = self.timelines_of(cluster).filter(|timeline| timeline.node_name == *node);
        own.max_by_key(|timeline| timeline.number)
    }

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

/// Where each row without a hole starts and ends, in one timeline's sorted `segments`.
pub(super) fn contiguous<'a>(
    segments: impl IntoIterator<Item = &'a SegmentName>,
) -> Vec<(LogPosition, LogPosition)> {
    let mut contiguous = Vec::<(LogPosition, LogPosition)>::new();
    for name in segments {
        match contiguous.last_mut() {
            // A lost segment without revisions leaves no hole.
            Some((_, end)) if name.after.revision <= end.revision => *end = name.end.max(*end),
            _ => contiguous.push((name.after, name.end)),
        }
    }
    contiguous
}

async fn describe(
    store: &Store,
    id: TimelineId,
) -> Result<Option<Result<Timeline, String>>, store::Error> {
    match store.read(&Timeline::key(id), Timeline::MAX_SIZE).await {
        // Another node may write under a key that this one lacks.
        Err(error) if error.fault.kind == FaultKind::Denied => Ok(Some(Err(error.to_string()))),
        json => Ok(json?.map(|json| Timeline::from_json(&json, id))),
    }
}

/// Reads the open segment, without a torn last frame. Earlier damage is kept, so that reading fails.
pub fn read_open(mut bytes: Vec<u8>) -> Result<Option<(SegmentName, Vec<u8>)>, FrameError> {
    let Scan { covers, size, error } = scan(&bytes);
    if let (Some(newer @ FrameError::Newer(_)), 0) = (error, size) {
        return Err(newer);
    }
    let mut starts =
        memchr::memmem::rfind_iter(&bytes[size..], MAGIC).take(MAX_FRAMES_AFTER_DAMAGE);
    let beyond = starts.find_map(|start| Frame::parse(&bytes[size + start..]).ok());
    if let Some(Frame { covers: last, .. }) = beyond {
        let after = covers.map_or(last.after, |good| good.after.min(last.after));
        return Ok(Some((SegmentName { after, ..last }, bytes)));
    }
    bytes.truncate(size);
    Ok(covers.map(|name| (name, bytes)))
}
