//! The revisions that follow a snapshot, fetched and checked before anything is built from them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use tracing::warn;

use super::plan::cover;
use super::{Broken, Listings, Overlap, Segment, SegmentName, TimelineCoverage};
use crate::archive::Keys;
use crate::model::Revision;
use crate::sys::Progress;
use crate::sys::durable::{self, blocking};
use crate::sys::space::{Cache, Reserve, Spool};

/// The checked segments that lead from a snapshot to a target, ready to be replayed.
pub struct SegmentReader {
    pub to: u64,
    /// The segments, one after the other and still packed.
    file: File,
    segments: Vec<(SegmentName, usize)>,
    keys: Arc<Keys>,
}

impl SegmentReader {
    /// Another copy, or a segment that overlaps, stands in for a bad one. Nothing is ever skipped.
    pub async fn fetch(
        listings: &Listings<'_>,
        (timeline, from, to): (&TimelineCoverage, u64, u64),
        keys: &Arc<Keys>,
        (folder, reserve): (&Path, Reserve),
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        Overlap::check_all(&timeline.segments, (from, to), listings, keys).await?;
        let file = durable::nameless(folder)?;
        let mut spool = Spool::new(&file, folder, reserve, Cache::Keep)?;
        let size =
            cover(&timeline.segments, from, to).iter().map(|name| listings.size_of(name)).sum();
        spool.admit(size)?;
        let meter = progress.begin("change log", size);

        let (mut usable, mut segments) = (timeline.segments.clone(), Vec::new());
        let (mut reached, mut problem) = (from, None::<anyhow::Error>);
        while reached < to {
            let names = cover(&usable, reached, to);
            if names.is_empty() {
                let missing =
                    || Broken(format!("the segment after revision {reached} is missing")).into();
                return Err(problem.unwrap_or_else(missing).context(format!(
                    "cannot reach revision {to}; the nearest point that can be reached is revision {reached}"
                )));
            }
            if let Some(error) = problem.take() {
                warn!("{error:#}; another segment covers it");
            }
            let mut reads = listings.read_all(names);
            while problem.is_none()
                && let Some((name, segment)) = reads.next().await
            {
                match segment {
                    Ok(segment) => {
                        segments.push((name, segment.bytes().len()));
                        meter(segment.bytes().len());
                        spool = blocking(move || spool.write_all(segment.bytes()).map(|()| spool))
                            .await?;
                        reached = name.end.revision;
                    }
                    Err(error) => {
                        usable.retain(|other| *other != name);
                        problem = Some(error);
                    }
                }
            }
        }
        Ok(Self { to, file, segments, keys: Arc::clone(keys) })
    }

    pub fn names(&self) -> impl Iterator<Item = &SegmentName> {
        self.segments.iter().map(|(name, _)| name)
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
        let (mut ttls, mut shown, mut end) = (BTreeMap::new(), 0, 0);
        for (name, size) in &self.segments {
            let offset = end;
            end += *size as u64;
            if !is_wanted(name) {
                continue;
            }
            let mut bytes = vec![0; *size];
            self.file.read_exact_at(&mut bytes, offset)?;
            let segment = Segment::check(*name, bytes).map_err(anyhow::Error::msg)?;
            for frame in segment.frames().filter(|frame| is_wanted(&frame.covers)) {
                let mut batch = segment.batch(&frame, &self.keys)?;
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
