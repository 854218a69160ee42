//! The revisions that follow a snapshot, fetched and checked before anything is built from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Listings, OpenError, Segment, SegmentName, TimelineCoverage, fetch};
use crate::archive::Keys;
use crate::model::Revision;
use crate::sys::Progress;

/// A lease's TTL may be recorded a few frames after its key.
const FRAMES_AFTER_THE_END: usize = 10;

/// The checked segments that lead from a snapshot to a target, ready to be replayed.
pub struct SegmentReader {
    from: u64,
    pub to: u64,
    segments: Vec<Segment>,
    keys: Arc<Keys>,
}

impl SegmentReader {
    /// Fetches the revisions after `from` and up to `to`. Nothing is ever skipped.
    pub async fn fetch(
        listings: &Listings<'_>,
        (timeline, from, to): (&TimelineCoverage, u64, u64),
        keys: &Arc<Keys>,
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let segments = fetch::segments(listings, (timeline, from, to), keys, progress).await?;
        Ok(Self { from, to, segments, keys: Arc::clone(keys) })
    }

    /// When its last revision was received. Blocks, and fails if no key opens that or its first
    /// one, since the recipients may have changed in between.
    pub fn time(&self) -> anyhow::Result<Option<Timestamp>> {
        let mut time = None;
        let holds_an_end = |part: &SegmentName| {
            let revisions = part.after.revision + 1..=part.end.revision;
            revisions.contains(&(self.from + 1)) || revisions.contains(&self.to)
        };
        self.read_parts(holds_an_end, |revision| {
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
