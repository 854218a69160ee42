//! What one store holds of the change log.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::frame::{Frame, FrameError, MAGIC, Scan, scan};
use super::subfolder::{self, Subfolder};
use super::{FOLDER, FailedRange, LogPosition, Segment, SegmentName, Timeline, TimelineId};
use crate::model::{ClusterName, NodeName};
use crate::store::{self, Fault, Object, Store};

const REQUESTS_AT_ONCE: usize = 8;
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
    /// Those of `segments` that must be retrieved from an archive before they can be read.
    pub archived: BTreeSet<SegmentName>,
    /// When the store got each timeline's last segment, by its own clock, if it tells.
    pub last_written: BTreeMap<TimelineId, Timestamp>,
    /// Those of `segments` that lie in their subfolder.
    nested: BTreeMap<SegmentName, Nested>,
    /// The subfolders that were not listed, since merged segments cover their time.
    pub(super) covered: BTreeSet<Subfolder>,
    /// How many files of [`subfolder::NOTICE`] it has.
    pub(super) notice_files: usize,
    /// The local one that is still growing, as far as it had come.
    pub(super) open: Option<(SegmentName, Bytes)>,
}

/// Whether a segment in a subfolder has a copy beside the merged ones.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Nested {
    Only,
    Also,
}

/// Where in a store a segment lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Top,
    Subfolder,
}

impl Place {
    pub fn key_of(self, name: &SegmentName) -> String {
        match self {
            Self::Top => name.key(),
            Self::Subfolder => Subfolder::key_of(name),
        }
    }
}

impl Listing {
    /// Lists all that a restore needs, which leaves out the subfolders whose segments are merged.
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
        let (entries, mut ids) = (store.entries(FOLDER).await?, Vec::new());
        let notice = subfolder::NOTICE.to_string();
        for file in entries.files {
            if file.name.starts_with(&notice) {
                listing.notice_files += 1;
            } else if let Ok(name) = file.name.parse::<SegmentName>() {
                listing.segments.insert(name, file.size);
                listing.note(name, &file);
            } else if let Ok(failed_range) = file.name.parse::<FailedRange>() {
                listing.failed_ranges.insert(failed_range);
            } else if let Some(Ok(id)) = file.name.strip_suffix(".json").map(str::parse) {
                ids.push(id);
            }
        }
        let descriptions = at_once(ids.iter().map(|id| describe(store, *id)).collect()).await?;
        let described = ids.into_iter().zip(descriptions);
        listing.timelines = described.filter_map(|(id, timeline)| Some((id, timeline?))).collect();

        listing.covered = entries.folders.iter().filter_map(|name| name.parse().ok()).collect();
        let uncovered = listing.uncovered();
        listing.add_subfolders(store, |folder| uncovered.contains(folder)).await?;
        Ok(listing)
    }

    fn note(&mut self, name: SegmentName, file: &Object) {
        self.archived.extend(file.is_archived.then_some(name));
        if let Some(at) = file.stored_at() {
            let last = self.last_written.entry(name.timeline).or_insert(at);
            *last = at.max(*last);
        }
    }

    fn uncovered(&self) -> BTreeSet<Subfolder> {
        let mut runs = BTreeMap::new();
        let is_uncovered = |folder: &Subfolder| {
            let Some(Ok(timeline)) = self.timelines.get(&folder.timeline) else { return true };
            let runs = runs.entry(timeline.id).or_insert_with(|| self.exact_runs_of(timeline.id));
            !folder.is_covered_by(runs, timeline.began.at)
        };
        self.covered.iter().copied().filter(is_uncovered).collect()
    }

    /// Lists those of the subfolders that were left out and are wanted.
    pub async fn add_subfolders(
        &mut self,
        store: &Store,
        is_wanted: impl Fn(&Subfolder) -> bool,
    ) -> Result<(), store::Error> {
        let folders: Vec<_> = self.covered.iter().copied().filter(is_wanted).collect();
        let keys: Vec<_> = folders.iter().map(Subfolder::key).collect();
        let listed = at_once(keys.iter().map(|key| store.list(key)).collect()).await?;
        for (folder, files) in folders.into_iter().zip(listed) {
            self.covered.remove(&folder);
            for file in files {
                let name = file.name.parse().ok().filter(|name| Subfolder::of(name) == folder);
                if let Some(name) = name {
                    self.insert(name, file.size, Place::Subfolder);
                    self.note(name, &file);
                }
            }
        }
        Ok(())
    }

    /// Whether a subfolder that was not listed may have parts of `whole`.
    pub fn may_lack_parts_of(&self, whole: &SegmentName) -> bool {
        self.covered.iter().any(|folder| folder.touches(whole))
    }

    /// Lists those subfolders, and returns the keys of the parts there, oldest first.
    pub async fn unlisted_parts_of(
        &self,
        store: &Store,
        whole: &SegmentName,
    ) -> Result<Vec<String>, store::Error> {
        let mut rest = Self { covered: self.covered.clone(), ..Self::default() };
        rest.add_subfolders(store, |folder| folder.touches(whole)).await?;
        Ok(rest.segments.keys().filter(|name| whole.spans(name)).map(Subfolder::key_of).collect())
    }

    pub(super) fn insert(&mut self, name: SegmentName, size: u64, place: Place) {
        let has_both = self.places_of(&name).any(|other| other != place);
        if has_both || place == Place::Subfolder {
            self.nested.insert(name, if has_both { Nested::Also } else { Nested::Only });
        }
        if !has_both || place == Place::Top {
            self.segments.insert(name, size);
        }
    }

    /// Takes the segment out, from each of its places.
    pub(super) fn forget(&mut self, name: &SegmentName) {
        self.segments.remove(name);
        self.nested.remove(name);
    }

    /// Takes out only the copy in a subfolder, if there is another.
    pub(super) fn forget_second_copy(&mut self, name: &SegmentName) {
        if self.nested.get(name) == Some(&Nested::Also) {
            self.nested.remove(name);
        }
    }

    /// Where the store has the segment. The first place is the one to read.
    pub fn places_of(&self, name: &SegmentName) -> impl Iterator<Item = Place> + use<> {
        let nested = self.nested.get(name);
        let is_on_top = self.segments.contains_key(name) && nested != Some(&Nested::Only);
        is_on_top.then_some(Place::Top).into_iter().chain(nested.map(|_| Place::Subfolder))
    }

    /// The key of each of its copies, in the order of [`Self::places_of`].
    pub fn keys_of(&self, name: &SegmentName) -> impl Iterator<Item = String> + use<> {
        let name = *name;
        self.places_of(&name).map(move |place| place.key_of(&name))
    }

    /// The key to read the segment from.
    pub fn key_of(&self, name: &SegmentName) -> String {
        self.places_of(name).next().unwrap_or(Place::Top).key_of(name)
    }

    /// Whether it has any subfolder that is not empty, as far as it knows.
    pub(super) fn has_subfolders(&self) -> bool {
        !self.nested.is_empty() || !self.covered.is_empty()
    }

    pub(super) fn has(&self, name: &SegmentName) -> bool {
        self.segments.contains_key(name) || self.open.as_ref().is_some_and(|(open, _)| open == name)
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

    /// Like [`Self::runs_of`], for the complete segments. A lost one without revisions is a hole too.
    pub(super) fn exact_runs_of(&self, timeline: TimelineId) -> Vec<(LogPosition, LogPosition)> {
        runs(self.segments_of(timeline), |end, next| next <= end)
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

    /// The timeline's description, or a sentence on why its segments here cannot be used.
    fn description(&self, id: TimelineId) -> Result<&Timeline, String> {
        match self.timelines.get(&id) {
            Some(Ok(timeline)) => Ok(timeline),
            Some(Err(why)) => Err(Timeline::unusable(id, Some(why))),
            None => Err(Timeline::unusable(id, None)),
        }
    }

    /// The timeline's description in any of the listings.
    pub fn description_in<'a>(
        listings: impl IntoIterator<Item = &'a Self>,
        id: TimelineId,
    ) -> Option<&'a Timeline> {
        listings.into_iter().find_map(|listing| listing.description(id).ok())
    }

    /// The timelines that have segments here but no description that can be used, and why.
    pub fn undescribed(&self) -> BTreeMap<TimelineId, String> {
        let ids: BTreeSet<_> = self.names().map(|name| name.timeline).collect();
        ids.into_iter().filter_map(|id| Some((id, self.description(id).err()?))).collect()
    }

    /// The node's timelines, oldest first.
    pub(super) fn timelines_by(
        &self,
        node: &NodeName,
        cluster: Option<&ClusterName>,
    ) -> Vec<&Timeline> {
        let mut own: Vec<_> =
            self.timelines_of(cluster).filter(|timeline| timeline.node_name == *node).collect();
        own.sort_by_key(|timeline| timeline.number);
        own
    }

    pub fn newest(&self, node: &NodeName, cluster: Option<&ClusterName>) -> Option<&Timeline> {
        self.timelines_by(node, cluster).pop()
    }
}

/// Where each row without a hole starts and ends, in one timeline's sorted `segments`.
pub(super) fn contiguous<'a>(
    segments: impl IntoIterator<Item = &'a SegmentName>,
) -> Vec<(LogPosition, LogPosition)> {
    // A lost segment without revisions leaves no hole.
    runs(segments, |end, next| next.revision <= end.revision)
}

fn runs<'a>(
    segments: impl IntoIterator<Item = &'a SegmentName>,
    goes_on: fn(LogPosition, LogPosition) -> bool,
) -> Vec<(LogPosition, LogPosition)> {
    let mut runs = Vec::<(LogPosition, LogPosition)>::new();
    for name in segments {
        match runs.last_mut() {
            Some((_, end)) if goes_on(*end, name.after) => *end = name.end.max(*end),
            _ => runs.push((name.after, name.end)),
        }
    }
    runs
}

async fn at_once<T: Send>(
    requests: Vec<impl Future<Output = Result<T, store::Error>> + Send>,
) -> Result<Vec<T>, store::Error> {
    stream::iter(requests).buffered(REQUESTS_AT_ONCE).boxed().try_collect().await
}

async fn describe(
    store: &Store,
    id: TimelineId,
) -> Result<Option<Result<Timeline, String>>, store::Error> {
    match store.read(&Timeline::key(id), Timeline::MAX_SIZE).await {
        // Another node may write under a key that this one lacks, or a rule may have archived it.
        Err(error) if error.fault.kind.is_unreadable() => Ok(Some(Err(error.to_string()))),
        json => Ok(json?.map(|json| Timeline::from_json(&json, id))),
    }
}

/// Reads the open segment, without a torn last frame. Earlier damage is kept, so that reading fails.
pub fn read_open(mut bytes: Vec<u8>) -> Result<Option<(SegmentName, Bytes)>, FrameError> {
    let Scan { covers, size, error } = scan(&bytes);
    if let (Some(newer @ FrameError::Newer(_)), 0) = (error, size) {
        return Err(newer);
    }
    let mut starts =
        memchr::memmem::rfind_iter(&bytes[size..], MAGIC).take(MAX_FRAMES_AFTER_DAMAGE);
    let beyond = starts.find_map(|start| Frame::parse(&bytes[size + start..]).ok());
    if let Some(Frame { covers: last, .. }) = beyond {
        let after = covers.map_or(last.after, |good| good.after.min(last.after));
        return Ok(Some((SegmentName { after, ..last }, bytes.into())));
    }
    bytes.truncate(size);
    Ok(covers.map(|name| (name, bytes.into())))
}
