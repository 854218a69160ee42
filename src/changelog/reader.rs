//! The revisions that follow a snapshot, fetched and checked before anything is built from them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tracing::warn;

use super::plan::cover;
use super::{
    Broken, Data, Gone, Listings, OpenError, Overlap, Scratch, Segment, SegmentName,
    TimelineCoverage,
};
use crate::archive::Keys;
use crate::model::Revision;
use crate::sys::Progress;
use crate::sys::durable::blocking;
use crate::sys::space::{Cache, Spool};

/// So many segments are read from files of their own. A process may have only 1,024 open.
const MAX_OPEN_FILES: usize = 256;
/// A lease's TTL may be recorded a few frames after its key.
const FRAMES_AFTER_THE_END: usize = 10;

/// The checked segments that lead from a snapshot to a target, ready to be replayed.
pub struct SegmentReader {
    from: u64,
    pub to: u64,
    segments: Vec<Segment>,
    keys: Arc<Keys>,
}

/// Keeps fetched segments out of memory. Those without a file of their own share one.
struct Fetched {
    segments: Vec<Segment>,
    open_files: usize,
    shared: Arc<File>,
    spool: Spool,
}

impl Fetched {
    fn new(scratch: &Scratch) -> std::io::Result<Self> {
        let (file, spool) = scratch.file(Cache::Keep)?;
        Ok(Self { segments: Vec::new(), open_files: 0, shared: file.into(), spool })
    }

    async fn and(mut self, mut segment: Segment) -> anyhow::Result<Self> {
        if segment.is_in_memory() || self.open_files == MAX_OPEN_FILES {
            let (offset, mut chunks) = (self.spool.written(), segment.chunks());
            while let Some(chunk) = chunks.try_next().await? {
                self = blocking(move || self.spool.write_all(&chunk).map(|()| self)).await?;
            }
            segment = segment.moved_to(Data::File(Arc::clone(&self.shared), offset));
        } else {
            self.open_files += 1;
        }
        self.segments.push(segment);
        Ok(self)
    }
}

impl SegmentReader {
    /// Another copy, or a segment that overlaps, stands in for a bad one. Nothing is ever skipped.
    /// The error is [`Gone`] if a needed segment has vanished since the listing.
    pub async fn fetch(
        listings: &Listings<'_>,
        (timeline, from, to): (&TimelineCoverage, u64, u64),
        keys: &Arc<Keys>,
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        Overlap::check_all(&timeline.segments, (from, to), listings, keys).await?;
        let size =
            cover(&timeline.segments, from, to).iter().map(|name| listings.size_of(name)).sum();
        let (meter, mut fetched) =
            (progress.begin("change log", size), Fetched::new(&listings.scratch)?);

        let (mut usable, mut bad, mut newer) = (timeline.segments.clone(), BTreeSet::new(), None);
        let (mut reached, mut problem) = (from, None::<(SegmentName, anyhow::Error)>);
        while reached < to {
            if let Some((name, error)) = &problem {
                bad.insert(*name);
                usable.retain(|other| other != name);
                if error.is::<Gone>() || cover(&usable, reached, to).is_empty() {
                    let again = newer.insert(listings.again_for(name).await);
                    usable = again.segments_of(timeline.info.id);
                    usable.retain(|other| !bad.contains(other));
                    Overlap::check_all(&usable, (from, to), again, keys).await?;
                }
            }
            let (names, error) =
                (cover(&usable, reached, to), problem.take().map(|(_, error)| error));
            if names.is_empty() {
                let missing =
                    || Broken(format!("the segment after revision {reached} is missing")).into();
                return Err(error.unwrap_or_else(missing).context(format!(
                    "cannot reach revision {to}; the nearest point that can be reached is revision {reached}"
                )));
            }
            if let Some(error) = error.filter(|error| !error.is::<Gone>()) {
                warn!("{error:#}; another segment covers it");
            }
            let mut reads = newer.as_ref().unwrap_or(listings).read_all(names);
            while problem.is_none()
                && let Some((name, segment)) = reads.next().await
            {
                match segment {
                    Ok(segment) => {
                        meter(usize::try_from(segment.size())?);
                        (fetched, reached) = (fetched.and(segment).await?, name.end.revision);
                    }
                    Err(error) => problem = Some((name, error)),
                }
            }
        }
        Ok(Self { from, to, segments: fetched.segments, keys: Arc::clone(keys) })
    }

    /// When its last revision was received. Blocks, and fails if no key opens it.
    pub fn time(&self) -> anyhow::Result<Option<Timestamp>> {
        let mut time = None;
        let holds_it =
            |part: &SegmentName| part.after.revision < self.to && self.to <= part.end.revision;
        self.read_parts(holds_it, |revision| {
            time = Some(revision.received_at());
            Ok(())
        })?;
        Ok(time)
    }

    /// Shows each revision once, in order, and returns the leases' TTLs. The first revisions may be
    /// ones that the snapshot has too. Blocks.
    pub fn read(
        &self,
        show: impl FnMut(Revision) -> std::io::Result<()>,
    ) -> anyhow::Result<BTreeMap<i64, i64>> {
        self.read_parts(|_| true, show)
    }

    /// The same, but it opens only the segments, and the frames in them, that are wanted.
    pub fn read_parts(
        &self,
        is_wanted: impl Fn(&SegmentName) -> bool,
        mut show: impl FnMut(Revision) -> std::io::Result<()>,
    ) -> anyhow::Result<BTreeMap<i64, i64>> {
        let (mut ttls, mut shown, mut after_the_end) = (BTreeMap::new(), 0, 0);
        for segment in self.segments.iter().filter(|segment| is_wanted(&segment.name)) {
            for frame in segment.frames() {
                let frame = frame?;
                let covers = frame.header.covers;
                after_the_end += usize::from(covers.after.revision >= self.to);
                if after_the_end > FRAMES_AFTER_THE_END {
                    return Ok(ttls);
                }
                if covers.end.revision < self.from || !is_wanted(&covers) {
                    continue;
                }
                let is_needed = self.from < covers.end.revision && covers.after.revision < self.to;
                let mut batch = match segment.batch(&frame, &self.keys) {
                    // The recipients may have changed within a merged segment.
                    Err(error)
                        if !is_needed
                            && matches!(error.downcast_ref(), Some(OpenError::Locked(_))) =>
                    {
                        continue;
                    }
                    batch => batch?,
                };
                // A lease's TTL may arrive a flush after its key, but a later one may be another lease's.
                if shown == self.to {
                    batch.ttls.append(&mut ttls);
                }
                ttls.extend(batch.ttls);
                for revision in batch.revisions {
                    if shown < revision.number && revision.number <= self.to {
                        shown = revision.number;
                        show(revision)?;
                    }
                }
            }
        }
        Ok(ttls)
    }
}
